"""State stays on the device, and `update` writes it in place wherever that is safe."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.frontend.graph.reference import evaluate_with_state
from tilewright.mid.ir.steps import Move, each_step

START = """
dim S = 24, T = 2
input p: i32[]
input new: f32[T, 3, 4]
state a: f32[S, 3, 4]
state b: f32[S, 3, 4]
"""
MODELS = {
    "in place": "a = update(a, new, at=[p])\ny = sum(a, axis=0)",
    "twice": "a = update(update(a, new, at=[p]), new[:1, :2] * 2, at=[3, 1])\ny = a",
    "old value read later": "c = update(a, new, at=[p])\ny = c - a\na = c",
    "old value is the output": "y = a\na = update(a, new, at=[p])",
    "swap": "a, b = b, update(a, new, at=[p])\ny = a + 1",
    "not kept": "y = update(a, new, at=[p])",
    "from itself": "a = update(a, a[1:3] + new, at=[p])\nb = update(b, b[::-1], at=[0])\ny = a + b",
    "replaced": "y = a\na = a * 0.5 + sum(new)\nb = broadcast(new[0], [S, 3, 4])",
    "in a loop": "repeat i in 3 {\na = update(a, new[0] + a[i], at=[i])\nb = update(b, a[i], at=[i + 5])\n}\ny = a * b",
    "read in a loop": "c = a\nrepeat i in 3 {\nc = update(c, new + a[i], at=[p])\n}\na = c\ny = b",
    "one pass only": "y = a\nrepeat i in 2 {\ny = y + update(b, new, at=[i])\n}",
    "no state": "y = zeros([S, 3, 4], f32)\nrepeat i in 4 {\ny = update(y, new, at=[i * 3])\n}",
}
DECODER = """
dim L = 2, S = 512, T = 1
input p: i32[]
input x: f16[T, 4, 16]
state keys: f16[L, S, 2, 16]
state values: f16[L, S, 2, 16]
def heads(x) {
    return transpose(x, axes=[1, 0, 2])
}
h = x
repeat l in L {
    keys = update(keys, h[:, :2], at=[l, p])
    values = update(values, h[:, 2:], at=[l, p])
    o = attention(heads(h), heads(keys[l]), heads(values[l]), causal=true, offset=p)
    h = heads(o)
}
output h
"""


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("machine", "tiles"), [("ipu21", 7), ("wse2", "3x2"), ("wormhole", "2x2")])
def test_runs_follow_the_reference(model, machine, tiles):
    graph, rng = tw.parse(START + MODELS[model] + "\noutput y"), np.random.default_rng(0)
    state = {name: rng.integers(-9, 9, (24, 3, 4)).astype(np.float32) for name in "ab"}
    pins = {"a.memory": "dram", "b.memory": "dram"} if machine == "wormhole" else {}
    session = tw.Session(tw.compile(graph, tw.load_machine(machine, tiles), pins, effort=0), state)
    for position in (0, 11, 22):
        inputs = {"p": np.int32(position), "new": rng.integers(-9, 9, (2, 3, 4)).astype(np.float32)}
        outputs, state = evaluate_with_state(graph, inputs | state)
        result = session.run(inputs, check=True)
        assert result.check.passed, result.check.failures
        np.testing.assert_equal((result.outputs, session.state), (outputs, state))


@pytest.mark.parametrize("start", ["p", "p + 1"])
def test_a_start_out_of_range_is_refused_and_the_state_is_kept(start):
    graph = tw.parse(START + f"a = update(a, new, at=[{start}])\noutput a")
    session = tw.Session(tw.compile(graph, tw.load_machine("ipu21", 4), effort=0))
    with pytest.raises(tw.Error, match="out of range"):
        session.run({"p": np.int32(23), "new": np.ones((2, 3, 4))})
    assert not session.state["a"].any()


def test_a_decode_step_leaves_its_cache_where_it_is_and_follows_its_length():
    machine, rng = tw.load_machine("ipu21", 16), np.random.default_rng(0)
    prefill = tw.Session(tw.compile(tw.parse(DECODER, {"T": 5}), machine, effort=0))
    assert prefill.run({"p": np.int32(0), "x": rng.standard_normal((5, 4, 16))}, check=True).check.passed
    program = tw.compile(tw.parse(DECODER), machine, effort=0)
    moves = [step for step, _ in each_step(program.built.plan.steps) if isinstance(step, Move)]
    assert not {tensor.name for move in moves for tensor in move.reads} & {"keys", "values"}

    session = tw.Session(program, prefill.state)
    results = [session.run({"p": np.int32(p), "x": rng.standard_normal((1, 4, 16))}, check=True) for p in (5, 250, 511)]
    assert all(result.check.passed for result in results)
    assert results[0].cycles < results[1].cycles < results[2].cycles == tw.run(program, timing_only=True).cycles
    assert results[0].profile.manifest.host_cycles.inputs < 100
    assert session.state["keys"].dtype == np.float16 and session.state["keys"][:, :6].all()


def test_an_output_that_its_state_overwrites_is_planned_apart_from_its_like():
    graph = tw.parse("state a: f32[6, 2]\ninput x: f32[6, 2]\nz = a\ny = x + 1\na = x\noutput z, y")
    session, x = tw.Session(tw.compile(graph, tw.load_machine(tiles=4), effort=0)), np.ones((6, 2), np.float32)
    first, second = (session.run({"x": x * factor}).outputs for factor in (3, 5))
    assert (first["z"] == 0).all() and (second["z"] == 3).all() and (second["y"] == 6).all()


def test_a_loop_that_carries_a_row_of_what_it_overwrites_is_planned_apart_from_its_like():
    loop = (
        "y{0} = x\nz{0} = x\nrepeat i in 2 {{\nrow = {1}[i]\nz{0} = z{0} + row\ny{0} = broadcast(row, [16, 16])\n}}\n"
    )
    graph = tw.parse("input x: f32[16, 16]\n" + loop.format(0, "x") + loop.format(1, "z1") + "output y0, z0, y1, z1")
    x = np.arange(256, dtype=np.float32).reshape(16, 16)
    outputs = tw.run(tw.compile(graph, tw.load_machine(tiles=3), effort=0), {"x": x}).outputs
    assert (outputs["y0"] == x[1]).all() and (outputs["y1"] == x[0] + x[1]).all()


def test_updates_in_what_a_loop_carries_are_planned_apart_from_those_in_a_copy():
    writes = "{0} = update(update(update({1}, row, at=[0]), row, at=[1]), row, at=[2]) * 2\n"
    loop = "repeat i in 2 {\n" + writes.format("y", "y + 1") + writes.format("z", "z") + "}\n"
    graph = tw.parse("input x: f32[8, 8]\ninput row: f32[8]\ny = x\nz = x\n" + loop + "output y, z")
    program = tw.compile(graph, tw.load_machine(tiles=4), effort=0)
    outputs = tw.run(program, {"x": np.ones((8, 8)), "row": np.full(8, 3)}).outputs
    assert outputs["y"][:, 0].tolist() == [6] * 3 + [10] * 5 and outputs["z"][:, 0].tolist() == [6] * 3 + [4] * 5
