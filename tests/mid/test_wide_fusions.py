"""Several heavy ops as one loop over blocks."""

import random

import numpy as np
import pytest
from cards import resident
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.compiling.compiler import PlanTooBig
from tilewright.frontend.graph.ir import walk
from tilewright.mid.ir import grids
from tilewright.mid.strategies import structure
from tilewright.mid.wide import cutting
from tilewright.mid.wide.quotes import quoted
from tilewright.mid.wide.regions import Regions
from tilewright.studies.ab import identical

MLP = """dim T = 32, D = 64, H = 128
input x: f16[T, D]
param w1: f16[D, H]
param b: f16[H]
param w2: f16[H, D]
up = x @ w1
h = gelu(up + b)
down = h @ w2
output down"""
GATED = """input x: f16[2, 16, 64]
param s: f16[64]
param w1: f16[128, 64]
param w3: f16[64, 128]
param w2: f16[128, 64]
n = rmsnorm(x, s)
gate = n @ transpose(w1)
up = n @ w3
y = (silu(gate) * up) @ w2
output y"""
IMAGE = "input x: f16[1, 4, 16, 12]\nparam w1: f16[8, 4, 3, 3]\nparam w2: f16[4, 8, 3, 3]\nc = conv(x, w1, padding=1)\n"
CONVOLUTIONS = IMAGE + "y = conv(relu(c + 1), w2, padding=1, stride=2)\noutput y"
POOLED = IMAGE + "y = max_pool(c, 3, stride=2, padding=1)\noutput y"
LOGITS = "input x: f16[4, 32]\nparam w: f16[32, 256]\nlogits = x @ w\n"
WHOLE = "add+gelu+gemm"
IPU, CARD = tw.load_machine("ipu21", 8), tw.load_machine("wormhole", "2x2")


def compiled(text, head, option, blocks=None, machine=IPU, **pins):
    pins |= {f"{head}.fusion": option} | ({f"{head}.blocks": blocks} if blocks else {})
    return tw.compile(tw.parse(text), machine, pins | {"kernels": "custom"}, effort=0)


def dram_bytes(result):
    return sum(sum(step.dram_read + step.dram_written) for step in result.profile.manifest.steps)


@pytest.mark.parametrize(
    ("text", "head", "option", "blocks", "machine"),
    [
        (MLP, "up", WHOLE, "2x2", IPU),
        (MLP, "up", WHOLE, "1x1", CARD),
        (GATED, "n", "gemm+gemm+silu+mul+gemm", "4x2", CARD),
        (GATED, "gate", "gemm+silu+mul", "1x2", IPU),
        (GATED, "n", "gemm+gemm", "2x2", tw.load_machine("wse2", "3x2")),
        (CONVOLUTIONS, "c", "add+relu+conv", "4x2", IPU),
        (POOLED, "c", "max_pool", "4x2", CARD),
        (LOGITS + "v, i = topk(logits, k=4)\noutput v, i", "logits", "topk+merge", "2x4", IPU),
        (LOGITS + "i = argmax(logits, axis=-1)\noutput i", "logits", "argmax+merge", "1x4", CARD),
    ],
    ids=lambda each: getattr(each, "name", None) or each.split()[-1],
)
def test_a_wide_fusion_gives_the_models_values_and_its_profile_replays(text, head, option, blocks, machine):
    program = compiled(text, head, option, blocks, machine)
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    assert max(each.relative_error for each in result.check.outputs.values()) < 0.01
    recipe = {decision.key: decision.chosen for decision in result.profile.manifest.decisions}
    again = tw.compile(program.graph, machine, recipe=recipe, effort=0)
    assert (recipe[f"{head}.fusion"], recipe[f"{head}.blocks"]) == (option, blocks) and recipe == program.recipe
    assert again.built.fingerprint == program.built.fingerprint and not again.planner.replanned()


def test_blocks_of_rows_keep_the_bits_and_the_decisions_say_that_others_may_not():
    grids = {"up.method": "blocked", "up.grid": "1x8x1", "down.method": "blocked", "down.grid": "1x4x1"}
    separate, fused = compiled(MLP, "up", "off", **grids), compiled(MLP, "up", WHOLE, "2x1", **grids)
    assert identical(tw.run(separate), tw.run(fused))
    assert next(decision for decision in fused.decisions if decision.key == "up.blocks").rounding


def test_on_a_card_it_is_one_program_of_ones_own():
    assert len(tw.run(compiled(MLP, "up", WHOLE, "2x2", CARD), timing_only=True).profile.query("programs")["step"]) == 1
    with pytest.raises(tw.Error, match="kernels=custom"):
        tw.compile(tw.parse(MLP), CARD, {"up.fusion": WHOLE})
    [fusion] = (decision for decision in tw.compile(tw.parse(MLP), CARD).decisions if decision.key == "up.fusion")
    assert "kernels=custom" in {each.value: each.reason for each in fusion.rejected}[WHOLE]


@pytest.mark.parametrize(
    ("text", "blocks", "reason"),
    [
        (MLP + ", h", None, "`h` is needed whole"),
        (MLP.replace("h @ w2", "reshape(h, [T, H]) @ w2"), None, r"\(reshape\) cannot run on blocks"),
        (MLP, "3x1", "3 divides no axis of the rows of `down`"),
        (MLP, "1x3", "3 does not divide the inner axis, of 128"),
        (MLP, "2", "must be rows x inner"),
    ],
)
def test_a_refusal_gives_its_reason(text, blocks, reason):
    with pytest.raises(tw.Error, match=reason):
        compiled(text, "up", WHOLE, blocks)


def test_the_search_fuses_what_would_not_fit_without_dram():
    graph = tw.parse(MLP, {"T": 1024, "D": 16, "H": 2048})
    machine = tw.load_machine("ipu21", 4)
    with pytest.raises(PlanTooBig):
        tw.compile(graph, machine, {"fusion": "off"}, effort=0)
    program = tw.compile(graph, machine, effort=0)
    assert program.recipe["up.fusion"] == WHOLE and tw.run(program, check=True).check.passed


def test_the_search_keeps_a_large_hidden_tensor_out_of_dram_where_that_gains():
    graph = tw.parse(MLP, {"T": 1024, "D": 32, "H": 4096})
    machine = resident(tiles="2x2", settings={"dram.bytes_per_cycle": 0.5})
    fused, separate = (
        tw.run(tw.compile(graph, machine, pins), timing_only=True) for pins in ({}, {"up.fusion": "add+gelu"})
    )
    assert fused.cycles < separate.cycles and dram_bytes(fused) < dram_bytes(separate) / 2


def test_whatif_ranks_it_and_can_undo_it():
    graph = tw.parse(MLP)
    for pins, change in (({}, f"up.fusion={WHOLE}"), ({"up.fusion": WHOLE}, "up.fusion=off")):
        ranking = tw.whatif(graph, IPU, pins=pins, effort=0, timing_only=True)
        [row] = (row for row in ranking.rows if row.change == (change,))
        recipe = {decision.key: decision.chosen for decision in ranking.profile.manifest.decisions}
        run = tw.run(tw.compile(graph, IPU, dict([change.split("=")]), recipe=recipe, effort=0), timing_only=True)
        assert row.delta_cycles == run.cycles - ranking.cycles != 0


def random_chain(rng):
    """Two heavy ops with light ones around them, perhaps in a loop."""
    dtype, is_image = rng.choice(["f32", "f16"]), rng.random() < 0.4
    rows, width, hidden = rng.choice([4, 6, 12]), rng.choice([4, 8]), rng.choice([8, 12, 24])

    def window():
        return f"stride={rng.choice([1, 1, 2])}, padding={rng.choice([0, 1])}"

    if is_image:
        shapes = [rng.choice([1, 2]), width, 3 * rows, 9], [hidden, width, 3, 3], [width, hidden, 2, 2], [hidden, 1, 1]
        first = f"conv(n, u, {window()}, dilation={rng.choice([1, 2])})"
        last = rng.choice([f"conv(h, v, {window()})", f"max_pool(h, 2, {window()})", f"avg_pool(h, 2, {window()})"])
    else:
        shapes = [2] * rng.randrange(2) + [rows, width], [width, hidden], [hidden, width], [hidden]
        first, last = "n @ u", rng.choice(["h @ v", "h @ v", "argmax(h, axis=-1)"])
    kinds = ("input x", "param u", "param v", "param b")
    lines = [f"{kind}: {dtype}{shape}" for kind, shape in zip(kinds, shapes, strict=True)]
    before = rng.choice(["x * 0.5", "abs(x)", "softmax(x)", "x - mean(x, axis=-1, keepdims=true)"])
    between = rng.choice(["a", "relu(a + b)", "a * sigmoid(a)", "softmax(a)", f"tanh(a) * ({first})"])
    body = [f"n = {before}", f"a = {first}", f"h = {between}", f"y = {last}"]
    if last == "h @ v" and rng.random() < 0.3:
        return "\n".join([*lines, "repeat i in 2 {", *body, "x = x + y", "}", "output x"])
    return "\n".join([*lines, *body, "output y"])


@pytest.mark.broad
@settings(derandomize=True, deadline=None, phases=[Phase.generate], max_examples=25)
@given(st.integers(0, 2**32))
def test_random_regions_in_random_blocks_give_the_references_values(seed):
    rng = random.Random(seed)
    graph = tw.parse(text := random_chain(rng))
    machine, regions = rng.choice([IPU, CARD, tw.load_machine("wse2", "2x2")]), Regions(graph)
    cuts = [
        (region, quote.blocks)
        for node in walk(graph.nodes)
        for region in regions.of(node)
        for quote in quoted(machine, region, regions.constants)
        if quote.blocks.rows * quote.blocks.inner <= 12
    ]
    assume(cuts)
    region, blocks = rng.choice(cuts)
    check = tw.run(compiled(text, region.name, region.spelling, grids.spell(blocks), machine), check=True).check
    assert check.passed, (text, region.spelling, blocks, check.failures)


def test_a_block_with_the_wrong_bounds_is_caught(monkeypatch):
    stretches = cutting._Loop._stretches
    monkeypatch.setattr(
        cutting._Loop, "_stretches", lambda loop, v, own: stretches(loop, v, own._replace(start=own.start + 1))
    )
    check = tw.run(compiled(CONVOLUTIONS, "c", "add+relu+conv", "4x1"), check=True).check
    assert not check.passed and "do not add up" in check.failures[0]


def test_an_accumulator_that_does_not_start_from_zero_is_caught(monkeypatch):
    blank = structure._blank

    def spoilt(draft, value, node):
        draft.clear(total := blank(draft, value, node), node, 0.25)
        return total

    monkeypatch.setattr(structure, "_blank", spoilt)
    result = tw.run(compiled(MLP, "up", WHOLE, "1x4"), check=True)
    assert not result.check.passed and np.isfinite(result.outputs["down"]).all()
