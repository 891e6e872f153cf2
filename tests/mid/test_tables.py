"""Tables that are used where they lie: a tied weight, and the experts that tokens pick."""

import numpy as np
import pytest
from cards import FREE_REQUESTS, resident
from numpy.testing import assert_array_equal

import tilewright as tw

TIED = """dim T = 5, V = 200, D = 96
input i: i32[T]
param e: f16[V, D]
h = gather(e, i)
head = transpose(e)
y = matmul(h * 2, head, out=f32)
output y"""
PICKED = """dim E = 5
input x: f32[{rows}]
input i: i32[{picks}]
param w: f32[E, 64, 64]
m = gather(w, i)
y = x @ {matrices} + 1
output y"""


def whole(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def tied(machine, pins):
    program, data = tw.compile(tw.parse(TIED), machine, pins, effort=0), {"i": [0, 199, 7, 7, -3], "e": whole(200, 96)}
    result = tw.run(program, data, check=True)
    assert result.check.passed
    assert_array_equal(result.outputs["y"], 2 * data["e"][data["i"]] @ data["e"].T)
    return [load.value.name for load in program.built.plan.loads if load.role == "constant"]


def bytes_read(result):
    return sum(sum(step.dram_read) for step in result.profile.manifest.steps)


@pytest.mark.parametrize(
    "pins",
    [{"h.grid": "4x1x3"}, {"h.grid": "3x2x2", "e.storage": "resident"}, {"h.grid": "2x5x1", "e.storage": "once"}],
)
def test_a_product_multiplies_a_tied_table_on_the_tiles_that_hold_it(pins):
    assert tied(tw.load_machine("ipu21", 12), pins | {"y.method": "tied"}) == ["e"]


@pytest.mark.parametrize("method", ["blocked", "multicast-1d", "dram-sharded"])
def test_a_tied_table_is_one_array_in_dram(method):
    assert tied(resident("wormhole", "2x2"), {"e.memory": "dram", "head.memory": "dram", "y.method": method}) == ["e"]


@pytest.mark.broad
@pytest.mark.parametrize(("machine", "tokens"), [("ipu21", 1), ("ipu21", 32), ("wormhole", 1)])
def test_a_tied_table_of_655_megabytes_is_stored_once(machine, tokens):
    chip = resident(machine, settings=FREE_REQUESTS if machine == "wormhole" else {})
    program = tw.compile(tw.parse(TIED, {"T": tokens, "V": 128_000, "D": 2560}), chip)
    assert [load.value.name for load in program.built.plan.loads if load.role == "constant"] == ["e"]
    if machine == "wormhole":
        assert program.estimate < 1.2 * 655e6 / (12 * 24)


@pytest.mark.parametrize(
    ("rows", "picks", "matrices", "method"),
    [
        ((3, 1, 2, 64), (3, 2), "m", "blocked"),
        ((2, 3, 40, 64), (3,), "transpose(m, axes=[0, 2, 1])", "multicast-2d"),
        ((2, 64), (), "m", "multicast-1d"),
    ],
)
def test_a_product_reads_the_matrices_that_are_picked_from_their_table(rows, picks, matrices, method):
    text = PICKED.format(rows=str(list(rows))[1:-1], picks=str(list(picks))[1:-1], matrices=matrices)
    pins = {"w.memory": "dram", "m.method": "consumer", "y.1.method" if matrices == "m" else "y.2.method": method}
    program = tw.compile(tw.parse(text), resident("wormhole", "2x2"), pins, effort=0)
    x, w, i = whole(*rows), whole(5, 64, 64), np.resize([4, 0, -2, 4, 1, 2], picks)
    result = tw.run(program, {"x": x, "w": w, "i": i}, check=True)
    assert result.check.passed
    assert_array_equal(result.outputs["y"], x @ (w[i] if matrices == "m" else w[i].swapaxes(1, 2)) + 1)
    assert result.cycles == tw.run(program, timing_only=True).cycles


@pytest.mark.broad
@pytest.mark.parametrize(("tokens", "experts"), [(1, 64), (8, 64), (8, 256)])
def test_dram_traffic_follows_the_picks_and_not_the_experts(examples, tokens, experts):
    graph, picked = tw.load(examples / "moe-decode.tw", {"T": tokens, "E": experts}), tokens * 2 * 2 * 1024 * 2048 * 2
    for machine in ("wormhole", resident(settings=FREE_REQUESTS)):
        result = tw.run(tw.compile(graph, machine, effort=0), timing_only=True)
        assert picked <= bytes_read(result) < 1.1 * picked
    assert result.cycles < 1.9 * picked / (12 * 24)
