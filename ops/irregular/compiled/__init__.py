"""Inner loops of routines, in Numba. A routine imports its own when it first runs."""

# Of `exact`. The planner needs them too, and does not import Numba.
DIGIT = 16  # bits
STEPS_PER_TERM = 4  # its exponent picks the place, and it reaches into three digits
