"""An ONNX op of f16 or bf16 rounds once, however many of our ops it takes."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import evaluated, model_of, one_node, oracle, simulated, weights

import tilewright as tw
from tilewright.frontend.onnx.lowerings import LOWERINGS

ONE, X, IMAGE = np.ones(1), weights(4, 64), weights(1, 2, 6, 6)
NORM = [np.reshape([999, 999.5, 1000, 1000.5], (1, 1, 4)), ONE, ONE / 4, 1000 * ONE, 0.3 * ONE]
HEADS = [24 + weights(1, 2, 4, 128) / 8, 24 + weights(1, 2, 6, 128) / 8, weights(1, 2, 6, 8)]
# Data on which a rounding within the op would overflow, underflow or cancel.
CASES = {
    "BatchNormalization": (NORM, {}),
    "InstanceNormalization": ([np.sign(weights(1, 1, 64)) + weights(1, 1, 64) / 99, 99 * ONE, -99 * ONE], {}),
    "GroupNormalization": ([IMAGE, np.array([50.0, 90]), np.array([-50.0, 30])], {"num_groups": 1}),
    "LayerNormalization": ([IMAGE + 100, 40 + weights(6, 6), -40 * np.ones(6)], {"axis": 2}),
    "LayerNormalization by rows": ([X, 40 + weights(4, 64), -40 * np.ones(64)], {}),
    "RMSNormalization": ([300 * X, weights(4, 1)], {}),
    "Gemm": ([100 + X, 100 + X.T], {"alpha": 1e-3}),
    "Gemm with a tiny factor": ([100 + X, 100 + X.T, 1e4 * ONE], {"alpha": 1e-8, "beta": 1e-8}),
    "Gemm with a bias": ([4 + X / 16, np.full((64, 2), 4.0), -1024 * ONE], {}),
    "Conv": ([60 + IMAGE, np.full((1, 2, 3, 3), 64.0), -61440 * ONE], {}),
    "Conv of patches": ([60 + IMAGE, np.full((1, 2, 3, 3), 64.0), -61440 * ONE], {"strides": [3, 3]}),
    "ConvTranspose": ([60 + IMAGE, np.full((2, 1, 2, 2), 576.0), -61440 * ONE], {"strides": [2, 2]}),
    "Einsum": ([99 + X, 99 + X.T, np.full((4, 2), 1e-3)], {"equation": "ij,jk,kl->il"}),
    "Einsum that sums first": ([2000 + X, np.full(4, 1e-2)], {"equation": "ij,i->i"}),
    "Sum": ([6e4 * ONE, 6e4 * ONE, -6e4 * ONE, X], {}),
    "Mean": ([6e4 + X, 5e4 + X], {}),
    "ReduceSumSquare": ([1e-4 * weights(1, 16384)], {}),
    "ReduceL2": ([300 * X], {}),
    "ReduceMean": ([6e4 + 99 * X], {}),
    "ReduceLogSum": ([6e4 + X], {}),
    "ReduceLogSumExp": ([1000 + X], {}),
    "ReduceProd": ([np.tile([128, 1 / 128], 32) * (1 + X[0] / 9)], {}),
    "LogSoftmax": ([np.append(20, 3 + weights(4095) / 2) - 13], {}),
    "Softplus": ([20 * X], {}),
    "Pow": ([9 + X, 2.5 * ONE], {}),
    "LpNormalization": ([300 * X], {}),
    "LpPool": ([300 * IMAGE], {"kernel_shape": [2, 2], "p": 3}),
    "AveragePool": ([6e4 + 99 * IMAGE], {"kernel_shape": [3, 3]}),
    "CumSum": ([1 + weights(3000) / 9, np.array(0)], {}),
    "Elu": ([X / 300], {}),
    "Selu": ([X / 300], {}),
    "Celu": ([X / 30], {"alpha": 9.0}),
    "HardSigmoid": ([X / 30 - 2.5], {}),
    "HardSwish": ([X / 30 - 3], {}),
    "Mish": ([X - 15], {}),
    "Swish": ([X - 9], {"alpha": 1.1}),
    "LeakyRelu": ([1000 * X], {"alpha": 1e-7}),
    "ThresholdedRelu": ([ONE], {"alpha": 0.9999}),
    "Softsign": ([X], {}),
    "RotaryEmbedding": ([9 + weights(1, 1, 4, 8) / 9, np.full((1, 4, 4), 0.7), np.full((1, 4, 4), 0.71)], {}),
    "SoftmaxCrossEntropyLoss": ([300 * weights(512, 8), np.arange(512) % 8], {}),
    "NegativeLogLikelihoodLoss": ([weights(512, 8) - 300, np.arange(512) % 8], {}),
    "ScatterElements": ([ONE, np.zeros(4, int), np.array([512, 512, 1 / 512, 1 / 300])], {"reduction": "mul"}),
}


def as_type(operands, dtype):
    return [operand.astype(dtype) if operand.dtype.kind != "i" else operand for operand in operands]


@pytest.mark.parametrize("inputs", [(0,), ()], ids=["input", "constant"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16], ids=["f16", "bf16"])
@pytest.mark.parametrize("case", CASES)
def test_each_result_is_within_one_rounding(case, dtype, inputs):
    (operands, attributes), op = CASES[case], case.split()[0]
    operands, limits = as_type(operands, dtype), ml_dtypes.finfo(dtype)
    wide, _ = one_node(op, as_type(operands, np.float64), 24, (), **attributes)
    (exact,) = ReferenceEvaluator(wide).run(None, {})
    found = evaluated(*one_node(op, operands, 24, inputs, **attributes)).astype(np.float64)
    floor = max(float(limits.smallest_subnormal), 1e-5 * np.abs(exact).max())
    np.testing.assert_allclose(found, exact, rtol=0.6 * float(limits.eps), atol=floor)


@pytest.mark.parametrize(("dtype", "mean"), [(np.float16, 1000), (np.float32, 1e6)])
def test_batch_normalization_far_from_zero(dtype, mean):
    x, scale, bias, _, variance = NORM
    operands = as_type([x - 1000 + mean, scale, bias, mean * ONE, variance], dtype)
    model, data = one_node("BatchNormalization", operands, 15)
    np.testing.assert_allclose(simulated(model, data).ravel(), [-1.575, -0.663, 0.25, 1.163], atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16], ids=["f16", "bf16"])
def test_a_rounding_that_only_the_import_makes_fails_the_check(dtype, monkeypatch):
    def folded(emit, site):
        factor = emit("mul", site[1], emit("rsqrt", site[4]))
        return emit("add", emit("mul", site[0], factor), emit("sub", site[2], emit("mul", site[3], factor)))

    monkeypatch.setitem(LOWERINGS, "BatchNormalization", folded)
    x = np.reshape([992, 996, 1000, 1004], (1, 1, 4))
    model, data = one_node("BatchNormalization", as_type([x * 1.0, *NORM[1:4], 30 * ONE], dtype), 15)
    check = tw.run(tw.compile(tw.load(model), tw.load_machine(tiles=4), effort=0), data, check=True).check
    assert "even unsimulated" in check.failures[0]


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scale": 0.25},
        {"softmax_precision": 10},
        *(
            pytest.param(capped, marks=pytest.mark.broad)
            for capped in ({"softcap": 1e4}, {"softcap": 50.0, "is_causal": 1})
        ),
    ],
)
def test_attention_whose_scores_are_beyond_f16(attributes):
    operands = as_type(HEADS, np.float16)
    exact = oracle(*one_node("Attention", as_type(operands, np.float32), 23, (0, 1, 2), **attributes))
    model, data = one_node("Attention", operands, 23, (0, 1, 2), **attributes)
    np.testing.assert_allclose(simulated(model, data), exact, atol=1e-2)


SPELLED = """m (float16[8, 64] x) => (y) {
    m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) p = Mul(c, c) v = ReduceMean<axes = [-1]>(p)
    w = Add(v, eps) d = Sqrt(w) y = Div(c, d)
}"""


@pytest.mark.parametrize("machine", ["ipu21", "wormhole"])
def test_a_spelled_out_norm_is_plain_in_f16_only_by_a_pin(machine):
    model, data = model_of(SPELLED, eps=np.float16(1e-4)), {"x": (300 * weights(8, 64)).astype(np.float16)}
    graph, machine = tw.load(model), tw.load_machine(machine, 4)
    result = tw.run(tw.compile(graph, machine), data, check=True)
    assert result.check.passed
    np.testing.assert_allclose(result.outputs["y"], oracle(model, data), atol=4e-3)
    plain = tw.compile(graph, machine, {"norms": "plain"}, effort=0)
    assert plain.recipe["y.method"] == "plain" and not any("layernorm" in s["name"] for s in plain.estimated_steps())


@pytest.mark.parametrize("size", [1e5, 1e-9])
def test_float16_refuses_data_for_a_weight_that_it_cannot_hold(size):
    graph = tw.load(model_of("m (float[4, 64] x) => (y) { y = MatMul(x, w) }", w=X.T), float16=True)
    with pytest.raises(tw.Error, match="`w` in the data is too large or too small for f16"):
        tw.evaluate(graph, {"x": X, "w": size * X.T})


def test_a_power_of_integers_is_exact_or_stops():
    def power(x):
        return evaluated(*one_node("Pow", [np.array(x), np.float32(1.5)], 15, (0, 1)))

    assert power([0, 1, 2, 4, 1000]).tolist() == [0, 1, 2, 8, 31622]
    with pytest.raises(tw.Error, match="too_near_a_whole_number"):
        power([1_000_001])


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceL2"])
def test_a_total_of_int32_that_wraps_on_the_way_to_a_result_that_fits_stops_the_run(op):
    model, data = one_node(op, [np.full(3, 10**9, np.int32)])
    with pytest.raises(tw.Error, match="wrapped in i32"):
        tw.run(tw.compile(tw.load(model), tw.load_machine(tiles=2), effort=0), data)
