"""The algorithms by which a tile does its entries: what each runs, what it expects to count, and its scratch."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Ints, rank_within
from tilewright.ops.blocks import Block
from tilewright.ops.irregular.coded_partials import stamped
from tilewright.ops.irregular.compiled import STEPS_PER_TERM
from tilewright.ops.irregular.entries import PRICED, Entries, Finder, Share, finding_bounds, gathered
from tilewright.ops.kernel import Computed, Part, Routine, Stage

RUN = 16  # terms that a group adds one by one, before it goes on in pairs
LANES = 4  # running totals of a masked sum

Work: TypeAlias = tuple[Any, Any, Any]  # scalar steps, vector ops, and the elements of those
# What `Share.pieces` counts. A group takes a vector op for each place on its shorter side.
Pieces: TypeAlias = Literal["nothing", "groups", "ops on groups", "longest row", "blocks"]


class Operands(NamedTuple):
    """What the compiled loops take."""

    out: Array
    rows: Array
    bounds: Ints
    to: Ints
    source: Ints
    weights: Array
    work: Ints

    @staticmethod
    def of(rows: Array, targets: int, entries: Entries) -> "Operands":
        rows = np.ascontiguousarray(rows, np.int32 if rows.dtype == bool else None)
        out, work = np.zeros((len(rows), targets, rows.shape[2]), rows.dtype), np.zeros((len(rows), 3), np.int64)
        weights = np.ones(len(entries.tile), rows.dtype) if entries.weight is None else entries.weight
        to, source = (np.ascontiguousarray(each, np.int64) for each in (entries.target, entries.source))
        return Operands(out, rows, np.searchsorted(entries.tile, np.arange(len(rows) + 1)), to, source, weights, work)

    @staticmethod
    def picked(table: Array, targets: int, entries: Entries) -> "Operands":
        """With only those rows of a table that the entries name."""
        places = rank_within(entries.tile)
        rows = np.empty((table.shape[0], places.max(initial=0) + 1, table.shape[2]), table.dtype)
        rows[entries.tile, places] = table[entries.tile, entries.source]
        return Operands.of(rows, targets, entries._replace(source=places))

    def sorted_by(self, sources: bool) -> "Operands":
        from tilewright.ops.irregular.compiled import scattering

        keys, buckets = (self.source, self.rows.shape[1]) if sources else (self.to, self.out.shape[1])
        order = scattering.counting_sort(keys, buckets, self.bounds, self.work)
        return self._replace(to=self.to[order], source=self.source[order], weights=self.weights[order])


class Sizes(NamedTuple):
    """Of a tile's share: the entries that it may be sent, the rows that their indices name, and its result."""

    listed: Any
    indexed: Any
    targets: Any
    columns: Any


class Algorithm(NamedTuple):
    """`expected` is what `run` counts, from a share and the sizes. `scratch` is in words.

    One that `scans` reads each entry's index by a scalar step.
    """

    run: Callable[[Stage, Operands], Array]
    expected: Callable[[Stage, Share, Sizes], Work]
    scratch: Callable[[Stage, Sizes], Any]
    pieces: Pieces = "nothing"
    scans: bool = True


def _mode(stage: Stage) -> int:
    return ("sum", "max", "pick").index(stage["by"])


def _band(stage: Stage, targets: Any) -> Any:
    return -(-targets // max(stage["passes"], 1))


def _direct(stage: Stage, batch: Operands) -> Array:
    from tilewright.ops.irregular.compiled import scattering

    scattering.in_arrival_order(_mode(stage), _band(stage, batch.out.shape[1]), *batch)
    return batch.out


def direct_work(hits: Any, columns: Any) -> Work:
    return hits * (1 + (columns == 1)), hits * (columns > 1), hits * (columns > 1) * columns


def _direct_scratch(stage: Stage, sizes: Sizes) -> Any:
    """Totals in f32 for one pass's rows, where the result is narrower."""
    return _band(stage, sizes.targets) * sizes.columns * (stage["passes"] > 0)


def _segments(stage: Stage, batch: Operands) -> Array:
    from tilewright.ops.irregular.compiled import scattering

    scattering.by_groups(_mode(stage), RUN, batch.source if stage["indexes_sources"] else batch.to, *batch)
    return batch.out


def _stack(stage: Stage, sizes: Sizes) -> Any:
    """A row of totals for each level of pairs."""
    levels = np.ceil(np.log2(np.maximum(sizes.listed / RUN, 1))).astype(np.int64) + 1
    return levels * sizes.columns * (stage["by"] == "sum")


def _sorting(share: Share, sizes: Sizes) -> Any:
    return 3 * share.hits + sizes.indexed


def _masked(stage: Stage, batch: Operands) -> Array:
    from tilewright.ops.irregular.compiled import scattering

    scattering.by_masks(LANES, *batch)
    return batch.out


def _masked_work(stage: Stage, share: Share, sizes: Sizes) -> Work:
    ops = sizes.targets * (1 + sizes.columns)
    return 0, ops, ops * share.scanned


def _exact(stage: Stage, batch: Operands) -> Array:
    from tilewright.ops.irregular.compiled import exact

    (tiles, *shape), code = batch.out.shape, stage["code"]
    coded = np.zeros((tiles * stage["is_partial"], *shape, code.words), np.int32)
    exact.add_groups(code.lowest, coded, *(batch if stage["has_offsets"] else batch.sorted_by(False)))
    return coded if stage["is_partial"] else batch.out


def _exact_work(stage: Stage, share: Share, sizes: Sizes) -> Work:
    totals = sizes.targets if stage["is_partial"] and stage["has_base"] else share.pieces
    adding = (STEPS_PER_TERM * share.hits + stage["code"].words * totals) * sizes.columns
    return adding + _sorting(share, sizes) * (not stage["has_offsets"]), 0, 0


DIRECT = Algorithm(_direct, lambda stage, share, sizes: direct_work(share.hits, sizes.columns), _direct_scratch)
SEGMENTS = Algorithm(
    _segments, lambda stage, share, sizes: (0, share.pieces, share.hits * sizes.columns), _stack, "ops on groups", False
)
GROUPED = Algorithm(
    lambda stage, batch: _segments(stage, batch.sorted_by(stage["indexes_sources"])),
    lambda stage, share, sizes: (_sorting(share, sizes), share.pieces, share.hits * sizes.columns),
    lambda stage, sizes: sizes.listed + sizes.indexed + _stack(stage, sizes),
    "ops on groups",
)
MASKED = Algorithm(_masked, _masked_work, lambda stage, sizes: sizes.listed, scans=False)
EXACT = Algorithm(
    _exact,
    _exact_work,
    lambda stage, sizes: (sizes.listed + sizes.indexed) * (not stage["has_offsets"]) + stage["code"].words,
    "groups",
)

ALGORITHMS: dict[str, Algorithm] = {}  # by the name of a routine


def routines(op: str, finder: Finder, **algorithms: Algorithm) -> dict[str, Routine]:
    """One for each method of an op."""
    named = {routine_name(op, method): algorithm for method, algorithm in algorithms.items()}
    ALGORITHMS.update(named)
    return {name: _routine(finder, algorithm) for name, algorithm in named.items()}


def routine_name(op: str, method: str) -> str:
    return f"{op}_{method}"


def _routine(finder: Finder, algorithm: Algorithm) -> Routine:
    """The first operand is the dense one. A scatter's last is its base."""
    picks_rows = finder is gathered and algorithm is DIRECT

    def whole(stage: Stage, own: Work, scanned: Any, targets: Any, columns: Any) -> dict[str, Any]:
        """With the finding of the entries, and the clearing or the copy that the result starts by."""
        steps, ops, elements = own
        passes = -(-targets // _band(stage, targets))
        steps = steps + scanned * passes * algorithm.scans + finding_bounds(targets, scanned) * stage["has_offsets"]
        # Rounding wide totals, dividing, and stamping each go over the result once more.
        sweeps = 1 + (stage["passes"] > 0) + stage["averages"] + (stage["code"].words if stage["is_partial"] else 0)
        return {"steps": steps, "ops": ops + sweeps, "elements": elements + sweeps * targets * columns}

    def compute(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        share = Share(*arguments.T)
        targets, entries = int(share.targets[0]), finder(stage, args, share)
        batch = Operands.picked(args[0], targets, entries) if picks_rows else Operands.of(args[0], targets, entries)
        if stage["has_base"]:
            starts_from_base = (share.part == 0) | (stage["by"] == "max")
            batch.out[starts_from_base] = args[2][starts_from_base]
        out = algorithm.run(stage, batch)
        if stage["averages"]:
            out /= np.maximum(args[2] - args[1], 1).astype(np.float32)[..., None]
        if stage["is_partial"] and stage["by"] == "pick":
            writers = np.zeros(out.shape[:2], np.int64) + (share.part == 0)[:, None]
            writers[entries.tile, entries.target] = share.part[entries.tile] + 1
            out = stamped(stage["of"], out, writers)
        return Computed((out,), whole(stage, tuple(batch.work.T), entries.scanned, targets, args[0].shape[2]))

    def parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
        share, (sources, columns) = Share.priced(arguments), args[0].shape
        flops = share.hits * columns * (stage["by"] == "sum") * (1 + stage["is_weighted"])
        sizes = Sizes(share.scanned, sources if stage["indexes_sources"] else share.targets, share.targets, columns)
        work = whole(stage, algorithm.expected(stage, share, sizes), share.scanned, share.targets, columns)
        return [Part(("irregular",), work, flops)]

    return Routine(compute, parts, data_dependent=True, picks_rows=picks_rows, priced_arguments=PRICED)
