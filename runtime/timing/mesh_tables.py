"""A program as the flat tables that the mesh engine runs. Loops are written out here, and only here."""

from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, distinct, distinct_rows, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.errors import Error
from tilewright.low.program import Call, Copy, Exchange, Program, Step, executed
from tilewright.machine.description import Mesh
from tilewright.runtime.timing.charges import Charges, flows_of
from tilewright.runtime.timing.mesh_engine import NOTHING, Flows, Ops

MAX_OPS = 40_000_000
REMEMBERED_EXCHANGES = 512

Id = np.int32  # halves the tables


class Traffic(NamedTuple):
    """Of an exchange, by op: the cycles and bytes that it takes in, and that it puts out."""

    receiving: Ints
    received: Ints
    sending: Ints
    sent: Ints


class Execution(NamedTuple):
    """One run of a step of the program, whose `count` ops are numbered from `first`."""

    step: Step
    number: int
    first: int
    count: int  # type: ignore[assignment]
    traffic: Traffic | None = None
    size: Ints | int = 0
    basis: Ints | int = 0


class _Template(NamedTuple):
    """An exchange's rows, numbered from 0."""

    tiles: Ints
    columns: dict[str, Array]
    traffic: Traffic


# The columns that hold numbers of ops, audiences or flows, by the column that counts those.
_NUMBERED = {"op": "tile", "member_op": "tile", "audience": "members", "joined": "members", "inbound_flow": "op"}
_BOUNDS = ("sends", "joins", "members", "inbound")  # gathered as counts
_FLAGS = ("is_call", "fenced", "streamed", "overlapped", "switched", "completes")
_AMOUNTS = ("cycles", "launch", "duration", "words")


class MeshTables:
    def __init__(self, program: Program, mesh: Mesh, charges: Charges) -> None:
        self.executions: list[Execution] = []
        self._mesh = mesh
        self._template = lru_cache(REMEMBERED_EXCHANGES)(self._make_template)
        self._columns: dict[str, list[Array]] = defaultdict(list)
        self._rows = Counter[str]()
        self._latest, self._epoch_of = np.full((2, program.machine.tile_count), NOTHING, Id)
        epoch, counts = 0, Counter[Step]()
        for step, passes in executed(program.steps):
            # Memory that a send reads is its own until the next step that is no kernel call.
            epoch += not isinstance(step, Call)
            if step is not None:
                if now := step.at(passes):
                    self._add(step, now, counts[step], epoch, charges)
                counts[step] += 1
        self._assemble()

    def _add(self, step: Step, now: Call | Copy | Exchange, number: int, epoch: int, charges: Charges) -> None:
        first = self._rows["tile"]
        if isinstance(now, Exchange):
            tiles, columns, traffic = self._template(now)
            charges.count_traffic(now)
            self.executions.append(Execution(step, number, first, len(tiles), traffic))
        else:
            work = charges.work(now, number)
            tiles, streamed = work.tiles, isinstance(now, Call) and now.kernel.streamed
            flags = {"is_call": True, "streamed": streamed, "overlapped": False, "receives": 0, "sends": 0, "joins": 0}
            columns = {name: np.broadcast_to(flag, len(tiles)) for name, flag in flags.items()}
            columns |= {"cycles": work.cycles, "launch": np.broadcast_to(work.launch, len(tiles))}
            self.executions.append(Execution(step, number, first, len(tiles), None, work.size, work.basis))
        columns = {name: c + Id(self._rows[_NUMBERED[name]]) if name in _NUMBERED else c for name, c in columns.items()}
        columns |= {"tile": tiles.astype(Id), "previous": self._latest[tiles], "fenced": self._epoch_of[tiles] != epoch}
        for name, column in columns.items():
            self._columns[name].append(column)
            self._rows[name] += len(column)
        self._latest[tiles], self._epoch_of[tiles] = np.arange(first, first + len(tiles)), epoch
        if self._rows["tile"] > MAX_OPS:
            raise Error(
                f"this run has more than the limit of {MAX_OPS:,} tile steps on a mesh", help="use fewer passes"
            )

    def _make_template(self, step: Exchange) -> _Template:
        sent = [flows_of(part, self._mesh) for part in step.parts]
        reached = [
            distinct(np.append(part.receives.audience, flows.audience))
            for part, flows in zip(step.parts, sent, strict=True)
        ]
        audiences = [part.receivers[rows] for part, rows in zip(step.parts, reached, strict=True)]
        op_of = np.zeros(len(self._latest), bool)
        for tiles in (*(flows.sender for flows in sent), *audiences):
            op_of[tiles] = True
        tiles, first, tables = np.flatnonzero(op_of), 0, []
        for part, flows, rows, members in zip(step.parts, sent, reached, audiences, strict=True):
            expected = np.bincount(np.searchsorted(rows, part.receives.audience), minlength=len(rows))
            audience, sizes = first + np.searchsorted(rows, flows.audience), np.full(len(rows), members.shape[1])
            completes = matched(flows[:3], part.receives)
            tables.append(
                (flows.sender, audience, flows.cycles, flows.bytes, completes, sizes, expected, members.ravel())
            )
            first += len(rows)
        sender, audience, cycles, size, completes, sizes, expected, members = map(
            np.concatenate, zip(*tables, strict=True)
        )
        op, member_op, count = np.searchsorted(tiles, sender), np.searchsorted(tiles, members), len(tiles)
        member_of, order = np.repeat(np.arange(first), sizes), np.argsort(op, kind="stable")

        def by_receiver(by_audience: Ints) -> Ints:
            return sum_by(member_op, by_audience[member_of], count)

        numbers = {
            "receives": by_receiver(expected),
            "sends": np.bincount(op, minlength=count),
            "joins": np.bincount(member_op, minlength=count),
            "joined": member_of[np.argsort(member_op, kind="stable")],
            "op": op[order],
            "audience": audience[order],
            "members": sizes,
            "member_op": member_op,
            "inbound": np.bincount(audience, minlength=first),
            "inbound_flow": np.argsort(audience[order], kind="stable"),
        }
        flags = {"is_call": False, "streamed": step.stream, "overlapped": step.overlapped, "cycles": 0, "launch": 0}
        columns: dict[str, Array] = {name: column.astype(Id) for name, column in numbers.items()}
        columns |= {name: np.broadcast_to(flag, count) for name, flag in flags.items()}
        columns |= {"duration": cycles[order], "words": size[order] // WORD, "completes": completes[order]}
        columns["switched"] = np.broadcast_to(step.switched, len(op))
        amounts = [by_receiver(sum_by(audience, amount, first)) for amount in (cycles, size)]
        amounts += [sum_by(op, amount, count) for amount in (cycles, size)]
        return _Template(tiles, columns, Traffic(*(a.astype(np.min_scalar_type(-a.max() - 1)) for a in amounts)))

    def _assemble(self) -> None:
        def column(name: str) -> Array:
            dtype = bool if name in _FLAGS else np.int64 if name in _AMOUNTS else Id
            pieces = [np.zeros(int(name in _BOUNDS), dtype), *self._columns.pop(name, [])]
            whole = np.concatenate(pieces, dtype=dtype, casting="unsafe")
            return np.cumsum(whole, dtype=Id) if name in _BOUNDS else whole

        self._template.cache_clear()
        self.flows = Flows(*map(column, Flows._fields))
        self.previous = column("previous")
        self.first_ops = np.flatnonzero(self.previous == NOTHING)
        following = np.full(len(self.previous) + 1, NOTHING, Id)  # the last entry takes the first ops
        following[self.previous] = np.arange(len(self.previous), dtype=Id)
        self._columns["next"] = [following[:-1]]
        self.ops = Ops(*map(column, Ops._fields))


def matched(rows: tuple[Ints, ...], others: tuple[Ints, ...]) -> Array:
    """Which (sender, audience, bytes) rows have an equal among the others."""
    if all(map(np.array_equal, rows, others)):
        return np.ones(len(rows[0]), bool)
    kinds = distinct_rows(np.concatenate([np.column_stack(rows), np.column_stack(others)]))[1]
    return np.isin(kinds[: len(rows[0])], kinds[len(rows[0]) :])
