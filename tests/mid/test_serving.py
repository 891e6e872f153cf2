"""What a serving step needs: a window, a cap on the scores, a position for each user, and a narrow cache."""

import numpy as np
import pytest
from cards import resident
from msgspec.structs import replace

import tilewright as tw
from tilewright.frontend.language.printer import print_graph
from tilewright.machine.dram import Dram
from tilewright.machine.trims import Trim

ATTENTION = """
dim B = 3, T = 5, S = 96, E = 32
type A = f16, KV = A
input q: A[B, 4, T, E]
param k: KV[B, 2, S, E]
param v: KV[B, 2, S, E]
input at: i32[B]
input position: i32
o = attention(q, k, v, causal=true, {})
output o
"""
CACHE = """
dim B = 3, T = 2, S = 64
type KV = f16
input new: f16[2, B, 2, T, 32]
input at: i32[B]
state cache: KV[2, B, 2, S, 32]
repeat layer in 2 {
    cache = update_each(cache, cast(new[layer], KV), at=[layer, 0, 0, at])
}
"""
AT = np.array([0, 91, 40], np.int32)
IN_DRAM = {"k.memory": "dram", "v.memory": "dram"}
VARIANTS = {
    "offset=at": (AT, 96, 0),
    "offset=at, window=7, softcap=1.5": (AT, 7, 1.5),
    "offset=position, window=33": (50, 33, 0),
    "offset=20, window=3": (20, 3, 0),
}


def machine(name, tiles=8):
    if name.endswith("+dram"):
        dram = Dram(places=((0, 0), (1, 0)), bank_bytes=1 << 30, bytes_per_cycle=3, latency_cycles=100)
        return replace(tw.load_machine(name.removesuffix("+dram"), tiles), dram=dram)
    return resident("wormhole", tiles) if name == "resident" else tw.load_machine(name, tiles)


def expected(data, offsets, window, cap):
    q, k, v = (data[name].astype(np.float64) for name in "qkv")
    scores = q @ k.repeat(2, axis=1).swapaxes(-1, -2) / np.sqrt(32)
    behind = np.reshape(offsets, (-1, 1, 1, 1)) + np.arange(q.shape[2])[:, None] - np.arange(96)
    weights = np.exp(cap * np.tanh(scores / cap) if cap else scores) * ((behind >= 0) & (behind < window))
    return weights @ v.repeat(2, axis=1) / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize(
    ("name", "queries", "types", "pins"),
    [
        ("ipu21", 5, {"KV": "f8"}, {"method": "flash", "tiles": "1x1x1x2x3", "block": "5"}),
        ("wse2", 5, {"A": "f32", "KV": "f16"}, {"method": "plain", "tiles": "2x2x1x1x2"}),
        ("resident", 5, {}, {"passes": "2", "keys": "48", "tiles": "1x2x1x1x3", **IN_DRAM}),
        ("wormhole", 1, {"A": "bf16", "KV": "bfp8"}, {}),
    ],
)
def test_attention_gives_numpys_values(options, name, queries, types, pins):
    graph, rng = tw.parse(ATTENTION.format(options), {"T": queries}, types=types), np.random.default_rng(0)
    shapes = {"q": (3, 4, queries, 32), "k": (3, 2, 96, 32), "v": (3, 2, 96, 32)}
    data = {key: rng.integers(-7, 8, shape) / 4 for key, shape in shapes.items()} | {"at": AT, "position": 50}
    result = tw.run(tw.compile(graph, machine(name), pins, effort=0), data, check=True)
    assert result.check.passed, result.check.failures
    np.testing.assert_allclose(result.outputs["o"], expected(data, *VARIANTS[options]), atol=0.02)
    assert print_graph(tw.parse(print_graph(graph))) == print_graph(graph)


@pytest.mark.parametrize("name", ["ipu21", "wse2", "resident", "wormhole", "ipu21+dram", "wse2+dram"])
def test_time_follows_the_keys_that_are_seen(name):
    pins, dims = {} if name in ("ipu21", "wse2") else IN_DRAM, {"B": 2, "T": 1, "S": 512 if "wse2" in name else 4096}
    full, windowed = (
        tw.compile(tw.parse(ATTENTION.format(options), dims), machine(name, 16), pins, effort=0)
        for options in ("offset=at", "offset=at, window=32")
    )
    last, sessions = dims["S"] - 1, {program: tw.Session(program) for program in (full, windowed)}

    def run(program, *at):
        result = sessions[program].run({"q": np.ones((2, 4, 1, 32)), "at": at, "position": 0})
        return result.cycles, sum(sum(step.dram_read) for step in result.unpriced().manifest.steps)

    early, mixed, late, window = run(full, 9, 20), run(full, 9, last), run(full, last, last), run(windowed, last, last)
    assert max(early[0], window[0]) < 0.8 * late[0] and mixed[0] <= late[0]
    expected = [tw.run(program, timing_only=True).cycles for program in (full, windowed)]
    assert [late[0], window[0]] == pytest.approx(expected, rel=0.02)
    if pins:
        assert max(early[1], window[1]) < 0.3 * late[1] and early[1] < mixed[1] <= late[1]


def test_a_trimmed_read_is_charged_for_each_page_of_which_the_simulator_keeps_something():
    rng, shape = np.random.default_rng(0), (4, 1, 3, 24, 1)
    origins = np.array([[user, 0, 0, place, 0] for user in (0, 2) for place in (0, 12)])
    for _ in range(100):
        trim, offsets = Trim(int(rng.integers(12)), int(rng.integers(1, 4)), 72, 0), rng.integers(-5, 80, 4)
        pages = trim.kept(shape, {}, offsets).reshape(2, 2, 3, 2, 3, 4).any(axis=-1)
        shares = trim.shares(origins, np.tile([2, 1, 3, 12, 1], (4, 1)), {}, offsets, rows=4)
        np.testing.assert_allclose(shares, pages.mean(axis=(1, 2, 4)).ravel())


@pytest.mark.parametrize(
    ("name", "kind", "pins"),
    [
        ("ipu21", "f16", {"cache.owners": "1x2x1x4x1"}),
        ("wse2", "f16", {}),
        ("resident", "bfp8", {"cache.memory": "dram"}),
        ("wormhole", "bfp8", {}),
    ],
)
def test_each_user_writes_its_own_place_of_a_cache(name, kind, pins):
    graph, rng = tw.parse(CACHE, types={"KV": kind}), np.random.default_rng(0)
    session, wanted = tw.Session(tw.compile(graph, machine(name), pins, effort=0)), np.zeros((2, 3, 2, 64, 32))
    for at in ([0, 62, 31], [1, 5, 40]):
        new = rng.integers(-8, 8, (2, 3, 2, 2, 32))
        assert session.run({"new": new, "at": at}, check=True).check.passed
        for user, start in enumerate(at):
            wanted[:, user, :, start : start + 2] = new[:, user]
    np.testing.assert_array_equal(session.state["cache"], wanted)
    assert print_graph(tw.parse(print_graph(graph))) == print_graph(graph)
    with pytest.raises(tw.Error, match=r"the start 63 at position \[1\] of `at` is out of range"):
        session.run({"new": new, "at": [0, 63, 0]})


@pytest.mark.parametrize("name", ["ipu21", "wormhole"])
def test_one_start_for_each_user_is_on_the_axis_after_theirs(name):
    text = "input x: f32[2, 4]\ninput b: f32[2, 2]\ninput at: i32[2]\ny = update_each(x, b, at=at + 1)\noutput y"
    program, data = tw.compile(tw.parse(text), machine(name, 4)), {"x": np.zeros((2, 4)), "b": [[1, 2], [3, 4]]}
    assert tw.run(program, data | {"at": [1, -1]}).outputs["y"].tolist() == [[0, 0, 1, 2], [3, 4, 0, 0]]
    with pytest.raises(tw.Error, match="`update_each`: the start 3"):
        tw.run(program, data | {"at": [2, 0]})


@pytest.mark.parametrize(("name", "rows"), [("wormhole", 64), ("resident", 48)])
def test_experts_in_block_floats_are_gathered_without_rounding_again(name, rows):
    graph = tw.parse(
        f'import "std"\ninput x: bf16[1, 64]\ninput picked: i32[1, 2]\ninput gates: f32[1, 2]\n'
        f"param up: bfp8[4, {rows}, 64]\nparam down: bfp8[4, 64, {rows}]\n"
        "y = experts(x, picked, gates, up, up, down)\noutput y"
    )
    assert tw.run(tw.compile(graph, machine(name, 4), effort=0), check=True).check.passed


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("attention(x, x, x, window=2)", "add `causal=true`"),
        ("attention(x, x, x, causal=true, window=0)", "cannot hold 0 keys"),
        ("attention(x, x, x, softcap=0)", "`softcap` cannot be 0"),
        ("attention(x, x, x, causal=true, offset=at[:2])", r"or i32\[3\]"),
        ("attention(x[:, 0], x[:, 0], x[:, 0], causal=true, offset=at)", "an axis before their heads"),
        ("attention(x, cast(x, f32), cast(x, f32))", "f32"),
        ("update_each(x, x[:2], at=at)", "needs all 3 entries"),
        ("update_each(x, x, at=[at])", "for an axis after axis 0"),
        ("update_each(x, x)", "needs starts"),
        ("update(x, x, at=[0, at])", "`update_each` takes one for each"),
    ],
)
def test_a_wrong_call_says_how_to_mend_it(call, words):
    with pytest.raises(tw.Error, match=words):
        tw.parse(f"input x: f16[3, 2, 4, 8]\ninput at: i32[3]\ny = {call}\noutput y")
