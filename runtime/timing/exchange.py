"""Time on an exchange machine.

All tiles meet on entering an exchange, and each leaves when its own part is done, so no `Wait` holds it. A port
serves the parts of an exchange in order. Within a part, a flow starts as soon as its sender and all its receivers
are free, the earlier rows first. The fabric's efficiency then stretches that schedule.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, distinct, most, sum_by
from tilewright.base.sharing import once_per_table
from tilewright.base.threads import tracked_in_parallel
from tilewright.base.tokens import Wait
from tilewright.low.messages import Messages
from tilewright.low.program import Call, Copy, Exchange, LinkExchange, Step, TileProgram, written
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.exchange import ExchangeFabric
from tilewright.machine.fields import BASES
from tilewright.runtime.timing import spans
from tilewright.runtime.timing.charges import (
    Charges,
    Counted,
    Work,
    flows_of,
    is_data_dependent,
    refuse_deadlock,
    tracked_execution,
)
from tilewright.runtime.timing.path import Cause, path_of
from tilewright.runtime.timing.ports import run_ports
from tilewright.runtime.timing.spans import COMPUTE, SYNC, TRANSFER, WAIT, Recorder, Timing


class Schedule(NamedTuple):
    """An exchange's times are by tile, from the end of the sync. `busy` is for the busier of a tile's two ports."""

    end: Ints
    busy: Ints
    received_bytes: Ints


def _messages(step: Exchange) -> tuple[Messages, ...]:
    refuse_deadlock(step.label, step.parts)
    return tuple(part.messages for part in step.parts)


@once_per_table
def schedule(fabric: ExchangeFabric, tiles: int, *parts: Messages) -> Schedule:
    send_free, receive_free, sending, receiving, received = np.zeros((5, tiles), np.int64)
    for part in parts:
        flows, audiences = flows_of(part, fabric), len(part.receivers)
        # The tiles of an audience receive in step, so they act as one port.
        free = np.concatenate([send_free, receive_free[part.receivers].max(axis=1)])
        free = run_ports(free, np.column_stack([flows.sender, tiles + flows.audience]).ravel(), flows.cycles)
        send_free, reached = free[:tiles], distinct(flows.audience)
        receive_free[part.receivers[reached]] = free[tiles + reached, None]
        sending += sum_by(flows.sender, flows.cycles, tiles)
        receiving[part.receivers] += sum_by(flows.audience, flows.cycles, audiences)[:, None]
        received[part.receivers] += sum_by(flows.audience, flows.bytes, audiences)[:, None]
    ideal = np.stack([np.maximum(send_free, receive_free), np.maximum(sending, receiving)])
    end, busy = np.ceil(ideal / fabric.efficiency).astype(np.int64)
    return Schedule(end, busy, received)


def _over_links(machine: Machine, fabric: ExchangeFabric, step: LinkExchange) -> Schedule:
    """Every tile streams to the links and from them, and none leaves before the busiest link is done."""
    assert machine.chips
    sizes = step.bytes_by_tile(machine.tile_count)
    busy = np.ceil(sizes.max(axis=0) / fabric.bytes_per_cycle).astype(np.int64)
    end = max(machine.chips.busy_cycles(step.carriage), most(busy)) + machine.chips.latency(step.carriage)
    return Schedule(np.full_like(busy, end), busy, sizes[1])


def _costs(program: TileProgram, charges: Charges) -> Iterator[tuple[Step, int, Schedule | Work]]:
    """Gives each step as it runs, with the number of that execution and its cost."""
    fabric, tiles = program.machine.fabric, program.machine.tile_count
    assert isinstance(fabric, ExchangeFabric)
    fixed = dict.fromkeys(_messages(step) for step, _ in written(program.steps) if isinstance(step, Exchange))
    tracked_in_parallel("scheduling exchanges", lambda parts: schedule(fabric, tiles, *parts), list(fixed))
    executions: Counter[Step] = Counter()
    for step, passes in tracked_execution(program):
        if isinstance(step, Wait):
            continue
        execution = executions[step]
        executions[step] += 1
        if isinstance(now := step.at(passes), Exchange):
            charges.count_traffic(now)
            yield step, execution, schedule(fabric, tiles, *_messages(now))
        elif isinstance(now, LinkExchange):
            yield step, execution, _over_links(program.machine, fabric, now)
        elif isinstance(now, Call | Copy):
            yield step, execution, charges.work(now, execution)


def cycle_counter(program: TileProgram) -> Callable[[Counted], int]:
    """Gives a run's cycles alone, from what its calls counted.

    A run is the sum of its phases, each from one meeting to the next. Those that no data changes are added up once.
    """
    fabric = program.machine.fabric
    assert isinstance(fabric, ExchangeFabric)
    clock, calls = np.zeros(program.machine.tile_count, np.int64), list[tuple[Call, int]]()
    settled, unsettled = 0, list[tuple[Ints, list[tuple[Call, int]]]]()
    for step, execution, cost in _costs(program, Charges(program.machine, {})):
        if isinstance(cost, Schedule):
            if calls:
                unsettled.append((clock, calls))
            else:
                settled += most(clock)
            clock, calls = fabric.sync_cycles + cost.end, []
        elif isinstance(step, Call) and is_data_dependent(step):
            calls.append((step, execution))
        else:
            clock[cost.tiles] += cost.cycles
    unsettled.append((clock, calls))

    def cycles(counted: Counted) -> int:
        total = settled
        for known, calls in unsettled:
            clock = known.copy()
            for call, execution in calls:
                clock[call.tiles] += counted[call][execution]
            total += most(clock)
        return total

    return cycles


def time_program(program: TileProgram, charges: Charges) -> Timing:
    fabric = program.machine.fabric
    assert isinstance(fabric, ExchangeFabric)
    tiles = np.arange(program.machine.tile_count)
    clock, recorder = np.zeros_like(tiles), Recorder(program)
    fabric_basis = BASES.index(fabric.basis)
    causes: list[Cause] = []
    phase: list[tuple[int, Schedule | Work]] = []
    met = 0

    def follow_last_tile(time: int) -> int:
        """From a meeting at this time to the next, the critical path stays on the tile that comes last to that."""
        tile = int(clock.argmax())
        for step, cost in phase:
            if isinstance(cost, Schedule):
                start, stalled = time + fabric.sync_cycles, cost.end[tile] - cost.busy[tile]
                causes.append(Cause(step, tile, SYNC, time, 0, fabric_basis))
                causes.append(Cause(step, tile, TRANSFER, start, stalled, fabric_basis))
                time = start + cost.end[tile]
            else:
                for row in np.flatnonzero(cost.tiles == tile):
                    causes.append(Cause(step, tile, COMPUTE, time, 0, cost.basis[row]))
                    time += cost.cycles[row]
        phase.clear()
        return int(clock[tile])

    for step, execution, cost in _costs(program, charges):
        if isinstance(cost, Schedule):
            end, busy, received = cost
            met = follow_last_tile(met)
            start = met + fabric.sync_cycles
            recorder.add(step, execution, WAIT, tiles, clock, met)
            recorder.add(step, execution, SYNC, tiles, met, start)
            recorder.add(step, execution, TRANSFER, tiles, start, start + end, received, end - busy)
            clock = start + end
        else:
            began = clock[cost.tiles]
            recorder.add(step, execution, COMPUTE, cost.tiles, began, began + cost.cycles, cost.size)
            clock[cost.tiles] += cost.cycles
        phase.append((step.label.number, cost))
    cycles, no_links = follow_last_tile(met), spans.empty(spans.LINK_COLUMNS)
    return Timing(cycles, recorder.columns(), path_of(cycles, causes[::-1]), no_links, charges.totals)
