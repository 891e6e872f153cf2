"""What the timing engines record: spans per tile, and the critical path."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.low.program import Call, Copy, Program, Step, written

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
            return step.tiles.size if isinstance(step, Call | Copy) else 3 * program.machine.tile_count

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
        """A step has the same `tiles` in each execution. `stalled` cycles of a transfer moved no data."""
        cycles = np.broadcast_to(end - start, tiles.shape)
        values = (step.label.number, execution, tiles, kind, start, end, cycles > 0, cycles, cycles, stalled, size)
        batch = {name: np.broadcast_to(value, tiles.shape) for name, value in zip(SPAN_COLUMNS, values, strict=True)}
        if execution < self._detailed_passes:
            self._keep(batch)
        elif (merged := self._merged.get((step, kind))) is None:
            self._merged[step, kind] = {name: column.astype(np.int64) for name, column in batch.items()}
        else:
            merged["start"] = np.where(merged["count"], merged["start"], start)
            merged["end"] = np.where(cycles, end, merged["end"])
            merged["longest"] = np.maximum(merged["longest"], cycles)
            for name in ("count", "cycles", "stalled"):
                merged[name] += batch[name]

    def columns(self) -> Columns:
        for merged in self._merged.values():
            self._keep(merged)
        nothing = np.zeros(0, np.int64)
        return {name: np.concatenate([nothing, *(batch.pop(name) for batch in self._batches)]) for name in SPAN_COLUMNS}

    def _keep(self, batch: dict[str, Ints]) -> None:
        real = batch["count"] > 0
        self._batches.append(batch if real.all() else {name: column[real] for name, column in batch.items()})
