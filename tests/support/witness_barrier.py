"""An exchange machine, cycle by cycle."""

import math

from witness import Record, flows, unrolled

from tilewright.base.tokens import Wait
from tilewright.low.program import Exchange


def ports(flow):
    return {("out", flow.sender), *(("in", tile) for tile in flow.receivers)}


def busy_until(exchange, fabric):
    """By tile: the last cycle of the ideal schedule in which one of its ports carried a word."""
    waiting, running, last, now = list(flows(exchange, fabric.bytes_per_cycle, fabric.message_cycles)), {}, {}, 0
    while waiting or running:
        for flow in list(waiting):
            ahead = [*running, *(other for other in waiting if other.part < flow.part)]
            if not any(ports(flow) & ports(other) for other in ahead):
                waiting.remove(flow)
                running[flow] = flow.cycles
        while running and all(running.values()):
            now += 1
            running = {flow: left - 1 for flow, left in running.items()}
            last |= {tile: now for flow in running for _, tile in ports(flow)}
        running = {flow: left for flow, left in running.items() if left}
    return last


def run(program, charges):
    fabric, record = program.machine.fabric, Record()
    clocks = [0] * program.machine.tile_count
    for step in unrolled(program.steps):
        if isinstance(step, Exchange):
            clocks = [max(clocks) + fabric.sync_cycles] * len(clocks)
            for tile, cycles in busy_until(step, fabric).items():
                clocks[tile] += math.ceil(cycles / fabric.efficiency)
                record.arrivals.append((step.label.number, tile, clocks[tile]))
        elif not isinstance(step, Wait):
            work = charges.work(step)
            for tile, cycles in zip(work.tiles.tolist(), work.cycles.tolist(), strict=True):
                clocks[tile] += cycles
                record.calls.append((step.label.number, tile, clocks[tile]))
    record.cycles = max(clocks)
    return record
