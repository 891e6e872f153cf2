"""The event loop of a mesh, over flat tables of ops and flows.

An op is one tile's share of one step. A flow is ready when it is its sender's turn and every receiver has
entered the step. It starts once it can pass every link and port of its route behind all the flows that started
before; of several that could start in the same cycle, the one that has been ready longest goes first.
A tile leaves an exchange when its receives are in. Its sends go on until a fenced op waits for them,
and so do the receives of an overlapped exchange.

A stream's receiver leaves at its first word, and the call that follows cannot end before the last. A streamed
send is posted when the call before it has launched, and lasts at least until that call ends.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit

EAST, WEST, SOUTH, NORTH = range(4)
NOTHING = -1


class Geometry(NamedTuple):
    width: int
    tiles: int
    hop: int
    end_latency: int
    reroute: int


class Ops(NamedTuple):
    """`sends` and `joins` are bounds: into the flows, and into `joined`, the audiences that an op is part of."""

    tile: Array
    next: Array
    is_call: Array
    fenced: Array
    streamed: Array
    overlapped: Array
    cycles: Array
    launch: Array
    receives: Array
    sends: Array
    joins: Array
    joined: Array


class Flows(NamedTuple):
    """`members` and `inbound` are bounds, by audience: into `member_op` and into `inbound_flow`."""

    op: Array
    audience: Array
    duration: Array
    switched: Array
    words: Array
    completes: Array
    members: Array
    member_op: Array
    inbound: Array
    inbound_flow: Array


class OpTimes(NamedTuple):
    """An op is reached at `arrive` and, after its fence, entered. The causes are flows."""

    arrive: Ints
    enter: Ints
    first_word: Ints
    end: Ints
    fence_cause: Array
    end_cause: Array
    pending: Array


class FlowTimes(NamedTuple):
    """A flow was made ready by the entry into the op `cause`, or else by the end of the flow before it."""

    ready: Ints
    start: Ints
    end: Ints
    cause: Array


@jit
def _route(mesh: Geometry, sender: int, members: Ints, tile_of: Ints, reach: Ints, out: Ints) -> int:
    """Fills `out` with the links of a route and their hops from the sender, and counts them."""
    y, x = divmod(sender, mesh.width)
    left = right = x
    for op in members:
        left, right = min(left, tile_of[op] % mesh.width), max(right, tile_of[op] % mesh.width)
    reach[left : right + 1] = y
    for op in members:
        row, column = divmod(tile_of[op], mesh.width)
        reach[column, 0], reach[column, 1] = min(reach[column, 0], row), max(reach[column, 1], row)
    count = 0
    for column in range(left, right + 1):
        across = abs(column - x)
        if column != x:
            behind, direction = (column - 1, EAST) if column > x else (column + 1, WEST)
            out[count, 0], out[count, 1] = 4 * (y * mesh.width + behind) + direction, across - 1
            count += 1
        for direction, last, step in ((NORTH, reach[column, 0], -1), (SOUTH, reach[column, 1], 1)):
            for row in range(y, last, step):
                out[count, 0], out[count, 1] = (4 * (row * mesh.width + column) + direction, across + abs(row - y))
                count += 1
    return count


@jit
def _latency(mesh: Geometry, sender: int, receiver: int) -> int:
    hops = abs(sender % mesh.width - receiver % mesh.width) + abs(sender // mesh.width - receiver // mesh.width)
    return mesh.end_latency + mesh.hop * hops


@jit
def run(mesh: Geometry, ops: Ops, flows: Flows, first_ops: Ints, at: OpTimes, flow_at: FlowTimes, load: Ints) -> None:
    """Fills in the times, and the words that each link carried. An op that never ends keeps the end NOTHING."""
    # By tile: what a fence would wait for, and until when; when the call that feeds a streamed send will end, and
    # that same time once the send has been posted.
    unfinished, busy_until, feeds_until, made_by, stream_end, port_free = np.zeros((6, mesh.tiles), np.int64)
    parked, last_flow = np.full((2, mesh.tiles), NOTHING)
    link_free = np.zeros(4 * mesh.tiles, np.int64)
    reach, route = np.empty((mesh.width, 2), np.int64), np.empty((mesh.tiles, 2), np.int64)
    absent = flows.members[1:] - flows.members[:-1]
    posted, last_in = np.zeros(len(absent), np.int64), np.full(len(absent), NOTHING)
    blockers = np.full(len(flows.op), 2, np.int8)
    reached = [op for op in first_ops]  # noqa: C416
    tries: list[tuple[Any, ...]] = [(0, 0, 0)][:0]  # Numba needs to see what a list holds

    def unblock(flow: int, time: int, cause: int) -> None:
        if time > flow_at.ready[flow]:
            flow_at.ready[flow], flow_at.cause[flow] = time, cause
        blockers[flow] -= 1
        if blockers[flow] == 0:
            heapq.heappush(tries, (flow_at.ready[flow], flow_at.ready[flow], np.int64(flow)))

    def finish(op: int, time: int) -> None:
        at.end[op] = time
        following = ops.next[op]
        if following != NOTHING:
            at.arrive[following] = time
            feeds = ops.is_call[op] and ops.streamed[op] and ops.streamed[following] and not ops.is_call[following]
            if feeds and ops.receives[following] == 0:
                at.arrive[following], feeds_until[ops.tile[op]] = at.enter[op] + ops.launch[op], time
            reached.append(np.int64(following))

    def settle(tile: int, flow: int, time: int) -> None:
        if time >= busy_until[tile]:
            busy_until[tile], last_flow[tile] = time, flow
        unfinished[tile] -= 1
        if unfinished[tile] == 0 and parked[tile] != NOTHING:
            reached.append(parked[tile])
            parked[tile] = NOTHING

    while reached or tries:
        if reached:
            op = reached.pop()
            tile, time = ops.tile[op], at.arrive[op]
            if ops.fenced[op] and unfinished[tile]:
                parked[tile] = op
                continue
            if ops.fenced[op] and busy_until[tile] > time:
                time, at.fence_cause[op] = busy_until[tile], last_flow[tile]
            at.enter[op] = time
            if ops.is_call[op]:
                finish(op, max(time + ops.cycles[op], stream_end[tile]))
                continue
            made_by[tile] = feeds_until[tile]
            unfinished[tile] = ops.sends[op + 1] - ops.sends[op] + ops.receives[op] * ops.overlapped[op]
            if ops.sends[op] < ops.sends[op + 1]:
                unblock(ops.sends[op], time, op)
            for audience in ops.joined[ops.joins[op] : ops.joins[op + 1]]:
                if time >= posted[audience]:
                    posted[audience], last_in[audience] = time, op
                absent[audience] -= 1
                if absent[audience] == 0:
                    for flow in flows.inbound_flow[flows.inbound[audience] : flows.inbound[audience + 1]]:
                        unblock(flow, posted[audience], last_in[audience])
            if ops.receives[op] == 0 or ops.overlapped[op]:
                finish(op, max(time, made_by[tile]))
            continue

        now, ready, flow = heapq.heappop(tries)
        source, audience = flows.op[flow], flows.audience[flow]
        sender, members = (ops.tile[source], flows.member_op[flows.members[audience] : flows.members[audience + 1]])
        earliest, links = now, 0
        for op in members:
            earliest = max(earliest, port_free[ops.tile[op]] - _latency(mesh, sender, ops.tile[op]))
        if earliest == now:
            links = _route(mesh, sender, members, ops.tile, reach, route)
            for index in range(links):
                earliest = max(earliest, link_free[route[index, 0]] - mesh.hop * route[index, 1])
        if earliest > now:
            heapq.heappush(tries, (earliest, ready, flow))
            continue

        first_out = now + mesh.reroute * flows.switched[flow]
        end = max(first_out + flows.duration[flow], made_by[sender])
        flow_at.start[flow], flow_at.end[flow] = now, end
        for index in range(links):
            link_free[route[index, 0]] = end + mesh.hop * route[index, 1]
            load[route[index, 0]] += flows.words[flow]
        for op in members:
            tile = ops.tile[op]
            latency = _latency(mesh, sender, tile)
            port_free[tile], at.end_cause[op] = end + latency, flow
            if at.first_word[op] == NOTHING:
                at.first_word[op] = first_out + latency
            at.pending[op] -= flows.completes[flow]
            if ops.overlapped[op]:
                settle(tile, flow, port_free[tile])
            elif at.pending[op] == 0 and flows.completes[flow]:
                stream_end[tile] = port_free[tile]
                finish(op, first_out + latency if ops.streamed[op] else port_free[tile])
        if flow + 1 < ops.sends[source + 1]:
            unblock(flow + 1, end, NOTHING)
        settle(sender, flow, end)
