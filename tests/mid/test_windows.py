"""Convolutions and pools on the device: halos, methods, splits and epilogues."""

from pathlib import Path

import numpy as np
import pytest
from differential import any_case, try_case

import tilewright as tw
from tilewright.frontend.language.printer import print_graph
from tilewright.mid.ir.steps import Compute, Move, each_step

LATTICE = Path(__file__).parents[2] / "examples/machines/lattice.toml"
MACHINES = [("ipu21", 16), ("wse2", "4x4"), (LATTICE, "4x4")]


def layer(call, x="f16[1, 32, 7, 6]", w="f16[32, 32, 3, 3]"):
    return tw.parse(f"input x: {x}\nparam w: {w}\n{call}\noutput y")


def checked(graph, machine=MACHINES[0], **pins):
    program = tw.compile(graph, tw.load_machine(*machine), {f"y.{key}": pins[key] for key in pins}, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    return program, result


def steps_of(program, kind):
    return [step for step, _ in each_step(program.built.plan.steps) if isinstance(step, kind)]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("conv(x, w)", [21, 32, 43, 54]),
        ('conv(x, w, padding="same")', [21, 32, 43, 54, 5]),
        ("conv(x, w, stride=2, dilation=2, padding=[[2, 0]])", [10, 31, 53]),
        ("max_pool(x, 2)", [2, 4]),
        ("max_pool(-x, 3, stride=2, padding=1)", [-1, -2, -4]),
        ("avg_pool(x, 2, padding=1)", [0.5, 2.5, 4.5]),
        ("avg_pool(x, 2, padding=1, count_include_pad=false)", [1, 2.5, 4.5]),
    ],
)
def test_values_worked_by_hand(call, expected):
    graph = layer(f"y = {call}", "f32[1, 1, 5]", "f32[1, 1, 2]")
    data = {"x": [[[1, 2, 3, 4, 5]]], "w": [[[1, 10]]]}
    assert tw.evaluate(tw.parse(print_graph(graph)), data)["y"].ravel().tolist() == expected
    pins = {"y.grid": "1x2x1x1" if call.startswith("conv") else "1x2x1"}
    program = tw.compile(graph, tw.load_machine("ipu21", 2), pins, effort=0)
    assert tw.run(program, data).outputs["y"].ravel().tolist() == expected


@pytest.mark.parametrize("machine", MACHINES, ids=["ipu21", "wse2", "lattice"])
@pytest.mark.parametrize(("method", "kernels"), [("direct", ["conv"]), ("im2col", ["patches", "patch_gemm"])])
def test_every_axis_cut_at_once(machine, method, kernels):
    program, _ = checked(layer("y = conv(x, w, padding=[[1, 2], 1])"), machine, method=method, grid="1x2x2x2x2")
    assert [call.kernel.name for call in steps_of(program, Compute)][: len(kernels) + 1] == [*kernels, "sum"]


@pytest.mark.parametrize(
    ("options", "w", "grid"),
    [
        ("groups=32, stride=2", "[64, 1, 3, 3]", "1x2x1x4x1x1"),
        ("groups=2, dilation=2", "[64, 16, 2, 3]", "1x3x1x2x2x1"),
        ("padding=4, stride=3", "[3, 32, 1, 2]", "1x5x3x1x1"),  # with gaps, and tiles that read only padding
    ],
)
def test_groups_gaps_and_wide_padding(options, w, grid):
    for method in ("direct", "im2col"):
        checked(layer(f"y = conv(x, w, {options})", w=f"f16{w}"), method=method, grid=grid)


@pytest.mark.parametrize(("call", "rows"), [("3, stride=1, padding=1", [5, 6, 5]), ("1, stride=2", [2, 2, 2])])
def test_a_tile_fetches_what_its_windows_read_and_no_more(call, rows):
    program, _ = checked(layer(f"y = max_pool(x, {call})", x="i32[1, 4, 12]"), grid="1x3x1")
    assert steps_of(program, Compute)[0].operands[0].partition.cuts[1].sizes.tolist() == rows


def test_halos_come_straight_from_the_rows_of_a_product():
    text = "p = x @ w\ny = avg_pool(transpose(reshape(p, [2, 5, 6, 16]), axes=[0, 3, 1, 2]), 3, stride=1, padding=1)"
    program, _ = checked(layer(text, "f16[60, 16]", "f16[16, 16]"), grid="1x3x2x1")
    image = steps_of(program, Compute)[-1].operands[0]
    (delivery,) = (each for move in steps_of(program, Move) for each in move.deliveries if each.target == image)
    assert delivery.source.name == "p" and not delivery.staging


@pytest.mark.parametrize("grid", ["1x4x2x2x1", "1x2x2x1x2"])
def test_an_epilogue_changes_the_cycles_and_no_bit(grid):
    graph = layer("param b: f16[32, 1, 1]\nc = conv(x, w, padding=1)\ny = relu(c * b + b + x)")
    pins = [
        {"c.grid": grid, "c.method": "direct", "fusion": "off", "c.fusion": fusion}
        for fusion in ("off", "mul+add+add+relu")
    ]
    off, fused = (tw.compile(graph, tw.load_machine("ipu21", 16), each, effort=0) for each in pins)
    off, fused = tw.run(off), tw.run(fused)
    assert fused.cycles < off.cycles
    np.testing.assert_array_equal(off.outputs["y"], fused.outputs["y"])


@pytest.mark.parametrize(("channels", "method"), [(3, "im2col"), (64, "direct")])
def test_patches_pay_only_where_a_tap_has_few_channels(channels, method):
    graph = layer("y = conv(x, w)", f"f16[1, {channels}, 24, 24]", f"f16[16, {channels}, 3, 3]")
    assert tw.compile(graph, tw.load_machine("ipu21", 4), effort=0).recipe["y.method"] == method


def test_narrow_partials_that_overflow_are_named_and_wide_ones_mend_it():
    graph = layer("y = conv(x, w)", "f16[1, 32, 3]", "f16[1, 32, 2]")
    data = {"x": np.full((1, 32, 3), 64), "w": np.repeat([64, -64], 32).reshape(1, 32, 2)}
    narrow, wide = (
        tw.run(tw.compile(graph, tw.load_machine("ipu21", 2), {"grid": "1x1x1x2", "partials": kind}), data, check=True)
        for kind in ("f16", "f32")
    )
    assert "y.partials=f32" in narrow.check.failures[0]
    assert wide.check.passed and not wide.outputs["y"].any()


@pytest.mark.parametrize("seed", [14, 19, 34])
def test_random_cases_with_windows(seed):
    assert try_case(any_case, seed) == "agreed"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("conv(x, w, groups=2)", "cannot take"),
        ("conv(x, w[0])", "cannot take"),
        ("conv(x[0, 0], w)", "no spatial axis"),
        ("conv(x, w, stride=0)", "`stride` cannot be 0"),
        ("conv(x, w, stride=[1])", "2 spatial axes"),
        ("conv(x, w, dilation=3)", "spans 7, and axis 3 has only 6"),
        ("conv(x, w, padding=-1)", "cannot slide"),
        ('conv(x, w, padding="full")', "cannot be padded"),
        ("conv(x, cast(w, f32))", "mixes f16 and f32"),
        ("max_pool(x, 2, padding=2)", "only padding"),
        ("avg_pool(x, 1.5)", "must be an integer"),
    ],
)
def test_errors(call, message):
    with pytest.raises(tw.Error, match=message):
        layer(f"y = {call}")


def test_a_grid_may_not_cut_through_several_groups():
    with pytest.raises(tw.Error, match="must have them whole"):
        checked(layer("y = conv(x, w, groups=2)", w="f16[64, 16, 3, 3]"), grid="1x1x1x1x2x1")
