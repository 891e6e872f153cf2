"""`machine validate`, and a machine that is only a file."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tilewright as tw
from tilewright.cli.commands import app
from tilewright.machine.loading import BUILT_IN
from tilewright.studies.validate import differences, sizing, validation
from tilewright.studies.validate.measurements import read_measurements

EXAMPLES = Path(__file__).parents[2] / "examples"
LATTICE = EXAMPLES / "machines" / "lattice.toml"
MODEL = "dim N = 64\ninput x: f16[N, 32]\nparam w: f16[32, 32]\nup = x @ w\ny = gelu(up)\noutput y\n"
HEADER = "id,kernel,sizes,published,calibration,source\n"
MINE = HEADER + "a,sum,type=f16 W=1472 P=2,3000,no,Åsa's bench\nb,gemm,type=f8 R=82 K=192 W=160,29508,yes,\n"


def report(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def saved(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.broad
@pytest.mark.parametrize("name", ["ipu21", "wse2", "wse3", "wormhole", "blackhole"])
def test_a_machine_states_the_errors_that_its_rows_give_and_they_hold_pairs_left_out(name):
    found = report("machine", "validate", name)
    assert all(point["source"] and not point["reason"] for point in found["points"])
    for figure in found["fidelity"]:
        is_borrowed = figure["basis"].startswith("programs.") and figure["points"] < 5
        if figure["sized"] and figure["range"] and not is_borrowed:
            assert figure["range"] == pytest.approx(figure["sized"], rel=0.1, abs=0.02), figure
    left_out = found["coverage"][0]
    assert left_out["rows"] == "left out" and left_out["called_wrongly"] == 0
    assert left_out["held"] >= 0.9 * left_out["pairs"] and left_out["called"] >= left_out["pairs"] / 3
    if tw.load_machine(name).runtime:
        published = {point["id"]: point["published"] for point in found["points"]}
        large = [d for d in found["differences"] if abs(d["published"]) > 0.05 * sum(map(published.get, d["against"]))]
        assert sum(d["sign_right"] for d in large) >= 0.9 * len(large) > 40


def test_the_errors_of_the_ipus_laws_are_those_of_its_kernels():
    comparisons = validation.validate("ipu21", [point for point in validation.carried("ipu21") if point.kernel])
    figures = [
        row for row in sizing.by_figure(comparisons, tw.load_machine()) if row["basis"] not in ("fabric", "sync")
    ]
    assert len(figures) > 10 and [row["range"] for row in figures] == [row["sized"] for row in figures]


def adding(tmp_path, rows, fitted=()):
    """Rows of one law, each with its width and its published cycles, on a machine that carries them."""
    lines = [f"w{width},add,W={width},{cycles},yes,{against}\n" for width, cycles, against in rows]
    saved(tmp_path / "rows.csv", "id,kernel,sizes,published,calibration,against\n" + "".join(lines))
    text = BUILT_IN["wse2"].read_text().replace("measurements/wse2.csv", "rows.csv")
    text = text.replace("[fidelity]\n", f"[fidelity]\nfitted = {json.dumps(fitted)}\n")
    return report("machine", "validate", saved(tmp_path / "chip.toml", text))


def test_an_error_is_that_of_a_refit_without_the_row(tmp_path):
    """Two rows are fitted 10% from each. Either alone would put the other 20% off."""
    found = adding(tmp_path, [(45_000, 100_000, ""), (55_000, 100_000, "")], ["clash"])
    [derived] = [figure for figure in found["fidelity"] if figure["points"]]
    assert derived["rms"] == pytest.approx(0.2, abs=0.01)
    assert derived["sized"][0] < -0.2 and derived["sized"][1] > 0.25


def test_the_fitted_rates_are_found_again_from_the_rows(tmp_path):
    found = adding(tmp_path, [(width, 3 * width + 50, "") for width in (10, 100, 1000)], ["clash", "vector_start"])
    assert {rate["rate"]: round(rate["fitted"], 2) for rate in found["rates"]} == {"clash": 3, "vector_start": 24}
    with pytest.raises(tw.Error, match="no rate `clsah`"):
        adding(tmp_path, [(10, 80, "")], ["clsah"])


def test_a_pair_is_judged_again_without_its_own_rows(tmp_path):
    """The file's error is wide enough for the odd row, which the other rows give no hint of."""
    rows = [(width, 2 * width + 32, "") for width in (10_000, 20_000, 30_000, 40_000)] + [(50_000, 120_000, "w40000")]
    found = adding(tmp_path, rows)
    assert [(row["rows"], row["pairs"], row["held"]) for row in found["coverage"]] == [
        ("left out", 1, 0),
        ("in view", 1, 1),
    ]


def test_the_published_kernels_of_the_epilogue_experiment_are_exact():
    only = ("reduce_f16_08", "bias_gelu_f16_10", "reduce_bias_gelu")
    points = report("machine", "validate", "ipu21", *(f"--only={text}" for text in only))["points"]
    assert [point["simulated"] for point in points] == [7218, 8556, 17892, 17898]


@pytest.mark.parametrize(
    "text",
    [
        MINE,
        "\ufeff" + MINE.replace("\n", "\r\n"),
        "\n" + MINE.replace("\n", "\n\n,,,,,\n").rstrip(),
        MINE.replace(",", ";"),
        MINE.replace(",", "\t"),
        "My card, March\n" + MINE.replace(HEADER, HEADER.upper() + '# a "comment\n').replace(",", ", "),
    ],
    ids=["plain", "bom-crlf", "blank-lines", "semicolons", "tabs", "title-comment-spaces"],
)
def test_measurements_as_people_save_them(tmp_path, text):
    found = report("machine", "validate", "--measurements", saved(tmp_path / "mine.csv", text), "--only", "mine")
    rows = [(p["id"], p["simulated"], p["calibration"], p["source"]) for p in found["points"]]
    assert rows == [("a", 2700, False, "Åsa's bench"), ("b", 29574, True, "")]
    assert found["points"][0]["error"] == pytest.approx(-0.1)
    assert [(c["calibration"], c["points"]) for c in found["classes"] if c["class"] == "all"] == [(True, 1), (False, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header"),
        (MINE.replace("sizes", "size"), "did you mean `sizes`"),
        (MINE.replace("3000", "3.000"), r"mine.csv:2: `3.000` is not a count"),
        *((MINE.replace("3000", cell), "not a count") for cell in ("0", "2.75E+01", "1E+400", "9" * 5000)),
        (MINE.replace("yes", "maybe"), "mine.csv:3: `calibration`"),
        (MINE.replace("b,gemm", "a,gemm"), "used twice"),
        (MINE.replace("sum", ""), "either a kernel or a model"),
        (MINE.replace("W=1472", "1472"), "KEY=VALUE"),
        (MINE.replace("bench", "bench, twice"), "has no column"),
        (MINE.replace("Åsa", '"Åsa'), "not valid CSV"),
    ],
)
def test_a_wrong_file_names_its_line(tmp_path, text, message):
    with pytest.raises(tw.Error, match=message):
        read_measurements(saved(tmp_path / "mine.csv", text))


@pytest.mark.parametrize(
    ("cell", "cycles"),
    [("2.7E+03", 2700), ("2,7e3", 2700), ("2700.0", 2700), ("2\u202f700", 2700), ("1,234,567", 1234567)],
)
def test_a_count_is_read_as_a_spreadsheet_writes_it(tmp_path, cell, cycles):
    assert read_measurements(saved(tmp_path / "mine.csv", MINE.replace("3000", f'"{cell}"')))[0].published == cycles


def test_columns_of_ones_own_are_skipped_and_named(cli):
    text = ',id,"who, and when",kernel,sizes,published,calibration,notes\n0,a,me,sum,type=f16 W=1472 P=2,3000,no,\n'
    result = cli("machine", "validate", "--measurements", saved(Path("mine.csv"), text), "--only", "mine", "--json")
    assert [point["published"] for point in result.json["points"]] == [3000]
    assert "not read: who, and when, notes" in result.err


def test_a_model_point_is_a_run_and_a_bad_one_shows_its_reason(tmp_path):
    graph = tw.load(saved(tmp_path / "m.tw", MODEL), {"N": 32})
    run = tw.run(tw.compile(graph, tw.load_machine("ipu21", 4), {"fusion": "off"}), timing_only=True)
    rows = [("m.tw", "cycles", ""), ("m.tw", "longest", "gemm|gel*"), ("m.tw", "span", "gemm"), ("no.tw", "", "")]
    text = "id,model,figure,steps,sizes,tiles,pins,published,calibration\n"
    text += "".join(f"p{n},{','.join(row)},N=32,4,fusion=off,100,no\n" for n, row in enumerate(rows))
    file = saved(tmp_path / "mine.csv", text)
    whole, kernels, no_move, no_model = validation.validate("ipu21", read_measurements(file))
    assert whole.simulated == run.cycles >= kernels.simulated > 0
    assert "no step `gemm`" in no_move.reason and "cannot read" in no_model.reason
    result = CliRunner().invoke(app, ["machine", "validate", "--measurements", str(file), "--only", "mine"])
    assert "p3 was not run" in result.stdout and "2 of 4 points" in str(result.exception)


def test_every_published_difference_of_kernels_that_is_called_has_its_sign():
    for name in ("ipu21", "wse2"):
        points = validation.carried(name)
        differences.require_baselines(points)
        pairs = differences.differences(validation.validate(name, [point for point in points if point.kernel]))
        called = [pair for pair in pairs if pair["called"]]
        assert called and all(pair["sign_right"] and pair["held"] for pair in called)


def test_an_early_cast_gains_about_what_it_did_on_the_card():
    """Per layer, from osmarks/ipu-stack: 43,332 cycles in 27 layers."""
    graph, recipe = tw.load(EXAMPLES / "siglip.tw", {"L": 2}), EXAMPLES / "recipes" / "siglip-published.toml"
    late, early = (tw.compile(graph, None, pins, recipe=recipe, effort=0) for pins in ({}, {"y8.owners": "producer"}))
    assert (late.estimate - early.estimate) / 2 == pytest.approx(43_332 / 27, rel=0.3)


def test_differences_of_ones_own_rows_show_a_wrong_sign(tmp_path):
    saved(tmp_path / "m.tw", MODEL)
    text = "id,model,sizes,tiles,pins,against,published,calibration\n"
    text += "one,m.tw,N=1024,16,up.grid=1x1x1,,50000,no\n"
    text += "many,m.tw,N=1024,16,up.grid=16x1x1,one,60000,no\n"
    text += "twice,m.tw,N=1024,16,up.grid=16x1x1,many | one+many,20000,no\n"
    file = saved(tmp_path / "mine.csv", text)
    found = report("machine", "validate", "--measurements", file, "--only", "mine")
    one, many, _ = (point["simulated"] for point in found["points"])
    keys = ("against", "published", "simulated", "sign_right", "called", "held")
    assert [[pair[key] for key in keys] for pair in found["differences"]] == [
        [["one"], 10_000, many - one, False, True, False],
        [["many"], -40_000, 0, False, False, False],
        [["one", "many"], -90_000, -one, True, True, False],
    ]
    assert [(c["pairs"], c["called_wrongly"]) for c in found["difference_classes"]] == [(3, 1)]
    assert "WRONG" in CliRunner().invoke(app, ["machine", "validate", f"--measurements={file}", "--only=mine"]).stdout
    with pytest.raises(tw.Error, match="`twice` is set against `none`"):
        report("machine", "validate", "--measurements", saved(file, text.replace("one+", "none+")))


def test_a_third_machine_needs_only_its_file(tmp_path):
    dims = ["--dim=T=48", "--dim=D=64", "--dim=H=96"]
    diff = report("ab", EXAMPLES / "mlp.tw", "--machine", LATTICE, "--tiles=3x2", *dims, "-o", tmp_path / "mlp")
    assert diff["a"]["check"]["passed"] and diff["b"]["check"]["passed"]
    assert diff["too_close_to_call"] is None
    assert report("machine", "show", LATTICE)["roofline"][1]["flop_per_cycle"] == 144 * 1024
    with pytest.raises(tw.Error, match="carries no measurements"):
        report("machine", "validate", LATTICE)


@pytest.mark.parametrize("sizes", ["W=-8 P=2", "W=8 P=-2", "R=-2 W=-8 P=2", "W=8 P=2 G=-1"])
def test_a_kernel_with_a_negative_size_is_not_priced(tmp_path, sizes):
    file = saved(tmp_path / "mine.csv", f"{HEADER}a,sum,{sizes},3000,no,\n")
    [point] = validation.validate("ipu21", read_measurements(file))
    assert "the size" in point.reason and "is `-" in point.reason
