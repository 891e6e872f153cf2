"""A read of keys or values that leaves out those which no query sees."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.cursors import Cursor

_USERS, _ROUNDS, _STRIPS = 0, 2, 3


class Trim(NamedTuple):
    """Of a block `[users, heads, rounds, period, features]`, which has some of the `keys`.

    The `queries` lie from an offset on, and each sees the keys up to itself, or the last `window` of those. The offset
    is `expected`, unless a run has one for each user or for all. Each of the `shifts` moves it by a step for each count
    of a cursor, as the block moves on.
    """

    window: int
    queries: int
    keys: int
    expected: int
    shifts: tuple[tuple[Cursor, int], ...] = ()

    @property
    def loops(self) -> set[str]:
        return {cursor.loop for cursor, _ in self.shifts} - {""}

    @property
    def seen(self) -> int:
        """How many keys, at the expected offset."""
        first, end = np.clip(self._ends(np.array(self.expected)), 0, self.keys)
        return int(end - first)

    def shift(self, passes: Mapping[str, Any]) -> Any:
        return sum(cursor.at(passes) * step for cursor, step in self.shifts)

    def on_average(self, shape: Shape) -> "Trim":
        """One that no loop moves, and that reads as much of a block as this one does in its mean pass."""
        length = shape[_ROUNDS] * shape[_STRIPS]
        return Trim(0, ceil_div(self.seen * length, self.keys), length, 0) if self.shifts else self

    def kept(self, shape: Shape, passes: Mapping[str, int], offsets: Ints | None) -> Array:
        """Which elements of the block a query sees. It broadcasts to that."""
        first, end = (each.reshape(-1, 1, 1, 1, 1) for each in self._by_user(passes, offsets))
        places = np.arange(shape[_ROUNDS] * shape[_STRIPS]).reshape(shape[_ROUNDS], -1, 1)
        return np.asarray((first <= places) & (places < end))

    def shares(self, origins: Ints, extents: Ints, passes: Mapping[str, int], offsets: Ints | None, rows: int) -> Array:
        """By shard, the share of its pages, of so many `rows`, that hold something which their user sees."""
        users, period = np.arange(extents[:, _USERS].max()), (origins + extents)[:, _STRIPS].max()
        corners = origins[:, _STRIPS, None, None] + np.arange(extents[:, _ROUNDS].max()) * period
        first, end = (
            np.clip(
                each[(origins[:, _USERS, None] + users) % len(each), None] - corners, 0, extents[:, _STRIPS, None, None]
            )
            for each in self._by_user(passes, offsets)
        )
        pages = (ceil_div(end, rows) - first // rows) * (first < end) * (users < extents[:, _USERS, None])[..., None]
        whole = extents[:, _USERS] * extents[:, _ROUNDS] * ceil_div(extents[:, _STRIPS], rows)
        return np.asarray(pages.sum(axis=(1, 2)) / np.maximum(whole, 1))

    def _by_user(self, passes: Mapping[str, int], offsets: Ints | None) -> tuple[Ints, Ints]:
        return self._ends(np.array([self.expected] if offsets is None else offsets, np.int64) + self.shift(passes))

    def _ends(self, offsets: Ints) -> tuple[Ints, Ints]:
        return offsets + 1 - self.window if self.window else 0 * offsets, offsets + self.queries
