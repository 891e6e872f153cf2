from pathlib import Path

import pytest

import tilewright as tw
from tilewright.frontend.language.printer import print_graph
from tilewright.machine.loading import machine_path
from tilewright.studies.sweep.point import run_point
from tilewright.studies.sweep.study import Options, pack

PROJECT = {
    "models/m.tw": 'import "../lib/layers.tw"\nimport "../lib/./sizes.tw"\ninput x: f32[D]\ny = scaled(x)\noutput y',
    "lib/layers.tw": 'import "sizes.tw"\n\n\n\n\n\ndef scaled(a) {\n    return relu(a) * GAIN\n}',
    "lib/sizes.tw": "\ufeffdim N = 1, D = 2 * N\r\nconst GAIN = D / 4\r\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the files, with some replaced, and gives the model's path."""
    monkeypatch.chdir(tmp_path)

    def write(changes=()):
        for name, text in (PROJECT | dict(changes)).items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(text.encode())
        return Path("models/m.tw")

    return write


def refusal(path):
    with pytest.raises(tw.Error) as caught:
        tw.load(path)
    return caught.value


def test_an_import_brings_defs_dims_and_consts_once(project):
    graph = tw.load(project(), {"N": 2})
    assert graph.dims == {"N": 2, "D": 4}
    assert tw.evaluate(graph, {"x": [-1, 1, 2, 3]})["y"].tolist() == [0, 1, 2, 3]
    assert print_graph(tw.parse(print_graph(graph))) == print_graph(graph)


def test_two_paths_to_one_file_are_one_import(project):
    model = project({"models/m.tw": f'import "{Path("lib/layers.tw").absolute()}"\n' + PROJECT["models/m.tw"]})
    assert tw.load(model).dims == {"N": 1, "D": 2}


def test_a_def_of_the_model_does_not_replace_a_built_in_function_in_an_import(project):
    model = project(
        {"models/m.tw": PROJECT["models/m.tw"] + "\ndef relu(a) { return scaled(a) }\nz = relu(x)\noutput z"}
    )
    outputs = tw.evaluate(tw.load(model), {"x": [-2, 2]})
    assert outputs["y"].tolist() == outputs["z"].tolist() == [0, 1]


def test_the_other_statements_of_an_import_are_left_out(project):
    demo = "\ninput x: f16[9]\ny = scaled(x)\noutput y"
    assert tw.load(project({"lib/layers.tw": PROJECT["lib/layers.tw"] + demo})).outputs["y"].shape == (2,)
    error = refusal(project({"lib/layers.tw": "x = 3\ndef scaled(a) { return a * x }"}))
    assert error.message == "`x` is not imported"


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ('\nimport "gone.tw"', "sizes.tw:2:8", "cannot read models/../lib/gone.tw"),
        ('import ""', "sizes.tw:1:8", "cannot read"),
        ('import "a\0.tw"', "sizes.tw:1:8", "cannot be printed"),
        ('import "layers.tw"', "sizes.tw:1:8", "../lib/layers.tw imports ../lib/sizes.tw imports ../lib/layers.tw"),
        ('import "../models/m.tw"', "m.tw:1:8", "cycle"),
        ("dim D = 2 $", "sizes.tw:1:11", "unexpected character"),
        ("\ndim D = Q", "sizes.tw:2:9", "unknown name"),
        ("dim D = 2, x = 1", "m.tw:3:7", "already defined, at models/../lib/sizes.tw:1:12"),
        ("def scaled(a) { return a }", "layers.tw:7:5", "already defined, at models/../lib/sizes.tw:1:5"),
        ("dim D = 2", "layers.tw:8:22", "models/m.tw:4:5: called from here\n4 | y = scaled(x)"),
    ],
)
def test_an_error_points_into_the_right_file(project, text, place, words):
    error = refusal(project({"lib/sizes.tw": text}))
    assert str(error.span).endswith(place) and words in str(error) and error.help


def test_a_profile_shows_the_lines_of_the_calls_and_repeats_without_the_files(project, tmp_path):
    machine = tw.load_machine("ipu21", 2)
    first = tw.run(tw.compile(tw.load(project(), {"N": 4}), machine, effort=0))
    first.profile.save("run.twp")
    (tmp_path / "lib").rename("elsewhere")
    manifest = tw.load_profile("run.twp").manifest
    assert {line for step in manifest.steps for line in step.lines} == {4}
    graph = tw.parse(manifest.model.source, manifest.model.dims, imports=manifest.model.imports)
    again = tw.run(tw.compile(graph, machine, recipe="run.twp"))
    assert (again.cycles, again.outputs["y"].tolist()) == (first.cycles, first.outputs["y"].tolist())


def test_a_sweep_carries_the_imports_and_notices_a_change_in_one(project, tmp_path):
    study = pack(project(), machine_path("ipu21"), [])
    changed = pack(project({"lib/sizes.tw": "dim D = 2\nconst GAIN = 3"}), machine_path("ipu21"), [])
    assert study.digest() != changed.digest()
    (tmp_path / "lib").rename("elsewhere")
    plain = {"sets": {}, "pins": {}, "recipe": {}, "float16": False, "seed": 0, "keys": "uniform", "timing_only": False}
    assert run_point(study, Options(tiles="2", dims={"N": 3}, effort=0, **plain)).status == "ok"
