"""What the check says of honest runs whose values are wrong all the same, and of models as they were written."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilewright as tw
from tilewright.frontend.onnx import as_written
from tilewright.frontend.onnx.lowerings import LOWERINGS

DOT = "input a: f16[1, {K}]\ninput b: f16[{K}, 1]\ny = a @ b\noutput y"


def run(model, pins=None, machine=("ipu21", 4), **data):
    graph = tw.parse(model) if isinstance(model, str) else model
    program = tw.compile(graph, tw.load_machine(*machine), pins, effort=0)
    return tw.run(program, {name: np.asarray(array) for name, array in data.items()}, check=True)


def imported(text, opset=17, float16=False, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\nmodel {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in initializers.items())
    return tw.load(model, float16=float16)


@pytest.fixture(params=["onnxruntime", "onnx.reference"])
def evaluator(request, monkeypatch):
    if request.param != "onnxruntime":
        monkeypatch.setattr(as_written, "find_spec", lambda name: None)
    return request.param


@pytest.mark.parametrize(("machine", "columns"), [(("ipu21", 4), 1), (("wse2", "4x1"), 8)])
def test_f16_partials_that_overflow_fail_with_the_mend_which_works_at_a_price(machine, columns):
    model = f"input a: f16[1, 4096]\ninput b: f16[4096, {columns}]\ny = a @ b\noutput y"
    data = {"a": np.full((1, 4096), 8), "b": np.repeat([[16] * columns, [-16] * columns], 2048, axis=0)}
    pins = {"y.method": "blocked", "y.grid": "1x1x4"}
    narrow, wide = (run(model, pins | more, machine, **data) for more in ({"y.partials": "f16"}, {}))
    [failure] = narrow.check.failures
    assert "partial sums in f16 overflowed" in failure and "--pin y.partials=f32" in failure
    assert (narrow.check.overflows, narrow.check.outputs["y"].non_finite) == ({"y": columns}, columns)
    assert wide.check.passed and not wide.outputs["y"].any() and wide.cycles > narrow.cycles


def test_a_result_that_its_partials_round_away_fails():
    b = np.zeros((64, 1))
    b[[0, 1, 63], 0] = 4096, 1, -4096
    pins = {"y.method": "blocked", "y.grid": "1x1x4"}
    result = run(DOT.format(K=64), pins | {"partials": "f16"}, a=np.ones((1, 64)), b=b)
    assert result.outputs["y"] == 0
    [failure] = result.check.failures
    assert "says nothing" in failure and "y.partials=f32" in failure
    assert run(DOT.format(K=64), pins, a=np.ones((1, 64)), b=b).check.passed


def test_a_sum_that_cancels_fails_only_if_an_output_depends_on_it():
    x = [2.0**25, 1, -(2.0**25)]
    [failure] = run("input x: f32[3]\ny = sum(x)\noutput y", machine=("ipu21", 1), x=x).check.failures
    assert "`y` (sum) is lost in the rounding" in failure
    check = run("input x: f32[3]\ns = sum(x)\ny = x - s\noutput y", machine=("ipu21", 1), x=x).check
    assert check.passed and "`s` (sum) is lost" in check.warnings[0]


@pytest.mark.parametrize("collective", ["scatter", "star", "tree", "chain", "two-phase"])
@pytest.mark.parametrize("value", [0.1, 0.0371, 3e-6])
def test_roundings_that_all_fall_one_way_are_no_fault(collective, value):
    pins = {"y.method": "blocked", "y.grid": "1x1x128", "y.collective": collective, "partials": "f16"}
    data = {"a": np.full((1, 1024), 0.7), "b": np.full((1024, 1), value)}
    assert run(DOT.format(K=1024), pins, ("wse2", "128x1"), **data).check.passed


def test_an_output_of_nothing_but_nan_fails_unless_the_inputs_had_some():
    model = "input x: f32[2]\nr = sqrt(x)\ny = r + 1\noutput y"
    [failure] = run(model, x=[-1.0, -2]).check.failures
    assert "all NaN" in failure and "`r` (sqrt)" in failure
    assert run(model, x=[np.nan, -2]).check.passed
    assert run(model, x=[4.0, -2]).check.outputs["y"].non_finite == 1


@pytest.mark.parametrize(
    ("dtype", "formula", "x", "effect"),
    [
        ("f32", "cast(x, f16)", [65520.0, 65519, np.inf], "became infinite in f16"),
        ("f32", "cast(x, i32)", [3e9, -(2.0**31), 1], "saturated in i32"),
        ("i32", "x * 1000003", [30000, 2147, -2147], "wrapped in i32"),
        ("i32", "x - 1", [-(2**31), 1 - 2**31, 0], "wrapped in i32"),
        ("i32", "abs(x)", [-(2**31), 2**31 - 1, 0], "wrapped in i32"),
        ("i32", "sum(x)", [2**30, 2**30, 0], "wrapped in i32"),
        ("i32", "cumsum(x, axis=0)", [2**30, 2**30, -1], "wrapped in i32"),
        ("i32", "x ** 31", [2, -2, 1], "wrapped in i32"),
        ("i32", "7 % x", [0, 1, 2], "had a divisor of 0"),
    ],
)
def test_an_overflow_that_is_the_meaning_of_the_model_is_counted_and_warned_of(dtype, formula, x, effect):
    check = run(f"input x: {dtype}[3]\ny = {formula}\noutput y", x=x).check
    assert check.passed and check.overflows == {"y": 1}
    assert check.warnings[0].startswith("`y`") and f"1 value {effect}" in check.warnings[0]


def test_rounding_that_builds_up_is_shown_and_can_overflow_where_the_model_does_not():
    b = np.zeros((64, 1))
    b[[0, 1, 62, 63], 0] = 4096, 3, -4096, 16  # the partials make 20 of 19
    pins, data = {"p.method": "blocked", "p.grid": "1x1x4", "partials": "f16"}, {"a": np.ones((1, 64)), "b": b}
    model = "input a: f16[1, 64]\ninput b: f16[64, 1]\np = a @ b\ny = p * {}\noutput y"
    check = run(model.format(1), pins, **data).check
    assert check.passed and check.outputs["y"].relative_error == pytest.approx(1 / 19)
    assert check.warnings == ("output y is 5% off the model as written, by rounding that builds up",)
    [failure] = run(model.format(3400), pins, **data).check.failures
    assert failure == "`y` (mul): 1 value became infinite in f16, unlike in the model as written"


@pytest.mark.parametrize("value", [54321.1, -1e20, 3e38])
def test_layernorm_of_a_constant_row_is_zero(value):
    model = "input x: f32[2, 300]\ninput g: f32[300]\ninput b: f32[300]\ny = layernorm(x, g, b)\noutput y"
    x = np.stack([np.full(300, value), 54321.1 + np.arange(300) % 3 / 64])
    result = run(model, x=x, g=np.ones(300), b=np.zeros(300))
    assert result.check.passed and not result.outputs["y"][0].any()
    assert result.check.outputs["y"].relative_error < 1e-6


@pytest.mark.parametrize("value", [54321.1, 3e38])
def test_the_mean_and_the_softmax_of_a_constant_row_are_right(value):
    model = "input x: f32[2, 300]\nm = mean(x, axis=1)\ns = softmax(x)\noutput m, s"
    result = run(model, {"m.grid": "2x1"}, x=np.full((2, 300), value))
    assert result.check.passed and (result.outputs["m"] == np.float32(value)).all()
    assert (result.outputs["s"] == np.float32(1 / 300)).all()


def test_distances_that_the_expanded_form_cancels_away_fail():
    model = "input p: f32[2, 300]\ninput q: f32[300]\ny = sqdist(p, q, expand={})\noutput y"
    data = {"p": np.full((2, 300), [[54321.1], [54322.1]]), "q": np.full(300, 54321.1)}
    assert "`y` (sqdist) is lost" in run(model.format("true"), **data).check.failures[0]
    assert run(model.format("false"), **data).outputs["y"].tolist() == [0, 300]


def test_int64_that_leaves_i32_fails_and_int32_wraps_as_written(evaluator):
    text = "({0}[1] x) => ({0}[1] y) {{ product = Mul(x, k) y = Mod(product, m) }}"
    wide, narrow = (
        run(imported(text.format(t), k=np.array(1000003, t), m=np.array(97, t)), x=[30000]).check
        for t in ("int64", "int32")
    )
    assert wide.failures == ("`product` (mul): 1 value wrapped in i32, unlike in the model as written",)
    assert narrow.passed and narrow.overflows == wide.overflows == {"product": 1}
    assert narrow.evaluator == evaluator


@pytest.mark.parametrize(
    ("text", "x", "cause"),
    [
        ("(float[1] x) => (int64[1] y) { y = Cast<to = 7>(x) }", [3e9], "saturated in i32"),
        ("(int64[1] x) => (int64[1] y) { y = Div(x, x) }", [0], "divisor of 0"),
        ("(int32[1] x) => (int32[1] y) { k = Constant<value = int32 {-1}>() y = Div(x, k) }", [-(2**31)], "wrapped"),
        ("(int32[1] x) => (int32[1] y) { y = Mod(x, x) }", [0], "divisor of 0"),
    ],
)
def test_an_integer_that_has_no_value_fails(text, x, cause):
    assert cause in run(imported(text), x=x).check.failures[0]


def test_float16_is_compared_with_the_wide_model_and_fails_where_only_it_overflows():
    graph = imported(
        "(float[2, 2] x) => (float[] y) { p = MatMul(x, w) y = Tanh(p) }", float16=True, w=np.eye(2, dtype="f") + 1
    )
    check = run(graph, x=[[0.1, 0.2], [0.3, 0.4]]).check
    assert check.passed and 1e-6 < check.outputs["y"].relative_error < 1e-3
    [failure] = run(graph, x=[[1e5, 0.2], [0.3, 0.4]]).check.failures
    assert failure.startswith("`x.f16` (cast): 1 value became infinite")
    with pytest.raises(tw.Error, match="too large or too small for f16"):
        run(graph, x=np.ones((2, 2)), w=np.full((2, 2), 1e5))


@pytest.mark.parametrize("float16", [False, True])
def test_a_fault_of_the_importer_fails(evaluator, float16, monkeypatch):
    text, w = "(float[2, 8] x) => (float[] y) { p = MatMul(x, w) y = Tanh(p) }", np.eye(8, dtype="f")
    x = np.linspace(-1, 1, 16).reshape(2, 8)
    assert run(imported(text, float16=float16, w=w), x=x).check.passed
    monkeypatch.setitem(LOWERINGS, "Tanh", lambda emit, site: emit("sin", site[0]))
    [failure] = run(imported(text, float16=float16, w=w), x=x).check.failures
    assert failure.startswith(f"output y is not what {evaluator} makes of the model")


def test_rounding_that_the_model_magnifies_is_no_fault_of_the_importer():
    text = "(float[64] x) => (float[] y) { t = Tanh(x) far = Mul(t, k) y = Sin(far) }"
    check = run(imported(text, k=np.array(1e6, "f")), x=np.linspace(-2, 2, 64)).check
    assert check.passed and check.outputs["y"].relative_error > 1e-3


@pytest.mark.parametrize("length", [4, 2000])
def test_data_that_replaces_an_initializer_reaches_the_evaluator(evaluator, length):
    graph = imported(f"(float[{length}] x) => (float[] y) {{ t = Tan(w) y = Add(x, t) }}", w=np.ones(length, "f"))
    result = run(graph, x=np.ones(length), w=np.zeros(length))
    assert (result.outputs["y"] == 1).all()
    assert (result.check.evaluator, result.check.outputs["y"].relative_error) == (evaluator, 0)


def test_a_session_is_checked_against_the_initializers_that_it_was_given():
    graph = imported("(float[4] x) => (float[] y) { y = Add(x, w) }", w=np.ones(4, "f"))
    session = tw.Session(tw.compile(graph, tw.load_machine("ipu21", 1), effort=0), {"w": np.arange(4.0)})
    assert session.run({"x": np.ones(4)}, check=True).check.outputs["y"].relative_error == 0


def test_an_old_opset_keeps_its_meaning(evaluator):
    graph = imported("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }", opset=11)
    check = run(graph, x=np.linspace(0, 3, 24).reshape(2, 3, 4)).check
    assert check.evaluator == evaluator and check.outputs["y"].relative_error < 1e-6


def test_a_model_that_nothing_else_can_run_says_so():
    graph = imported("(float[2] x) => (float[2] y) { y = Relu(x) }")
    check = run(replace(graph, original=replace(graph.original, opinions=lambda *data: iter(()))), x=[1.0, -1]).check
    assert check.passed and check.evaluator == "tilewright" and "import is not checked" in check.warnings[0]


def test_the_figures_are_printed_and_stored(cli, tmp_path):
    (tmp_path / "m.tw").write_text("input x: f32[4]\ny = cast(x * 1e9, f16)\noutput y")
    out = cli("run", "m.tw", "--tiles", 1, "-o", "m.twp").out
    assert "Warning: `y` (cast): 4 values became infinite in f16." in out and "in f32: relative error 1," in out
    check = cli("profile", "show", "m.twp", "--json").json["check"]
    assert check["outputs"] == {"y": {"relative_error": 0, "cosine": 1, "non_finite": 4}}
    assert check["overflows"] == {"y": 4}


@pytest.mark.parametrize(
    ("expression", "notices"),
    [
        ("minimum(x, 1e6)", ["the number 1e+06 is inf in f16"]),
        ("x + EPS", ["the number 1e-09 is 0 in f16"]),
        ("where(x > 0, x * 0.1, -inf)", []),
        ("cast(x, bf16) / 1e6", []),
    ],
)
def test_a_number_that_its_type_cannot_hold_gets_a_notice(expression, notices):
    result = run(f"const EPS = 1e-9\ninput x: f16[2]\ny = {expression}\noutput y", x=[1000, 2000])
    found = result.profile.manifest.notices
    assert [notice.partition(": ")[2] for notice in found] == notices
    assert all(notice.startswith("<string>:3:") for notice in found)
