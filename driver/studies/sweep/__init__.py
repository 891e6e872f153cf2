"""Sweeps: one model at many points, on a cluster. Only this package needs the `sweep` extra."""
