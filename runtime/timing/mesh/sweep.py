"""One step of a fabric with routes at a time, in the program's order, on vectors with an entry for each tile or link.

The event engine gives a link or a port to flows in the order in which they can start. So each remembers the start of
its last flow, and a sweep stops where a flow was ready before that: until then the two engines are equal.
"""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import brief, inlined, jit
from tilewright.runtime.relays import BYTES, COUNT, DURATION, FIRST, SENDER, STRIDE
from tilewright.runtime.timing.mesh.engine import AT_FIRST_WORD, AT_ONCE, QUEUED
from tilewright.runtime.timing.mesh.routes import (
    NOTHING,
    Flow,
    Network,
    Obstacle,
    Route,
    drop_first,
    entry_at,
    find_route,
    hold_links,
    hold_port,
    is_line,
    latency,
    line_of,
    member,
    obstacle_at_ports,
    obstacle_on_links,
    on_line,
    place_of,
    push,
    replace_first,
)
from tilewright.runtime.timing.tallies import Counting, tally

# By tile: the end of its last task; its entry into that, or the end of what it has waited for since; the end of its
# last flow; the launch of a call that feeds a send, and that call's end; and a stream's last word.
CLOCK, DUE, SENT_UNTIL, LAUNCHED, FEEDS_UNTIL, STREAM_END = range(6)
RECEIVING, RECEIVED, SENDING, SENT = range(4)  # by row: cycles and bytes
FIRST_WORD, LAST_WORD, LAST_BEGAN = range(3)  # by row; the last is the first word of its last flow
# How the flows of a step get their starts: in the table's order; in that order, where it is the senders' and so
# breaks ties as the event engine does; by a heap; or from the event engine.
IN_ORDER, BY_SENDER, BY_HEAP, GIVEN = range(4)
NEVER = 1 << 62


class State(NamedTuple):
    """`tiles` has the times by tile, and `held` those by link and port. `expects` marks a wait for an arrival."""

    tiles: Ints
    held: Ints
    expects: Array
    has_streams: bool

    def vectors(self) -> list[Ints]:
        """Gives all the times, the clocks first."""
        return [*self.tiles, *self.held.reshape(-1, self.tiles.shape[1])]


class PassFlows(NamedTuple):
    """These are the flows of one pass of an exchange, with their `Ends`."""

    tiles: Ints
    members: Ints
    flows: Ints
    straight: bool


class Times(NamedTuple):
    """These are by flow.

    A flow was made ready by the entry of the row `cause`, or else by the end of the flow before it.
    """

    ready: Ints
    start: Ints
    end: Ints
    cause: Array


class Ledger(NamedTuple):
    """A ledger has the tallies of one step, and the words by link."""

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
    """In each line of a grid, the tiles from `first` up to `last` call. Tables are flat, with two strides each."""

    tiles: Ints
    first: Ints
    last: Ints
    cycles: Ints
    size: Ints
    launch: Ints
    strides: Ints
    streamed: bool


@brief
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


@brief
def wait_for_sends(state: State, routes: PassFlows, ends: Ints) -> None:
    for flow in range(len(ends)):
        tile = routes.tiles[routes.flows[flow, SENDER]]
        state.tiles[DUE, tile] = max(state.tiles[DUE, tile], ends[flow])


@brief
def wait_for_arrivals(state: State, tiles: Ints, arrivals: Ints) -> None:
    for row in range(len(tiles)):
        if arrivals[row]:
            tile = np.uint64(tiles[row])
            state.tiles[DUE, tile], state.expects[tile] = max(state.tiles[DUE, tile], arrivals[row]), True


@brief
def add_amounts(routes: PassFlows, amounts: Ints, receipts: bool) -> None:
    """Adds up what the senders put out and, with `receipts`, what the receivers take in."""
    flows = routes.flows
    for flow in range(len(flows)):
        amounts[SENDING, flows[flow, SENDER]] += flows[flow, DURATION]
        amounts[SENT, flows[flow, SENDER]] += flows[flow, BYTES]
        for index in range(flows[flow, COUNT] * receipts):
            row = routes.members[flows[flow, FIRST] + index * flows[flow, STRIDE]]
            amounts[RECEIVING, row] += flows[flow, DURATION]
            amounts[RECEIVED, row] += flows[flow, BYTES]


class Scratch(NamedTuple):
    """`words` and `began` are by row."""

    words: Ints
    began: Ints
    route: Route


class Queue(NamedTuple):
    """In the `heap`, the sender's tile breaks a tie. Each flow has the one `behind` it at its sender, and how many had
    begun when it was last `seen`. Each row's first flow is `ahead`.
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
    """Sweeps an exchange. It gives False if some link or port may not have been served in the event engine's order."""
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
            ready, own = _ready(state, routes, posting, times, flow), _flow(routes, flow)
            runs = find_route(network, routes, own, scratch.route)
            if posting.order != GIVEN:
                free, _, started = _obstacle(network, state, routes, posting, own, runs, scratch)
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
    """Starts the flows of one step in the order in which they can start."""
    flows, heap, behind, ahead, height, begun = routes.flows, queue.heap, queue.behind, queue.ahead, 0, 0
    for flow in range(len(flows)):
        ahead[flows[flow, SENDER]] = NOTHING
    for flow in range(len(flows) - 1, -1, -1):
        behind[flow], ahead[flows[flow, SENDER]] = ahead[flows[flow, SENDER]], flow
    for flow in range(len(flows)):
        if ahead[flows[flow, SENDER]] == flow:
            ready = _ready(state, routes, posting, times, flow)
            push(heap, height, (ready, ready, routes.tiles[flows[flow, SENDER]], flow))
            height += 1
    while height:
        now, ready, tile, flow = entry_at(heap, 0)
        own = _flow(routes, flow)
        is_retried_line = is_line(routes, own) and posting.leaves != QUEUED and now > ready
        free = _crossed(network, routes, queue, flow, begun) if is_retried_line else NOTHING
        runs = find_route(network, routes, own, scratch.route) if free <= now else 0
        if free == NOTHING:
            free, _, started = _obstacle(network, state, routes, posting, own, runs, scratch)
            if started > now:
                return False
        if free > now:
            queue.seen[flow] = begun
            replace_first(heap, height, (free, ready, tile, flow))
            continue
        times.start[flow] = now
        _start(network, state, routes, posting, times, ledger, flow, runs, scratch)
        if routes.straight:
            line, step, place, low, high = _extent(network, routes, flow)
            queue.lines[begun, 0], queue.lines[begun, 1], queue.lines[begun, 2] = line, step, place
            queue.lines[begun, 3], queue.lines[begun, 4], queue.lines[begun, 5] = low, high, times.end[flow]
        begun += 1
        if behind[flow] == NOTHING:
            height = drop_first(heap, height)
        else:
            ready = _ready(state, routes, posting, times, behind[flow])
            replace_first(heap, height, (ready, ready, tile, behind[flow]))
    return True


@inlined
def _extent(network: Network, routes: PassFlows, flow: int) -> tuple[int, int, int, int, int]:
    """Gives a straight multicast's line of the mesh, 1 for a row and 2 for a column, and the places along it of the
    sender and of the first and the last receiver. A flow to one tile gives 0 for its kind of line."""
    flows = routes.flows
    x, y = place_of(network, routes.tiles[flows[flow, SENDER]])
    (left, top), more = place_of(network, routes.tiles[routes.members[flows[flow, FIRST]]]), flows[flow, COUNT] - 1
    if flows[flow, STRIDE] == 1:
        return y, int(more > 0), x, left, left + more
    return x, 2 * (more > 0), y, top, top + more


@inlined
def _crossed(network: Network, routes: PassFlows, queue: Queue, flow: int, begun: int) -> int:
    """Says when a straight multicast could pass the flows that have begun since its last try. A row and a column
    share one port at most. Gives NOTHING if another flow could share more with it."""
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
def _flow(routes: PassFlows, flow: int) -> Flow:
    flows = routes.flows
    return Flow(routes.tiles[flows[flow, SENDER]], flows[flow, FIRST], flows[flow, STRIDE], flows[flow, COUNT])


@inlined
def _obstacle(
    network: Network, state: State, routes: PassFlows, posting: Posting, own: Flow, runs: int, scratch: Scratch
) -> Obstacle:
    obstacle = obstacle_on_links(network, state.held, scratch.route, runs, Obstacle(0, NOTHING, 0))
    return obstacle if posting.leaves == QUEUED else obstacle_at_ports(network, state.held, routes, own, obstacle)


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
    at, own, now = state.tiles, _flow(routes, flow), times.start[flow]
    first_out = now + posting.setup
    end = first_out + routes.flows[flow, DURATION]
    if state.has_streams:
        end = max(end, at[FEEDS_UNTIL, own.sender])
    times.end[flow] = at[SENT_UNTIL, own.sender] = end
    words = routes.flows[flow, BYTES] // 4 * ledger.counting.weight
    hold_links(network, state.held, scratch.route, runs, now, end, ledger.words, words)
    if is_line(routes, own):
        line = line_of(network, routes, own)
        for index in range(own.size):
            row, (tile, delay) = own.first + index * own.stride, on_line(network, line, index)
            _receive(network, state, posting, scratch, np.uint64(row), tile, now, first_out + delay, end + delay)
        return
    for index in range(own.size):
        row, tile = member(routes, own, index)
        delay = latency(network, own.sender, tile)
        _receive(network, state, posting, scratch, np.uint64(row), tile, now, first_out + delay, end + delay)


@inlined
def _receive(
    network: Network,
    state: State,
    posting: Posting,
    scratch: Scratch,
    row: Any,
    tile: int,
    now: int,
    first_word: int,
    last_word: int,
) -> None:
    words = scratch.words
    words[row, FIRST_WORD] = min(words[row, FIRST_WORD], first_word)
    if last_word >= words[row, LAST_WORD]:
        words[row, LAST_WORD], words[row, LAST_BEGAN] = last_word, first_word
    if posting.leaves != QUEUED:
        hold_port(network, state.held, tile, now, last_word)
