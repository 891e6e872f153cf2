"""Attention, built in and spelled out, against a plain NumPy one."""

import numpy as np
import pytest
from cards import resident

import tilewright as tw

BUILT_IN = """
dim B = 2, HQ = 4, HK = 2, TQ = 24, TK = 48, E = 8
input q: {type}[B, HQ, TQ, E]
input k: {type}[B, HK, TK, E]
input v: {type}[B, HK, TK, 2 * E]
input keep: bool[B, 1, 1, TK]
input bias: {type}[HQ, TQ, TK]
input position: i32[]
o = attention(q, k, v{options})
output o
"""
SPELLED = """
dim H = 2, T = 64, E = 16
input q: f16[H, T, E]
input k: f16[H, T, E]
input v: f16[H, T, E]
scores = q @ transpose(k, axes=[0, 2, 1])
p = softmax(where(arange(T)[None] <= arange(T)[:, None], scores * 0.25, -inf))
o = p @ v
y = relu(o)
output y
"""
VARIANTS = {
    "": lambda data: 0,
    ", causal=true": lambda data: hidden(24),
    ", causal=true, offset=-3": lambda data: hidden(-3),
    ", causal=true, offset=position, mask=keep": lambda data: hidden(5) + np.where(data["keep"], 0, -np.inf),
    ", mask=bias": lambda data: data["bias"],
}


def hidden(offset):
    return np.where(np.arange(48) <= np.arange(24)[:, None] + offset, 0, -np.inf)


def seeded():
    rng = np.random.default_rng(0)
    shapes = {"q": (2, 4, 24, 8), "k": (2, 2, 48, 8), "v": (2, 2, 48, 16), "bias": (4, 24, 48)}
    data = {name: rng.standard_normal(shape).astype(np.float16) for name, shape in shapes.items()}
    return data | {"keep": rng.random((2, 1, 1, 48)) < 0.7, "position": np.int32(5)}


def expected(data, added):
    q, k, v = (data[name].astype(np.float64) for name in "qkv")
    weights = np.exp(q @ k.repeat(2, axis=1).swapaxes(-1, -2) / np.sqrt(8) + added)
    return weights @ v.repeat(2, axis=1) / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize(
    ("machine", "dtype", "pins"),
    [
        ("ipu21", "f16", {"method": "flash", "tiles": "1x2x1x2x3", "block": "5"}),
        ("ipu21", "f16", {"method": "plain", "tiles": "2x1x2x1x4", "partials": "f32"}),
        ("wse2", "f32", {"method": "flash", "tiles": "1x1x2x5x1", "block": "16"}),
        ("wse2", "f16", {"method": "plain", "tiles": "2x2x1x3x1"}),
        ("wormhole", "f16", {"method": "flash", "passes": "4", "tiles": "1x1x1x2x3"}),
        ("wormhole", "f32", {"method": "plain", "passes": "2", "tiles": "1x2x1x2x1"}),
        ("wormhole", "f16", {"kernels": "library"}),
    ],
)
def test_values(options, machine, dtype, pins):
    graph, data = tw.parse(BUILT_IN.format(type=dtype, options=options)), seeded()
    load = tw.load_machine if "kernels" in pins else resident
    result = tw.run(tw.compile(graph, load(machine, 16), pins, effort=0), data, check=True)
    assert result.check.passed, result.check.failures
    close = 1e-5 if dtype == "f32" else 6e-3
    np.testing.assert_allclose(result.outputs["o"], expected(data, VARIANTS[options](data)), atol=close)


def cycles(options, pins):
    graph = tw.parse(BUILT_IN.format(type="f16", options=options), {"B": 1, "TQ": 1024, "TK": 1024, "E": 32})
    return tw.run(tw.compile(graph, tw.load_machine("ipu21", 64), pins, effort=0), timing_only=True).cycles


def test_dealing_in_rounds_lets_every_tile_skip_what_is_causally_hidden():
    pins = {"method": "flash", "tiles": "1x2x1x16x2", "block": "64"}
    full, blocked, dealt = cycles("", pins), *(cycles(", causal=true", pins | {"rounds": n}) for n in (1, 8))
    assert dealt < 0.7 * full < blocked <= full


def test_long_attention_fits_only_as_flash():
    graph = tw.parse(BUILT_IN.format(type="f16", options=""), {"B": 1, "TQ": 2048, "TK": 2048})
    machine = tw.load_machine("ipu21", 16)
    assert tw.compile(graph, machine, effort=0).recipe["o.method"] == "flash"
    with pytest.raises(tw.Error, match="does not fit"):
        tw.compile(graph, machine, {"o.method": "plain"}, effort=0)


def test_spelled_out_attention_is_found_and_plain_keeps_its_ops():
    graph, machine = tw.parse(SPELLED), tw.load_machine("ipu21", 8)
    contest = tw.ab(graph, machine, {"o.method": "plain"}, {"o.method": "flash"}, effort=0, check=True)
    assert contest.a.check.passed and contest.b.check.passed
    assert "scores.grid" in contest.pair.a.recipe and "scores.grid" not in contest.pair.b.recipe
    assert contest.delta_cycles < 0
    np.testing.assert_allclose(contest.a.outputs["y"], contest.b.outputs["y"], atol=4e-3)
    for program in contest.pair[:2]:
        assert tw.compile(graph, machine, recipe=program.recipe, effort=0).estimate == program.estimate


@pytest.mark.parametrize("method", ["plain", "flash"])
@pytest.mark.parametrize("masked", ["where(~(ids > 0), -inf, s)", "s + where(ids > 0, 0.0, -inf)"])
def test_a_mask_that_the_device_computes_is_kept_for_the_whole_op(masked, method):
    text = f"input x: f32[6, 4]\ninput ids: i32[6]\ns = x @ transpose(x)\no = softmax({masked}) @ x\noutput o"
    x, ids = np.random.default_rng(0).standard_normal((6, 4), np.float32), np.array([5, 0, 3, 9, 0, 0])
    program = tw.compile(tw.parse(text), tw.load_machine("ipu21", 3), {"o.method": method, "fusion": "force"}, effort=0)
    result, weights = tw.run(program, {"x": x, "ids": ids}, check=True), np.exp(x @ x.T) * (ids > 0)
    assert result.check.passed
    np.testing.assert_allclose(result.outputs["o"], weights / weights.sum(1, keepdims=True) @ x, atol=1e-5)


@pytest.mark.parametrize("pins", [{"scores.grid": "2x4x1x1"}, {"o.grid": "2x4x1x1"}])
def test_a_pin_of_a_member_keeps_attention_plain(pins):
    graph, machine = tw.parse(SPELLED), tw.load_machine("ipu21", 8)
    assert tw.compile(graph, machine, effort=0).recipe["o.method"] == "flash"
    assert tw.compile(graph, machine, pins, effort=0).recipe["o.method"] == "plain"


def test_a_product_method_still_applies_to_the_second_product():
    graph = tw.parse("input x: f32[32, 32]\no = softmax(x @ transpose(x)) @ x\noutput o")
    program = tw.compile(graph, tw.load_machine("wse2", "2x2"), {"o.method": "cannon"}, effort=0)
    assert program.recipe["o.method"] == "cannon" and tw.run(program, check=True).check.passed


def test_one_pin_sets_the_method_of_every_attention():
    graph, machine = tw.parse(SPELLED + "z = attention(y, k, v)\noutput z"), tw.load_machine("ipu21", 8)
    plain = tw.compile(graph, machine, {"attention": "plain"}, effort=0).recipe
    flash = tw.compile(graph, machine, {"attention": "flash"}, recipe=plain, effort=0).recipe
    assert [(recipe["o.method"], recipe["z.method"]) for recipe in (plain, flash)] == [("plain",) * 2, ("flash",) * 2]


def test_every_option_of_flash_can_be_pinned_by_itself():
    graph, machine = tw.parse(SPELLED), tw.load_machine("ipu21", 8)
    own = [each for each in tw.compile(graph, machine, effort=0).decisions if each.key in ("o.tiles", "o.block")]
    for decision in own:
        pins = {decision.key: decision.options[-1].value}
        assert tw.compile(graph, machine, pins, effort=0).recipe.items() >= (pins | {"o.method": "flash"}).items()
    assert len(own) == 2
