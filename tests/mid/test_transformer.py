"""A tiny SigLIP, and the rewrites that a transformer needs: each keeps the bits."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import tilewright as tw

TINY = {"L": 2, "SIDE": 9, "PATCH": 2, "D": 32, "HEADS": 2, "H": 48}
CAST = "input x: f16[16, 64]\nparam w: f8<-4>[64, 32]\nx8 = cast(x * 2, f8<{}>)\ny = x8 @ w\noutput y"


@pytest.fixture(scope="module")
def machine():
    return tw.load_machine("ipu21", 6)


@pytest.fixture(scope="module")
def siglip(examples, machine):
    return tw.compile(tw.load(examples / "siglip.tw", TINY), machine, effort=0)


def checked(program, data=None):
    result = tw.run(program, data, check=True)
    assert result.check.passed, result.check.failures
    return result


def step_names(result):
    return [step.name for step in result.profile.manifest.steps]


def variants(text, machine, pins, key, values):
    return [checked(tw.compile(tw.parse(text), machine, {**pins, key: value}, effort=0)) for value in values]


def test_siglip_passes_the_check_and_two_runs_agree(siglip):
    first, second = checked(siglip), tw.run(siglip)
    assert np.isfinite(first.outputs["embedding"]).all()
    assert_equal((first.outputs, first.cycles), (second.outputs, second.cycles))


def test_siglip_passes_the_check_with_two_images_and_no_fusion(examples, machine):
    program = tw.compile(tw.load(examples / "siglip.tw", TINY | {"B": 2}), machine, {"fusion": "off"}, effort=0)
    assert checked(program).outputs["embedding"].shape == (2, 32)


def test_more_layers_add_cycles_and_no_steps(siglip, examples, machine):
    deeper = tw.compile(tw.load(examples / "siglip.tw", TINY | {"L": 9}), machine, recipe=siglip.recipe, effort=0)
    short, long = (tw.run(program, timing_only=True) for program in (siglip, deeper))
    assert step_names(long) == step_names(short)
    assert long.cycles > 2 * short.cycles


def test_merged_siblings_are_one_product_with_the_same_bits(machine):
    text = "input x: f16[12, 32]\nparam a: f16[32, 32]\nparam b: f16[32, 16]\nq = x @ a\nk = x @ b\noutput q, k"
    data = {name: np.random.default_rng(n).integers(-7, 8, (n, m)) for name, n, m in (("x", 12, 32), ("a", 32, 32))}
    data["b"] = data["a"][::-1, :16]
    for choice, products in (("merged", 1), ("apart", 2)):
        result = checked(tw.compile(tw.parse(text), machine, {"q.siblings": choice}, effort=0), data)
        assert_equal(result.outputs, {"q": data["x"] @ data["a"], "k": data["x"] @ data["b"]})
        assert step_names(result).count("gemm") == products


def test_products_with_different_scales_are_not_offered_as_siblings(machine):
    text = "input x: f8[8, 32]\nparam a: f8<-4>[32, 16]\nparam b: f8<{}>[32, 16]\nq = x @ a\nk = x @ b\noutput q, k"
    same, different = (tw.compile(tw.parse(text.format(scale)), machine, effort=0).recipe for scale in (-4, -5))
    assert "q.siblings" in same
    assert "q.siblings" not in different


def test_add_and_layernorm_fuse_and_keep_the_bits(machine):
    text = "input x: f16[13, 40]\ninput r: f16[13, 40]\nparam g: f16[40]\ns = x + r\ny = layernorm(s, g, g)\noutput y"
    apart, fused = variants(text, machine, {"s.owners": "6x1"}, "s.fusion", ["off", "layernorm"])
    assert "add+layernorm" in set(step_names(fused)) - set(step_names(apart))
    assert_equal(fused.outputs, apart.outputs)


def test_a_cast_before_a_move_halves_its_bytes_and_keeps_the_bits(machine):
    pins = {"fusion": "off", "x8.1.owners": "6x1", "y.method": "blocked", "y.grid": "1x2x1"}
    before, after = variants(CAST.format(-4), machine, pins, "x8.owners", ["producer", "consumer"])
    early, late = (sum(s.bytes for s in r.profile.manifest.steps if s.kind == "move") for r in (before, after))
    assert 2 * early == late > 0
    assert_equal(before.outputs, after.outputs)


@pytest.mark.parametrize("grid", ["6x1x1", "2x1x2"])
def test_an_epilogue_stores_its_input_for_a_residual(machine, grid):
    text = "input x: f16[12, 64]\nparam w: f16[64, 32]\nup = x @ w\ny = gelu(up)\nz = y[::-1] + up\noutput z"
    apart, fused = variants(text, machine, {"up.method": "blocked", "up.grid": grid}, "up.fusion", ["off", "gelu"])
    assert any(name.endswith("+gelu") for name in step_names(fused))
    assert sum(name.startswith("gemm") for name in step_names(fused)) == 1
    assert_equal(fused.outputs, apart.outputs)


@pytest.mark.parametrize("pins", [{"fusion": "force"}, {"fusion": "off", "x8.owners": "consumer", "y.grid": "1x2x1"}])
def test_clipped_values_are_counted_once_wherever_the_cast_runs(machine, pins):
    x, w = np.ones((16, 64)), np.ones((64, 32))
    x[3, :5] = -8
    result = checked(tw.compile(tw.parse(CAST.format(-4)), machine, pins, effort=0), {"x": x, "w": w})
    assert result.profile.manifest.clipped["x8"] == 5


def test_clipped_values_add_up_over_the_passes_of_a_loop(machine):
    text = "input x: f16[8]\nh = x\nrepeat i in 3 {\nh8 = cast(h * 2, f8)\nh = cast(h8, f16)\n}\noutput h"
    result = checked(tw.compile(tw.parse(text), machine, effort=0), {"x": np.array([128.0, 64, 32, 16, 1, 1, 1, 1])})
    assert result.profile.manifest.clipped == {"h8": 3 + 2 + 1}


def test_a_proposed_scale_stops_the_clipping(cli):
    def clipped(scale):
        Path("m.tw").write_text(CAST.format(scale))
        return cli("run", "m.tw", "--data", "d.npz", "--tiles", 2, "--effort", 0, "--json").json["clipped"]["x8"]

    np.savez("d.npz", x=np.random.default_rng(0).uniform(-400, 400, (16, 64)), w=np.full((64, 32), 0.25))
    assert clipped(-4) > 900
    [proposal] = [
        row for row in cli("scales", "m.tw", "--data", "d.npz", "--json").json["scales"] if row["value"] == "x8"
    ]
    assert proposal["proposed"] == 2
    assert clipped(proposal["proposed"]) == 0
