"""Routes on a mesh.

A message runs along its sender's row as far as its receivers reach, and turns into each column that holds
one. A link is named by the tile that it leaves and its direction.
"""

import heapq
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, rank_within

DIRECTIONS = ("east", "west", "south", "north")


class Boxes(NamedTuple):
    """Rectangles of tiles, their edges included."""

    left: Ints
    right: Ints
    top: Ints
    bottom: Ints

    def take(self, rows: Ints) -> "Boxes":
        return Boxes(*(edge[rows] for edge in self))


def bounding_boxes(tiles: Ints, width: int) -> Boxes:
    """One box around each row of `tiles`."""
    y, x = np.divmod(tiles, width)
    return Boxes(x.min(axis=1), x.max(axis=1), y.min(axis=1), y.max(axis=1))


def distances(senders: Ints, boxes: Boxes, width: int) -> Ints:
    """In hops, from each sender to the far corner of its box."""
    y, x = np.divmod(senders, width)
    return np.asarray(np.maximum(x - boxes.left, boxes.right - x) + np.maximum(y - boxes.top, boxes.bottom - y))


def busiest_link(senders: Ints, boxes: Boxes, loads: Ints, width: int) -> int:
    """The largest total of `loads` on one link, if each flow reaches every column of its box."""
    y, x = np.divmod(senders, width)
    crossed = (
        Boxes(x, boxes.right - 1, y, y),
        Boxes(boxes.left + 1, x, y, y),
        Boxes(boxes.left, boxes.right, y, boxes.bottom - 1),
        Boxes(boxes.left, boxes.right, boxes.top + 1, y),
    )
    return max(_deepest_overlap(links, loads) for links in crossed)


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


def static_colours(senders: Ints, audiences: Ints, receivers: Ints, width: int) -> Ints:
    """A colour for each row of `receivers`, such that routes to two rows of one colour share no router."""
    boxes = bounding_boxes(receivers, width)
    y, x = np.divmod(senders, width)
    for edge, extend, position in zip(boxes, (np.minimum, np.maximum) * 2, (x, x, y, y), strict=True):
        extend.at(edge, audiences, position)
    x_range, x_colour = _colour_ranges(boxes.left, boxes.right)
    y_range, y_colour = _colour_ranges(boxes.top, boxes.bottom)
    _, box = numbered(x_range * (y_range.max() + 1) + y_range)
    combined = (rank_within(box) * (x_colour.max() + 1) + x_colour) * (y_colour.max() + 1) + y_colour
    return numbered(combined)[1]


def _colour_ranges(first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Numbers the distinct ranges, and colours them so that those that overlap differ."""
    span = int(last.max()) + 1
    distinct, which = numbered(first * span + last)
    open_ranges: list[tuple[int, int]] = []
    colours = []
    for start, end in zip(*(edge.tolist() for edge in np.divmod(distinct, span)), strict=True):
        reusable = open_ranges and open_ranges[0][0] < start
        colours.append(heapq.heappop(open_ranges)[1] if reusable else len(open_ranges))
        heapq.heappush(open_ranges, (end, colours[-1]))
    return which, np.array(colours)[which]
