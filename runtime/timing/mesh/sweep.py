"""One step of a fabric with routes at a time, in the program's order, on vectors with an entry for each tile or link.

The event engine gives a link or a port to flows in the order in which they can start. So each remembers the start of
its last flow, and a sweep stops where a flow was ready before that: until then the two engines are equal.
"""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined, jit
from tilewright.runtime.timing.mesh.engine import (
    AT_FIRST_WORD,
    AT_ONCE,
    EAST,
    NORTH,
    NOTHING,
    QUEUED,
    SOUTH,
    WEST,
    Network,
)
from tilewright.runtime.timing.tallies import Counting, tally

# By tile: the end of its last task; its entry into that, or the end of what it has waited for since; the end of its
# last flow; its port; the launch of a call that feeds a send, and that call's end; and a stream's last word.
CLOCK, DUE, SENT_UNTIL, PORT_FREE, PORT_STARTED, LAUNCHED, FEEDS_UNTIL, STREAM_END = range(8)
FREE, STARTED = range(2)  # by link
# By flow. Its receivers are `COUNT` entries of the members, `STRIDE` apart. Senders and members are rows of the tiles.
SENDER, FIRST, COUNT, STRIDE, DURATION, BYTES = range(6)
RECEIVING, RECEIVED, SENDING, SENT = range(4)  # by row: cycles and bytes
FIRST_WORD, LAST_WORD, LAST_BEGAN = range(3)  # by row; the last is the first word of its last flow
# How the flows of a step get their starts: in the table's order; in that order, where it is the senders' and so
# breaks ties as the event engine does; by a heap; or from the event engine.
IN_ORDER, BY_SENDER, BY_HEAP, GIVEN = range(4)
NEVER = 1 << 62


class State(NamedTuple):
    """Links are numbered by direction, and then along their lines. `expects` marks a wait for an arrival."""

    tiles: Ints
    links: Ints
    expects: Array
    has_streams: bool

    def vectors(self) -> list[Ints]:
        """All its times, the clocks first."""
        return [*self.tiles, *self.links.reshape(8, -1)]


class PassFlows(NamedTuple):
    """The flows of one pass of an exchange. In a `straight` one, a multicast's ends lie in order along one line."""

    tiles: Ints
    lines: Ints  # the row of the mesh that each tile is in
    members: Ints
    flows: Ints
    straight: bool


class Times(NamedTuple):
    """By flow. It was made ready by the entry of the row `cause`, or else by the end of the flow before it."""

    ready: Ints
    start: Ints
    end: Ints
    cause: Array


class Ledger(NamedTuple):
    """The tallies of one step, and the words by link."""

    counting: Counting
    waits: Ints
    own: Ints
    sends: Ints
    words: Ints


class Posting(NamedTuple):
    leaves: int
    setup: int
    stream: bool
    order: int


class Calls(NamedTuple):
    """In each line of a grid of tiles, those from `first` up to `last`. Tables are flat, with two strides each."""

    tiles: Ints
    first: Ints
    last: Ints
    cycles: Ints
    size: Ints
    launch: Ints
    strides: Ints
    streamed: bool


@jit
def call(state: State, calls: Calls, ledger: Ledger, waited: Array) -> bool:
    """Marks the rows that `waited`, and says whether a stream made some call longer."""
    at, columns, stretched, by = state.tiles, len(calls.tiles) // len(calls.first), False, calls.strides
    for line in range(len(calls.first)):
        for column in range(calls.first[line], calls.last[line]):
            row = np.uint64(line * columns + column)
            tile = np.uint64(calls.tiles[row])
            arrive = at[CLOCK, tile]
            enter = max(arrive, at[DUE, tile])
            end = enter + calls.cycles[np.uint64(line * by[0, 0] + column * by[0, 1])]
            if state.has_streams:
                stretched |= at[STREAM_END, tile] > end
                end, at[DUE, tile] = max(end, at[STREAM_END, tile]), enter
                launched = enter + calls.launch[line * by[2, 0] + column * by[2, 1]]
                at[LAUNCHED, tile] = launched + 1 if calls.streamed else 0
            at[CLOCK, tile], waited[row], state.expects[tile] = end, enter > arrive, False
            size = calls.size[np.uint64(line * by[1, 0] + column * by[1, 1])]
            tally(ledger.waits, row, ledger.counting, arrive, enter, 0, 0)  # type: ignore[arg-type]
            tally(ledger.own, row, ledger.counting, enter, end, size, 0)  # type: ignore[arg-type]
    return stretched


@jit
def wait_for_sends(state: State, routes: PassFlows, ends: Ints) -> None:
    for flow in range(len(ends)):
        tile = routes.tiles[routes.flows[flow, SENDER]]
        state.tiles[DUE, tile] = max(state.tiles[DUE, tile], ends[flow])


@jit
def wait_for_arrivals(state: State, tiles: Ints, arrivals: Ints) -> None:
    for row in range(len(tiles)):
        if arrivals[row]:
            tile = np.uint64(tiles[row])
            state.tiles[DUE, tile], state.expects[tile] = max(state.tiles[DUE, tile], arrivals[row]), True


@jit
def add_amounts(routes: PassFlows, amounts: Ints, receipts: bool) -> None:
    """What the senders put out and, with `receipts`, what the receivers take in."""
    flows = routes.flows
    for flow in range(len(flows)):
        amounts[SENDING, flows[flow, SENDER]] += flows[flow, DURATION]
        amounts[SENT, flows[flow, SENDER]] += flows[flow, BYTES]
        for index in range(flows[flow, COUNT] * receipts):
            row = routes.members[flows[flow, FIRST] + index * flows[flow, STRIDE]]
            amounts[RECEIVING, row] += flows[flow, DURATION]
            amounts[RECEIVED, row] += flows[flow, BYTES]


class Scratch(NamedTuple):
    """`words` and `began` are by row. `runs` are stretches of links: the first, its hops, a count and a step."""

    words: Ints
    began: Ints
    runs: Ints
    reach: Ints


class Queue(NamedTuple):
    """An entry of the `heap` is when to try a flow, when it was ready, its tile, and the flow. By flow: the one
    `behind` it at its sender, and how many had begun when it was last `seen`. By row, the first is `ahead`.
    `lines` has the extent and the end of each flow that has begun."""

    heap: Ints
    behind: Ints
    ahead: Ints
    seen: Ints
    lines: Ints


@jit
def exchange(
    network: Network,
    state: State,
    routes: PassFlows,
    amounts: Ints,
    posting: Posting,
    times: Times,
    ledger: Ledger,
    waited: Array,
    arrivals: Ints,
    scratch: Scratch,
) -> bool:
    """False where the order in which it served some link or port may not be the event engine's."""
    _enter(state, routes, amounts, posting, ledger, waited, scratch)
    if posting.order == BY_HEAP:
        count = len(routes.flows)
        heap, behind = np.empty((count, 4), np.int64), np.empty(count, np.int64)
        ahead, seen = np.empty(len(waited), np.int64), np.empty(count, np.int64)
        queue = Queue(heap, behind, ahead, seen, np.empty((count * routes.straight, 6), np.int64))
        if not _by_heap(network, state, routes, posting, times, ledger, scratch, queue):
            return False
    else:
        for flow in range(len(routes.flows)):
            ready, runs = _ready(state, routes, posting, times, flow), _route(network, routes, flow, scratch)
            if posting.order != GIVEN:
                free, started = _blocked(network, state, routes, posting, flow, runs, scratch)
                if started > ready or (started == ready and free > ready and posting.order == IN_ORDER):
                    return False
                times.start[flow] = max(ready, free)
            _start(network, state, routes, posting, times, ledger, flow, runs, scratch)
    _leave(state, routes, amounts, posting, ledger, arrivals, scratch)
    return True


@inlined
def _enter(
    state: State, routes: PassFlows, amounts: Ints, posting: Posting, ledger: Ledger, waited: Array, scratch: Scratch
) -> None:
    at = state.tiles
    for row in range(len(routes.tiles)):
        receives, sends = amounts[RECEIVING, row] > 0, amounts[SENDING, row] > 0
        if not (receives or sends):
            continue
        tile = np.uint64(routes.tiles[row])
        if state.has_streams:
            if posting.stream and not receives and at[LAUNCHED, tile]:
                at[FEEDS_UNTIL, tile], at[CLOCK, tile] = at[CLOCK, tile], at[LAUNCHED, tile] - 1
            at[LAUNCHED, tile] = 0
        enter = at[DUE, tile] = max(at[CLOCK, tile], at[DUE, tile])
        waited[row], state.expects[tile] = enter > at[CLOCK, tile], False
        scratch.words[row, FIRST_WORD], scratch.words[row, LAST_WORD] = NEVER, 0
        if sends:
            scratch.began[row] = max(enter, at[SENT_UNTIL, tile])


@inlined
def _leave(
    state: State, routes: PassFlows, amounts: Ints, posting: Posting, ledger: Ledger, arrivals: Ints, scratch: Scratch
) -> None:
    at, words = state.tiles, scratch.words
    for row in range(len(routes.tiles)):
        receiving, sending = amounts[RECEIVING, row], amounts[SENDING, row]
        if posting.leaves >= AT_ONCE:
            arrivals[row] = 0
        if not (receiving or sending):
            continue
        tile = np.uint64(routes.tiles[row])
        begin = end = at[DUE, tile]
        if receiving and posting.leaves < AT_ONCE:
            begin, end = words[row, FIRST_WORD], words[row, LAST_WORD]
            if posting.leaves == AT_FIRST_WORD:
                at[STREAM_END, tile], end = end, words[row, LAST_BEGAN]
            tally(ledger.own, row, ledger.counting, begin, end, amounts[RECEIVED, row], max(end - begin - receiving, 0))
        else:
            if receiving:
                drained = max(end, words[row, FIRST_WORD]) + receiving if posting.leaves == QUEUED else 0
                arrivals[row] = max(words[row, LAST_WORD], drained)
            if state.has_streams:
                end = max(end, at[FEEDS_UNTIL, tile])
        tally(ledger.waits, row, ledger.counting, at[CLOCK, tile], begin, 0, 0)
        at[CLOCK, tile] = end
        if sending:
            start, stop = scratch.began[row], at[SENT_UNTIL, tile]
            tally(ledger.sends, row, ledger.counting, start, stop, amounts[SENT, row], stop - start - sending)


@inlined
def _by_heap(
    network: Network,
    state: State,
    routes: PassFlows,
    posting: Posting,
    times: Times,
    ledger: Ledger,
    scratch: Scratch,
    queue: Queue,
) -> bool:
    """The event engine's rule, within one step."""
    flows, heap, behind, ahead, height, begun = routes.flows, queue.heap, queue.behind, queue.ahead, 0, 0
    for flow in range(len(flows)):
        ahead[flows[flow, SENDER]] = NOTHING
    for flow in range(len(flows) - 1, -1, -1):
        behind[flow], ahead[flows[flow, SENDER]] = ahead[flows[flow, SENDER]], flow
    for flow in range(len(flows)):
        if ahead[flows[flow, SENDER]] == flow:
            ready = _ready(state, routes, posting, times, flow)
            heap[height, 0], heap[height, 1] = ready, ready
            heap[height, 2], heap[height, 3] = routes.tiles[flows[flow, SENDER]], flow
            height += 1
    for place in range(height // 2 - 1, -1, -1):
        _sink(heap, height, place, heap[place, 0], heap[place, 1], heap[place, 2], heap[place, 3])
    while height:
        now, ready, tile, flow = heap[0, 0], heap[0, 1], heap[0, 2], heap[0, 3]
        is_line = routes.straight and flows[flow, COUNT] > 1 and posting.leaves != QUEUED
        free = _crossed(network, routes, queue, flow, begun) if is_line and now > ready else NOTHING
        runs = _route(network, routes, flow, scratch) if free <= now else 0
        if free == NOTHING:
            free, started = _blocked(network, state, routes, posting, flow, runs, scratch)
            if started > now:
                return False
        if free > now:
            queue.seen[flow] = begun
            _sink(heap, height, 0, free, ready, tile, flow)
            continue
        times.start[flow] = now
        _start(network, state, routes, posting, times, ledger, flow, runs, scratch)
        if routes.straight:
            line, step, place, low, high = _extent(network, routes, flow)
            queue.lines[begun, 0], queue.lines[begun, 1], queue.lines[begun, 2] = line, step, place
            queue.lines[begun, 3], queue.lines[begun, 4], queue.lines[begun, 5] = low, high, times.end[flow]
        begun += 1
        if behind[flow] == NOTHING:
            height -= 1
            _sink(heap, height, 0, heap[height, 0], heap[height, 1], heap[height, 2], heap[height, 3])
        else:
            ready = _ready(state, routes, posting, times, behind[flow])
            _sink(heap, height, 0, ready, ready, tile, behind[flow])
    return True


@inlined
def _extent(network: Network, routes: PassFlows, flow: int) -> tuple[int, int, int, int, int]:
    """Of a straight multicast: its line of the mesh, 1 for a row and 2 for a column, and the places along it of the
    sender and of the first and the last receiver. A flow to one tile gives 0 for its kind of line."""
    flows = routes.flows
    sender, first = flows[flow, SENDER], routes.members[flows[flow, FIRST]]
    y, top, more = routes.lines[sender], routes.lines[first], flows[flow, COUNT] - 1
    x, left = routes.tiles[sender] - y * network.width, routes.tiles[first] - top * network.width
    if flows[flow, STRIDE] == 1:
        return y, int(more > 0), x, left, left + more
    return x, 2 * (more > 0), y, top, top + more


@inlined
def _crossed(network: Network, routes: PassFlows, queue: Queue, flow: int, begun: int) -> int:
    """When a straight multicast could pass the flows that have begun since its last try. A row and a column share
    one port at most. Gives NOTHING if another flow could share more with it."""
    line, kind, place, low, high = _extent(network, routes, flow)
    lines, free = queue.lines, 0
    for other in range(queue.seen[flow], begun):
        across = lines[other, 0]
        if lines[other, 1] == 0 or (lines[other, 1] == kind and across == line):
            return NOTHING
        if lines[other, 1] != kind and low <= across <= high and lines[other, 3] <= line <= lines[other, 4]:
            free = max(free, lines[other, 5] + network.hop * (abs(line - lines[other, 2]) - abs(across - place)))
    return free


@inlined
def _sink(heap: Ints, height: int, place: int, now: int, ready: int, tile: int, flow: int) -> None:
    """Puts an entry at `place`, or as far below it as it belongs."""
    while 2 * place + 1 < height:
        left = 2 * place + 1
        child = left + _is_before(heap, min(left + 1, height - 1), heap[left, 0], heap[left, 1], heap[left, 2])
        if not _is_before(heap, child, now, ready, tile):
            break
        for column in range(4):
            heap[place, column] = heap[child, column]
        place = child
    heap[place, 0], heap[place, 1], heap[place, 2], heap[place, 3] = now, ready, tile, flow


@inlined
def _is_before(heap: Ints, place: int, now: int, ready: int, tile: int) -> Any:
    if_tied = (heap[place, 1] < ready) | ((heap[place, 1] == ready) & (heap[place, 2] < tile))
    return (heap[place, 0] < now) | ((heap[place, 0] == now) & if_tied)


@inlined
def _ready(state: State, routes: PassFlows, posting: Posting, times: Times, flow: int) -> Any:
    at, flows = state.tiles, routes.flows
    cause = flows[flow, SENDER]
    ready, sent_until = at[DUE, routes.tiles[cause]], at[SENT_UNTIL, routes.tiles[cause]]
    first, stride = flows[flow, FIRST], flows[flow, STRIDE]
    count = 0 if posting.leaves == QUEUED else flows[flow, COUNT]
    if routes.straight and count > 1:
        tile, step = routes.tiles[first], routes.tiles[first + stride] - routes.tiles[first]
        for index in range(count):
            if at[DUE, np.uint64(tile + index * step)] > ready:
                ready, cause = at[DUE, np.uint64(tile + index * step)], first + index * stride
    else:
        for index in range(count):
            row = routes.members[first + index * stride]
            if at[DUE, routes.tiles[row]] > ready:
                ready, cause = at[DUE, routes.tiles[row]], row
    if sent_until > ready:
        ready, cause = sent_until, NOTHING
    times.ready[flow], times.cause[flow] = ready, cause
    return ready


@inlined
def _travel(network: Network, routes: PassFlows, sender: int, receiver: int) -> tuple[int, int]:
    """The hops to the east, and then to the south, between two rows."""
    down = routes.lines[receiver] - routes.lines[sender]
    across = routes.tiles[receiver] - routes.tiles[sender] - down * network.width
    return network.across[across + network.width - 1], network.down[down + network.height - 1]


@inlined
def _line(network: Network, routes: PassFlows, flow: int) -> tuple[int, int, int]:
    """Of a straight flow: its first receiver's tile and hops, negative before the sender, and the step in tiles."""
    flows = routes.flows
    row = routes.members[flows[flow, FIRST]]
    across, down = _travel(network, routes, flows[flow, SENDER], row)
    return routes.tiles[row], across + down, 1 if flows[flow, STRIDE] == 1 else network.width


@inlined
def _blocked(
    network: Network, state: State, routes: PassFlows, posting: Posting, flow: int, runs: int, scratch: Scratch
) -> tuple[int, int]:
    """When a flow could pass all its links and ports, and the latest start on any of them."""
    at, links, flows, free, started = state.tiles, state.links, routes.flows, 0, 0
    for run in range(runs):
        first, hops, step = scratch.runs[run, 0], scratch.runs[run, 1], scratch.runs[run, 3]
        for index in range(scratch.runs[run, 2]):
            link = np.uint64(first + index)
            free = max(free, links[FREE, link] - network.hop * (hops + index * step))
            started = max(started, links[STARTED, link])
    count = 0 if posting.leaves == QUEUED else flows[flow, COUNT]
    if routes.straight and count > 1:
        first, hops, step = _line(network, routes, flow)
        for index in range(count):
            tile = np.uint64(first + index * step)
            free = max(free, at[PORT_FREE, tile] - network.end_latency - network.hop * abs(hops + index))
            started = max(started, at[PORT_STARTED, tile])
        return free, started
    for index in range(count):
        row = routes.members[flows[flow, FIRST] + index * flows[flow, STRIDE]]
        (across, down), tile = _travel(network, routes, flows[flow, SENDER], row), np.uint64(routes.tiles[row])
        free = max(free, at[PORT_FREE, tile] - network.end_latency - network.hop * (abs(across) + abs(down)))
        started = max(started, at[PORT_STARTED, tile])
    return free, started


@inlined
def _start(
    network: Network,
    state: State,
    routes: PassFlows,
    posting: Posting,
    times: Times,
    ledger: Ledger,
    flow: int,
    runs: int,
    scratch: Scratch,
) -> None:
    at, links, flows, now = state.tiles, state.links, routes.flows, times.start[flow]
    sender, first_out = routes.tiles[flows[flow, SENDER]], now + posting.setup
    end = first_out + flows[flow, DURATION]
    if state.has_streams:
        end = max(end, at[FEEDS_UNTIL, sender])
    times.end[flow] = at[SENT_UNTIL, sender] = end
    words = flows[flow, BYTES] // 4 * ledger.counting.weight
    for run in range(runs):
        first, hops, step = scratch.runs[run, 0], scratch.runs[run, 1], scratch.runs[run, 3]
        for index in range(scratch.runs[run, 2]):
            link = np.uint64(first + index)
            links[FREE, link] = max(links[FREE, link], end + network.hop * (hops + index * step))
            links[STARTED, link] = max(links[STARTED, link], now)
            ledger.words[link] += words
    first, stride, count = flows[flow, FIRST], flows[flow, STRIDE], flows[flow, COUNT]
    if routes.straight and count > 1:
        tile, hops, step = _line(network, routes, flow)
        for index in range(count):
            latency = network.end_latency + network.hop * abs(hops + index)
            row = np.uint64(first + index * stride)
            _receive(at, posting, scratch, row, np.uint64(tile + index * step), now, first_out + latency, end + latency)
        return
    for index in range(count):
        member = routes.members[first + index * stride]
        across, down = _travel(network, routes, flows[flow, SENDER], member)
        latency = network.end_latency + network.hop * (abs(across) + abs(down))
        tile = routes.tiles[member]
        _receive(at, posting, scratch, np.uint64(member), np.uint64(tile), now, first_out + latency, end + latency)


@inlined
def _receive(
    at: Ints, posting: Posting, scratch: Scratch, row: Any, tile: Any, now: int, first_word: int, last_word: int
) -> None:
    words = scratch.words
    words[row, FIRST_WORD] = min(words[row, FIRST_WORD], first_word)
    if last_word >= words[row, LAST_WORD]:
        words[row, LAST_WORD], words[row, LAST_BEGAN] = last_word, first_word
    if posting.leaves != QUEUED:
        at[PORT_FREE, tile] = max(at[PORT_FREE, tile], last_word)
        at[PORT_STARTED, tile] = max(at[PORT_STARTED, tile], now)


@inlined
def _route(network: Network, routes: PassFlows, flow: int, scratch: Scratch) -> int:
    """Fills `runs` with the links of a flow, and counts them."""
    flows, reach = routes.flows, scratch.reach
    sender, first, stride, count = flows[flow, SENDER], flows[flow, FIRST], flows[flow, STRIDE], flows[flow, COUNT]
    y = routes.lines[sender]
    x = routes.tiles[sender] - y * network.width
    west, north = _travel(network, routes, sender, routes.members[first])
    if routes.straight or count == 1:
        east, south = _travel(network, routes, sender, routes.members[first + (count - 1) * stride])
        return _column(network, scratch, _row(network, scratch, x, y, west, east), x, y, west, north, south)
    east = west
    for index in range(count):
        across, _ = _travel(network, routes, sender, routes.members[first + index * stride])
        west, east = min(west, across), max(east, across)
    for across in range(west, east + 1):
        reach[across, 0] = reach[across, 1] = 0
    for index in range(count):
        across, down = _travel(network, routes, sender, routes.members[first + index * stride])
        reach[across, 0], reach[across, 1] = min(reach[across, 0], down), max(reach[across, 1], down)
    runs = _row(network, scratch, x, y, west, east)
    for across in range(west, east + 1):
        runs = _column(network, scratch, runs, x, y, across, reach[across, 0], reach[across, 1])
    return runs


@inlined
def _row(network: Network, scratch: Scratch, x: int, y: int, west: int, east: int) -> int:
    width, tiles = network.width, network.width * network.height
    runs = _run(scratch, 0, EAST * tiles + y * width, width, x, east, 0, 1)
    return _run(scratch, runs, WEST * tiles + y * width, width, x, -west, 0, -1)


@inlined
def _column(network: Network, scratch: Scratch, runs: int, x: int, y: int, across: int, north: int, south: int) -> int:
    width, height, place = network.width, network.height, x + across
    line = (place + width if place < 0 else place - width if place >= width else place) * height
    runs = _run(scratch, runs, SOUTH * width * height + line, height, y, south, abs(across), 1)
    return _run(scratch, runs, NORTH * width * height + line, height, y, -north, abs(across), -1)


@inlined
def _run(scratch: Scratch, runs: int, line: int, length: int, place: int, count: int, hops: int, step: int) -> int:
    """`count` links of a line from `place` on, in two runs if they go round its end. A run is listed upwards."""
    while count > 0:
        part = min(count, length - place if step > 0 else place + 1)
        back = 0 if step > 0 else part - 1
        scratch.runs[runs, 0], scratch.runs[runs, 1] = line + place - back, hops + back
        scratch.runs[runs, 2], scratch.runs[runs, 3] = part, step
        runs, count, hops, place = runs + 1, count - part, hops + part, 0 if step > 0 else length - 1
    return runs


def by_tile(network: Network, links: Ints) -> Ints:
    """A table of links, numbered as the event engine and profiles have them: by tile, and then by direction."""
    along_rows, along_columns = links.reshape(2, 2, -1)
    turned = along_columns.reshape(2, network.width, network.height).transpose(0, 2, 1).reshape(2, -1)
    return np.concatenate([along_rows, turned]).T.flatten()
