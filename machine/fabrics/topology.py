"""Routes between tiles that lie on a grid, as two tables. The estimates and the timing engine both read them.

A message runs along its sender's row as far as its receivers reach, and turns into each column that holds
one. A link is named by the tile that it leaves and its direction.
"""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, rank_within

DIRECTIONS = ("east", "west", "south", "north")
MANY_FLOWS = 1_000


class Boxes(NamedTuple):
    """Rectangles of tiles, their edges included."""

    left: Ints
    right: Ints
    top: Ints
    bottom: Ints

    def take(self, rows: Ints) -> "Boxes":
        return Boxes(*(edge[rows] for edge in self))


class Routes(NamedTuple):
    """From tiles at `x` and `y` to boxes. Where a route goes round the grid, its box lies beyond the edge."""

    x: Ints
    y: Ints
    boxes: Boxes

    @property
    def hops(self) -> Ints:
        """To the far corner."""
        x, y, (left, right, top, bottom) = self
        across, down = x - left, y - top
        np.maximum(across, right - x, out=across)
        across += np.maximum(down, bottom - y, out=down)
        return across


class Flows(NamedTuple):
    """Each runs from a sender to one of the `boxes`, which its audience numbers."""

    senders: Ints
    audiences: Ints
    boxes: Boxes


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
        self._falls = [np.flatnonzero(np.diff(table) < 0) for table in (across, down)]
        self.wraps = any(map(len, self._falls))

    def boxes(self, tiles: Ints) -> Boxes:
        """One around each row of `tiles`."""
        y, x = self._places(tiles)
        if tiles.shape[1] == 1:
            return Boxes(x[:, 0], x[:, 0], y[:, 0], y[:, 0])
        return Boxes(x.min(axis=1), x.max(axis=1), y.min(axis=1), y.max(axis=1))

    def routes(self, senders: Ints, boxes: Boxes) -> Routes:
        """That reach every tile of each sender's box."""
        y, x = self._places(senders)
        if self.wraps:
            across, down = self._falls
            boxes = Boxes(*_travel(self.across, across, x, *boxes[:2]), *_travel(self.down, down, y, *boxes[2:]))
        return Routes(x, y, boxes)

    def flows(self, senders: Ints, audiences: Ints, receivers: Ints) -> Flows:
        return Flows(senders, audiences, self.boxes(receivers))

    def busiest_link(self, flows: Flows, loads: Ints) -> int:
        """The largest total of `loads` on one link."""
        if self._are_many(flows):
            changes = np.zeros((4, self.height + 1, self.width + 1), np.int64)  # untouched pages are never made
            return int(_compiled().busiest_link(changes, loads, *_columns(flows)))
        x, y, (left, right, top, bottom) = self.routes(flows.senders, flows.boxes.take(flows.audiences))
        crossed = (
            Boxes(x, right - 1, y, y),
            Boxes(left + 1, x, y, y),
            Boxes(left, right, y, bottom - 1),
            Boxes(left, right, top + 1, y),
        )
        return max(_deepest_overlap(*self._folded(links, loads)) for links in crossed)

    def reach(self, flows: Flows) -> tuple[int, Boxes]:
        """The most hops of any flow, and for each audience a box around all its routes."""
        if self._are_many(flows):
            hops, grown = _compiled().reach(self.width, *_columns(flows))
            return hops, Boxes(*grown)
        senders, audiences, boxes = flows.senders, flows.audiences, Boxes(*map(np.copy, flows.boxes))
        x, y, reached = routes = self.routes(senders, boxes.take(audiences))
        for first, last, start, low, high, length in (
            (*boxes[:2], x, *reached[:2], self.width),
            (*boxes[2:], y, *reached[2:], self.height),
        ):
            np.minimum.at(first, audiences, start)
            np.maximum.at(last, audiences, start)
            if self.wraps:
                round_the_edge = audiences[(low < 0) | (high >= length)]
                first[round_the_edge], last[round_the_edge] = 0, length - 1
        return int(routes.hops.max(initial=0)), boxes

    def colours(self, senders: Ints, audiences: Ints, receivers: Ints) -> Ints:
        """A colour for each row of `receivers`, such that routes to two rows of one colour share no router."""
        return box_colours(self.reach(self.flows(senders, audiences, receivers))[1])

    def _are_many(self, flows: Flows) -> bool:
        return len(flows.senders) > MANY_FLOWS and not self.wraps

    def _places(self, tiles: Ints) -> tuple[Ints, Ints]:
        """Rows and columns. NumPy's `divmod` is several times slower."""
        y = tiles // self.width
        return y, tiles - y * self.width

    def _folded(self, boxes: Boxes, loads: Ints) -> tuple[Boxes, Ints]:
        """With what lies beyond an edge brought back onto the grid."""
        if not self.wraps:
            return boxes, loads
        dx, dy = np.mgrid[-1:2, -1:2].reshape(2, -1, 1) * np.array([self.width, self.height]).reshape(2, 1, 1)
        left, right = np.maximum(boxes.left + dx, 0), np.minimum(boxes.right + dx, self.width - 1)
        top, bottom = np.maximum(boxes.top + dy, 0), np.minimum(boxes.bottom + dy, self.height - 1)
        return Boxes(*(edge.ravel() for edge in (left, right, top, bottom))), np.tile(loads, len(dx))


def box_colours(boxes: Boxes) -> Ints:
    """That differ where two boxes overlap."""
    x_range, x_colour = _colour_ranges(boxes.left, boxes.right)
    y_range, y_colour = _colour_ranges(boxes.top, boxes.bottom)
    distinct, box = numbered(y_range * (x_range.max() + 1) + x_range)
    rank = 0 if len(distinct) == len(box) else rank_within(box)
    combined = (rank * (x_colour.max() + 1) + x_colour) * (y_colour.max() + 1) + y_colour
    return numbered(combined)[1]


def _compiled() -> ModuleType:
    return import_module("tilewright.machine.many_flows")  # and with it Numba, which is slow to import


def _columns(flows: Flows) -> list[Ints]:
    return [np.ascontiguousarray(column) for column in (flows.senders, flows.audiences, *flows.boxes)]


def _travel(table: Ints, falls: Ints, start: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """The lowest and the highest place, not yet folded, at which a message from `start` reaches `first` to `last`."""
    low, high = first - start + len(table) // 2, last - start + len(table) // 2
    least, most = table[low], table[high]
    for fall in falls:
        inside = (low <= fall) & (fall < high)
        least = np.where(inside, np.minimum(least, table[fall + 1]), least)
        most = np.where(inside, np.maximum(most, table[fall]), most)
    return start + least, start + most


def _deepest_overlap(boxes: Boxes, loads: Ints) -> int:
    used = np.flatnonzero((boxes.left <= boxes.right) & (boxes.top <= boxes.bottom))
    if not len(used):
        return 0
    left, right, top, bottom = boxes.take(used)
    # Only the lines on which some box begins or ends matter, which for a few flows on a wafer are few.
    (xs, x), (ys, y) = numbered(np.concatenate([left, right + 1])), numbered(np.concatenate([top, bottom + 1]))
    corners = y.reshape(2, 1, -1) * len(xs) + x.reshape(1, 2, -1)
    changes = np.bincount(corners.ravel(), np.outer([1, -1, -1, 1], loads[used]).ravel(), len(xs) * len(ys))
    return int(changes.reshape(len(ys), -1).cumsum(axis=0).cumsum(axis=1).max())


def _colour_ranges(first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Numbers the distinct ranges, and colours them so that those that overlap differ."""
    span = int((last - first).max()) + 1
    distinct, which = numbered(first * span + last - first)
    return which, _compiled().range_colours(*np.divmod(distinct, span))[which]
