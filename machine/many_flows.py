"""Compiled loops over the flows of a move, which on a wafer are millions. None makes a table with a row for each.

A flow runs from a sender to the box of its audience, and on these routes none goes round an edge.
"""

import heapq

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.jit import jit


@jit
def reach(width: int, senders: Ints, audiences: Ints, *edges: Ints) -> tuple[int, tuple[Ints, Ints, Ints, Ints]]:
    """The most hops of any flow, and the boxes' edges, moved out to hold their senders."""
    most, (lefts, rights, tops, bottoms) = 0, edges
    west, east, north, south = lefts.copy(), rights.copy(), tops.copy(), bottoms.copy()
    for flow in range(len(senders)):
        (y, x), at = divmod(senders[flow], width), audiences[flow]
        most = max(most, max(x - lefts[at], rights[at] - x) + max(y - tops[at], bottoms[at] - y))
        west[at], east[at] = min(west[at], x), max(east[at], x)
        north[at], south[at] = min(north[at], y), max(south[at], y)
    return most, (west, east, north, south)


@jit
def busiest_link(changes: Ints, loads: Ints, senders: Ints, audiences: Ints, *edges: Ints) -> int:
    """Marks where each load begins and ends, in zeros of `[4, height + 1, width + 1]`, and adds the marks up."""
    lefts, rights, tops, bottoms = edges
    used, width = np.zeros(changes.shape[:2], np.bool_), changes.shape[2] - 1
    for flow in range(len(loads)):
        (y, x), at, load = divmod(senders[flow], width), audiences[flow], loads[flow]
        left, right, top, bottom = lefts[at], rights[at], tops[at], bottoms[at]
        for direction, first, last in ((0, x, right), (1, left, x)):
            if first < last:
                changes[direction, y, first] += load
                changes[direction, y, last] -= load
                used[direction, y] = True
        for direction, first, last in ((2, y, bottom), (3, top, y)):
            if first < last:
                for row, change in ((first, load), (last, -load)):
                    changes[direction, row, left] += change
                    changes[direction, row, right + 1] -= change
                    used[direction, row] = True
    most = 0
    for direction in range(4):
        above = np.zeros(changes.shape[2], np.int64)
        for row in np.flatnonzero(used[direction]):
            total = 0
            for column in range(len(above)):
                total += changes[direction, row, column]
                above[column] = total + above[column] * (direction > 1)
                most = max(most, above[column])
    return most


@jit
def range_colours(starts: Ints, lengths: Ints) -> Ints:
    """For ranges in the order of their starts: colours that differ where two overlap."""
    colours, open_ranges = np.zeros(len(starts), np.int64), [(starts[0] + lengths[0], 0)]
    for index in range(1, len(starts)):
        colours[index] = heapq.heappop(open_ranges)[1] if open_ranges[0][0] < starts[index] else len(open_ranges)
        heapq.heappush(open_ranges, (starts[index] + lengths[index], colours[index]))
    return colours
