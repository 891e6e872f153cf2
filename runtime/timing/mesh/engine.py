"""The event loop of a fabric with routes, over flat tables of tasks and flows.

A task is one tile's share of one step. It is entered once the transfers that it waits for are done. A flow is ready
when it is its sender's turn and every receiver has entered the step. `routes.py` says when it then starts.

A streamed send is posted when the call before it has launched, and lasts at least until that call ends. A queued
flow waits for no receiver and holds no port: each receiver takes its words in once it has entered the step.
"""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined, jit
from tilewright.runtime.timing.mesh.routes import (
    FREE,
    NOTHING,
    Flow,
    Network,
    Obstacle,
    Route,
    blank_route,
    drop_first,
    entry_at,
    find_route,
    hold_links,
    hold_port,
    latency,
    member,
    nothing_held,
    obstacle_at_ports,
    obstacle_on_links,
    push,
    replace_first,
)

# When a tile leaves a task: at the end of a call; when its receives are in; at the first word of the last; at once;
# and at once, from an exchange whose flows are queued.
CALL, ON_ARRIVAL, AT_FIRST_WORD, AT_ONCE, QUEUED = range(5)
SENT, ARRIVED = range(2)  # a token's two counters, from its `counter` on


class Tasks(NamedTuple):
    """`awaits` has a bit for each counter. `sends` and `joins` are bounds: into the flows, and into `joined`, the
    audiences that a task is part of. The `cycles` of an exchange are those that its tile needs to take it in."""

    tile: Array
    next: Array
    leaves: Array
    streamed: Array
    awaits: Array
    counter: Array
    cycles: Array
    launch: Array
    receives: Array
    sends: Array
    joins: Array
    joined: Array


class FlowTable(NamedTuple):
    """`next` is the flow that queues behind this one at its sender. `members` and `inbound` are bounds, by audience:
    into `member_task` and into `inbound_flow`."""

    task: Array
    next: Array
    audience: Array
    duration: Array
    switched: Array
    words: Array
    completes: Array
    members: Array
    member_task: Array
    inbound: Array
    inbound_flow: Array


class TaskTimes(NamedTuple):
    """A task is reached at `arrive` and, after its waits, entered. The causes are flows."""

    arrive: Ints
    enter: Ints
    first_word: Ints
    end: Ints
    wait_cause: Array
    end_cause: Array
    pending: Array


class FlowTimes(NamedTuple):
    """A flow was made ready by the entry into the task `cause`, or else by the end of the flow before it."""

    ready: Ints
    start: Ints
    end: Ints
    cause: Array
    blockers: Array


# The transfers of one side of one token on one tile: how many are open, when the others ended, and which was last.
COUNTER = np.dtype([(name, np.int64) for name in ("open", "until", "flow", "made_until")])
TILE = np.dtype([(name, np.int64) for name in ("parked", "feeds_until", "stream_end")])
AUDIENCE = np.dtype([("posted", np.int64), ("absent", np.int32), ("last_in", np.int32)])
# By flow: 1 + the resource that held it up at its last try, and how long after its start it would reach that.
HOLDUP = np.dtype([("resource", np.int32), ("delay", np.int64)])


class Past(NamedTuple):
    """This is known from before a window of a run. `due` has the end of the earlier transfers that each task awaits.

    `floor` has the start of each of the first few flows if that lies before the `horizon`, and else the horizon.
    """

    due: Ints
    floor: Ints
    horizon: int


NO_PAST = Past(np.zeros(0, np.int64), np.zeros(0, np.int64), 0)


class TaskEnds(NamedTuple):
    """The rows that flows run between are tasks."""

    tiles: Array
    members: Array
    straight: bool


class Simulation(NamedTuple):
    """`reached` and `ready` are stacks of tasks and of flows, whose first entries are their heights."""

    network: Network
    tasks: Tasks
    flows: FlowTable
    past: Past
    at: TaskTimes
    flow_at: FlowTimes
    tiles: Array
    counters: Array
    audiences: Array
    holdups: Array
    held: Ints
    load: Ints
    reached: Ints
    ready: Ints
    route: Route


def prepare(network: Network, tasks: Tasks, flows: FlowTable, first_tasks: Ints, past: Past = NO_PAST) -> Simulation:
    count, tiles = len(tasks.tile), network.width * network.height
    times, causes = np.full((4, count), NOTHING), np.full((2, count), NOTHING, tasks.next.dtype)
    at = TaskTimes(times[0], times[1], times[2], times[3], causes[0], causes[1], tasks.receives.copy())
    at.arrive[first_tasks] = 0
    # A flow waits for its audience, for its task if it is the first of that, and for the flow ahead of it.
    blockers = np.ones(len(flows.task) + 1, np.int8)
    blockers[tasks.sends[:-1][np.diff(tasks.sends) > 0]] += 1
    blockers[flows.next] += 1
    blockers[:-1] -= tasks.leaves[flows.task] == QUEUED
    ready, start, end = np.full((3, len(flows.task)), NOTHING)
    flow_at = FlowTimes(ready, start, end, np.full(len(start), NOTHING, tasks.next.dtype), blockers)
    state, audiences = np.zeros(tiles, TILE), np.zeros(len(flows.members) - 1, AUDIENCE)
    state["parked"], audiences["absent"] = NOTHING, np.diff(flows.members)
    counters = np.zeros((tiles, int(tasks.counter.max(initial=0)) + 2), COUNTER)
    reached, woken = np.zeros((2, tiles + 1), np.int64)
    reached[: len(first_tasks) + 1] = np.append(len(first_tasks), first_tasks)
    holdups, held, load = np.zeros(len(start), HOLDUP), nothing_held(network), np.zeros(4 * tiles, np.int64)
    progress = (state, counters, audiences, holdups, held, load, reached, woken)
    return Simulation(network, tasks, flows, past, at, flow_at, *progress, blank_route(network))


@jit
def run(sim: Simulation) -> None:
    """Fills in the times, and the words that each link carried. A task that never ends keeps the end NOTHING."""
    heap, height = np.empty((len(sim.flows.task), 4), np.int64), 0
    while sim.reached[0] or sim.ready[0] or height:
        if sim.reached[0]:
            _reach(sim, _pop(sim.reached))
        elif sim.ready[0]:
            flow = _pop(sim.ready)
            floor = sim.past.floor[flow] if flow < len(sim.past.floor) else 0
            push(heap, height, (max(floor, sim.flow_at.ready[flow]), sim.flow_at.ready[flow], flow, flow))
            height += 1
        else:
            now, ready, _, flow = entry_at(heap, 0)
            earliest = _try(sim, flow, now)
            if earliest > now:
                replace_first(heap, height, (earliest, ready, flow, flow))
            else:
                height = drop_first(heap, height)


@jit
def overtakes(sim: Simulation, held: Ints) -> bool:
    """Says whether a flow that is new to this window could have gone before one whose start was settled without it.

    `held`, which is overwritten, is as it was before the window.
    """
    network, ends = sim.network, TaskEnds(sim.tasks.tile, sim.flows.member_task, False)
    for flow in range(len(sim.flows.task)):
        is_new, ready, start = flow >= len(sim.past.floor), sim.flow_at.ready[flow], sim.flow_at.start[flow]
        if (ready if is_new else start) >= sim.past.horizon:
            continue
        own = _flow(sim, flow)
        runs, holds_ports = find_route(network, ends, own, sim.route), _holds_ports(sim, flow)
        if is_new:
            obstacle = obstacle_on_links(network, held, sim.route, runs, Obstacle(0, NOTHING, 0))
            if (obstacle_at_ports(network, held, ends, own, obstacle) if holds_ports else obstacle).started > ready:
                return True
        else:
            hold_links(network, held, sim.route, runs, start, 0, sim.load, 0)
            for index in range(own.size * holds_ports):
                hold_port(network, held, member(ends, own, index)[1], start, 0)
    return False


@inlined
def _flow(sim: Simulation, flow: int) -> Flow:
    audience = sim.flows.audience[flow]
    first, last = np.int64(sim.flows.members[audience]), np.int64(sim.flows.members[audience + 1])
    return Flow(np.int64(sim.tasks.tile[sim.flows.task[flow]]), first, 1, last - first)  # type: ignore[arg-type]


@inlined
def _holds_ports(sim: Simulation, flow: int) -> Any:
    return sim.tasks.leaves[sim.flows.task[flow]] != QUEUED


@inlined
def _push(stack: Ints, entry: int) -> None:
    stack[0] += 1
    stack[stack[0]] = entry


@inlined
def _pop(stack: Ints) -> Any:
    stack[0] -= 1
    return stack[stack[0] + 1]


@inlined
def _reach(sim: Simulation, task: int) -> None:
    """Enters a task, or parks its tile until a transfer that it waits for has started."""
    tile, time, cause = sim.tasks.tile[task], sim.at.arrive[task], NOTHING
    if len(sim.past.due):
        time = max(time, sim.past.due[task])
    for index in range(sim.counters.shape[1]):
        if sim.tasks.awaits[task] >> index & 1:
            counter = sim.counters[tile, index]
            if counter.open:
                sim.tiles[tile].parked = task
                return
            if counter.until > time:
                time, cause = counter.until, counter.flow
    sim.at.enter[task], sim.at.wait_cause[task] = time, cause
    if sim.tasks.leaves[task] == CALL:
        _leave(sim, task, max(time + sim.tasks.cycles[task], sim.tiles[tile].stream_end))
    else:
        _post(sim, task, time)


@inlined
def _post(sim: Simulation, task: int, time: int) -> None:
    """Posts a tile's sends and receives, as it enters an exchange."""
    tile, first, at_once = sim.tasks.tile[task], sim.tasks.sends[task], sim.tasks.leaves[task] >= AT_ONCE
    sending, arriving = (
        sim.counters[tile, sim.tasks.counter[task] + SENT],
        sim.counters[tile, sim.tasks.counter[task] + ARRIVED],
    )
    sending.open, sending.made_until = sim.tasks.sends[task + 1] - first, sim.tiles[tile].feeds_until
    arriving.open = sim.tasks.receives[task] if at_once else 0
    if sending.open:
        _unblock(sim, first, time, task)
    is_queued = sim.tasks.leaves[task] == QUEUED
    if is_queued and arriving.open:
        arriving.open = 1
        _take_in(sim, task)
    for entry in range(sim.tasks.joins[task], sim.tasks.joins[task + (not is_queued)]):
        number = sim.tasks.joined[entry]
        audience = sim.audiences[number]
        if time >= audience.posted:
            audience.posted, audience.last_in = time, task
        audience.absent -= 1
        if audience.absent == 0:
            for inbound in range(sim.flows.inbound[number], sim.flows.inbound[number + 1]):
                _unblock(sim, sim.flows.inbound_flow[inbound], audience.posted, audience.last_in)
    if at_once or sim.tasks.receives[task] == 0:
        _leave(sim, task, max(time, sending.made_until))


@inlined
def _leave(sim: Simulation, task: int, time: int) -> None:
    sim.at.end[task], following = time, sim.tasks.next[task]
    if following == NOTHING:
        return
    makes_stream = sim.tasks.leaves[task] == CALL and sim.tasks.streamed[task]
    only_sends = sim.tasks.leaves[following] != CALL and sim.tasks.receives[following] == 0
    if makes_stream and only_sends and sim.tasks.streamed[following]:
        sim.tiles[sim.tasks.tile[task]].feeds_until = time
        time = sim.at.enter[task] + sim.tasks.launch[task]
    sim.at.arrive[following] = time
    _push(sim.reached, following)


@inlined
def _unblock(sim: Simulation, flow: int, time: int, cause: int) -> None:
    if time > sim.flow_at.ready[flow]:
        sim.flow_at.ready[flow], sim.flow_at.cause[flow] = time, cause
    sim.flow_at.blockers[flow] -= 1
    if sim.flow_at.blockers[flow] == 0:
        _push(sim.ready, flow)


@inlined
def _count(sim: Simulation, task: int, side: int, flow: int, time: int) -> None:
    """One of a token's transfers on a tile will end at `time`."""
    tile = sim.tasks.tile[task]
    counter = sim.counters[tile, sim.tasks.counter[task] + side]
    if time >= counter.until:
        counter.until, counter.flow = time, flow
    counter.open -= 1
    if counter.open == 0 and sim.tiles[tile].parked != NOTHING:
        _push(sim.reached, sim.tiles[tile].parked)
        sim.tiles[tile].parked = NOTHING


@inlined
def _try(sim: Simulation, flow: int, now: int) -> int:
    """Starts a flow if it can start now. Gives a time before which it cannot."""
    network, held, holdup = sim.network, sim.held, sim.holdups[flow]
    # What held a flow up has most often been taken by another since, which saves a look at its whole route.
    if holdup.resource and held[FREE, holdup.resource - 1] - holdup.delay > now:
        return held[FREE, holdup.resource - 1] - holdup.delay  # type: ignore[no-any-return]
    ends, own = TaskEnds(sim.tasks.tile, sim.flows.member_task, False), _flow(sim, flow)
    obstacle, runs = Obstacle(now, NOTHING, 0), 0
    is_settled = flow < len(sim.past.floor) and now < sim.past.horizon
    if _holds_ports(sim, flow) and not is_settled:
        obstacle = obstacle_at_ports(network, held, ends, own, obstacle)
    if obstacle.free == now:
        runs = find_route(network, ends, own, sim.route)
        if not is_settled:
            obstacle = obstacle_on_links(network, held, sim.route, runs, obstacle)
    if obstacle.free == now:
        _start(sim, flow, own, now, runs)
    else:
        holdup.resource, holdup.delay = obstacle.resource + 1, held[FREE, obstacle.resource] - obstacle.free
    return obstacle.free


@inlined
def _start(sim: Simulation, flow: int, own: Flow, now: int, runs: int) -> None:
    source, first_out = sim.flows.task[flow], now + sim.network.reroute * sim.flows.switched[flow]
    made_until = sim.counters[own.sender, sim.tasks.counter[source] + SENT].made_until
    end = max(first_out + sim.flows.duration[flow], made_until)
    sim.flow_at.start[flow], sim.flow_at.end[flow] = now, end
    hold_links(sim.network, sim.held, sim.route, runs, now, end, sim.load, sim.flows.words[flow])
    for task in sim.flows.member_task[own.first : own.first + own.size]:
        delay = latency(sim.network, own.sender, sim.tasks.tile[task])
        if sim.tasks.leaves[task] == QUEUED:
            _queue(sim, task, flow, first_out + delay, end + delay)
        else:
            hold_port(sim.network, sim.held, sim.tasks.tile[task], now, end + delay)
            _receive(sim, task, flow, first_out + delay, end + delay)
    if sim.flows.next[flow] != NOTHING:
        _unblock(sim, sim.flows.next[flow], end, NOTHING)
    _count(sim, source, SENT, flow, end)


@inlined
def _receive(sim: Simulation, task: int, flow: int, first_word: int, last_word: int) -> None:
    sim.at.end_cause[task] = flow
    if sim.at.first_word[task] == NOTHING:
        sim.at.first_word[task] = first_word
    if not sim.flows.completes[flow]:
        return
    sim.at.pending[task] -= 1
    if sim.tasks.leaves[task] == AT_ONCE:
        _count(sim, task, ARRIVED, flow, last_word)
    elif sim.at.pending[task] == 0:
        sim.tiles[sim.tasks.tile[task]].stream_end = last_word
        _leave(sim, task, first_word if sim.tasks.leaves[task] == AT_FIRST_WORD else last_word)


@inlined
def _queue(sim: Simulation, task: int, flow: int, first_word: int, last_word: int) -> None:
    is_first = sim.at.first_word[task] == NOTHING
    sim.at.first_word[task] = first_word if is_first else min(sim.at.first_word[task], first_word)
    if is_first or last_word >= _last_word(sim, task):
        sim.at.end_cause[task] = flow
    sim.at.pending[task] -= 1
    _take_in(sim, task)


@inlined
def _take_in(sim: Simulation, task: int) -> None:
    """Takes in a task's queued flows, once its tile has entered the step and all of them have started."""
    if sim.at.enter[task] != NOTHING and sim.at.pending[task] == 0:
        drained = max(sim.at.enter[task], sim.at.first_word[task]) + sim.tasks.cycles[task]
        _count(sim, task, ARRIVED, sim.at.end_cause[task], max(drained, _last_word(sim, task)))


@inlined
def _last_word(sim: Simulation, task: int) -> Any:
    flow = sim.at.end_cause[task]
    return sim.flow_at.end[flow] + latency(sim.network, sim.tasks.tile[sim.flows.task[flow]], sim.tasks.tile[task])
