"""What each fusion gains alone, and what all gain together."""

from collections.abc import Iterator

from tilewright.runtime.profile.naming import Place
from tilewright.studies.whatif.trials import Baseline, Proposal

TOGETHER = Place("all together")


def proposals(baseline: Baseline) -> Iterator[Proposal]:
    """Each fusion of the plan is undone, and each that could take more ops takes all that it can."""
    decisions = [alike for alike in baseline.decisions("fusion") if len(alike.options) > 1]
    fused, growing = [], []
    for alike in decisions:
        if alike.chosen != "off":
            fused.append(alike.taking("off"))
        if alike.chosen != (longest := max(alike.options, key=lambda chain: (chain != "off", chain.count("+")))):
            growing.append(alike.taking(longest))
    yield from fused + growing
    if fused[1:]:
        yield Proposal({"fusion": "off"}, "every fusion off", TOGETHER)
    if growing[1:]:
        yield Proposal({"fusion": "force"}, "a fusion wherever there can be one", TOGETHER)
