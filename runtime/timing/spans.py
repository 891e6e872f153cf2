"""What the timing engines record: spans per tile, and the critical path."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.low.program import Exchange, Program, Step, written
from tilewright.runtime.timing.charges import Totals

Columns: TypeAlias = Mapping[str, Ints]

# A `send` runs beside whatever its tile does. The other kinds never overlap on one tile.
KINDS = ("compute", "transfer", "wait", "sync", "send")
COMPUTE, TRANSFER, WAIT, SYNC, SEND = range(len(KINDS))

SPAN_COLUMNS = ("step", "pass", "tile", "kind", "start", "end", "count", "cycles", "longest", "stalled", "size")
PATH_COLUMNS = ("step", "tile", "kind", "start", "end", "stalled", "basis")
LINK_COLUMNS = ("tile", "direction", "words")

DETAILED_SPANS = 1_500_000  # from loops; later passes are merged


class Timing(NamedTuple):
    cycles: int
    spans: Columns
    path: Columns
    links: Columns
    totals: Mapping[int, Totals]


class Segment(NamedTuple):
    step: int
    tile: int
    kind: int
    start: int
    end: int
    stalled: int
    basis: int


def path_columns(segments: list[Segment]) -> Columns:
    table = np.array([s for s in segments if s.end > s.start], np.int64).reshape(-1, len(PATH_COLUMNS))
    return dict(zip(PATH_COLUMNS, table.T, strict=True))


def empty(names: tuple[str, ...]) -> Columns:
    return {name: np.zeros(0, np.int64) for name in names}


class Recorder:
    def __init__(self, program: Program) -> None:
        def spans_in(step: Step) -> int:
            return 3 * self._tiles if isinstance(step, Exchange) else 2 * step.tiles.size

        self._tiles = program.machine.tile_count
        looped = sum(spans_in(step) for step, passes in written(program.steps) if passes)
        self._detailed_passes = max(1, DETAILED_SPANS // max(1, looped))
        self._batches: list[dict[str, Ints]] = []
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
        if not cycles.any():
            return
        rows = slice(None) if cycles.all() else cycles > 0
        given = map(np.asarray, (tiles, start, end, cycles, size, stalled))
        tiles, start, end, cycles, size, stalled = (column[rows] if column.ndim else column for column in given)
        if execution < self._detailed_passes:
            values: tuple[Ints | int, ...] = (
                step.label.number,
                execution,
                tiles,
                kind,
                start,
                end,
                1,
                cycles,
                cycles,
                stalled,
                size,
            )
            self._batches.append(
                {name: np.broadcast_to(v, len(tiles)) for name, v in zip(SPAN_COLUMNS, values, strict=True)}
            )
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

    def columns(self) -> Columns:
        for merged in self._merged.values():
            self._batches.append({name: column[merged["count"] > 0] for name, column in merged.items()})
        nothing = np.zeros(0, np.int64)
        return {name: np.concatenate([nothing, *(batch.pop(name) for batch in self._batches)]) for name in SPAN_COLUMNS}
