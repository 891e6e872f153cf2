"""What the commands print by default is short, fits the terminal, and uses names that a reader knows."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from small_models import LAYER, bert_like

import tilewright as tw
from tilewright.base.errors import suggest
from tilewright.cli import briefs
from tilewright.cli.braces import one_key
from tilewright.runtime.profile import naming

ROOT = Path(__file__).parents[2]
LLAMA = "--dim L=1 --dim D=32 --dim H=64 --dim V=64 --dim S=8 --dim HEADS=2 --dim KV_HEADS=1"
MODELS = {
    "onnx": "bert.onnx --dim tokens=8 --tiles 4",
    "llama": f"llama.tw {LLAMA} --tiles 2 --timing-only",
    "unrolled": "encoder.tw --dim T=4 --dim D=16 --dim HEADS=2 --tiles 2 --timing-only",
}


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    onnx.save(bert_like(), tmp_path / "bert.onnx")
    (tmp_path / "llama.tw").write_text((ROOT / "examples/llama.tw").read_text())
    (tmp_path / "encoder.tw").write_text(runpy.run_path(str(ROOT / "benchmarks/unrolled.py"))["encoder"](3))
    (tmp_path / "m.tw").write_text(LAYER)


def printed(cli, command, width=100):
    status, out, err = cli(*shlex.split(command))
    assert status == 0, err
    assert len(out.splitlines()) <= 40 and max(map(len, out.splitlines())) <= width, out
    return out


@pytest.mark.parametrize("model", MODELS)
def test_the_default_is_one_screen(cli, model, monkeypatch):
    options = f"{MODELS[model]} --effort 0"
    contest = printed(cli, f"ab {options} -o p")
    plan = printed(cli, f"compile {options.replace(' --timing-only', '')}")
    run = printed(cli, "profile show p-b.twp")
    assert re.match(r"B is [\d,]+ cycles \([\d.]+ [nu]s, [\d.]+%\) (faster|slower) than A", contest)
    folded = {"onnx": r"layer\.\*\.intermediate\.dense\.MatMul \(x3\)", "unrolled": r"\d+: act\* = gelu.*\(x3\)"}
    for text in (contest, plan, run):
        assert re.search(folded.get(model, r"(?m)^\d+: \w+ = "), text), text
        assert text.splitlines()[-1].startswith("  ") and "Next, " in text
    # The rows of the table add up to the total.
    rows = re.findall(r"(?m)^\S.*  ([\d,]+) +[\d.]+%$", run)
    assert sum(int(row.replace(",", "")) for row in rows) == tw.load_profile("p-b.twp").cycles
    assert len(cli("profile", "show", "p-b.twp", "--verbose").out.splitlines()) > 40
    monkeypatch.setenv("COLUMNS", "60")
    printed(cli, "profile show p-b.twp", 60)
    printed(cli, "profile diff p-a.twp p-b.twp", 60)


def expanded(word):
    return subprocess.run(["bash", "-c", f"echo {word}"], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        ([f"h.{n}.up.grid" for n in range(8, 13)], "h.{8..12}.up.grid (x5)"),
        ([f"h{n}.grid" for n in ("01", "02", "03")], "h{01,02,03}.grid (x3)"),
        (["mlp.up.grid", *(f"mlp~{n}.up.grid" for n in range(2, 31))], "mlp{,~{2..30}}.up.grid (x30)"),
        (["a1.b1.grid", "a2.b2.grid"], "a{1.b1,2.b2}.grid (x2)"),
        ([f"MatMul_{n}.grid" for n in range(100, 400, 25)], "MatMul_100.grid (1 of 12)"),
        (["$a1.grid", "$a2.grid"], "$a1.grid (1 of 2)"),
    ],
)
def test_a_folded_key_stands_for_just_its_layers(keys, shown):
    assert one_key(keys, keys, 30) == shown
    assert "1 of" in shown or expanded(shown.split()[0]) == keys


def test_the_next_command_runs_and_a_listed_key_pins(cli):
    plan = printed(cli, "compile bert.onnx --dim tokens=8 --tiles 4 --effort 0 --float16")
    key, rival = re.search(r"(?m)^(\S+\.grid) .* (\S+) +\+\d+( \(.*\))?$", plan).group(1, 2)
    assert re.search(r"\d+x\d+x\d+ is rows x columns x K", plan) and not key.startswith("bert")
    _, *words = shlex.split(plan.partition("values:\n")[2].replace("\\\n", ""))
    run = cli(*words, *(pins := expanded(f"--pin={key}={rival}")), "--json").json
    assert (run["tiles"], run["dims"], run["settings"]["effort"]) == (4, {"tokens": 8}, 0)
    assert [d["chosen"] for d in run["decisions"] if d["origin"] == "pin"] == [rival] * len(pins)


def test_a_machine_with_dram_shows_it(cli):
    text = printed(cli, "run m.tw --machine wormhole --tiles 2x2 --effort 0 --timing-only --pin w.memory=dram")
    assert re.search(r"DRAM +[\d,]+ bytes, at least \d+ cycles; bank \d+", text)
    assert "DRAM" not in printed(cli, "run m.tw --tiles 2 --effort 0 --timing-only")


def test_ab_over_the_dims_of_an_onnx_model(cli):
    text = printed(cli, "ab bert.onnx --tiles 2 --effort 0 --timing-only --a tokens=4 --b tokens=64")
    assert "slower than A" in text and re.search(r"B .*: tokens=64", text)


def test_help_offers_only_what_is_there(cli):
    def help_for(*words):
        return cli("compile", "m.tw", "--dim", "T=100000000", *words).err.partition("help:")[2]

    assert "more tiles: 2 of 1,472" in help_for("--tiles", 2)
    assert "more tiles" not in (whole := help_for())
    assert "wormhole" in whole and "narrower type for `x`: f8" in whole
    names = [f"name{number}" for number in range(50)]
    assert suggest("gelv", [*names, "gelu"], "functions").startswith("did you mean `gelu`? functions: gelu, ")
    assert suggest("gelv", names, "functions").count("name") == 4


def test_only_equal_work_is_folded():
    lines = ["h1 = x @ w1  # first", "h2 = h1 @ w2", "h3 = h2 @ w3", "h4 = h3 @ w4"]
    steps = [{"lines": [n + 1], "flops": flops, "cycles": 5} for n, flops in enumerate((8, 8, 8, 2))]
    folds = naming.Naming("\n".join(lines)).fold_steps(steps)
    assert [(fold.place.label(), fold.layers, fold.total("cycles")) for fold in folds] == [
        ("1: h1 = x @ w1", 1, 5),
        ("2: h* = h* @ w*", 2, 10),
        ("4: h4 = h3 @ w4", 1, 5),
    ]
    assert naming.action("move rms~2.5, partials") == "move partials"
    assert naming.labelled("9x1x6", ("rows", "columns", "K")) == "rows 9 x K 6"


def test_a_file_that_holds_nothing_is_pointed_out(cli):
    Path("r.toml").touch()
    Path("p.csv").write_text("id,kernel,sizes,published,calibration\n")
    assert "r.toml holds no decisions" in cli("compile", "m.tw", "--recipe", "r.toml", "--emit", "graph").err
    assert "p.csv has no rows" in cli("machine", "validate", "--measurements", "p.csv", "--only", "reduce_f16_01").err


def test_remarks_on_two_places_do_not_read_alike():
    paths = ["encoder.layer.*.output.LayerNorm.Add_1", "encoder.layer.*.attention.output.LayerNorm.Add_1"]
    steps = [{"step": number, "name": "add"} for number in range(2)]
    folds = [naming.Fold(naming.Place(p), 6, [{"a": [], "b": [step]}]) for p, step in zip(paths, steps, strict=True)]
    findings = [{"side": "b", "step": number, "kind": "uneven", "text": "(add): uneven"} for number in range(2)]
    assert briefs._remarks({"findings": findings}, folds, paths) == [
        "B, ...layer.*.output.LayerNorm.Add_1, add: uneven",
        "B, ...attention.output.LayerNorm.Add_1, add: uneven",
    ]
