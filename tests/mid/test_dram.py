"""Models that live in DRAM, on a torus and on the other fabrics."""

import numpy as np
import pytest
from cards import resident
from msgspec.structs import replace

import tilewright as tw
from tilewright.machine.dram import Dram

PRODUCT = """
dim M = 100, K = 192, N = 140
input a: {a}[M, K]
param b: {b}[K, N]
c = a @ b
output c
"""
LAYER = """
dim T = 200, D = 96, H = 160
input x: bf16[T, D]
param w: bf16[D, H]
param bias: bf16[H]
param g: bf16[H]
param v: bfp8[D, H]
up = x @ w
act = relu(up + bias)
norm = rmsnorm(act, g)
y = norm @ transpose(v) + x
output y
"""


def with_dram(name, tiles):
    dram = Dram(places=((0, 0), (1, 0), (1, 0)), bank_bytes=1 << 30, bytes_per_cycle=3, latency_cycles=100)
    return replace(tw.load_machine(name, tiles), dram=dram)


def checked(text, machine, pins, dims=None):
    program = tw.compile(tw.parse(text, dims), machine, pins, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    return program, result


def dram_bytes(result):
    steps = result.profile.manifest.steps
    return sum(sum(step.dram_read) for step in steps), sum(sum(step.dram_written) for step in steps)


@pytest.mark.parametrize(("a", "b"), [("bf16", "bf16"), ("f32", "bfp8"), ("bfp4", "bfp4")])
@pytest.mark.parametrize(
    "pins",
    [
        {"method": "multicast-2d", "block": "32x32x32", "a.memory": "dram", "b.memory": "dram"},
        {"method": "multicast-2d", "block": "64x96x128", "a.memory": "sram", "b.memory": "sram", "c.memory": "sram"},
        {"method": "multicast-1d", "block": "100x64x64", "a.memory": "sram", "b.memory": "dram"},
        {"method": "dram-sharded", "b.memory": "dram", "c.memory": "dram"},
        {"method": "blocked", "grid": "2x1x2", "a.memory": "dram", "b.memory": "dram", "c.memory": "dram"},
    ],
)
def test_products(a, b, pins):
    checked(PRODUCT.format(a=a, b=b), resident("wormhole", "2x2"), pins)


@pytest.mark.parametrize("b", ["sram", "dram"])
def test_operands_in_sram_are_multicast_by_the_tiles_that_hold_them(b):
    pins = {"method": "multicast-2d", "block": "32x64x32", "a.memory": "sram", "b.memory": b, "c.memory": "sram"}
    _, result = checked(PRODUCT.format(a="bfp8", b="bfp8"), resident("wormhole", "2x2"), pins, {"M": 64, "N": 128})
    assert dram_bytes(result) == (6 * 4 * 1088 * (b == "dram"), 0)


def test_each_block_of_a_result_reads_its_operands_again():
    pins = {"method": "multicast-2d", "block": "32x32x64", "a.memory": "dram", "b.memory": "dram"}
    _, result = checked(PRODUCT.format(a="bf16", b="bf16"), resident("wormhole", "2x2"), pins, {"M": 128, "N": 192})
    assert dram_bytes(result) == (2 * (3 * 128 * 192 + 2 * 192 * 192), 2 * 128 * 192)


@pytest.mark.parametrize("fusion", ["off", "force"])
def test_a_streamed_layer(fusion):
    pins = {"up.method": "multicast-2d", "up.block": "64x32x32", "norm.owners": "streamed", "norm.block": 2048}
    pins |= {"v.memory": "dram", "y.2.method": "multicast-2d", "fusion": fusion}
    checked(LAYER, resident("wormhole", "2x2"), pins)


def test_fusion_saves_trips_to_dram():
    pins = {"up.method": "multicast-2d", "up.memory": "dram", "act.memory": "dram"}
    contest = tw.ab(tw.parse(LAYER), resident("wormhole", "2x2"), pins=pins, effort=0, timing_only=True)
    assert contest.delta_cycles < 0 and all(np.less(dram_bytes(contest.b), dram_bytes(contest.a)))


@pytest.mark.parametrize(
    "machine",
    [with_dram("ipu21", 4), with_dram("wse2", "2x2"), resident("wormhole", "2x1"), tw.load_machine("wormhole", "2x1")],
)
def test_a_model_larger_than_sram_runs(machine):
    small = replace(machine, sram_bytes=machine.reserved_bytes + 36_000)
    text = "input x: f16[160, 256]\nparam w: f16[256, 320]\ny = softmax(x @ w + 1) * 2\noutput y"
    program, result = checked(text, small, {})
    assert program.recipe["w.memory"] == "dram"
    assert result.cycles > sum(dram_bytes(result)) / small.dram.banks / small.dram.bytes_per_cycle > 0
    with pytest.raises(tw.Error, match="does not fit"):
        tw.compile(tw.parse(text), replace(small, dram=None, runtime=None), effort=0)


def test_a_table_in_dram_is_read_only_where_it_is_asked_for():
    text = "input ids: i32[3, 2]\nparam table: bf16[5000, 64]\ny = gather(table, ids) * 2\noutput y"
    _, result = checked(text, resident("wormhole", "2x2"), {"table.memory": "dram"})
    assert dram_bytes(result) == (6 * 64 * 2, 0)


def test_what_dram_cannot_hold_is_refused_at_once():
    with pytest.raises(tw.Error, match="bytes of DRAM"):
        tw.compile(tw.parse(PRODUCT.format(a="f32", b="f32"), {"K": 70_000, "N": 70_000}), "wormhole")
    with pytest.raises(tw.Error, match="ipu21 has none"):
        tw.compile(tw.parse(PRODUCT.format(a="f32", b="f32")), "ipu21", {"b.memory": "dram"}, effort=0)


def test_an_input_that_a_loop_indexes_goes_from_pages_to_pages():
    text = "input x: bf16[32, 64]\ninput w: bf16[2, 64, 64]\nh = x\nrepeat i in 2 {\nh = tanh(h @ w[i])\n}\noutput h"
    program = tw.compile(tw.parse(text), tw.load_machine("wormhole", "2x2"), effort=0)
    assert tw.run(program, check=True).check.passed
