"""A broken tile program is refused by the verifier, and fails or gives a wrong answer if it is run anyway."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.errors import InvalidProgram
from tilewright.compiling.confirm import Built
from tilewright.frontend.data.binding import bind
from tilewright.low.program import Call, Exchange
from tilewright.low.verifier import verify
from tilewright.running.runner import execute, load_device
from tilewright.runtime.timing.charges import Deadlock

MODEL = "input x: f16[12, 64]\nparam w: f16[64, 32]\nparam b: f16[32]\nup = x @ w\ny = gelu(up + b)\noutput y"


@pytest.fixture(scope="module", params=[("ipu21", 8), ("wse2", "4x2")], ids=["ipu21", "wse2"])
def program(request):
    pins = {"up.grid": "2x2x2", "up.fusion": "off"} | ({"up.collective": "scatter"} if "wse2" in request.param else {})
    program = tw.compile(tw.parse(MODEL), tw.load_machine(*request.param), pins, effort=0)
    assert tw.run(program, check=True).check.passed
    return program


def with_low(program, **changes):
    return replace(program, built=Built(program.built.plan, replace(program.built.low, **changes)))


def with_step(program, old, new):
    return with_low(program, steps=tuple(new if step is old else step for step in program.built.low.steps))


def gathering(program):
    return next(s for s in program.built.low.steps if isinstance(s, Exchange) and "partials" in s.label.name)


def products(program):
    return [step for step in program.built.low.steps if isinstance(step, Call) and step.kernel.name == "gemm"]


def without_a_flow(program, sends=True, receives=True):
    step = gathering(program)
    part = step.parts[0]
    sender, audience = part.sends.sender[-1], part.sends.audience[-1]

    def others(table):
        return np.flatnonzero((table.sender != sender) | (table.audience != audience))

    def kept(table):
        return type(table)(*(column[others(table)] for column in table))

    if sends:
        part = replace(part, sends=kept(part.sends), source=part.source.take(others(part.sends)))
    if receives:
        part = replace(part, receives=kept(part.receives))
    return with_step(program, step, replace(step, parts=(part, *step.parts[1:])))


def test_a_dropped_send_is_refused_and_deadlocks(program):
    broken = without_a_flow(program, receives=False)
    with pytest.raises(InvalidProgram, match=r"tile \d+ expects \d+ bytes from tile \d+, which sends 0"):
        verify(broken.built.low)
    with pytest.raises(Deadlock, match=r"deadlock.*tile \d+ waits"):
        tw.run(broken)


def test_a_dropped_receive_is_refused(program):
    with pytest.raises(InvalidProgram, match="expects 0 bytes"):
        verify(without_a_flow(program, sends=False).built.low)


def test_a_transfer_dropped_at_both_ends_fails_the_check(program):
    check = tw.run(without_a_flow(program), check=True).check
    assert not check.passed
    assert "`up`" in check.failures[0]


def test_overlapped_live_buffers_are_refused_and_fail_the_check(program):
    low, step = program.built.low, gathering(program)
    part = step.parts[0]
    source, target = low.buffers[part.source.buffer], low.buffers[part.target.buffer]
    moved = replace(target, addresses=source.addresses[source.rows(target.tiles)])

    def relocated(address, tiles):
        if address.buffer != target.name:
            return address
        return address._replace(start=address.start + (moved.addresses - target.addresses)[target.rows(tiles)])

    def rewritten(step):
        if isinstance(step, Exchange):
            return replace(step, parts=tuple(replace(p, target=relocated(p.target, p.receivers)) for p in step.parts))
        if isinstance(step, Call):
            return replace(step, operands=tuple(relocated(address, step.tiles) for address in step.operands))
        return step

    broken = with_low(program, buffers={**low.buffers, target.name: moved}, steps=tuple(map(rewritten, low.steps)))
    with pytest.raises(InvalidProgram, match=r"overlaps .* on tile \d+ while both are live"):
        verify(broken.built.low)
    assert not tw.run(broken, check=True).check.passed


@pytest.mark.parametrize("shift", [1 << 20, -(1 << 13)])
def test_an_address_outside_the_tile_is_refused_and_stops_the_run(program, shift):
    [call] = products(program)
    start = call.results[0].start + shift * (call.tiles == 3)
    broken = with_step(program, call, replace(call, results=(call.results[0]._replace(start=start),)))
    with pytest.raises(InvalidProgram, match=r"reaches outside `up, partials` on tile 3"):
        verify(broken.built.low)
    with pytest.raises(InvalidProgram, match="tile 3 reaches outside its SRAM"):
        tw.run(broken)


def test_a_buffer_that_is_used_after_its_life_is_refused(program):
    buffers = program.built.low.buffers
    short = replace(buffers["up, partials"], last=buffers["up, partials"].first)
    with pytest.raises(InvalidProgram, match="`up, partials`, which is not live"):
        verify(with_low(program, buffers={**buffers, short.name: short}).built.low)


def test_a_message_of_half_a_word_is_refused(program):
    step = gathering(program)
    part = replace(step.parts[0], sends=step.parts[0].sends._replace(size=step.parts[0].sends.size - 2))
    with pytest.raises(InvalidProgram, match="not whole, aligned words"):
        verify(with_step(program, step, replace(step, parts=(part,))).built.low)


def test_fresh_memory_is_poisoned(program):
    assert np.isnan(tw.run(with_low(program, steps=())).outputs["y"]).all()


def test_at_full_size_a_dropped_bias_and_one_dropped_partial_each_fail_the_check(published_mlp):
    program = published_mlp.b
    data = bind(program.graph, None, 0).values
    device, _ = load_device(program, {**data, "b1": 0 * data["b1"]})
    down = products(program)[1]

    def zero_one_partial(activity, done, total):
        if program.built.low.steps[done] is down:
            [block] = down.forms[down.form[700]].signature.results
            zeros = np.zeros((1, *block.shape), np.uint16)
            device.sram.store(block, down.tiles[700:701], down.results[0].start[700:701], zeros)

    _, check = execute(program, device, data, True, zero_one_partial)
    assert not check.passed
    assert [failure.partition(":")[0] for failure in check.failures] == ["`act.1` (add)", "`down` (matmul)"]
