"""Colours: the static routes of a fabric that has them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Ints, starts_of
from tilewright.base.errors import Error
from tilewright.low.program import Exchange, Label, RelayExchange
from tilewright.machine.description import Machine
from tilewright.mid.ir.steps import Chain


class Palette:
    """Deals the colours round-robin, so that a move's routes can be set while the moves before it run."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._topology = machine.topology if machine.fabric.palette else None
        self._next = 0

    def paint(self, exchange: Exchange) -> Exchange:
        if not (topology := self._topology):
            return exchange
        own = [
            np.zeros(len(part.receivers), np.int64)
            if exchange.switched
            else topology.colours(*part.receives[:2], part.receivers)
            for part in exchange.parts
        ]
        dealt = self._deal(exchange.label, own, exchange.switched)
        return replace(exchange, parts=tuple(replace(p, colours=c) for p, c in zip(exchange.parts, dealt, strict=True)))

    def paint_relay(self, relay: RelayExchange) -> RelayExchange:
        if not (topology := self._topology):
            return relay
        own = [leg.pattern.colours(relay.tiles, topology) * (not relay.switched) for leg in relay.legs]
        dealt = self._deal(relay.label, own, relay.switched)
        return replace(relay, legs=tuple(leg._replace(colours=c) for leg, c in zip(relay.legs, dealt, strict=True)))

    def paint_chain(self, label: Label, chain: Chain) -> Ints | None:
        if not (topology := self._topology):
            return None
        return self._deal(label, [chain.colours(topology) * (not chain.switched)], chain.switched)[0]

    def _deal(self, label: Label, own: Sequence[Ints], shared: bool) -> list[Ints]:
        """Each part numbers its `own` colours from 0. Unless they are `shared`, no two parts get the same one."""
        assert self._machine.fabric.palette
        free, hosts = self._machine.fabric.palette
        counts = np.array([colours.max() + 1 for colours in own])
        needed = 1 if shared else int(counts.sum())
        if needed > free:
            raise Error(
                f"step {label.number} ({label.name}) needs {needed} colour{'s' * (needed > 1)}, and "
                f"{self._machine.name} has {free} besides the host's {hosts}",
                help="raise fabric.colours, or use one tile",
            )
        firsts = self._next + starts_of(counts) * (not shared)
        self._next += needed
        return [(colours + first) % free for colours, first in zip(own, firsts, strict=True)]
