"""The compiled loops of `block_floats`, on `[row, column]`.

A row's steps are first written out for each value, so that the loops that follow go over many values at once.
"""

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.jit import inlined, jit

_NOT_FINITE = 0xFF
_at = np.uint64  # an unsigned index spares Numba the test for a negative one


@jit
def rounded(values: Array, block: int, mantissa: int, truncates: bool) -> Array:
    out, (exponents, steps) = np.empty_like(values), _scratch(values.shape[1], block)
    for row in range(len(values)):
        _find_exponents(values[row], block, exponents)
        _write_steps(exponents, block, mantissa, steps)
        for at in range(values.shape[1]):
            magnitude = _magnitude(values[row, at], steps[at], mantissa, truncates)
            out[row, at] = magnitude * steps[at] + np.float32(0)  # which leaves no negative zero
    return out


@jit
def packed(values: Array, block: int, mantissa: int, length: int) -> Array:
    out, (exponents, steps) = np.zeros((len(values), length), np.uint8), _scratch(values.shape[1], block)
    codes, bits, coded = np.zeros(len(steps), np.uint8), mantissa + 2, length - len(exponents)
    for row in range(len(values)):
        _find_exponents(values[row], block, exponents)
        _write_steps(exponents, block, mantissa, steps)
        own = out[row] if bits == 8 else codes
        for at in range(values.shape[1]):
            magnitude = np.int32(_magnitude(values[row, at], steps[at], mantissa, False))
            own[at] = np.int32((1 << bits - 1) - magnitude) if magnitude < 0 else magnitude
        for place in range(8 // bits if bits < 8 else 0):
            for at in range(coded):
                out[row, at] |= codes[_at(at * (8 // bits) + place)] << place * bits
        for at in range(len(exponents)):
            out[row, _at(coded + at)] = exponents[at]
    return out


@jit
def unpacked(rows: Array, block: int, mantissa: int, columns: int) -> Array:
    out, (exponents, steps) = np.empty((len(rows), columns), np.float32), _scratch(columns, block)
    codes, bits, coded = np.empty(len(steps), np.uint8), mantissa + 2, rows.shape[1] - len(exponents)
    most = np.int32((1 << bits - 1) - 1)
    for row in range(len(rows)):
        _write_steps(rows[row, coded:], block, mantissa, steps)
        for place in range(8 // bits if bits < 8 else 0):
            for at in range(coded):
                codes[_at(at * (8 // bits) + place)] = rows[row, at] >> place * bits & (1 << bits) - 1
        own = rows[row] if bits == 8 else codes
        for at in range(columns):
            size = np.float32(np.int32(own[at] & most))
            out[row, at] = (-size if np.int32(own[at]) > most else size) * steps[at]
    return out


@jit
def _scratch(columns: int, block: int) -> tuple[Array, Array]:
    blocks = -(-columns // block)
    return np.empty(blocks, np.uint8), np.empty(blocks * block, np.float32)


@inlined
def _find_exponents(values: Array, block: int, exponents: Array) -> None:
    """Each block's is that of its largest value."""
    for number in range(len(exponents)):
        most = np.int32(0)
        for at in range(_at(number * block), _at(min((number + 1) * block, len(values)))):
            most = max(most, np.int32(np.float32(values[at]).view(np.int32) & 0x7F800000))
        exponents[number] = most >> 23


@inlined
def _write_steps(exponents: Array, block: int, mantissa: int, steps: Array) -> None:
    """What a magnitude of 1 is worth. A block below the least normal number is zero, and one with an infinity NaN."""
    for number in range(len(exponents)):
        exponent = np.int64(exponents[number])
        bits = exponent - mantissa << 23 if exponent > mantissa else 1 << 22 + exponent - mantissa
        step = np.int32(0x7FC00000 if exponent == _NOT_FINITE else bits if exponent else 0).view(np.float32)
        for at in range(_at(number * block), _at((number + 1) * block)):
            steps[at] = step


@inlined
def _magnitude(value: np.float32, step: np.float32, mantissa: int, truncates: bool) -> np.float32:
    """With the value's sign."""
    most, exact = np.float32((2 << mantissa) - 1), value / step
    whole = np.trunc(exact) if truncates else np.rint(exact)
    return np.float32(min(max(whole, -most), most) if step > 0 else np.float32(0))
