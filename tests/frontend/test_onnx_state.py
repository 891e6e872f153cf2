"""A decoder's past and present tensors, declared as state."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import model_of, weights

import tilewright as tw
from tilewright.frontend.onnx.unfilled import Hiding

STATE = {"past_*": "present_*"}
SLOTS = 6
CACHES = "float[1, 1, past, 8] past_key, float[1, 1, past, 8] past_value"
PROJECTIONS = """
    e = Gather(table, ids) p = Gather(places, position) x = Add(e, p)
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"""
HEAD = "h = Add(x, mixed) logits = MatMul(h, head)"
OUTPUTS = "logits, present_key, present_value"
GROWING = f"""m (int64[1, 1] ids, int64[1] position, bool[1, total] mask, {CACHES}) => ({OUTPUTS}) {{
    {PROJECTIONS}
    mixed, present_key, present_value = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(
        q, k, v, mask, past_key, past_value
    )
    {HEAD}
}}"""
STATIC = f"""m (int64[1, 1] ids, int64[1] position, {CACHES}) => ({OUTPUTS}) {{
    {PROJECTIONS}
    qs = Reshape(q, heads) ks = Reshape(k, heads) vs = Reshape(v, heads) filled = Add(position, one)
    present_key = TensorScatter(past_key, ks, position) present_value = TensorScatter(past_value, vs, position)
    a = Attention<is_causal = 1>(qs, present_key, present_value, , , , filled) mixed = Reshape(a, flat)
    {HEAD}
}}"""


def decoder(text):
    shapes = {"table": (11, 16), "places": (9, 16), "wq": (16, 16), "wk": (16, 8), "head": (16, 11)}
    arrays = {name: weights(*shape) / 2 for name, shape in shapes.items()}
    return model_of(text, 24, **arrays, wv=weights(8, 16).T / 2, heads=[1, -1, 1, 8], flat=[1, 1, 16], one=1)


def steps(model, is_static, count):
    """The inputs and logits of greedy decoding by onnxruntime, which keeps at most `SLOTS` entries, with no padding."""
    session, token = onnxruntime.InferenceSession(model.SerializeToString()), 3
    keys = values = np.zeros((1, 1, SLOTS * is_static, 8), np.float32)
    for position in range(count):
        inputs = {"ids": np.array([[token]]), "position": np.array([position])}
        whole = {} if is_static else {"mask": np.ones((1, keys.shape[2] + 1), bool)}
        logits, *caches = session.run(None, inputs | whole | {"past_key": keys, "past_value": values})
        keys, values = (cache[:, :, -SLOTS:] for cache in caches)
        token = logits.argmax()
        yield inputs | ({} if is_static else {"mask": np.arange(SLOTS + 1)[None] >= SLOTS - position}), logits, keys


@pytest.mark.parametrize(("is_static", "float16"), [(False, False), (True, False), (False, True), (True, True)])
def test_a_session_decodes_as_onnxruntime_does(is_static, float16):
    model, dims = (
        decoder(STATIC if is_static else GROWING),
        {"past": SLOTS} | ({} if is_static else {"total": SLOTS + 1}),
    )
    graph, error = tw.load(model, dims, float16=float16, state=STATE), 5e-2 if float16 else 1e-4
    assert list(graph.outputs) == ["logits"] and len(graph.declared("input")) == 3 - is_static
    assert [state.dtype.kind for state in graph.state][:2] == ["f16" if float16 else "f32"] * 2
    session = tw.Session(tw.compile(graph, tw.load_machine("ipu21", tiles=4), effort=0))
    for inputs, logits, keys in steps(model, is_static, SLOTS if is_static else SLOTS + 3):  # a window also slides
        result = session.run(inputs, check=True)
        assert result.check.passed and result.check.evaluator == "onnxruntime"
        np.testing.assert_allclose(result.outputs["logits"], logits, atol=error)
        np.testing.assert_allclose(session.state["past_key"][:, :, -keys.shape[2] :], keys, atol=error)


WINDOW = """m (float[1, 1, {0}, 8] x, float[1, 1, {1}, 8] past_key, float[1, 1, {1}, 8] past_value)
    => (y, present_key, present_value) {{ v = Cos(x) {2} }}"""
JOINED = "present_key = Concat<axis = 2>(past_key, x) present_value = Concat<axis = 2>(past_value, v) "
SCORES = JOINED + "t = Transpose<perm = [0, 1, 3, 2]>(present_key) s = MatMul(x, t) "
READINGS = {
    "causal": "y, present_key, present_value = Attention<is_causal = 1>(x, x, v, , past_key, past_value)",
    "capped": "y, present_key, present_value = Attention<softcap = 3.0>(x, x, v, , past_key, past_value)",
    "joined outside": JOINED + "y = Attention(x, present_key, present_value)",
    "spelled out": SCORES + "p = Softmax(s) y = MatMul(p, present_value)",
    "with a bias": SCORES + "b = Add(s, one) p = Softmax(b) y = MatMul(p, present_value)",
    "as an output": SCORES + "y = LogSoftmax(s)",
    "by a kernel": SCORES + "e = Exp(s) c = Cos(present_value) y = MatMul(e, c)",
    "least": JOINED + "a = Abs(present_key) y = ReduceMin(a, time)",
}

QUICK = ("causal", "spelled out")


def windowed(reading, tokens=1, past="past"):
    model = model_of(WINDOW.format(tokens, past, reading), 24, one=1.0, time=[2], first=[0], table=weights(20, 8))
    return model, tw.load(model, {"past": 7} if past == "past" else {}, state=STATE)


def four_tiles(graph):
    return tw.compile(graph, tw.load_machine("ipu21", tiles=4), effort=0)


@pytest.mark.parametrize(("tokens", "past"), [(1, 7), pytest.param(3, "past", marks=pytest.mark.broad)])
@pytest.mark.parametrize(
    "reading", [*QUICK, *(pytest.param(r, marks=pytest.mark.broad) for r in READINGS if r not in QUICK)]
)
def test_unfilled_slots_are_never_seen(reading, tokens, past):
    growing = onnxruntime.InferenceSession(windowed(READINGS[reading], tokens)[0].SerializeToString())
    program, caches = four_tiles(windowed(READINGS[reading], tokens, past)[1]), [np.zeros((1, 1, 0, 8), "f")] * 2
    session = tw.Session(program)
    for step, x in enumerate(weights(9, 1, 1, tokens, 8) / 2):
        if step in (2, 4):  # another session takes over, with the count or with the caches alone
            session = tw.Session(program, {k: v for k, v in session.state.items() if step == 2 or "past" in k})
        y, *caches = growing.run(None, {"x": x, "past_key": caches[0], "past_value": caches[1]})
        caches, result = [cache[:, :, -7:] for cache in caches], session.run({"x": x}, check=step % 4 == 0)
        assert not result.check or (result.check.passed and result.check.evaluator == "onnxruntime")
        np.testing.assert_allclose(result.outputs["y"][..., -y.shape[-1] :], y, atol=2e-5)


def test_a_mask_that_shows_the_unfilled_slots_is_overruled():
    model = decoder(GROWING)
    program = four_tiles(tw.load(model, {"past": SLOTS, "total": SLOTS + 1}, state=STATE))
    ((inputs, logits, _),) = steps(model, False, 1)
    result = tw.run(program, inputs | {"mask": np.ones((1, SLOTS + 1), bool)}, check=True)
    assert result.check.passed and result.check.evaluator == "onnxruntime"
    np.testing.assert_allclose(result.outputs["logits"], logits, atol=1e-4)


def test_the_check_sees_it_if_unfilled_slots_are_attended_to(monkeypatch):
    monkeypatch.setattr(Hiding, "_attended", lambda *arguments: None)
    check = tw.run(four_tiles(windowed(READINGS["causal"], past=7)[1]), check=True).check
    assert "even unsimulated" in check.failures[0]


@pytest.mark.parametrize(
    ("reading", "words"),
    [
        ("y = ReduceMean(present_key, time)", r"`y` \(mean\) would read the slots"),
        ("y = ArgMax<axis = 2>(present_key)", "would read the slots"),
        ("y = Gather<axis = 2>(present_key, first)", "would read the slots"),
        ("f = Flatten(present_key) y = Softmax(f)", "would read the slots"),
        (
            "size = Shape(past_key) at = Gather(size, time) p = Gather(table, at) y = Add(x, p)",
            "`p` follows from the length of the cache",
        ),
    ],
)
def test_what_a_window_cannot_stand_in_for_is_refused(reading, words):
    with pytest.raises(tw.Error, match=words):
        windowed(JOINED + reading)


SUM = "m (float[2] x, float[2, 3] past) => (y, present) {{ y = Neg(x) {} }}"


@pytest.mark.parametrize(("reading", "kind"), [("MatMul(present, w)", "f16"), ("Neg(present)", "f32")])
def test_float16_narrows_a_state_that_only_products_read(reading, kind):
    text = (
        f"m (float[1, 3] x, float[2, 3] past) => (y, present) {{ present = Concat<axis = 0>(past, x) y = {reading} }}"
    )
    graph = tw.load(model_of(text, w=weights(3, 2)), float16=True, state={"past": "present"})
    assert [state.dtype.kind for state in graph.state] == [kind]


def test_the_command_line_declares_state_and_its_profile_keeps_it(cli, tmp_path):
    onnx.save(decoder(STATIC), tmp_path / "m.onnx")
    given = ["m.onnx", "--dim", "past=6", "--state", "past_*=present_*", "--tiles", "2", "--effort", "0"]
    assert cli("run", *given, "-o", "m.twp").status == 0
    assert "state past_key: f32[1, 1, 6, 8]" in tw.load_profile("m.twp").manifest.model.source
    assert cli("sweep", *given, "--vary", "tiles=2", "--workers", "1", "-o", "rows.json").status == 0
    assert [row["status"] for row in json.loads((tmp_path / "rows.json").read_text())["rows"]] == ["ok"]


@pytest.mark.parametrize(
    ("statements", "state", "words"),
    [
        ("present = Neg(past)", {"pest": "present"}, "`pest` matches no input"),
        ("present = Neg(past)", {"past": "presents"}, "no output `presents`"),
        ("present = Neg(past)", {"p*": "present"}, "cannot name a state"),
        ("present = Neg(past)", {"past": 1}, "cannot name a state"),
        ("present = Neg(past)", {"past": "present", "*past": "*y"}, "two outputs"),
        ("present = Transpose(past)", {"past": "present"}, r"f32\[2, 3\] cannot continue as f32\[3, 2\]"),
        ("n = Neg(past) present = Concat<axis = 0>(n, past)", {"past": "present"}, "new entries before the old"),
    ],
)
def test_refusals(statements, state, words):
    with pytest.raises(tw.Error, match=words):
        tw.load(model_of(SUM.format(statements)), state=state)
