"""What a tile does for the ops whose work depends on indices in the data.

Each is a list of entries, and each entry takes one row of a dense operand to one row of the result. Routes are
fixed, so a tile is sent every entry that could be its own. It scans them, and does those that hit its rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, rank_within, starts_of
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage


class Share(NamedTuple):
    """A tile's arguments: where its shards start, its result's rows, and the work that it is expected to find."""

    first_entry: Any
    first_source: Any
    first_target: Any
    targets: Any
    scanned: Any
    hits: Any
    distinct: Any


class _Entries(NamedTuple):
    """The hits of a batch. Rows count within their tile; `grouped` is the one that a sort would go by."""

    tile: Ints
    source: Ints
    target: Ints
    grouped: Ints
    weight: Array | None
    scanned: Ints | int


def _require(
    stage: Stage, valid: Array, values: Array, first: Ints, problem: str = "is out of range", operand: int = -1
) -> None:
    """Indices that were computed on the device get their only check here. Positions count in row-major order."""
    for tile, place in np.argwhere(~valid.reshape(len(valid), -1))[:1]:
        value, name = values.reshape(len(valid), -1)[tile, place], stage["indices"][operand]
        raise Error(f"`{stage['written']}`: the value {value} at position {first[tile] + place} of `{name}` {problem}")


def _hits(rows: Array, first: Ints, count: int) -> tuple[Ints, Ints, Ints]:
    """The tile, the place and the local row of each of `rows` that is one of `count` from its tile's first."""
    local = rows.reshape(len(rows), -1) - first[:, None]
    tile, place = np.nonzero((local >= 0) & (local < count))
    return tile, place, local[tile, place]


def _wrapped(stage: Stage, indices: Array, first: Ints) -> Array:
    _require(stage, (indices >= stage["lowest"]) & (indices < stage["extent"]), indices, first)
    return indices % int(stage["extent"])


def _keyed(stage: Stage, args: Sequence[Array], share: Share) -> _Entries:
    keys = _wrapped(stage, args[1], share.first_entry)
    tile, place, target = _hits(keys, share.first_target, share.targets[0])
    weight = args[2][tile, place] if args[2:] and not stage["has_base"] else None
    return _Entries(tile, place, target, target, weight, keys.shape[1])


def _gathered(stage: Stage, args: Sequence[Array], share: Share) -> _Entries:
    tile, place, source = _hits(_wrapped(stage, args[1], share.first_target), share.first_source, args[0].shape[1])
    return _Entries(tile, source, place, source, None, args[1].shape[1])


def _combined(stage: Stage, args: Sequence[Array], share: Share) -> _Entries:
    rows, slots, weights = args
    choices = slots.shape[2]
    _require(stage, (slots >= -1) & (slots < stage["extent"]), slots, share.first_target * choices)
    tile, place, source = _hits(slots, share.first_source, rows.shape[1])
    return _Entries(tile, source, place // choices, source, weights.reshape(len(rows), -1)[tile, place], slots[0].size)


def _dispatched(stage: Stage, args: Sequence[Array], share: Share) -> _Entries:
    tile, place, target = _hits(args[1], share.first_target, share.targets[0])
    return _Entries(tile, place // args[1].shape[2], target, target, None, args[1][0].size)


def _segmented(stage: Stage, args: Sequence[Array], share: Share) -> _Entries:
    rows, starts, ends, *sparse = args
    for offsets, position in ((starts, share.first_target), (ends, share.first_target + 1)):
        _require(stage, (offsets >= 0) & (offsets <= stage["entries"]), offsets, position, operand=0)
    _require(stage, ends >= starts, ends, share.first_target + 1, "is below the one before it", operand=0)
    held = (sparse[0] if sparse else rows).shape[1]
    first, last = (np.clip(edge - share.first_entry[:, None], 0, held) for edge in (starts, ends))
    lengths = (last - first).ravel()
    segment = np.repeat(np.arange(len(lengths)), lengths)
    place = (first.ravel() - starts_of(lengths))[segment] + np.arange(len(segment))
    (tile, target), scanned = np.divmod(segment, starts.shape[1]), (last - first).sum(axis=1)
    if not sparse:
        return _Entries(tile, place, target, target, None, scanned)
    columns, values = sparse
    _require(stage, (columns >= 0) & (columns < stage["extent"]), columns, share.first_entry)
    source = columns[tile, place] - share.first_source[tile]
    own = (source >= 0) & (source < rows.shape[1])
    return _Entries(tile[own], source[own], target[own], target[own], values[tile, place][own], scanned)


def _work(stage: Stage, method: str, sources: Any, columns: Any, share: Share) -> dict[str, Any]:
    """Scalar steps, vector ops, and the elements of those ops, for each method. Every one first clears its result."""
    _, _, _, targets, scanned, hits, distinct = share
    # With offsets, two binary searches find the rows that a tile's entries lie in, and each row has two bounds.
    bounds = 2 * np.ceil(np.log2(targets + 1)) + 2 * np.minimum(targets, scanned)
    finding = scanned + bounds * stage["has_offsets"]
    match method or stage["method"]:
        case "running":  # for each key, a mask of the entries, and a masked sum down each column
            steps, ops = 0, targets * (1 + columns)
            elements = ops * scanned
        case "sort" | "grouped":  # a counting sort, and then each group at once, along its longer side
            steps = finding + 3 * hits + (sources if stage["indexes_sources"] else targets)
            ops, elements = np.minimum(hits, distinct * columns), hits * columns
        case "segments":  # already grouped, and only the bounds are read
            steps, ops, elements = bounds, np.minimum(hits, distinct * columns), hits * columns
        case "dense":  # the entries are written into a cleared block; the product is priced apart
            steps, ops, elements = finding + 2 * hits, 1, targets * sources
        case _:  # a vector op for each hit, or a scalar step where a row is one element
            steps, ops = finding + hits * (1 + (columns == 1)), hits * (columns > 1)
            elements = ops * columns
    return {"steps": steps, "ops": ops + 1, "elements": elements + targets * columns}


def _routine(entries_of: Callable[[Stage, Sequence[Array], Share], _Entries], method: str = "") -> Routine:
    """The first operand is the dense one. A scatter's last is its base."""

    def compute(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        from tilewright.ops.compiled import scattering

        share, (tiles, sources, columns) = Share(*arguments.T), args[0].shape
        targets, entries = int(share.targets[0]), entries_of(stage, args, share)
        rows = args[0].astype(np.int32) if args[0].dtype == bool else args[0]
        out = np.zeros((tiles, targets, columns), rows.dtype)
        if stage["has_base"]:
            starts_from_base = (share.first_entry == 0) | (stage["by"] == "max")
            out[starts_from_base] = args[2][starts_from_base]
        scattering.apply_entries(
            {"sum": scattering.ADD, "max": scattering.MAX, "pick": scattering.SET}[stage["by"]],
            out.reshape(-1, columns),
            entries.tile * targets + entries.target,
            rows.reshape(-1, columns),
            entries.tile * sources + entries.source,
            np.ones(len(entries.tile), rows.dtype) if entries.weight is None else entries.weight,
        )
        touched = np.zeros((tiles, max(sources, targets)), bool)
        touched[entries.tile, entries.grouped] = True
        found = {"hits": np.bincount(entries.tile, minlength=tiles), "distinct": touched.sum(axis=1)}
        return Computed(
            (out,), _work(stage, method, sources, columns, share._replace(scanned=entries.scanned, **found))
        )

    def parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
        share, (sources, columns) = Share(0, 0, 0, *arguments), args[0].shape
        flops = share.hits * columns * (stage["by"] == "sum") * (1 + (len(args) > 2 and not stage["has_base"]))
        product = Part(("gemm",), {"G": 1, "R": share.targets, "K": sources, "W": columns})
        return [
            Part(("irregular",), _work(stage, method, sources, columns, share), flops),
            *[product] * (stage["method"] == "dense"),
        ]

    return Routine(compute, parts, data_dependent=True, priced_arguments=slice(3, None))


def _assign(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """On one tile: the slots of a dispatch, which fill in token order."""
    experts, count, capacity = args[0], stage["experts"], stage["capacity"]
    _require(stage, (experts >= 0) & (experts < count), experts, np.zeros(1, np.int64))
    place = rank_within(experts.ravel()).reshape(experts.shape)
    slots = np.where(place < capacity, experts * capacity + place, -1)
    return Computed((slots,), loads=np.bincount(experts.ravel(), minlength=count))


def _assign_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    # Each entry reads its expert's count, compares it with the capacity, and stores the slot and the count.
    return [Part(("irregular",), {"steps": 4 * result.elements, "ops": 1, "elements": stage["experts"]})]


BY_KEY = _routine(_keyed)
GATHER = _routine(_gathered)
SEGMENT_SUM = _routine(_segmented, "segments")
CSR_MATVEC = _routine(_segmented)
DISPATCH = _routine(_dispatched)
COMBINE = _routine(_combined)
ASSIGN_SLOTS = Routine(_assign, _assign_parts)
