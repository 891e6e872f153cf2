"""Routes between tiles that lie on a grid, as two tables. The estimates and the timing engine both read them.

A message runs along its sender's row as far as its receivers reach, and turns into each column that holds
one. A link is named by the tile that it leaves and its direction.
"""

from collections.abc import Sequence
from functools import cache, reduce
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, numbered, rank_within
from tilewright.base.lazy import lazy

if TYPE_CHECKING:
    from tilewright.machine.link_loads import Audiences, Ends, Grid

DIRECTIONS = ("east", "west", "south", "north")


class Pairs(NamedTuple):
    """Distinct pairs of a source shard and a target shard, with the words between them."""

    sources: Ints
    targets: Ints
    words: Ints


class Flows(NamedTuple):
    """The product of some `factors`: a flow has a pair from each, whose shards add up and whose words multiply.

    `senders` has the tile of each source shard, and `receivers` a row of tiles, or audience, for each target shard.
    """

    factors: Sequence[Pairs]
    senders: Ints
    receivers: Ints

    def listed(self) -> Pairs:
        """Has a pair for each flow, so it suits only a small machine."""
        joins = (np.add.outer, np.add.outer, np.multiply.outer)
        return Pairs(*(reduce(join, own).ravel() for join, *own in zip(joins, *self.factors, strict=True)))


def one_to_each(senders: Ints, receivers: Ints, words: int = 1) -> Flows:
    """A flow from each sender to its own row of `receivers`."""
    own = np.arange(len(senders))
    return Flows([Pairs(own, own, np.full(len(own), words))], senders, receivers)


class Routes(NamedTuple):
    """Flows, laid on a grid. `boxes[audience]` is the left, right, top and bottom of all the routes to it."""

    senders: Ints
    sources: "Ends"
    targets: "Ends"
    audiences: "Audiences"
    boxes: Array

    def colours(self) -> Ints:
        """By audience, such that routes to two audiences of one colour share no router."""
        (x_range, x_colours), (y_range, y_colours) = (self._ranges(axis) for axis in (0, 1))
        distinct, box = numbered(y_range * len(x_colours) + x_range)
        rank = 0 if len(distinct) == len(box) else rank_within(box)
        combined = (rank * (x_colours.max() + 1) + x_colours[x_range]) * (y_colours.max() + 1) + y_colours[y_range]
        return numbered(combined)[1]

    def colour_count(self, limit: int) -> int:
        """Counting stops once it is over the `limit`, which one axis alone often shows."""
        if any(self._ranges(axis)[1].max() >= limit for axis in (0, 1)):
            return limit + 1
        return int(self.colours().max()) + 1

    def _ranges(self, axis: int) -> tuple[Ints, Ints]:
        which, colours = _compiled().range_colours(self.boxes[:, 2 * axis], self.boxes[:, 2 * axis + 1])
        return which, colours


class Load(NamedTuple):
    """In cycles. The flows have all passed after `busy`, and the `latency` of their hops follows. `link` is the load
    of the busiest link, and `longest` the time of the slowest flow by itself."""

    busy: int
    latency: int
    link: int
    longest: int


def offsets(length: int) -> Ints:
    """How far one place of a line can lie past another. A topology's tables have an entry for each."""
    return np.arange(1 - length, length)


class Topology:
    """By offset: the hops that a message takes to the east or the south, negative for the west or the north.

    A mesh's tables are the offsets themselves. Those of a ring that runs one way are the offsets modulo its length.
    """

    def __init__(self, across: Ints, down: Ints) -> None:
        self.across, self.down = across, down
        self.width, self.height = (len(table) // 2 + 1 for table in (across, down))
        self.wraps = any(bool((np.diff(table) < 0).any()) for table in (across, down))

    def hops(self, senders: Ints, receivers: Ints) -> Ints:
        """From each sender to the farthest in its row of `receivers`."""
        (y, x), (row, column) = np.divmod(senders[:, None], self.width), np.divmod(receivers, self.width)
        apart = abs(self.across[column - x + self.width - 1]) + abs(self.down[row - y + self.height - 1])
        return np.asarray(apart.max(axis=1))

    def routes(self, flows: Flows) -> Routes:
        loops = _compiled()
        senders, receivers = np.ascontiguousarray(flows.senders), np.ascontiguousarray(flows.receivers)
        by_factor = [loops.fans(*map(np.ascontiguousarray, pairs)) for pairs in flows.factors]
        sources, targets = (reduce(loops.product, ends) for ends in zip(*by_factor, strict=True))
        audiences = loops.audiences(self._grid, receivers)
        boxes = loops.route_boxes(self._grid, senders, sources, targets, audiences.boxes)
        return Routes(senders, sources, targets, audiences, boxes)

    def load(self, routes: Routes, word_cycles: float, setup_cycles: int = 0, hop_cycles: int = 0) -> Load:
        loops, (senders, sources, targets, audiences, boxes) = _compiled(), routes
        width, height = boxes[:, 1].max() + 1, boxes[:, 3].max() + 1
        links, sent = (
            (np.zeros((2, height, width)), np.zeros((2, width, height))),
            np.zeros((height, width), loops.SENDER),
        )
        loads, pace = loops.Loads(*links, sent, np.zeros(len(boxes))), loops.Pace(word_cycles, setup_cycles, hop_cycles)
        latency, longest = loops.add_loads(self._grid, loads, senders, sources, targets, audiences, pace)
        link, busy = loops.busiest(loads)
        return Load(round(busy), latency, round(link), round(longest))

    def colours(self, senders: Ints, audiences: Ints, receivers: Ints) -> Ints:
        """A colour for each row of `receivers`, where each sender reaches the row that its audience numbers."""
        pairs = Pairs(np.arange(len(senders)), audiences, np.ones_like(audiences))
        return self.routes(Flows([pairs], senders, receivers)).colours()

    @lazy
    def _grid(self) -> "Grid":
        rows = np.repeat(np.arange(self.height, dtype=np.int32), self.width)
        grid: Grid = _compiled().Grid(self.across, self.down, rows, self.width, self.height, self.wraps)
        return grid


@cache
def _compiled() -> ModuleType:
    return import_module("tilewright.machine.link_loads")  # and with it Numba, which is slow to import
