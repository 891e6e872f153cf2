"""Whole tensors of float32, to any narrower float and back, many times faster than NumPy's casts do it."""

import numpy as np

from tilewright.base import instructions
from tilewright.base.arrays import Array
from tilewright.base.formats import FORMATS, Format
from tilewright.base.jit import jit


def narrowed(format: Format, scale: int, values: Array) -> Array:
    """The bits of each value over 2**scale, rounded to nearest even."""
    if values.flags.f_contiguous and not values.flags.c_contiguous:  # narrow bits are cheaper to transpose
        return narrowed(format, scale, values.T).T
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    bits = np.empty(len(flat), np.uint16 if format.bits > 8 else np.uint8)
    _narrow(flat, 2.0**-scale, _FIELDS[format.name], bits)
    return bits.reshape(values.shape)


def widened(format: Format, scale: int, bits: Array) -> Array:
    """The real values of those bits."""
    if bits.flags.f_contiguous and not bits.flags.c_contiguous:
        return widened(format, scale, bits.T).T
    values = np.empty(bits.shape, np.float32)
    _widen(np.ascontiguousarray(bits).reshape(-1), scale, _FIELDS[format.name], values.reshape(-1))
    return values


def widening(format: Format) -> int:
    """The kind by which `instructions.widen` knows this format, or else 0."""
    kinds = {"float16": instructions.HALF * instructions.CONVERTS_HALVES, "bfloat16": instructions.UPPER_HALF}
    return kinds.get(format.stored_as, 0)


def _fields(format: Format) -> Array:
    sign = 1 << format.bits - 1
    infinity = sign - (1 << format.mantissa)
    # The greatest magnitude, the least that takes a sign, and the NaN.
    codes = (sign - 1, 1, sign) if format.saturates else (infinity, 0, infinity | 1 << format.mantissa - 1)
    return np.array([format.mantissa, format.bias, sign, *codes, widening(format)], np.int32)


_FIELDS = {name: _fields(format) for name, format in FORMATS.items() if format.is_float and format.bits < 32}


@jit
def _narrow(values: Array, factor: float, format: Array, out: Array) -> None:
    mantissa, bias, sign, most, least, nan, _ = format
    # Numba widens every sum to 64 bits, which would halve the lanes. Each is cut back at once.
    dropped = np.int32(23 - mantissa & 31)
    rebias = np.int32((1 << dropped - 1) - 1 - ((127 - bias) << 23))
    smallest_normal = np.int32((128 - bias) << 23)
    # Adding a float whose last bit is worth one subnormal step makes the hardware round for us.
    anchor = np.int32((128 - bias + dropped) << 23)
    for index in range(len(values)):
        value = np.float32(values[index] * np.float32(factor))
        signed = value.view(np.int32)
        bits = np.int32(signed & 0x7FFFFFFF)
        normal = np.int32(np.int32(bits + rebias + np.int32(np.int32(bits >> dropped) & 1)) >> dropped)
        subnormal = np.int32(np.float32(abs(value) + anchor.view(np.float32)).view(np.int32) - anchor)
        fields = min(subnormal if bits < smallest_normal else normal, np.int32(most))
        fields = np.int32(fields | sign) if (signed < 0) & (fields >= least) else fields
        out[index] = fields if value == value else nan


@jit
def _widen(bits: Array, scale: int, format: Array, out: Array) -> None:
    mantissa, bias, sign, most, least, nan, kind = format
    if kind:
        instructions.widen(out, 0, bits, 0, len(bits), kind)
        return
    dropped, magnitude = np.int32(23 - mantissa & 31), np.int32(sign - 1)
    rebias = np.int32((127 - bias + scale) << 23)
    # A subnormal is the normal number with its fields and the least exponent, less the leading one.
    one = np.int32(rebias + (1 << 23))
    first_normal, infinity = np.int32(1 << mantissa), np.int32(sign if least else most)
    for index in range(len(bits)):
        code = np.int32(bits[index])
        fields = np.int32(code & magnitude)
        moved = np.int32(fields << dropped)
        subnormal = np.float32(np.int32(moved + one).view(np.float32) - one.view(np.float32)).view(np.int32)
        value = subnormal if fields < first_normal else np.int32(moved + rebias)
        value = np.int32(moved | 0x7F800000) if fields >= infinity else value
        value = np.int32(value | 0x7FC00000) if (fields > most) | (code == nan) else value
        value = np.int32(value | -0x80000000) if code > magnitude else value
        out[index] = np.int32(value).view(np.float32)
