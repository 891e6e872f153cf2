"""Estimates of transfers that queue for the same resources, such as links, ports and banks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, most


class Load(NamedTuple):
    """Some flows keep each of their `resources`, in ascending order, busy for its `cycles`.

    With those to itself, one tile would need its `own` cycles. The flows arrive a `latency` later, and their senders
    learn of it after the `reply`. Flows `between_tiles` start only once all the tiles have come to them. A load that
    `forwards` passes on what the load before it brought.
    """

    resources: Ints
    cycles: Ints
    own: int
    latency: int
    reply: int
    between_tiles: bool
    forwards: bool = False


class Clocks(NamedTuple):
    """The times of the tile that is furthest ahead, and of the one that is furthest behind."""

    first: int
    last: int

    def after(self, cycles: int) -> "Clocks":
        return Clocks(self.first + cycles, self.last + cycles)

    def towards(self, other: "Clocks", parts: int) -> "Clocks":
        """After the first of so many equal parts of the time until `other`."""
        return Clocks(*(own + (later - own) // parts for own, later in zip(self, other, strict=True)))

    def until(self, other: "Clocks") -> "Clocks":
        return Clocks(max(self.first, other.first), max(self.last, other.last))


class Queues:
    """Each resource serves the loads in the order in which they come."""

    def __init__(self) -> None:
        self._free = np.zeros(0, np.int64)

    def serve(self, loads: Sequence[Load], started: Clocks) -> tuple[Clocks, Clocks]:
        """Says when the loads of one transfer have arrived, and when their senders know it.

        The tile that a resource serves first is done early, and asks again while the resource still serves the rest.
        """
        arrived = sent = before = started
        for resources, cycles, own, latency, reply, between_tiles, forwards in loads:
            if (missing := resources[-1] + 1 - len(self._free)) > 0:
                self._free = np.concatenate([self._free, np.zeros(missing, np.int64)])
            first, last = before if forwards else started
            turns = np.maximum(self._free[resources], max(first, started.last) if between_tiles else first)
            self._free[resources] = ends = turns + cycles
            last = max(most(ends), last + own) + latency
            first = last if between_tiles and not forwards else min(last, most(turns) + own + latency)
            before = Clocks(first, last)
            arrived, sent = arrived.until(before), sent.until(before.after(reply))
        return arrived, sent
