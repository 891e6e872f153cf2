"""Sees when the passes of a loop only repeat themselves, a constant later."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.runtime.timing.mesh.sweep import CLOCK
from tilewright.runtime.timing.mesh.sweeper import Flight, Progress

LONGEST_WAIT = 64  # passes, between two snapshots


class Rhythm(NamedTuple):
    """In so many `passes`, every time that changes grows by `cycles`."""

    passes: int
    cycles: int


class PeriodFinder:
    """Compares each pass with a snapshot that is taken anew at doubling distances, so it finds any short period."""

    def __init__(self, tiles: Ints) -> None:
        """Some `tiles` of the loop are compared first, which is quick."""
        self._tiles = tiles
        self._snapshot: list[Ints] = []
        self._taken = self._distance = 0

    def look(self, cursor: Progress, turn: int) -> Rhythm | None:
        """At the start of a pass other than the first, which may still depend on what came before the loop."""
        if self._snapshot and (cycles := self._advance(cursor)):
            return Rhythm(turn - self._taken, cycles)
        if not self._snapshot or turn - self._taken >= self._distance:
            self.remember(cursor)
            self._taken, self._distance = turn, min(2 * self._distance or 1, LONGEST_WAIT)
        return None

    def remember(self, cursor: Progress) -> None:
        self._snapshot = []  # first, to free it
        self._snapshot = [times.copy() for times in _times(cursor)]

    def skip(self, cursor: Progress, cycles: int) -> None:
        """Makes later whatever has changed since the snapshot."""
        for token, (routes, *times) in cursor.flights.items():  # checkpoints share these
            cursor.flights[token] = Flight(routes, *(None if each is None else each.copy() for each in times))
        for now, before in zip(_times(cursor), self._snapshot, strict=True):
            np.add(now, cycles, out=now, where=now != before)

    def _advance(self, cursor: Progress) -> int:
        probe = cursor.state.tiles[CLOCK, self._tiles] - self._snapshot[CLOCK][self._tiles]
        cycles, times = int(probe.max(initial=0)), list(_times(cursor))
        if not _grew_by(probe, cycles) or list(map(len, times)) != list(map(len, self._snapshot)):
            return 0
        return cycles * all(_grew_by(now - before, cycles) for now, before in zip(times, self._snapshot, strict=True))


def _grew_by(growth: Ints, cycles: int) -> bool:
    return not np.count_nonzero((growth != 0) & (growth != cycles))


def _times(cursor: Progress) -> Iterator[Ints]:
    yield from cursor.state.tiles
    yield from cursor.state.links.reshape(8, -1)
    for token in sorted(cursor.flights):
        yield from (times for times in cursor.flights[token][1:] if times is not None)
