"""What the timing engines record: spans per tile, and the critical path."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tilewright.base.arrays import Array, Ints, stable_order, starts_of
from tilewright.low.program import Exchange, Step, TileProgram, written
from tilewright.runtime.timing.charges import Totals

Columns: TypeAlias = Mapping[str, Ints]

# A `send` runs beside whatever its tile does. The other kinds never overlap on one tile.
KINDS = ("compute", "transfer", "wait", "sync", "send")
COMPUTE, TRANSFER, WAIT, SYNC, SEND = range(len(KINDS))

SPAN_COLUMNS = ("step", "pass", "tile", "kind", "start", "end", "count", "cycles", "longest", "stalled", "size")
PATH_COLUMNS = ("step", "tile", "kind", "start", "end", "stalled", "basis")
LINK_COLUMNS = ("tile", "direction", "words")

DETAILED_SPANS = 1_500_000  # from loops; later passes are merged
WIDE_SPANS = 2_500_000  # above which a table is kept narrow
FIRST_PASS_SPANS = 4_000_000  # above which the first pass is merged too


class Timing(NamedTuple):
    cycles: int
    spans: Columns
    path: Columns
    links: Columns
    totals: Mapping[int, Totals]


class NarrowColumns(Mapping[str, Ints]):
    """A long table is kept in the narrowest types. A column is widened each time that it is asked for."""

    def __init__(self, stored: Mapping[str, Array]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> Ints:
        return self.stored[name].astype(np.int64)

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


class LaterColumns(Mapping[str, Ints]):
    """A table that is made when it is first read. Many runs are asked only for their cycles."""

    def __init__(self, make: Callable[[], Columns]) -> None:
        self._make, self._lock = make, threading.Lock()

    def _made(self) -> Columns:
        with self._lock:
            columns = self._make()
            self._make = lambda: columns  # which frees what it was made from
        return columns

    def __getitem__(self, name: str) -> Ints:
        return self._made()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._made())

    def __len__(self) -> int:
        return len(self._made())

    def __reduce__(self) -> tuple[type, tuple[Columns]]:
        return dict, (self._made(),)


def link_columns(words: Ints) -> Columns:
    """`words` is `[tile, direction]`. Only the links that carried any are listed."""
    return dict(zip(LINK_COLUMNS, (*np.nonzero(words), words[words > 0]), strict=True))


def by_step(spans: Columns) -> Iterator[tuple[int, Columns]]:
    """Gives each step that has spans, with those.

    Questions are answered fastest on pieces that fit the host's cache.
    """
    columns = spans.stored if isinstance(spans, NarrowColumns) else spans
    steps = columns["step"]
    order = stable_order(steps) if (steps[1:] < steps[:-1]).any() else None
    counts = np.bincount(steps)
    for step, (first, count) in enumerate(zip(starts_of(counts).tolist(), counts.tolist(), strict=True)):
        if count:
            rows = slice(first, first + count) if order is None else order[first : first + count]
            yield step, {name: column[rows].astype(np.int64, copy=False) for name, column in columns.items()}


def empty(names: tuple[str, ...]) -> Columns:
    return {name: np.zeros(0, np.int64) for name in names}


class Recorder:
    def __init__(self, program: TileProgram) -> None:
        def spans_in(step: Step) -> int:
            return 3 * self._tiles if isinstance(step, Exchange) else 2 * step.tiles.size

        self._tiles = program.machine.tile_count
        looped = sum(spans_in(step) for step, passes in written(program.steps) if passes)
        self.detailed_passes = max(int(looped <= FIRST_PASS_SPANS), DETAILED_SPANS // max(1, looped))
        self._batches: list[tuple[Ints | int, ...]] = []  # by column; one number stands for all rows
        self._merged: dict[tuple[Step, int], dict[str, Ints]] = {}

    def add(
        self,
        step: Step,
        execution: int,
        kind: int,
        tiles: Ints,
        start: Ints | int,
        end: Ints | int,
        size: Ints | int = 0,
        stalled: Ints | int = 0,
    ) -> None:
        """`stalled` cycles of a transfer moved no data. Spans of no length are left out."""
        cycles = np.subtract(end, start)
        if not (lasting := np.count_nonzero(cycles)):
            return
        if lasting < cycles.size:
            rows = np.flatnonzero(cycles > 0)
            tiles, cycles = tiles[rows], cycles[rows]
            start, end, size, stalled = (
                c[rows] if isinstance(c, np.ndarray) else c for c in (start, end, size, stalled)
            )
        if execution < self.detailed_passes:
            number = step.label.number
            self._batches.append((number, execution, tiles, kind, start, end, 1, cycles, cycles, stalled, size))
            return
        if (merged := self._merged.get((step, kind))) is None:
            merged = self._merged[step, kind] = {name: np.zeros(self._tiles, np.int64) for name in SPAN_COLUMNS}
            merged["step"][:], merged["kind"][:], merged["tile"] = step.label.number, kind, np.arange(self._tiles)
        if (fresh := merged["count"][tiles] == 0).any():
            merged["start"][tiles[fresh]] = np.broadcast_to(start, len(tiles))[fresh]
            merged["pass"][tiles[fresh]] = execution
        merged["end"][tiles], merged["size"][tiles] = end, size
        merged["longest"][tiles] = np.maximum(merged["longest"][tiles], cycles)
        for name, amount in (("count", 1), ("cycles", cycles), ("stalled", stalled)):
            merged[name][tiles] += amount

    def add_rows(self, *columns: Ints | int) -> None:
        """Adds finished spans, as `SPAN_COLUMNS`."""
        self._batches.append(columns)

    def columns(self) -> Columns:
        for merged in self._merged.values():
            self._batches.append(tuple(column[merged["count"] > 0] for column in merged.values()))
        if sum(map(_length, self._batches)) <= WIDE_SPANS:
            return LaterColumns(lambda: _joined(self._batches.copy(), [np.int64] * len(SPAN_COLUMNS)))
        types = [np.min_scalar_type(max(map(_largest, column))) for column in zip(*self._batches, strict=True)]
        return NarrowColumns(_joined(self._batches, types))


def _joined(batches: list[tuple[Ints | int, ...]], types: Sequence[DTypeLike]) -> Columns:
    """Each batch is freed once it is copied."""
    end = sum(map(_length, batches))
    columns = {name: np.empty(end, dtype) for name, dtype in zip(SPAN_COLUMNS, types, strict=True)}
    while batches:
        rows = slice(end - _length(batches[-1]), end)
        for column, values in zip(columns.values(), batches.pop(), strict=True):
            column[rows] = values
        end = rows.start
    return columns


def _length(batch: tuple[Ints | int, ...]) -> int:
    return int(np.size(batch[SPAN_COLUMNS.index("tile")]))


def _largest(values: Ints | int) -> int:
    return int(values.max(initial=0)) if isinstance(values, np.ndarray) else values
