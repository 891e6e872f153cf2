"""Real values to the unsigned integers that SRAM holds, and back."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import WORD, DType, tipped
from tilewright.base.finite import is_within
from tilewright.base.jit import jit
from tilewright.base.narrowing import narrowed, widened

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4)}


def bits_type(dtype: DType) -> np.dtype[np.unsignedinteger]:
    return _UNSIGNED[dtype.size]


def encode(dtype: DType, values: Array) -> Array:
    """Block floats are rounded here, and packed only as they go into SRAM."""
    if dtype.format.block:
        return encode(dtype.plain, dtype.round(values))
    if dtype.is_narrow:
        return narrowed(dtype.format, dtype.scale, values)
    return np.asarray(values if values.dtype == dtype.real else dtype.encode(values), order="C").view(bits_type(dtype))


def encode_away(dtype: DType, values: Array) -> Array:
    """As `DType.round_away` rounds."""
    return encode(dtype.plain, dtype.round_away(values) if dtype.format.block else tipped(values))


def decode(dtype: DType, bits: Array) -> Array:
    if dtype.is_narrow:
        return widened(dtype.plain.format, dtype.scale, bits)
    return bits.view(dtype.real) if dtype.size == WORD else np.asarray(bits != 0)


def leaves_range(dtype: DType, exact: Array, operands: Sequence[Array]) -> bool:
    """Whether storing a result makes an infinity, or computing it made one, or a NaN, that no operand has."""
    if not dtype.is_float or (exact.dtype == np.float32 and _is_within(exact.ravel("K"), dtype.largest)):
        return False
    if (np.isfinite(exact) & ~np.isfinite(dtype.plain.round(exact))).any():
        return True
    floats = [operand for operand in operands if operand.dtype.kind == "f"]
    return any(kind(exact).any() and not any(kind(x).any() for x in floats) for kind in (np.isnan, np.isinf))


@jit
def _is_within(values: Array, largest: float) -> bool:
    return is_within(values, 0, len(values), largest)
