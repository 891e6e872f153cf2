import contextlib

import numpy as np
import onnx
import onnxruntime
import pytest

import tilewright as tw
from tilewright.frontend.data.binding import load_data
from tilewright.frontend.graph.idioms import find_idioms

ENCODER = """
model (int64[batch, tokens] ids, int64[batch, tokens] mask) => (float[batch, tokens, 4] y) {
    shape = Shape(ids)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    length = Gather(shape, one)
    positions = Range(zero, length, one)
    angles = Cast<to = 1>(positions)
    waves = Sin(angles)
    last = Constant<value_ints = [-1]>()
    column = Unsqueeze(waves, last)
    words = Gather(table, ids)
    x = Add(words, column)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    visible = Cast<to = 1>(mask)
    unit = Constant<value_float = 1.0>()
    lowest = Constant<value_float = -3.4e38>()
    hidden = Sub(unit, visible)
    penalty = Mul(hidden, lowest)
    middle = Constant<value_ints = [1]>()
    rows = Unsqueeze(penalty, middle)
    masked = Add(scores, rows)
    shares = Softmax(masked)
    y = MatMul(shares, x)
}"""
DIMS = {"batch": 2, "tokens": 3}
TOKENS = {"ids": np.array([[1, 4, 0], [2, 2, 3]]), "mask": np.array([[1, 1, 0], [1, 1, 1]])}
X = {"x": np.random.default_rng(0).standard_normal((3, 4), np.float32)}


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def save(folder, text, opset=13, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "other" : 1]>\n{text}')
    for name, array in initializers.items():
        array = np.asarray(array, np.float32 if isinstance(array, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def formula(folder, statements, opset=13, **initializers):
    return save(folder, f"model (float[3, 4] x) => (float[] y) {{ {statements} }}", opset, **initializers)


def expected(path, data):
    return onnxruntime.InferenceSession(path).run(None, data)[0]


@pytest.fixture
def encoder(tmp_path):
    return save(tmp_path, ENCODER, table=weights(5, 4))


@pytest.mark.parametrize(("float16", "error"), [(False, 1e-5), (True, 2e-2)])
def test_an_encoder_and_its_printed_text(encoder, float16, error):
    graph = tw.load(encoder, DIMS, float16=float16)
    result = tw.run(tw.compile(graph, tw.load_machine("ipu21", tiles=4), effort=0), TOKENS, check=True)
    assert result.check.passed and result.outputs["y"].dtype == (np.float16 if float16 else np.float32)
    np.testing.assert_allclose(result.outputs["y"], expected(encoder, TOKENS), atol=error)
    np.savez(encoder.with_name("tokens.npz"), **TOKENS)
    again = tw.evaluate(tw.parse(graph.source.text), load_data([encoder, encoder.with_name("tokens.npz")]))
    np.testing.assert_array_equal(again["y"], tw.evaluate(graph, TOKENS)["y"])
    assert np.isfinite(tw.evaluate(graph)["y"]).all()
    assert np.isfinite(tw.evaluate(graph, TOKENS | {"mask": np.zeros((2, 3), int)})["y"]).all()


def test_data_replaces_a_weight(encoder):
    graph = tw.load(encoder, DIMS)
    assert not np.allclose(tw.evaluate(graph, TOKENS | {"table": np.ones((5, 4))})["y"], expected(encoder, TOKENS))


CENTRED = "m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) "
AFFINE = " s = Mul(scale, n) y = Add(s, bias)"
CONSTANTS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "root": 1.4142135, "cubic": 0.044715, "k": 0.7978846}


@pytest.mark.parametrize(
    ("statements", "op"),
    [
        ("a = Div(x, root) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)", "gelu"),
        ("a = Div(x, root) e = Erf(a) g = Add(one, e) p = Mul(half, g) y = Mul(x, p)", "gelu"),
        ("a = Div(x, two) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)", None),
        (
            "p = Pow(x, three) q = Mul(p, cubic) r = Add(x, q) a = Mul(r, k) t = Tanh(a) g = Add(t, one) "
            "h = Mul(x, half) y = Mul(h, g)",
            "gelu",
        ),
        ("g = Sigmoid(x) y = Mul(g, x)", "silu"),
        (
            "m = ReduceMax<axes = [0]>(x) c = Sub(x, m) e = Exp(c) s = ReduceSum(e, first) y = Div(e, s)",
            "softmax",
        ),
        (
            CENTRED
            + "p = Pow(c, two) v = ReduceMean<axes = [1]>(p) w = Add(v, cubic) d = Sqrt(w) n = Div(c, d)"
            + AFFINE,
            "layernorm",
        ),
        (
            CENTRED + "p = Mul(x, x) q = ReduceMean<axes = [1]>(p) r = Mul(m, m) v = Sub(q, r) w = Add(v, cubic) "
            "d = Sqrt(w) n = Div(c, d)" + AFFINE,
            "layernorm",
        ),
        (
            CENTRED
            + "p = Mul(c, c) v = ReduceMean<axes = [0]>(p) w = Add(v, cubic) d = Sqrt(w) n = Div(c, d)"
            + AFFINE,
            None,
        ),
    ],
)
def test_spelled_out_ops_and_near_misses(tmp_path, statements, op):
    path = formula(tmp_path, statements, **CONSTANTS, first=[0], scale=weights(4), bias=weights(4) + 1)
    graph = tw.load(path)
    nodes = [idiom.whole for idiom in find_idioms(graph)] or graph.nodes
    ops = [node.op for node in nodes if node.op not in ("input", "param")]
    assert ops == [op] if op else not {"gelu", "layernorm"} & set(ops)
    np.testing.assert_allclose(tw.evaluate(graph, X)["y"], expected(path, X), atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "kernel"),
    [
        ("strides = [2, 3]", (4, 4, 2, 3)),
        ("strides = [2, 3], pads = [1, 0, 0, 2], group = 2", (6, 2, 2, 3)),
        ("dilations = [2, 1], group = 4", (4, 1, 2, 2)),
        ('auto_pad = "SAME_LOWER", strides = [1, 2]', (3, 4, 2, 2)),
    ],
)
def test_convolutions(tmp_path, attributes, kernel):
    text = f"model (float[2, 4, 5, 7] x) => (float[] y) {{ y = Conv<{attributes}>(x, w, b) }}"
    path, data = save(tmp_path, text, w=weights(*kernel), b=weights(kernel[0])), {"x": weights(2, 4, 5, 7)}
    np.testing.assert_allclose(tw.evaluate(tw.load(path), data)["y"], expected(path, data), atol=1e-5)


def test_softmax_before_opset_13_spans_the_later_axes(tmp_path):
    path = formula(tmp_path, "y = Softmax<axis = 0>(x)", opset=11)
    assert tw.evaluate(tw.load(path), X)["y"].sum() == pytest.approx(1)


def test_an_index_is_checked_against_its_own_axis(tmp_path):
    text = "model (float[3, 4] x, int64[3, 1] i) => (float[] y) { y = GatherElements<axis = 1>(x, i) }"
    graph = tw.load(save(tmp_path, text))
    tw.evaluate(graph)
    with pytest.raises(tw.Error, match=r"index 4 at position \[1, 0\] of `i`"):
        tw.evaluate(graph, {"i": [[0], [4], [0]]})
    with pytest.raises(tw.Error, match="does not fit i32"):
        tw.evaluate(graph, {"i": [[0], [2**40], [0]]})


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("[first] a = Det(x) b = Asin(x) c = other.Thing(x) y = Det(b)", "Det: `first`, `y`\n.*Asin.*\n.*other.Thing"),
        ("[product] y = MatMul(x, x)", r"node `product` \(MatMul\): cannot multiply"),
        ("i = Cast<to = 7>(x) y = Add(i, big)", "1099511627776 does not fit i32"),
        ("i = Cast<to = 7>(x) y = Reshape(x, i)", "`i` must be a constant"),
        ("y = Cast<to = 11>(x)", "double is not supported"),
        ("y = Gather(x, big)", "out of range"),
        ("y = Relu(nothing)", "nothing before it makes `nothing`"),
        ("y = Relu<slope = 2>(x)", "slope"),
    ],
)
def test_refusals(tmp_path, statements, words):
    with pytest.raises(tw.Error, match=words) as caught:
        tw.load(formula(tmp_path, statements, big=np.int64(2**40)))
    assert "model.onnx" in caught.value.message and caught.value.help


@pytest.mark.parametrize(
    ("dims", "words"),
    [({"batch": 1}, "--dim tokens=N"), ({"token": 1}, "did you mean `tokens`"), (DIMS | {"batch": -1}, "cannot be -1")],
)
def test_wrong_dims(encoder, dims, words):
    with pytest.raises(tw.Error, match=words):
        tw.load(encoder, dims)


def test_external_data_stays_in_the_folder(tmp_path, encoder):
    path, wanted = tmp_path / "inner" / "model.onnx", expected(encoder, TOKENS)
    path.parent.mkdir()
    onnx.save(onnx.load(encoder), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    np.testing.assert_allclose(tw.evaluate(tw.load(path, DIMS), TOKENS)["y"], wanted, atol=1e-5)
    path.with_name("w.bin").rename(tmp_path / "w.bin")
    path.with_name("link.bin").symlink_to(tmp_path / "w.bin")
    path.with_name("short.bin").write_bytes(b"1234")
    model = onnx.load(path, load_external_data=False)
    outside = dict.fromkeys(["../w.bin", str(tmp_path / "w.bin"), "link.bin"], "outside the model's folder")
    for location, words in {**outside, "w.bin": "cannot read", "short.bin": "does not hold"}.items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(tw.Error, match=words):
            tw.load(path, DIMS)


def test_damaged_files_give_no_traceback(encoder):
    whole, generator = encoder.read_bytes(), np.random.default_rng(0)
    for content in (b"", b"not a model", whole[: len(whole) // 2]):
        encoder.write_bytes(content)
        with pytest.raises(tw.Error, match="not a valid ONNX model"):
            tw.load(encoder, DIMS)
    for _ in range(200):
        content = bytearray(whole)
        content[generator.integers(len(whole))] = generator.integers(256)
        encoder.write_bytes(content)
        with contextlib.suppress(tw.Error):
            tw.evaluate(tw.load(encoder, DIMS))
