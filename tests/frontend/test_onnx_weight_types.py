"""`--type W=...` on imported models."""

import numpy as np
import onnx
import pytest
from onnx_text import model_of, oracle, weights

import tilewright as tw
from tilewright.studies.sides import reread
from tilewright.studies.whatif.saved import next_changes

IDS = {"ids": np.array([3, 31, 0, 7])}
WEIGHTS = {"table": weights(32, 32), "w": weights(48, 32) / 6, "b": weights(48), "u": weights(48, 32, 1)[..., 0] / 7}
# A plain weight, one that the host computes, one on the left, and one that is also looked up.
MODEL = model_of(
    """m (int64[4] ids) => (y) {
        x = Gather(table, ids)
        h = Gemm <transB = 1> (x, w, b)
        scaled = Mul(u, half)
        down = MatMul(h, scaled)
        mixed = MatMul(left, down)
        turned = Transpose(table)
        y = MatMul(mixed, turned)
    }""",
    half=0.5,
    left=weights(4, 4),
    **WEIGHTS,
)


def operand_types(graph):
    return [str(node.operands[1].dtype) for node in graph.nodes if node.op == "matmul"]


def run(graph, data=IDS, machine="wormhole"):
    result = tw.run(tw.compile(graph, tw.load_machine(machine, tiles=4), effort=0), data, check=True)
    assert result.check.passed, result.check.failures
    return result


@pytest.mark.parametrize(
    ("machine", "float16", "kind", "least", "most"),
    [
        ("wormhole", False, "bfp8", 0.004, 0.03),
        ("ipu21", False, "f16", 0.0001, 0.002),
        pytest.param("wormhole", True, "bfp4", 0.05, 0.5, marks=pytest.mark.broad),
        pytest.param("ipu21", True, "f8", 0.02, 0.15, marks=pytest.mark.broad),
    ],
)
def test_every_product_gets_the_type_and_the_check_says_what_that_costs(machine, float16, kind, least, most):
    graph = tw.load(MODEL, float16=float16, types={"W": kind})
    assert operand_types(graph) == [kind] * 4
    assert not next(node for node in graph.nodes if node.op == "gather").result.dtype.format.is_for_products
    result, expected = run(graph, machine=machine), oracle(MODEL, IDS)
    error = np.linalg.norm(result.outputs["y"] - expected) / np.linalg.norm(expected)
    assert least < error < most
    for figures in (result.check.outputs, result.check.against_f32):
        assert figures["y"].relative_error == pytest.approx(error, rel=0.01)


def test_data_replaces_a_narrowed_weight():
    graph = tw.load(MODEL, types={"W": "bfp8"})
    negated = tw.evaluate(graph, IDS | {"u": -WEIGHTS["u"]})["y"]
    assert np.array_equal(negated, -tw.evaluate(graph, IDS)["y"])
    assert run(graph, IDS | {"w": -WEIGHTS["w"]}).check.outputs["y"].relative_error < 0.03


def test_a_param_may_have_a_type_of_its_own():
    graph = tw.load(MODEL, types={"W": "bfp8", "w": "bfp4"})
    assert operand_types(graph) == ["bfp4", "bfp8", "bfp8", "bfp8"]
    assert operand_types(reread(graph, {}, {"W": "bf16"})) == ["bfp4", "bf16", "bf16", "bf16"]


@pytest.mark.broad
def test_a_saved_run_is_planned_again_with_its_types():
    assert next_changes(run(tw.load(MODEL, types={"W": "bfp8"})).profile) is not None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--type", "W=int8"], "cannot be `int8`"),
        (["--type", "W=i32"], "`W` cannot be i32"),
        (["--type", "W=bf16", "--float16"], "`W` cannot be bf16, since `h.2` multiplies f16"),
        (["--type", "W=bfp8"], "ipu21 has no bfp8"),
        (["--type", "KV=bfp8"], "`KV`"),
    ],
)
def test_a_type_that_cannot_be_is_an_error(cli, words, message):
    onnx.save(MODEL, "m.onnx")
    status, _, error = cli("compile", "m.onnx", *words)
    assert status == 2 and message in error, error


def test_a_model_without_weights_has_no_such_type():
    with pytest.raises(tw.Error, match="the model has none"):
        tw.load(model_of("m (float[4, 4] x) => (y) { y = MatMul(x, x) }"), types={"W": "f16"})
