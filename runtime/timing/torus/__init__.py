"""Time on two one-way tori. docs/architecture.md has the rules.

Starting a transfer costs a tile nothing, since other cores move its data. So a transfer's times are settled as it
starts, and a `Wait` only looks them up.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import Start, Wait
from tilewright.low.messages import Messages, bank_bytes, flow_starts
from tilewright.low.program import DramExchange, Exchange, Step, TileProgram
from tilewright.machine.fabrics.protocol import BankAccess
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.machine.fabrics.torus import TorusFabric
from tilewright.machine.fabrics.torus_networks import Crossings, Networks, networks_of
from tilewright.machine.fields import BASES
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.charges import Charges, Work, refuse_deadlock, tracked_execution
from tilewright.runtime.timing.spans import COMPUTE, TRANSFER, WAIT, Columns, Recorder, Segment, Timing
from tilewright.runtime.timing.torus.queues import passed

NOTHING = -1
_HEADINGS = (("east", "south"), ("west", "north"))  # by network: along a row, and along a column


class Batch(NamedTuple):
    """Flows that may start together. Each is set off by its row of `starters`, and fills that of `receivers`.

    The first starter sends it or asks for it, and the others signal that they are ready. One that `forwards` also waits
    for what the batch before it brings to its sender. A write to a bank has its sender for a receiver.
    """

    crossings: Crossings
    starters: Ints
    receivers: Ints
    forwards: bool = False
    fills: bool = True


def batches_of(networks: Networks, access: BankAccess) -> Iterator[Batch]:
    (first, *second), shard = networks.access(access)
    own = access.tiles[shard, :1]
    yield Batch(first, own, own, fills=not access.writes)
    yield from (Batch(crossings, access.tiles, access.tiles[:, 1:], forwards=True) for crossings in second)


@once_per_table
def _batch(networks: Networks, messages: Messages, network: int) -> Batch:
    sends, first = messages.sends, flow_starts(messages.sends)
    senders, receivers = sends.sender[first], messages.receivers[sends.audience[first]]
    size, count = (np.add.reduceat(amount, first) for amount in (sends.size * sends.count, sends.count))
    return Batch(
        networks.writes(senders, receivers, size, count, network), np.column_stack([senders, receivers]), receivers
    )


class _Awaited(NamedTuple):
    """By tile: when its part is done, the tile that set the last flow off, and the cycles for which that was served."""

    done: Ints
    cause: Ints
    busy: Ints


@dataclass
class _Flight:
    """`began` and `history` are each tile's clock and latest event as it started the transfer."""

    step: Step
    execution: int
    began: Ints
    history: Ints
    arrived: _Awaited
    sent: _Awaited
    received: Ints


class Queues:
    def __init__(self, networks: Networks) -> None:
        self.networks = networks
        self._free = np.zeros(networks.count, np.int64)

    def run(self, batches: list[Batch], clock: Ints) -> tuple[_Awaited, _Awaited]:
        """What waiting for `arrived` and for `sent` then means."""
        arrived, sent = (_Awaited(*np.zeros((3, len(clock)), np.int64)) for _ in range(2))
        before = arrived
        for (resources, cycles, signal, arrival, reply, _), starters, receivers, forwards, _ in batches:
            times = clock[starters] + signal[:, None] * (np.arange(starters.shape[1]) > 0)
            ready, cause = times.max(axis=1), starters[np.arange(len(starters)), times.argmax(axis=1)]
            busy = cycles.max(axis=1)
            served = busy
            if forwards:
                is_later = before.done[starters[:, 0]] > ready
                ready, cause = np.maximum(ready, before.done[starters[:, 0]]), np.where(is_later, starters[:, 0], cause)
                served = busy + is_later * before.busy[starters[:, 0]]
            ends = passed(self._free, resources, cycles, ready)
            before = _Awaited(*np.zeros((3, len(clock)), np.int64))
            for awaited in (arrived, before):
                _note(awaited, receivers, ends + arrival, cause, served + arrival)
            _note(sent, starters[:, :1], ends + reply, cause, served + reply)
        return arrived, sent


def _note(awaited: _Awaited, tiles: Ints, done: Ints, cause: Ints, busy: Ints) -> None:
    """Keeps each tile's latest flow."""
    np.maximum.at(awaited.done, tiles, done[:, None])
    flow, member = np.nonzero(awaited.done[tiles] == done[:, None])
    awaited.cause[tiles[flow, member]], awaited.busy[tiles[flow, member]] = cause[flow], busy[flow]


class _Plan(NamedTuple):
    """Of one pattern of a transfer: its batches, and what they add to the totals."""

    batches: list[Batch]
    received: Ints
    by_resource: Ints
    words: Ints


def time_program(program: TileProgram, charges: Charges) -> Timing:
    return _Run(program, charges).timing()


class _Run:
    def __init__(self, program: TileProgram, charges: Charges) -> None:
        machine = program.machine
        assert isinstance(machine.fabric, TorusFabric)
        self._program, self._charges, self._recorder = program, charges, Recorder(program)
        self._networks = networks_of(machine.fabric, machine.grid, machine.dram)
        self._queues, self._basis = Queues(self._networks), BASES.index(machine.fabric.basis)
        self._clock, self._latest = np.zeros(machine.tile_count, np.int64), np.full(machine.tile_count, NOTHING)
        self._flights: dict[str, _Flight] = {}
        self._plans: dict[tuple[int, ...], tuple[object, _Plan]] = {}
        self._uses: dict[int, Counter[tuple[int, ...]]] = {}
        self._events: list[Ints] = []  # `[the fields of a segment and then the event before it, event]`
        self._count = 0

    def timing(self) -> Timing:
        executions = Counter[Step]()
        for step, passes in tracked_execution(self._program):
            if isinstance(step, Wait):
                self._wait(step)
                continue
            execution = executions[step]
            executions[step] += 1
            if isinstance(step, DramExchange):
                self._page(step, execution, step.accesses(passes))
            elif isinstance(now := step.at(passes), Exchange):
                self._exchange(step, execution, now)
            elif now:
                self._work(step, execution, self._charges.work(now, execution))
            elif isinstance(step, Start):
                self._flights.pop(step.token, None)
        path = spans.path_columns(self._critical_path())
        return Timing(int(self._clock.max()), self._recorder.columns(), path, self._links(), self._charges.totals)

    def _work(self, step: Step, execution: int, work: Work) -> None:
        began = self._clock[work.tiles]
        self._recorder.add(step, execution, COMPUTE, work.tiles, began, began + work.cycles, work.size)
        self._advance(step, COMPUTE, work.tiles, began, began + work.cycles, 0, work.basis, self._latest[work.tiles])

    def _page(self, step: DramExchange, execution: int, accesses: tuple[BankAccess, ...]) -> None:
        self._charges.totals[step.label.number].count_banks(bank_bytes(accesses))
        batches = (batch for access in accesses for batch in batches_of(self._networks, access))
        self._start(step, step.token, execution, [accesses], batches)

    def _exchange(self, step: Step, execution: int, now: Exchange) -> None:
        refuse_deadlock(step.label, now.parts)
        batches = (_batch(self._networks, part.messages, part.network) for part in now.parts)
        self._start(step, now.token, execution, now.parts, batches)

    def _start(
        self, step: Step, token: str, execution: int, sources: Sequence[object], batches: Iterator[Batch]
    ) -> None:
        if (key := tuple(map(id, sources))) not in self._plans:
            self._plans[key] = sources, self._planned([batch for batch in batches if len(batch.starters)])
        plan = self._plans[key][1]
        self._uses.setdefault(step.label.number, Counter())[key] += 1
        awaited = self._queues.run(plan.batches, self._clock)
        self._flights[token] = _Flight(
            step, execution, self._clock.copy(), self._latest.copy(), *awaited, plan.received
        )

    def _planned(self, batches: list[Batch]) -> _Plan:
        received, (by_resource, words) = np.zeros_like(self._clock), np.zeros((2, self._networks.count), np.int64)
        for crossings, _, receivers, _, fills in batches:
            np.add.at(received, receivers, crossings.bytes[:, None] * fills)
            by_resource += self._networks.load(crossings).by_resource
            carried = (crossings.cycles > 0) * (crossings.bytes[:, None] // WORD)
            words += sum_by(crossings.resources.ravel(), carried.ravel(), len(words))
        return _Plan(batches, received, by_resource, words)

    def _wait(self, wait: Wait) -> None:
        if (flight := self._flights.get(wait.token)) is None:
            return
        done, cause, busy = flight.sent if wait.until == "sent" else flight.arrived
        if not len(tiles := np.flatnonzero(done > self._clock)):
            return
        now, end, cause = self._clock[tiles], done[tiles], cause[tiles]
        began, add = flight.began[cause], partial(self._recorder.add, flight.step, flight.execution)
        # Until the last tile has come to the transfer, this one only waits.
        moving = np.maximum(now, began)
        stalled = np.maximum(end - began - busy[tiles], 0)
        add(WAIT, tiles, now, moving)
        add(
            TRANSFER,
            tiles,
            moving,
            end,
            flight.received[tiles] * (wait.until != "sent"),
            np.minimum(stalled, end - moving),
        )
        self._advance(flight.step, TRANSFER, tiles, began, end, stalled, self._basis, flight.history[cause])

    def _advance(self, step: Step, kind: int, tiles: Ints, start: Ints, end: Ints, *rest: Ints | int) -> None:
        events = np.empty((len(Segment._fields) + 1, len(tiles)), np.int64)
        for row, values in enumerate((step.label.number, tiles, kind, start, end, *rest)):
            events[row] = values
        self._events.append(events)
        self._clock[tiles], self._latest[tiles] = end, np.arange(self._count, self._count + len(tiles))
        self._count += len(tiles)

    def _critical_path(self) -> list[Segment]:
        path, event, first = [], int(self._latest[self._clock.argmax()]), self._count
        for events in reversed(self._events):
            first -= events.shape[1]
            if event >= first:
                *segment, event = events[:, event - first].tolist()
                path.append(Segment(*segment))
        return path[::-1]

    def _links(self) -> Columns:
        """Those that leave the routers of tiles. It also finishes the totals."""
        networks, words = self._networks, np.zeros(self._networks.count, np.int64)
        for number, uses in self._uses.items():
            plans, totals = [(self._plans[key][1], count) for key, count in uses.items()], self._charges.totals[number]
            totals.bytes = sum(int(plan.received.sum()) * count for plan, count in plans)
            totals.link_cycles = sum(
                int(plan.by_resource[: networks.first_bank].max()) * count for plan, count in plans
            )
            words += sum(plan.words * count for plan, count in plans)
        table = np.zeros((networks.tiles, len(DIRECTIONS)), np.int64)
        for network, headings in enumerate(_HEADINGS):
            for along_column, heading in enumerate(headings):
                table[:, DIRECTIONS.index(heading)] = words[networks.link(network, along_column)]
        return dict(zip(spans.LINK_COLUMNS, (*np.nonzero(table), table[table > 0]), strict=True))
