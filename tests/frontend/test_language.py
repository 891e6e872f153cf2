import re
from dataclasses import replace
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.base.dtypes import F16, TensorType
from tilewright.base.errors import InvalidProgram
from tilewright.base.formats import FORMATS
from tilewright.frontend.graph.ir import Value, walk
from tilewright.frontend.graph.verifier import verify
from tilewright.frontend.language.parser import parse
from tilewright.frontend.language.printer import print_graph
from tilewright.ops.catalogue import OPS

EVERY_OP = """
dim N = 4, S = -N
input x: f32[N, 6]
input n: i32[N]
input `in`: f16
param w: f8<S + 1>[3, 6, 6] from "w.{}"
def halves(a) { return a[:, :3], a[:, :2:-1] }
a, b = halves(-x * 0.1 - inf / x)
c = where((a < b) & ~(a >= b) | (a == nan) & (a != b) | (a <= 1) & (b > -0.0), abs(a), relu(b))
d = gelu(silu(sigmoid(tanh(erf(exp(log(sqrt(rsqrt(sin(c)))))))))) + gelu(c, approximate="none")
e = concat([maximum(d, 0), minimum(d, 1)], axis=-1) + broadcast(cast(n // 2 % -3, f32)[0], [N, 6])
e = cumsum(clip(floor(cos(e)), -1, e) ** softplus(e), axis=0) + tril(zeros([N, 6], f32), k=1)
count = 0
repeat i in 3 {
    repeat j in 2 { count = count + i * j }
    e = cast(cast(e, f8) @ transpose(w[i]), f32)
}
f = softmax(layernorm(e, x[0], x[-1], eps=1e-6), axis=0) @ x[1]
g = sum(f) + mean(e, axis=[0, 1], keepdims=true) + max(e, axis=0) + min(e)
top, at = topk(sqdist(x, e, expand=true) + sqdist(x, x[2]), k=2, largest=false)
low, high, none, yes = argmin(x), argmax(x, axis=1, keepdims=true), x[3:1], true
state cache: f32[N, 6]
cache = update(cache, rmsnorm(attention(x, cache, e, causal=true), x[0])[0], at=[count])
cache = update_each(cache, cache[:, :1], at=arange(len(cache)) % 2)
pooled = avg_pool(max_pool(conv(x[None], x[None], padding=[[4, 0]], out=f16), 2), 2)
a, b = b, gelu(rotary(x, x[0], e), approximate="table")
output a, b, g, top, at, low, high, count, x, `in`, none, yes, pooled
"""


def names(text):
    return [value.name for node in walk(parse(text).nodes) for value in node.results]


def outline(graph):
    def described(values):
        return [(value.name, value.type) for value in values]

    def loop(body):
        return body.count, described([body.index, *body.carried, *body.yields]), len(body.nodes)

    nodes = [
        (n.op, described(n.operands), described(n.results), repr(n.attrs), n.body and loop(n.body))
        for n in walk(graph.nodes)
    ]
    return nodes, list(graph.outputs), described(graph.outputs.values()), graph.dims


def test_every_op_survives_printing():
    graph = parse(EVERY_OP)
    verify(graph)
    assert {node.op for node in walk(graph.nodes)} == {
        name
        for name, op in OPS.items()
        if op.family not in ("irregular", "ragged", "elimination", "rotation", "collective")
    }
    assert all(node.span for node in walk(graph.nodes))
    assert outline(parse(print_graph(graph))) == outline(graph)


def test_the_programs_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/language.md").read_text()
    programs = re.findall(r"```tw\n(.*?)```", manual, re.DOTALL)
    assert programs
    for program in programs:
        assert outline(parse(print_graph(parse(program)))) == outline(parse(program))


def test_intermediates_are_numbered_in_evaluation_order():
    text = "input x: f32[2]\ny = relu(x * 2) + exp(x)\ny = -y + x\noutput y"
    assert names(text) == ["x", "y.c1", "y.1", "y.2", "y.3", "y", "y~2.1", "y~2"]


def test_names_inside_a_def_carry_the_call_path():
    text = """
    def inner(a) { b = exp(a)
                   return b }
    def mlp(a) { up = -inner(a)
                 return relu(up + a) }
    input x: f32[2]
    y = mlp(x)
    z = x + mlp(y)
    output z"""
    first = ["mlp.inner.b", "mlp.up", "mlp.1", "y"]
    assert names(text) == ["x", *first, "mlp~2.inner.b", "mlp~2.up", "mlp~2.1", "mlp~2.2", "z"]


def test_a_loop_rebinds_what_it_carries():
    graph = parse("input x: f32[2]\nh = x\nrepeat i in 3 { t = -h\nh = t + x }\noutput h")
    body = graph.nodes[-1].body
    assert [value.name for value in (body.index, *body.carried, *body.yields)] == ["i", "h~2", "h~3"]
    assert graph.outputs["h"].name == "h~4"


def test_dims_follow_an_override():
    graph = parse("dim A = 2, B = A * 3 + 1\ninput x: f16[B]\noutput x", dims={"A": 5})
    assert graph.dims == {"A": 5, "B": 16}
    assert graph.outputs["x"].shape == (16,)


def test_layout_is_free():
    text = "# note\r\n\r\n\tinput x: f16[2,\r\n 3,]  # ( \r\ny = (x\r\n + 1)\r\noutput y  # end"
    assert parse(text).outputs["y"].type == TensorType(F16, (2, 3))


@pytest.mark.parametrize(
    "word", ["const", "import", "bf16", "None", "sin", "clip", "zeros", "matmul", "state", "tril", "arange"]
)
def test_a_model_may_use_a_new_word_as_a_name(word):
    programs = {
        "input WORD: i32[3]\nWORD = WORD * 2\noutput WORD": [2, 4, 6],
        "dim WORD = 2\ninput x: i32[WORD + 1]\ny = x[WORD]\noutput y": 3,
        "input x: i32[3]\ndef WORD(WORD) { return -WORD }\ny = WORD(WORD=x)\noutput y": [-1, -2, -3],
        "input x: i32[3]\ny = 0\nrepeat WORD in 3 { y = y + x[WORD] }\noutput y": 6,
        "input x: i32[3]\ndef f(WORD) { return cast(x, WORD) }\nWORD, y = 1, f(bool)\noutput y": [True] * 3,
    }
    for text, expected in programs.items():
        graph = parse(text.replace("WORD", word))
        [result] = tw.evaluate(graph, {"x": [1, 2, 3], word: [1, 2, 3]}).values()
        assert result.tolist() == expected
        assert outline(parse(print_graph(graph))) == outline(graph)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_a_type(name):
    graph = parse(f"input x: {name}[2]\nt = zeros([2], {name})\ny = concat([x, t, cast(x, type={name})])\noutput y")
    assert graph.outputs["y"].dtype.kind == name
    assert outline(parse(print_graph(graph))) == outline(graph)


def test_a_value_named_bf16_does_not_hide_the_type():
    graph = parse("input bf16: bf16[2]\ny = cast(bf16, bf16) + matmul(bf16, zeros([2], bf16), out=bf16)\noutput y")
    assert str(graph.outputs["y"].type) == "bf16[2]"
    assert outline(parse(print_graph(graph))) == outline(graph)


def test_a_const_is_a_float_that_suits_any_type():
    text = "dim D = 4\nconst A = D ** -0.5, B = 2\ninput x: f16[2]\ny, z = x * A + B, B\noutput y, z"
    outputs = tw.evaluate(parse(text, dims={"D": 16}), {"x": [4, 8]})
    assert (outputs["y"].tolist(), outputs["y"].dtype, outputs["z"].dtype) == ([3, 4], "float16", "float32")


@pytest.mark.parametrize(
    "expression", ["2 ** 3 ** 2", "-2 ** 2", "2 ** -1", "2 * 3 ** 2", "(-1) ** 99999999999", "0 ** 0"]
)
def test_powers_of_numbers_are_pythons(expression):
    assert tw.evaluate(parse(f"y = {expression}\noutput y"))["y"] == eval(expression)


def test_a_long_sum_is_not_deep():
    assert len(names("input x: f32\ny = x" + " + x" * 2000 + "\noutput y")) == 2001


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x / sqrt(4)", "f16[2, 3]"),
        ("x @ x[0]", "f16[2]"),
        ("x[0] @ x[0]", "f16[]"),
        ("x[:, 0] @ broadcast(x, [5, 2, 3])", "f16[5, 3]"),
        ("cast(x, f8<2>) @ transpose(cast(x, f8<-3>))", "f16[2, 2]"),
        ("reshape(x, [-1, 1, 2])", "f16[3, 1, 2]"),
        ("argmax(x, keepdims=true)", "i32[1, 1]"),
        ("sum(sum(x))", "f16[]"),
        ("where(x > 0, 1, 0.5)", "f32[2, 3]"),
        ("x[:, 1:99]", "f16[2, 2]"),
    ],
)
def test_result_types(expression, expected):
    assert str(parse(f"input x: f16[2, 3]\ny = {expression}\noutput y").outputs["y"].type) == expected


def test_the_verifier_finds_broken_graphs():
    graph = parse("input x: f32[2]\ny = -x\noutput x")
    source, negation = graph.nodes
    for nodes, words in [
        ((negation, source), "not defined"),
        ((source, negation, negation), "defined twice"),
        ((source, replace(negation, op="add")), "takes 2 operands"),
        ((source, replace(negation, op="softmax")), "malformed"),
        ((source, replace(negation, results=(Value("y", TensorType(F16, (2,))),))), "should be f32"),
    ]:
        with pytest.raises(InvalidProgram, match=words):
            verify(replace(graph, nodes=nodes))


def test_a_collective_is_no_function_so_a_model_may_use_its_name():
    with pytest.raises(tw.Error, match="all_reduce"):
        parse("input x: f16[4]\ny = all_reduce(x)\noutput y")
    assert "y" in names("def all_reduce(x) {\n    return x + x\n}\ninput x: f16[4]\ny = all_reduce(x)\noutput y")
