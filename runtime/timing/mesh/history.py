"""The log of a swept run, in chapters. Only some are kept: the others are swept again from their checkpoints."""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.runtime.timing.mesh.sweeper import Entry, Progress

LOG_BYTES = 1 << 29  # at the least, in a chapter


class _Packed(NamedTuple):
    """Times lie close together, apart from those of what was never used."""

    floor: int
    above: Array

    @staticmethod
    def of(times: Ints) -> "_Packed":
        if not (most := int(times.max(initial=0))):
            return _Packed(0, np.zeros(0, np.uint8))
        floor = int(times.min(where=times > 0, initial=most)) - 1
        return _Packed(floor, np.maximum(times - floor, 0).astype(np.min_scalar_type(most - floor)))

    def unpack(self, times: Ints) -> None:
        times[:] = np.where(self.above, self.above.astype(np.int64) + self.floor, 0) if len(self.above) else 0


class Checkpoint:
    def __init__(self, cursor: Progress) -> None:
        self._cursor = replace(cursor, flights=dict(cursor.flights))
        self._times = [_Packed.of(times) for times in cursor.state.vectors()]
        flights = (times for flight in cursor.flights.values() for times in flight[1:] if times is not None)
        self.bytes = sum(times.nbytes for times in (*(packed.above for packed in self._times), *flights, cursor.floor))

    def restored(self) -> Progress:
        """Restores the cursor that the checkpoint was taken from, in that cursor's memory."""
        for packed, times in zip(self._times, self._cursor.state.vectors(), strict=True):
            packed.unpack(times)
        return replace(self._cursor, flights=dict(self._cursor.flights))


@dataclass
class Chapter:
    """A chapter has `length` positions from `first` on.

    They run `repeats` times, each `cycles` after the one before.
    """

    first: int
    checkpoint: Checkpoint
    repeats: int = 1
    cycles: int = 0
    length: int = 0
    bytes: int = 0
    log: list[Entry | None] | None = field(default_factory=list)


class History:
    """A chapter's log may grow as large as all the checkpoints, so both grow with the root of the passes."""

    def __init__(self, cursor: Progress, replay: Callable[[Progress], Iterable[Entry | None]]) -> None:
        """`replay` sweeps on from a cursor, by one position or more."""
        self._chapters, self._firsts, self._replay = list[Chapter](), list[int](), replay
        self._kept, self._budget, self._checkpoint_bytes = list[Chapter](), LOG_BYTES, 0
        self.begin(cursor)

    @property
    def bytes(self) -> int:
        """Of the whole log, kept or not, and the checkpoints."""
        return self._checkpoint_bytes + sum(chapter.bytes for chapter in self._chapters)

    def begin(self, cursor: Progress, repeats: int = 1, cycles: int = 0) -> None:
        chapter = Chapter(cursor.position, Checkpoint(cursor), repeats, cycles)
        self._chapters.append(chapter)
        self._firsts.append(chapter.first)
        self._kept.append(chapter)
        self._checkpoint_bytes += chapter.checkpoint.bytes
        self._budget = max(LOG_BYTES, self._checkpoint_bytes)

    def extend(self, cursor: Progress, entries: Iterable[Entry | None]) -> None:
        """Logs the entries that bring `cursor` on."""
        if (chapter := self._chapters[-1]).bytes > self._budget and chapter.repeats == 1:
            self.begin(cursor)
        chapter = self._chapters[-1]
        assert chapter.log is not None
        for entry in entries:
            chapter.log.append(entry)
            chapter.length, chapter.bytes = chapter.length + 1, chapter.bytes + (entry.bytes if entry else 8)
        if len(self._kept) > 1:
            self._make_room()

    def entry(self, position: int) -> tuple[Entry | None, int]:
        """Gives the entry of a position, and the cycles by which the run's times are later than the entry's."""
        chapter = self._chapters[bisect.bisect_right(self._firsts, position) - 1]
        if chapter.log is None:
            self._kept.append(chapter)
            self._make_room()
            cursor, chapter.log = chapter.checkpoint.restored(), []
            while len(chapter.log) < chapter.length:
                chapter.log += self._replay(cursor)
        repeat, index = divmod(position - chapter.first, chapter.length)
        return chapter.log[index], repeat * chapter.cycles

    def _make_room(self) -> None:
        while self._kept[1:] and sum(chapter.bytes for chapter in self._kept) > self._budget:
            self._kept.pop(0).log = None
