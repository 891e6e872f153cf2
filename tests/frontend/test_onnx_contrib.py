"""onnxruntime's own ops, and dynamic int8, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_text import model_of, weights

import tilewright as tw

STANDARD = ("DynamicQuantizeLinear", "MatMulInteger")


def i32(*entries):
    return np.array(entries, np.int32)


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def node(op, *operands, inputs=(0,), outputs="y", **attributes):
    """A model of one node, and its data. An operand that is None is absent, as is an output `_`."""
    arrays = {f"x{at}": np.asarray(x) for at, x in enumerate(operands) if x is not None}
    data = {name: x for name, x in arrays.items() if int(name[1:]) in inputs}
    names = [name.strip("_") for name in outputs.split()]
    given = ["" if x is None else f"x{at}" for at, x in enumerate(operands)]
    graph = helper.make_graph(
        [helper.make_node(op, given, names, domain="" if op in STANDARD else "com.microsoft", **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in data.items()],
        [helper.make_empty_tensor_value_info(name) for name in names if name],
        [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in data],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), data


def n_bits(bits=4, k=80, zeros=None, bias=None, dtype=np.float32, **attributes):
    blocks, a = -(-k // 32), weights(2, 3, k).astype(dtype)
    scales = (weights(6 * blocks) / 8).astype(dtype)
    operands = (a, codes(6, blocks, 4 * bits), scales, zeros, None, bias)
    return node("MatMulNBits", *operands, K=k, N=6, bits=bits, block_size=32, **attributes)


def gqa(tokens, past, lengths, total, packed=False, rest=(), inputs=(0, 1, 2, 3, 4, 5), **attributes):
    batch, heads = len(lengths), {"num_heads": 4, "kv_num_heads": 2}
    qkv = weights(batch, tokens, 128)
    new = (qkv, None, None) if packed else np.split(qkv, [64, 96], axis=2)
    old = weights(2, batch, 2, past, 16) if past else (None, None)
    operands = (*new, *old, i32(*lengths) - 1, np.int32(total), *rest)
    return node("GroupQueryAttention", *operands, inputs=inputs, outputs="y k v", **heads | attributes)


X, SKIP, ROW = weights(2, 3, 32), weights(2, 3, 32)[::-1], weights(3, 32)
COS, SIN = np.cos(weights(12, 8)), np.sin(weights(12, 8))
POSITIONS = np.array([[4, 0, 7], [1, 2, 11]])
K, V = weights(2, 2, 5, 32)
MASK = i32([1, 1, 1, 0, 0], [1, 0, 1, 1, 1])
INT8 = codes(32, 6, dtype=np.int8) // 2  # onnxruntime's sums of larger ones saturate on some hosts
CASES = {
    "4 bits": n_bits(),
    "2 bits": n_bits(2, zeros=codes(6, 1)),
    "8 bits with a bias": n_bits(8, zeros=codes(6, 3), bias=weights(6)),
    "packed zero points": n_bits(zeros=codes(12)),
    "float zero points": n_bits(zeros=weights(6, 3) + 8),
    "quantized table": node(
        "GatherBlockQuantized", codes(12, 24), POSITIONS, weights(12, 3), codes(12, 2), inputs=(1,), block_size=16
    ),
    "table of int4": node(
        "GatherBlockQuantized",
        (codes(12, 32, dtype=np.int8) // 16).astype(ml_dtypes.int4),
        POSITIONS,
        weights(12, 2),
        inputs=(1,),
        block_size=16,
    ),
    "skip norm": node("SkipLayerNormalization", X, SKIP, *ROW, inputs=(0, 1), outputs="y _ _ sum"),
    "skip norm of tiny rows": node("SkipLayerNormalization", X / 1e4, ROW / 1e4, ROW[0]),
    "simplified": node("SkipSimplifiedLayerNormalization", X, SKIP, *ROW[:2], outputs="y _ _ sum", epsilon=0.5),
    "embeddings": node(
        *("EmbedLayerNormalization", MASK * 7, 1 - MASK, *weights(3, 8, 32), *ROW[:2], np.sort(MASK)[:, ::-1]),
        inputs=(0, 1, 7),
        outputs="y lengths sum",
    ),
    "Gelu": node("Gelu", X),
    "BiasGelu": node("BiasGelu", X, ROW[0]),
    "FastGelu": node("FastGelu", X, ROW[0]),
    "QuickGelu": node("QuickGelu", X),
    "of constants": node("FastGelu", X, inputs=()),
    "rotary": node("RotaryEmbedding", X, POSITIONS, COS, SIN, inputs=(0, 1)),
    "rotary from a start": node("RotaryEmbedding", weights(2, 2, 3, 16), [5], COS, SIN, inputs=(0, 1), interleaved=1),
    "partial rotary": node("RotaryEmbedding", X, POSITIONS, COS, SIN, num_heads=1, rotary_embedding_dim=16),
    "cross attention": node("MultiHeadAttention", X, K, V, weights(96), MASK, num_heads=2, scale=0.4),
    "lengths and a bias": node("MultiHeadAttention", X, K, V, None, i32(2, 4), weights(1, 2, 3, 5), num_heads=2),
    "a mask for each query": node("MultiHeadAttention", X, K, V, None, np.int32(weights(2, 3, 5) > -1), num_heads=2),
    "keys by heads": node("MultiHeadAttention", X, *weights(2, 2, 2, 5, 16), weights(96), num_heads=2),
    "a growing cache": node(
        *("MultiHeadAttention", X, SKIP, -X, None, None, None, *weights(2, 2, 2, 4, 16)),
        inputs=(0, 1, 2, 6, 7),
        outputs="y k v",
        num_heads=2,
        unidirectional=1,
    ),
    "with its projection": node("Attention", X, weights(32, 96) / 6, weights(96), MASK[:, 1:4], num_heads=2),
    "prompt": gqa(5, 0, [5, 5], 5, packed=True),
    "padded prompt": gqa(5, 0, [5, 3], 5, rest=(COS, SIN), do_rotary=1),
    "prompt into a static cache": gqa(3, 8, [3, 2], 3, rest=(COS, SIN), do_rotary=1),
    "next token": gqa(1, 6, [7, 3], 7, rest=(COS, SIN), do_rotary=1, rotary_interleaved=1),
    "static cache": gqa(1, 8, [6, 2, 8], 8, rest=(COS, SIN), do_rotary=1, scale=0.3),
    "window and cap": gqa(3, 8, [7], 7, local_window_size=2, softcap=1.5),
    "own positions": gqa(3, 4, [7], 7, rest=(COS, SIN, POSITIONS[:1], weights(1, 4, 3, 7)), do_rotary=1),
    "positions of a prompt": gqa(3, 0, [3, 3], 3, rest=(COS, SIN, POSITIONS), do_rotary=1),
    "total from an input": gqa(1, 6, [7], 7, inputs=range(7)),
    "not causal": gqa(3, 0, [3, 2], 3, causal=0),
    "dynamic product": node("DynamicQuantizeMatMul", X, INT8, weights(6), INT8[0] // 4, weights(6, 1)[:, 0]),
    "dynamic product of zeros": node("DynamicQuantizeMatMul", 0 * X, INT8, np.float32(0.1)),
    "long integer product": node("MatMulInteger", codes(1, 900), codes(900, 2) | 192, inputs=()),
}


def by_onnxruntime(model, data):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip((output.name for output in model.graph.output), session.run(None, data), strict=True))


def checked(graph, data, machine="ipu21"):
    result = tw.run(tw.compile(graph, tw.load_machine(machine, tiles=4), effort=0), data, check=True)
    assert result.check.passed, result.check.failures
    assert result.check.evaluator == "onnxruntime"
    return result


@pytest.mark.parametrize("case", CASES)
def test_an_op_means_what_it_does_in_onnxruntime(case):
    model, data = CASES[case]
    found = tw.evaluate(tw.load(model), data)
    for name, expected in by_onnxruntime(model, data).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)


@pytest.mark.broad
@pytest.mark.parametrize("machine", ["ipu21", "wormhole"])
@pytest.mark.parametrize("case", ["packed zero points", "simplified", "next token", "padded prompt", "dynamic product"])
def test_it_is_simulated_and_checked(case, machine):
    model, data = CASES[case]
    checked(tw.load(model), data, machine)


def test_packed_keys_and_values_are_the_same_as_separate_ones():
    """onnxruntime has no kernel for them on the host."""
    qkv = weights(2, 3, 2, 3, 16)
    q, k, v = (qkv[:, :, :, at].reshape(2, 3, 32) for at in range(3))
    expected = by_onnxruntime(*node("MultiHeadAttention", q, k, v, num_heads=2))["y"]
    for operands in ([qkv], [q, qkv[:, :, :, 1:]]):
        model, data = node("MultiHeadAttention", *operands, num_heads=2)
        np.testing.assert_allclose(tw.evaluate(tw.load(model), data)["y"], expected, atol=1e-5)


def test_a_static_cache_stays_on_the_device():
    model, data = gqa(1, 8, [1, 4], 8, rest=(COS, SIN), do_rotary=1)
    graph = tw.load(model, state={"x3": "k", "x4": "v"})
    assert "where" not in [each.op for each in graph.nodes]
    session = tw.Session(tw.compile(graph, tw.load_machine(tiles=4), effort=0), {"x3": data["x3"], "x4": data["x4"]})
    for _ in range(2):
        expected = by_onnxruntime(model, data)
        found = session.run({name: data[name] for name in ("x0", "x1", "x2", "x5")}).outputs["y"]
        np.testing.assert_allclose(found, expected["y"], atol=1e-5)
        data = data | {"x3": expected["k"], "x4": expected["v"], "x5": data["x5"] + 1, "x1": -data["x1"]}


def test_a_cache_that_grows_at_its_own_offsets_cannot_be_a_window():
    with pytest.raises(tw.Error, match="use a static cache"):
        tw.load(gqa(1, 6, [7], 7)[0], state={"x3": "k", "x4": "v"})


def test_quantized_weights_follow_their_scales_and_ignore_a_lower_accuracy():
    model, data = n_bits(k=64, accuracy_level=4)
    graph, doubled = tw.load(model), {"x2": 2 * onnx.numpy_helper.to_array(model.graph.initializer[1])}
    np.testing.assert_allclose(
        checked(graph, data | doubled).outputs["y"], 2 * tw.evaluate(graph, data)["y"], atol=1e-4
    )


def test_rows_of_a_quantized_table_are_dequantized_after_they_are_looked_up():
    text = "m (int64[2, 3] ids) => (y) { rows = Gather(table, ids)\ny = DequantizeLinear(rows, scale, zero) }"
    model, data = model_of(text, table=codes(12, 8), scale=0.1, zero=np.uint8(100)), {"ids": POSITIONS}
    np.testing.assert_allclose(tw.evaluate(tw.load(model), data)["y"], by_onnxruntime(model, data)["y"], rtol=1e-6)


def test_f16_stays_f16():
    model, data = n_bits(dtype=np.float16)
    assert checked(tw.load(model), data).outputs["y"].dtype == np.float16


@pytest.mark.parametrize("right", ["b = Identity(w)\nz = Identity(zero)", "b, s, z = DynamicQuantizeLinear(r)"])
def test_integer_products_are_exact_however_long(right):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> m (float[2, 1500] x, float[1500, 3] r) => (y) {'
        f"a, scale, offset = DynamicQuantizeLinear(x)\n{right}\ny = MatMulInteger(a, b, offset, z) }}"
    )
    for name, array in {"w": codes(1500, 3) | 128, "zero": codes(3) // 32}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    data = {"x": np.tanh(weights(2, 1500) + 2) + 0.7, "r": np.tanh(weights(1500, 3) + 2) + 0.7}
    expected = by_onnxruntime(model, data)["y"]
    assert expected.min() > 2**25
    np.testing.assert_array_equal(checked(tw.load(model), data).outputs["y"], expected)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (n_bits(bits=3), "3 bits is not supported"),
        (n_bits(zeros=codes(5)), r"`x3` has the shape \[5\]"),
        (n_bits(weight_prepacked=1), "the attribute `weight_prepacked`"),
        (n_bits(inputs=(0, 2)), "`x2` must be a constant"),
        (gqa(1, 4, [5], 5, rest=(None, None, None, None, weights(4))), "a head sink is not supported"),
        (gqa(1, 4, [5], 5, smooth_softmax=1), "a smooth softmax is not supported"),
        (gqa(6, 4, [4], 4), "6 tokens do not fit a cache of 4"),
        (node("MultiHeadAttention", X, K, V), "it has no `num_heads`"),
        (node("MultiHeadAttention", X, K, V, num_heads=2, outputs="y _ _ qk"), "its output `qk` is not supported"),
        (node("MoE", X), "these ops are not supported:\n  com.microsoft.MoE"),
    ],
)
def test_what_is_not_followed_is_refused_by_name(case, message):
    with pytest.raises(tw.Error, match=message):
        tw.load(case[0])
