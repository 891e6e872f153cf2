"""A program as the flat tables that the mesh engine runs. Loops are written out here, and only here."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, distinct_rows, sum_by
from tilewright.base.errors import Error
from tilewright.low.program import Call, Exchange, Program, Step, Transfers, executed
from tilewright.machine.description import WORD, Mesh
from tilewright.runtime import charges
from tilewright.runtime.mesh_engine import NOTHING, Flows, Ops

MAX_OPS = 40_000_000


class Execution(NamedTuple):
    """One run of a step, whose ops are numbered from `first`."""

    step: Step
    number: int
    first: int
    tiles: Ints


class MeshTables:
    def __init__(self, program: Program, mesh: Mesh, costs: charges.Charges) -> None:
        self.executions: list[Execution] = []
        self._mesh = mesh
        self._columns: dict[str, list[Array]] = defaultdict(list)
        self._ops = self._audiences = 0
        self._latest, self._epoch_of = np.full((2, program.machine.tile_count), NOTHING)
        epoch, counts = 0, Counter[Step]()
        for step, _ in executed(program.steps):
            # Memory that a send reads is its own until the next step that is no kernel call.
            epoch += not isinstance(step, Call)
            if step is not None:
                self._add(step, counts[step], epoch, costs)
                counts[step] += 1
        self._assemble()

    def _append(self, length: int, **columns: Array | int) -> None:
        for name, column in columns.items():
            self._columns[name].append(np.broadcast_to(column, length))

    def _add(self, step: Step, number: int, epoch: int, costs: charges.Charges) -> None:
        if isinstance(step, Exchange):
            ends = [part.sends.sender for part in step.parts]
            ends += [p.receivers[np.union1d(p.receives.audience, p.sends.audience)].ravel() for p in step.parts]
            tiles = np.unique(np.concatenate(ends))
            self._append(len(tiles), is_call=False, streamed=step.stream, cycles=0, launch=0)
            for part in step.parts:
                self._add_part(step, part, tiles)
        else:
            work = costs.work(step, number)
            tiles, streamed = work.tiles, isinstance(step, Call) and step.kernel.streamed
            self._append(len(tiles), is_call=True, streamed=streamed, cycles=work.cycles, launch=work.launch)
        self._append(len(tiles), tile=tiles, previous=self._latest[tiles], fenced=self._epoch_of[tiles] != epoch)
        self.executions.append(Execution(step, number, self._ops, tiles))
        self._latest[tiles], self._epoch_of[tiles] = self._ops + np.arange(len(tiles)), epoch
        self._ops += len(tiles)
        if self._ops > MAX_OPS:
            raise Error(f"this run has more than the limit of {MAX_OPS:,} tile steps on a mesh")

    def _add_part(self, step: Exchange, part: Transfers, tiles: Ints) -> None:
        flows, receives = charges.flows_of(part, self._mesh), part.receives
        reached = np.union1d(receives.audience, flows.audience)
        audience = np.searchsorted(reached, flows.audience)
        members = self._ops + np.searchsorted(tiles, part.receivers[reached])
        expected = np.bincount(np.searchsorted(reached, receives.audience), minlength=len(reached))
        self._append(len(reached), audience_size=members.shape[1])
        self._append(members.size, member_op=members.ravel(), expects=np.repeat(expected, members.shape[1]))
        self._append(
            len(audience),
            op=self._ops + np.searchsorted(tiles, flows.sender),
            audience=self._audiences + audience,
            flow_cycles=flows.cycles,
            setup=self._mesh.reroute_cycles * step.switched,
            words=flows.bytes // WORD,
            completes=matched(flows[:3], receives),
        )
        self._audiences += len(reached)

    def _assemble(self) -> None:
        def column(name: str, dtype: type = np.int64) -> Array:
            return np.concatenate([np.zeros(0, dtype), *self._columns.pop(name, [])], dtype=dtype)

        def bounds(groups: Ints, count: int) -> Ints:
            return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))])

        sender, member_op = column("op"), column("member_op")
        order = np.argsort(sender, kind="stable")
        audience, member_of = (
            column("audience")[order],
            np.repeat(np.arange(self._audiences), column("audience_size")),
        )
        self.flows = Flows(
            sender[order],
            audience,
            *(column(name)[order] for name in ("flow_cycles", "setup", "words")),
            column("completes", bool)[order],
            bounds(member_of, self._audiences),
            member_op,
            bounds(audience, self._audiences),
            np.argsort(audience, kind="stable"),
        )
        self.previous = column("previous")
        self.first_ops, later = (np.flatnonzero(self.previous == NOTHING), np.flatnonzero(self.previous != NOTHING))
        following = np.full(self._ops, NOTHING)
        following[self.previous[later]] = later
        self.ops = Ops(
            column("tile"),
            following,
            *(column(name, bool) for name in ("is_call", "fenced", "streamed")),
            column("cycles"),
            column("launch"),
            sum_by(member_op, column("expects"), self._ops),
            bounds(sender, self._ops),
            bounds(member_op, self._ops),
            member_of[np.argsort(member_op, kind="stable")],
        )

    def received(self, by_flow: Ints) -> Ints:
        """The total of an amount over the flows that reach each op."""
        flows = self.flows
        by_audience = sum_by(flows.audience, by_flow, self._audiences)
        return sum_by(flows.member_op, np.repeat(by_audience, np.diff(flows.members)), self._ops)


def matched(rows: tuple[Ints, ...], others: tuple[Ints, ...]) -> Array:
    """Which (sender, audience, bytes) rows have an equal among the others."""
    table = np.concatenate([np.column_stack(rows), np.column_stack(others)])
    kinds = distinct_rows(table)[1]
    return np.isin(kinds[: len(rows[0])], kinds[len(rows[0]) :])
