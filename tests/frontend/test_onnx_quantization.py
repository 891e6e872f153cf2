"""Quantized weights, and pairs of QuantizeLinear and DequantizeLinear on activations."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import evaluated, f32, model_of, simulated, weights

import tilewright as tw
from tilewright.frontend.data.binding import load_data


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def expected(model, data):
    """onnxruntime would fuse these nodes into kernels that round otherwise."""
    return ReferenceEvaluator(model).run(None, data)[0]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("attributes", "shape"), [("", ()), ("<axis = 1>", (6,)), ("<axis = 0, block_size = 4>", (3, 6))]
)
def test_the_host_dequantizes_weights(dtype, attributes, shape):
    text = f"m (float[2, 10] x) => (y) {{ w = DequantizeLinear{attributes}(q, scale, zero) y = MatMul(x, w) }}"
    model = model_of(text, 21, q=integers(dtype, 10, 6), scale=weights(*shape) / 64, zero=integers(dtype, *shape))
    data = {"x": weights(2, 10)}
    assert [node.op for node in tw.load(model).nodes] == ["input", "param", "matmul"]
    assert tw.load(model, float16=True).declared("param")[0].result.dtype.kind == "f16"
    np.testing.assert_allclose(evaluated(model, data), expected(model, data), atol=1e-5)


def test_data_replaces_a_scale_and_printed_text_finds_the_weights(tmp_path):
    text = "m (float[2, 10] x) => (y) { w = DequantizeLinear(q, scale) y = MatMul(x, w) }"
    model, data = model_of(text, 21, q=integers(ml_dtypes.int4, 10, 6), scale=weights(6)), {"x": weights(2, 10)}
    wanted = expected(model, data)
    np.testing.assert_allclose(simulated(model, data | {"scale": 2 * weights(6)}), 2 * wanted, atol=1e-4)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.savez(tmp_path / "x.npz", **data)
    printed, stored = (
        tw.parse(tw.load(tmp_path / "m.onnx").source.text),
        load_data([tmp_path / "m.onnx", tmp_path / "x.npz"]),
    )
    np.testing.assert_allclose(tw.evaluate(printed, stored)["y"], wanted, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, ml_dtypes.int4, ml_dtypes.float8_e4m3fn])
def test_a_pair_on_activations_rounds_ties_to_even_and_saturates(dtype):
    text = """m (float[2, 6] x) => (y) {
        q = QuantizeLinear<axis = 0>(x, scale, zero) t = Transpose(q) y = DequantizeLinear(t, scale, zero)
    }"""
    zero = np.array([0, 0] if dtype == ml_dtypes.float8_e4m3fn else [3, 0]).astype(dtype)
    model = model_of(text, 21, scale=f32(0.5, 0.1), zero=zero)
    data = {"x": np.stack([f32(0.25, 0.75, -0.25, -1.25, 1e8, -1e8), weights(6)])}
    np.testing.assert_array_equal((simulated if dtype == np.int8 else evaluated)(model, data), expected(model, data))


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("q = QuantizeLinear(x, one) s = Add(q, q) y = DequantizeLinear(s, one)", "the type uint8 is not supported"),
        ("y = QuantizeLinear(x, one)", "the type uint8 is not supported"),
        ("q = QuantizeLinear<axis = 0>(x, three) y = DequantizeLinear(q, one)", r"shape \[3\] does not suit \[2\]"),
    ],
)
def test_refusals(statements, words):
    with pytest.raises(tw.Error, match=words):
        tw.load(model_of(f"m (float[2] x) => (y) {{ {statements} }}", 21, one=1.0, three=f32(1, 2, 3)))
