"""Each row of `whatif` is what a run with that change gives."""

import shlex

import pytest
from cards import resident
from small_models import bert_like

import tilewright as tw
from tilewright.runtime.profile.diff import compare
from tilewright.studies.whatif.saved import next_changes

MLP = """type W = bf16
input x: bf16[64, 128]
param w1: W[128, 256]
param b1: bf16[256]
param w2: bf16[256, 128]
param b2: bf16[128]
up = x @ w1
hidden = gelu(up + b1)
down = hidden @ w2
y = down + b2
output y
"""
CARD = ("--machine", "wormhole", "--tiles", "2x2")
MACHINES = {
    "ipu21": tw.load_machine("ipu21", 8),
    "card": tw.load_machine("wormhole", "2x2"),
    "resident": resident(tiles="2x2"),
}


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "m.tw").write_text(MLP)


def entries(row):
    return dict(entry.split("=", 1) for entry in row.change)


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_a_fusions_row_is_the_run_with_its_pins_and_the_explanation_agrees_in_sign(machine):
    graph = tw.parse(MLP.replace("bf16", "f16"))
    ranking = tw.whatif(graph, machine, pins={"fusion": "force"}, effort=0, timing_only=True)
    recipe = {decision.key: decision.chosen for decision in ranking.profile.manifest.decisions}
    assert {("up.fusion=off",), ("down.fusion=off",), ("fusion=off",)} <= {row.change for row in ranking.rows}
    assert (sizes := [abs(row.delta_cycles) for row in ranking.rows]) == sorted(sizes, reverse=True)
    for row in ranking.rows:
        run = tw.run(tw.compile(graph, machine, entries(row), recipe=recipe, effort=0), timing_only=True)
        assert run.cycles - ranking.cycles == row.delta_cycles
        if "." in row.change[0] and abs(row.delta_cycles) > 0.01 * ranking.cycles:
            value = row.change[0].partition(".fusion")[0]
            [group] = [group for group in compare(ranking.profile, run.profile)["groups"] if value in group["values"]]
            assert group["delta"] * row.delta_cycles > 0


def test_equal_layers_are_one_row_that_changes_them_all():
    ranking = tw.whatif(tw.load(bert_like(3), {"tokens": 4}), tw.load_machine("ipu21", 4), effort=0, timing_only=True)
    folded = [row for row in ranking.rows if row.layers == 3]
    assert folded and all(len(row.change) == 3 and "*" in row.where for row in folded)


def test_precision_gives_the_time_and_the_error_of_a_run_with_each_type_and_count_of_phases(cli, tmp_path):
    found = cli("whatif", "m.tw", *CARD, "--of", "precision", "-o", "m.twp", "--plot", "p.png", "--json").json
    rows = {row["change"][0]: row for row in found["rows"]}
    assert found["relative_error"] < rows["type.W=bfp8"]["relative_error"] < rows["type.W=bfp4"]["relative_error"]
    assert "type.w1=bfp4" not in rows and (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    changes = {
        "type.W=bfp4": ("--type", "W=bfp4"),
        "type.w2=bfp8": ("--type", "w2=bfp8"),
        "up.phases=1": ("--pin", "up.phases=1"),
    }
    for change, option in changes.items():
        run = cli("run", "m.tw", *CARD, "--recipe", "m.twp", "--effort", 0, *option, "--json").json
        assert run["cycles"] - found["cycles"] == rows[change]["delta_cycles"]
        assert run["check"]["against_f32"]["y"]["relative_error"] == pytest.approx(rows[change]["relative_error"])


def test_the_parameter_that_bounds_a_run_is_worth_most(cli):
    slow = (*CARD, "--set", "dram.bytes_per_cycle=0.05", "--timing-only")
    found = cli("whatif", "m.tw", *slow, "--of", "machine", "-o", "m.twp", "--json").json
    best, law = found["rows"][0], next(row for row in found["rows"] if row["where"].startswith("laws."))
    assert best["change"] == ["dram.bytes_per_cycle=0.1"] and best["delta_cycles"] < -0.25 * found["cycles"]
    for row in (best, law):
        run = cli("run", "m.tw", *slow, "--recipe", "m.twp", "--effort", 0, "--set", *row["change"], "--json").json
        assert run["cycles"] - found["cycles"] == row["delta_cycles"]


def test_the_command_that_it_suggests_explains_the_rows_own_figure(cli):
    command = ("whatif", "m.tw", *CARD, "--pin", "fusion=off", "--timing-only", "-o", "m.twp")
    best = min(row["delta_cycles"] for row in cli(*command, "--json").json["rows"])
    suggested = cli(*command).out.partition("  tilewright ")[2].replace("\\\n", "")
    assert cli(*shlex.split(suggested), "--json").json["delta_cycles"] == best < 0


def test_a_saved_run_gives_the_changes_that_its_pins_held_back():
    graph, machine = tw.parse(MLP), MACHINES["card"]
    ranking = tw.whatif(graph, machine, pins={"fusion": "off"}, timing_only=True)
    alone = {row.change: row.delta_cycles for row in ranking.rows if "." in row.change[0]}
    assert alone and alone.items() <= {(row.change, row.delta_cycles) for row in next_changes(ranking.profile)}


@pytest.mark.parametrize("options", [("--plot", "p.png"), ("--of", "precision", "--plot", "p.png", "--timing-only")])
def test_a_plot_needs_errors_to_show(cli, options):
    assert "--of precision" in cli("whatif", "m.tw", *options).err


def test_an_unknown_subject_is_refused_before_planning():
    with pytest.raises(tw.Error, match="no study of `fusion`"):
        tw.whatif(tw.parse(MLP), of="fusion")
