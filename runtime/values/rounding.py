"""Real values to stored bits and back: `DType.encode` and `decode`, at the speed that whole tensors need."""

from functools import lru_cache

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F8_MAX, DType
from tilewright.base.jit import jit


def bits_type(dtype: DType) -> np.dtype[np.unsignedinteger]:
    return np.dtype(f"u{dtype.size}")


def encode(dtype: DType, values: Array) -> Array:
    if dtype.kind not in ("f16", "f8"):
        return np.ascontiguousarray(dtype.encode(values)).reshape(values.shape).view(bits_type(dtype))
    if values.flags.f_contiguous and not values.flags.c_contiguous:  # narrow bits are cheaper to transpose
        return encode(dtype, values.T).T
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    bits = np.empty(len(flat), bits_type(dtype))
    if dtype.kind == "f16":
        _to_f16(flat, bits)
    else:
        _to_f8(flat, np.float32(2.0**-dtype.scale), bits)
    return bits.reshape(values.shape)


def decode(dtype: DType, bits: Array) -> Array:
    return bits.view(dtype.real) if dtype.size == 4 else np.asarray(decoding_table(dtype).take(bits))


@lru_cache(maxsize=1 << 8)
def decoding_table(dtype: DType) -> Array:
    """The real value of every pattern of bits, for the narrow types."""
    bits = np.arange(1 << 8 * dtype.size, dtype=bits_type(dtype))
    return bits != 0 if dtype.kind == "bool" else dtype.decode(bits.view(dtype.storage))


@jit
def _narrowed(magnitude: np.float32, mantissa: int, bias: int) -> np.int32:
    """The exponent and mantissa fields of a narrower float, rounded to nearest even."""
    dropped, bits = 23 - mantissa, np.float32(magnitude).view(np.int32)
    normal = np.int32(bits - ((127 - bias) << 23) + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped
    # Adding a float whose last bit is worth one subnormal step makes the hardware round for us.
    anchor = np.int32((127 - bias + dropped + 1) << 23)
    subnormal = np.float32(magnitude + anchor.view(np.float32)).view(np.int32) - anchor
    return np.int32(subnormal if bits < (128 - bias) << 23 else normal)


@jit
def _to_f16(values: Array, out: Array) -> None:
    for index in range(len(values)):
        value = values[index]
        fields = min(_narrowed(abs(value), 10, 15), np.int32(0x7C00))
        out[index] = fields | np.float32(value).view(np.int32) >> 16 & 0x8000 if value == value else 0x7E00


@jit
def _to_f8(values: Array, factor: np.float32, out: Array) -> None:
    for index in range(len(values)):
        value = values[index] * factor
        fields = _narrowed(min(abs(value), np.float32(F8_MAX)), 3, 8)
        # This format has no negative zero: that pattern is its NaN.
        signed = fields | 0x80 if (value < 0) & (fields != 0) else fields
        out[index] = signed if value == value else 0x80
