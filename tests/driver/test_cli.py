"""The commands, as a user and a script meet them."""

import csv
import gzip
import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from tilewright.machine.loading import BUILT_IN
from tilewright.ops.catalogue import ROUTINES

MODEL = """dim T = 6
input x: f16[T, 32]
param w: f16[32, 16] from "layer.weight"
param b: f16[16]
up = x @ w
y = gelu(up + b)
output y
"""
SMALL = ("m.tw", "--tiles", 4, "--effort", 0)
RUN_FIELDS = {"estimate", "peak_tile_bytes", "decisions", "cycles", "host_cycles", "check", "profile"}


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "m.tw").write_text(MODEL)


def test_compile_prints_each_option_with_its_price_as_the_text_to_pin(cli):
    report, text = cli("compile", *SMALL, "--json").json, cli("compile", *SMALL, "--verbose").out
    [grid] = [decision for decision in report["decisions"] if decision["key"] == "up.grid"]
    for option in grid["options"]:
        assert any(option["value"] in line and f"{option['estimate']:,}" in line for line in text.splitlines())
    other = grid["options"][-1]["value"]
    pinned = cli("compile", *SMALL, "--pin", f"up.grid={other}", "--json").json
    assert (
        {decision["key"]: decision["chosen"] for decision in pinned["decisions"]}["up.grid"] == other != grid["chosen"]
    )


def test_compile_emits_every_level(cli):
    graph, mid, low = (cli("compile", *SMALL, "--emit", level).out for level in ("graph", "mid", "low"))
    assert list(tw.parse(graph).outputs) == ["y"]
    assert "gemm" in mid and "gemm" in low
    assert cli("compile", *SMALL, "--emit", "low", "--tile", 1).out.startswith("# tile 1 of ipu21")


def test_a_saved_recipe_and_a_saved_profile_both_replay_the_program(cli):
    pins = ("--pin", "up.grid=2x1x2", "--pin", "fusion=off")
    first = cli("compile", *SMALL, *pins, "--save-recipe", "r.toml", "--json").json["program"]
    cli("run", *SMALL, *pins, "-o", "r.twp", "--timing-only")
    for recipe in ("r.toml", "r.twp"):
        assert cli("compile", "m.tw", "--tiles", 4, "--recipe", recipe, "--json").json["program"] == first
    assert cli("compile", *SMALL, "--json").json["program"] != first


def test_run_and_profile_show_give_the_same_json(cli):
    run = cli("run", *SMALL, "--json").json
    assert run.keys() >= RUN_FIELDS
    assert run["host_cycles"].keys() == {"params", "inputs", "outputs"}
    assert run["check"]["passed"]
    assert Path(run["profile"]) == Path("artifacts/m.twp")
    assert cli("profile", "show", run["profile"], "--json").json == run
    assert f"{run['cycles']:,} simulated cycles" in cli("profile", "show", run["profile"]).out


def test_a_timing_only_run_has_no_check(cli):
    assert cli("run", *SMALL, "--timing-only", "--json").json["check"] is None


def test_run_reads_several_data_files_and_saves_the_outputs(cli):
    x = np.arange(64.0).reshape(2, 32)
    save_file({"layer.weight": np.eye(32, 16, dtype=np.float32)}, "w.safetensors")
    np.savez("rest.npz", x=x, b=np.full(16, 10.0))
    data = ("--data", "w.safetensors", "--data", "rest.npz")
    assert cli("run", *SMALL, "--dim", "T=2", *data, "--save-outputs", "y.npz").status == 0
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["y"], x[:, :16] + 10)


def test_an_input_that_the_data_lacks_is_seeded_with_a_notice(cli):
    np.savez("d.npz", **{"layer.weight": np.ones((32, 16)), "b": np.ones(16)})
    [notice] = cli("run", *SMALL, "--data", "d.npz", "--json").json["notices"]
    assert "`x`" in notice


def test_outputs_that_fail_the_check_give_status_1(cli, monkeypatch):
    monkeypatch.setitem(ROUTINES, "gelu", replace(ROUTINES["gelu"], compute=ROUTINES["relu"].compute))
    status, out, _ = cli("run", *SMALL)
    assert status == 1
    assert "Check FAILED" in out and "`y` (gelu)" in out


def test_ab_compares_fusion_off_with_forced_and_saves_both_profiles(cli):
    report = cli("ab", *SMALL, "--json").json
    a, b = report["a"], report["b"]
    assert a.keys() & b.keys() >= RUN_FIELDS
    assert report["delta_cycles"] == b["cycles"] - a["cycles"] != 0
    assert report["outputs_identical"] is True
    text, diff = cli("ab", *SMALL).out, cli("profile", "diff", a["profile"], b["profile"]).out
    assert diff == text
    assert "identical, bit for bit" in text and "the planner chooses" in text


def test_ab_says_when_a_k_split_changed_the_bits(cli):
    sides = "--a", "up.grid=1x1x1", "--b", "up.grid=1x1x2"
    assert cli("ab", *SMALL, *sides, "--pin", "partials=f16", "--json").json["outputs_identical"] is False


def test_a_query_is_the_same_as_json_as_csv_and_from_python(cli):
    cli("run", *SMALL, "-o", "p.twp", "--timing-only")
    query = ("profile", "query", "p.twp", "--by", "kernel,tile", "--kind", "compute", "--tile", "1:")
    columns = tw.load_profile("p.twp").query(by="kernel,tile", kind="compute", tile=range(1, 4))
    rows = cli(*query, "--json").json["rows"]
    assert [row["cycles"] for row in rows] == columns["cycles"].tolist() != []
    assert list(csv.DictReader(io.StringIO(cli(*query, "--csv").out))) == [
        {k: str(v) for k, v in r.items()} for r in rows
    ]
    assert f"{len(rows) - 1} more rows" in cli(*query, "--limit", 1).out


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "a\r=1", 'a",=1', "\x1b[31m[red]"])
def test_names_from_a_model_stay_text(cli, name):
    profile = tw.run(tw.compile(tw.parse(MODEL), tw.load_machine(tiles=1), effort=0), timing_only=True).profile
    steps = tuple(msgspec.structs.replace(step, values=(name,)) for step in profile.manifest.steps)
    replace(profile, manifest=msgspec.structs.replace(profile.manifest, steps=steps)).save("p.twp")
    _, row = csv.reader(io.StringIO(cli("profile", "query", "p.twp", "--by", "value", "--csv").out, newline=""))
    assert len(row) == len(profile.query(by="value"))
    assert not row[0].lstrip().startswith(tuple("=+-@"))
    assert row[0].endswith(name[-1])
    assert "\x1b" not in row[0] + cli("profile", "show", "p.twp").out


def test_export_writes_a_trace_beside_the_profile(cli):
    cli("run", *SMALL, "-o", "p.twp", "--timing-only")
    assert cli("profile", "export", "p.twp").status == 0
    assert json.loads(gzip.decompress(Path("p.json.gz").read_bytes()))["traceEvents"]


def test_a_machine_file_printed_by_show_works_as_the_users_own(cli):
    assert [machine["name"] for machine in cli("machine", "list", "--json").json["machines"]] == sorted(BUILT_IN)
    assert "gemm_f8" in cli("machine", "show", "ipu21", "--verbose").out
    Path("mine.toml").write_text(cli("machine", "show", "ipu21", "--toml").out)
    built_in, mine, slower = (
        cli("run", *SMALL, "--timing-only", "--json", *more).json["cycles"]
        for more in ((), ("--machine", "mine.toml"), ("--machine", "mine.toml", "--set", "call_cycles=1000"))
    )
    assert built_in == mine < slower


def test_an_interrupted_run_leaves_no_file(cli, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", interrupt)
    assert cli("run", *SMALL, "-o", "p.twp").status == 130
    assert [path.name for path in Path().iterdir()] == ["m.tw"]


def test_another_process_prints_only_json_and_finds_the_same_program(cli):
    words = ["run", "m.tw", "--tiles", "4", "--timing-only", "--json"]
    child = subprocess.run([sys.executable, "-m", "tilewright", *words], capture_output=True, text=True, check=True)
    assert json.loads(child.stdout) == cli(*words).json


@pytest.mark.parametrize(("name", "rate"), [("wormhole", "120.0 GB/s"), ("blackhole", "108.0 GB/s")])
def test_a_machine_shows_its_dram(cli, name, rate):
    assert rate in cli("machine", "show", name, "--set", "dram.bytes_per_cycle=10").out
