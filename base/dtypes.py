"""Number formats.

On the host a tensor is held by its *real values*: float32 for every float type (each entry exactly
representable in that type), int32 or bool. In SRAM it is held by its *stored* bits.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Shape

Kind: TypeAlias = Literal["f32", "f16", "f8", "i32", "bool"]

WORD = 4  # bytes; every message is made of whole, aligned words
F8_MAX = 240.0
MAX_SCALE = 60  # keeps the product of two scaled values inside float32

_STORAGE: dict[Kind, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "i32": np.dtype(np.int32),
    "bool": np.dtype(np.bool_),
}


def narrow_float(name: str) -> np.dtype[Any]:
    import ml_dtypes  # it takes over a second to import, and only values need it

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@dataclass(frozen=True)
class DType:
    """An element type. An f8 value is its stored number times 2**scale."""

    kind: Kind
    scale: int = 0

    def __str__(self) -> str:
        return f"f8<{self.scale}>" if self.scale else self.kind

    @property
    def is_float(self) -> bool:
        return self.kind in ("f32", "f16", "f8")

    @property
    def storage(self) -> np.dtype[Any]:
        return narrow_float("float8_e4m3fnuz") if self.kind == "f8" else _STORAGE[self.kind]

    @property
    def size(self) -> int:
        return 1 if self.kind == "f8" else self.storage.itemsize

    @property
    def real(self) -> np.dtype[Any]:
        return _STORAGE["f32"] if self.is_float else self.storage

    def encode(self, values: Array) -> Array:
        """Round to nearest even. f8 and i32 saturate; a float becomes an i32 by truncation, NaN as 0."""
        values = np.asarray(values)
        if self.kind == "f8" and values.dtype == np.float32 and values.size > 1 << 16:
            return np.asarray(_f8_by_top_bits(self).take(_top_bits(values)))
        with np.errstate(all="ignore"):
            if self.kind == "f8":
                values = np.clip(values * np.float32(2.0**-self.scale), -F8_MAX, F8_MAX)
            elif self.kind == "i32" and values.dtype.kind == "f":
                values = np.clip(np.nan_to_num(values.astype(np.float64)), -(2**31), 2**31 - 1)
            return np.asarray(values).astype(self.storage, copy=False)

    def decode(self, stored: Array) -> Array:
        if self.kind != "f8":
            return stored.astype(self.real, copy=False)
        every_value = np.arange(256, dtype=np.uint8).view(self.storage).astype(np.float32) * 2.0**self.scale
        return np.asarray(every_value.take(stored.view(np.uint8)))

    def round(self, values: Array) -> Array:
        """The real values that storing `values` in this type leaves."""
        return self.decode(self.encode(values))

    def clipped(self, values: Array) -> int:
        """How many of `values` lie beyond the range of an f8 type."""
        limit = F8_MAX * 2.0**self.scale
        return int(np.count_nonzero(values > limit) + np.count_nonzero(values < -limit)) if self.kind == "f8" else 0


def _top_bits(values: Array) -> Array:
    """The upper half of each float32, with its last bit set if any lower bit is. That decides its rounding to f8."""
    bits = values.view(np.uint32)
    return np.asarray((bits >> 16).astype(np.uint16) | (bits.astype(np.uint16) != 0))


@cache
def _f8_by_top_bits(dtype: DType) -> Array:
    return dtype.encode((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32))


F32, F16, F8, I32, BOOL = DType("f32"), DType("f16"), DType("f8"), DType("i32"), DType("bool")


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)
