"""Files of each released format version. They are never rewritten: a change of format adds new samples."""

from pathlib import Path

import pytest

import tilewright as tw
from tilewright.runtime.profile.summary import summarise

SAMPLES = Path(__file__).parents[2] / "artifacts" / "samples"
CYCLES = {"v1-exchange.twp": 4277, "v1-mesh.twp": 9938, "v1-torus.twp": 31237}


def model_of(profile):
    return tw.parse(profile.manifest.model.source, profile.manifest.model.dims)


@pytest.mark.parametrize(("name", "cycles"), CYCLES.items())
def test_a_released_profile_opens_whole(name, cycles, cli):
    shown = cli("profile", "show", SAMPLES / name, "--json").json
    assert shown["cycles"] == sum(shown["critical_path"].values()) == cycles
    assert shown["check"]["passed"]
    assert shown["decisions"]
    for command in ("query", "report", "export"):
        assert cli("profile", command, SAMPLES / name, *["-o", command] * (command != "query")).status == 0


def test_a_released_mesh_profile_keeps_its_links_and_expert_loads():
    profile = tw.load_profile(SAMPLES / "v1-mesh.twp")
    assert profile.query("links")["words"].min() > 0
    assert sum(summarise(profile)["experts"][0]["loads"]) == 12 * 2


@pytest.mark.parametrize("name", CYCLES)
def test_a_released_profile_holds_all_that_repeats_its_run(name):
    profile = tw.load_profile(SAMPLES / name)
    program = tw.compile(model_of(profile), profile.machine, recipe=SAMPLES / name)
    assert {decision.key: decision.chosen for decision in profile.manifest.decisions}.items() <= program.recipe.items()
    assert tw.run(program, seed=profile.manifest.settings.seed, check=True).check.passed


def test_a_released_recipe_is_still_followed():
    profile = tw.load_profile(SAMPLES / "v1-exchange.twp")
    program = tw.compile(model_of(profile), profile.machine, recipe=SAMPLES / "v1-recipe.toml")
    assert all(program.recipe[decision.key] == decision.chosen for decision in profile.manifest.decisions)


def test_a_released_machine_file_still_runs_a_model():
    graph = tw.parse("input x: f32[8, 8]\ny = relu(x @ x)\noutput y")
    program = tw.compile(graph, tw.load_machine(SAMPLES / "v1-machine.toml", tiles=4), effort=0)
    assert tw.run(program, check=True).check.passed


def test_a_cards_file_from_before_runtimes_gives_the_cycles_that_it_gave():
    graph = model_of(tw.load_profile(SAMPLES / "v1-torus.twp"))
    machine = tw.load_machine(SAMPLES / "v1-torus-machine.toml", "2x2")
    result = tw.run(tw.compile(graph, machine, recipe=SAMPLES / "v1-torus-recipe.toml", effort=0), check=True)
    assert result.check.passed and result.cycles == CYCLES["v1-torus.twp"]
    assert result.kernel_seconds == result.seconds


@pytest.mark.parametrize("dispatch", ["each", "once"])
@pytest.mark.parametrize("name", ["v1-torus-recipe.toml", "v1-torus.twp"])
def test_a_recipe_from_before_runtimes_still_runs_on_the_card(name, dispatch):
    old = tw.load_profile(SAMPLES / "v1-torus.twp")
    machine = tw.load_machine("wormhole", "2x2", {"runtime.dispatch": dispatch})
    program = tw.compile(model_of(old), machine, recipe=SAMPLES / name, effort=0)
    methods = {each.key: each.chosen for each in old.manifest.decisions if each.key.endswith((".method", ".fusion"))}
    assert methods.items() <= program.recipe.items()
    assert program.recipe.get("kernels") == ("custom" if dispatch == "each" else None)
    assert tw.run(program, check=True).check.passed


@pytest.mark.parametrize("name", ["v1-exchange.twp", "v1-mesh.twp"])
def test_a_released_profile_learns_what_its_buffers_hold(name):
    old = tw.load_profile(SAMPLES / name)
    new = tw.run(tw.compile(model_of(old), old.machine, recipe=SAMPLES / name, effort=0), timing_only=True).profile
    migrated, recorded = ({buffer.name: buffer.holds for buffer in p.manifest.buffers} for p in (old, new))
    shared = migrated.keys() & recorded.keys()
    assert all(migrated[key] == recorded[key] for key in shared)
    assert {migrated[key] and migrated[key].kind for key in shared} == {"stored", "copy", None}
