"""How one shard lies in SRAM.

A shard is a stack of matrices. Each is cut into panels of columns, and stored panel by panel, then row by
row. Row-major order is the case of one panel, as wide as the row rounded up to whole words.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.base.dtypes import WORD, DType


class Geometry(NamedTuple):
    """Counts of elements: numbers for one shard, or columns for many."""

    matrices: Any
    rows: Any
    columns: Any
    width: Any

    @property
    def panels(self) -> Any:
        return -(-self.columns // self.width)

    @property
    def slots(self) -> Any:
        """The elements, with their padding."""
        return self.matrices * self.panels * self.rows * self.width

    def bytes(self, dtype: DType) -> Any:
        """Block floats are packed row by row, in whole words, and have no panels."""
        if dtype.format.block:
            return self.matrices * self.rows * -(-dtype.row_bytes(self.columns) // WORD) * WORD
        return self.slots * dtype.size


def geometry(extents: Sequence[Any], panel: int, dtype: DType) -> Geometry:
    *stack, rows, columns = (1, 1, *extents)
    per_word = WORD // dtype.size
    padded = -(-(columns + (columns == 0)) // per_word) * per_word
    return Geometry(math.prod(stack), rows, columns, panel or padded)


def slot(extents: Sequence[Any], index: Sequence[Any], panel: int, dtype: DType) -> Any:
    """Where an element lies in its shard, counted in elements."""
    shard = geometry(extents, panel, dtype)
    *stack, row, column = (0, 0, *index)
    matrix = 0
    for extent, place in zip((1, 1, *extents), stack, strict=False):
        matrix = matrix * extent + place
    which, within = divmod(column, shard.width)
    return ((matrix * shard.panels + which) * shard.rows + row) * shard.width + within


class Block(NamedTuple):
    """One shard, as a kernel sees it. The axes from `stored_rank` on have length 1, and shape no storage.

    To price many shards at once, the lengths may be columns.
    """

    dtype: DType
    shape: tuple[Any, ...]
    panel: int = 0
    stored_rank: int | None = None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def geometry(self) -> Geometry:
        return geometry(self.shape[: self.stored_rank], self.panel, self.dtype)

    @property
    def bytes(self) -> int:
        return int(self.geometry.bytes(self.dtype))

    def __str__(self) -> str:
        order = f" panels of {self.panel}" if self.panel else ""
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]{order}"
