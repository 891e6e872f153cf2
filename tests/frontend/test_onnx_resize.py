"""Resize and Upsample, against onnxruntime, where ONNX's own node tests do not reach."""

import numpy as np
import pytest
from onnx_text import evaluated, f32, model_of, one_node, oracle, simulated, weights

import tilewright as tw

X = weights(1, 2, 7, 6)


@pytest.mark.parametrize("transformation", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"nearest_mode": "floor"},
        {"nearest_mode": "round_prefer_ceil"},
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ],
)
def test_scales_and_sizes_that_f32_rounds(transformation, attributes):
    for target in ([f32(1, 1, 2.3, 0.7)], [f32(), [1, 2, 18, 14]], [f32(), [1, 2, 4, 1]]):
        model, data = one_node(
            "Resize", [X, f32(), *target], 19, coordinate_transformation_mode=transformation, **attributes
        )
        np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-5)


def test_doubling_the_nearest_entries_is_only_a_view():
    model, data = one_node("Resize", [X, f32(), f32(1, 1, 2, 2)])
    assert {node.family for node in tw.load(model).nodes} == {"input", "view"}
    np.testing.assert_array_equal(simulated(model, data), oracle(model, data))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample(mode):
    text = f'm (float[1, 2, 7, 6] x0) => (y) {{ y = Upsample<mode = "{mode}">(x0, scales) }}'
    older, data = one_node("Upsample", [X], 7, mode=mode, scales=[1.0, 1, 2, 1.5])
    for model in (older, model_of(text, 9, scales=f32(1, 1, 2, 1.5))):
        np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-6)


def test_the_host_resizes_a_weight():
    text = 'm (float[1, 5] x) => (y) { r = Resize<mode = "linear">(w, , , size) y = Add(x, r) }'
    model, data = model_of(text, w=weights(1, 3), size=[1, 5]), {"x": weights(1, 5)}
    assert [node.op for node in tw.load(model).nodes] == ["input", "param", "add"]
    np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-6)


@pytest.mark.parametrize(
    ("operands", "attributes", "words"),
    [
        ([X, f32(), f32(1, 1, 0, 1)], {}, "scales an axis by 0"),
        ([X, f32(), f32(1, 1, 1e9, 1)], {}, "over the limit"),
        ([X.astype(np.int32), f32(), f32(1, 1, 2, 1)], {"mode": "linear"}, "`linear` on i32"),
        ([X, f32(), f32(1, 1, 2, 1)], {"coordinate_transformation_mode": "polar"}, "`polar`"),
    ],
)
def test_refusals(operands, attributes, words):
    with pytest.raises(tw.Error, match=words):
        tw.load(one_node("Resize", operands, **attributes)[0])
