"""The flows of one pass of an exchange, for a sweep. A relay's come straight from its patterns."""

import math

import numpy as np

from tilewright.base.arrays import Ints, starts_of
from tilewright.base.dtypes import WORD
from tilewright.base.jit import jit
from tilewright.base.tokens import Wait
from tilewright.low.program import Exchange, Passes, RelayExchange
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.patterns import Multicast
from tilewright.runtime.timing.mesh.sweep import BYTES, COUNT, FIRST, SENDER, SENDING, STRIDE, PassFlows, add_amounts
from tilewright.runtime.timing.mesh.tables import exchange_rows

IRREGULAR = -1


class Unmatched(Exception):
    """A send has no receive, or a receive no send. Its arguments are a program that shows it."""


class FixedFlows:
    def __init__(self, step: Exchange, machine: Machine) -> None:
        rows = exchange_rows(step, machine)
        columns, self.tiles = rows.columns, rows.tiles
        expected = sum(len(part.receives.sender) for part in step.parts)
        if not columns["completes"].all() or expected != len(columns["task"]):
            raise Unmatched(step, Wait(step.token, "arrived"))
        sizes, audience = columns["members"].astype(np.int64), columns["audience"]
        receivers = (starts_of(sizes)[audience], sizes[audience], np.ones_like(audience))
        flows = np.column_stack([columns["task"], *receivers, columns["duration"], columns["words"] * WORD])
        self._routes = PassFlows(rows.tiles, columns["member_task"].astype(int), flows, False)
        self._amounts = np.array(rows.amounts, np.int64)

    def routes(self, passes: Passes) -> PassFlows:
        return self._routes

    def amounts(self, routes: PassFlows) -> Ints:
        return self._amounts


class RelayFlows:
    def __init__(self, step: RelayExchange, machine: Machine) -> None:
        assert machine.topology
        self._step, self.tiles, width = step, np.array(step.tiles.ravel(), np.int64), machine.grid[0]
        self._places = np.arange(len(self.tiles))
        row, column = np.indices(step.tiles.shape)
        in_place = (step.tiles == step.tiles[0, 0] + row * width + column) & (step.tiles % width >= column)
        self._straight = bool(in_place.all()) and step.tiles.shape[1] > 1 and not machine.topology.wraps
        self._durations = [math.ceil(leg.size / machine.fabric.bytes_per_cycle - 1e-9) for leg in step.legs]
        self._alike = _first_alike(step)
        self._recent: tuple[int, PassFlows] | None = None
        self._multicasts = all(isinstance(leg.pattern, Multicast) for leg in step.legs)
        self._most = sum(
            max(step.tiles.shape) if isinstance(leg.pattern, Multicast) else len(self.tiles) for leg in step.legs
        )
        self._latest: tuple[PassFlows, Ints] | None = None

    def routes(self, passes: Passes) -> PassFlows:
        number = self._alike[min(passes.get(self._step.loop, 0), len(self._alike) - 1)]
        if self._recent is None or self._recent[0] != number:
            self._recent = number, self._of_pass(number)
        return self._recent[1]

    def amounts(self, routes: PassFlows) -> Ints:
        """The amounts hold until the next pass. Where only the senders change, as in SUMMA, the receipts are kept."""
        before, amounts = self._latest or (None, np.zeros((4, len(self.tiles)), np.int64))
        if before is routes:
            return amounts
        if before and self._multicasts and _reach_the_same(before, routes):
            amounts[SENDING:, before.flows[:, SENDER]] = 0
            add_amounts(routes, amounts, False)
        else:
            amounts[:] = 0
            add_amounts(routes, amounts, True)
        self._latest = routes, amounts
        return amounts

    def _of_pass(self, number: int) -> PassFlows:
        flows, count, columns = np.empty((self._most, 6), np.int64), 0, self._step.tiles.shape[1]
        for leg, duration in zip(self._step.legs, self._durations, strict=True):
            pattern, before = leg.pattern, count
            if isinstance(pattern, Multicast):
                lister = _along_rows if pattern.axis else _down_columns
                count = lister(flows, count, columns, *pattern.senders.at(number), *pattern.receivers.at(number))
            else:
                count = _to_partners(flows, count, columns, *pattern.senders.at(number), pattern.partner)
            if count == IRREGULAR:
                return self._listed(number)
            flows[before:count, STRIDE + 1 :] = duration, leg.size
        return PassFlows(self.tiles, self._places, flows[:count], self._straight)

    def _listed(self, number: int) -> PassFlows:
        """Lists the flows of a pass receiver by receiver."""
        tables, members, first = [], [], 0
        for leg, duration in zip(self._step.legs, self._durations, strict=True):
            for senders, receivers in leg.pattern.groups(number):
                firsts = first + np.arange(len(senders)) * receivers.shape[1]
                tables.append(np.broadcast_arrays(senders, firsts, receivers.shape[1], 1, duration, leg.size))
                members.append(receivers.ravel())
                first += receivers.size
        flows = np.ascontiguousarray(np.hstack([np.zeros((6, 0), np.int64), *tables]).T)
        return PassFlows(self.tiles, np.concatenate([self._places[:0], *members]), flows, False)


def _first_alike(step: RelayExchange) -> list[int]:
    """Gives, for each pass, the first of the run of passes that have the same ends."""
    areas = [leg.pattern.senders for leg in step.legs]
    areas += [leg.pattern.receivers for leg in step.legs if isinstance(leg.pattern, Multicast)]
    changes = np.zeros(max(len(area.first) for area in areas), bool)
    for edge in (edge for area in areas for edge in (area.first, area.last)):
        changes[1 : len(edge)] |= (edge[1:] != edge[:-1]).any(axis=1)
    return list(np.maximum.accumulate(np.arange(len(changes)) * changes).tolist())


@jit
def received_bytes(flows: Ints) -> int:
    total = 0
    for flow in range(len(flows)):
        total += flows[flow, COUNT] * flows[flow, BYTES]
    return total


def _reach_the_same(one: PassFlows, other: PassFlows) -> bool:
    return one.members is other.members and np.array_equal(one.flows[:, FIRST:], other.flows[:, FIRST:])


@jit
def _to_partners(flows: Ints, count: int, columns: int, first: Ints, last: Ints, partner: Ints) -> int:
    for row in range(len(first)):
        for place in range(row * columns + first[row], row * columns + last[row]):
            flows[count, SENDER], flows[count, FIRST] = place, partner[place]
            flows[count, COUNT] = flows[count, STRIDE] = 1
            count += 1
    return count


@jit
def _along_rows(flows: Ints, count: int, columns: int, first: Ints, last: Ints, left: Ints, right: Ints) -> int:
    for row in range(len(first)):
        if last[row] > first[row] and right[row] > left[row]:
            flows[count, SENDER], flows[count, FIRST] = row * columns + first[row], row * columns + left[row]
            flows[count, COUNT], flows[count, STRIDE] = right[row] - left[row], 1
            count += 1
    return count


@jit
def _down_columns(flows: Ints, count: int, columns: int, first: Ints, last: Ints, left: Ints, right: Ints) -> int:
    """Lists the multicasts down the columns, if the receivers form a rectangle."""
    top, height = 0, 0
    for row in range(len(left)):
        if right[row] > left[row]:
            if not height:
                top = row
            if row != top + height or left[row] != left[top] or right[row] != right[top]:
                return IRREGULAR
            height += 1
    for row in range(len(first) if height else 0):
        for column in range(max(first[row], left[top]), min(last[row], right[top])):
            flows[count, SENDER], flows[count, FIRST] = row * columns + column, top * columns + column
            flows[count, COUNT], flows[count, STRIDE] = height, columns
            count += 1
    return count
