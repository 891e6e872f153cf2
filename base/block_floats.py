"""Floats that share an exponent with their neighbours along the last axis: their rounding, and their bytes.

A row is stored as its signs and magnitudes, and then an exponent for each block.
"""

import numpy as np

from tilewright.base.arrays import Array, ceil_div
from tilewright.base.formats import Format

_NOT_FINITE = 0xFF


def _blocks(format: Format, values: Array) -> Array:
    values = np.atleast_1d(values)
    if short := -values.shape[-1] % format.block:
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, short)])
    return values.reshape(*values.shape[:-1], values.shape[-1] // format.block, format.block)


def _unblocked(blocks: Array, columns: int) -> Array:
    return blocks.reshape(*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1])[..., :columns]


def largest_nearby(format: Format, values: Array) -> Array:
    """For each value, the largest size in its block."""
    blocks = np.abs(_blocks(format, values))
    largest = np.broadcast_to(blocks.max(axis=-1, keepdims=True), blocks.shape)
    return _unblocked(largest, np.atleast_1d(values).shape[-1]).reshape(values.shape)


def _steps(format: Format, exponents: Array) -> Array:
    """What a magnitude of 1 is worth. A block below the least normal number is zero, and one with an infinity NaN."""
    steps = np.ldexp(np.float32(1), exponents.astype(np.int32) - (format.bias + format.mantissa))
    return np.where(exponents == _NOT_FINITE, np.float32(np.nan), np.where(exponents == 0, np.float32(0), steps))


@np.errstate(all="ignore")
def _split(format: Format, values: Array) -> tuple[Array, Array]:
    """Each block's exponent, its largest value's, and its signed magnitudes: to nearest even, with no carry."""
    blocks, most = _blocks(format, np.asarray(values, np.float32)), (2 << format.mantissa) - 1
    exponents = (np.abs(blocks).max(axis=-1, keepdims=True).view(np.uint32) >> 23).astype(np.uint8)
    steps = _steps(format, exponents)
    return exponents, np.where(steps > 0, np.clip(np.rint(blocks / steps), -most, most), np.float32(0))


def rounded(format: Format, values: Array) -> Array:
    exponents, magnitudes = _split(format, values)
    blocks = magnitudes * _steps(format, exponents) + np.float32(0)  # which leaves no negative zero
    return _unblocked(blocks, np.atleast_1d(values).shape[-1]).reshape(np.shape(values))


def truncated(format: Format, values: Array) -> Array:
    """With each magnitude rounded towards zero."""
    blocks = _blocks(format, values)
    steps = _steps(format, _split(format, values)[0])
    with np.errstate(all="ignore"):
        blocks = np.where(steps > 0, np.trunc(blocks / steps), np.float32(0)) * steps + np.float32(0)
    return _unblocked(blocks, np.atleast_1d(values).shape[-1]).reshape(np.shape(values))


def packed(format: Format, values: Array) -> Array:
    """`[..., byte]`"""
    (exponents, magnitudes), bits = _split(format, values), format.mantissa + 2
    codes = np.abs(magnitudes).astype(np.uint8) | (magnitudes < 0).view(np.uint8) << bits - 1
    codes = codes.reshape(*codes.shape[:-2], codes.shape[-2] * format.block * bits // 8, 8 // bits)
    joined = sum(codes[..., place] << place * bits for place in range(8 // bits))
    return np.concatenate([joined, exponents[..., 0]], axis=-1)


def unpacked(format: Format, rows: Array, columns: int) -> Array:
    blocks, bits = ceil_div(columns, format.block), format.mantissa + 2
    codes = (rows[..., :-blocks, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (1 << bits) - 1
    sizes = np.arange(1 << bits - 1, dtype=np.float32)
    magnitudes = np.concatenate([sizes, -sizes]).take(codes).reshape(*rows.shape[:-1], blocks, format.block)
    return _unblocked(magnitudes * _steps(format, rows[..., -blocks:, None]), columns)
