"""The types of elements and of tensors.

On the host a tensor is held by its *real values*: float32 for every float type (each entry exactly
representable in that type), int32 or bool. In SRAM it is held by its *stored* bits.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct

from tilewright.base import block_floats
from tilewright.base.arrays import Array, Shape
from tilewright.base.formats import FORMATS, Format, Kind
from tilewright.base.lazy import lazy

WORD = 4  # bytes; every message is made of whole, aligned words
MAX_SCALE = 60  # keeps the product of two scaled values inside float32
WORTH_COMPILED_CODE = 1 << 16  # elements


class DType(Struct, frozen=True, cache_hash=True, dict=True):
    """An element type. A value is its stored number times 2**scale."""

    kind: Kind
    scale: int = 0

    def __str__(self) -> str:
        return f"{self.kind}<{self.scale}>" if self.scale else self.kind

    @lazy
    def format(self) -> Format:
        return FORMATS[self.kind]

    @lazy
    def size(self) -> int:
        return self.format.bits // 8

    @lazy
    def plain(self) -> "DType":
        """The type that holds the same values one by one."""
        return BF16 if self.format.block else self

    def row_bytes(self, columns: Any) -> Any:
        if not (block := self.format.block):
            return columns * self.size
        return -(-columns // block) * int(block * self.format.packed_bits / 8)

    @lazy
    def is_float(self) -> bool:
        return self.format.is_float

    @lazy
    def is_narrow(self) -> bool:
        """Whether it is a float that storing a real value rounds."""
        return self.is_float and self.size < WORD

    @lazy
    def largest(self) -> float:
        return self.format.largest * 2.0**self.scale

    @lazy
    def storage(self) -> np.dtype[Any]:
        return self.format.storage

    @lazy
    def real(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.is_float else self.storage

    @property
    def accumulator(self) -> "DType":
        """What a tile adds such values in."""
        return F32 if self.is_float else self

    def encode(self, values: Array) -> Array:
        """Round to nearest even. An integer type saturates, and takes a float by truncation, NaN as 0."""
        values, format = np.asarray(values), self.format
        if format.block:
            return self.plain.encode(self.round(values))
        if self.is_narrow and values.dtype == np.float32 and values.size > WORTH_COMPILED_CODE:
            from tilewright.base.narrowing import narrowed

            return narrowed(format, self.scale, values).view(self.storage)
        with np.errstate(all="ignore"):
            if format.saturates:
                values = np.clip(values * np.float32(2.0**-self.scale), -format.largest, format.largest)
            elif format.is_integer and values.dtype.kind == "f":
                values = np.clip(np.nan_to_num(values.astype(np.float64)), -format.largest - 1, format.largest)
            return np.asarray(values).astype(self.storage, copy=False)

    def decode(self, stored: Array) -> Array:
        if self.format.block:
            return self.plain.decode(stored)
        if not self.is_narrow:
            return stored.astype(self.real, copy=False)
        bits = stored.view(f"u{self.size}")
        if bits.size > WORTH_COMPILED_CODE:
            from tilewright.base.narrowing import widened

            return widened(self.format, self.scale, bits)
        return np.asarray(every_value(self).take(bits))

    def round(self, values: Array) -> Array:
        """The real values that storing `values` in this type leaves."""
        if self.format.block:
            return block_floats.rounded(self.format, values)
        if self.is_narrow and np.size(values) > WORTH_COMPILED_CODE and np.asarray(values).dtype == np.float32:
            from tilewright.base.narrowing import narrowed, widened  # they need no `storage`, which is slow to import

            return widened(self.format, self.scale, narrowed(self.format, self.scale, values))
        return self.decode(self.encode(values))

    def round_away(self, values: Array) -> Array:
        """As Tenstorrent's packer rounds: ties go away from zero, and `bfp4` is `bfp8` cut short."""
        if self.format.truncates:
            return block_floats.rounded(self.format, DType(self.format.truncates).round_away(values), truncates=True)
        return self.round(tipped(values) if self.is_narrow else values)

    def spans(self, values: Array) -> bool:
        """Whether all of `values` are numbers within its range."""
        return not values.size or -self.largest <= float(values.min()) <= float(values.max()) <= self.largest

    def clipped(self, values: Array) -> int:
        """How many of `values` lie beyond the range of a type that saturates."""
        if not self.format.saturates or self.spans(values):
            return 0
        return int(np.count_nonzero(values > self.largest) + np.count_nonzero(values < -self.largest))


def tipped(values: Array) -> Array:
    """The last bit of an f32 lies far below any narrow step. Setting it tips a tie outwards, and nothing else."""
    values = np.asarray(values, np.float32)
    return np.asarray(values.view(np.uint32) | np.isfinite(values)).view(np.float32)


@lru_cache(maxsize=1 << 8)
def every_value(dtype: DType) -> Array:
    """The real value of each pattern of bits, for a narrow float."""
    bits = np.arange(1 << dtype.format.bits, dtype=f"u{dtype.size}")
    with np.errstate(invalid="ignore"):
        return bits.view(dtype.storage).astype(np.float32) * 2.0**dtype.scale


F32, F16, BF16, F8, I32, BOOL = map(DType, ("f32", "f16", "bf16", "f8", "i32", "bool"))


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)
