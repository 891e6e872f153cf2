"""`state`: its statement, its printed form, its reference and its data."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.errors import Error, InvalidProgram
from tilewright.frontend.data.binding import bind, bind_inputs
from tilewright.frontend.graph.reference import evaluate, evaluate_with_state
from tilewright.frontend.graph.verifier import verify
from tilewright.frontend.language.printer import print_graph

CACHE = """input p: i32
input new: f32[1, 2]
state cache: f32[4, 2]
cache = update(cache, new, at=[p])
y = sum(cache)
output y"""


def runs(graph, count):
    values, seen = dict(bind(graph, None).values), []
    for _ in range(count):
        outputs, state = evaluate_with_state(graph, values)
        values |= state
        seen.append({name: array.tolist() for name, array in outputs.items()})
    return seen, {name: array.tolist() for name, array in state.items()}


@pytest.mark.parametrize(
    ("body", "outputs", "state"),
    [
        ("output a", [{"a": 0}, {"a": 0}], {"a": 0, "b": 0}),
        ("a = a + 1", [{}, {}], {"a": 2, "b": 0}),
        ("a = 7", [{}, {}], {"a": 7, "b": 0}),
        ("output a\na = a + 1", [{"a": 0}, {"a": 1}], {"a": 2, "b": 0}),
        ("old = a\na = a + 1\noutput a\na = old", [{"a": 1}, {"a": 1}], {"a": 0, "b": 0}),
        ("a, b = b + 1, a", [{}, {}], {"a": 1, "b": 1}),
        ("y = a + 1\na = y\ny = y * 5\noutput y", [{"y": 5}, {"y": 10}], {"a": 2, "b": 0}),
        ("repeat i in 3 { a = a + i }", [{}, {}], {"a": 6, "b": 0}),
        ("def f(x) { a = x + 1\n return a }\nb = f(b)", [{}, {}], {"a": 0, "b": 2}),
    ],
)
def test_the_next_run_sees_the_last_binding_and_the_printed_graph_agrees(body, outputs, state):
    graph = tw.parse(f"state a: i32\nstate b: i32[]\n{body}")
    printed = tw.parse(print_graph(graph))
    verify(graph)
    assert print_graph(printed) == print_graph(graph)
    assert runs(graph, 2) == runs(printed, 2) == (outputs, state)


@pytest.mark.parametrize("options", ["", ", causal=true", ", mask=m", ", causal=true, offset=p, mask=m, scale=0.5"])
def test_update_and_attention_print_as_they_parse(options):
    graph = tw.parse(f"input m: bool[1, 4]\n{CACHE}\nz = attention(new, cache, cache{options})\noutput z")
    assert print_graph(tw.parse(print_graph(graph))) == print_graph(graph)


def test_the_new_words_are_still_names():
    text = """def update(state) { return state + 1 }
    def attention(x) { return x * 2 }
    input state: i32[]
    state = attention(update(state))
    output state"""
    graph = tw.parse(text)
    assert not graph.state
    assert evaluate(graph, {"state": np.int32(3)})["state"] == 8
    assert evaluate(tw.parse("y = 0\nrepeat state in 4 { y = y + state }\noutput y"), {})["y"] == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state a: f32[2]\na = cast(a, f16)", r"the state `a` is f32\[2\], but becomes f16\[2\]"),
        ('state a: f32[2] from "b"', "only a param"),
        ("repeat i in 2 { state a: f32 }", "`state` cannot be inside"),
    ],
)
def test_a_bad_state_is_refused(text, message):
    with pytest.raises(Error, match=message):
        tw.parse(text)


def test_the_verifier_knows_state():
    graph = tw.parse(CACHE)
    for state in ({}, dict.fromkeys(graph.state, graph.outputs["y"])):
        with pytest.raises(InvalidProgram, match="state"):
            verify(replace(graph, state=state))


def test_state_is_bound_with_the_params():
    graph, ones = tw.parse(CACHE), np.ones((4, 2))
    assert bind(graph, {}, inputs=False).values["cache"].tolist() == [[0, 0]] * 4
    with pytest.raises(Error, match="nothing reads `cach`"):
        bind(graph, {"cach": ones}, inputs=False)
    assert not bind(graph, {"cache": ones}).suspicions
    loaded, inputs = bind(graph, {"cache": ones}, inputs=False), {"p": 1, "new": [[5, 5]]}
    assert evaluate(graph, bind_inputs(graph, loaded, inputs).values)["y"] == 16
    with pytest.raises(Error, match="`cache` is a state"):
        bind_inputs(graph, loaded, inputs | {"cache": ones})
    with pytest.raises(Error, match="out of range"):
        bind_inputs(graph, loaded, inputs | {"p": 4})


@pytest.mark.parametrize(
    ("start", "valid"),
    [
        ("p", {0, 1, 2, 3}),
        ("p + 1", {0, 1, 2}),
        ("p - 2", {2, 3, 4, 5}),
        ("2 * p + i", {0, 1}),
        ("3 - p", {0, 1, 2, 3}),
    ],
)
def test_a_seeded_start_is_in_range(start, valid):
    graph = tw.parse(f"input p: i32\nstate c: f32[4]\nrepeat i in 2 {{ c = update(c, 1, at=[{start}]) }}")
    assert {int(bind(graph, None, seed).values["p"]) for seed in range(30)} == valid
