"""Who does what in each pass of a loop over a grid of tiles, as tables that the loop index looks into.

Places on the grid are numbered in row-major order. A table with one pass holds for every pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.machine.fabrics.topology import Topology


@dataclass(frozen=True, eq=False)
class Area:
    """`[pass, row]`: the columns from `first` up to `last`."""

    first: Ints
    last: Ints
    columns: int

    def at(self, number: int) -> tuple[Ints, Ints]:
        number = min(number, len(self.first) - 1)
        return self.first[number], self.last[number]

    def mask(self, number: int) -> Array:
        (first, last), column = self.at(number), np.arange(self.columns)
        return np.asarray((column >= first[:, None]) & (column < last[:, None]))

    def passes_of(self, place: int) -> Ints:
        row, column = divmod(place, self.columns)
        return np.flatnonzero((self.first[:, row] <= column) & (column < self.last[:, row]))

    @cached_property
    def is_used(self) -> Array:
        """By pass."""
        return np.asarray((self.last > self.first).any(axis=1))


def area(grid: tuple[int, int], rows: Any = True, first: Any = 0, last: Any = None) -> Area:
    """Each argument broadcasts to `[pass, row]`. `rows` says which rows take part at all."""
    rows, first, last, _ = np.broadcast_arrays(rows, first, grid[1] if last is None else last, np.empty((1, grid[0])))
    first = np.ascontiguousarray(np.clip(first, 0, grid[1]))
    return Area(first, np.ascontiguousarray(np.where(rows, np.clip(last, first, grid[1]), first)), grid[1])


@dataclass(frozen=True, eq=False)
class Turns:
    """The tiles that make a call. Their arguments are those of their row, `[pass, row, :]`, then of their column."""

    loop: str
    area: Area
    by_row: Ints
    by_column: Ints

    def at(self, number: int) -> tuple[Ints, Ints]:
        first, last = self.area.at(number)
        lengths = last - first
        row = np.arange(len(first)).repeat(lengths)
        column = np.arange(len(row)) + (last - lengths.cumsum()).take(row)
        arguments = self.by_row[number].take(row, axis=0), self.by_column[number].take(column, axis=0)
        return row * self.area.columns + column, np.concatenate(arguments, axis=1)


@dataclass(frozen=True, eq=False)
class Multicast:
    """In each line along `axis` (1 for rows), the one sender reaches that line's receivers."""

    axis: int
    senders: Area
    receivers: Area

    @property
    def is_fixed(self) -> bool:
        return len(self.senders.first) == len(self.receivers.first) == 1

    def key(self, number: int) -> bytes:
        return self.senders.mask(number).tobytes() + self.receivers.mask(number).tobytes()

    def groups(self, number: int) -> Iterator[tuple[Ints, Ints]]:
        """Senders and their audiences, for each size of audience."""
        senders, receivers = self.senders.mask(number), self.receivers.mask(number)
        place = np.arange(senders.size).reshape(senders.shape)
        if self.axis == 0:
            senders, receivers, place = senders.T, receivers.T, place.T
        sizes = receivers.sum(axis=1) * senders.any(axis=1)
        for size in np.unique(sizes[sizes > 0]):
            lines = (sizes == size)[:, None]
            yield place[senders & lines], place[receivers & lines].reshape(-1, size)

    def typical(self, number: int) -> Iterator[tuple[Ints, Ints]]:
        """Some groups, among which is the longest way: where all lines are alike, one of them."""
        (first, last), (left, right) = self.senders.at(number), self.receivers.at(number)
        sending, rows, width = np.flatnonzero(last > first), np.flatnonzero(right > left), self.senders.columns
        if not (len(sending) and len(rows)):
            return
        is_block = not any(np.ptp(edge) for edge in (first[sending], last[sending], left[rows], right[rows]))
        columns, column = np.arange(left[rows[0]], right[rows[0]]), max(first[sending[0]], left[rows[0]])
        if is_block and self.axis == 1 and sending[0] in rows:
            yield sending[:1] * width + first[sending[0]], (sending[0] * width + columns)[None]
        elif is_block and self.axis == 0 and len(sending) == 1 and column < min(last[sending[0]], right[rows[0]]):
            yield sending * width + column, (rows * width + column)[None]
        else:
            yield from self.groups(number)

    def colour_count(self, tiles: Ints, topology: Topology) -> int:
        return 1

    def colours(self, tiles: Ints, topology: Topology) -> Ints:
        """By sender. Lines that are rows or columns of the mesh never meet, and share one."""
        return np.zeros(tiles.size, np.int64)


@dataclass(frozen=True, eq=False)
class Shift:
    """Each sender sends to its own fixed partner: so many places `down`, by column, and to the `right`, by row.

    Round the edges, for those who send across one. Lines that move alike are priced as one.
    """

    senders: Area
    down: Ints
    right: Ints

    @property
    def is_fixed(self) -> bool:
        return len(self.senders.first) == 1

    @cached_property
    def partner(self) -> Ints:
        return self._partners(np.arange(len(self.right) * len(self.down)))

    def key(self, number: int) -> bytes:
        return self.senders.mask(number).tobytes()

    def groups(self, number: int) -> Iterator[tuple[Ints, Ints]]:
        if len(senders := np.flatnonzero(self.senders.mask(number))):
            yield senders, self.partner[senders, None]

    def typical(self, number: int) -> Iterator[tuple[Ints, Ints]]:
        """Some groups, among which is the longest way."""
        first, last = self.senders.at(number)
        if len(rows := np.flatnonzero(last > first)):
            for _, senders in self._kinds(rows, np.arange(first[rows].min(), last[rows].max())):
                yield senders, self._partners(senders)[:, None]

    def colours(self, tiles: Ints, topology: Topology) -> Ints:
        colours = np.zeros(tiles.shape, np.int64)
        for alike, own in self._colours(tiles, topology):
            colours[np.ix_(*alike)] = own
        return colours.ravel()

    def colour_count(self, tiles: Ints, topology: Topology) -> int:
        return 1 + max((int(own.max()) for _, own in self._colours(tiles, topology)), default=0)

    def _colours(self, tiles: Ints, topology: Topology) -> Iterator[tuple[tuple[Ints, Ints], Ints]]:
        rows, flat = np.flatnonzero((self.senders.last > self.senders.first).any(axis=0)), tiles.ravel()
        for alike, senders in self._kinds(rows, np.arange(len(self.down))) if len(rows) else ():
            own = topology.colours(flat[senders], np.arange(len(senders)), flat[self._partners(senders), None])
            yield alike, own.reshape(len(np.unique(senders // len(self.down))), -1)

    def _kinds(self, rows: Ints, columns: Ints) -> Iterator[tuple[tuple[Ints, Ints], Ints]]:
        """Of some rows and columns: those that move alike, with the places of one line of them. Rows and columns of
        the grid are those of the mesh, so lines whose messages stay within them never meet."""
        width = len(self.down)
        if not self.down.any():
            for distance in np.unique(self.right[rows]):
                alike = rows[self.right[rows] == distance]
                yield (alike, columns), alike[0] * width + columns
        elif not self.right.any():
            for distance in np.unique(self.down[columns]):
                alike = columns[self.down[columns] == distance]
                yield (rows, alike), rows * width + alike[0]
        else:
            yield (rows, columns), (rows[:, None] * width + columns).ravel()

    def _partners(self, places: Ints) -> Ints:
        height, width = len(self.right), len(self.down)
        row, column = np.divmod(places, width)
        return np.asarray((row + self.down[column]) % height * width + (column + self.right[row]) % width)


def shift(senders: Area, down: Ints | int = 0, right: Ints | int = 0) -> Shift:
    rows = senders.first.shape[1]
    return Shift(senders, np.zeros(senders.columns, np.int64) + down, np.zeros(rows, np.int64) + right)


Pattern: TypeAlias = Multicast | Shift


def messages_coded(tiles: Ints, patterns: Sequence[Pattern]) -> int:
    """That a tile needs code for: a multicast's may come from anywhere in its line."""
    return sum(1 + (tiles.shape[pattern.axis] if isinstance(pattern, Multicast) else 1) for pattern in patterns)
