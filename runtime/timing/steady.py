"""Sees when the passes of a loop only repeat themselves, a constant later."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints

LONGEST_WAIT = 64  # looks, between two snapshots


class Period(NamedTuple):
    """In so many `passes`, every time that changes grows by `cycles`."""

    passes: int
    cycles: int


class PeriodFinder:
    """Compares a run's times with a snapshot that is taken anew at doubling distances, so it finds any short period.

    The first vector of times has the tiles' clocks.
    """

    def __init__(self, tiles: Ints | slice) -> None:
        """The clocks of some `tiles` of the loop are compared first, which is quick."""
        self._tiles, self._marks = tiles, b""
        self.snapshot: list[Ints] = []
        self._taken = self._looks = self._distance = 0

    def look(self, times: Sequence[Ints], turn: int, marks: bytes = b"") -> Period | None:
        """Call it as a pass begins. The `marks` are the rest of the run's state, which must not have changed."""
        if self.snapshot and marks == self._marks and (cycles := self._growth(times)):
            return Period(turn - self._taken, cycles)
        self._looks += 1
        if self._looks >= self._distance:
            self.remember(times)
            self._marks, self._taken, self._looks = marks, turn, 0
            self._distance = min(2 * self._distance or 1, LONGEST_WAIT)
        return None

    def remember(self, times: Sequence[Ints]) -> None:
        self.snapshot = []  # first, to free it
        self.snapshot = [each.copy() for each in times]

    def skip(self, times: Sequence[Ints], cycles: int) -> None:
        """Makes later whatever has changed since the snapshot."""
        for now, before in zip(times, self.snapshot, strict=True):
            np.add(now, cycles, out=now, where=now != before)

    def _growth(self, times: Sequence[Ints]) -> int:
        probe = times[0][self._tiles] - self.snapshot[0][self._tiles]
        cycles = int(probe.max(initial=0))
        if not _grew_by(probe, cycles) or list(map(len, times)) != list(map(len, self.snapshot)):
            return 0
        return cycles * all(_grew_by(now - before, cycles) for now, before in zip(times, self.snapshot, strict=True))


def _grew_by(growth: Ints, cycles: int) -> bool:
    return not np.count_nonzero((growth != 0) & (growth != cycles))
