"""ONNX's convolutions and pools against onnxruntime, and a small ResNet."""

import random

import numpy as np
import pytest
from onnx_text import evaluated, model_of, one_node, oracle, simulated, weights

import tilewright as tw
from tilewright.runtime.profile.summary import roofline

RESNET = """resnet (float[2, 3, 18, 18] x) => (float[] y) {
    c0 = Conv<strides = [2, 2], pads = [2, 2, 2, 2]>(x, w0)
    n0 = BatchNormalization(c0, scale, bias, mean, variance)
    r0 = Relu(n0)
    p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r0)
    c1 = Conv(p, w1, bias)
    r1 = Relu(c1)
    c2 = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(r1, w2)
    n2 = BatchNormalization(c2, scale, bias, mean, variance)
    skip = Conv<strides = [2, 2]>(p, w3)
    total = Add(n2, skip)
    r2 = Relu(total)
    pooled = GlobalAveragePool(r2)
    flat = Flatten(pooled)
    y = Gemm(flat, fc)
}"""


@pytest.mark.parametrize(
    ("machine", "float16"), [(("ipu21", 16), False), (("ipu21", 16), True), (("wse2", "2x2"), False)]
)
def test_a_small_resnet(machine, float16):
    filters = {"w0": (16, 3, 5, 5), "w1": (16, 16, 1, 1), "w2": (16, 16, 3, 3), "w3": (16, 16, 1, 1), "fc": (16, 10)}
    scale, bias, mean, spread = weights(4, 16)
    params = {name: weights(number + 1, *shape)[0] / 6 for number, (name, shape) in enumerate(filters.items())}
    model = model_of(RESNET, **params, scale=scale, bias=bias, mean=mean, variance=spread**2 + 0.5)
    data = {"x": weights(2, 3, 18, 18)}
    program = tw.compile(
        tw.load(model, float16=float16), tw.load_machine(*machine), {"c0.fusion": "sub+mul+add+relu"}, effort=0
    )
    result = tw.run(program, data, check=True)
    assert result.check.passed
    np.testing.assert_allclose(result.outputs["y"], oracle(model, data), atol=2e-2 if float16 else 2e-5)


@pytest.mark.parametrize(
    ("op", "filters", "attributes"),
    [
        (
            "ConvTranspose",
            (4, 3, 3, 2),
            {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2], "group": 2},
        ),
        ("ConvTranspose", (4, 6, 3, 4), {"strides": [2, 2], "dilations": [2, 1], "auto_pad": "SAME_LOWER"}),
        ("MaxPool", None, {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 0, 1, 0], "ceil_mode": 1}),
        (
            "AveragePool",
            None,
            {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 0, 0], "ceil_mode": 1, "count_include_pad": 1},
        ),
        ("LpPool", None, {"kernel_shape": [2, 2], "p": 3, "auto_pad": "SAME_UPPER"}),
        ("GlobalLpPool", None, {}),
    ],
)
def test_against_onnxruntime(op, filters, attributes):
    operands = [weights(2, 4, 5, 7), *([weights(*filters), weights(6)] if filters else [])]
    model, data = one_node(op, operands, opset=19, **attributes)
    np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-5)


def test_a_convolution_of_quantized_values():
    text = """m (float[1, 2, 5, 5] x) => (int32[] y) {
        q = QuantizeLinear(x, step, zero)
        y = ConvInteger<pads = [1, 0, 0, 1]>(q, w, zero, w_zero)
    }"""
    w = (weights(3, 2, 2, 2) * 30 + 128).astype(np.uint8)
    model, data = model_of(text, step=0.02, zero=np.uint8(120), w=w, w_zero=np.uint8(131)), {"x": weights(1, 2, 5, 5)}
    np.testing.assert_array_equal(simulated(model, data), oracle(model, data))


def test_the_indices_of_max_pool_count_through_batch_and_channels_and_take_the_first_tie():
    text = "m (float[2, 3, 4, 5] x) => (int64[] y) { top, y = MaxPool<kernel_shape = [2, 3], pads = [1, 1, 0, 1]>(x) }"
    model, data = model_of(text), {"x": weights(2, 3, 4, 5).round()}
    np.testing.assert_array_equal(evaluated(model, data), oracle(model, data))


@pytest.mark.parametrize("seed", range(60))
def test_random_transposed_convolutions(seed):
    rng = random.Random(seed)
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 2])
    lengths, kernel, strides, dilations = ([rng.randint(1, 4) for _ in range(rank)] for _ in range(4))
    spans = [(n - 1) * s + (k - 1) * d for n, k, s, d in zip(lengths, kernel, strides, dilations, strict=True)]
    operands = [weights(2, 2 * groups, *lengths), weights(2 * groups, 3, *kernel), weights(3 * groups)]
    pads, extras = [rng.randint(0, span // 2) for span in 2 * spans], [rng.randrange(stride) for stride in strides]
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extras, "group": groups}
    model, data = one_node("ConvTranspose", operands[: rng.randint(2, 3)], 19, **attributes)
    np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-5)


@pytest.mark.parametrize(("dilation", "pad", "extra"), [(1, 1, 1), (1, 1, 0), (4, 4, 1), (4, 0, 0), (3, 1, 0)])
def test_a_transposed_convolution_does_the_arithmetic_of_the_equal_convolution(dilation, pad, extra):
    attributes = {"strides": [2, 2], "dilations": [dilation] * 2, "pads": [pad] * 4}
    operands = [weights(1, 32, 16, 16), weights(32, 8, 3, 3)]
    model, data = one_node("ConvTranspose", operands, 19, output_padding=[extra] * 2, **attributes)
    result = tw.run(tw.compile(tw.load(model), tw.load_machine(tiles=4), effort=0), data, check=True)
    assert result.check.passed
    assert 0.9 < roofline(result.profile)["flops"] / (2 * 16 * 16 * 9 * 32 * 8) < 1.03


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_on_which_evaluators_depart_from_the_standard_passes_the_check(op, mode):
    attributes = {"kernel_shape": [3, 2], "strides": [3, 2], "dilations": [2, 1], "ceil_mode": 1, "auto_pad": mode}
    y = simulated(*one_node(op, [weights(1, 2, 9, 5)], 19, **attributes))
    assert y.shape[2:] == ((2, 2) if mode == "VALID" else (3, 3))
