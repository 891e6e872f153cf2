"""Colours: the static routes of a mesh."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Ints, starts_of
from tilewright.base.errors import Error
from tilewright.low.program import Exchange, Label, Relay
from tilewright.machine.description import Machine, Mesh
from tilewright.machine.fabrics.routes import static_colours
from tilewright.mid.plan.steps import Chain


class Palette:
    """Deals the colours round-robin, so that a move's routes can be set while the moves before it run."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._next = 0

    def paint(self, exchange: Exchange) -> Exchange:
        if not isinstance(self._machine.fabric, Mesh):
            return exchange
        width = self._machine.grid[0]
        own = [
            np.zeros(len(part.receivers), np.int64)
            if exchange.switched
            else static_colours(*part.receives[:2], part.receivers, width)
            for part in exchange.parts
        ]
        dealt = self._deal(exchange.label, own, exchange.switched)
        return replace(exchange, parts=tuple(replace(p, colours=c) for p, c in zip(exchange.parts, dealt, strict=True)))

    def paint_relay(self, relay: Relay) -> Relay:
        if not isinstance(self._machine.fabric, Mesh):
            return relay
        own = [leg.pattern.colours(relay.tiles, self._machine.grid[0]) * (not relay.switched) for leg in relay.legs]
        dealt = self._deal(relay.label, own, relay.switched)
        return replace(relay, legs=tuple(leg._replace(colours=c) for leg, c in zip(relay.legs, dealt, strict=True)))

    def paint_chain(self, label: Label, chain: Chain) -> Ints | None:
        if not isinstance(self._machine.fabric, Mesh):
            return None
        return self._deal(label, [chain.colours(self._machine.grid[0]) * (not chain.switched)], chain.switched)[0]

    def _deal(self, label: Label, own: Sequence[Ints], shared: bool) -> list[Ints]:
        """Each part numbers its `own` colours from 0. Unless they are `shared`, no two parts get the same one."""
        mesh = self._machine.fabric
        assert isinstance(mesh, Mesh)
        counts = np.array([colours.max() + 1 for colours in own])
        needed = 1 if shared else int(counts.sum())
        if needed > mesh.free_colours:
            raise Error(
                f"step {label.number} ({label.name}) needs {needed} colour{'s' * (needed > 1)}, and "
                f"{self._machine.name} has {mesh.free_colours} besides the host's {mesh.host_colours}",
                help="raise fabric.colours, or use one tile",
            )
        firsts = self._next + starts_of(counts) * (not shared)
        self._next += needed
        return [(colours + first) % mesh.free_colours for colours, first in zip(own, firsts, strict=True)]
