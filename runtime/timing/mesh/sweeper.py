"""Sweeps one position of a run after another, and logs what the walk back along the critical path will need."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.tokens import Wait
from tilewright.low.program import Call, Copy, Exchange, RelayExchange, Step, TileProgram
from tilewright.runtime.timing.charges import Charges, Totals
from tilewright.runtime.timing.mesh import sweep
from tilewright.runtime.timing.mesh.calls import Charged, FixedCalls, TurningCalls
from tilewright.runtime.timing.mesh.engine import AT_FIRST_WORD, AT_ONCE
from tilewright.runtime.timing.mesh.flows import FixedFlows, RelayFlows, received_bytes
from tilewright.runtime.timing.mesh.routes import blank_route, nothing_held
from tilewright.runtime.timing.mesh.sweep import (
    BY_HEAP,
    BY_SENDER,
    DUE,
    GIVEN,
    IN_ORDER,
    SENT_UNTIL,
    STREAM_END,
    Ledger,
    PassFlows,
    Posting,
    State,
    Times,
)
from tilewright.runtime.timing.mesh.timeline import Moment, Timeline, is_even
from tilewright.runtime.timing.spans import COMPUTE, SEND, TRANSFER, WAIT, Recorder
from tilewright.runtime.timing.tallies import Counting, blank_tally, record

NO_TIMES = np.zeros(0, np.int64)
ENTRY_BYTES = 600  # of a log entry's Python objects
MANY_FLOWS = 10_000
MOST_FAILURES = 3
FEW_FLOWS = 4  # a relay with so many tiles for each flow goes by the heap, which then costs next to nothing
_UNUSED = blank_tally(0)


class OutOfOrder(Exception):
    """The flows of a step must go by the heap."""


class Overtaken(Exception):
    """At this position, a flow could have gone before one of an earlier step."""


class Flight(NamedTuple):
    """A token's waits wait for the end of each flow, and the arrival on each row. Each is None once waited for."""

    routes: PassFlows
    ends: Ints | None
    arrivals: Ints | None


@dataclass
class Progress:
    """The rest of a run depends only on this. `floor` and `horizon` are the event engine's `Past`."""

    position: int
    state: State
    flights: dict[str, Flight] = field(default_factory=dict)
    floor: Ints = field(default_factory=NO_TIMES.copy)
    horizon: int = 0


class Entry(NamedTuple):
    """`waited` has a bit for each row, unless none did. `entered` and a flow's end are kept only for streams."""

    waited: Array | None
    entered: Ints | None
    charged: Charged | None = None
    times: Times | None = None

    @property
    def bytes(self) -> int:
        waited, entered, charged, times = self
        own = (0 if waited is None else waited.nbytes) + (0 if entered is None else entered.nbytes)
        own += 2 * times.start.nbytes + times.end.nbytes + times.cause.nbytes if times else 0
        return ENTRY_BYTES + own + (charged.fresh_bytes if charged else 0)


class Tallies:
    """A pass counts `weight` times, of which the last lies `shift` later. A replay has no weight."""

    def __init__(self, program: TileProgram, weight: int = 1) -> None:
        self.weight, self.shift = weight, 0
        self.recorder, self.words = Recorder(program), np.zeros(4 * program.machine.tile_count, np.int64)
        self.flops, self.bytes = Counter[int](), Counter[int]()
        self._merged: dict[Step, tuple[Ints, list[Ints]]] = {}

    def open(self, step: Step, number: int, tiles: Ints) -> Ledger:
        if not self.weight:
            tables = [_UNUSED] * 3
        elif number < self.recorder.detailed_passes:
            tables = _blank(tiles)
        else:
            tables = (self._merged.get(step) or self._merged.setdefault(step, (tiles, _blank(tiles))))[1]
        return Ledger(Counting(number, self.weight, self.shift), tables[0], tables[1], tables[2], self.words)

    def close(self, step: Step, ledger: Ledger, tiles: Ints, flops: int = 0, received: int = 0) -> None:
        self.flops[step.label.number] += flops * self.weight
        self.bytes[step.label.number] += received * self.weight
        if self.weight and ledger.counting.number < self.recorder.detailed_passes:
            self._record(step, tiles, [ledger.waits, ledger.own, ledger.sends])

    def settle(self) -> None:
        """Records the tallies of steps that will not run again, which then take far less memory."""
        while self._merged:
            step = next(iter(self._merged))
            self._record(step, *self._merged.pop(step))

    def _record(self, step: Step, tiles: Ints, tables: list[Ints]) -> None:
        for kind in (WAIT, COMPUTE) if isinstance(step, Call | Copy) else (WAIT, TRANSFER, SEND):
            record(self.recorder, step.label.number, kind, tiles, tables.pop(0))


def _blank(tiles: Ints) -> list[Ints]:
    return [blank_tally(len(tiles)) for _ in range(3)]


class Sweeper:
    def __init__(self, timeline: Timeline, charges: Charges) -> None:
        self.timeline, self.machine = timeline, timeline.program.machine
        self.charges = copy.copy(charges)  # whose totals are not the run's: a pass may be priced twice, or never
        self.charges.totals = defaultdict(Totals)
        self.by_heap: set[Step] = set()
        self._calls: dict[Step, FixedCalls | TurningCalls] = {}
        self._flows: dict[Step, FixedFlows | RelayFlows] = {}
        words, began = (np.empty(shape, np.int64) for shape in ((self.machine.tile_count, 3), self.machine.tile_count))
        self._scratch = sweep.Scratch(words, began, blank_route(timeline.network))

    def first_cursor(self) -> Progress:
        tiles, timeline = self.machine.tile_count, self.timeline
        streams = AT_FIRST_WORD in timeline.leaves.values() or any(map(_is_stream, timeline.leaves))
        times = np.zeros(((STREAM_END if streams else SENT_UNTIL) + 1, tiles), np.int64)
        return Progress(0, State(times, nothing_held(timeline.network), np.zeros(tiles, bool), streams))

    def calls(self, step: Step) -> FixedCalls | TurningCalls:
        assert isinstance(step, Call | Copy)
        if step not in self._calls:
            if isinstance(step, Call) and not is_even(step):
                self._calls[step] = TurningCalls(step, self.machine, self.charges)
            else:
                self._calls[step] = FixedCalls(step.at(defaultdict(int)) or step, self.charges)
        return self._calls[step]

    def flows(self, step: Exchange | RelayExchange) -> FixedFlows | RelayFlows:
        if step not in self._flows:
            is_fixed = isinstance(step, Exchange)
            self._flows[step] = (FixedFlows if is_fixed else RelayFlows)(step, self.machine)  # type: ignore[arg-type]
        return self._flows[step]

    def forget_tables(self) -> None:
        self._calls.clear()
        self._flows.clear()

    def step(
        self, cursor: Progress, moment: Moment, tallies: Tallies, starts: Callable[[PassFlows], Ints] | None = None
    ) -> Entry | None:
        """The event engine may have found the `starts` of the flows."""
        cursor.position = moment.position + 1
        if isinstance(step := moment.step, Wait):
            self._wait(cursor, step)
            return None
        if isinstance(step, Exchange | RelayExchange):
            return self._exchange(cursor, step, moment, tallies, starts)
        if not (charged := self.calls(step).at(moment.passes, moment.number)):
            return None
        tiles = charged.calls.tiles
        ledger, waited = tallies.open(step, moment.number, tiles), np.zeros(len(tiles), bool)
        stretched = sweep.call(cursor.state, charged.calls, ledger, waited)
        tallies.close(step, ledger, tiles, flops=charged.flops)
        is_logged = cursor.state.has_streams and (stretched or charged.calls.streamed)
        return Entry(_packed(waited), cursor.state.tiles[DUE, tiles] if is_logged else None, charged)

    def _wait(self, cursor: Progress, wait: Wait) -> None:
        if not (flight := cursor.flights.pop(wait.token, None)):
            return
        routes, ends, arrivals = flight
        if wait.until == "sent" and ends is not None:
            sweep.wait_for_sends(cursor.state, routes, ends)
            ends = None
        elif wait.until != "sent" and arrivals is not None:
            sweep.wait_for_arrivals(cursor.state, routes.tiles, arrivals)
            arrivals = None
        if ends is not None or arrivals is not None:
            cursor.flights[wait.token] = Flight(routes, ends, arrivals)

    def _exchange(
        self,
        cursor: Progress,
        step: Exchange | RelayExchange,
        moment: Moment,
        tallies: Tallies,
        starts: Callable[[PassFlows], Ints] | None,
    ) -> Entry | None:
        flows, network, leaves = self.flows(step), self.timeline.network, self.timeline.leaves[step]
        routes = flows.routes(moment.passes)
        if not (count := len(routes.flows)):
            return None
        tiles, rows = routes.tiles, len(routes.tiles)
        order = GIVEN if starts else self._order(step, count, rows)
        posting = Posting(leaves, network.reroute * step.switched, _is_stream(step), order)
        start = starts(routes) if starts else np.empty(count, np.int64)
        times = Times(np.empty(count, np.int64), start, np.empty(count, np.int64), np.empty(count, np.int32))
        ledger, waited = tallies.open(step, moment.number, tiles), np.zeros(rows, bool)
        arrivals = np.empty(rows if leaves >= AT_ONCE else 0, np.int64)
        tables = (routes, flows.amounts(routes), posting, times, ledger, waited, arrivals, self._scratch)
        if not sweep.exchange(network, cursor.state, *tables):
            raise Overtaken(moment.position) if order == BY_HEAP else OutOfOrder(step)
        tallies.close(step, ledger, tiles, received=received_bytes(routes.flows))
        cursor.flights[step.token] = Flight(routes, times.end, arrivals if len(arrivals) else None)
        if posting.stream:
            return Entry(_packed(waited), cursor.state.tiles[DUE, tiles], None, times)
        return Entry(_packed(waited), None, None, Times(times.ready, start, NO_TIMES, times.cause))

    def _order(self, step: Exchange | RelayExchange, flows: int, rows: int) -> int:
        """The table's order is tried where a heap would be slow. Each failure costs a new start of the run."""
        if step in self.by_heap:
            return BY_HEAP
        if isinstance(step, Exchange):
            return BY_SENDER if flows >= MANY_FLOWS and len(self.by_heap) < MOST_FAILURES else BY_HEAP
        is_fixed = all(leg.pattern.is_fixed for leg in step.legs)  # and so is likely to be swept only a few times
        return BY_HEAP if step.legs[1:] and (is_fixed or flows * FEW_FLOWS <= rows) else IN_ORDER


def _is_stream(step: Step) -> bool:
    return isinstance(step, Exchange) and step.stream


def _packed(marks: Array) -> Array | None:
    return np.packbits(marks) if np.count_nonzero(marks) else None
