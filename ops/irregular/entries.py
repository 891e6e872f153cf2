"""How a tile finds its work, for the ops whose work depends on indices in the data.

Each is a list of entries, and each entry takes one row of a dense operand to one row of the result. Routes are
fixed, so a tile is sent every entry that could be its own. It scans them, and keeps those that hit its rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Ints, starts_of
from tilewright.base.errors import Error
from tilewright.ops.kernel import Stage


class Share(NamedTuple):
    """A tile's arguments: which part of the entries it has, where its shards start, and the work that it expects.

    `pieces` counts what its method goes by, such as groups or blocks.
    """

    part: Any
    first_entry: Any
    first_source: Any
    first_target: Any
    targets: Any
    scanned: Any
    hits: Any
    pieces: Any

    @staticmethod
    def priced(arguments: Sequence[Any]) -> "Share":
        return Share(0, 0, 0, 0, *arguments)


PRICED = slice(Share._fields.index("targets"), None)


class Entries(NamedTuple):
    """The hits of a batch, tile by tile in the order of their list. Rows count within their tile."""

    tile: Ints
    source: Ints
    target: Ints
    weight: Array | None
    scanned: Ints | int


Finder: TypeAlias = Callable[[Stage, Sequence[Array], Share], Entries]


def require(
    stage: Stage, valid: Array, values: Array, first: Ints, problem: str = "is out of range", operand: int = -1
) -> None:
    """Indices that were computed on the device get their only check here. Positions count in row-major order."""
    if valid.all():
        return
    tile, place = np.argwhere(~valid.reshape(len(valid), -1))[0]
    value, name = values.reshape(len(valid), -1)[tile, place], stage["indices"][operand]
    raise Error(f"`{stage['written']}`: the value {value} at position {first[tile] + place} of `{name}` {problem}")


def require_offsets(stage: Stage, starts: Array, ends: Array, first: Ints) -> None:
    for offsets, position in ((starts, first), (ends, first + 1)):
        require(stage, (offsets >= 0) & (offsets <= stage["entries"]), offsets, position, operand=0)
    require(stage, ends >= starts, ends, first + 1, "is below the one before it", operand=0)


def finding_bounds(rows: Any, entries: Any) -> Any:
    """Scalar steps: two binary searches find the rows that a tile's entries lie in, and each row has two bounds."""
    return 2 * np.ceil(np.log2(rows + 1)) + 2 * np.minimum(rows, entries)


def spans(first: Array, last: Array) -> tuple[Ints, Ints, Ints]:
    """The tile, the row and the place of each entry, from each row's bounds by `[tile, row]`."""
    lengths = (last - first).ravel()
    row = np.repeat(np.arange(len(lengths)), lengths)
    tile, target = np.divmod(row, first.shape[1])
    return tile, target, (first.ravel() - starts_of(lengths))[row] + np.arange(len(row))


def _hits(rows: Array, first: Ints, count: int) -> tuple[Ints, Ints, Ints]:
    """The tile, the place and the local row of each of `rows` that is one of `count` from its tile's first."""
    local = rows.reshape(len(rows), -1) - first[:, None]
    tile, place = np.nonzero((local >= 0) & (local < count))
    return tile, place, local[tile, place]


def _wrapped(stage: Stage, indices: Array, first: Ints) -> Array:
    require(stage, (indices >= stage["lowest"]) & (indices < stage["extent"]), indices, first)
    return indices % int(stage["extent"])


def keyed(stage: Stage, args: Sequence[Array], share: Share) -> Entries:
    keys = _wrapped(stage, args[1], share.first_entry)
    tile, place, target = _hits(keys, share.first_target, share.targets[0])
    weight = args[2][tile, place] if args[2:] and not stage["has_base"] else None
    return Entries(tile, place, target, weight, keys.shape[1])


def gathered(stage: Stage, args: Sequence[Array], share: Share) -> Entries:
    tile, place, source = _hits(_wrapped(stage, args[1], share.first_target), share.first_source, args[0].shape[1])
    return Entries(tile, source, place, None, args[1].shape[1])


def combined(stage: Stage, args: Sequence[Array], share: Share) -> Entries:
    rows, slots, weights = args
    choices = slots.shape[2]
    require(stage, (slots >= -1) & (slots < stage["extent"]), slots, share.first_target * choices)
    tile, place, source = _hits(slots, share.first_source, rows.shape[1])
    return Entries(tile, source, place // choices, weights.reshape(len(rows), -1)[tile, place], slots[0].size)


def dispatched(stage: Stage, args: Sequence[Array], share: Share) -> Entries:
    tile, place, target = _hits(args[1], share.first_target, share.targets[0])
    return Entries(tile, place // args[1].shape[2], target, None, args[1][0].size)


def _in_rows(stage: Stage, starts: Array, ends: Array, held: int, share: Share) -> Entries:
    require_offsets(stage, starts, ends, share.first_target)
    origin = share.first_entry.astype(np.int32)[:, None]
    first, last = (np.clip(edge - origin, 0, held) for edge in (starts, ends))
    tile, target, place = spans(first, last)
    return Entries(tile, place, target, None, (last - first).sum(axis=1))


def segmented(stage: Stage, args: Sequence[Array], share: Share) -> Entries:
    rows, starts, ends = args
    return _in_rows(stage, starts, ends, rows.shape[1], share)


def nonzeros(stage: Stage, csr: Sequence[Array], share: Share, sources: Ints) -> Entries:
    """Those of the CSR lists that lie in each tile's `sources` columns."""
    starts, ends, columns, values = csr
    tile, place, target, _, scanned = _in_rows(stage, starts, ends, columns.shape[1], share)
    require(stage, (columns >= 0) & (columns < stage["extent"]), columns, share.first_entry)
    source = columns[tile, place] - share.first_source[tile]
    own = (source >= 0) & (source < sources[tile])
    return Entries(tile[own], source[own], target[own], values[tile, place][own], scanned)


def of_csr(stage: Stage, args: Sequence[Array], share: Share) -> Entries:
    return nonzeros(stage, args[1:], share, np.full(len(args[0]), args[0].shape[1]))
