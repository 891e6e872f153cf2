"""Random models on random machines, with options that the search did not want."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, note, settings
from hypothesis import strategies as st
from random_graphs import random_case, randomly_pinned

import tilewright as tw
from tilewright.frontend.data.binding import bind
from tilewright.low.printer import fingerprint
from tilewright.low.program import Call, written
from tilewright.mid.emit.constraints import Constraints
from tilewright.running.loaded import Loaded
from tilewright.runtime.profile.summary import summarise
from tilewright.studies.ab import compile_pair, identical

SEEDS = st.integers(0, 2**32)
SEEDED = settings(derandomize=True, deadline=None, phases=[Phase.generate])


def pinned_case(seed):
    rng, text, machine = random_case(seed)
    note(f"{text}\non {machine.name}, {machine.tiles}")
    program, pins = randomly_pinned(rng, tw.parse(text), machine)
    note(pins)
    return program, machine


def fused_stages(program):
    """The stages that run behind another in one call."""
    return sum(len(step.kernel.stages) - 1 for step, _ in written(program.built.low.steps) if isinstance(step, Call))


@settings(SEEDED, max_examples=12)
@given(SEEDS)
def test_a_run_agrees_with_the_reference_and_accounts_for_every_cycle(seed):
    program, _ = pinned_case(seed)
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    path, summary = result.profile.query("path"), summarise(result.profile)
    assert [0, *path["end"]] == [*path["start"], result.cycles]
    assert sum(summary["critical_path"].values()) == sum(step["cycles"] for step in summary["steps"]) == result.cycles
    assert min(*summary["tile_time"].values(), *summary["critical_path"].values()) >= 0


@pytest.mark.broad
@settings(SEEDED, max_examples=12, suppress_health_check=list(HealthCheck))
@given(SEEDS)
def test_fusion_never_changes_a_bit(seed):
    _, text, machine = random_case(seed)
    note(f"{text}\non {machine.name}, {machine.tiles}")
    separate, fused, _ = compile_pair(tw.parse(text), machine, Constraints({}, {}), {}, {}, effort=0)
    assume(fused_stages(fused) > fused_stages(separate))  # a case in which nothing fuses does not count
    assert identical(tw.run(separate), tw.run(fused))


@pytest.mark.broad
@settings(SEEDED, max_examples=12)
@given(SEEDS)
def test_a_second_run_on_the_same_device_gives_the_same_bytes(seed):
    program, _ = pinned_case(seed)
    data, other = (bind(program.graph, None, seed) for seed in (0, 1))
    loaded = Loaded(program, data.values)
    first, _, again = (loaded.run(inputs, check=False)[0] for inputs in (data, other, data))
    for name in first:
        assert np.asarray(first[name]).tobytes() == np.asarray(again[name]).tobytes()


@pytest.mark.broad
@settings(SEEDED, max_examples=12)
@given(SEEDS)
def test_a_recipe_replays_to_the_identical_program(seed):
    program, machine = pinned_case(seed)
    replayed = tw.compile(program.graph, machine, recipe=program.recipe)
    assert replayed.recipe == program.recipe
    assert fingerprint(replayed.built.low) == fingerprint(program.built.low)
