"""The API's objects: contests across machines and shapes, pickles, and how they show themselves."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from small_models import LAYER, bert_like

import tilewright as tw

CHILD = """import pickle, sys, tilewright as tw
programs = pickle.load(sys.stdin.buffer)
pickle.dump([(p.built.fingerprint, p.decisions, tw.run(p, check=True)) for p in programs], sys.stdout.buffer)"""


def contest(a, b, **more):
    return tw.ab(tw.parse(LAYER), tw.load_machine(tiles=4), a, b, effort=0, timing_only=True, **more)


def alone(dims=None, tiles=4, settings=None):
    program = tw.compile(tw.parse(LAYER, dims), tw.load_machine(tiles=tiles, settings=settings), effort=0)
    return tw.run(program, timing_only=True).cycles


def test_each_side_runs_as_it_would_alone():
    found = contest({"T": 64, "tiles": (2, 4)}, {"set.call_cycles": 900, "fabric.bytes_per_cycle": 8})
    assert found.a.cycles == alone({"T": 64}, 8)
    assert found.b.cycles == alone(settings={"call_cycles": 900, "fabric.bytes_per_cycle": 8})
    assert found.delta_interval[0] < found.delta_cycles < found.delta_interval[1]


def test_tiles_are_the_machines_in_a_model_with_attention_unless_they_are_its_grid():
    graph = tw.parse("input q: f16[2, 8, 4]\no = attention(q, q, q)\noutput o")
    sides = {"tiles": 2}, {"tiles": "1x2x1x2x1"}
    a, b, _ = tw.ab(graph, tw.load_machine(tiles=4), *sides, effort=0, timing_only=True).pair
    assert [program.built.low.machine.tile_count for program in (a, b)] == [2, 4]
    assert b.recipe["o.tiles"] == "1x2x1x2x1"


def test_a_faster_clock_is_judged_in_time():
    found = contest({"clock_hz": 1e9}, {"clock_hz": 2e9})
    assert (found.delta_cycles, found.delta_interval, found.too_close_to_call) == (0, (0, 0), False)
    assert found.seconds_interval[0] < found.delta_seconds == -found.b.seconds < found.seconds_interval[1] < 0


def test_a_changed_dim_keeps_those_given_and_renews_those_derived():
    graph = tw.parse("dim A = 2, B = 2, C = A * B\ninput x: f32[C]\ny = x + 1\noutput y", {"B": 8})
    found = tw.ab(graph, tw.load_machine(tiles=1), b={"A": 3}, effort=0)
    assert (len(found.a.outputs["y"]), len(found.b.outputs["y"])) == (16, 24)


def test_a_side_of_ab_may_name_another_machine():
    found = tw.ab(tw.parse(LAYER), b={"machine": "wse2"}, effort=0)
    assert [side.profile.manifest.machine["name"] for side in (found.a, found.b)] == ["ipu21", "wse2"]


def test_a_grid_may_be_a_tuple():
    program = tw.compile(tw.parse(LAYER), tw.load_machine("wse2", (4, 2)), {"up.grid": (2, 1, 2)}, effort=0)
    assert (program.recipe["up.grid"], program.built.low.machine.grid) == ("2x1x2", (4, 2))


def test_a_pickled_program_gives_the_same_bits_in_another_process(examples):
    keys = {"k": np.zeros(64, np.int32), "x": np.ones(64, np.float32)}
    sparse = tw.parse("input x: f32[64]\ninput k: i32[64]\ny = reduce_by_key(x, k, num_keys=4)\noutput y")
    programs = [
        tw.compile(tw.parse(LAYER), tw.load_machine("wse2", "2x2"), {"fusion": "off"}),
        tw.compile(tw.load(bert_like(1), {"tokens": 4}, float16=True), tw.load_machine(tiles=2), effort=0),
        tw.compile(sparse, tw.load_machine(tiles=4), data=keys, effort=0),
    ]
    child = subprocess.run([sys.executable, "-c", CHILD], input=pickle.dumps(programs), capture_output=True)
    assert child.returncode == 0, child.stderr.decode()
    for program, (fingerprint, decisions, there) in zip(programs, pickle.loads(child.stdout), strict=True):
        here = tw.run(program)
        assert (fingerprint, decisions, there.cycles) == (program.built.fingerprint, program.decisions, here.cycles)
        assert there.check.passed and there.outputs["y"].tobytes() == here.outputs["y"].tobytes()


@pytest.fixture(scope="module")
def objects():
    graph = tw.parse(LAYER.replace("y =", "`<img src=x>` =").replace("output y", "output `<img src=x>`"))
    machine = tw.load_machine(tiles=2)
    program = tw.compile(graph, machine, {"fusion": "off"}, effort=0)
    found = tw.ab(graph, machine, b={"T": 16}, pins={"fusion": "off"}, effort=0)
    return graph, machine, tw.Session(program), program, tw.run(program), found.a.profile, found


def test_reprs_are_one_short_line(objects):
    kinds = ("Graph", "Machine", "Session", "Program", "Result", "Profile", "Contest")
    for each, kind in zip(objects, kinds, strict=True):
        assert repr(each).startswith(f"<{kind}") and len(repr(each)) <= 100 and "\n" not in repr(each)


def test_a_notebook_gets_a_summary_with_the_users_text_escaped(objects):
    for each in objects[3:]:
        html = each._repr_html_()
        assert "cycles" in html and "&lt;img src=x&gt;" in html and "<img" not in html
    assert "decisions" not in vars(objects[3]), "showing a program or its result priced every option"
