"""The calls of one pass of a step, for a sweep. Those that take turns are priced for many passes at once."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.low.program import Call, Copy, Passes
from tilewright.machine.description import Machine
from tilewright.machine.fields import BASES
from tilewright.machine.pricing import price
from tilewright.runtime.timing.charges import Charges, Work
from tilewright.runtime.timing.mesh.sweep import Calls

PRICED_AT_ONCE = 1 << 16  # calls
SPARSE = 4  # times as many passes, where they use that much less of the grid


class Charged(NamedTuple):
    """These calls have been priced.

    `basis` is by row, or one for all. `fresh_bytes` are those that no other pass shares.
    """

    calls: Calls
    basis: Ints | int
    flops: int
    fresh_bytes: int = 0

    def cycles_of(self, row: int) -> int | None:
        """Gives the cycles of a row's call, or None if it makes none."""
        calls = self.calls
        line, column = divmod(row, len(calls.tiles) // len(calls.first))
        if not calls.first[line] <= column < calls.last[line]:
            return None
        return int(calls.cycles[line * calls.strides[0, 0] + column * calls.strides[0, 1]])


class FixedCalls:
    """The same tiles call in every pass. Only counted work differs."""

    def __init__(self, step: Call | Copy, charges: Charges) -> None:
        self._step, self._charges = step, charges
        self._first = self._charged(charges.work(step))
        self.tiles = self._first.calls.tiles

    def at(self, passes: Passes, number: int) -> Charged | None:
        if not len(self.tiles):
            return None
        if not self._charges.is_counted(self._step):
            return self._first
        return self._charged(self._charges.work(self._step, number))._replace(fresh_bytes=self.tiles.nbytes)

    def _charged(self, work: Work) -> Charged:
        tables = [_narrowest(column) for column in (work.cycles, work.size, work.launch)]
        strides, streamed = np.array([(0, len(table) > 1) for table in tables]), _is_streamed(self._step)
        bounds = np.zeros(1, np.int64), np.full(1, len(work.tiles))
        calls = Calls(
            np.require(work.tiles, np.int64, ("C", "W")), *bounds, tables[0], tables[1], tables[2], strides, streamed
        )
        return Charged(calls, work.basis, work.flops)


class TurningCalls:
    def __init__(self, step: Call, machine: Machine, charges: Charges) -> None:
        assert step.turns
        self._step, self._turns, self._machine, self._charges = step, step.turns, machine, charges
        self.tiles = np.require(step.tiles, np.int64, ("C", "W"))
        self._size = np.full(1, step.forms[0].signature.results[0].elements)
        self._priced: dict[int, Charged | None] = {}
        if len(used := np.flatnonzero(step.turns.area.is_used)) and (now := step.at({step.turns.loop: used[-1]})):
            charges.work(now)  # which names its laws

    def at(self, passes: Passes, number: int) -> Charged | None:
        turn = passes[self._turns.loop]
        if not self._charges.keeps_to_laws:
            return self._asked(turn, number)
        if turn not in self._priced:
            self._price(turn)
        return self._priced[turn]

    def _asked(self, turn: int, number: int) -> Charged | None:
        if not (now := self._step.at({self._turns.loop: turn})):
            return None
        area, work = self._turns.area, self._charges.work(now, number)
        tables = np.zeros((4, len(self.tiles)), np.int64)
        tables[:, area.mask(turn).ravel()] = work.cycles, work.size, work.launch, work.basis
        strides = np.array([(area.columns, 1)] * 3)
        calls = Calls(self.tiles, *area.at(turn), tables[0], tables[1], tables[2], strides, _is_streamed(now))
        return Charged(calls, tables[3], work.flops, tables.nbytes)

    def _areas(self, turn: int, count: int) -> tuple[Ints, Ints, Ints]:
        """Gives the numbers of some passes, with the first and the last column of each of their rows."""
        numbers, area = np.arange(turn, min(turn + count, len(self._turns.by_row))), self._turns.area
        own = np.minimum(numbers, len(area.first) - 1)
        return numbers, area.first[own], area.last[own]

    def _price(self, turn: int) -> None:
        turns, area = self._turns, self._turns.area
        least = max(1, PRICED_AT_ONCE // (len(self.tiles) if turns.by_column.shape[2] else turns.by_row.shape[1]))
        numbers, first, last = self._areas(turn, least * SPARSE)
        used, across = _rectangle(first, last)
        if SPARSE * (used.stop - used.start) * (across.stop - across.start) > len(self.tiles):
            numbers, first, last = self._areas(turn, least)
            used, across = _rectangle(first, last)
        self._priced = dict.fromkeys(numbers.tolist())
        if not (busy := last > first).any():
            return
        # Only the rows and columns in use are priced. A row that makes no call borrows the arguments of one that does.
        by_row, by_column = turns.by_row[numbers], turns.by_column[numbers, across]
        by_row[~busy] = by_row[busy][0]
        by_row = by_row[:, used]
        arguments = (*np.moveaxis(by_row, 2, 0)[..., None], *np.moveaxis(by_column, 2, 0)[:, :, None])
        cost = price(self._machine, self._step.kernel, self._step.forms[0].signature, arguments)
        differs_by_column = np.ndim(cost.cycles) and cost.cycles.shape[-1] > 1
        columns = area.columns if differs_by_column else 1
        calling: Array = (last - first)[:, used, None]
        cycles = np.zeros((len(numbers), len(first[0]), columns), np.int64)
        cycles[:, used, across if differs_by_column else slice(None)] = cost.cycles
        if by_column.size and np.ndim(cost.flops):
            column = np.arange(across.start, across.stop)
            calling = (first[:, used, None] <= column) & (column < last[:, used, None])
        flops = (cost.flops * calling).sum(axis=(1, 2)).tolist()
        strides, launch = np.array([(columns, columns > 1), (0, 0), (0, 0)]), np.full(1, cost.launch)
        streamed, basis, by_pass = _is_streamed(self._step), BASES.index(cost.basis), cycles.reshape(len(numbers), -1)
        for index in np.flatnonzero(busy.any(axis=1)).tolist():
            calls = Calls(self.tiles, first[index], last[index], by_pass[index], self._size, launch, strides, streamed)
            self._priced[turn + index] = Charged(calls, basis, flops[index], calls.cycles.nbytes)


def _rectangle(first: Ints, last: Ints) -> tuple[slice, slice]:
    """Gives the rows and the columns around all the tiles that call in some passes."""
    if not len(rows := np.flatnonzero((busy := last > first).any(axis=0))):
        return slice(0, 0), slice(0, 0)
    return slice(rows[0], rows[-1] + 1), slice(int(first[busy].min()), int(last[busy].max()))


def _is_streamed(step: Call | Copy) -> bool:
    return isinstance(step, Call) and step.kernel.streamed


def _narrowest(column: Any) -> Ints:
    """Cuts a column to one entry, if all are equal."""
    column = np.atleast_1d(column)
    return np.array(column[:1] if (column == column[:1]).all() else column, np.int64)
