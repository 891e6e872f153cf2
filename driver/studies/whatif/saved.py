"""What to change next in a saved run, found by planning its model again."""

from contextlib import suppress

from tilewright import api
from tilewright.base.errors import Error
from tilewright.base.grouping import grouped
from tilewright.base.loading import is_imported
from tilewright.compiling.compiler import Program
from tilewright.frontend.language.parser import parse
from tilewright.runtime.profile.naming import pattern
from tilewright.runtime.profile.profile import Profile
from tilewright.studies.whatif import fusions
from tilewright.studies.whatif.trials import Alike, Baseline, Change, Proposal

MOST_CHANGES = 8
MOST_SPANS = 4_000_000  # of all the runs together, which then take some seconds


def next_changes(profile: Profile) -> list[Change] | None:
    """Its fusions, and the rivals that are estimated to gain. None if the run is too long, or does not repeat."""
    affordable = min(MOST_SPANS // max(int(profile.spans["count"].sum()), 1) - 1, MOST_CHANGES)
    if profile.cycles is None or affordable < 2 or not (program := _replayed(profile)):
        return None
    baseline = Baseline(program, api.run(program, timing_only=True), lambda graph: None)
    if baseline.result.cycles != profile.cycles:  # its data decided the time
        return None
    proposals = {own.change: own for own in (*_promising(profile, baseline), *_weightiest_fusions(profile, baseline))}
    changes = []
    for proposal in [own for own in proposals.values() if own.place != fusions.TOGETHER][:affordable]:
        with suppress(Error):
            changes.append(baseline.attempt(proposal))
    return changes


def _replayed(profile: Profile) -> Program | None:
    """An imported model's source is its printed graph, which has its dims and types in it, and which plans the same."""
    model, recipe = profile.manifest.model, {each.key: each.chosen for each in profile.manifest.decisions}
    dims, types = (model.loading.dims, model.loading.types) if model.loading else (model.dims, {})
    try:
        graph = parse(model.source, model.name, dims, model.imports, {} if is_imported(model.name) else types)
        program = api.compile(graph, profile.machine, recipe=recipe, effort=0)
    except Error:
        return None
    return program if program.built.fingerprint == profile.manifest.program else None


def _weightiest_fusions(profile: Profile, baseline: Baseline) -> list[Proposal]:
    """By their estimated effect, as only the first few may be simulated."""
    decisions = profile.manifest.decisions
    estimates = {(each.key, option.value): option.estimate for each in decisions for option in each.options}
    base = profile.manifest.estimate
    return sorted(
        fusions.proposals(baseline),
        key=lambda own: -sum(abs(estimates.get(entry, base) - base) for entry in own.entries.items()),
    )


def _promising(profile: Profile, baseline: Baseline) -> list[Proposal]:
    """The search leaves such a gain only where a pin or a recipe holds it back, or where it would change rounding."""
    gains = {
        decision.key: own.estimate - decision.options[0].estimate
        for decision in profile.manifest.decisions
        for own in decision.options
        if own.value == decision.chosen
        and own.estimate > decision.options[0].estimate
        and not decision.options[0].simulated
    }
    gaining = (decision for decision in profile.manifest.decisions if decision.key in gains)
    alike = grouped(gaining, lambda decision: (pattern(decision.key), decision.chosen, decision.options[0].value))
    proposals = []
    for (_, chosen, best), same in sorted(alike.items(), key=lambda each: -sum(gains[own.key] for own in each[1])):
        keys = [decision.key for decision in same]
        proposals.append(Alike(keys, chosen, (), baseline.place([key.rpartition(".")[0] for key in keys])).taking(best))
    return proposals[: MOST_CHANGES // 2 + 1]
