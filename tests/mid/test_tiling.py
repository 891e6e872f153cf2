"""Every op goes through a small SRAM in passes, and gives the reference's values."""

import random
from contextlib import suppress

import numpy as np
import pytest
from cards import FREE_REQUESTS, resident
from random_graphs import random_model

import tilewright as tw
from tilewright.mid.planner.keys import valid_keys

ROOM = 48_000  # bytes on each of four tiles
HEADS = "input q: bf16[{B}, 4, {T}, 32]\ninput k: bf16[{B}, 2, {S}, 32]\ninput v: bf16[{B}, 2, {S}, 32]\n"
IMAGE = "input x: bf16[{B}, 32, {H}, 32]\nparam w: bf16[32, 32, 3, 3]\nparam b: bf16[32, 1, 1]\n"
MATRIX = "input x: bf16[500, 420]\n"
TOO_LARGE = {
    "batched product": "input a: bf16[13, 64, 64]\ninput b: bf16[13, 64, 96]\nparam c: bf16[96]\ny = gelu(a @ b + c)",
    "product of large matrices": "input a: bf16[2, 32, 256]\nparam b: bf16[2, 256, 512]\ny = a @ b",
    "broadcast batch": "input a: bf16[3, 1, 64, 64]\ninput b: bf16[1, 7, 64, 64]\ny = a @ b",
    "rows of a batch": "input a: bf16[3, 150, 96]\nparam b: bfp8[96, 330]\ninput r: bf16[3, 150, 330]\ny = a @ b + r",
    "attention": HEADS.format(B=5, T=96, S=96) + "y = attention(q, k, v)",
    "causal attention": HEADS.format(B=1, T=640, S=640) + "y = attention(q, k, v, causal=true)",
    "attention at a position": HEADS.format(B=1, T=200, S=1024)
    + "input at: i32[]\ny = attention(q, k, v, causal=true, offset=at)",
    "masked attention": HEADS.format(B=2, T=128, S=512)
    + "input m: bool[2, 1, 128, 512]\ny = attention(q, k, v, mask=m)",
    "decoding": HEADS.format(B=1, T=1, S=4096) + "y = attention(q, k, v, causal=true, offset=4000)",
    "convolution": IMAGE.format(B=7, H=16) + "y = relu(conv(x, w, padding=1) + b)",
    "one large image": IMAGE.format(B=1, H=151) + "y = conv(x, w, padding=1, stride=2) + b",
    "max pool": IMAGE.format(B=1, H=151) + "y = max_pool(x - 9, window=[3, 3], stride=2, padding=1)",
    "mean pool": IMAGE.format(B=1, H=150) + "y = avg_pool(x, window=[3, 3], padding=1)",
    "sum of rows": MATRIX + "y = sum(x, axis=1)",
    "mean of columns": MATRIX + "y = mean(x, axis=0, keepdims=true) + 1",
    "sum of all": MATRIX + "y = sum(x)",
    "max of all": MATRIX + "y = max(x - 9)",
    "min of integers": "input x: i32[100003]\ny = min(x + 99)",
    "argmax": MATRIX + "y = argmax(x, axis=0)",
    "topk": MATRIX + "y, z = topk(x, k=3)\noutput z",
    "distances": "param p: f32[3001, 32]\ninput q: f32[2, 32]\ny = sqdist(p, q)",
    "norm": MATRIX + "param g: bf16[420]\ny = rmsnorm(x, g) * 2",
    "concat": MATRIX + "y = concat([x, x[:, :100] + 1], axis=1)",
    "strided slices": MATRIX + "y = x[:, ::2] * x[:, 1::2]",
    "transposed output": MATRIX + "y = transpose(x + 1)",
    "channels first": "input x: bf16[2, 30, 48, 64]\ny = transpose(x, axes=[0, 3, 1, 2])",
    "sliced by a loop": MATRIX
    + "y = x\nrepeat i in 5 {\ny = update(y, x[i * 100 : i * 100 + 100] * 2, at=[i * 100])\n}",
    "columns by a loop": MATRIX + "y = x[:, :70]\nrepeat i in 6 {\ny = y + x[:, i * 70 : i * 70 + 70]\n}",
    "heads merged": "input x: bf16[4, 500, 64]\ny = relu(reshape(transpose(x, axes=[1, 0, 2]), [500, 256]))",
    "lookup": "param t: bf16[2000, 128]\ninput i: i32[3, 333]\ny = gather(t, i)",
    "carried value": MATRIX + "param g: bf16[3, 420]\ny = x\nrepeat i in 3 {\ny = y * g[i]\n}",
    "carried view": MATRIX + "y = x\nrepeat i in 2 {\ny = y[::-1]\n}",
    "cache": MATRIX + "input at: i32[]\nstate c: bf16[700, 420]\nc = update(c, x, at=[at])\ny = c[650:]",
}


def small(name="wormhole", room=ROOM, load=resident):
    return load(name, "2x2", {"sram_bytes": tw.load_machine(name).reserved_bytes + room})


def values_of(graph):
    return [value for node in graph.nodes for value in node.results]


def checked(text, machine, pins=None):
    program = tw.compile(tw.parse(text + "\noutput y"), machine, pins, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    return program, result


@pytest.mark.broad
@pytest.mark.parametrize("case", TOO_LARGE)
def test_an_op_that_exceeds_all_sram_streams(case):
    program, result = checked(TOO_LARGE[case], small())
    assert max(value.type.elements * value.dtype.size for value in values_of(program.graph)) > ROOM
    if "offset=at" not in TOO_LARGE[case]:  # which is estimated for a full cache
        assert program.estimate == pytest.approx(result.cycles, rel=0.15)


@pytest.mark.broad
@pytest.mark.parametrize("case", TOO_LARGE)
def test_it_streams_in_a_librarys_programs_too(case):
    program, _ = checked(TOO_LARGE[case], machine := small(load=tw.load_machine))
    assert program.peak_tile_bytes <= machine.sram_bytes


@pytest.mark.parametrize(
    ("case", "pins"),
    [
        ("batched product", {"y.1.passes": 5, "y.1.fusion": "add+gelu"}),
        ("causal attention", {"y.passes": 6, "y.keys": 64, "y.tiles": "1x1x1x2x2", "y.method": "flash"}),
        ("causal attention", {"y.passes": 40, "y.method": "plain"}),
        ("masked attention", {"y.passes": 12, "y.keys": 32, "y.method": "flash"}),
        ("one large image", {"y.1.passes": 19, "y.1.method": "im2col"}),
        ("sum of all", {"y.passes": 224, "y.grid": "1x1"}),
    ],
)
def test_any_number_of_passes_gives_the_same_values(case, pins):
    program, _ = checked(TOO_LARGE[case], small("blackhole", 4 * ROOM), pins)
    assert {key: program.recipe[key] for key in pins} == {key: str(value) for key, value in pins.items()}


def test_causal_passes_are_charged_for_the_keys_that_they_see():
    pins = {"y.method": "flash", "y.passes": 8, "y.keys": 64, "y.tiles": "1x1x2x2x1"}
    causal, result = checked(TOO_LARGE["causal attention"], small(room=4 * ROOM), pins)
    full, _ = checked(TOO_LARGE["causal attention"].replace(", causal=true", ""), small(room=4 * ROOM), pins)
    assert result.cycles == tw.run(causal, timing_only=True).cycles
    assert 0.5 < result.cycles / tw.run(full, timing_only=True).cycles < 0.8


def test_two_strided_slices_read_their_rows_once():
    text = "input x: bf16[512, 512]\ny = x[:, ::2] * x[:, 1::2]"
    steps = checked(text, small())[1].profile.manifest.steps
    assert sum(sum(step.dram_read) for step in steps) == 512 * 512 * 2


def test_a_machine_without_dram_refuses_passes():
    with pytest.raises(tw.Error, match="has no DRAM"):
        checked(TOO_LARGE["sum of all"], tw.load_machine("ipu21", 4), {"y.passes": 2})


ATTENTION = "input q: bf16[{H}, {T}, 128]\ninput k: bf16[{K}, {T}, 128]\ny = attention(q, k, k, causal=true)"
SQUARE = "input x: bf16[8192, 8192]\n"
STEM = "input x: bf16[32, 3, 224, 224]\nparam w: bf16[64, 3, 7, 7]\nstem = conv(x, w, stride=2, padding=3)\n"


@pytest.mark.broad
@pytest.mark.parametrize(
    ("text", "most_cycles"),
    [
        (ATTENTION.format(H=32, K=8, T=2560), 6.5e6),
        (ATTENTION.format(H=1, K=1, T=8192), 2.5e6),
        ("input a: bf16[8, 32, 2048]\nparam b: bf16[8, 2048, 4096]\ny = a @ b", 7e5),
        ("input a: bf16[64, 512, 512]\ninput b: bf16[64, 512, 512]\ny = a @ b", 7e5),
        (STEM + "y = transpose(stem, axes=[0, 2, 3, 1])", 2.5e6),
        (STEM + "y = stem", 1e6),
        (STEM + "y = stem + stem[::-1]", 1.5e6),
        ("input x: bf16[256, 512, 256]\ny = transpose(x)", 6e5),
        (SQUARE + "y = mean(x, axis=0)", 7e5),
        (SQUARE + "y = argmax(x, axis=1)", 1.1e7),
        (SQUARE + "y = concat([x, x], axis=0)", 2.5e6),
        (SQUARE + "y = x[:, ::2] * x[:, 1::2]", 5e6),
        ("input x: bf16[32, 32000]\ny = softmax(x)", 8e4),
        ("input x: bf16[8192, 4096]\nparam g: bf16[4096]\ny = rmsnorm(x, g)", 7e5),
    ],
)
def test_ops_of_real_sizes_fit_a_card(text, most_cycles):
    graph = tw.parse(text + "\noutput y")
    assert tw.run(tw.compile(graph, resident(settings=FREE_REQUESTS)), timing_only=True).cycles < most_cycles
    in_programs = tw.compile(graph, "wormhole", effort=0)
    assert tw.run(in_programs, timing_only=True).cycles == pytest.approx(in_programs.estimate, rel=0.25)


@pytest.mark.broad
def test_a_prefill_of_32768_tokens_fits_a_card(examples):
    program = tw.compile(tw.load(examples / "llama-prefill.tw"), "wormhole", effort=0)
    assert program.bound < program.estimate < 4e10


def random_attention(rng):
    batch, heads, group, queries, keys = (rng.choice(n) for n in ([1, 3], [1, 2, 3], [1, 2], [1, 9, 24], [6, 24, 35]))
    mask = [rng.choice([1, n]) for n in (batch, heads * group, queries, keys)][rng.randrange(3) :]
    options = rng.choice(
        ["", ", causal=true", f", causal=true, offset={rng.randrange(keys)}", ", causal=true, offset=at"]
    )
    return f"""input q: f16[{batch}, {heads * group}, {queries}, 8]
        input k: f16[{batch}, {heads}, {keys}, 8]
        param v: f16[{batch}, {heads}, {keys}, 12]
        input m: {rng.choice(["bool", "f16"])}{mask}
        input at: i32[]
        y = attention(q, k, v{options}{rng.choice(["", ", mask=m"])}) * 2
        output y"""


def in_random_passes(seed):
    """Small pages let small tensors be cut. Says how many pins of passes were legal."""
    rng = random.Random(seed)
    graph = tw.parse(random_attention(rng) if seed % 4 == 0 else random_model(rng, f8=False, windows=seed % 4 == 1))
    machine, pins = resident("wormhole", rng.choice(["1x1", "2x1", "3x2"]), {"dram.page": [2, 4]}), {}
    program = tw.compile(graph, machine, effort=0)
    for key in valid_keys(graph):
        name, _, choice = key.rpartition(".")
        tried = {key: rng.choice([2, 3, 5, 12])} if choice in ("passes", "keys") else {}
        if choice == "order":
            tried = {f"{name}.owners": "streamed", f"{name}.block": rng.choice([4, 16, 64])}
        with suppress(tw.Error):
            if tried:
                program = tw.compile(graph, machine, pins | tried, recipe=program.recipe, effort=0)
                pins |= tried
    failures = tw.run(program, check=True).check.failures
    assert all("is all NaN" in failure for failure in failures), (pins, failures)
    return len(pins)


@pytest.mark.broad
def test_random_models_in_random_passes_agree_with_the_reference():
    assert sum(map(in_random_passes, range(12))) > 12


@pytest.mark.parametrize(
    ("shape", "selection"),
    [
        ([1200, 1000], "y = argmax(x)"),
        ([100_000, 2], "y = argmin(x, axis=0, keepdims=true)"),
        ([2, 1, 100_000], "y, z = topk(x, k=5)\noutput z"),
        ([100_000], "y = argmax(x)\nrepeat i in 2 {\ny = y + argmin(x * cast(i, bf16))\n}"),
    ],
)
@pytest.mark.parametrize("load", [resident, tw.load_machine])
def test_a_selection_along_a_row_larger_than_sram_keeps_its_ties_and_nan(shape, selection, load):
    graph, rng = tw.parse(f"input x: bf16{shape}\n{selection}\noutput y"), np.random.default_rng(0)
    x = rng.integers(-20, 20, shape).astype(np.float32)
    x.flat[rng.integers(x.size, size=2)] = np.nan
    outputs = tw.run(tw.compile(graph, small(load=load), effort=0), {"x": x}).outputs
    for name, expected in tw.evaluate(graph, {"x": x}).items():
        np.testing.assert_array_equal(outputs[name].astype(np.float32), expected.astype(np.float32))
