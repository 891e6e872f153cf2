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
        row, column = np.nonzero(self.area.mask(number))
        return row * self.area.columns + column, np.hstack([self.by_row[number, row], self.by_column[number, column]])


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

    def colours(self, tiles: Ints, topology: Topology) -> Ints:
        """By sender. Lines that are rows or columns of the mesh never meet, and share one."""
        return np.zeros(tiles.size, np.int64)


@dataclass(frozen=True, eq=False)
class Shift:
    """Each sender sends to its own fixed `partner`."""

    senders: Area
    partner: Ints

    @property
    def is_fixed(self) -> bool:
        return len(self.senders.first) == 1

    def key(self, number: int) -> bytes:
        return self.senders.mask(number).tobytes()

    def groups(self, number: int) -> Iterator[tuple[Ints, Ints]]:
        if len(senders := np.flatnonzero(self.senders.mask(number))):
            yield senders, self.partner[senders, None]

    def colours(self, tiles: Ints, topology: Topology) -> Ints:
        flat, ever = (
            tiles.ravel(),
            np.flatnonzero(np.repeat((self.senders.last > self.senders.first).any(0), tiles.shape[1])),
        )
        colours = np.zeros(tiles.size, np.int64)
        if len(ever):
            colours[ever] = topology.colours(flat[ever], np.arange(len(ever)), flat[self.partner[ever], None])
        return colours


def shift(senders: Area, down: int = 0, right: int = 0) -> Shift:
    """Round the edges, for those who send across one."""
    place = np.arange(senders.first.shape[1] * senders.columns).reshape(-1, senders.columns)
    return Shift(senders, np.roll(place, (-down, -right), (0, 1)).ravel())


Pattern: TypeAlias = Multicast | Shift


def messages_coded(tiles: Ints, patterns: Sequence[Pattern]) -> int:
    """That a tile needs code for: a multicast's may come from anywhere in its line."""
    return sum(1 + (tiles.shape[pattern.axis] if isinstance(pattern, Multicast) else 1) for pattern in patterns)
