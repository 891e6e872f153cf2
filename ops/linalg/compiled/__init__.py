"""Inner loops of routines, in Numba. A routine imports its own when it first runs."""
