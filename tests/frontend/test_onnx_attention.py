"""Attention and TensorScatter become single ops. ONNX's own node tests cover most of their values."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import evaluated, model_of, one_node, oracle, simulated, weights

import tilewright as tw
from tilewright.frontend.onnx import attention

Q, K, V = weights(1, 4, 3, 8), weights(1, 2, 5, 8), weights(1, 2, 5, 6)


def ops(model, **options):
    return [node.op for node in tw.load(model, **options).nodes if node.family not in ("input", "constant", "view")]


def test_without_a_cache_the_first_query_sees_only_the_first_key():
    model, data = one_node("Attention", [Q, K, V], 23, inputs=(0, 1, 2), is_causal=1)
    assert ops(model) == ["attention"]
    y = simulated(model, data)
    np.testing.assert_allclose(y, oracle(model, data), atol=1e-6)
    np.testing.assert_allclose(y[0, :, 0], V[0, [0, 0, 1, 1], 0], atol=1e-6)


def test_what_attention_cannot_say_is_spelled_out():
    model, data = one_node("Attention", [Q, K, V], 23, inputs=(0, 1, 2), softcap=2.0)
    assert ops(model) == ["attention"]
    np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-6)
    model.graph.node[0].output.extend(["", "", "scores"])
    assert "tanh" in ops(model) and "attention" not in ops(model)
    np.testing.assert_allclose(evaluated(model, data), oracle(model, data), atol=1e-6)


def test_float16_leaves_a_mask_wide():
    """In f16 the second row would be minus infinity throughout, and give zeros."""
    mask = np.where([[1, 1, 0, 1, 0], [0] * 5, [1] * 5], 0, -1e5).astype(np.float32)
    model, data = one_node("Attention", [Q, K, V, mask], 23, inputs=(0, 1, 2, 3))
    (node,) = (node for node in tw.load(model, float16=True).nodes if node.op == "attention")
    assert [value.dtype.kind for value in node.operands] == ["f16", "f16", "f16", "f32"]
    np.testing.assert_allclose(simulated(model, data, float16=True), oracle(model, data), atol=2e-2)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [3, 0]), ("circular", [4, 11])])
def test_each_sample_writes_at_its_own_start(mode, starts):
    operands = [weights(2, 3, 5, 4), weights(2, 3, 2, 4), np.array(starts)]
    model, data = one_node("TensorScatter", operands, 24, inputs=(0, 1, 2), mode=mode)
    np.testing.assert_array_equal(evaluated(model, data), ReferenceEvaluator(model).run(None, data)[0])


def test_a_write_past_the_end_is_an_error():
    model, data = one_node("TensorScatter", [weights(1, 5, 4), weights(1, 2, 4), [4]], 24, inputs=(0, 1, 2))
    with pytest.raises(tw.Error, match="start 4"):
        evaluated(model, data)


def test_heads_must_divide_the_width():
    text = "m (float[1, 3, 8] x) => (y) { y = Attention<q_num_heads = 3, kv_num_heads = 1>(x, x, x) }"
    with pytest.raises(tw.Error, match=r"cannot split f32\[1, 3, 8\] into 3 heads"):
        tw.load(model_of(text, 23))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("softcap", [0.0, pytest.param(2.0, marks=pytest.mark.broad)])
def test_a_causal_one_with_a_mask_of_keys_passes_the_check_unless_it_is_wrong(dtype, softcap, monkeypatch):
    """onnxruntime refuses this mask, and onnx's own evaluator takes its one row for the number of queries."""
    operands = [x.astype(dtype) for x in (weights(2, 2, 5, 8), weights(2, 1, 5, 8), weights(2, 1, 5, 6))]
    mask = np.array([[1, 1, 0, 1, 1], [1, 1, 1, 1, 0]], bool)[:, None, None]
    model, data = one_node("Attention", [*operands, mask], 23, (0, 1, 2, 3), is_causal=1, softcap=softcap)
    whole = one_node("Attention", [*operands, mask & np.tri(5, dtype=bool)], 23, (0, 1, 2, 3), softcap=softcap)
    np.testing.assert_allclose(simulated(model, data), oracle(*whole), atol=4e-3)
    monkeypatch.setattr(attention, "_mask", lambda *arguments: [])
    check = tw.run(tw.compile(tw.load(model), tw.load_machine(tiles=4), effort=0), data, check=True).check
    assert "even unsimulated" in check.failures[0]


@pytest.mark.parametrize(
    "statements",
    [
        "y = Squeeze(x, none)",
        "y = Slice(x, last, most, last, last)",
        "s = Squeeze(x, none) y = Attention<is_causal = 1>(s, s, s, mask)",
    ],
)
def test_where_onnxruntime_departs_from_the_standard_the_check_follows_the_standard(statements):
    constants = {"none": np.zeros(0, int), "last": [-1], "most": [2**63 - 1], "mask": np.ones((1, 1, 1, 3), bool)}
    graph = tw.load(model_of(f"m (float[1, 4, 3, 8] x) => (y) {{ {statements} }}", 23, **constants))
    check = tw.run(tw.compile(graph, tw.load_machine(tiles=4), effort=0), {"x": Q}, check=True).check
    assert check.passed and check.evaluator == "onnx.reference" and not check.warnings
