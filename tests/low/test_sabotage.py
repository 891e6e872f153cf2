"""A broken tile program is refused by the verifier, and fails or gives a wrong answer if it is run anyway."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.errors import InvalidProgram
from tilewright.compiling.confirm import Built
from tilewright.frontend.data.binding import bind
from tilewright.low.program import Call, Exchange, written
from tilewright.low.verifier import verify
from tilewright.mid.ir.verifier import verify as verify_plan
from tilewright.running.loaded import Loaded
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

    table, rows = part.messages, others(part.sends)
    if sends:
        table = replace(table, sends=kept(part.sends), shard=table.shard[rows], source_offset=table.source_offset[rows])
    if receives:
        table = replace(table, receives=kept(part.receives))
    return with_step(program, step, replace(step, parts=(replace(part, messages=table), *step.parts[1:])))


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


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda table: {"sends": table.sends._replace(size=table.sends.size - 2)}, "not whole, aligned words"),
        (lambda table: {"source_offset": np.full_like(table.shard, 2)}, "not whole, aligned words"),
        (lambda table: {"source_offset": table.source_offset + (1 << 12)}, "reaches outside `up, partials`"),
        (lambda table: {"sends": table.sends._replace(offset=table.sends.offset - 4)}, "reaches outside"),
        (lambda table: {"shard": (table.shard + 1) % len(table.senders)}, "send what another tile holds"),
    ],
)
def test_a_message_that_is_broken_after_its_program_passed_is_refused(program, change, refusal):
    step = gathering(program)
    part = replace(step.parts[0], messages=replace(step.parts[0].messages, **change(step.parts[0].messages)))
    with pytest.raises(InvalidProgram, match=refusal):
        verify(with_step(program, step, replace(step, parts=(part,))).built.low)


def test_fresh_memory_is_poisoned(program):
    assert np.isnan(tw.run(with_low(program, steps=())).outputs["y"]).all()


def test_at_full_size_a_dropped_bias_and_one_dropped_partial_each_fail_the_check(published_mlp):
    program = published_mlp.b
    data = bind(program.graph, None, 0)
    down, steps = products(program)[1], [step for step, _ in written(program.built.low.steps)]

    def zero_one_partial(activity, done, total):
        if activity == "simulating" and steps[done] is down:
            device = loaded.device
            [block] = down.forms[down.form[700]].signature.results
            zeros = np.zeros((1, *block.shape), np.uint16)
            start = device.sram.locate(down.tiles[700:701], down.results[0].start[700:701], 0, block.bytes)
            device.sram.store(block, start, zeros)

    loaded = Loaded(program, {**data.values, "b1": 0 * data.values["b1"]}, zero_one_partial)
    _, check = loaded.run(data, check=True)
    assert not check.passed
    assert [failure.partition(":")[0] for failure in check.failures] == ["`act.1` (add)", "`down` (matmul)"]


@pytest.fixture(scope="module")
def summa():
    graph = tw.parse("input a: f32[16, 16]\ninput b: f32[16, 16]\nc = a @ b\noutput c")
    return tw.compile(graph, tw.load_machine("wse2", "2x2"), {"c.method": "summa", "c.grid": "2x2"}, effort=0)


def with_body(steps, change):
    return tuple(replace(step, body=tuple(change(*step.body))) if hasattr(step, "body") else step for step in steps)


def test_a_kernel_that_reads_a_buffer_before_its_wait_is_refused(summa):
    def hasty(relay, arrived, call, sent):
        assert (arrived.until, call.kernel.name) == ("arrived", "gemm")
        return relay, call, arrived, sent

    plan, low = summa.built.plan, summa.built.low
    with pytest.raises(InvalidProgram, match=r"`gemm` reads `c, \w+ spare`, and does not wait until .* has arrived"):
        verify_plan(replace(plan, steps=with_body(plan.steps, hasty)))
    with pytest.raises(InvalidProgram, match=r"\(gemm\) reads `c, left spare` on tile 0, and does not wait"):
        verify(replace(low, steps=with_body(low.steps, hasty)))


def test_a_transfer_that_is_never_waited_for_is_refused(summa):
    low = summa.built.low
    with pytest.raises(InvalidProgram, match="does not end with the transfers in flight that it began with"):
        verify(replace(low, steps=with_body(low.steps, lambda relay, arrived, call, sent: (relay, arrived, call))))


def test_a_kernel_that_overwrites_what_is_being_sent_is_refused(summa):
    def onto_the_source(relay, arrived, call, sent):
        return relay, arrived, replace(call, results=(relay.legs[0].source,)), sent

    low = summa.built.low
    with pytest.raises(InvalidProgram, match=r"writes `c, left block` on tile 0, and does not wait until .* has sent"):
        verify(replace(low, steps=with_body(low.steps, onto_the_source)))


def test_a_buffer_that_dies_while_it_is_being_sent_is_refused():
    graph = tw.parse("input x: f32[8, 8]\na = exp(x)\nb = exp(a)\noutput b")
    pins = {"a.owners": "2x1", "b.owners": "1x2"}
    low = tw.compile(graph, tw.load_machine("wse2", "2x1"), pins, effort=0).built.low
    short = replace(low.buffers["a"], last=low.buffers["a"].last - 1)
    with pytest.raises(InvalidProgram, match="`a` is no longer live when the tiles wait"):
        verify(replace(low, buffers={**low.buffers, "a": short}))
