"""No command loses a file of the user's."""

import gzip
import html
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright.base import saving
from tilewright.base.saving import Saving, by_head
from tilewright.cli import ab, models
from tilewright.machine.loading import machine_path

MODEL = 'import "parts.tw"\ninput x: f16[N, 4]\nparam w: f16[4, 4]\ny = relu(x @ w)\noutput y\n'
SMALL = ("--tiles", "2", "--effort", "0")
QUICK = (*SMALL, "--timing-only")
NOTES = by_head("a note", rb"note")


@pytest.fixture(autouse=True)
def project(cli):
    for folder, rows in ((".", 4), ("two", 8)):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "m.tw").write_text(MODEL)
        Path(folder, "parts.tw").write_text(f"dim N = {rows}\n")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def saved(cli, *words):
    return cli("run", *words, *QUICK, "--json").json["profile"]


def assert_refused(cli, command, cause):
    before = contents()
    status, _, err = cli(*command.split())
    assert (status, contents()) == (2, before) and cause in err, err


@pytest.fixture
def no_work(monkeypatch):
    """From here on, a command must be refused before it plans anything."""
    return lambda: [monkeypatch.setattr(*each, None) for each in ((models, "compile_graph"), (ab, "compile_sides"))]


def test_no_output_replaces_an_input_under_any_of_its_names(cli, no_work):
    cli("run", "m.tw", *SMALL, "-o", "p-a.twp", "--save-outputs", "y.npz")
    cli("compile", "m.tw", *SMALL, "--save-recipe", "r.toml")
    Path("link.twp").symlink_to("p-a.twp"), Path("hard.twp").hardlink_to("p-a.twp"), Path("here").symlink_to(".")
    no_work()
    spellings = ("p-a.twp", "two/../p-a.twp", Path("p-a.twp").absolute(), "link.twp", "hard.twp", "here/p-a.twp")
    for command in (
        *(f"run m.tw --recipe p-a.twp -o {name}" for name in (*spellings, "new/../p-a.twp")),
        "run m.tw --recipe link.twp -o p-a.twp",
        "run m.tw -o parts.tw",
        "run m.tw --data y.npz --save-outputs y.npz",
        "ab m.tw --recipe p-a.twp -o p",
        "compile m.tw --recipe r.toml --save-recipe r.toml",
        "profile report p-a.twp -o link.twp",
        "profile export p-a.twp -o hard.twp",
    ):
        assert_refused(cli, command, "is an input of this command")


def test_no_output_replaces_a_file_of_another_kind(cli, no_work):
    saved(cli, "m.tw", "-o", "p.twp")
    Path("chip.toml").write_text(machine_path("ipu21").read_text())
    Path("notes.html").write_text("<!doctype html><title>Notes · Tilewright</title>")
    Path("mine-b.twp").write_text("not a profile")
    Path("other.json.gz").write_bytes(gzip.compress(b'{"traceEvents":[]}'))
    Path("settings.toml").write_text('title = "mine"')
    Path("times.csv").write_text("N,cycles\n4,100\n"), Path("config.json").write_text('{"model": "m"}')
    Path("photo.png").write_bytes(b"\x89PNG\r\n"), Path("logo.svg").write_text("<?xml?><svg/>")
    np.savez("expected.npz", y=np.ones((4, 4)))
    no_work()
    for command in (
        "profile report p.twp -o m.tw",
        "profile report p.twp -o notes.html",
        "profile export p.twp -o other.json.gz",
        "profile export p.twp -o m.tw",
        "run m.tw -o two/m.tw",
        "run m.tw -o expected.npz",
        "run m.tw --save-outputs expected.npz",
        "run m.tw --save-outputs p.twp",
        "ab m.tw -o mine",
        *(f"compile m.tw --save-recipe {name}" for name in ("chip.toml", "settings.toml", "p.twp")),
        *(f"sweep m.tw --vary N=4 -o {name}" for name in ("times.csv", "config.json")),
        *(f"sweep m.tw --vary N=4 --plot {name}" for name in ("photo.png", "logo.svg")),
    ):
        assert_refused(cli, command, "that Tilewright saved, so it is not replaced")
    with pytest.raises(tw.Error, match=r"m\.tw does not look like a profile"):
        tw.load_profile("p.twp").save("m.tw")


def test_the_weights_beside_an_onnx_model_are_kept(cli):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    weights = [numpy_helper.from_array(np.ones(2, "f"), "w")]
    model = helper.make_model(helper.make_graph([helper.make_node("Add", "xw", "y")], "m", [x], [y], weights))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.bin", size_threshold=0)
    for command in ("run m.onnx -o m.bin", "run m.onnx --save-outputs m.bin", "compile m.onnx --save-recipe m.bin"):
        assert_refused(cli, command, "is not replaced")


def test_a_place_that_cannot_take_an_output_is_refused_before_the_work(cli, no_work):
    saved(cli, "m.tw", "-o", "kept.twp")
    Path("kept.twp").chmod(0o444), os.mkfifo("pipe"), Path("artifacts").write_text("a file")
    no_work()
    for command, cause in {
        "run m.tw -o kept.twp": "is protected",
        "run m.tw -o two": "is a folder",
        "run m.tw -o pipe": "is not an ordinary file",
        "run m.tw -o m.tw/p.twp": "is not a folder",
        "run m.tw": "artifacts is not a folder",
        f"run m.tw -o {'p' * 300}": "name too long",
        "run m.tw -o new --save-outputs two/../new": "two outputs",
        "run m.tw -o new --save-outputs new/y.npz": "two outputs",
        "sweep m.tw --vary N=4 -o t.csv -o ./t.csv": "two outputs",
    }.items():
        assert_refused(cli, command, cause)


def test_each_output_replaces_an_earlier_one_of_its_kind(cli):
    Path("p.twp").touch()
    Path("latest.twp").symlink_to("p.twp")
    for model in ("m.tw", "two/m.tw"):
        before = contents()
        for command in (
            ("run", model, *SMALL, "-o", "latest.twp", "--save-outputs", "y.npz"),
            ("compile", model, *SMALL, "--save-recipe", "r.toml"),
            ("ab", model, *QUICK, "-o", "pair"),
            ("profile", "report", "p.twp", "-o", "page.html"),
            ("profile", "export", "p.twp", "-o", "trace.gz"),
        ):
            assert cli(*command).status == 0
    assert contents().keys() == before.keys() and Path("latest.twp").is_symlink()
    assert {tw.load_profile(path).manifest.model.name for path in Path().glob("*.twp")} == {"two/m.tw"}
    assert np.load("y.npz")["y"].shape == (8, 4)


def test_each_model_keeps_a_default_name_of_its_own(cli):
    names = [saved(cli, model) for model in ("m.tw", "two/m.tw", "two/../m.tw", Path("two/m.tw").absolute())]
    assert names == ["artifacts/m.twp", "artifacts/m-2.twp"] * 2
    _, out, err = cli("run", "two/m.tw", *QUICK)
    assert "belongs to two/../m.tw, so this is saved as artifacts/m-2.twp" in err and "report artifacts/m-2.twp" in out
    pairs = [cli("ab", model, *QUICK, "--json").json for model in ("m.tw", "two/m.tw")]
    assert [Path(pair[side]["profile"]).stem for pair in pairs for side in "ab"] == ["m-a", "m-b", "m-2-a", "m-2-b"]


def test_a_default_name_gives_way_to_another_output(cli):
    profile = cli("run", "m.tw", *SMALL, "--save-outputs", "artifacts/m.twp", "--json").json["profile"]
    assert profile == "artifacts/m-2.twp" and "y" in np.load("artifacts/m.twp")


def test_a_plan_that_does_not_fit_spares_another_models_profile(cli):
    for model, name in (("m.tw", "fit"), ("two/m.tw", "fit-2"), ("m.tw", "fit")):
        assert f"saved as artifacts/m-does-not-{name}.twp" in cli("run", model, *QUICK, "--dim", "N=9000000").err


@pytest.mark.parametrize(("command", "ending"), [("report", ".html"), ("export", ".json.gz")])
def test_what_is_saved_beside_a_profile_spares_other_files(cli, command, ending):
    Path(f"p{ending}").write_text("mine")
    for model, number in (("m.tw", 2), ("m.tw", 2), ("two/m.tw", 3)):
        saved(cli, model, "-o", "p.twp")
        assert cli("profile", command, "p.twp").out.endswith(f" p-{number}{ending}\n")
    assert Path(f"p{ending}").read_text() == "mine"


def test_the_command_on_a_page_keeps_the_profiles_that_it_comes_from(cli):
    Path("r.toml").write_text('fusion = "off"')
    profile = saved(cli, "m.tw", "--recipe", "r.toml")
    for number in (2, 3):
        cli("profile", "report", profile)
        page = html.unescape(Path(profile).with_suffix(".html").read_text())
        before, command = contents(), re.search(r">tilewright (run [^<]*)", page)[1]
        assert f"--recipe {profile}" in command
        profile = cli(*shlex.split(command), "--pin", "fusion=force", "--json").json["profile"]
        assert profile == f"artifacts/m-{number}.twp" and before.items() < contents().items()


def test_suggested_commands_work_as_printed(cli):
    Path("m.tw").rename("-my model.tw")
    words = ["compile", "./-my model.tw", "--tiles", "2", "--effort", "0.0123456789"]
    for _ in range(2):
        words = shlex.split(cli(*words).out.partition("  tilewright ")[2].replace("\\\n", ""))
        assert words[0] == "profile" or "0.0123456789" in words
    assert cli(*words).status == 0
    assert "tilewright run './-my model.tw'" in html.unescape(Path("artifacts/-my model.html").read_text())


def note(text):
    return lambda file: file.write(b"note " + text.encode())


def test_commands_at_once_keep_every_pair_whole():
    start, together = time.time() - 1, threading.Barrier(6)

    def command(name):
        saving.command_start.set(start)
        kind = NOTES._replace(model_of=lambda path: "m.tw")
        pair = Saving(model="m.tw").default(kind, "out/m", "-a", "-b")
        together.wait()
        pair.save(note(name), note(name))

    threads = [threading.Thread(target=command, args=(str(number),)) for number in range(6)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    a, b = ([path.read_text() for path in sorted(Path("out").glob(f"*-{side}"))] for side in "ab")
    assert a == b and len(set(a)) == 6 and len(list(Path("out").iterdir())) == 12


def test_a_chosen_name_that_is_taken_during_the_work_loses_neither_file():
    destination = Saving().named(NOTES, "n.txt")
    Path("n.txt").write_text("mine")
    with pytest.raises(tw.Error, match=r"so this is saved as n-2\.txt"):
        destination.save(note("new"))
    assert (Path("n.txt").read_text(), Path("n-2.txt").read_text()) == ("mine", "note new")


def test_a_pair_that_cannot_be_finished_leaves_the_earlier_pair():
    def full(file):
        raise OSError("No space left on device")

    Saving().named_together(NOTES, "n", "-a", "-b").save(note("old"), note("old"))
    before = contents()
    with pytest.raises(tw.Error, match="No space"):
        Saving().named_together(NOTES, "n", "-a", "-b").save(note("new"), full)
    assert contents() == before


def test_a_lock_that_a_killed_command_left_only_delays_the_next(monkeypatch):
    monkeypatch.setattr(saving, "LOCK_SECONDS", 0.02)
    Path(saving.LOCK).mkdir()
    assert Saving().named(NOTES, "n").save(note("")) == [Path("n")] and not Path(saving.LOCK).exists()


@pytest.mark.broad
def test_two_ab_of_one_model_at_once_keep_four_profiles():
    command = [sys.executable, "-m", "tilewright", "ab", "m.tw", *QUICK, "--dim"]
    processes = [subprocess.Popen([*command, f"N={rows}"], stdout=subprocess.DEVNULL) for rows in (2, 6)]
    assert [process.wait() for process in processes] == [0, 0]
    rows = [tw.load_profile(path).manifest.model.dims["N"] for path in sorted(Path("artifacts").iterdir())]
    assert rows in ([2, 2, 6, 6], [6, 6, 2, 2])
