import pytest

from tilewright.base.errors import Error
from tilewright.frontend.graph import builder
from tilewright.frontend.language.parser import parse

PRELUDE = """dim N = 4
input x: f32[N, 3]
input h: f16[N, 3]
input n: i32[N]
input e: f8<-4>[N, 3]
"""

# The program after the prelude, the text under the carets, and words of the message or its help.
CASES = [
    ("y = x $ 1", "$", "unexpected character"),
    ("y = x.T", ".", "transpose(x)"),
    ('y = gelu(x, approximate="none)', '"', "close the string"),
    ("y = x +", "", "expected an expression"),
    ("y = x x", "x", "expected an operator"),
    ("y = softmax(x, dim=-1)", "dim", "write `axis=` in place of `dim=`"),
    ("y = concat([x, x], dim = 0)", "dim", "write `axis=`"),
    ("y = softmax(input=x)", "input", "by position"),
    ("y = sum(x, axis=0, keepdim=true)", "sum", "write `keepdims=`"),
    ("y = attention(x, x, x, is_causal=true)", "attention", "write `causal=`"),
    ("y = clip(x, min=0, max=1)", "clip", "write `low=`"),
    ("y = reshape(x, (3, 4))", ",", "a list in brackets"),
    ("y = cat([x, x])", "cat", "use `concat`"),
    ("y = cast(x, float16)", "float16", "spelled `f16`"),
    ("y = torch.relu(x)", ".", "or modules"),
    ("y = h / 100000", "/", "is inf in f16"),
    ("y = (1 - h) * -1e9", "*", "cast(x, f32)"),
    ("y = 1e-9 * h", "*", "is 0 in f16"),
    ("y = x ^ 2", "^", "spelled `**`"),
    ("y = 9 ** 9 ** 9", "**", "64 bits"),
    ("y = 0 ** -1", "**", "division by zero"),
    ("y = n ** 0.5", "**", "cannot be i32"),
    ("y = arange(-1)", "arange", "negative length"),
    ("y = arange(2 ** 32)", "arange", "in i32"),
    ("y = zeros([2], 3)", "zeros", "needs a type"),
    ("y = tril(e)", "tril", "cast(x, f16)"),
    ("y = tril(1)", "tril", "needs a matrix"),
    ("y = (x > 0) and (x < 1)", "and", "spelled `&`"),
    ("y = topk(x, k=1, largest=True)", "True", "spelled `true`"),
    ("y = relu(x", "(", "not closed"),
    ("y = relu(x\nz = y", "(", "not closed"),
    ("repeat i in 2 {\nx = x + 1", "{", "not closed"),
    ("}", "}", "expected a statement"),
    ("input d: f64[3]", "f64", "unknown type"),
    ("y = cast(x, f64)", "f64", "the types are"),
    ("output = x", "output", "reserved word"),
    ("input in: f32[2]", "in", "reserved word"),
    ("y = xx", "xx", "did you mean `x`"),
    ("y = gelo(x)", "gelo", "did you mean `gelu`"),
    ("y = x + h", "+", "cast(x, f16)"),
    ("y = e + e", "+", "f8 can only be"),
    ("y = e @ transpose(h)", "@", "mixes f8<-4> and f16"),
    ("y = n / 2", "/", "use `//`"),
    ("y = exp(n)", "exp", "needs f32 or f16"),
    ("y = x & x", "&", "needs bool"),
    ("y = n * 0.5", "*", "cannot be i32"),
    ("y = x + true", "+", "cannot be f32"),
    ("y = n + 3000000000", "+", "does not fit i32"),
    ("y = 0 < x <= 1", "<=", "chained"),
    ("y = x + x[:, :2]", "+", "cannot broadcast [4, 3] and [4, 2]"),
    ("y = x + [1]", "+", "expected a tensor"),
    ("y = topk(x, k=1) + 1", "+", "expected one tensor"),
    ("y = where(x, x, x)", "where", "must be bool"),
    ("y = x @ x", "@", "inner lengths are 3 and 4"),
    ("y = x @ 2", "@", "for a scalar"),
    ("y = reshape(x, [5, -1])", "reshape", "multiply to 12"),
    ("y = reshape(x, [-1, -12])", "reshape", "cannot reshape"),
    ("y = reshape(x, 12)", "reshape", "must be a list"),
    ("y = transpose(x, axes=[0, 0])", "transpose", "each axis once"),
    ("y = broadcast(x, [3])", "broadcast", "cannot broadcast"),
    ("y = concat([x, transpose(x)])", "concat", "cannot join"),
    ("y = concat([])", "concat", "one or more"),
    ("y = sum(x, axis=2)", "sum", "no axis 2"),
    ("y = sum(x, axis=[1, -1])", "sum", "at most once"),
    ("y = sum(x, keepdims=1)", "sum", "true or false"),
    ("y = max(x[:0])", "max", "empty axis"),
    ("y = sum(x, 0)", "sum", "axis=..."),
    ("y = sum(x, axes=0)", "sum", "write `axis=`"),
    ("y = sum(x, x=x)", "sum", "given twice"),
    ("y = sum(x, axis=0, axis=1)", "axis", "given twice"),
    ("y = sum(axis=0, x)", "x", "follows a keyword"),
    ("a, b = topk(x)", "topk", "needs the argument `k`"),
    ("a, b = topk(x, k=4)", "topk", "0 to 3"),
    ("a, b = topk(x, k=-1)", "topk", "0 to 3"),
    ("input v: f32[4294967296]\ny = argmax(v)", "argmax", "do not fit i32"),
    ("a = topk(x, k=1)", "a", "one name for each result"),
    ("a, a = topk(x, k=1)", "a", "listed twice"),
    ('y = gelu(x, approximate="fast")', "gelu", '"tanh" or "none"'),
    ("y = cast(x, 3)", "cast", "needs a type"),
    ("y = layernorm(x, x, x)", "layernorm", "last axis"),
    ("y = layernorm(x, x[0], x[1], eps=-1)", "layernorm", "`eps` cannot be"),
    ("y = sqdist(x, x[0, :2])", "sqdist", "[Q, D]"),
    ("y = sqdist(x, x, norms=x)", "sqdist", "needs `expand=true`"),
    ("y = x[4]", "[", "out of range"),
    ("y = x[0, 0, 0]", "[", "too many subscripts"),
    ("y = x[::0]", "[", "cannot be 0"),
    ("y = x[:1.5]", "1.5", "must be an integer"),
    ("y = x[n]", "[", "as a subscript"),
    ("y = N[0]", "[", "cannot subscript"),
    ("dim M = N / 2", "N", "use `//`"),
    ("dim M = N // 0", "//", "division by zero"),
    ("dim M = 4000000000 * 4000000000", "*", "64 bits"),
    ("dim M = " + "9" * 5000, "9" * 5000, "64 bits"),
    ("dim N = 2", "N", "already defined"),
    ("N = 2", "N", "cannot rebind"),
    ("param x: f32[2]", "x", "already defined"),
    ("param w: f32[N - 5]", "w", "negative length"),
    ("param w: f32[1, 1, 1, 1, 1, 1, 1, 1, 1]", "w", "limit of 8"),
    ("param w: f32[2000000, 2000000]", "w", "elements"),
    ("param w: f8<99>[2]", "99", "out of range"),
    ('param w: f32[2] from "{}{}"', '"{}{}"', "first axis only"),
    ('input w: f32[2] from "a"', '"a"', "only a param"),
    ("y = x", "y", "no output"),
    ("output x, x", "x", "already an output"),
    ("output N", "N", "is a dim"),
    ("return x", "return", "last statement of a def"),
    ("def f(a) { b = a }", "f", "does not end with `return`"),
    ("def f(a) { return a }\ndef f(a) { return a }", "f", "already defined"),
    ("def f(a) { return g(a) }\ndef g(a) { return f(a) }\ny = f(x)", "f", "calls itself"),
    ("repeat i in 2 { input z: f32[1] }", "input", "top level"),
    ("repeat i in -1 { }", "-", "cannot run -1 times"),
    ("repeat i in 1000 { repeat j in 999 { } }", "999", "more than 100,000 times"),
    ("repeat i in 2 { i = 1 }", "i", "index of a loop"),
    ("repeat i in 2 { x = x[1:] }", "x", "enters the loop as f32[4, 3]"),
    ("repeat i in 5 { y = x[i] }", "[", "runs 5 times"),
    ("repeat i in 4 { y = x[:, i] }", "[", "reaches 3, but axis 1"),
    ("repeat i in 2 { y = x[i * 3 : i * 3 + 3] }", "[", "never cut short"),
    ("repeat i in 2 { y = x[i - 1 : i + 1] }", "[", "reaches -1"),
    ("repeat i in 2 { y = x[-4 - i] }", "[", "reaches -5"),
    ("repeat i in 2 { y = x[i:] }", "[", "not known at compile time"),
    ("repeat i in 2 { y = x[i : 2 * i] }", "[", "not known at compile time"),
    ("repeat i in 2 { y = x[i + 2 : i : -1] }", "[", "run forwards"),
    ("repeat i in 2 { y = x[::i] }", "i", "must be an integer"),
    ("p = n[0]\ny = x[p : p + 5]", "[", "has length 4"),
    ("y = x[n:]", "n", "must be an integer"),
    ("y = x[..., 0, ...]", "[", "only once"),
    ("y = x[None, 0, 0, ..., 0]", "[", "too many subscripts"),
    ("y = sum(x, axis=None)", "None", "only in a subscript"),
    ("const E = x", "x", "must be a number"),
    ("const E = 1\nE = 2", "E", "cannot rebind `E`, a const"),
    ("const N = 1", "N", "already defined, at m.tw:1:5"),
    ("const E = 2\ninput z: f32[E]", "E", "`dim` to name one"),
    ("repeat i in 2 { const E = 1 }", "const", "top level"),
    ('def f(a) { import "a.tw"\nreturn a }\ny = f(x)', "import", "top level"),
    ("import layers", "layers", "in quotes"),
    ("input d: 3", "3", "expected a type"),
    ("repeat i in 2 { y = x }\noutput y", "y", "bind it before the loop"),
    ("y = repeat i in 2 (a = x) { b = a }", "repeat", "must end with `return`"),
    ("y = " + "relu(" * 5000 + "x" + ")" * 5000, "relu", "nested more than"),
    ("y = " + "-" * 5000 + "x", "-", "nested more than"),
    ("y = x" + "[:]" * 5000, "x", "nested more than"),
    ("repeat i in 1 {\n" * 5000 + "}\n" * 5000, "i", "cannot rebind"),
    ("".join(f"def g{n}(a) {{ return g{n + 1}(a) }}\n" for n in range(200)) + "y = g0(x)", "a", "nested more"),
]


@pytest.mark.parametrize(("program", "marked", "words"), CASES, ids=[case[0][:40] for case in CASES])
def test_an_error_has_a_place_and_a_mend(program, marked, words):
    with pytest.raises(Error) as caught:
        parse(PRELUDE + program, "m.tw")
    error = caught.value
    assert error.help and words in f"{error.message} {error.help}"
    line = error.span.source.text.split("\n")[error.span.line - 1]
    assert line[error.span.column - 1 :][: error.span.length] == marked
    assert str(error).startswith("m.tw:")


@pytest.mark.parametrize(("dims", "words"), [({"NN": 1}, "did you mean `N`"), ({"N": 1.5}, "must be an integer")])
def test_wrong_overrides_of_dims(dims, words):
    with pytest.raises(Error, match=words):
        parse(PRELUDE + "output x", dims=dims)


def test_an_exponential_def_is_refused_at_its_call():
    defs = "".join(f"def g{n + 1}(a) {{ return g{n}(a) + g{n}(a) }}\n" for n in range(40))
    with pytest.raises(Error, match="more than 1,000,000 expressions") as caught:
        parse(PRELUDE + "def g0(a) { return a }\n" + defs + "y = g40(x)\noutput y")
    assert "y = g40(x)" in caught.value.span.excerpt()


def test_too_many_nodes(monkeypatch):
    monkeypatch.setattr(builder, "MAX_NODES", 100)
    with pytest.raises(Error, match="more than 100 nodes"):
        parse(PRELUDE + "y = x" + " + x" * 100)


def test_an_empty_program():
    with pytest.raises(Error, match="no output"):
        parse("")
