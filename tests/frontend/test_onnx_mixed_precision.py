"""`float16=True` narrows the operands of products, and nothing whose range matters."""

import numpy as np
import pytest
from onnx_text import evaluated, f32, model_of, one_node, oracle, simulated, weights

import tilewright as tw


def norm(x, y):
    return (
        f"{y}_p = Pow({x}, two) {y}_m = ReduceMean<axes = [-1]>({y}_p) {y}_e = Add({y}_m, eps) "
        f"{y}_r = Sqrt({y}_e) {y} = Div({x}, {y}_r) "
    )


# A decoder's block with a tied embedding. As in T5, the feed-forward output and the residual stream are far beyond f16.
BLOCK = f"""m (int64[6] ids, bool[6, 6] visible) => (y) {{
    x = Gather(table, ids) {norm("x", "n")}
    q = MatMul(n, wq) keys = Transpose(n) scores = MatMul(q, keys)
    masked = Where(visible, scores, lowest) shares = Softmax(masked) mixed = MatMul(shares, n) h = Add(x, mixed)
    {norm("h", "g")} up = MatMul(g, wi) active = Relu(up) down = MatMul(active, wo) stream = Add(h, down)
    {norm("stream", "last")} head = Transpose(table) y = MatMul(last, head)
}}"""
CONSTANTS = {"two": 2.0, "eps": 1e-12, "lowest": -3.4e38}


def product_types(graph):
    return [node.operands[0].dtype.kind for node in graph.nodes if node.family == "product"]


def test_a_block_whose_stream_leaves_the_range_of_f16():
    matrices = {"wq": weights(16, 16) / 16, "wi": weights(16, 32) * 100, "wo": weights(32, 16) * 300}
    model = model_of(BLOCK, table=weights(20, 16) * 300, **matrices, **CONSTANTS)
    data = {"ids": np.array([3, 19, 0, 7, 7, 12]), "visible": np.tri(6, dtype=bool)}
    graph = tw.load(model, float16=True)
    assert product_types(graph) == ["f16"] * 6
    assert {node.result.dtype.kind for node in graph.declared("param")} == {"f16"}
    found, wanted = simulated(model, data, float16=True).astype(float), oracle(model, data).astype(float)
    cosines = (found * wanted).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(wanted, axis=1)
    assert cosines.min() > 0.9999
    model.graph.output[0].name = "down"
    assert np.abs(oracle(model, data)).max() > 65504


@pytest.mark.parametrize(
    ("statements", "x"),
    [
        (norm("x", "y"), f32(300, -2, 1, 5)),
        ("y = Div(x, million)", f32(1000, 2000)),
        ("y = Clip(x, eps, highest)", f32(30000, 1e9)),
        ("y = Mul(x, eps)", f32(1, 2)),
        ("y = ReduceSum(x)", f32(60000, 60000)),
    ],
)
def test_what_is_no_product_is_unchanged(statements, x):
    model = model_of(f"m (float[{len(x)}] x) => (y) {{ {statements} }}", million=1e6, highest=3.4e38, **CONSTANTS)
    np.testing.assert_allclose(evaluated(model, {"x": x}, float16=True), oracle(model, {"x": x}), rtol=1e-6)


@pytest.mark.parametrize("inputs", [(0,), (1,)])
@pytest.mark.parametrize("scales", [f32(1, 1e6, 1, 1), f32(1, 1e-7, 1, 1), np.float32(1e-9)])
def test_a_constant_that_f16_cannot_hold_keeps_its_product_wide(scales, inputs):
    operands = [weights(4, 4) * scales] * 2
    operands[inputs[0]] = weights(4, 4)
    model, data = one_node("MatMul", operands, inputs=inputs)
    assert product_types(tw.load(model, float16=True)) == ["f32"]
    np.testing.assert_allclose(evaluated(model, data, float16=True), oracle(model, data), rtol=1e-4)


def test_a_weight_is_judged_as_the_product_reads_it():
    text = "m (float[2, 4] x) => (y) { scaled = Mul(w, k) y = MatMul(x, scaled) }"
    found = {k: product_types(tw.load(model_of(text, w=weights(4, 4), k=k), float16=True)) for k in (2.0, 1e6)}
    assert found == {2.0: ["f16"], 1e6: ["f32"]}


def test_the_other_readers_of_a_weight_see_it_as_written():
    model = model_of("m (float[2, 2] x) => (y) { p = MatMul(x, w) y = Div(p, w) }", w=f32([1, 1e-9], [2, 3]))
    data = {"x": f32([1, 2], [3, 4])}
    assert product_types(tw.load(model, float16=True)) == ["f16"]
    np.testing.assert_allclose(evaluated(model, data, float16=True), oracle(model, data), rtol=1e-3)


def test_partial_sums_are_wide():
    halves = np.repeat(f32(16, -16), 2048)[:, None]
    model, data = one_node("MatMul", [np.full((1, 4096), 8, np.float32), halves])
    program = tw.compile(tw.load(model, float16=True), tw.load_machine("ipu21", tiles=4), {"grid": "1x1x4"}, effort=0)
    assert tw.run(program, data).outputs["y"] == 0


def test_a_convolution_takes_narrow_operands_and_gives_a_wide_result():
    model, data = one_node("Conv", [weights(1, 2, 5, 5), weights(3, 2, 3, 3), weights(3)], pads=[1] * 4)
    graph = tw.load(model, float16=True)
    (conv,) = (node for node in graph.nodes if node.op == "conv")
    assert [value.dtype.kind for value in (*conv.operands, conv.result)] == ["f16", "f16", "f32"]
    np.testing.assert_allclose(tw.evaluate(graph, data)["y"], oracle(model, data), atol=1e-2)
