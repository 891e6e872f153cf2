"""Lays out exchanges, and a stretch of a run, as the event engine's flat tables. Only here are loops written out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, distinct, distinct_rows, starts_of, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.errors import InvalidProgram
from tilewright.base.tokens import Wait
from tilewright.low.program import Call, Copy, Exchange, Step
from tilewright.machine.description import Machine
from tilewright.runtime.timing.charges import Charges, flows_of
from tilewright.runtime.timing.mesh.engine import ARRIVED, AT_ONCE, CALL, SENT, FlowTable, Tasks
from tilewright.runtime.timing.mesh.routes import NOTHING
from tilewright.runtime.timing.mesh.timeline import Moment, Timeline

MAX_COUNTERS = 16
REMEMBERED_EXCHANGES = 512

# The columns that hold numbers of tasks, audiences or flows, by the column that counts those.
_NUMBERED = {"task": "tile", "member_task": "tile", "audience": "members", "joined": "members", "inbound_flow": "task"}
_BOUNDS = ("sends", "joins", "members", "inbound")  # gathered as counts
_TYPES = {
    **dict.fromkeys(("streamed", "switched", "completes"), np.dtype(bool)),
    **dict.fromkeys(("leaves", "counter"), np.dtype(np.uint8)),
    **dict.fromkeys(("cycles", "launch", "duration", "words", "due"), np.dtype(np.int64)),
    "awaits": np.dtype(np.uint16),
}
Id = np.int32  # halves the tables


class Amounts(NamedTuple):
    """These are the cycles and the bytes that each task takes in, and that it puts out."""

    receiving: Ints
    received: Ints
    sending: Ints
    sent: Ints


class ExchangeRows(NamedTuple):
    """`first_flows` and `last_flows` are those of the `senders`."""

    tiles: Ints
    columns: dict[str, Array]
    amounts: Amounts
    senders: Ints
    receivers: Ints
    first_flows: Ints
    last_flows: Ints


def exchange_rows(step: Exchange, machine: Machine) -> ExchangeRows:
    sent = [flows_of(part.messages, machine.fabric) for part in step.parts]
    reached = [
        distinct(np.append(part.receives.audience, flows.audience))
        for part, flows in zip(step.parts, sent, strict=True)
    ]
    audiences = [part.receivers[rows] for part, rows in zip(step.parts, reached, strict=True)]
    takes_part = np.zeros(machine.tile_count, bool)
    for tiles in (*(flows.sender for flows in sent), *audiences):
        takes_part[tiles] = True
    tiles, first, tables = np.flatnonzero(takes_part), 0, []
    for part, flows, rows, members in zip(step.parts, sent, reached, audiences, strict=True):
        expected = np.bincount(np.searchsorted(rows, part.receives.audience), minlength=len(rows))
        audience, sizes = first + np.searchsorted(rows, flows.audience), np.full(len(rows), members.shape[1])
        completes = matched(flows[:3], part.receives)
        tables.append((flows.sender, audience, flows.cycles, flows.bytes, completes, sizes, expected, members.ravel()))
        first += len(rows)
    sender, audience, cycles, size, completes, sizes, expected, members = map(np.concatenate, zip(*tables, strict=True))
    task, member_task, count = np.searchsorted(tiles, sender), np.searchsorted(tiles, members), len(tiles)
    member_of, order = np.repeat(np.arange(first), sizes), np.argsort(task, kind="stable")

    def by_receiver(by_audience: Ints) -> Ints:
        return sum_by(member_task, by_audience[member_of], count)

    numbers = {
        "receives": by_receiver(expected),
        "sends": np.bincount(task, minlength=count),
        "joins": np.bincount(member_task, minlength=count),
        "joined": member_of[np.argsort(member_task, kind="stable")],
        "task": task[order],
        "audience": audience[order],
        "members": sizes,
        "member_task": member_task,
        "inbound": np.bincount(audience, minlength=first),
        "inbound_flow": np.argsort(audience[order], kind="stable"),
    }
    columns: dict[str, Array] = {name: column.astype(Id) for name, column in numbers.items()}
    columns |= {"duration": cycles[order], "words": size[order] // WORD, "completes": completes[order]}
    columns["switched"] = np.broadcast_to(step.switched, len(task))
    amounts = [by_receiver(sum_by(audience, amount, first)) for amount in (cycles, size)]
    amounts += [sum_by(task, amount, count) for amount in (cycles, size)]
    narrow = Amounts(*(amount.astype(np.min_scalar_type(-amount.max() - 1)) for amount in amounts))
    columns["cycles"] = narrow.receiving
    sends, receivers = numbers["sends"][numbers["sends"] > 0], tiles[numbers["receives"] > 0]
    return ExchangeRows(
        tiles, columns, narrow, tiles[numbers["sends"] > 0], receivers, starts_of(sends), sends.cumsum() - 1
    )


def matched(rows: tuple[Ints, ...], others: tuple[Ints, ...]) -> Array:
    """Marks which (sender, audience, bytes) rows have an equal among the others."""
    if all(map(np.array_equal, rows, others)):
        return np.ones(len(rows[0]), bool)
    kinds = distinct_rows(np.concatenate([np.column_stack(rows), np.column_stack(others)]))[1]
    return np.isin(kinds[: len(rows[0])], kinds[len(rows[0]) :])


class Execution(NamedTuple):
    """An execution is one run of a step, whose `count` tasks are numbered from `first`."""

    step: Step
    number: int
    first: int
    count: int  # type: ignore[assignment]
    amounts: Amounts | None = None
    size: Ints | int = 0
    basis: Ints | int = 0


@dataclass
class _Token:
    """A token has the tiles that have yet to wait for each side of it, and the last flow of each that sends."""

    counter: int
    waiting: dict[int, Ints]
    last_flows: Ints


class EventTables:
    """A `Wait` makes no task. It sets a bit in the next task of each tile that has something to wait for.

    In a window of a run, `earlier` gives the times by tile at which a wait for an earlier transfer is over, if it
    is one. They become each task's `due`.
    """

    def __init__(
        self,
        timeline: Timeline,
        moments: Iterable[Moment],
        charges: Charges,
        earlier: Callable[[Wait], tuple[Ints, Ints] | None] | None = None,
    ) -> None:
        program = timeline.program
        self.executions: list[Execution] = []
        self.ahead: dict[int, int] = {}  # of flows that queue behind one of an earlier task
        self._rows_of = lru_cache(REMEMBERED_EXCHANGES)(lambda step: exchange_rows(step, program.machine))
        self._leaves = timeline.leaves
        self._columns: dict[str, list[Array]] = defaultdict(list)
        self._lengths = Counter[str]()
        # By tile: its latest task, and its latest flow unless it has waited for that.
        self._latest, self._unwaited = np.full((2, program.machine.tile_count), NOTHING, Id)
        self._awaits = np.zeros(program.machine.tile_count, np.uint16)
        self._tokens: dict[str, _Token] = {}
        self._due = np.zeros(program.machine.tile_count if earlier else 0, np.int64)
        self.first_flows: dict[int, int] = {}  # by position in the run
        for position, step, passes, number in moments:
            self.first_flows[position] = self._lengths["task"]
            if isinstance(step, Wait):
                if earlier and (over := earlier(step)):
                    np.maximum.at(self._due, *over)
                else:
                    self._wait(step)
            elif isinstance(now := step.at(passes), Exchange):
                self._exchange(step, now, number, charges)
            elif isinstance(now, Call | Copy):
                self._call(step, now, number, charges)
        self._last_waits()
        self._assemble()

    def _wait(self, wait: Wait) -> None:
        side = SENT if wait.until == "sent" else ARRIVED
        if (token := self._tokens.get(wait.token)) and side in token.waiting:
            tiles = token.waiting.pop(side)
            self._awaits[tiles] |= 1 << token.counter + side
            if side == SENT:
                self._unwaited[tiles[self._unwaited[tiles] == token.last_flows]] = NOTHING
            if not token.waiting:
                del self._tokens[wait.token]

    def _last_waits(self) -> None:
        """A tile that ends by waiting for an arrival needs a task to wait in. A send ends before its arrival."""
        arrivals = sum(1 << counter + ARRIVED for counter in range(0, MAX_COUNTERS, 2))
        if len(tiles := np.flatnonzero(self._awaits & arrivals)):
            step, number, *_ = self.executions[-1]
            self._add(Execution(step, number, self._lengths["tile"], len(tiles)), tiles, {})

    def _call(self, step: Step, now: Call | Copy, number: int, charges: Charges) -> None:
        work, streamed = charges.work(now, number), isinstance(now, Call) and now.kernel.streamed
        execution = Execution(step, number, self._lengths["tile"], len(work.tiles), None, work.size, work.basis)
        self._add(execution, work.tiles, {"cycles": work.cycles, "launch": work.launch}, streamed=streamed)

    def _exchange(self, step: Step, now: Exchange, number: int, charges: Charges) -> None:
        rows, leaves = self._rows_of(now), self._leaves[step]
        charges.count_traffic(now)
        used = {token.counter for token in self._tokens.values()}
        if (counter := next(free for free in count(0, 2) if free not in used)) >= MAX_COUNTERS:
            raise InvalidProgram(f"more than {MAX_COUNTERS // 2} tokens are in flight at once")
        first_flows, last_flows = (flows + self._lengths["task"] for flows in (rows.first_flows, rows.last_flows))
        if len(queued := np.flatnonzero(self._unwaited[rows.senders] != NOTHING)):
            self.ahead |= zip(first_flows[queued].tolist(), self._unwaited[rows.senders[queued]].tolist(), strict=True)
        self._unwaited[rows.senders] = last_flows
        waiting = {SENT: rows.senders, ARRIVED: rows.receivers} if leaves >= AT_ONCE else {SENT: rows.senders}
        self._tokens[now.token] = _Token(counter, waiting, last_flows)
        execution = Execution(step, number, self._lengths["tile"], len(rows.tiles), rows.amounts)
        self._add(execution, rows.tiles, rows.columns, leaves=leaves, counter=counter, streamed=now.stream)

    def _add(self, execution: Execution, tiles: Ints, given: dict[str, Array], **flags: int) -> None:
        defaults = dict.fromkeys(("cycles", "launch", "receives", "sends", "joins", "counter", "streamed"), 0)
        alike = defaults | {"leaves": CALL} | flags
        columns = {name: _repeated(value, len(tiles)) for name, value in alike.items() if name not in given}
        columns |= {
            name: c + Id(self._lengths[_NUMBERED[name]]) if name in _NUMBERED else c for name, c in given.items()
        }
        columns |= {"tile": tiles.astype(Id), "previous": self._latest[tiles], "awaits": self._awaits[tiles]}
        if len(self._due):
            columns["due"] = self._due[tiles]
        for name, column in columns.items():
            self._columns[name].append(column)
            self._lengths[name] += len(column)
        self._latest[tiles], self._awaits[tiles] = np.arange(execution.first, execution.first + len(tiles)), 0
        self.executions.append(execution)

    def _column(self, name: str) -> Array:
        dtype = _TYPES.get(name, np.dtype(Id))
        pieces = [np.zeros(int(name in _BOUNDS), dtype), *self._columns.pop(name, [])]
        whole = np.concatenate(pieces, dtype=dtype, casting="unsafe")
        return np.cumsum(whole, dtype=Id) if name in _BOUNDS else whole

    def _assemble(self) -> None:
        self._rows_of.cache_clear()
        self.previous, self.due = self._column("previous"), self._column("due")
        self.first_tasks = np.flatnonzero(self.previous == NOTHING)
        following = np.full(len(self.previous) + 1, NOTHING, Id)  # the last entry takes the first tasks
        following[self.previous] = np.arange(len(self.previous), dtype=Id)
        self.tasks = Tasks(*(following[:-1] if name == "next" else self._column(name) for name in Tasks._fields))
        behind = np.arange(1, self._lengths["task"] + 1, dtype=Id)
        behind[self.tasks.sends[self.tasks.sends > 0] - 1] = NOTHING
        behind[list(self.ahead.values())] = list(self.ahead)
        self.flows = FlowTable(*(behind if name == "next" else self._column(name) for name in FlowTable._fields))


@lru_cache(1 << 12)
def _repeated(value: int, count: int) -> Array:
    return np.broadcast_to(value, count)
