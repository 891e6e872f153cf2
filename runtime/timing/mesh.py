"""Time on a mesh: runs the engine, and reads the spans, the critical path and any deadlock off its times."""

import bisect
from functools import partial

import numpy as np

from tilewright.low.program import Exchange, Program
from tilewright.machine.description import BASES, Mesh
from tilewright.runtime.timing import mesh_engine, spans
from tilewright.runtime.timing.charges import Charges, Deadlock, flows_of
from tilewright.runtime.timing.mesh_engine import NOTHING, FlowTimes, Geometry, OpTimes
from tilewright.runtime.timing.mesh_tables import Execution, Id, MeshTables, matched
from tilewright.runtime.timing.spans import COMPUTE, SEND, TRANSFER, WAIT, Columns, Recorder, Segment, Timing

LISTED_WAITS = 6


def time_mesh(program: Program, mesh: Mesh, charges: Charges) -> Timing:
    run = _Run(program, mesh, charges)
    if (run.at.end == NOTHING).any() or (run.flow_at.start == NOTHING).any():
        raise Deadlock(run.deadlock())
    used = np.flatnonzero(run.load)
    links = dict(zip(spans.LINK_COLUMNS, (*np.divmod(used, 4), run.load[used]), strict=True))
    return Timing(
        int(run.at.end.max(initial=0)), run.spans(), spans.path_columns(run.critical_path()), links, charges.totals
    )


class _Run:
    def __init__(self, program: Program, mesh: Mesh, charges: Charges) -> None:
        self.program, self.mesh = program, mesh
        self.tables = tables = MeshTables(program, mesh, charges)
        ops, machine = tables.ops, program.machine
        times, causes = np.full((4, len(ops.tile)), NOTHING), np.full((2, len(ops.tile)), NOTHING, Id)
        self.at = OpTimes(times[0], times[1], times[2], times[3], causes[0], causes[1], ops.receives.copy())
        self.at.arrive[tables.first_ops] = 0
        ready, start, end = np.full((3, len(tables.flows.op)), NOTHING)
        self.flow_at = FlowTimes(ready, start, end, np.full(len(start), NOTHING, Id))
        self.load = np.zeros(4 * machine.tile_count, np.int64)
        geometry = Geometry(machine.grid[0], machine.tile_count, mesh.hop_cycles, mesh.end_latency, mesh.reroute_cycles)
        mesh_engine.run(geometry, ops, tables.flows, tables.first_ops, self.at, self.flow_at, self.load)

    def execution(self, op: int) -> Execution:
        executions = self.tables.executions
        return executions[bisect.bisect_right(executions, op, key=lambda execution: execution.first) - 1]

    def spans(self) -> Columns:
        ops, at, recorder = self.tables.ops, self.at, Recorder(self.program)
        for step, number, first, count, traffic, size, *_ in self.tables.executions:
            rows, add = slice(first, first + count), partial(recorder.add, step, number)
            tiles, arrive, enter, end = ops.tile[rows], at.arrive[rows], at.enter[rows], at.end[rows]
            if traffic is None:
                add(WAIT, tiles, arrive, enter)
                add(COMPUTE, tiles, enter, end, size)
                continue
            receives = (traffic.receiving > 0) & ~ops.overlapped[rows]
            begin = np.where(receives, at.first_word[rows], enter)
            stalled = np.maximum(end - begin - traffic.receiving, 0)
            add(WAIT, tiles, arrive, begin)
            add(TRANSFER, tiles, begin, np.where(receives, end, begin), traffic.received, stalled)
            senders = np.flatnonzero(traffic.sending)
            start = self.flow_at.start[ops.sends[first + senders]]
            stop = self.flow_at.end[ops.sends[first + senders + 1] - 1]
            add(SEND, tiles[senders], start, stop, traffic.sent[senders], stop - start - traffic.sending[senders])
        return recorder.columns()

    def critical_path(self) -> list[Segment]:
        """Walks back from the last op, always to whatever was waited for."""
        tables, at, flow_at, segments = self.tables, self.at, self.flow_at, list[Segment]()
        op = int(at.end.argmax()) if len(at.end) else NOTHING
        now = int(at.end.max(initial=0))

        def back_to(time: int, op: int, kind: int, basis: int = BASES.index(self.mesh.basis)) -> None:
            nonlocal now
            label, time = self.execution(op).step.label, min(time, now)
            segments.append(Segment(label.number, tables.ops.tile[op], kind, time, now, 0, basis))
            now = time

        def through(flow: int) -> int:
            """To the entry into the op that set the flow off."""
            while True:
                back_to(flow_at.start[flow], tables.flows.op[flow], TRANSFER)
                back_to(flow_at.ready[flow], tables.flows.op[flow], WAIT)
                if flow_at.cause[flow] != NOTHING:
                    return int(flow_at.cause[flow])
                flow -= 1

        while op != NOTHING:
            if (run := self.execution(op)).traffic is None:
                back_to(at.enter[op], op, COMPUTE, np.broadcast_to(run.basis, run.count)[op - run.first])
            elif at.end_cause[op] != NOTHING and not tables.ops.overlapped[op]:
                op = through(at.end_cause[op])
            while at.fence_cause[op] != NOTHING and now <= at.enter[op]:
                op = through(at.fence_cause[op])
            op = int(tables.previous[op])
        return segments[::-1]

    def deadlock(self) -> str:
        """Follows the waiting from tile to tile, until it ends or comes round."""
        stuck = np.flatnonzero((self.at.end == NOTHING) & (self.at.pending > 0) & (self.at.enter != NOTHING))
        if not len(stuck):
            return "deadlock: a tile sends what no tile receives"
        lines, op, seen = list[str](), int(stuck[0]), set()
        while op not in seen and len(lines) < LISTED_WAITS:
            seen.add(op)
            tile, step = self.tables.ops.tile[op], self.execution(op).step
            assert isinstance(step, Exchange)
            sender, sends_it = self._awaited(step, op)
            lines.append(f"tile {tile} waits in step {step.label.number} ({step.label.name}) for tile {sender}")
            blocked = stuck[self.tables.ops.tile[stuck] == sender]
            if not sends_it or not len(blocked):
                lines[-1] += ", which cannot start its send" if sends_it else ", which does not send what it expects"
                break
            op = int(blocked[0])
        return "deadlock: " + "; ".join(lines)

    def _awaited(self, step: Exchange, op: int) -> tuple[int, bool]:
        """A tile that a stuck op waits for, and whether it has the send in its program."""
        ops, flows = self.tables.ops, self.tables.flows
        for part in step.parts:
            mine = (part.receivers[part.receives.audience] == ops.tile[op]).any(axis=1)
            for row in np.flatnonzero(mine & ~matched(part.receives, flows_of(part, self.mesh)[:3])):
                return int(part.receives.sender[row]), False
        inbound = np.isin(flows.audience, ops.joined[ops.joins[op] : ops.joins[op + 1]])
        return int(ops.tile[flows.op[inbound & (self.flow_at.start == NOTHING)][0]]), True
