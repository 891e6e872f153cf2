"""Holds a fast timing engine to its witness."""

import witness_barrier
import witness_routed

from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.mesh.engine import QUEUED
from tilewright.runtime.timing.mesh.events import EventRun
from tilewright.runtime.timing.mesh.timeline import Timeline


def ends(timing, kind):
    columns = (timing.spans[name][timing.spans["kind"] == kind].tolist() for name in ("step", "tile", "end"))
    return sorted(zip(*columns, strict=True))


def arrivals(program, charges, timing):
    """Each tile's last word of each move. Spans show it only where the tile waits for it at once."""
    if not program.machine.fabric.overlaps:
        return ends(timing, spans.TRANSFER)
    run, topology = EventRun(Timeline(program), charges), program.machine.topology
    tasks, found = run.tables.tasks, []
    for task in (tasks.receives > 0).nonzero()[0].tolist():
        flow = run.at.end_cause[task]
        sender, tile = tasks.tile[run.tables.flows.task[flow], None], tasks.tile[task, None, None]
        hops = topology.hops(sender, tile).item()
        last_word = run.flow_at.end[flow] + run.fabric.end_latency + run.fabric.hop_cycles * hops
        if tasks.leaves[task] == QUEUED:
            last_word = max(last_word, max(run.at.enter[task], run.at.first_word[task]) + tasks.cycles[task])
        found.append((run.execution(task).step.label.number, tile.item(), int(last_word)))
    return sorted(found)


def assert_witness_agrees(program, charges, engine=time_program, **routing):
    witness = witness_routed if program.machine.fabric.overlaps else witness_barrier
    fast, slow = engine(program, charges), witness.run(program, charges, **routing)
    assert fast.cycles == slow.cycles
    assert ends(fast, spans.COMPUTE) == sorted(slow.calls)
    assert arrivals(program, charges, fast) == sorted(slow.arrivals)
    links = zip(*(fast.links[name].tolist() for name in spans.LINK_COLUMNS), strict=True)
    assert {(tile, DIRECTIONS[direction]): words for tile, direction, words in links} == slow.link_words
    assert_path_is_real(fast)


def assert_path_is_real(timing):
    """A path has no gap by construction, so each piece is held to what its tile was doing at that time."""
    path, own = timing.path, timing.spans
    assert [0, *path["end"]] == [*path["start"], timing.cycles]
    for step, tile, kind, start, end in zip(*(path[name] for name in spans.PATH_COLUMNS[:5]), strict=True):
        same = (own["step"] == step) & (own["tile"] == tile)
        if kind == spans.COMPUTE:
            assert (same & (own["kind"] == kind) & (own["start"] == start) & (own["end"] >= end)).any()
        elif kind == spans.TRANSFER:  # a flow starts within its sender's span, and then still has to arrive
            moving = (own["kind"] == spans.SEND) | (own["kind"] == spans.TRANSFER)
            assert (same & moving & (own["start"] <= start) & (start < own["end"])).any()
