"""Compiled loops that add up what flows ask of a grid's links and ports, in memory that grows with the tiles alone.

The flows of a move can number the square of the tiles. So they are never listed, but taken a fan at a time.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined, jit

NONE = -1


class Grid(NamedTuple):
    """A topology's tables, and the row of each tile."""

    across: Ints
    down: Ints
    rows: Array
    width: int
    height: int
    wraps: bool


class Ends(NamedTuple):
    """The sources, or the targets, of some fans. Those of fan f are the entries from `bounds[f]` up to the next."""

    bounds: Array
    shards: Array
    weights: Array


class Audiences(NamedTuple):
    """`boxes[audience]` is its left, right, top and bottom. Its `columns`, within `bounds`, are an x, a top and a
    bottom for each column that holds one of its tiles."""

    boxes: Array
    bounds: Array
    columns: Array


class Pace(NamedTuple):
    """The cycles of each word of a flow, of its start, and of each hop."""

    word: float
    setup: int
    hop: int


class Loads(NamedTuple):
    """`along_rows[east or west, y, x]` and `along_columns[south or north, x, y]` hold the change in cycles from each
    link of a line to the next. `sent[y, x]` is a SENDER, and `received` has the cycles of each audience."""

    along_rows: Array
    along_columns: Array
    sent: Array
    received: Array


# A sender's cycles in all and down any one column, and the hops that its flows go along its row.
SENDER = np.dtype([("cycles", np.float64), ("in_a_column", np.float64), ("west", np.int32), ("east", np.int32)])


@jit
def fans(sources: Ints, targets: Ints, words: Ints) -> tuple[Ends, Ends]:
    """Pairs of shards as fans, in each of which every source sends to every target.

    The words of a flow are the product of the weights of its ends, which still holds in a product of fans.
    """
    count = len(words)
    out = Ends(np.zeros(count + 1, np.int32), np.empty(count, np.int32), np.ones(count))
    into = Ends(np.zeros(count + 1, np.int32), np.empty(count, np.int32), np.ones(count))
    first = fan = 0
    while first < count:
        gathers = first + 1 < count and targets[first + 1] == targets[first]
        (one, hub), (many, spokes) = ((into, targets), (out, sources)) if gathers else ((out, sources), (into, targets))
        one.shards[one.bounds[fan]], one.bounds[fan + 1] = hub[first], one.bounds[fan] + 1
        pair, entry = first, many.bounds[fan]
        while pair < count and hub[pair] == hub[first]:
            many.shards[entry], many.weights[entry] = spokes[pair], words[pair]
            pair, entry = pair + 1, entry + 1
        many.bounds[fan + 1] = entry
        first, fan = pair, fan + 1
    return Ends(out.bounds[: fan + 1], out.shards, out.weights), Ends(into.bounds[: fan + 1], into.shards, into.weights)


@jit
def product(a: Ends, b: Ends) -> Ends:
    """Has a fan for each pair of fans, in which the numbers of shards add up and their weights multiply."""
    size, count = a.bounds[-1] * b.bounds[-1], (len(a.bounds) - 1) * (len(b.bounds) - 1)
    bounds, shards, weights = np.zeros(count + 1, np.int32), np.empty(size, np.int32), np.empty(size)
    fan = entry = 0
    for outer in range(len(a.bounds) - 1):
        for inner in range(len(b.bounds) - 1):
            for i in range(a.bounds[outer], a.bounds[outer + 1]):
                for j in range(b.bounds[inner], b.bounds[inner + 1]):
                    shards[entry], weights[entry] = a.shards[i] + b.shards[j], a.weights[i] * b.weights[j]
                    entry += 1
            fan += 1
            bounds[fan] = entry
    return Ends(bounds, shards, weights)


@jit
def audiences(grid: Grid, receivers: Ints) -> Audiences:
    """Of each row of `receivers`."""
    count, entry = len(receivers), 0
    boxes, bounds = np.empty((count, 4), np.int32), np.zeros(count + 1, np.int32)
    columns, entry_of = np.empty((receivers.size, 3), np.int32), np.full(grid.width, -1)
    for audience in range(count):
        left, right, top, bottom, first = grid.width, 0, grid.height, 0, entry
        for member in range(receivers.shape[1]):
            x, y = _place(grid, receivers[audience, member])
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
            if entry_of[x] < first:
                entry_of[x], columns[entry, 0], columns[entry, 1], columns[entry, 2] = entry, x, y, y
                entry += 1
            at = entry_of[x]
            columns[at, 1] = min(columns[at, 1], y)
            columns[at, 2] = max(columns[at, 2], y)
        boxes[audience, 0], boxes[audience, 1], boxes[audience, 2], boxes[audience, 3] = left, right, top, bottom
        bounds[audience + 1] = entry
    return Audiences(boxes, bounds, columns)


@jit
def route_boxes(grid: Grid, senders: Ints, sources: Ends, targets: Ends, boxes: Array) -> Array:
    """The audiences' boxes, grown to hold every route that leads to them."""
    grown = boxes.copy()
    for fan in range(len(sources.bounds) - 1):
        left, right, top, bottom = grid.width, 0, grid.height, 0
        for source in range(sources.bounds[fan], sources.bounds[fan + 1]):
            x, y = _place(grid, senders[sources.shards[source]])
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        for target in range(targets.bounds[fan], targets.bounds[fan + 1]):
            at = targets.shards[target]
            west, east = _extent(grid.across, grid.wraps, left, right, boxes[at, 0], boxes[at, 1])
            north, south = _extent(grid.down, grid.wraps, top, bottom, boxes[at, 2], boxes[at, 3])
            grown[at, 0], grown[at, 1] = min(grown[at, 0], west), max(grown[at, 1], east)
            grown[at, 2], grown[at, 3] = min(grown[at, 2], north), max(grown[at, 3], south)
    return grown


@jit
def add_loads(
    grid: Grid, loads: Loads, senders: Ints, sources: Ends, targets: Ends, to: Audiences, pace: Pace
) -> tuple[int, float]:
    """Gives the most cycles of hops of a flow that leads its fan, and the most that any flow takes by itself.

    In a fan, the flows from one sender to audiences of the same columns take the same links along its row, and those
    from one row to one audience take the same links down each column. Each such set of flows is marked once.
    """
    spans, rows = np.empty((len(to.boxes), 2), np.int64), np.empty(grid.height, np.int64)
    span_of, span_weights, span_counts = np.zeros(grid.width, np.int64), np.empty(len(spans)), np.empty(len(spans))
    row_of, row_weights, row_counts = np.zeros(grid.height, np.int64), np.empty(len(rows)), np.empty(len(rows))
    lead, longest = 0, 0.0
    for fan in range(len(sources.bounds) - 1):
        first_source, first_target = sources.bounds[fan], targets.bounds[fan]
        # A flow takes whole cycles, and each is rounded up by as much as the fan's first.
        exact = sources.weights[first_source] * targets.weights[first_target] * pace.word
        each = pace.setup + np.ceil(exact) - exact
        span_count = row_count = across = down = lead_across = lead_down = 0
        for target in range(first_target, targets.bounds[fan + 1]):
            left, right = to.boxes[targets.shards[target], 0], to.boxes[targets.shards[target], 1]
            span = span_of[left]
            if span >= span_count or spans[span, 0] != left or spans[span, 1] != right:
                span, span_count = span_count, span_count + 1
                span_of[left], spans[span, 0], spans[span, 1] = span, left, right
                span_weights[span] = span_counts[span] = 0
            span_weights[span] += targets.weights[target]
            span_counts[span] += 1
        first_x, last_x, first_y, last_y = grid.width, 0, grid.height, 0
        for source in range(first_source, sources.bounds[fan + 1]):
            (x, y), weight = _place(grid, senders[sources.shards[source]]), sources.weights[source] * pace.word
            first_x, last_x, first_y, last_y = min(first_x, x), max(last_x, x), min(first_y, y), max(last_y, y)
            row, sender, heaviest = row_of[y], loads.sent[y, x], 0.0
            if row >= row_count or rows[row] != y:
                row, row_count = row_count, row_count + 1
                row_of[y], rows[row], row_weights[row], row_counts[row] = row, y, 0, 0
            row_weights[row] += weight
            row_counts[row] += 1
            for span in range(span_count):
                load = weight * span_weights[span] + each * span_counts[span]
                west, east = _travel(grid.across, grid.wraps, x, spans[span, 0], spans[span, 1])
                across, heaviest = max(across, _mark(loads.along_rows, y, x, west, east, load)), max(heaviest, load)
                sender.cycles += load
                sender.west, sender.east = min(sender.west, west), max(sender.east, east)
            sender.in_a_column += heaviest
            if source == first_source:
                lead_across = across
        for target in range(first_target, targets.bounds[fan + 1]):
            audience = targets.shards[target]
            for row in range(row_count):
                load = row_weights[row] * targets.weights[target] + each * row_counts[row]
                loads.received[audience] += load
                for at in range(to.bounds[audience], to.bounds[audience + 1]):
                    north, south = _travel(grid.down, grid.wraps, rows[row], to.columns[at, 1], to.columns[at, 2])
                    hops = _mark(loads.along_columns, to.columns[at, 0], rows[row], north, south, load)
                    down, lead_down = max(down, hops), max(lead_down, hops * (row == 0))
            count = sources.bounds[fan + 1] - first_source
            loads.received[audience] += pace.hop * _gaps(to.boxes, audience, count, last_x - first_x, last_y - first_y)
        lead = max(lead, pace.hop * (lead_across + lead_down))
        longest = max(longest, exact + each + pace.hop * (across + down))
    return lead, longest


@jit
def busiest(loads: Loads) -> tuple[float, float]:
    """The cycles of the busiest link, and those until the last flow has passed.

    A sender's flows go in turn, so while one waits for a link, the rest wait too. The last sender through the busiest
    link takes its own cycles on top of all that the others need of that link.
    """
    sharers, sending, in_a_column = np.zeros_like(loads.along_rows), 0.0, 0.0
    for y in range(loads.sent.shape[0]):
        for x in range(loads.sent.shape[1]):
            sender = loads.sent[y, x]
            sending, in_a_column = max(sending, sender.cycles), max(in_a_column, sender.in_a_column)
            _mark(sharers, y, x, sender.west, sender.east, 1.0)
    link = others = 0.0
    for direction in range(2):
        for y in range(sharers.shape[1]):
            load = count = 0.0
            for x in range(sharers.shape[2]):
                load, count = load + loads.along_rows[direction, y, x], count + sharers[direction, y, x]
                if load > others:
                    link, others = max(link, load), max(others, load - load / max(count, 1.0))
        for x in range(sharers.shape[2]):
            load = 0.0
            for y in range(sharers.shape[1]):
                load += loads.along_columns[direction, x, y]
                if load > others:
                    link, others = max(link, load), max(others, load - in_a_column)
    return link, max(sending + others, link, loads.received.max())


@jit
def range_colours(first: Array, last: Array) -> tuple[Ints, Ints]:
    """Numbers the distinct ranges in order, and colours them so that two that overlap differ."""
    starts = lengths = 0
    for at in range(len(first)):
        starts, lengths = max(starts, first[at] + 1), max(lengths, last[at] - first[at] + 1)
    number = np.full((starts, lengths), NONE, np.int32)
    for at in range(len(first)):
        number[first[at], last[at] - first[at]] = 0
    colours, open_ranges, count = np.empty(len(first), np.int64), [(0, 0)][:0], 0  # Numba must see what a list holds
    for start in range(starts):
        for length in range(lengths):
            if number[start, length] != NONE:
                is_free = len(open_ranges) > 0 and open_ranges[0][0] < start
                colours[count] = heapq.heappop(open_ranges)[1] if is_free else len(open_ranges)
                heapq.heappush(open_ranges, (start + length, colours[count]))
                number[start, length], count = count, count + 1
    which = np.empty(len(first), np.int64)
    for at in range(len(first)):
        which[at] = number[first[at], last[at] - first[at]]
    return which, colours[:count]


@inlined
def _place(grid: Grid, tile: int) -> tuple[int, int]:
    y = grid.rows[tile] + 0
    return tile - y * grid.width, y


@inlined
def _travel(table: Ints, wraps: bool, start: int, first: int, last: int) -> tuple[int, int]:
    """The least and the most hops, negative for backwards, from `start` to the places from `first` to `last`."""
    least, most = first - start, last - start
    if wraps:
        least = most = table[first - start + len(table) // 2]
        for place in range(first, last + 1):
            hops = table[place - start + len(table) // 2]
            least, most = min(least, hops), max(most, hops)
    return least, most


@inlined
def _extent(table: Ints, wraps: bool, first_start: int, last_start: int, first: int, last: int) -> tuple[int, int]:
    """The first and last place of a line that routes between two ranges pass. One round the edge takes it all."""
    length = len(table) // 2 + 1
    for start in range(first_start, last_start + 1 if wraps else 0):
        least, most = _travel(table, wraps, start, first, last)
        if start + least < 0 or start + most >= length:
            return 0, length - 1
    return min(first_start, first), max(last_start, last)


@inlined
def _gaps(boxes: Array, audience: int, senders: int, across: int, down: int) -> float:
    """The hops for which the ports of an audience stand idle between the flows of senders that lie in a box.

    A multicast must reach every receiver behind the one before it, so within the audience it waits for as many hops as
    the two senders lie apart. The nearest sender goes next, and each has an equal share of the box.
    """
    within = min(across, boxes[audience, 1] - boxes[audience, 0]) + min(down, boxes[audience, 3] - boxes[audience, 2])
    if not within:
        return 0.0
    return within * max(1.0, math.sqrt(senders * (across + 1) * (down + 1)) / (across + down + 1))


@inlined
def _mark(changes: Array, line: int, start: int, least: int, most: int, load: float) -> int:
    """Loads the links of a line, both ways from `start`. Gives the hops of the longer way."""
    if most > 0:
        _cover(changes, 0, line, start, start + most, load)
    if least < 0:
        _cover(changes, 1, line, start + least, start, load)
    return max(most, -least)


@inlined
def _cover(changes: Array, direction: int, line: int, first: int, end: int, load: float) -> None:
    length = changes.shape[2]
    if first < 0:
        first, end = first + length, end + length
    if end >= length:  # round the edge
        changes[direction, line, 0] += load
        end -= length
    changes[direction, line, first] += load
    changes[direction, line, end] -= load
