"""Corners of ONNX's specification: opsets, scopes, defaults and integers."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_text import evaluated, f32, model_of, one_node, oracle, simulated, weights

import tilewright as tw

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
BLOCK, COUNTS = weights(2, 3, 4), np.arange(-12, 12).reshape(2, 3, 4)
X = {"x": f32(-1, 2)}


@pytest.mark.parametrize("inputs", [(), (0,)], ids=["constant", "input"])
@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes"),
    [
        ("Softmax", 11, [BLOCK], {}),
        ("LogSoftmax", 12, [BLOCK * 100], {"axis": 0}),
        ("Hardmax", 11, [BLOCK[:, :0]], {}),
        ("Hardmax", 13, [BLOCK[..., :0]], {}),
        ("Unsqueeze", 11, [BLOCK[0]], {"axes": [2, 0]}),
        ("Unsqueeze", 11, [COUNTS[0]], {"axes": [2, 0]}),
        ("Squeeze", 11, [COUNTS[:1, :, :1]], {"axes": [0, 2]}),
        ("Slice", 13, [COUNTS, [-9], [LEAST], [2], [-1]], {}),
        ("Pad", 13, [COUNTS, [0, -1, 2, 1, 0, -1]], {}),
        ("Pad", 13, [BLOCK, [0, -1, 2, 1, 0, -1]], {"mode": "edge"}),
        ("Pad", 18, [BLOCK, np.arange(0), np.float32(1), np.arange(0)], {}),
        ("Trilu", 14, [COUNTS, 2**40], {"upper": 0}),
        ("GatherElements", 13, [COUNTS, [[[-1, 0]]]], {"axis": 1}),
        ("GroupNormalization", 18, [weights(2, 4, 3), f32(2, 3), f32(-1, 1)], {"num_groups": 2}),
        ("MeanVarianceNormalization", 11, [weights(2, 3, 2, 2)], {}),
        ("DepthToSpace", 11, [weights(2, 8, 2, 3)], {"blocksize": 2}),
        ("DepthToSpace", 17, [weights(2, 8, 2, 3)], {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", 11, [weights(2, 2, 6, 3)], {"blocksize": 3}),
        ("ArgMin", 13, [f32(np.nan, 3, 9, 1)], {}),
        ("Clip", 13, [COUNTS, 0, MOST], {}),
        ("Max", 13, [COUNTS, [LEAST, 0, -(2**40), 1]], {}),
        ("Less", 13, [[2**31 - 1, -(2**31), 3], [2**31, LEAST, 3]], {}),
        ("Equal", 13, [[2**31 - 1, 3], [2**31, 3]], {}),
        ("Mod", 13, [[5, -5, -7, -(2**31)], [-(2**31), -(2**31), 3, 5]], {"fmod": 1}),
        ("Pow", 15, [[16777215, 15999999, 46340**2 - 1, 46340**2, 2**31 - 1, 0], np.float32(0.5)], {}),
        ("Pow", 15, [[16777215, 16777215, 81, 7, 4], f32(0.5, 0.25, 0.25, 11, 1.5)], {}),
        ("Pow", 15, [[2, -1, 1, 46340, -2, -1], [-1, -3, 999, 2, 31, 1001]], {}),
        ("Pow", 15, [f32(-2, 0, 3, -1.5), f32(5, 0, 0.3, -3)], {}),
        ("Clip", 13, [BLOCK, np.float32(1), np.float32(-1)], {}),
        ("Clip", 13, [f32(np.inf, -np.inf, np.nan, 1), np.float32(0)], {}),
        ("Clip", 13, [f32(np.inf, -np.inf, np.nan, 1)], {}),
        ("Tan", 13, [BLOCK], {}),
        ("Round", 13, [f32(-2.5, -0.5, 0.49999997, 1.5, 2.5, 8388609, np.inf)], {}),
        ("Trilu", 14, [BLOCK, -1], {}),
        ("OneHot", 11, [[[-1, 0], [2, 7]], 3, f32(-1, 4)], {"axis": 1}),
        ("CumSum", 14, [COUNTS, 1], {"exclusive": 1, "reverse": 1}),
        ("CumSum", 14, [np.arange(9000).reshape(1, 3000, 3) % 7, -2], {"exclusive": 1}),
        ("ReduceL2", 13, [[[4096, 0], [46000, 303]]], {"axes": [1]}),
    ],
)
def test_an_op_means_the_same_on_constants_and_on_inputs(op, opset, operands, attributes, inputs):
    model, data = one_node(op, operands, opset, inputs, **attributes)
    found, wanted = evaluated(model, data), oracle(model, data)
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, *((1e-5, 1e-5) if wanted.dtype.kind == "f" else (0, 0)))


@pytest.mark.parametrize(
    "statements",
    [
        "d = Cast<to = 11>(block) s = Softmax(d) y = Cast<to = 1>(s)",
        "u = Unsqueeze<axes = [1, 0]>(large) j = Concat<axis = 0>(u, u) y = Mod(j, seven)",
        "i = Mul(block, block) y = OneHot(i, seven, pair)",
    ],
)
def test_folding_in_types_that_no_machine_has(statements):
    constants = {"block": BLOCK, "large": [MOST, 2**40], "seven": 7, "pair": [0, 1]}
    model = model_of(f"m () => (y) {{ {statements} }}", 11)
    for name, array in constants.items():
        value = onnx.numpy_helper.from_array(np.asarray(array))
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=value))
    np.testing.assert_allclose(evaluated(model, {}), oracle(model, {}), rtol=1e-6)


@pytest.mark.parametrize(("op", "operands"), [("Clip", [COUNTS, 2**40]), ("Min", [COUNTS, LEAST]), ("Add", [1, 2**31])])
def test_an_int64_constant_that_matters_must_fit(op, operands):
    with pytest.raises(tw.Error, match="does not fit i32"):
        tw.load(one_node(op, operands)[0])


def test_branches_have_their_own_names():
    model = model_of(
        """m (float[2] x) => (y) {
            a = If(yes) <then_branch = g () => (t) <float k = {1}> { t = Add(x, k) },
                         else_branch = g () => (t) { t = Neg(x) }>
            b = If(yes) <then_branch = g () => (t) <float k = {100}> {
                             t = If(yes) <then_branch = g () => (u) { u = Add(a, k) },
                                          else_branch = g () => (u) { u = Neg(a) }> },
                         else_branch = g () => (t) { t = Neg(x) }>
            y = Identity(b)
        }""",
        yes=True,
    )
    assert evaluated(model, X).tolist() == [100, 103]
    model.graph.node[-1].input[0] = "t"
    with pytest.raises(tw.Error, match="nothing before it makes `t`"):
        tw.load(model)


FUNCTIONS = """
<domain: "own", opset_import: ["" : 17]>
Leak <alpha: float = 0.5> (x) => (y) { t = LeakyRelu<alpha: float = @alpha>(x) y = Identity(t) }
<domain: "own", opset_import: ["" : 17, "own" : 1]>
Outer <slope> (x) => (t) { t = own.Leak<alpha: float = @slope>(x) }
<domain: "own", opset_import: ["" : 17]>
Top (x) => (y) { y = ReduceMax<axes = [0]>(x) }
<domain: "own", opset_import: ["" : 17]>
Floor (x, low) => (y) { y = Clip(x, low) }
<domain: "own", opset_import: ["" : 17]>
Choice <alpha: float = 0.25> (x, c) => (y) {
    y = If(c) <then_branch = g () => (t) { t = LeakyRelu<alpha: float = @alpha>(x) },
               else_branch = g () => (t) { t = Neg(x) }>
}
<domain: "own", opset_import: ["own" : 1]>
Again (x) => (y) { y = own.Again(x) }
"""


def calling(statements):
    return model_of(f"m (float[2] x) => (y) {{ {statements} }} {FUNCTIONS}", 18, yes=True)


@pytest.mark.parametrize(
    ("statements", "wanted"),
    [
        ("y = own.Leak(x)", [-0.5, 2]),
        ("t = own.Leak<alpha = 4.0>(x) y = own.Leak(t)", [-2, 2]),
        ("y = own.Outer(x)", [-0.5, 2]),
        ("y = own.Outer<slope = 3.0>(x)", [-3, 2]),
        ("y = own.Top(x)", [2]),
        ("y = own.Floor(x)", [-1, 2]),
        ("y = own.Choice(x, yes)", [-0.25, 2]),
        ("y = ai.onnx.Relu(x)", [0, 2]),
        ("i = Cast<to = 6>(x) k = Constant<value_float = 2.5>() j = CastLike(k, i) "
         "n = Constant<value = int32 {3}>() s = Add(j, n) y = Add(i, s)", [4, 7]),
    ],
)  # fmt: skip
def test_functions_keep_their_defaults_and_their_opset(statements, wanted):
    assert evaluated(calling(statements), X).tolist() == wanted


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(tw.Error, match="nest more than"):
        tw.load(calling("y = own.Again(x)"))


def test_an_input_with_an_initializer_has_a_default():
    text = "m (float[2] x, float k, int64 i) => (y) { s = Mul(k, k) p = Gather(x, i) y = Mul(p, s) }"
    model = model_of(text, k=2.0, i=0)
    assert evaluated(model, X) == -4
    assert evaluated(model, X | {"k": 5}) == -25
    assert simulated(model, X | {"i": 1}) == 8


def test_data_reaches_what_the_host_computes_from_a_weight():
    text = """m () => (y) {
        d = Cast<to = 11>(w) e = Exp(d) f = Cast<to = 1>(e) r = Resize(f, , , size) s = Sin(w) t = Add(s, w)
        y = Concat<axis = 0>(r, t)
    }"""
    graph = tw.load(model_of(text, w=f32(1, 2), size=[4]))
    for data in ({}, {"w": f32(0, 0)}, {"w": f32(3, -1)}, {}):
        wanted = oracle(model_of(text, **{"w": f32(1, 2)} | data, size=[4]), {})
        np.testing.assert_allclose(tw.evaluate(graph, data)["y"], wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("statements", "other", "words"),
    [
        ("y = Mul(x, k)", {"k": 5}, "the data changes `k`"),
        ("y = Reshape(x, shape)", {"shape": [2, 1]}, "the data changes `shape`"),
        ("n = NonZero(w) y = Shape(n)", {"w": [1, 1]}, "changes the shape of `n`"),
    ],
)
def test_data_cannot_change_what_is_built_in(statements, other, words):
    initializers = {"k": 0.1, "shape": [1, 2], "w": f32(0, 1)}
    graph = tw.load(model_of(f"m (float[2] x, int64[2] shape) => (y) {{ {statements} }}", **initializers))
    tw.evaluate(graph, X | {name: initializers[name] for name in other})
    with pytest.raises(tw.Error, match=words):
        tw.evaluate(graph, X | other)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", ["E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ"])
def test_casts_to_8_bit_floats_and_back(name, saturate):
    """Every f16 is tried, which includes every tie, and the f32 on each side of it."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(invalid="ignore"):
        x = np.concatenate([halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf)])
    code = getattr(TensorProto, f"FLOAT8{name}")
    text = f"m (float[{len(x)}] x) => (y) {{ n = Cast<to = {code}, saturate = {saturate}>(x) y = Cast<to = 1>(n) }}"
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    with np.errstate(invalid="ignore"):
        wanted = (onnx.numpy_helper.saturate_cast(x, dtype) if saturate else x.astype(dtype)).astype(np.float32)
    np.testing.assert_array_equal(evaluated(model_of(text, 24), {"x": x}), wanted)


def test_powers_of_two_are_exact():
    model = model_of("m (float[31] x) => (y) { p = Pow(two, x) y = Cast<to = 7>(p) }", two=2.0)
    assert simulated(model, {"x": np.arange(31)}).tolist() == [2**n for n in range(31)]


def test_a_range_from_an_input():
    model = model_of("m (int64 x) => (y) { end = Add(x, five) y = Range(x, end, two) }", five=5, two=2)
    assert simulated(model, {"x": 10}).tolist() == [10, 12, 14]
    with pytest.raises(tw.Error, match="its length must be a constant"):
        tw.load(model_of("m (int64 x) => (y) { y = Range(x, five, two) }", five=5, two=2))


def test_bfloat16_weights_and_casts():
    w = weights(4, 2).astype(ml_dtypes.bfloat16)
    model = model_of("m (float[3, 4] x) => (y) { n = Cast<to = 16>(x) p = MatMul(n, w) y = Cast<to = 1>(p) }", w=w)
    product = BLOCK[0].astype(w.dtype).astype(float) @ w.astype(float)
    np.testing.assert_array_equal(simulated(model, {"x": BLOCK[0]}), product.astype(w.dtype).astype(np.float32))


def test_layer_normalization_of_a_constant_row():
    model, data = one_node("LayerNormalization", [np.full((1, 300), 54321.1, np.float32), np.ones(300, np.float32)], 17)
    assert not simulated(model, data).any()


def test_a_gather_by_computed_indices():
    text = (
        "m (float[3, 4] x) => (y) { i = ArgMax<axis = 1, keepdims = 0>(x) j = Sub(i, one) y = Gather<axis = 1>(x, j) }"
    )
    model, data = model_of(text, one=1), {"x": BLOCK[0]}
    np.testing.assert_array_equal(simulated(model, data), oracle(model, data))


def test_a_model_in_memory_is_copied():
    model = model_of("m (float[2] x) => (y) { y = Mul(x, w) }", w=f32(2, 3))
    graph = tw.load(model)
    model.Clear()
    assert tw.evaluate(graph, X)["y"].tolist() == [-2, 6]
    with pytest.raises(tw.Error, match="ModelProto"):
        tw.load({})


@pytest.mark.parametrize(("op", "exact"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_results_keep_their_digits(op, exact):
    x = np.geomspace(1e-30, 80, 200, dtype=np.float32)
    x = np.concatenate([x, -x[x < 1]])
    np.testing.assert_allclose(simulated(*one_node(op, [x], 29)), exact(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("op", ["RMSNormalization", "SimplifiedLayerNormalization"])
def test_an_rms_norm_is_one_op(op):
    model, data = one_node(op, [weights(3, 8), weights(8)], 23 if op[0] == "R" else 14, epsilon=0.25, axis=-1)
    assert [node.op for node in tw.load(model).nodes] == ["input", "param", "rmsnorm"]
    np.testing.assert_allclose(simulated(model, data), oracle(model, data), rtol=1e-5)


def test_a_scan_in_both_directions_whose_body_reads_a_weight():
    text = """m (float[2] start, float[2, 3] x) => (y) {
        last, y = Scan<
            num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] before, float[2] early, float[2] late) => (float[2] after, float[2] seen) {
                kept = Mul(before, w) after = Add(kept, early) seen = Sub(after, late)
            }
        >(start, x, x)
    }"""
    model, data = model_of(text, 16, w=f32(0.5, -2)), {"start": f32(1, 2), "x": weights(2, 3)}
    np.testing.assert_allclose(simulated(model, data), oracle(model, data), rtol=1e-6)


@pytest.mark.parametrize("inputs", [(), (0,)], ids=["constant", "input"])
def test_the_top_0_of_integers_are_empty(inputs):
    model, data = one_node("TopK", [COUNTS, [0]], inputs=inputs, axis=1)
    model.graph.node[-1].output.append("places")
    assert evaluated(model, data).shape == oracle(model, data).shape == (2, 0, 4)
