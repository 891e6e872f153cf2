"""The events of a run on a torus, each with the one that it waited for. Those that can no longer lie on the critical
path are dropped, and the repeats of a steady loop are kept once."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.jit import jit
from tilewright.runtime.timing.path import Cause
from tilewright.runtime.timing.torus.engine import Events

STEP, TILE, KIND, START = map(Cause._fields.index, ("step", "tile", "kind", "start"))
BEFORE = len(Cause._fields)
REPEATS = (
    -1
)  # the kind of an event that stands for repeats. Its step numbers them, and its tile is the root they end in.
FIRST_ROWS = 1 << 15


class _Repeats(NamedTuple):
    """A period ran `count` times, each `cycles` after the last. From each root, its trail leads back to an `entry`."""

    trail: "Trail"
    entry: Ints
    count: int  # type: ignore[assignment]
    cycles: int

    def causes(self, root: int) -> Ints:
        entry = self.entry.tolist()
        roots = list(accumulate(range(self.count - 1), lambda later, _: entry[later], initial=root))
        pieces = {each: self.trail.causes(each) for each in set(roots)}
        causes = np.concatenate([pieces[each] for each in roots])
        causes[:, START] += np.repeat(np.arange(self.count)[::-1] * self.cycles, [len(pieces[each]) for each in roots])
        return causes


class Trail:
    """A root is numbered by its place in the flattened `roots`. What root r was before the trail began is event ~r."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        roots = ~np.arange(np.prod(shape)).reshape(shape)
        self.events = Events(np.empty((FIRST_ROWS, BEFORE + 1), np.int64), np.zeros(1, np.int64), roots)
        self._repeats: list[_Repeats] = []

    def make_room(self, count: int) -> None:
        """Makes room for so many more events."""
        rows, used, roots = self.events
        if used[0] + count <= len(rows):
            return
        _prune(rows, used, roots.ravel())
        if 2 * (used[0] + count) > len(rows):
            self._resize(3 * (int(used[0]) + count))

    def repeat(self, period: "Trail", count: int, cycles: int) -> None:
        """Goes on with the trail of a period, `count` times over."""
        entry = _prune(period.events.rows, period.events.used, period.events.roots.ravel())
        period._resize(int(period.events.used[0]))
        self.make_room(len(entry))
        rows, used, roots = self.events
        new = used[0] + np.arange(len(entry))
        rows[new, STEP], rows[new, TILE], rows[new, KIND] = len(self._repeats), np.arange(len(entry)), REPEATS
        rows[new, BEFORE] = roots.ravel()[_iterated(entry, count)]
        roots[:], used[0] = new.reshape(roots.shape), used[0] + len(entry)
        self._repeats.append(_Repeats(period, entry, count, cycles))

    def causes(self, root: int) -> Ints:
        """Gives the causes that led to a root, the latest first."""
        rows, _, roots = self.events
        causes, pieces, first = rows[_chain(rows, roots.ravel()[root]), :BEFORE], [], 0
        for row in np.flatnonzero(causes[:, KIND] == REPEATS).tolist():
            pieces += [causes[first:row], self._repeats[causes[row, STEP]].causes(int(causes[row, TILE]))]
            first = row + 1
        return np.concatenate([*pieces, causes[first:]])

    def _resize(self, count: int) -> None:
        rows, used = np.empty((count, BEFORE + 1), np.int64), self.events.used[0]
        rows[:used] = self.events.rows[:used]
        self.events = self.events._replace(rows=rows)


def _iterated(mapping: Ints, count: int) -> Ints:
    result = np.arange(len(mapping))
    while count:
        result, mapping, count = mapping[result] if count % 2 else result, mapping[mapping], count // 2
    return result


@jit
def _chain(rows: Ints, event: int) -> Ints:
    chain = []
    while event >= 0:
        chain.append(event)
        event = rows[event, BEFORE]
    return np.array(chain)


@jit
def _prune(rows: Ints, used: Ints, roots: Ints) -> Ints:
    """Keeps the events that lead to a root. It gives each root's entry: the root before the trail that led to it."""
    needed = np.zeros(used[0], np.bool_)
    for event in roots:
        if event >= 0:
            needed[event] = True
    for event in range(used[0] - 1, -1, -1):
        if needed[event] and rows[event, BEFORE] >= 0:
            needed[rows[event, BEFORE]] = True
    moved, origin, kept = np.empty(used[0], np.int64), np.empty(used[0], np.int64), 0
    for event in range(used[0]):
        if needed[event]:
            before = rows[event, BEFORE]
            for column in range(BEFORE):
                rows[kept, column] = rows[event, column]
            rows[kept, BEFORE], origin[event] = (moved[before], origin[before]) if before >= 0 else (before, ~before)
            moved[event], kept = kept, kept + 1
    used[0], entry = kept, np.empty_like(roots)
    for root, event in enumerate(roots):
        roots[root], entry[root] = (moved[event], origin[event]) if event >= 0 else (event, ~event)
    return entry
