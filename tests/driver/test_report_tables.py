"""What the report works out before any browser sees it: the command that repeats a run, and folded layers."""

import shlex
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright.base.decisions import Decision, Option
from tilewright.machine.loading import to_fields
from tilewright.report import folding, render_report
from tilewright.report.choices import choices
from tilewright.report.command import MACHINE_FILE, command_for
from tilewright.report.figures import for_page
from tilewright.runtime.profile.manifest import LoopRecord
from tilewright.runtime.profile.naming import Naming
from tilewright.runtime.profile.summary import summarise

LATTICE = Path(__file__).parents[2] / "examples/machines/lattice.toml"
MODEL = "dim N = 8, M = 2 * N\ninput x: f32[N, M]\nparam w: f32[M, N]\ny = x @ w\noutput y\n"


def save_layers(path):
    names = ["x", *(f"/layer.{n}/MatMul" for n in range(3))]
    nodes = [helper.make_node("MatMul", [names[n], f"w.{n}"], [names[n + 1]], names[n + 1]) for n in range(3)]
    nodes.append(helper.make_node("Add", [names[-1], "past"], ["present"]))
    weights = [numpy_helper.from_array(np.eye(16, dtype=np.float32) * (n + 2), f"w.{n}") for n in range(3)]
    x, past, present = (helper.make_tensor_value_info(name, 1, ["T", 16]) for name in ("x", "past", "present"))
    onnx.save(helper.make_model(helper.make_graph(nodes, "layers", [x, past], [present], weights)), path)


@pytest.mark.parametrize(
    "typed",
    [
        "'my model.tw' --machine wse2 --tiles 2x2 --set call_cycles=9 --dim N=4 --pin y.grid=2x2x1 --effort 0 --seed 3",
        "layers.onnx --machine ipu21 --tiles 2 --dim T=4 --float16 --state past=present --effort 0 --timing-only",
    ],
)
def test_the_command_is_the_one_that_was_typed(cli, typed):
    Path("my model.tw").write_text(MODEL)
    save_layers("layers.onnx")
    cli("run", *shlex.split(typed), "-o", "run.twp")
    assert command_for(tw.load_profile("run.twp"), "run.twp").text == f"tilewright run {typed}"


def test_the_command_repeats_a_recipe_on_a_machine_file(cli):
    Path("model.tw").write_text(MODEL)
    Path("recipe.toml").write_text('"y.grid" = "1x2x2"')
    options = ("--machine", LATTICE, "--tiles", "2x2", "--recipe", "recipe.toml", "--effort", "0", "--timing-only")
    first = cli("run", "model.tw", *options, "-o", "run.twp", "--json").json
    command = command_for(profile := tw.load_profile("run.twp"), "run.twp")
    Path(MACHINE_FILE).write_text(command.machine_file)
    assert to_fields(tw.load_machine(MACHINE_FILE)) == to_fields(profile.machine)
    assert cli(*shlex.split(command.text)[1:], "--json").json["program"] == first["program"]


def test_equal_layers_share_a_row(tmp_path):
    save_layers(tmp_path / "layers.onnx")
    graph = tw.load(tmp_path / "layers.onnx", {"T": 4})
    profile = tw.run(tw.compile(graph, tw.load_machine(tiles=1), {"fusion": "off"}, effort=0), timing_only=True).profile
    rows = folding.step_table(Naming(""), for_page(summarise(profile), 1)["parts"])
    assert [(fold.place.text, fold.layers) for fold, work in rows if work.name == "gemm"] == [("layer.*.MatMul", 3)]
    assert sum(work.totals["cycles"] for _, work in rows) == profile.cycles
    grids = [choice for choice in choices(profile.manifest.decisions) if choice.name == "layer.*.MatMul.grid"]
    assert grids[0].pin.count("--pin layer.") == 3
    (tmp_path / "report.html").write_bytes(render_report([profile]))
    assert 'layer.*.MatMul <span class="tag">\u00d7 3' in (tmp_path / "report.html").read_text(
        encoding="utf-8"
    ).replace("<wbr>", "")


def test_decisions_within_one_statement_are_no_equal_layers():
    keys = ("y.route1", "y.route2", "y.1.memory", "y.2.memory", "h1.1.memory", "h2.1.memory")
    folded = choices([Decision(key, "dram", (Option("dram", 100), Option("sram", 90))) for key in keys])
    assert [(choice.name, choice.rival.estimate) for choice in folded] == [
        *((key, 90) for key in keys[:4]),
        ("h*.1.memory", 80),
    ]


@pytest.mark.parametrize(("passes", "last"), [(-1, 0), (2, 999)])
def test_an_impossible_loop_is_refused(tmp_path, passes, last):
    profile = tw.run(tw.compile(tw.parse(MODEL), tw.load_machine(tiles=1), effort=0), timing_only=True).profile
    loops = (LoopRecord(line=1, passes=passes, first=0, last=last),)
    replace(profile, manifest=msgspec.structs.replace(profile.manifest, loops=loops)).save(tmp_path / "run.twp")
    with pytest.raises(tw.Error, match=r"count in `passes`|a loop names a step"):
        tw.load_profile(tmp_path / "run.twp")


@pytest.mark.parametrize("machine", ["ipu21", "wse2", "wormhole"])
def test_a_run_with_a_loop_of_no_passes_is_saved_and_reported(tmp_path, machine):
    graph = tw.parse("input x: f32[4, 4]\ny = x + 1\nrepeat i in 0 {\n  repeat j in 2 { y = y @ x }\n}\noutput y")
    target = tw.load_machine(machine, tiles=4 if machine == "ipu21" else "2x2")
    tw.run(tw.compile(graph, target, effort=0), timing_only=True).profile.save(tmp_path / "run.twp")
    profile = tw.load_profile(tmp_path / "run.twp")
    assert [(loop["passes"], loop["cycles"]) for loop in summarise(profile)["loops"]] == [(0, 0), (0, 0)]
    (tmp_path / "report.html").write_bytes(render_report([profile]))
