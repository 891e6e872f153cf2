"""Whole tensors of float32, rounded to any narrower float many times faster than NumPy's casts do it."""

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.formats import Format
from tilewright.base.jit import jit


def narrowed(format: Format, scale: int, values: Array) -> Array:
    """The bits of each value over 2**scale, rounded to nearest even."""
    if values.flags.f_contiguous and not values.flags.c_contiguous:  # narrow bits are cheaper to transpose
        return narrowed(format, scale, values.T).T
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    bits = np.empty(len(flat), f"u{format.bits // 8}")
    sign = 1 << format.bits - 1
    infinity = sign - (1 << format.mantissa)
    # The greatest magnitude, the least that takes a sign, and the NaN.
    codes = (sign - 1, 1, sign) if format.saturates else (infinity, 0, infinity | 1 << format.mantissa - 1)
    _narrow(flat, np.float32(2.0**-scale), np.array([format.mantissa, format.bias, sign, *codes], np.int32), bits)
    return bits.reshape(values.shape)


@jit
def _narrow(values: Array, factor: np.float32, format: Array, out: Array) -> None:
    mantissa, bias, sign, most, least, nan = format
    # Numba widens every sum to 64 bits, which would halve the lanes. Each is cut back at once.
    dropped = np.int32(23 - mantissa & 31)
    rebias = np.int32((1 << dropped - 1) - 1 - ((127 - bias) << 23))
    smallest_normal = np.int32((128 - bias) << 23)
    # Adding a float whose last bit is worth one subnormal step makes the hardware round for us.
    anchor = np.int32((128 - bias + dropped) << 23)
    for index in range(len(values)):
        value = np.float32(values[index] * factor)
        signed = value.view(np.int32)
        bits = np.int32(signed & 0x7FFFFFFF)
        normal = np.int32(np.int32(bits + rebias + np.int32(np.int32(bits >> dropped) & 1)) >> dropped)
        subnormal = np.int32(np.float32(abs(value) + anchor.view(np.float32)).view(np.int32) - anchor)
        fields = min(subnormal if bits < smallest_normal else normal, np.int32(most))
        fields = np.int32(fields | sign) if (signed < 0) & (fields >= least) else fields
        out[index] = fields if value == value else nan
