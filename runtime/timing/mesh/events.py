"""Runs the event engine on a whole program, and reads the spans, the critical path and any deadlock off it."""

import bisect
from functools import partial

import numpy as np

from tilewright.base.progress import tracked
from tilewright.low.program import Exchange
from tilewright.machine.fields import BASES
from tilewright.runtime.timing.charges import Charges, Deadlock, flows_of
from tilewright.runtime.timing.mesh import engine
from tilewright.runtime.timing.mesh.engine import AT_ONCE
from tilewright.runtime.timing.mesh.routes import NOTHING, by_tile
from tilewright.runtime.timing.mesh.tables import EventTables, Execution, matched
from tilewright.runtime.timing.mesh.timeline import Timeline
from tilewright.runtime.timing.path import Walk
from tilewright.runtime.timing.spans import COMPUTE, SEND, TRANSFER, WAIT, Columns, Recorder, Timing, link_columns

LISTED_WAITS = 6


def time_by_events(timeline: Timeline, charges: Charges) -> Timing:
    run = EventRun(timeline, charges)
    if (run.at.end == NOTHING).any() or (run.flow_at.start == NOTHING).any():
        raise Deadlock(run.deadlock())
    links = link_columns(run.load)
    return Timing(int(run.at.end.max(initial=0)), run.spans(), run.critical_path(), links, charges.totals)


class EventRun:
    def __init__(self, timeline: Timeline, charges: Charges) -> None:
        self.program, self.fabric = timeline.program, timeline.fabric
        self.tables = tables = EventTables(timeline, timeline.tracked(), charges)
        simulation = engine.prepare(timeline.network, tables.tasks, tables.flows, tables.first_tasks)
        engine.run(simulation)
        self.at, self.flow_at, self.load = simulation.at, simulation.flow_at, by_tile(timeline.network, simulation.load)

    def execution(self, task: int) -> Execution:
        executions = self.tables.executions
        return executions[bisect.bisect_right(executions, task, key=lambda execution: execution.first) - 1]

    def spans(self) -> Columns:
        tasks, at, recorder = self.tables.tasks, self.at, Recorder(self.program)
        sent_until = np.zeros(self.program.machine.tile_count, np.int64)
        for step, number, first, count, amounts, size, *_ in tracked("recording spans", self.tables.executions):
            rows, add = slice(first, first + count), partial(recorder.add, step, number)
            tiles, arrive, enter, end = tasks.tile[rows], at.arrive[rows], at.enter[rows], at.end[rows]
            if amounts is None:
                add(WAIT, tiles, arrive, enter)
                add(COMPUTE, tiles, enter, end, size)
                continue
            receives = (amounts.receiving > 0) & (tasks.leaves[rows] < AT_ONCE)
            begin = np.where(receives, at.first_word[rows], enter)
            stalled = np.maximum(end - begin - amounts.receiving, 0)
            add(WAIT, tiles, arrive, begin)
            add(TRANSFER, tiles, begin, np.where(receives, end, begin), amounts.received, stalled)
            senders = np.flatnonzero(amounts.sending)
            # A send that queues for a link or a receiver has begun, and is stalled: its tile did not come late.
            start = np.maximum(enter[senders], sent_until[tiles[senders]])
            stop = self.flow_at.end[tasks.sends[first + senders + 1] - 1]
            sent_until[tiles[senders]] = stop
            add(SEND, tiles[senders], start, stop, amounts.sent[senders], stop - start - amounts.sending[senders])
        return recorder.columns()

    def critical_path(self) -> Columns:
        """Walks back from the last task, always to whatever was waited for."""
        tables, at, flow_at, tiles = self.tables, self.at, self.flow_at, self.tables.tasks.tile
        task = int(at.end.argmax()) if len(at.end) else NOTHING
        walk = Walk(int(at.end.max(initial=0)), BASES.index(self.fabric.basis))

        def through(flow: int) -> int:
            """Gives the task whose entry set the flow off."""
            while True:
                source = tables.flows.task[flow]
                step = self.execution(source).step.label.number
                walk.through_flow(step, tiles[source], flow_at.ready[flow], flow_at.start[flow])
                if flow_at.cause[flow] != NOTHING:
                    return int(flow_at.cause[flow])
                flow = tables.ahead.get(int(flow), flow - 1)

        while task != NOTHING:
            if (run := self.execution(task)).amounts is None:
                basis = run.basis if isinstance(run.basis, int) else run.basis[task - run.first]
                walk.back_to(at.enter[task], run.step.label.number, tiles[task], COMPUTE, basis)
            elif at.end_cause[task] != NOTHING and tables.tasks.leaves[task] < AT_ONCE:
                task = through(at.end_cause[task])
            while at.wait_cause[task] != NOTHING and walk.now <= at.enter[task]:
                task = through(at.wait_cause[task])
            task = int(tables.previous[task])
        return walk.path()

    def deadlock(self) -> str:
        """Follows the waiting from tile to tile, until it ends or comes round."""
        stuck = np.flatnonzero((self.at.end == NOTHING) & (self.at.pending > 0) & (self.at.enter != NOTHING))
        if not len(stuck):
            return "deadlock: a tile sends what no tile receives"
        lines, task, seen = list[str](), int(stuck[0]), set()
        while task not in seen and len(lines) < LISTED_WAITS:
            seen.add(task)
            tile, step = self.tables.tasks.tile[task], self.execution(task).step
            assert isinstance(step, Exchange)
            sender, sends_it = self._awaited(step, task)
            lines.append(f"tile {tile} waits in step {step.label.number} ({step.label.name}) for tile {sender}")
            blocked = stuck[self.tables.tasks.tile[stuck] == sender]
            if not sends_it or not len(blocked):
                lines[-1] += ", which cannot start its send" if sends_it else ", which does not send what it expects"
                break
            task = int(blocked[0])
        return "deadlock: " + "; ".join(lines)

    def _awaited(self, step: Exchange, task: int) -> tuple[int, bool]:
        """Finds a tile that a stuck task waits for, and says whether it has the send in its program."""
        tasks, flows = self.tables.tasks, self.tables.flows
        for part in step.parts:
            mine = (part.receivers[part.receives.audience] == tasks.tile[task]).any(axis=1)
            for row in np.flatnonzero(mine & ~matched(part.receives, flows_of(part.messages, self.fabric)[:3])):
                return int(part.receives.sender[row]), False
        inbound = np.isin(flows.audience, tasks.joined[tasks.joins[task] : tasks.joins[task + 1]])
        return int(tasks.tile[flows.task[inbound & (self.flow_at.start == NOTHING)][0]]), True
