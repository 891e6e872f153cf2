"""`shape`, default arguments, `import "std"`, and several errors in one report."""

import pickle

import numpy as np
import pytest

import tilewright as tw

X = np.random.default_rng(0).standard_normal((2, 3, 8)).astype(np.float32)


def value(body, **data):
    declared = "".join(f"input {name}: f32{list(array.shape)}\n" for name, array in ({"x": X} | data).items())
    return tw.evaluate(tw.parse(f"{declared}{body}\noutput y"), {"x": X} | data)["y"]


def failure(text):
    with pytest.raises(tw.Error) as caught:
        tw.parse(text)
    return caught.value


def lines_of(text):
    error = failure(text)
    return [each.span.line for each in getattr(error, "errors", [error])]


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = reshape(x, [shape(x)[0], -1])", (2, 24)),
        ("y = reshape(x, shape(x)[:-1] + [2, 4])", (2, 3, 2, 4)),
        ("b, t, d = shape(x)\ny = zeros([d, t, b, len(x), len(shape(x))], dtype(x))", (8, 3, 2, 2, 3)),
        ("shape = shape(x)\ny = x\nif shape == [2, 3, 8] { y = x[0] }", (3, 8)),
        ("def f(x, n = 8) { return reshape(x, [n, -1]) }\ny = f(x)", (8, 6)),
        ("def f(x, n = 8) { return reshape(x, [n, -1]) }\ny = f(f(x, n=3), 4)", (4, 12)),
        ("def f(x, t = f16, n = shape(x)[1] * N) { return zeros([n], t) }\ndim N = 5\ny = f(x)", (15,)),
        ("def f(x, b = []) { if b == [] { return x[0] } else { return b } }\ny = f(f(x), f(x)[0])", (8,)),
        ("dim ON = 1\nif ON { y = x[0] } else { param w: f32[2]\ny = w }", (3, 8)),
    ],
)
def test_shapes_and_defaults(body, shape):
    assert value(body).shape == shape


def test_a_param_under_an_if_exists_only_if_that_holds():
    text = "dim ON = 0\ninput x: f32[2]\nif ON {\nparam b: f32[2]\nx = x + cast(b, f32)\n}\noutput x"
    assert not tw.parse(text).declared("param")
    assert str(tw.parse(text, {"ON": 1}, types={"b": "f16"}).declared("param")[0].result.dtype) == "f16"


def test_the_library_means_what_numpy_does():
    rng = np.random.default_rng(1)
    w, u, b = (rng.standard_normal(shape).astype(np.float32) for shape in ((8, 8), (8, 8), (8,)))
    angles = np.arange(3)[:, None] * 100.0 ** (-np.arange(4) / 4)
    turned = (X[..., :4] + 1j * X[..., 4:]) * np.exp(1j * angles)
    expected = {
        "linear(x, w)": X @ w.T,
        "linear(x, w, b)": X @ w.T + b,
        "swiglu(x, w, u, w)": (X @ w.T / (1 + np.exp(-X @ w.T)) * (X @ u.T)) @ w.T,
        "mlp(x, w, u, down_bias=b)": value("y = gelu(x @ transpose(w))", w=w) @ u.T + b,
        "heads(x, 2)": X.reshape(2, 3, 2, 4).transpose(0, 2, 1, 3),
        "merge_heads(heads(x[0], 4))": X[0],
        "rope(x, theta=100)": np.concatenate([turned.real, turned.imag], axis=-1),
        "log_softmax(x)": X - np.log(np.exp(X).sum(axis=-1, keepdims=True)),
    }
    for call, wanted in expected.items():
        np.testing.assert_allclose(value(f'import "std"\ny = {call}', w=w, u=u, b=b), wanted, atol=1e-4, err_msg=call)


def test_a_def_of_ones_own_hides_the_librarys_but_not_from_the_library():
    w = np.eye(8, dtype=np.float32)
    own = 'import "std"\ndef linear(x) { return x + 1 }\ny = swiglu(linear(x), w, w, w)'
    np.testing.assert_array_equal(value(own, w=w), value('import "std"\ny = swiglu(x + 1, w, w, w)', w=w))


def test_a_profiles_copy_of_the_library_is_the_one_that_is_read():
    text = 'import "std"\ninput x: f32[2, 4]\ny = heads(x, 2)\noutput y'
    assert "def heads" in tw.parse(text, imports={}).imports["std"]
    assert tw.parse(text, imports={"std": "def heads(x, n) { return x[0] }"}).outputs["y"].shape == (4,)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = shape(x)[2]", "out of range for a list of 2"),
        ("y = shape(x)[0, 1]", "one subscript"),
        ("y = shape(x)[::0]", "cannot be 0"),
        ("y = len(3)", "needs a list"),
        ("a, b, y = shape(x)", "results number 2"),
        ("def f(a = 1, b) { return a }\ny = f(x, x)", "has no default"),
        ("def f(a, b = 1) { return a }\ny = f(x, 1, 2)", "too many"),
        ("def f(a, b = c) { return a }\ny = f(x)", "unknown name `c`"),
        ("def f(a) { if 1 { return a } }\ny = f(x)", "does not end with `return`"),
        ("y = swiglu(x, x, x, x)", 'add `import "std"`'),
        ('import "std"\ny = heads(x, 3)', "called from here"),
        ("import std", 'import "std"'),
        ("repeat i in 2 { param y: f32[2] }", "move it to the top level"),
    ],
)
def test_one_mistake_is_one_error(body, words):
    text = str(failure(f"input x: f32[2, 4]\n{body}\noutput y"))
    assert words in text and "\nerror: " not in text


def test_independent_errors_are_reported_together_and_what_follows_from_them_is_not():
    text = """input x: f32[2, 4]
        param w: f32[N]
        def f(a) { return gelo(a) }
        a = x @ x
        b = a + w
        repeat i in 2 {
            c = f(x)
            d = f(x) + c
            x = x + nothing
        }
        e = softmax(zeros([2], f32), axis=3)
        output b, e, x, z"""
    assert lines_of(text) == [2, 4, 3, 9, 11, 12]
    assert str(pickle.loads(pickle.dumps(failure(text)))).count("\nerror: ") == 5


def test_so_are_syntax_errors_unless_a_bracket_is_open():
    assert lines_of("a = 1 +\nb = 2\nc = $\nd = f(3\ne = 4 4") == [1, 3, 4]


def test_a_report_ends_after_ten():
    assert lines_of("y = z\n" * 30) == lines_of("y = $\n" * 30) == list(range(1, 11))
