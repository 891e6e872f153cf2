"""Sweeps. Those with a scheduler have a real one, and two worker processes, on loopback."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

import tilewright as tw
from tilewright.cli.commands import app
from tilewright.machine.loading import machine_path
from tilewright.studies.plots import PLOT
from tilewright.studies.sweep import cluster
from tilewright.studies.sweep.axes import Target, Vocabulary, parse_axis, points, resolve
from tilewright.studies.sweep.journal import Journal
from tilewright.studies.sweep.keys import find_targets
from tilewright.studies.sweep.plot import draw
from tilewright.studies.sweep.point import Outcome
from tilewright.studies.sweep.study import Options, pack

MODEL = "dim N = 64\ninput x: f16[N, 32]\nparam w: f16[32, 32]\nup = x @ w\ny = gelu(up)\noutput y\n"
WORDS = Vocabulary(["N", "fusion"], {"up.grid": 0, "down.grid": 0, "up.fusion": 0}, ["sram_bytes", "tiles"])


@pytest.fixture(scope="module")
def client():
    with cluster.connect(None, 2, points=2) as client:
        yield client


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, client):
    """Entered after the workers have started, so that they cannot find its files by their relative paths."""
    monkeypatch.chdir(tmp_path)
    Path("m.tw").write_text(MODEL)


def sweep(*arguments):
    result = CliRunner().invoke(app, ["sweep", "m.tw", *arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def cycles(n, tiles=8):
    return tw.run(
        tw.compile(tw.parse(MODEL, {"N": n}), tw.load_machine("ipu21", tiles), effort=0), timing_only=True
    ).cycles


def journalled():
    return sum(path.read_text().count("\n") for path in Path("artifacts/sweeps").glob("*"))


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture
def ctrl_c():
    """A shell's background job ignores it, and so would the processes that a test starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def start(client, sizes):
    command = [
        sys.executable,
        "-m",
        "tilewright",
        "sweep",
        "m.tw",
        "--tiles=8",
        "--effort=0",
        "--timing-only",
        "--json",
    ]
    command += [f"--vary=N={','.join(map(str, sizes))}", f"--scheduler={client.scheduler.address}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_keys_and_points():
    axes = [parse_axis("N, tiles = 128:2x2, 512:8x8"), parse_axis("up.grid=a,b,a"), parse_axis("pin.fusion=off")]
    assert [Target("dim", "N"), Target("tiles", "tiles"), Target("pin", "up.grid"), Target("pin", "fusion")] == [
        *resolve(axes, WORDS).values()
    ]
    assert [" ".join(point.values()) for point in points(axes)][1:3] == ["128 2x2 b off", "512 8x8 a off"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["fusion=1"], "`dim.fusion` or `pin.fusion`"),
        (["grid=1"], "up.grid, down.grid"),
        (["sram=1"], "names no dimension"),
        (["set.N=1"], "names no dimension"),
        (["N"], "a value at each step"),
        (["N,tiles=1:2,3"], "a value at each step"),
        (["N=1,big"], "must be an integer"),
        (["N=1", "dim.N=2"], "varied twice"),
    ],
)
def test_wrong_axes(entries, message):
    with pytest.raises(tw.Error, match=message):
        resolve([parse_axis(entry) for entry in entries], WORDS)


def test_the_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, worker_ids(client).values())]
    listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}


def worker_ids(client):
    return client.run(os.getpid)


def test_rows_files_and_reasons(client):
    Path("mine.toml").write_text(machine_path("ipu21").read_text())
    np.savez("d.npz", w=np.eye(32))
    common = ["--vary=N,tiles=16:2,64:8,99999:1,8:5000", "--vary=fusion=auto,off", "--machine=mine.toml"]
    common += ["--data=d.npz", "--effort=0", f"--scheduler={client.scheduler.address}"]
    rows = sweep(*common, "-o", "t.csv", "-o", "t.json", "--plot=t.svg")["rows"]
    assert [row["status"] for row in rows[::2]] == ["ok", "ok", "does not fit", "refused"]
    assert [row["cycles"] for row in rows[::2]] == [cycles(16, 2), cycles(64, 8), None, None]
    assert "bytes" in rows[4]["reason"] and "5000 tiles" in rows[6]["reason"]
    assert json.loads(Path("t.json").read_text())["rows"] == rows
    assert [row["N"] for row in csv.DictReader(Path("t.csv").read_text().splitlines())] == [str(r["N"]) for r in rows]
    assert "fusion=off" in Path("t.svg").read_text()
    assert sweep(*common, "--plot=t.png", "--metric=gflops")["resumed"] == 8

    np.savez("d.npz", w=np.eye(3))
    changed = sweep(*common, "-o", "t.csv", "-o", "t.json", "--plot=t.svg")
    assert json.loads(Path("t.json").read_text())["rows"] == changed["rows"]
    assert PLOT.model_of(Path("t.png")) is not None
    assert changed["resumed"] == 0 and changed["rows"][0]["reason"].startswith("m.tw:3:")


def test_an_interrupted_sweep_resumes(client, ctrl_c):
    sizes = range(16, 32)
    with start(client, sizes) as first:
        wait_until(lambda: journalled() >= 2, first)
        first.send_signal(signal.SIGINT)
        assert "the same command resumes" in first.communicate(timeout=60)[1]
    done = journalled()
    assert first.returncode == 130 and done < len(sizes)
    with next(Path("artifacts/sweeps").iterdir()).open("a") as journal:
        journal.write('\n["cut sh')
    with start(client, sizes) as second:
        report = json.loads(second.communicate(timeout=120)[0])
    assert report["resumed"] == done and journalled() == len(sizes) + 1
    assert [row["cycles"] for row in report["rows"][::8]] == [cycles(n) for n in sizes[::8]]


@pytest.mark.broad
def test_ctrl_c_at_a_terminal_stops_local_workers_quietly(ctrl_c):
    command = [sys.executable, "-m", "tilewright", "sweep", "m.tw", "--tiles=8", "--timing-only", "--workers=1"]
    command.append(f"--vary=N={','.join(map(str, range(16, 200)))}")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as running:
        wait_until(journalled, running)
        os.killpg(running.pid, signal.SIGINT)
        [line] = running.communicate(timeout=60)[1].splitlines()
    assert running.returncode == 130 and "the same command resumes" in line


def test_a_killed_worker_loses_no_point(client):
    sizes, ids = range(16, 32), worker_ids(client)
    with start(client, sizes) as running:
        wait_until(lambda: journalled() >= 2, running)
        busy = wait_until(lambda: [address for address, tasks in client.processing().items() if tasks], running)
        psutil.Process(ids[busy[0]]).kill()
        assert journalled() < len(sizes)
        rows = json.loads(running.communicate(timeout=120)[0])["rows"]
    assert [(row["N"], row["status"]) for row in rows] == [(n, "ok") for n in sizes]
    assert [row["cycles"] for row in rows[::8]] == [cycles(n) for n in sizes[::8]]


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved, pytest.raises(tw.Error, match="cannot reach the scheduler"):
        reserved.bind(("127.0.0.1", 0))
        sweep("--vary=N=8", f"--scheduler=tcp://127.0.0.1:{reserved.getsockname()[1]}")


def test_a_crash_is_tried_again_by_the_next_run():
    study = pack(Path("m.tw"), machine_path("ipu21"), [])
    journal = Journal(Path(), "m", study)
    journal.add("a", Outcome(status="crashed"))
    journal.add("b", Outcome(cycles=1))
    assert [*Journal(Path(), "m", study).done] == ["b"]


def test_an_onnx_model_travels_with_its_external_data():
    import onnx

    weight = onnx.numpy_helper.from_array(np.arange(6, dtype=np.float32), "w")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weight]))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.bin", size_threshold=0)
    with pack(Path("m.onnx"), machine_path("ipu21"), []).unpacked() as (copy, _):
        assert onnx.numpy_helper.to_array(onnx.load(copy).graph.initializer[0]).tolist() == [*range(6)]


def test_axes_are_logarithmic_where_the_range_is_wide():
    def scales(entry, values):
        plot = draw("", [parse_axis(entry)], [Outcome(cycles=value) for value in values], "cycles").axes[0]
        return plot.get_xscale(), plot.get_yscale()

    assert scales("tiles=2x2,8x8,64x64", [10, 20, None]) == ("log", "linear")
    assert scales("N=1,2", [10, 2000]) == ("linear", "log")
    assert scales("fusion=off,force", [None, None]) == ("linear", "linear")


def test_every_plain_pin_and_the_area_can_be_varied_or_pinned(examples):
    axes = [parse_axis(entry) for entry in ("partials=f16,f32", "attention=plain,flash", "area=2x2,4x4")]
    rest = {"tiles": None, "sets": {}, "recipe": {}, "effort": 0, "float16": False, "seed": 0, "keys": "uniform"}
    options = Options(dims={"N": 16}, pins={"area": "2x2"}, timing_only=True, **rest)
    targets = find_targets(examples / "matmul.tw", "wse2", options, axes)
    assert list(targets.values()) == [Target("pin", name) for name in ("partials", "attention", "area")]
    assert Vocabulary(["area"], {"area": 0}, []).target("area") == Target("dim", "area")
