"""A wrong argument to the Python API is a tw.Error that names it."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

SOURCE = "dim N = 4\ninput x: f32[N]\ny = x + 1\noutput y\n"
WRONG = {
    "tw.load(None)": "`path` is None",
    "tw.load(3)": "`path` is of type int",
    r"tw.load('a\0.tw')": "null character",
    "tw.parse(Path('m.tw'))": "tw.load takes a path",
    "tw.parse(SOURCE, [('N', 2)])": "`dims` is of type list",
    "tw.parse(SOURCE, {'N': 10**5000})": "`N`.*64 bits",
    "tw.load_machine(graph)": "`name` is of type Graph",
    "tw.load_machine(tiles=10**5000)": "above the limit",
    "tw.load_machine(tiles=(2, 2, 2))": "not a number of tiles",
    "tw.load_machine(settings='clock_hz=1')": "`settings` is of type str",
    "tw.load_machine(settings={1: 1})": "a key of settings",
    "tw.compile('m.tw')": "`graph` is of type str.*tw.load",
    "tw.compile(graph, {'fusion': 'off'})": "`machine` is of type dict",
    "tw.compile(graph, 'wse')": "did you mean `wse2`",
    "tw.compile(graph, pins=['fusion=off'])": "`pins` is of type list",
    "tw.compile(graph, recipe=program)": "`recipe` is of type Program",
    "tw.compile(graph, effort='high')": "`effort` is of type str",
    "tw.compile(graph, effort=10**5000)": "effort is out of range",
    "tw.run(graph)": "`program` is of type Graph.*tw.compile",
    "tw.run(program, np.ones(4))": "a mapping from names to arrays",
    "tw.run(program, seed=0.5)": "`seed` is of type float",
    "tw.run(program, seed=10**5000)": "seed has more than",
    "tw.compile(graph, pins={'y.owners': (10**5000,)})": "64 bits",
    "tw.ab(program)": "`graph` is of type Program",
    "tw.ab(graph, a='N=2')": "`a` is of type str",
    "tw.ab(graph, a={'N': 2.5})": "`N` must be an integer",
    "tw.ab(graph, b={'bytes_per_cycle': 8})": "did you mean `fabric.bytes_per_cycle`",
    "tw.ab(graph, b={'dim.Q': 8})": "no dim `Q`",
    "tw.ab(graph, b={'tiles': 9999})": "do not fit",
    "tw.Session(graph)": "`program` is of type Graph",
    "tw.evaluate(program)": "`graph` is of type Program",
    "tw.load_profile(profile)": "`path` is of type Profile",
    "profile.save(None)": "`path` is None",
    "profile.query(None)": "`table` is None",
    "profile.query(by=3)": "`by` is of type int",
    "profile.query(step='1')": "`step` is of type str",
    "profile.query(kernel=['add'])": "`kernel` is of type list",
    "profile.query(tile=[0, 1])": "`tile` is of type list",
    "profile.query(cycles=(0, 9))": "`cycles` is of type tuple",
}


@pytest.fixture(scope="module")
def names():
    graph = tw.parse(SOURCE)
    program = tw.compile(graph, tw.load_machine(tiles=1), effort=0)
    profile = tw.run(program, timing_only=True).profile
    return {"tw": tw, "np": np, "Path": Path, "SOURCE": SOURCE, "graph": graph, "program": program, "profile": profile}


@pytest.mark.parametrize("call", WRONG)
def test_a_wrong_argument_is_named(names, call):
    with pytest.raises(tw.Error, match=f"(?s){WRONG[call]}"):
        eval(call, dict(names))


def test_a_name_or_a_path_serves_as_a_machine(examples):
    for machine, name in (("ipu21", "ipu21"), (examples / "machines/lattice.toml", "lattice")):
        assert tw.compile(tw.parse(SOURCE), machine, effort=0).about().machine["name"] == name


def test_numpy_numbers_serve_as_numbers(tmp_path):
    machine = tw.load_machine(tiles=np.int64(2), settings={"clock_hz": np.float32(2**20)})
    program = tw.compile(tw.parse(SOURCE, {"N": np.int64(8)}), machine, effort=np.float32(0))
    tw.run(program, seed=np.int64(3)).profile.save(tmp_path / "a.twp")
    profile = tw.load_profile(tmp_path / "a.twp")
    assert (profile.manifest.settings.seed, profile.seconds) == (3, profile.cycles / 2**20)
    assert set(profile.query(by="tile", tile=np.int64(0))["tile"]) == {0}


def test_a_refusal_drafts_only_when_asked_and_pickles(monkeypatch):
    def refusal(size, **pins):
        with pytest.raises(tw.Error, match="does not fit") as raised:
            tw.compile(tw.parse(SOURCE, {"N": size}), tw.load_machine(tiles=2), pins)
        return raised.value

    (decision, *_), pinned = refusal(2**20).profile.manifest.decisions, refusal(2**20, owners="1").profile.manifest
    assert (decision.key, decision.chosen, pinned.decisions[0].chosen) == ("y.owners", "2", "1")
    assert not refusal(2**20, unknown="1").profile.manifest.decisions
    monkeypatch.setattr("tilewright.compiling.first_draft.SiteGraph", None)
    assert not refusal(2**33).profile.manifest.decisions
    assert str(pickle.loads(pickle.dumps(refusal(2**20)))) == str(refusal(2**20))
