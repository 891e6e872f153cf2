"""Mixtures of experts, against loops over the tokens."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import tilewright as tw
from tilewright.compiling.compiler import Program
from tilewright.runtime.profile.summary import summarise

T, D, E, TOP, CAPACITY = 11, 6, 4, 2, 5
DIMS = {"T": T, "D": D, "E": E, "TOP": TOP, "CAPACITY": CAPACITY}
ROUTINGS = {
    "random": np.random.default_rng(0).integers(0, E, (T, TOP)),
    "balanced": np.arange(T * TOP).reshape(T, TOP) % E,
    "one expert": np.full((T, TOP), 2),
}
LAYER = f"""
input x: f32[{T}, {D}]
input experts: i32[{T}, {TOP}]
input gates: f32[{T}, {TOP}]
param w: f32[{E}, {D}, {D}]
buffers, slots = dispatch(x, experts, num_experts={E}, capacity={CAPACITY})
y = combine(buffers @ w, slots, gates)
output y, slots
"""


@pytest.fixture(autouse=True)
def unpriced_alternatives(monkeypatch):
    """A run prices every option that was not taken, for its profile, and that costs more than these runs do."""
    monkeypatch.setattr(Program, "decisions", ())


@pytest.fixture(scope="module", params=[("ipu21", 12), ("wse2", "4x3")], ids=["ipu21", "wse2"])
def machine(request):
    return tw.load_machine(*request.param)


def whole(seed, *shape):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def served(experts):
    """Each token's choices that find room, with the expert and the place in its buffer."""
    loads = [0] * E
    for (token, choice), expert in np.ndenumerate(experts):
        if loads[expert] < CAPACITY:
            yield token, choice, expert, loads[expert]
        loads[expert] += 1


def layer_data(experts):
    return {"x": whole(0, T, D), "experts": experts, "gates": whole(1, T, TOP), "w": whole(2, E, D, D)}


@pytest.mark.parametrize("grid", ["1x1x1", "3x2x2", "1x5x2"])
def test_a_layer_matches_a_loop_over_the_tokens_for_any_routing(machine, grid):
    program = tw.compile(tw.parse(LAYER), machine, {"buffers.grid": grid, "y.grid": grid}, effort=0)
    for experts in ROUTINGS.values():
        data, y, slots = layer_data(experts), np.zeros((T, D)), np.full((T, TOP), -1)
        for token, choice, expert, place in served(experts):
            y[token] += data["gates"][token, choice] * data["x"][token] @ data["w"][expert]
            slots[token, choice] = expert * CAPACITY + place
        found = tw.run(program, data).outputs
        assert_array_equal(found["slots"], slots)
        assert_array_equal(found["y"], y)


def test_the_summary_gives_loads_and_drops_and_splits_the_cycles_four_ways(machine):
    program = tw.compile(tw.parse(LAYER), machine, {"buffers.grid": "3x2x2"}, effort=0)
    results = [tw.run(program, layer_data(ROUTINGS[name])) for name in ("balanced", "one expert")]
    [balanced], [skewed] = (summarise(result.profile)["experts"] for result in results)
    assert (list(balanced["loads"]), balanced["dropped"], balanced["unfilled"]) == ([6, 6, 5, 5], 2, 0)
    assert (list(skewed["loads"]), skewed["dropped"], skewed["unfilled"]) == ([0, 0, 22, 0], 17, 15)
    assert balanced["cycles"]["padding"] == 0
    split = skewed["cycles"]
    assert set(split) == {"dispatch and combine", "expert compute", "padding", "communication"}
    assert min(split.values()) > 0
    assert split["padding"] == pytest.approx(3 * split["expert compute"], abs=4)
    assert 0.9 * results[1].cycles <= sum(split.values()) <= results[1].cycles


def test_the_example_layer_matches_a_loop_over_the_tokens(machine, examples):
    x, router, w1, w2 = whole(0, T, D) / 4, whole(1, D, E) / 4, whole(2, E, D, 8) / 4, whole(3, E, 8, D) / 4
    experts = np.argsort(-x @ router, kind="stable")[:, :TOP]
    gates, expected = softmax(np.take_along_axis(x @ router, experts, 1), axis=1), np.zeros((T, D))
    for token, choice, expert, _ in served(experts):
        up = x[token] @ w1[expert]
        hidden = up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3)))
        expected[token] += gates[token, choice] * hidden @ w2[expert]
    program = tw.compile(tw.load(examples / "moe.tw", DIMS | {"H": 8}), machine, effort=0)
    assert_allclose(tw.run(program, {"x": x, "router": router, "w1": w1, "w2": w2}).outputs["y"], expected, atol=5e-3)


def test_the_backward_example_matches_a_loop_over_the_tokens(machine, examples):
    program = tw.compile(tw.load(examples / "moe-backward.tw", DIMS), machine, effort=0)
    gates, dy, answers, dbuffers = whole(0, T, TOP), whole(1, T, D), *whole(2, 2, E, CAPACITY, D)
    for experts in ROUTINGS.values():
        danswers, dgates, dx = np.zeros_like(answers), np.zeros_like(gates), np.zeros_like(dy)
        for token, choice, expert, place in served(experts):
            danswers[expert, place] = gates[token, choice] * dy[token]
            dgates[token, choice] = answers[expert, place] @ dy[token]
            dx[token] += dbuffers[expert, place]
        data = {"experts": experts, "gates": gates, "answers": answers, "dy": dy, "dbuffers": dbuffers}
        np.testing.assert_equal(tw.run(program, data).outputs, {"danswers": danswers, "dgates": dgates, "dx": dx})
