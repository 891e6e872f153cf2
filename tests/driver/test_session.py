"""A session gives what `tw.run` gives, from params that it loads once."""

import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright.compiling import confirm
from tilewright.compiling.compiler import Program
from tilewright.frontend.data.binding import bind
from tilewright.runtime.timing import exchange

MODEL = """
input ids: i32[6]
input x: f16[6, 16]
param table: f16[9, 16]
param w: f8<-4>[8, 16]
param b: f32[8]
h = cast(gather(table, ids) + x, f8<-6>)
y = cast(h @ transpose(w), f32) + b
output y
"""
DENSE = "input x: f32[4, 8]\nparam w: f32[8, 8]\ny = x @ w\noutput y"


def compiled(text, machine="ipu21"):
    return tw.compile(tw.parse(text), tw.load_machine(machine, 4), effort=0)


def split(program, seed):
    values = bind(program.graph, None, seed).values
    kinds = (program.graph.declared(family) for family in ("param", "input"))
    return [{node.result.name: values[node.result.name] for node in nodes} for nodes in kinds]


@pytest.fixture(scope="module")
def program():
    return compiled(MODEL)


@pytest.mark.parametrize("machine", ["ipu21", "wse2"])
def test_each_run_is_that_of_tw_run_and_keeps_its_outputs(machine):
    program = compiled(MODEL if machine == "ipu21" else DENSE, machine)
    params, _ = split(program, 0)
    session, inputs = tw.Session(program, params), [split(program, seed)[1] for seed in (1, 2, 1)]
    results = [session.run(each, check=True) for each in inputs]
    for each, found in zip(inputs, results, strict=True):
        expected = tw.run(program, params | each, check=True)
        assert found.check.passed
        assert found.outputs["y"].tobytes() == expected.outputs["y"].tobytes()
        assert found.profile.manifest == expected.profile.manifest
        assert found.seconds == expected.profile.seconds > 0
    assert results[0].outputs["y"].tobytes() != results[1].outputs["y"].tobytes()


def test_params_are_loaded_once_and_time_is_simulated_once(monkeypatch):
    program, timed, time_program = compiled(DENSE), [], confirm.time_program
    vars(program.built).pop("expected_timing", None)
    monkeypatch.setattr(confirm, "time_program", lambda *args: timed.append(1) or time_program(*args))
    w = np.eye(8, dtype=np.float32)
    session = tw.Session(program, {"w": w})
    w[:] = np.nan
    for value in (1, 2):
        assert (session.run({"x": np.full((4, 8), value)}).outputs["y"] == value).all()
    assert timed == [1]


def test_where_the_data_decides_the_time_the_exchanges_are_still_scheduled_once(program, monkeypatch):
    params, inputs = split(program, 0)
    session = tw.Session(program, params)
    first = session.run(inputs)
    monkeypatch.delattr(exchange, "run_ports")
    assert first.counted
    assert session.run(inputs).cycles == first.cycles


def test_without_data_the_params_are_seeded(program):
    found = tw.Session(program, seed=3).run(split(program, 3)[1])
    assert found.outputs["y"].tobytes() == tw.run(program, seed=3).outputs["y"].tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None, "xs": 0}, "the input `x` is missing.*has ids, xs"),
        ({"x": np.ones((6, 15))}, r"has shape \[6, 15\]"),
        ({"ids": np.ones(6)}, "is float64, but `ids` is i32"),
        ({"ids": np.arange(6) + 4}, "9 at position .5. of `ids` is out of range"),
        ({"b": np.ones(8)}, "`b` is a param"),
    ],
)
def test_wrong_inputs_are_refused_and_the_session_goes_on(program, change, message):
    params, inputs = split(program, 0)
    session = tw.Session(program, params)
    with pytest.raises(tw.Error, match=f"(?s){message}"):
        session.run({name: array for name, array in (inputs | change).items() if array is not None})
    assert session.run(inputs, check=True).check.passed


def test_a_missing_param_is_refused_at_the_start(program):
    with pytest.raises(tw.Error, match="no key `table`"):
        tw.Session(program, {})


def test_a_session_refuses_data_beyond_its_type(program):
    params, inputs = split(program, 0)
    with pytest.raises(tw.Error, match="`w` in the data holds 16"):
        tw.Session(program, params | {"w": np.full((8, 16), 16, np.float32)})
    with pytest.raises(tw.Error, match="`x` in the data holds 1e"):
        tw.Session(program, params).run(inputs | {"x": np.full((6, 16), 1e6)})


def test_a_param_is_rounded_to_its_type_before_anything_is_computed_from_it():
    text = "input x: f32[2]\nparam p: f16[2]\ny = x + cast(p, f32)\nz = cast(x, f16) + (p - 1)\noutput y, z"
    outputs = tw.run(compiled(text), {"x": [0, 0], "p": np.float32([1.0001, 2])}).outputs
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([1, 2], [0, 1])


def test_options_are_priced_only_for_a_profile_that_is_read(monkeypatch):
    program = compiled(DENSE)
    with monkeypatch.context() as patch:
        patch.delattr(Program, "decisions")
        result = tw.run(program)
    assert pickle.loads(pickle.dumps(result)).profile.manifest.decisions == program.decisions != ()


@pytest.mark.parametrize("machine", [("ipu21", 16), ("wse2", "4x4"), ("wormhole", "2x2")], ids=lambda own: own[0])
def test_the_cycles_of_each_run_are_those_of_its_profile_and_of_a_run_by_itself(machine):
    text = "param q: f16[2, 1, 32]\nparam k: f16[2, 1024, 32]\ninput at: i32[]\nh = q\n"
    text += "repeat layer in 3 {\nh = attention(h, k, k, causal=true, offset=at)\n}\noutput h"
    program = tw.compile(tw.parse(text), tw.load_machine(*machine), effort=0)
    session, places = tw.Session(program), (3, 3, 1000, 3)
    results = [session.run({"at": at}) for at in places]
    assert results[2].cycles > results[3].cycles
    for at, result in zip(places, results, strict=True):
        assert result.cycles == result.profile.manifest.cycles == tw.run(program, {"at": at}, seed=0).cycles
