"""Softmax and the norms on rows that are shared among tiles."""

import numpy as np
import pytest

import tilewright as tw

START = "dim R = 3, W = 1000\ninput x: {0}[R, W]\nparam g: {0}[W]\nparam b: {0}[W]\n"
OPS = ("softmax(x)", "layernorm(x, g, b)", "rmsnorm(x, g)", "softmax(transpose(x), axis=0)")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("machine", "dtype", "split"), [("ipu21", "f16", "7"), ("wse2", "f32", "3x4"), ("ipu21", "f32", "2x3x2")]
)
def test_values(op, machine, dtype, split):
    graph = tw.parse(START.format(dtype) + f"y = {op}\nz = y * 2\noutput z")
    program = tw.compile(
        graph, tw.load_machine(machine, "6x4" if machine == "wse2" else 24), {"y.split": split}, effort=0
    )
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 1000)) + np.array([[0], [1000], [0]])
    x[2] = 7.3
    if "softmax" in op:
        x[0, :600] = -np.inf
    result = tw.run(program, {"x": x, "g": rng.standard_normal(1000), "b": rng.standard_normal(1000)}, check=True)
    assert result.check.passed, result.check.failures
    assert np.isfinite(result.outputs["z"]).all()


def test_a_long_softmax_is_no_slower_than_one_that_is_spelled_out():
    def cycles(text):
        graph = tw.parse(f"input x: f32[1, 128256]\n{text}\noutput y")
        return tw.run(tw.compile(graph, effort=0), timing_only=True).cycles

    assert cycles("y = softmax(x)") <= cycles("e = exp(x - max(x))\ny = e / sum(e)")


@pytest.mark.parametrize(("pins", "split"), [({"y.owners": "3x1"}, "1"), ({"y.owners": "3x5"}, "5")])
def test_pinned_owners_imply_the_split(pins, split):
    graph = tw.parse(START.format("f16") + "y = layernorm(x, g, b)\noutput y")
    assert tw.compile(graph, tw.load_machine("ipu21", 24), pins, effort=0).recipe["y.split"] == split


@pytest.mark.parametrize("split", ["0", "25", "1x2", "many"])
def test_an_impossible_split_is_refused(split):
    graph = tw.parse(START.format("f16") + "y = softmax(x)\noutput y")
    with pytest.raises(tw.Error, match="at most 24"):
        tw.compile(graph, tw.load_machine("ipu21", 24), {"y.split": split}, effort=0)


@pytest.mark.parametrize("norm", ["x * rsqrt(mean(x * x, axis=-1, keepdims=true) + 1e-5) * g", "layernorm_of(x)"])
def test_a_spelled_out_norm_can_run_as_one_kernel(norm):
    spelled = "def layernorm_of(x) {\nd = x - mean(x, axis=-1, keepdims=true)\n"
    spelled += "return d / sqrt(mean(d * d, axis=-1, keepdims=true) + 1e-5) * g + b\n}\n"
    graph = tw.parse(START.format("f32") + spelled + f"y = {norm}\noutput y", {"R": 8, "W": 64})
    sides = ({"y.method": method} for method in ("plain", "kernel"))
    contest = tw.ab(graph, tw.load_machine("ipu21", 8), *sides, effort=0, check=True)
    assert contest.a.check.passed and contest.b.check.passed
    np.testing.assert_allclose(contest.a.outputs["y"], contest.b.outputs["y"], atol=1e-5)
