"""The flows of one pass of an exchange, for a sweep. A relay's come straight from its patterns."""

import math

import numpy as np

from tilewright.base.arrays import Ints, starts_of
from tilewright.base.dtypes import WORD
from tilewright.base.jit import brief
from tilewright.base.tokens import Wait
from tilewright.low.program import Exchange, Passes, RelayExchange
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.patterns import Multicast
from tilewright.runtime.relays import BYTES, COUNT, DURATION, FIRST, SENDER, Relay
from tilewright.runtime.timing.mesh.sweep import SENDING, PassFlows, add_amounts
from tilewright.runtime.timing.mesh.tables import exchange_rows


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
        self._relay = Relay(step)
        row, column = np.indices(step.tiles.shape)
        in_place = (step.tiles == step.tiles[0, 0] + row * width + column) & (step.tiles % width >= column)
        self._straight = bool(in_place.all()) and step.tiles.shape[1] > 1 and not machine.topology.wraps
        self._durations = [math.ceil(leg.size / machine.fabric.bytes_per_cycle - 1e-9) for leg in step.legs]
        self._alike = _first_alike(step)
        self._recent: tuple[int, PassFlows] | None = None
        self._multicasts = all(isinstance(leg.pattern, Multicast) for leg in step.legs)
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
        members, flows, by_leg = self._relay.at(number)
        for own, leg, duration in zip(by_leg, self._step.legs, self._durations, strict=True):
            own[:, DURATION], own[:, BYTES] = duration, leg.size
        return PassFlows(self.tiles, members, flows, self._straight and members is self._relay.places)


def _first_alike(step: RelayExchange) -> list[int]:
    """Gives, for each pass, the first of the run of passes that have the same ends."""
    areas = [leg.pattern.senders for leg in step.legs]
    areas += [leg.pattern.receivers for leg in step.legs if isinstance(leg.pattern, Multicast)]
    changes = np.zeros(max(len(area.first) for area in areas), bool)
    for edge in (edge for area in areas for edge in (area.first, area.last)):
        changes[1 : len(edge)] |= (edge[1:] != edge[:-1]).any(axis=1)
    return list(np.maximum.accumulate(np.arange(len(changes)) * changes).tolist())


@brief
def received_bytes(flows: Ints) -> int:
    total = 0
    for flow in range(len(flows)):
        total += flows[flow, COUNT] * flows[flow, BYTES]
    return total


def _reach_the_same(one: PassFlows, other: PassFlows) -> bool:
    return one.members is other.members and np.array_equal(one.flows[:, FIRST:], other.flows[:, FIRST:])
