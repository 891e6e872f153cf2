"""What each fusion gains alone, and what all gain together."""

from collections.abc import Iterator

from tilewright.mid.wide.regions import is_wide
from tilewright.runtime.profile.naming import Place
from tilewright.studies.whatif.trials import Baseline, Proposal

TOGETHER = Place("all together")


def proposals(baseline: Baseline) -> Iterator[Proposal]:
    """Each fusion of the plan is undone, each epilogue takes all the ops that it can, and each wide one is tried."""
    fused, growing, wide = [], [], []
    for alike in baseline.decisions("fusion"):
        if alike.chosen != "off" and "off" in alike.options:
            fused.append(alike.taking("off"))
        epilogues = [chain for chain in alike.options if not is_wide(chain)]
        longest = max(epilogues, key=lambda chain: (chain != "off", chain.count("+")), default="off")
        if longest not in (alike.chosen, "off") and not is_wide(alike.chosen):
            growing.append(alike.taking(longest))
        wide += [alike.taking(chain) for chain in alike.options if is_wide(chain) and chain != alike.chosen]
    yield from fused + growing + wide
    if fused[1:]:
        yield Proposal({"fusion": "off"}, "every fusion off", TOGETHER)
    if growing[1:]:
        yield Proposal({"fusion": "force"}, "a fusion wherever there can be one", TOGETHER)
