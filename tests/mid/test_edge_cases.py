"""Cases that have gone wrong in other compilers. Each holds on every machine and tile count, fused or not."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import tilewright as tw

MACHINES = [("ipu21", 1), ("ipu21", 3), ("ipu21", 64), ("wse2", "1x1"), ("wse2", "3x1"), ("wse2", "4x4")]


@pytest.fixture(scope="module", params=MACHINES, ids=lambda machine: f"{machine[0]}-{machine[1]}")
def machine(request):
    return tw.load_machine(*request.param)


@pytest.fixture(params=["off", "force"])
def run(machine, request):
    def run(text, pins=None, **data):
        program = tw.compile(tw.parse(text), machine, {"fusion": request.param, **(pins or {})}, effort=0)
        result = tw.run(program, {name: np.array(values) for name, values in data.items()}, check=True)
        assert result.check.passed, result.check.failures
        return result

    return run


@pytest.fixture
def topk(run, machine):
    def topk(values, k, largest=True):
        text = f"input x: f32[{len(values)}]\nv, i = topk(x, k={k}, largest={str(largest).lower()})\noutput v, i"
        pins = {"v.owners": min(machine.tile_count, 3)} if k > 0 else {}
        outputs = run(text, pins, x=np.array(values, np.float32)).outputs
        assert outputs["v"].tobytes() == np.array(values, np.float32)[outputs["i"]].tobytes()
        return outputs["i"].tolist()

    return topk


def test_a_narrowing_pair_of_casts_is_kept(run):
    result = run("input x: f32[2]\ny = cast(cast(x, f16), f32)\noutput y", x=[2049.0, 65520.0])
    assert result.outputs["y"].tolist() == [2048, inf]


def test_a_product_is_rounded_before_it_is_subtracted(run):
    assert run("input x: f32[5]\ny = x*x - x*x\noutput y", x=[0.1] * 5).outputs["y"].tolist() == [0] * 5


def test_a_value_with_two_readers_is_stored_and_computed_once(run):
    text = "input a: f32[1, 2]\ninput b: f32[2, 2]\nt = a @ b\ny = relu(t)\noutput t, y"
    result = run(text, a=[[1.0, 2]], b=[[1.0, -3], [2, 1]])
    assert (result.outputs["t"].tolist(), result.outputs["y"].tolist()) == ([[5, -1]], [[5, 0]])
    assert sum(step.name.startswith(("gemm", "matvec")) for step in result.profile.manifest.steps) == 1


def test_an_addend_may_enlarge_a_product(run):
    text = "input c: f32[1, 4]\ninput a: f32[3, 3]\ninput b: f32[3, 1]\ny = c + a @ b\noutput y"
    result = run(text, c=[[10.0, 20, 30, 40]], a=np.eye(3), b=[[1.0], [2], [3]])
    assert result.outputs["y"].tolist() == [[11, 21, 31, 41], [12, 22, 32, 42], [13, 23, 33, 43]]


def test_a_cast_to_f8_saturates_and_is_counted_or_is_refused_by_the_machine(run, machine):
    text = "input x: f32[3]\ny = cast(x * 1, f8)\noutput y"
    if machine.name == "wse2":
        with pytest.raises(tw.Error, match=r"(?s):2:\d+: `y` is f8, and wse2 has no f8.*\^.*its types are"):
            run(text, x=[250, 1e6, nan])
        return
    result = run(text, x=[250, 1e6, nan])
    assert_array_equal(result.outputs["y"], [240, 240, nan])
    assert result.profile.manifest.clipped == {"y": 2}


def test_the_lower_index_wins_a_tie(topk):
    assert topk([5, 7, 7, 1, 7, 5], 4) == [1, 2, 4, 0]


def test_nan_is_greatest(topk):
    assert topk([1, 2, -3, 4, nan, inf], 3) == [4, 5, 3]
    assert topk([1, 2, -3, 4, nan, inf], 3, largest=False) == [2, 0, 1]


def test_the_two_zeros_tie(topk):
    assert topk([-0.0, 0.0, -0.0, 0.0], 3) == topk([0.0, -0.0, 0.0, -0.0], 3, largest=False) == [0, 1, 2]


def test_padding_is_never_selected(topk):
    assert topk([-inf, 0, -inf, -inf], 3) == [1, 0, 2]


def test_k_of_zero_gives_empty_results(topk):
    assert topk([1, 2, 3], 0) == []


@pytest.mark.parametrize("k", [-1, 4])
def test_k_outside_the_axis_is_an_error(k):
    with pytest.raises(tw.Error, match=rf"k\b.*{k}"):
        tw.parse(f"input x: f32[3]\nv, i = topk(x, k={k})\noutput i")


def test_sqdist_subtracts_before_it_squares(run):
    points = 1e4 + np.array([[0.0, 0.5], [1, 1], [0.25, 0]])
    result = run("param p: f32[3, 2]\ninput q: f32[2]\nd = sqdist(p, q)\noutput d", p=points, q=[1e4, 1e4])
    assert result.outputs["d"].tolist() == [0.25, 2, 0.0625]


@pytest.mark.parametrize(("name", "tiles"), [("ipu21", 2), ("wse2", "2x1")])
def test_a_plan_that_does_not_fit_names_the_tile_the_bytes_and_the_largest_buffers(name, tiles):
    graph, machine = tw.parse("input big: f32[1000, 1000]\ny = relu(big)\noutput y"), tw.load_machine(name, tiles)
    cause = rf"(?s)tile \d needs 2,0\d\d,\d+ bytes.*{machine.sram_bytes:,} are available.*2,000,000  big"
    with pytest.raises(tw.Error, match=cause):
        tw.compile(graph, machine)


def test_sites_that_stream_one_value_each_have_their_own_buffers():
    text = "input x: bf16[512, 256]\nparam g: bf16[256]\nparam w: bf16[256, 256]\ny = x + rmsnorm(x, g) @ w\noutput y"
    program = tw.compile(tw.parse(text), tw.load_machine("wormhole", 4, {"sram_bytes": 252_400}), effort=0)
    assert tw.run(program, check=True).check.passed


def test_a_cast_and_the_attention_that_streams_it_each_have_their_own_buffers():
    text = "input x: f32[4, 512, 64]\nk = cast(x, bf16)\ny = attention(k, k, k, causal=true)\noutput y"
    program = tw.compile(tw.parse(text), tw.load_machine("wormhole", 4, {"sram_bytes": 600_000}), effort=0)
    assert tw.run(program, check=True).check.passed
