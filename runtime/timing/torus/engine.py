"""The compiled loop that plays a program on a torus, a step at a time. docs/architecture.md has the rules.

Starting a transfer costs a tile nothing, since other cores move its data. So a transfer's times are settled as it
starts, and a wait only looks them up.
"""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined, jit
from tilewright.runtime.timing.spans import COMPUTE, SYNC, TRANSFER, WAIT
from tilewright.runtime.timing.tallies import Counting, tally

CALL, LAUNCH, START, AWAIT_ARRIVAL, AWAIT_SENDS, AWAIT_PIECES, ENTER_LOOP, NEXT_PASS = range(8)
# By instruction: its step's number, how many loops lie around it, its token's slot, where its variants are listed, its
# pieces, and the first row of its two tallies. A loop has its count in `LOOKUP`, and the end of a pass where the body
# begins, and a wait for pieces how far ahead their call is.
OPERATION, STEP, DEPTH, SLOT, LOOKUP, PIECES, TALLY = range(7)
TILE, CYCLES, SIZE, BASIS = range(4)  # by row of a call
FIRST_FLOW, FLOWS, FIRST_STARTER, WIDTH, FORWARDS = range(5)  # by batch
SIGNAL, ARRIVAL, REPLY, BUSY = range(4)  # by flow
TURN, LIMIT, COUNT = range(3)  # by loop that the run is in: its pass, the pass to stop before, and its count
ARRIVED, SENT, BEGAN = range(3)  # the times of a flight
CAUSE, SERVED = range(2)  # of a tile's last flow: the tile that set it off, and the cycles for which it was served
INSTRUCTION, NUMBER, VARIANT = range(3)  # of the execution that started a flight
COUNTER, SPANS_USED, STEPS_DONE = range(3)


class Uses(NamedTuple):
    """Flow f needs `cycles[i]` of `resources[i]`, for each i from `bounds[f]` up to `bounds[f + 1]`."""

    bounds: Ints
    resources: Array
    cycles: Ints


class Code(NamedTuple):
    """Code is a program in flat tables. An instruction's variant is `variants[LOOKUP + passes . strides]`.

    A call's variant has bounds into `calls`, and a transfer's into `parts`, which lists batches.
    """

    instructions: Ints
    strides: Ints
    variants: Array
    call_bounds: Ints
    calls: Ints
    part_bounds: Ints
    parts: Ints
    received: Ints
    batches: Ints
    starters: Ints
    flows: Ints
    uses: Uses
    fabric_basis: int
    gap_cycles: int


class State(NamedTuple):
    """The rest of a run depends only on this. A flight is a transfer that has started, and is kept in its token's slot.

    `times` is `[slot, time, tile]`, `last_flows` is `[slot, ARRIVED or SENT, column, tile]`, and `free` is by resource.
    `first_piece` is when each tile's last call had made that.
    """

    clock: Ints
    first_piece: Ints
    free: Ints
    times: Ints
    last_flows: Ints
    flights: Ints
    loops: Ints
    registers: Ints


class Output(NamedTuple):
    """Executions before `detailed` write rows of `spans`, and later ones are merged in `tallies`."""

    detailed: int
    weight: int
    shift: int
    spans: Ints
    tallies: Ints


class Events(NamedTuple):
    """Each of the first `used[0]` rows is a `Cause`, and then the row of the event before it.

    `roots[0]` has each tile's latest event, and `roots[1 + slot]` has those that it had as a flight began.
    """

    rows: Ints
    used: Ints
    roots: Ints


@jit
def play(code: Code, state: State, output: Output, events: Events, stop: int) -> None:
    """Goes on to the instruction `stop`, or until the spans or the events have no room for another step."""
    at, loops, tiles, registers = state.registers[COUNTER], state.loops, len(state.clock), state.registers
    # By flow: when it is ready, who set it off, for how long it is served, and its end.
    scratch, brought = np.empty((4, len(code.flows)), np.int64), np.zeros((2, tiles), np.int64)
    while at != stop and registers[SPANS_USED] + 2 * tiles <= len(output.spans):
        if events.used[0] + tiles > len(events.rows):
            break
        operation, depth = code.instructions[at, OPERATION], code.instructions[at, DEPTH]
        index, number = _lookup(code, loops, at), 0
        for loop in range(depth):
            number = number * loops[loop, COUNT] + loops[loop, TURN]
        if operation == CALL:
            _call(code, state, output, events, at, code.variants[index], number)
        elif operation == LAUNCH:
            _launch(code, state, output, events, at, code.variants[index], number)
        elif operation == START:
            slot, variant, pieces = code.instructions[at, SLOT], code.variants[index], code.instructions[at, PIECES]
            _take_off(state, events, slot, at, number, variant)
            for part in range(code.part_bounds[variant], code.part_bounds[variant + 1]):
                batch = code.parts[part]
                _make_ready(code, state.first_piece if pieces > 1 else state.clock, batch, brought, scratch)
                order = np.argsort(scratch[0, : code.batches[batch, FLOWS]], kind="mergesort")
                for flow in order:
                    own = code.batches[batch, FIRST_FLOW] + flow
                    scratch[3, flow] = _serve(code.uses, state.free, own, scratch[0, flow])
                _deliver(code, state, slot, batch, brought, scratch)
            if pieces > 1:
                _await_last_piece(state, slot, pieces)
        elif operation == ENTER_LOOP:
            loops[depth, TURN], loops[depth, LIMIT], loops[depth, COUNT] = 0, index, index
        elif operation == NEXT_PASS:
            loops[depth, TURN] += 1
            if loops[depth, TURN] < loops[depth, LIMIT]:
                at = index - 1
        else:
            side = SENT if operation == AWAIT_SENDS else ARRIVED
            if operation == AWAIT_PIECES:
                _overlap(code, state, code.instructions[at, SLOT], at + index)
            _wait(code, state, output, events, code.instructions[at, SLOT], side)
        registers[STEPS_DONE] += output.weight * (operation <= START)
        at += 1
    registers[COUNTER] = at


@jit
def ends_from_rest(uses: Uses, resources: int) -> Ints:
    """Says when each flow has passed, if all are ready at once and nothing else is under way."""
    free = np.zeros(resources, np.int64)
    return np.array([_serve(uses, free, flow, 0) for flow in range(len(uses.bounds) - 1)])


@inlined
def _lookup(code: Code, loops: Ints, at: int) -> Any:
    index = code.instructions[at, LOOKUP]
    for loop in range(code.instructions[at, DEPTH]):
        index += code.strides[at, loop] * loops[loop, TURN]
    return index


@inlined
def _overlap(code: Code, state: State, slot: int, call: int) -> None:
    """A call in pieces begins with the first that arrives, and ends a piece after the last.

    Its stalls are all taken before it, so that the wait for its operands ends only that much before its own end.
    """
    variant, pieces = code.variants[_lookup(code, state.loops, call)], code.instructions[call, PIECES]
    for row in range(code.call_bounds[variant], code.call_bounds[variant + 1]):
        tile, cycles = code.calls[row, TILE], code.calls[row, CYCLES]
        began, arrived = state.times[slot, BEGAN, tile], state.times[slot, ARRIVED, tile]
        begins = max(state.clock[tile], began + (arrived - began) // pieces)
        state.times[slot, ARRIVED, tile] = max(begins, arrived + cycles // pieces - cycles)
        state.first_piece[tile] = begins + cycles // pieces


@inlined
def _await_last_piece(state: State, slot: int, pieces: int) -> None:
    """However early a write began, its last piece leaves only when the call has ended."""
    for tile in range(len(state.clock)):
        for side in range(SENT + 1):
            done = state.times[slot, side, tile]
            if done > 0:
                last_piece = state.clock[tile] + (done - state.first_piece[tile]) // pieces
                state.times[slot, side, tile] = max(done, last_piece)


@inlined
def _launch(code: Code, state: State, output: Output, events: Events, at: int, variant: int, number: int) -> None:
    """No gap comes before the first program. A tile that waits for the others to finish is idle."""
    last = state.clock.argmax()
    ended, before = state.clock[last], events.roots[0, last]
    for tile in range(len(state.clock)):
        state.clock[tile], events.roots[0, tile] = ended, before
    for row in range(code.call_bounds[variant], code.call_bounds[variant + 1]):
        tile = code.calls[row, TILE]
        state.clock[tile] += code.gap_cycles * (ended > 0) + code.calls[row, CYCLES]
        _span(code, state, output, at, number, tile, SYNC, ended, state.clock[tile], 0, 0)
        _event(events, (code.instructions[at, STEP], tile, SYNC, ended, 0, code.fabric_basis, before))


@inlined
def _serve(uses: Uses, free: Ints, flow: int, ready: int) -> Any:
    """Queues a flow at each of its resources, and says when it has passed the last."""
    end = ready
    for use in range(np.uint64(uses.bounds[flow]), np.uint64(uses.bounds[flow + 1])):
        resource = uses.resources[use]
        free[resource] = max(free[resource], ready) + uses.cycles[use]
        end = max(end, free[resource])
    return end


@inlined
def _take_off(state: State, events: Events, slot: int, at: int, number: int, variant: int) -> None:
    state.flights[slot, INSTRUCTION], state.flights[slot, NUMBER], state.flights[slot, VARIANT] = at, number, variant
    for tile in range(len(state.clock)):
        state.times[slot, BEGAN, tile], events.roots[1 + slot, tile] = state.clock[tile], events.roots[0, tile]
        for side in (ARRIVED, SENT):
            state.times[slot, side, tile] = 0
            state.last_flows[slot, side, CAUSE, tile] = state.last_flows[slot, side, SERVED, tile] = 0


@inlined
def _make_ready(code: Code, clock: Ints, batch: int, brought: Ints, scratch: Ints) -> None:
    """`brought` has, by tile, the end of its last flow of the batch before, and how long that was served."""
    width = code.batches[batch, WIDTH]
    for flow in range(code.batches[batch, FLOWS]):
        own, first = code.batches[batch, FIRST_FLOW] + flow, code.batches[batch, FIRST_STARTER] + flow * width
        sender = cause = code.starters[first]
        ready, served = clock[sender], code.flows[own, BUSY]
        for member in range(first + 1, first + width):
            if clock[code.starters[member]] + code.flows[own, SIGNAL] > ready:
                cause = code.starters[member]
                ready = clock[cause] + code.flows[own, SIGNAL]
        if code.batches[batch, FORWARDS] and brought[0, sender] > ready:
            ready, cause, served = brought[0, sender], sender, served + brought[1, sender]
        scratch[0, flow], scratch[1, flow], scratch[2, flow] = ready, cause, served


@inlined
def _deliver(code: Code, state: State, slot: int, batch: int, brought: Ints, scratch: Ints) -> None:
    width = code.batches[batch, WIDTH]
    for tile in range(len(state.clock)):
        brought[0, tile] = 0
    for flow in range(code.batches[batch, FLOWS]):
        own, first = code.batches[batch, FIRST_FLOW] + flow, code.batches[batch, FIRST_STARTER] + flow * width
        cause, served, end = scratch[1, flow], scratch[2, flow], scratch[3, flow]
        arrival, reply = code.flows[own, ARRIVAL], code.flows[own, REPLY]
        _keep_last(state, slot, SENT, code.starters[first], end + reply, cause, served + reply)
        for member in range(first + (width > 1), first + width):
            tile = code.starters[member]
            _keep_last(state, slot, ARRIVED, tile, end + arrival, cause, served + arrival)
            if end + arrival >= brought[0, tile]:
                brought[0, tile], brought[1, tile] = end + arrival, served + arrival


@inlined
def _keep_last(state: State, slot: int, side: int, tile: int, done: int, cause: int, served: int) -> None:
    if done >= state.times[slot, side, tile]:
        state.times[slot, side, tile] = done
        state.last_flows[slot, side, CAUSE, tile], state.last_flows[slot, side, SERVED, tile] = cause, served


@inlined
def _call(code: Code, state: State, output: Output, events: Events, at: int, variant: int, number: int) -> None:
    step, pieces = code.instructions[at, STEP], code.instructions[at, PIECES]
    for row in range(code.call_bounds[variant], code.call_bounds[variant + 1]):
        tile = code.calls[row, TILE]
        began = state.clock[tile]
        end = state.clock[tile] = began + code.calls[row, CYCLES]
        if pieces > 1 and code.instructions[at - 1, OPERATION] != AWAIT_PIECES:
            state.first_piece[tile] = began + code.calls[row, CYCLES] // pieces
        _span(code, state, output, at, number, tile, COMPUTE, began, end, code.calls[row, SIZE], 0)
        _event(events, (step, tile, COMPUTE, began, 0, code.calls[row, BASIS], events.roots[0, tile]))


@inlined
def _wait(code: Code, state: State, output: Output, events: Events, slot: int, side: int) -> None:
    at, number, variant = state.flights[slot, INSTRUCTION], state.flights[slot, NUMBER], state.flights[slot, VARIANT]
    step = code.instructions[at, STEP]
    for tile in range(len(state.clock)):
        now, end = state.clock[tile], state.times[slot, side, tile]
        if end <= now:
            continue
        cause = state.last_flows[slot, side, CAUSE, tile]
        began = state.times[slot, BEGAN, cause]
        # Until the last tile has come to the transfer, this one only waits.
        moving, stalled = max(now, began), max(end - began - state.last_flows[slot, side, SERVED, tile], 0)
        size = code.received[variant, tile] * (side == ARRIVED)
        _span(code, state, output, at, number, tile, WAIT, now, moving, 0, 0)
        _span(code, state, output, at, number, tile, TRANSFER, moving, end, size, min(stalled, end - moving))
        _event(events, (step, tile, TRANSFER, began, stalled, code.fabric_basis, events.roots[1 + slot, cause]))
        state.clock[tile] = end


@inlined
def _span(
    code: Code,
    state: State,
    output: Output,
    at: int,
    number: int,
    tile: int,
    kind: int,
    start: int,
    end: int,
    size: int,
    stalled: int,
) -> None:
    if number >= output.detailed:
        row = code.instructions[at, TALLY] + (kind == WAIT) * len(state.clock) + tile
        tally(output.tallies, row, Counting(number, output.weight, output.shift), start, end, size, stalled)
    elif end > start:
        values = (
            code.instructions[at, STEP],
            number,
            tile,
            kind,
            start,
            end,
            1,
            end - start,
            end - start,
            stalled,
            size,
        )
        for column in range(len(values)):
            output.spans[state.registers[SPANS_USED], column] = values[column]
        state.registers[SPANS_USED] += 1


@inlined
def _event(events: Events, values: tuple[int, ...]) -> None:
    for column in range(len(values)):
        events.rows[events.used[0], column] = values[column]
    events.roots[0, values[1]] = events.used[0]
    events.used[0] += 1
