"""Colours: the static routes of a mesh."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import Error
from tilewright.low.program import Exchange, Transfers
from tilewright.machine.description import Machine, Mesh
from tilewright.machine.routes import static_colours


class Palette:
    """Deals the colours round-robin, so that a move's routes can be set while the moves before it run."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._next = 0

    def paint(self, exchange: Exchange) -> Exchange:
        mesh = self._machine.fabric
        if not isinstance(mesh, Mesh):
            return exchange
        colours = self._apart(exchange.parts, exchange.switched)
        needed = max(int(numbers.max()) for numbers in colours) + 1
        if needed > mesh.free_colours:
            raise Error(
                f"step {exchange.label.number} ({exchange.label.name}) needs {needed} "
                f"colour{'s' * (needed > 1)}, and {self._machine.name} has {mesh.free_colours} "
                f"besides the host's {mesh.host_colours}",
                help="raise fabric.colours, or use one tile",
            )
        parts = tuple(
            replace(part, colours=(numbers + self._next) % mesh.free_colours)
            for part, numbers in zip(exchange.parts, colours, strict=True)
        )
        self._next += needed
        return replace(exchange, parts=parts)

    def _apart(self, parts: Sequence[Transfers], switched: bool) -> list[Ints]:
        colours: list[Ints] = []
        for part in parts:
            if switched:
                colours.append(np.zeros(len(part.receivers), np.int64))
            else:
                sender, audience, _ = part.receives
                own = static_colours(sender, audience, part.receivers, self._machine.grid[0])
                colours.append(own + (colours[-1].max() + 1 if colours else 0))
        return colours
