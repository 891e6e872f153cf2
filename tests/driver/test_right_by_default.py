"""No plan breaks a model unasked, and a run that a pin or narrowing breaks stops, with a check or without."""

import numpy as np
import onnx
import pytest

import tilewright as tw
from tilewright.running.loaded import Loaded

MACHINES = [("ipu21", 4), ("wormhole", 4), ("wse2", "2x2")]
HEADS = "input q: f16[1, {T}, {E}]\ninput k: f16[1, {S}, {E}]\ninput v: f16[1, {S}, {E}]\ny = {y}\noutput y"
SPELLED_OUT = "softmax(q @ transpose(k, axes=[0, 2, 1]) * 0.25) @ v"
DOT = "input a: f16[1, 4096]\ninput b: f16[4096, 1]\ny = a @ b\noutput y"
CANCELLING = {"a": np.full((1, 4096), 8), "b": np.repeat([[16], [-16]], 2048, axis=0)}
SPLIT = {"y.method": "blocked", "y.grid": "1x1x4"}


def compiled(model, machine=MACHINES[0], pins=None):
    graph = tw.parse(model) if isinstance(model, str) else model
    return tw.compile(graph, tw.load_machine(*machine), pins, effort=0)


def imported(text, float16=False, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>\nmodel {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in initializers.items())
    return compiled(tw.load(model, float16=float16))


def heads(formula, queries, keys, features, q, k, v):
    shapes = {"q": (queries, q), "k": (keys, k), "v": (keys, v)}
    data = {name: np.full((1, length, features), value) for name, (length, value) in shapes.items()}
    return HEADS.format(T=queries, S=keys, E=features, y=formula), data


@pytest.mark.parametrize("machine", MACHINES[:2])
@pytest.mark.parametrize("method", ["auto", "flash"])
@pytest.mark.parametrize("formula", ["attention(q, k, v)", SPELLED_OUT])
def test_attention_over_many_keys_gives_their_mean(machine, method, formula):
    model, data = heads(formula, 4, 4096, 16, q=0, k=1, v=20)
    assert (tw.run(compiled(model, machine, {"attention": method}), data).outputs["y"] == 20).all()


@pytest.mark.parametrize("method", ["plain", "flash"])
@pytest.mark.parametrize("k", [24, -24])
def test_scores_that_fit_only_once_scaled_are_right_by_default_and_an_error_when_narrow(method, k):
    model, data = heads("attention(q, k, v)", 4, 8, 128, q=24, k=k, v=3)
    assert (tw.run(compiled(model, pins={"y.method": method}), data).outputs["y"] == 3).all()
    with pytest.raises(tw.Error, match=r"scores or totals in f16 overflowed.*y\.partials=f32"):
        tw.run(compiled(model, pins={"y.method": method, "partials": "f16"}), data)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("pins", [{}, SPLIT])
def test_a_product_whose_halves_cancel_gives_zero(machine, pins):
    if pins and machine[0] == "wormhole":  # its library never splits K
        pins = pins | {"kernels": "custom", "y.kernel": "own"}
    assert tw.run(compiled(DOT, machine, pins), CANCELLING).outputs["y"] == 0


@pytest.mark.parametrize("dtype", ["f16", "bf16", "bfp8"])
def test_a_streamed_total_does_not_stall(dtype):
    model = f"input a: {dtype}[32, 16384]\ninput b: {dtype}[16384, 32]\ny = a @ b\noutput y"
    a = np.full((32, 16384), 2.0**-12)
    a[:, :16] = 1
    program = compiled(model, ("wormhole", 1), {"y.method": "multicast-2d", "y.block": "32"})
    assert (tw.run(program, {"a": a, "b": np.ones((16384, 32))}).outputs["y"] == 20).all()


def test_a_convolution_that_splits_its_channels_keeps_wide_partials():
    model = "input x: f16[1, 64, 1, 1]\nparam w: f16[1, 64, 1, 1]\ny = conv(x, w)\noutput y"
    data = {"x": np.full((1, 64, 1, 1), 128), "w": np.repeat([128, -128], 32).reshape(1, 64, 1, 1)}
    assert tw.run(compiled(model, pins={"y.grid": "1x1x1x1x4"}), data).outputs["y"] == 0
    with pytest.raises(tw.Error, match="partial sums in f16 overflowed"):
        tw.run(compiled(model, pins={"y.grid": "1x1x1x1x4", "partials": "f16"}), data)


def test_a_machine_that_cannot_add_in_f32_keeps_narrow_partials():
    machine = tw.load_machine("ipu21", 4, {"types": ["f16", "i32", "bool"]})
    program = tw.compile(tw.parse(DOT), machine, SPLIT, effort=0)
    assert tw.run(program, check=True).check.passed
    with pytest.raises(tw.Error, match="overflowed"):
        tw.run(program, CANCELLING)


def test_an_overflow_that_a_later_op_hides_still_stops_the_run():
    model = DOT.replace("y = a @ b\noutput y", "y = a @ b\nz = y > -1\noutput z")
    with pytest.raises(tw.Error, match=r"`y` \(matmul\).*overflowed"):
        tw.run(compiled(model, pins=SPLIT | {"partials": "f16"}), CANCELLING)


def test_a_session_that_stops_keeps_its_state():
    model = DOT.replace("output y", "state runs: i32[]\nruns = runs + 1\noutput y")
    session = tw.Session(compiled(model, pins=SPLIT | {"partials": "f16"}))
    session.run({name: array / 64 for name, array in CANCELLING.items()})
    with pytest.raises(tw.Error, match="overflowed"):
        session.run(CANCELLING)
    assert session.state["runs"] == 1


def test_a_session_that_meets_a_bad_index_keeps_its_state():
    model = """input at: i32[]
        state first: f32[4]
        state second: f32[2]
        first = update(first, first[:1] + 1, at=[0])
        second = update(second, first[:1], at=[cast(first[0], i32) + at])
        output first"""
    session = tw.Session(compiled(model))
    with pytest.raises(tw.Error, match="out of range"):
        session.run({"at": 5})
    assert not session.state["first"].any()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("log(x)", [-np.inf, np.nan]), ("cast(x * 1e9 + 1e9, f16)", [np.inf, -np.inf]), ("sqrt(x - 1)", [np.nan] * 2)],
)
def test_what_the_model_itself_makes_is_returned_and_runs_once(formula, expected):
    session = tw.Session(compiled(f"input x: f32[2]\nstate n: i32[]\nn = n + 1\ny = {formula}\noutput y"))
    np.testing.assert_array_equal(session.run({"x": [0, -2]}).outputs["y"], expected)
    assert session.state["n"] == 1


@pytest.mark.parametrize("pins", [{"attention": "plain"}, {"attention": "flash"}])
@pytest.mark.parametrize(
    "formula",
    [
        "attention(q, k, v, causal=true)",
        "softmax(where(tril(q[0, :, :1] * 0 + k[0, :, 0] * 0 + 1) > 0, q @ transpose(k, axes=[0, 2, 1]), -inf)) @ v",
    ],
)
def test_a_mask_of_infinities_costs_no_second_run(formula, pins, monkeypatch):
    monkeypatch.delattr(Loaded, "_checked")
    program = compiled(HEADS.format(T=32, S=32, E=16, y=formula), ("ipu21", 16), pins)
    assert np.isfinite(tw.run(program).outputs["y"]).all()


def test_float16_stops_where_only_it_overflows():
    text = "(float[2, 2] x) => (float[] y) { p = MatMul(x, w) y = Tanh(p) }"
    program = imported(text, float16=True, w=np.eye(2, dtype="f") + 1)
    with pytest.raises(tw.Error, match=r"`x\.f16`.*became infinite.*\n.*without float16"):
        tw.run(program, {"x": np.array([[1e5, 0], [0, 0]])})
    assert (tw.run(program, {"x": np.full((2, 2), 3e4)}).outputs["y"] == 1).all()
    with pytest.raises(tw.Error, match="`w`"):
        tw.run(program, {"x": np.ones((2, 2)), "w": np.full((2, 2), 1e5)})


def test_int64_that_leaves_i32_stops_and_int32_wraps_as_written():
    text = "({0}[1] x) => ({0}[1] y) {{ product = Mul(x, k) y = Mod(product, m) }}"
    wide, narrow = (imported(text.format(t), k=np.array(1000003, t), m=np.array(97, t)) for t in ("int64", "int32"))
    assert tw.run(wide, {"x": [3]}).outputs["y"] == 3000009 % 97
    with pytest.raises(tw.Error, match=r"`product` \(mul\): 1 value wrapped in i32"):
        tw.run(wide, {"x": [30000]})
    assert tw.run(narrow, {"x": [30000]}).outputs["y"] == np.array([30000], np.int32) * np.int32(1000003) % 97


def test_a_float_too_large_for_a_narrowed_int64_stops():
    with pytest.raises(tw.Error, match="saturated in i32"):
        tw.run(imported("(float[1] x) => (int64[1] y) { y = Cast<to = 7>(x) }"), {"x": [3e9]})


@pytest.mark.parametrize("given", [False, True])
def test_narrow_weights_are_measured_against_the_model_in_f32(cli, tmp_path, given):
    text = "input x: {}[32, 64]\nparam w: {}[64, 64]\ny = x @ w\noutput y"
    (tmp_path / "m.tw").write_text(text.format("bf16", "bfp4"))
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(32, 64)), "w": rng.normal(size=(64, 64))} if given else None
    np.savez(tmp_path / "d.npz", **data or {})
    options = ("m.tw", "--machine=wormhole", "--tiles=1", "--save-outputs=y.npz", *["--data=d.npz"] * given)
    check = cli("run", *options, "--json").json["check"]
    wide = tw.evaluate(tw.parse(text.format("f32", "f32")), data)["y"]
    error = np.linalg.norm(np.load(tmp_path / "y.npz")["y"] - wide) / np.linalg.norm(wide)
    assert check["against_f32"]["y"]["relative_error"] == pytest.approx(error, rel=1e-4)
    assert check["outputs"]["y"]["relative_error"] < 0.01 < error
    assert f"against the same model in f32: relative error {error:.2g}" in cli("run", *options).out


def test_a_model_in_f32_has_no_such_figures():
    assert tw.run(compiled("input x: f32[4]\ny = exp(x)\noutput y"), check=True).check.against_f32 == {}
