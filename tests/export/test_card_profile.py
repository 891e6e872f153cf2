"""`profile diff RUN.twp CARD.csv`, on files that list what the stand-in ran, with times that the tests choose."""

from contextlib import redirect_stdout
from functools import cache
from itertools import repeat

import pytest
import ttnn_stand_in as ttnn
from exported import MODELS, imported, plugged_in

import tilewright as tw
from tilewright.runtime.profile.launches import program_runs

HEADER = (
    "OP CODE,DEVICE ARCH,OP TO OP LATENCY [ns],DEVICE KERNEL DURATION [ns],METAL TRACE ID,METAL TRACE REPLAY SESSION ID"
)


@cache
def ran(name, *words):
    """The simulated run, the script, and the programs that the stand-in ran for its `main`."""
    program = tw.compile(MODELS[name](), "wormhole", effort=0)
    script = tw.export(program)
    with plugged_in(), redirect_stdout(None):
        assert imported(script.text).main(list(words)) == 0
    return tw.run(program, timing_only=True).profile, script, ttnn.bench.device.programs


def files(folder, profile, programs, times, arch="wormhole_b0"):
    """What is not replayed takes a time that is plainly wrong."""
    is_traced = any(replay for _, replay in programs)
    rows = [
        f"{name}DeviceOperation,{arch},700,"
        + (f"{next(times)},0,{replay}" if replay else f"{10**9 if is_traced else next(times)},,")
        for name, replay in programs
    ]
    profile.save(folder / "run.twp")
    (folder / "card.csv").write_text("\n".join([HEADER, *rows]))
    return folder / "run.twp", folder / "card.csv"


def as_simulated(profile, programs, slower):
    """For a script that has a call for each program. The ops that are `slower` take so many times as long."""
    runs = program_runs(profile)
    names = (name for name, replay in programs if replay)
    return (round(ns * slower.get(name, 1)) for name, ns in zip(names, runs["end"] - runs["start"], strict=True))


@pytest.fixture
def janus(tmp_path):
    profile, _, programs = ran("janus")
    return files(tmp_path, profile, programs, as_simulated(profile, programs, {"SDPA": 3}))


def test_the_op_that_is_furthest_off_comes_first(cli, janus):
    found = cli("profile", "diff", *janus, "--json").json
    first, *others = found["ops"]
    assert (first["name"], first["card_op"], first["runs"], first["lines"][0]) == ("attention", "SDPA", 2, 49)
    assert first["error"] == pytest.approx(-2 / 3)
    assert [op["delta_seconds"] for op in others] == pytest.approx([0] * len(others), abs=1e-12)
    assert (found["matched"], found["extra_calls"]) == (found["programs"], 0)
    assert found["simulated_seconds"] == pytest.approx(tw.load_profile(janus[0]).kernel_seconds)
    assert found["card_seconds"] == pytest.approx(found["simulated_seconds"] - first["delta_seconds"])


def test_the_terminal_and_the_page_name_it(cli, janus):
    first = next(line for line in cli("profile", "diff", *janus).out.splitlines() if "%" in line and "49" in line)
    assert first.split()[3:7] == ["-66.7%", "2", "attention", "49:"]
    assert cli("profile", "report", *janus).status == 0
    section = janus[0].with_suffix(".html").read_text().partition('<section id="card">')[2].partition("</section>")[0]
    assert section.index("attention") < section.index("-66.7%") < section.index("matmul")


@pytest.mark.broad
def test_calls_that_the_plan_lacks_count_for_the_op_after_them(cli, tmp_path):
    profile, script, programs = ran("llama")
    times = (5000 if name in ("Matmul", "PagedUpdateCache") else 1000 for name, replay in programs if replay)
    found = cli("profile", "diff", *files(tmp_path, profile, programs, times), "--json").json
    assert found["matched"] + found["extra_calls"] == script.calls
    assert found["extra_calls"] >= script.unplanned - (found["programs"] - found["matched"]) > 0
    own = [op for op in found["ops"] if op["name"] in ("matmul", "update")]
    assert [op["card_seconds"] - op["extra_seconds"] for op in own] == pytest.approx([5e-6 * op["runs"] for op in own])
    assert all(op["extra_ops"] for op in own if op["name"] == "update")


@pytest.mark.broad
def test_of_several_untraced_runs_the_last_is_taken(cli, tmp_path):
    profile, script, programs = ran("janus", "--no-trace")
    times = iter([9000] * 2 * script.calls + [1000] * script.calls)
    found = cli("profile", "diff", *files(tmp_path, profile, programs * 3, times), "--json").json
    assert (found["card_seconds"], found["extra_calls"]) == (pytest.approx(1e-6 * script.calls), 0)


def test_a_file_of_something_else_is_refused(cli, janus, tmp_path):
    (profile, _, programs), other = ran("janus"), ran("mlp")[2]
    assert "ops that compute" in cli("profile", "diff", *files(tmp_path, profile, other, repeat(1))).err
    assert "on a blackhole" in cli("profile", "diff", *files(tmp_path, profile, programs, repeat(1), "blackhole")).err
    janus[1].write_text("a,b\n1,2\n")
    assert "no file of the vendor's profiler" in cli("profile", "diff", *janus).err
    tw.run(tw.compile(tw.parse("input x: f32[4]\ny = x * x\noutput y"), effort=0)).profile.save(janus[0])
    assert "has no programs" in cli("profile", "diff", *janus).err
