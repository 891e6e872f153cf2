"""Spelled-out attention and norms: each idiom must compute what its members do, and near misses must not match."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.frontend.data.binding import bind
from tilewright.frontend.graph.idioms import find_idioms
from tilewright.frontend.graph.ir import walk
from tilewright.frontend.graph.reference import evaluate
from tilewright.frontend.graph.spellings.search import Matcher
from tilewright.frontend.graph.verifier import verify

TENSORS = """
input q: f32[2, 6, 5, 4]
input k: f32[2, 6, 7, 4]
input v: f32[2, 6, 7, 3]
input k2: f32[2, 2, 7, 4]
input v2: f32[2, 2, 7, 3]
input m: f32[2, 1, 5, 7]
input flags: bool[2, 1, 1, 7]
input p: i32
input x: f32[8, 8]
param w: f32[8]
param b: f32[1, 8]
def t(a) { return transpose(a, axes=[0, 1, 3, 2]) }
def merged_t(a) { return reshape(transpose(reshape(a, [12, 7, 4]), axes=[0, 2, 1]), [2, 6, 4, 7]) }
def half(a) { return cast(a, f16) }
def grouped(a, e) { return reshape(broadcast(a[:, :, None], [2, 2, 3, 7, e]), [2, 6, 7, e]) }
def tiled(a, e) { return reshape(broadcast(a[:, None], [2, 3, 2, 7, e]), [2, 6, 7, e]) }
def by_token(a, e) {
    copies = broadcast(transpose(a, axes=[0, 2, 1, 3])[:, :, :, None], [2, 7, 2, 3, e])
    return transpose(reshape(copies, [2, 7, 6, e]), axes=[0, 2, 1, 3])
}
def average(a) { return mean(a, axis=-1, keepdims=true) }
keep = flags | (arange(7) == 1)
key, query, ones = arange(7)[None], arange(5)[:, None], zeros([5, 7], f32) + 1
s = q @ t(k)
"""


def with_wholes(nodes, idioms):
    ends, members = {idiom.members[-1]: idiom for idiom in idioms}, {m for idiom in idioms for m in idiom.members}
    for node in nodes:
        if node in ends:
            yield from (*ends[node].views, ends[node].whole)
        elif node not in members:
            body = node.body and replace(node.body, nodes=tuple(with_wholes(node.body.nodes, idioms)))
            yield replace(node, body=body)


def checked_idioms(graph, data=None, tolerance=1e-5):
    """The graph must verify and give the same outputs with every idiom in its members' place."""
    idioms = find_idioms(graph)
    rewritten = replace(graph, nodes=tuple(with_wholes(graph.nodes, idioms)))
    verify(rewritten)
    varying = Matcher(rewritten).varying
    assert all(view.family == "view" or view.result not in varying for idiom in idioms for view in idiom.views)
    order = list(walk(graph.nodes))
    assert all(list(idiom.members) == sorted(idiom.members, key=order.index) for idiom in idioms)
    values = bind(graph, data).values
    for name, wanted in evaluate(graph, values).items() if idioms else ():
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(evaluate(rewritten, values)[name], wanted, atol=tolerance * np.abs(wanted).max())
    return idioms


def found(text):
    graph = tw.parse(f"{TENSORS}{text if 'y =' in text else f'y = {text}'}\noutput y")
    return checked_idioms(
        graph, {"p": 1, "w": np.arange(8) - 2.5, "b": np.arange(8)[None] % 3}, 5e-3 if "half" in text else 1e-5
    )


@pytest.mark.parametrize(
    ("text", "heads", "causal", "has_mask"),
    [
        ("softmax(s) @ v", 6, False, False),
        ("softmax(0.3 * s / 2 + m) @ v", 6, False, True),
        ("softmax((q * 0.5) @ (t(k) * 0.5)) @ v", 6, False, False),
        ("softmax(where(keep, s, -inf) / 2) @ v", 6, False, True),
        ("softmax(where(~keep, -inf, s)) @ v", 6, False, True),
        ("softmax((s + cast(key - query, f32)) * 0.5) @ v", 6, False, True),
        ("softmax(where(key <= query + 2, s, -1e9)) @ v", 6, True, False),
        ("softmax(where(query < key, -inf, s)) @ v", 6, True, False),
        ("softmax(where(~(key - 1 >= query), s, -inf)) @ v", 6, True, False),
        ("softmax(where(tril(ones, k=1) == 0, -1e9, s)) @ v", 6, True, False),
        ("softmax(s + (1 - tril(ones)) * -1e4) @ v", 6, True, False),
        ("softmax(s + (1 - tril(ones)) * -3) @ v", 6, False, True),
        ("softmax(s + tril(ones) * -1e9) @ v", 6, False, True),
        ("softmax(where(key >= query, s, -1e9)) @ v", 6, False, True),
        ("softmax(where(key <= 2 * query, s, -inf)) @ v", 6, False, True),
        ("softmax(where(key <= query + p, s, -inf)) @ v", 6, True, False),
        ("softmax(where(key <= query + p + 1, s, -inf)) @ v", 6, False, True),
        ("softmax(s + where(key > (arange(5) + p)[:, None], -inf, 0.0)) @ v", 6, True, False),
        ("softmax(where(key <= query, s, -inf) + m) @ v", 6, True, True),
        ("softmax(where(key <= p, q[:, :, :1] @ t(k), -inf)) @ v", 6, True, False),
        ("softmax(where(key <= p, s, -inf)) @ v", 6, False, True),
        ("softmax(s + where(keep != true, -inf, 0.0)) @ v", 6, False, True),
        ("a = softmax(where(flags & (query > 0), s, -inf))\ny = where(a != a, 0, a) @ v", 6, False, True),
        ("half(softmax(cast(half(q) @ t(half(k)), f32) + cast(half(m), f32))) @ half(v)", 6, False, True),
        ("half(softmax(matmul(half(q), t(half(k)), out=f32))) @ half(v)", 6, False, False),
        ("softmax(q @ t(grouped(k2, 4))) @ grouped(v2, 3)", 2, False, False),
        ("softmax(q @ (t(grouped(k2, 4)) * 0.5)) @ by_token(v2, 3)", 2, False, False),
        ("half(matmul(half(softmax(matmul(half(q), t(half(k)), out=f32) + m)), half(v), out=f32))", 6, False, True),
        ("softmax(q @ merged_t(grouped(k2, 4))) @ grouped(v2, 3)", 2, False, False),
        ("softmax(q @ merged_t(k)) @ v", 6, False, False),
        ("softmax(q @ t(grouped(k2, 4))) @ v", 6, False, False),
        ("softmax(q @ t(tiled(k2, 4))) @ tiled(v2, 3)", 6, False, False),
        ("softmax(q[:1] @ t(k[:, :1])) @ v[0, 0]", 1, False, False),
        ("softmax(q @ t(k[:, :1])) @ v", 6, False, False),
        ("reshape(softmax(s + m), [12, 5, 7]) @ reshape(v, [12, 7, 3])", 12, False, True),
        ("softmax(reshape(s + m[0, 0, 0], [12, 5, 7])) @ v[0, 0]", 12, False, True),
        ("y = q\nrepeat i in 2 { y = softmax(where(key <= query + i, y @ t(k), -inf)) @ k }", 6, True, False),
    ],
)
def test_attention_is_found(text, heads, causal, has_mask):
    (idiom,) = found(text)
    whole = idiom.whole
    assert (whole.op, whole.operands[1].shape[-3]) == ("attention", heads)
    assert (whole.attrs["causal"], len(whole.operands)) == (causal, 3 + causal + has_mask)


@pytest.mark.parametrize(
    ("text", "op", "members"),
    [
        ("x * rsqrt(average(x * x) + 0.1) * w", "rmsnorm", 6),
        ("b * (x / sqrt(0.1 + sum(x ** 2, axis=1) / 8)[:, None])", "rmsnorm", 9),
        ("w * x * (1 / sqrt(sum(x * x, axis=1, keepdims=true) * 0.125))", "rmsnorm", 7),
        ("half(x * (average(x * x) + 0.1) ** -0.5) * half(w)", "rmsnorm", 5),
        ("x * rsqrt(average(x * x)) * w[:, None]", "rmsnorm", 4),
        ("x * rsqrt(average(x * x)) + b", "rmsnorm", 4),
        ("n = x * rsqrt(average(x * x))\ny = n * w + n", "rmsnorm", 4),
        ("r = x[0]\ny = r / sqrt(mean(r * r))", "rmsnorm", 4),
        ("n = x * rsqrt(average(x * x))\ny = x\nrepeat i in 2 { y = y + n * w }", "rmsnorm", 4),
        ("c = x - average(x)\ny = c * rsqrt(average(c * c) + 0.1) * w + b", "layernorm", 9),
        ("u = average(x)\ny = (x - u) / sqrt(average((x - u) ** 2) + 0.1) + b", "layernorm", 9),
        ("c = x - average(x)\ny = c * rsqrt(average(c * c)) + c", "rmsnorm", 4),
        ("c = x - mean(x, axis=1)\ny = c * rsqrt(average(c * c))", "rmsnorm", 4),
    ],
)
def test_a_norm_is_found(text, op, members):
    (idiom,) = found(text)
    assert (idiom.whole.op, len(idiom.members)) == (op, members)


@pytest.mark.parametrize(
    "text",
    [
        "softmax(s, axis=2) @ v",
        "softmax(s * -1) @ v",
        "softmax(s * m) @ v",
        "softmax(2 / s) @ v",
        "softmax(s + s) @ v",
        "softmax(tanh(s)) @ v",
        "softmax((s + m) * 2) @ v",
        "softmax(s + m + m) @ v",
        "softmax(where(keep, s, -1e9)) @ v",
        "softmax(where(keep, -inf, s)) @ v",
        "softmax(where(key <= query, s, -5)) @ v",
        "softmax(where(key < query, s, -1e9)) @ v",
        "softmax(where(key <= query + p, s, -1e9)) @ v",
        "softmax(where(key <= query, s, -1e9) + m) @ v",
        "half(softmax(s)) @ half(v)",
        "matmul(softmax(half(q) @ t(half(k))), half(v), out=f32)",
        "cast(softmax(half(s)), f32) @ v",
        "cast(softmax(s), f8) @ cast(v, f8)",
        "softmax(s) @ v + sum(s)",
        "a = softmax(s)\ny = a @ t(a)",
        "a = softmax(s)\ny = a @ v\noutput a",
        "state a: f32[2, 6, 5, 7]\na = softmax(s)\ny = a @ v",
        "y = q\nrepeat i in 2 { y = y + softmax(s) @ k }",
        "a, y = s, q\nrepeat i in 2 { a = y @ t(k)\ny = softmax(a) @ k }",
        "x * rsqrt(mean(x * x, axis=1))",
        "x * rsqrt(mean(x * x, axis=0, keepdims=true))",
        "x * rsqrt(transpose(mean(x * x, axis=0, keepdims=true)))",
        "x * rsqrt(average(x * x)[::-1])",
        "x * rsqrt(sum(x * x, axis=1, keepdims=true) / 7)",
        "x * rsqrt(average(x * abs(x)))",
        "x * rsqrt(average(x ** 4))",
        "x * rsqrt(average(x * x) - 0.1)",
        "x * sqrt(average(x * x))",
        "x / (sqrt(average(x * x)) + 0.1)",
        "(x + 1) * rsqrt(average(x * x))",
        "r = rsqrt(average(x * x))\ny = x * r + r",
        "(x - average(x)) * rsqrt(average(x * x))",
        "x + b * rsqrt(average(b * b))",
    ],
)
def test_a_near_miss_is_left(text):
    assert not found(text)


def test_equal_layers_evaluate_their_mask_once_and_a_huge_one_is_not_evaluated(monkeypatch):
    sizes, array = [], Matcher.array
    monkeypatch.setattr(Matcher, "array", lambda self, value: sizes.append(value.type.elements) or array(self, value))
    text = """dim T = 8
    input x: f32[T, 4]
    def layer(x) { return softmax(where(MASK, x @ transpose(x), -inf)) @ x }
    y = layer(layer(layer(x)))
    output y"""
    lower, compared = "tril(zeros([T, T], i32) + 1) == 1", "arange(T) <= arange(T)[:, None]"
    for mask, tokens, causal in ((lower, 8, True), (lower, 2**15, False), (compared, 2**15, True)):
        idioms = find_idioms(tw.parse(text.replace("MASK", mask), dims={"T": tokens}))
        assert [idiom.whole.attrs["causal"] for idiom in idioms] == [causal] * 3
    assert sizes.count(8 * 8) == 1


def test_siglip_has_an_f16_attention_in_its_head_and_none_in_its_fp8_layers():
    dims = {"B": 2, "L": 1, "SIDE": 28, "D": 32, "HEADS": 2, "H": 16}
    (idiom,) = checked_idioms(tw.load(Path(__file__).parents[2] / "examples/siglip.tw", dims=dims), tolerance=1e-2)
    assert idiom.whole.result.name == "pooled"
