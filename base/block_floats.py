"""Floats that share an exponent with their neighbours along the last axis: their rounding, and their bytes.

A row is stored as its signs and magnitudes, and then an exponent for each block.
"""

import math

import numpy as np

from tilewright.base.arrays import Array, ceil_div
from tilewright.base.formats import Format


def largest_nearby(format: Format, values: Array) -> Array:
    """For each value, the largest size in its block."""
    sizes: Array = np.abs(np.atleast_1d(values))
    if not sizes.size:
        return sizes
    largest: Array = np.maximum.reduceat(sizes, np.arange(0, sizes.shape[-1], format.block), axis=-1)
    return np.repeat(largest, format.block, axis=-1)[..., : sizes.shape[-1]].reshape(values.shape)


def rounded(format: Format, values: Array, truncates: bool = False) -> Array:
    """Each magnitude goes to the nearest even, or else towards zero, and never carries into the exponent."""
    from tilewright.base import block_loops

    rows = _rows(values)
    return block_loops.rounded(rows, format.block, format.mantissa, truncates).reshape(np.shape(values))


def packed(format: Format, values: Array) -> Array:
    """`[..., byte]`"""
    from tilewright.base import block_loops

    rows = _rows(values)
    length = ceil_div(rows.shape[1], format.block) * int(format.block * format.packed_bits / 8)
    return block_loops.packed(rows, format.block, format.mantissa, length).reshape(*np.shape(values)[:-1], length)


def unpacked(format: Format, rows: Array, columns: int) -> Array:
    from tilewright.base import block_loops

    flat = np.ascontiguousarray(rows).reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    return block_loops.unpacked(flat, format.block, format.mantissa, columns).reshape(*rows.shape[:-1], columns)


def _rows(values: Array) -> Array:
    values = np.ascontiguousarray(values, np.float32)
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
