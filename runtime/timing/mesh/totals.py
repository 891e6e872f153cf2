"""The running totals of a swept run: spans by tile, words by link, and flops and bytes by step."""

from collections import Counter

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.low.program import Call, Copy, Step, TileProgram
from tilewright.runtime.timing.mesh.sweep import Ledger
from tilewright.runtime.timing.spans import COMPUTE, SEND, TRANSFER, WAIT, Recorder
from tilewright.runtime.timing.tallies import Counting, blank_tally, record

_UNUSED = blank_tally(0)


class Tallies:
    """A pass counts `weight` times, of which the last lies `shift` later. A replay has no weight."""

    def __init__(self, program: TileProgram, weight: int = 1) -> None:
        self.weight, self.shift = weight, 0
        self.recorder, self.words = Recorder(program), np.zeros(4 * program.machine.tile_count, np.int64)
        self.flops, self.bytes = Counter[int](), Counter[int]()
        self._merged: dict[Step, tuple[Ints, list[Ints]]] = {}

    def open(self, step: Step, number: int, tiles: Ints) -> Ledger:
        if not self.weight:
            tables = [_UNUSED] * 3
        elif number < self.recorder.detailed_passes:
            tables = _blank(tiles)
        else:
            tables = (self._merged.get(step) or self._merged.setdefault(step, (tiles, _blank(tiles))))[1]
        return Ledger(Counting(number, self.weight, self.shift), tables[0], tables[1], tables[2], self.words)

    def close(self, step: Step, ledger: Ledger, tiles: Ints, flops: int = 0, received: int = 0) -> None:
        self.flops[step.label.number] += flops * self.weight
        self.bytes[step.label.number] += received * self.weight
        if self.weight and ledger.counting.number < self.recorder.detailed_passes:
            self._record(step, tiles, [ledger.waits, ledger.own, ledger.sends])

    def settle(self) -> None:
        """Of steps that will not run again, whose tallies then take far less memory."""
        while self._merged:
            step = next(iter(self._merged))
            self._record(step, *self._merged.pop(step))

    def _record(self, step: Step, tiles: Ints, tables: list[Ints]) -> None:
        for kind in (WAIT, COMPUTE) if isinstance(step, Call | Copy) else (WAIT, TRANSFER, SEND):
            record(self.recorder, step.label.number, kind, tiles, tables.pop(0))


def _blank(tiles: Ints) -> list[Ints]:
    return [blank_tally(len(tiles)) for _ in range(3)]
