"""The formats that a tile can keep its share of a sparse matrix in: two flat lists, of indices and of values.

The same conversion runs on the host, for a param, and on each tile, for anything else.
"""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, numbered, starts_of
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.ops.irregular.entries import Entries

UNUSED = -1  # the index of padding


class OverCapacity(Error):
    """A tile's share of the matrix is larger than its format has room for."""


class SparseFormat(NamedTuple):
    """For a tile of at most `rows` x `sources`. `capacity` counts values, with their padding.

    | Method | Indices | Values |
    | `rows` | where each row starts, the end, and then each value's column | row by row |
    | `padded` | each value's column | the first of each row, then the second of each, and so on |
    | `blocks` | each block's number, row-major | block by block. What no nonzero filled is -0.0 |

    `dense` is one such block. Lengths may be columns, to price many formats at once.
    """

    method: str
    dtype: DType
    rows: Any
    sources: Any
    block: tuple[Any, Any] = (1, 1)
    capacity: Any = 0

    @property
    def has_blocks(self) -> bool:
        return self.method in ("blocks", "dense")

    @property
    def piece(self) -> Any:
        """The values that are stored or left out together."""
        return self.rows if self.method == "padded" else self.block[0] * self.block[1]

    @property
    def blocks(self) -> tuple[Any, Any]:
        """How many it takes to cover the tile, down and across."""
        return -(-self.rows // self.block[0]), -(-self.sources // self.block[1])

    @property
    def indices(self) -> Any:
        if self.has_blocks:
            return self.capacity // self.piece
        return self.capacity + (self.rows + 1) * (self.method == "rows")


class Packed(NamedTuple):
    """By tile. `pieces` are those in use."""

    indices: Array
    values: Array
    pieces: Ints


def pack(format: SparseFormat, entries: Entries, tiles: int, name: str) -> Packed:
    """Entries come tile by tile, and row by row. Repeats of a column stay apart, except in a block."""
    tile, source, target, weight, _ = entries
    assert weight is not None
    if format.has_blocks:
        (height, width), (down, across) = format.block, format.blocks
        found, which = numbered((tile * down + target // height) * across + source // width)
        owner, index = np.divmod(found, down * across)
        pieces = np.bincount(owner, minlength=tiles)
        at = np.arange(len(found)) - starts_of(pieces)[owner]
        place = (at[which] * height + target % height) * width + source % width
    else:
        owner, index = tile, source
        lengths = np.bincount(tile * format.rows + target, minlength=tiles * format.rows).reshape(tiles, -1)
        if format.method == "padded":
            pieces = lengths.max(axis=1)
            rank = np.arange(len(tile)) - starts_of(lengths.ravel())[tile * format.rows + target]
            place = at = rank * format.rows + target
        else:
            pieces = lengths.sum(axis=1)
            place = np.arange(len(tile)) - starts_of(pieces)[tile]
            at = place + format.rows + 1
    if (needed := int(pieces.max()) * format.piece) > format.capacity:
        raise OverCapacity(
            f"`{name}` as `{format.method}` has room for {format.capacity:,} values on a tile, and needs {needed:,}",
            help=f"compile with this data as the sample, or pin {name}.capacity={needed}",
        )
    indices = np.full((tiles, format.indices), UNUSED, np.int32)
    indices[owner, at] = index
    if format.method == "rows":
        indices[:, 0], indices[:, 1 : format.rows + 1] = 0, lengths.cumsum(axis=1)
    values = np.full((tiles, format.capacity), -0.0 if format.has_blocks else 0, weight.dtype)
    if not format.has_blocks:
        values[tile, place] = weight
        return Packed(indices, values, pieces)
    place += tile * format.capacity
    if format.dtype.is_narrow and len(numbered(place)[0]) < len(place):
        message = f"`{name}` as `{format.method}` keeps its values in {format.dtype}, but a row repeats a column"
        raise OverCapacity(message, help="compile with this data as the sample")
    np.add.at(values.reshape(-1), place, weight + 0)  # which makes a stored -0.0 into 0
    return Packed(indices, values, pieces)
