"""The critical path of a swept run: back from the last task through the log, always to whatever was waited for."""

from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.errors import InvalidProgram
from tilewright.base.jit import jit
from tilewright.base.tokens import Start, Wait
from tilewright.low.program import Call, Copy, Exchange, Launch, LinkExchange, RelayExchange
from tilewright.machine.fields import BASES
from tilewright.runtime.relays import COUNT, DURATION, FIRST, SENDER, STRIDE
from tilewright.runtime.timing.mesh.engine import AT_ONCE, QUEUED
from tilewright.runtime.timing.mesh.history import History
from tilewright.runtime.timing.mesh.routes import NOTHING, Network, latency
from tilewright.runtime.timing.mesh.sweep import PassFlows
from tilewright.runtime.timing.mesh.sweeper import Entry, Sweeper
from tilewright.runtime.timing.mesh.timeline import Moment
from tilewright.runtime.timing.path import Walk
from tilewright.runtime.timing.spans import COMPUTE, Columns

REMEMBERED = 8  # rows, with their flows


class _Share(NamedTuple):
    """A share is one row's part in one pass of an exchange, whose logged times are `shift` early."""

    position: int
    step: Exchange | RelayExchange
    entry: Entry
    shift: int
    routes: PassFlows
    row: int
    sends: Ints
    receives: Ints
    latencies: Ints


class Backtrack:
    """Walks back through the log. It stands on a tile, whose tasks before a position are yet to be gone through."""

    def __init__(self, sweeper: Sweeper, history: History, tile: int, now: int) -> None:
        self._sweeper, self._history, self._timeline = sweeper, history, sweeper.timeline
        self._position, self._tile = sweeper.timeline.length, tile
        self._walk = Walk(now, BASES.index(sweeper.timeline.fabric.basis))
        self._sorted: dict[int, tuple[Array, Array]] = {}
        self._known: dict[object, tuple[PassFlows, Ints, Ints, Ints]] = {}

    def path(self, ends_waiting: bool) -> Columns:
        waited = ends_waiting
        while self._walk.now > 0 and self._position > 0:
            waited = self._through(*self._awaited()) if waited else self._task_before()
        return self._walk.path()

    def _task_before(self) -> bool:
        """Goes back one position. Says whether the walk then stands at the end of a wait."""
        self._position -= 1
        moment = self._timeline.at(self._position)
        if isinstance(step := moment.step, Wait):
            return False
        if isinstance(step, Call | Copy):
            return self._call(step)
        if not (share := self._share(moment, self._tile)):
            return False
        if len(share.receives) and self._timeline.leaves[step] < AT_ONCE:
            return self._through(share, self._last_to_arrive(share)[1])
        return self._waited(share.entry, share.row, share.shift)

    def _call(self, step: Call | Copy) -> bool:
        if (row := self._row(self._sweeper.calls(step).tiles, self._tile)) is None:
            return False
        entry, shift = self._history.entry(self._position)
        if not entry or not entry.charged or (cycles := entry.charged.cycles_of(row)) is None:
            return False
        enter, basis = (
            self._walk.now - cycles if entry.entered is None else entry.entered[row] + shift,
            entry.charged.basis,
        )
        self._walk.back_to(
            int(enter), step.label.number, self._tile, COMPUTE, basis if isinstance(basis, int) else basis[row]
        )
        return self._waited(entry, row, shift)

    def _waited(self, entry: Entry, row: int, shift: int) -> bool:
        if entry.waited is None or not entry.waited[row >> 3] >> 7 - row % 8 & 1:
            return False
        return entry.entered is None or bool(self._walk.now <= entry.entered[row] + shift)

    def _through(self, share: _Share, flow: int) -> bool:
        """Goes back to the entry into the task that set a flow off."""
        while True:
            times, routes, number = share.entry.times, share.routes, share.step.label.number
            assert times
            sender = int(routes.flows[flow, SENDER])
            self._position, self._tile = share.position, int(routes.tiles[sender])
            ready, start = int(times.ready[flow]) + share.shift, int(times.start[flow]) + share.shift
            self._walk.through_flow(number, self._tile, ready, start)
            if (cause := int(times.cause[flow])) != NOTHING:
                self._tile = int(routes.tiles[cause])
                return self._waited(share.entry, cause, share.shift)
            sends = self._flows_of(routes, sender)[0]
            ahead, position = sends[sends < flow], share.position
            while not len(ahead):
                position -= 1
                if earlier := self._share(self._timeline.at(position), self._tile):
                    share, ahead = earlier, earlier.sends
            flow = int(ahead[-1])

    def _awaited(self) -> tuple[_Share, int]:
        """Finds the flow at whose end the tile's wait was over."""
        wanted, queued, is_between_tasks = set[tuple[str, bool]](), None, True
        for position in reversed(range(self._position)):
            if not (wanted or is_between_tasks):
                break
            moment = self._timeline.at(position)
            if isinstance(step := moment.step, Wait):
                if is_between_tasks:
                    wanted.add((step.token, step.until == "sent"))
                continue
            if not isinstance(step, Start):
                assert not isinstance(
                    step, Launch | LinkExchange
                )  # a mesh has no runtime, and links are exchanges here
                is_between_tasks = is_between_tasks and not self._calls_here(step, position)
                continue
            sides = [sent for sent in (False, True) if (step.token, sent) in wanted]
            wanted -= {(step.token, sent) for sent in sides}
            if not (sides or is_between_tasks) or not (share := self._share(moment, self._tile)):
                continue
            is_between_tasks = False
            if False in sides and len(share.receives):
                time, flow = self._last_to_arrive(share)
                if time == self._walk.now:
                    return share, flow
                if self._timeline.leaves[step] == QUEUED:  # its tile may have taken the words in later
                    queued = queued or (share, flow)
            if True in sides and len(share.sends) and self._end(share, share.sends[-1]) == self._walk.now:
                return share, int(share.sends[-1])
        if not queued:
            raise InvalidProgram(f"tile {self._tile} waited until cycle {self._walk.now} for no transfer")
        return queued

    def _calls_here(self, step: Call | Copy, position: int) -> bool:
        if (row := self._row(self._sweeper.calls(step).tiles, self._tile)) is None:
            return False
        entry, _ = self._history.entry(position)
        return bool(entry and entry.charged and entry.charged.cycles_of(row) is not None)

    def _end(self, share: _Share, flow: int) -> int:
        times = share.entry.times
        assert times
        if len(times.end):
            return int(times.end[flow]) + share.shift
        setup = self._timeline.network.reroute * share.step.switched
        return int(times.start[flow] + share.routes.flows[flow, DURATION]) + setup + share.shift

    def _last_to_arrive(self, share: _Share) -> tuple[int, int]:
        """Gives the time of a row's last word, and the flow that brought it."""
        flows = zip(share.receives.tolist(), share.latencies.tolist(), strict=True)
        return max((self._end(share, flow) + delay, flow) for flow, delay in flows)

    def _share(self, moment: Moment, tile: int) -> _Share | None:
        if not isinstance(step := moment.step, Exchange | RelayExchange):
            return None
        flows = self._sweeper.flows(step)
        if (row := self._row(flows.tiles, tile)) is None:
            return None
        sends, receives, latencies = self._flows_of(routes := flows.routes(moment.passes), row)
        if not (len(sends) or len(receives)):
            return None
        entry, shift = self._history.entry(moment.position)
        assert entry
        return _Share(moment.position, step, entry, shift, routes, row, sends, receives, latencies)

    def _flows_of(self, routes: PassFlows, row: int) -> tuple[Ints, Ints, Ints]:
        if (key := (id(routes), row)) not in self._known:
            if len(self._known) > REMEMBERED:
                self._known.clear()
            self._known[key] = (routes, *_flows_of(self._timeline.network, routes, row))
        return self._known[key][1:]

    def _row(self, tiles: Ints, tile: int) -> int | None:
        if id(tiles) not in self._sorted:  # which the sweeper keeps alive
            order = np.argsort(tiles, kind="stable").astype(np.int32)
            self._sorted[id(tiles)] = tiles[order].astype(np.int32), order
        ordered, order = self._sorted[id(tiles)]
        place = ordered.searchsorted(np.int32(tile))
        return int(order[place]) if place < len(order) and ordered[place] == tile else None


@jit
def _flows_of(network: Network, routes: PassFlows, row: int) -> tuple[Ints, Ints, Ints]:
    """Gives the flows that a row sends, those that it receives, and the latencies of the latter."""
    flows, members = routes.flows, routes.members
    sends, receives = [0][:0], [0][:0]  # Numba needs to see what a list holds
    for flow in range(len(flows)):
        if flows[flow, SENDER] == row:
            sends.append(flow)
        first, count, stride = flows[flow, FIRST], flows[flow, COUNT], flows[flow, STRIDE]
        if routes.straight and count > 1:
            if first <= row < first + count * stride and (row - first) % stride == 0:
                receives.append(flow)
            continue
        for index in range(count):
            if members[first + index * stride] == row:
                receives.append(flow)
    latencies = [latency(network, routes.tiles[flows[flow, SENDER]], routes.tiles[row]) for flow in receives]
    return np.array(sends), np.array(receives), np.array(latencies)
