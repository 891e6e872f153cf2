"""Named types, `if` and `assert`, which are settled as a model is read; and the ops that came with them."""

import math
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.frontend.graph.ir import walk

TYPED = """type W = bfp8, X = bf16
type Y = X
input x: X[32, 32]
param w: W[32, 32]
y = cast(matmul(x, w, out=f32), Y)
output y"""
BRANCHED = """dim N = 1
type T = f32
input x: T[2]
def step(a) {
    if N == 0 { a = a + 1 } else if N < 3 { a = a * 2 }
    else { a = a - 5 }
    return a
}
y = x
repeat i in 2 {
    if T == f32 { y = step(y) }
}
output y"""
ROTARY = "input x: {0}[3, 5, 8]\ninput c: {0}[5, 8]\ninput s: {0}[5, 8]\ny = rotary(x, c, s)\noutput y"
MACHINES = [("ipu21", 4), ("wse2", "2x2"), ("wormhole", "2x2")]


def types_of(graph):
    return {value.name: str(value.dtype) for node in walk(graph.nodes) for value in node.results}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "bf16 bfp8 bf16"),
        ({"W": "bfp4"}, "bf16 bfp4 bf16"),
        ({"X": "f32"}, "f32 bfp8 f32"),
        ({"Y": "f16"}, "bf16 bfp8 f16"),
    ],
)
def test_a_named_type_is_replaced_wherever_it_is_used(given, expected):
    graph = tw.parse(TYPED, types=given)
    assert [types_of(graph)["x"], types_of(graph)["w"], str(graph.outputs["y"].dtype)] == expected.split()


def test_a_named_type_keeps_its_scale():
    text = "type E = f8<-2>\ninput x: E[4]\noutput x"
    assert [types_of(tw.parse(text, types=given))["x"] for given in ({}, {"E": "f8<3>"})] == ["f8<-2>", "f8<3>"]


def test_an_imported_file_may_name_a_type():
    graph = tw.parse('import "t.tw"\ninput x: W[4]\noutput x', imports={"t.tw": "type W = f16"}, types={"W": "f32"})
    assert types_of(graph) == {"x": "f32"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"WW": "f32"}, "no type `WW`.*did you mean `W`"),
        ({"W": "float16"}, "cannot be `float16`.*spelled `f16`"),
        ({"W": "f32<2>"}, "cannot be `f32<2>`"),
        ({"W": "f8<999>"}, "cannot be `f8<999>`"),
        ({"W": ""}, "cannot be ``"),
        ({"W": 8}, "cannot be `8`"),
        ({"W": None}, "cannot be `None`"),
        (["W"], "types"),
    ],
)
def test_a_wrong_replacement_is_refused(given, words):
    with pytest.raises(tw.Error, match=f"(?s){words}"):
        tw.parse(TYPED, types=given)


def test_the_command_line_replaces_a_type_and_the_profile_keeps_it(cli):
    Path("m.tw").write_text(TYPED)
    run = ["run", "m.tw", "--machine", "wormhole", "--tiles", "1", "--effort", "0", "--json"]
    usual, narrow = cli(*run).json, cli(*run, "--type", "W=bfp4", "-o", "narrow.twp").json
    assert narrow["check"]["passed"] and narrow["cycles"] < usual["cycles"]
    assert tw.load_profile("narrow.twp").manifest.model.loading.types == {"W": "bfp4"}
    for wrong, words in (("W", "not of the form"), ("V=f32", "no type `V`"), ("W=int8", "cannot be `int8`")):
        outcome = cli(*run, "--type", wrong)
        assert outcome.status and words in outcome.err


@pytest.mark.parametrize(
    ("dims", "types", "expected"), [({"N": 0}, {}, 5), ({}, {}, 12), ({"N": 3}, {}, -7), ({}, {"T": "f16"}, 3)]
)
def test_a_branch_follows_the_dims_and_the_types(dims, types, expected):
    assert tw.evaluate(tw.parse(BRANCHED, dims, types=types), {"x": np.full(2, 3)})["y"].tolist() == [expected] * 2


def test_a_branch_that_is_not_taken_is_not_checked():
    text = "dim N = 0\ninput x: f32[2]\ny = x\nif N { y = x @ nothing }\noutput y"
    assert list(types_of(tw.parse(text))) == ["x"]
    with pytest.raises(tw.Error, match="nothing"):
        tw.parse(text, {"N": 1})


def test_an_assertion_gives_its_message_its_place_and_its_dims():
    text = 'dim D = 16, H = 8\nassert D % H == 0, "D must split into heads"\ninput x: f32[D]\noutput x'
    assert tw.parse(text, {"D": 24}).dims["D"] == 24
    with pytest.raises(tw.Error) as caught:
        tw.parse(text, {"D": 20})
    error = caught.value
    assert (error.message, error.span.line, error.help) == ("D must split into heads", 2, "here D is 20, H is 8")


@pytest.mark.parametrize("condition", ["-N < 0", "(N > 1) & (N < 9)", "~(N == 1)", "4 == N", "true", "T != f16"])
def test_an_assertion_takes_any_condition(condition):
    text = "dim N = 4\ntype T = f32\ninput x: T[N]\nassert {}\noutput x"
    assert tw.parse(text.format(condition)).dims == {"N": 4}
    with pytest.raises(tw.Error, match="does not hold"):
        tw.parse(text.format(f"~({condition})"))


@pytest.mark.parametrize("name", ["type", "assert", "if", "else"])
def test_the_new_words_are_still_names(name):
    text = f"input x: f32[2]\n{name} = x + 1\nrepeat i in 2 {{ {name} = {name} * 2 }}\ny = {name} + x\noutput y"
    assert tw.evaluate(tw.parse(text), {"x": np.ones(2)})["y"].tolist() == [9, 9]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("if x > 0 { y = x }", "use `where` for tensors"),
        ("assert x > 0", "decided as the model is compiled"),
        ("repeat i in 2 { if i == 0 { x = x + 1 } }", "decided as the model is compiled"),
        ("if N { dim Z = 2 }", "move it to the top level"),
        ("if N == 0 { y = x }", "`y`"),
        ("type f16 = f32", "reserved word"),
        ("type `f16` = f32", "is a type already"),
        ("type N = f32", "`N`"),
        ("type V = f64", "unknown type `f64`"),
        ("type V = f32\nV = x", "a type"),
        ("type V = f32\ny = x + V", "not the type f32"),
        ("y = rotary(x, x, x)", "even length"),
        ("y = rotary(x[:, :2], x, x)", "tables of such rows"),
        ("y = rotary(x[0, :2], x[:, :2], x[:, :2])", "broadcast to it"),
        ("y = rotary(x[:, :2], cast(x[:, :2], f16), x[:, :2])", "f16"),
        ('y = gelu(x, approximate="tabel")', "table"),
    ],
)
def test_an_error_has_a_place_and_names_its_cause(line, words):
    with pytest.raises(tw.Error) as caught:
        tw.parse(f"dim N = 4\ninput x: f32[N, 3]\n{line}\noutput y")
    assert caught.value.span.line >= 3 and words in f"{caught.value.message} {caught.value.help}"


@pytest.mark.parametrize("machine", MACHINES)
def test_rotary_turns_each_pair_of_a_rows_halves(machine):
    rng = np.random.default_rng(0)
    x, angles = rng.standard_normal((3, 5, 8)), rng.uniform(0, 6, (5, 4))
    data = {"x": x, "c": np.tile(np.cos(angles), 2), "s": np.tile(np.sin(angles), 2)}
    turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
    result = tw.run(tw.compile(tw.parse(ROTARY.format("f32")), tw.load_machine(*machine), effort=0), data, check=True)
    assert result.check.passed
    np.testing.assert_allclose(result.outputs["y"], np.concatenate([turned.real, turned.imag], -1), atol=1e-5)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_table_gelu_is_near_the_exact_one_and_relu_beyond_its_table(machine):
    x = np.concatenate([np.linspace(-4, 4, 257), [-1e30, 1e30, np.inf]]).astype(np.float32)
    graph = tw.parse(f'input x: f32[{len(x)}]\ny = gelu(x, approximate="table")\noutput y')
    result = tw.run(tw.compile(graph, tw.load_machine(*machine), effort=0), {"x": x}, check=True)
    y, is_far = result.outputs["y"], np.abs(x) >= 3
    exact = np.array([each * (1 + math.erf(each / math.sqrt(2))) / 2 for each in x[~is_far].tolist()])
    assert result.check.passed
    assert 0.005 < np.abs(y[~is_far] - exact).max() < 0.03
    np.testing.assert_array_equal(y[is_far], np.maximum(x[is_far], 0))


def test_the_table_gelu_is_the_fastest_on_a_card():
    def cycles(kind):
        graph = tw.parse(f'input x: bf16[128, 128]\ny = gelu(x, approximate="{kind}")\noutput y')
        return tw.run(tw.compile(graph, tw.load_machine("wormhole", 1), effort=0), timing_only=True).cycles

    assert cycles("table") < cycles("tanh") < cycles("none")
