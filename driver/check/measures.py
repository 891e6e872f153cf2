"""Sizes of whole arrays, quickly, and without overflowing."""

import math

import numpy as np

from tilewright.base.arrays import Array


def norm(array: Array) -> float:
    """Euclidean. It is finite if every element is."""
    flat = array.ravel("K")
    with np.errstate(all="ignore"):
        if flat.dtype != np.float32 or not 1e-20 < (squares := flat @ flat) < math.inf:
            squares = np.einsum("i,i", flat, flat, dtype=np.float64)
    return math.sqrt(squares)


def is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
