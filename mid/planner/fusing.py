"""The search over wide fusions. Each set of them is another graph, which the planner plans as any other."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from tilewright.base.decisions import Decision
from tilewright.base.errors import Error
from tilewright.machine.description import Machine
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.ir import grids
from tilewright.mid.planner.assignment import Score
from tilewright.mid.planner.planner import Planner
from tilewright.mid.sites.facts import Facts
from tilewright.mid.wide.cutting import Blocks, with_fusions
from tilewright.mid.wide.options import Taken, WideOptions, overlap
from tilewright.mid.wide.quotes import free_bytes
from tilewright.mid.wide.regions import Region

SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 64, 1 / 256)  # of the free SRAM, that one pass is given in turn
LEAST_GAIN = 0.01  # of the plan's cycles, that a fusion must promise
TRIES = 3  # fusions that are planned only for speed, at an effort of 1


class FusedPlanner(Planner):
    """Of a graph with the wide fusions that are `taken`. Its decisions are those of the graph as it was written."""

    def __init__(self, search: "WideSearch", taken: Mapping[Region, Taken], held: Mapping[str, str]) -> None:
        self.taken, self._options, facts = taken, search.options, search.facts
        if taken:
            graph = with_fusions(facts.graph, {region: own.blocks for region, own in taken.items() if own.blocks})
            facts = Facts(graph, facts.samples_in(graph))
        super().__init__(facts, search.machine, self._options.constraints(taken, held), search.effort, search.progress)

    @property
    def score(self) -> Score:
        return self.search.plan.score

    @property
    def spills(self) -> bool:
        """Whether what passes between the ops of some fusion goes to DRAM all the same."""
        choices = self.choices()
        return any(choices.get(f"{value.name}.memory") == "dram" for region in self.taken for value in region.inner)

    def decisions(self, priced: bool = True) -> list[Decision]:
        return list(
            self._options.decisions(super().decisions(priced), self.taken, self.score.cycles if priced else None)
        )


class WideSearch:
    def __init__(
        self, facts: Facts, machine: Machine, asked: Constraints, effort: float, progress: Callable[[int, int], None]
    ) -> None:
        self.facts, self.machine, self.effort, self.progress = facts, machine, effort, progress
        self.options = WideOptions(facts.graph, machine, asked)

    def best(self) -> FusedPlanner:
        """Takes what is asked for, and then each fusion that frees needed memory or gains time."""
        asked = self.options.asked()
        unsized = [region for region, own in asked.items() if not own.blocks]
        best = self._sized(unsized, asked, {}) if unsized else FusedPlanner(self, asked, {})
        tried, tries = list(best.taken), math.ceil(TRIES * self.effort)
        least_gain = 0 if best.score.overflow else LEAST_GAIN * best.score.cycles
        for same in self.options.promising(self.facts.all_loaded, least_gain) if tries or not least_gain else ():
            regions = _apart(same, tried)
            if regions and (best.score.overflow or (tries := tries - 1) >= 0):
                tried += regions
                with suppress(Error):  # a pin rules it out, or the machine lacks one of its kernels
                    best = self._better(best, regions)
        return best

    def _better(self, best: FusedPlanner, regions: Sequence[Region]) -> FusedPlanner:
        held = {} if best.score.overflow else best.choices()
        fused = self._sized(regions, {**best.taken, **dict.fromkeys(regions, Taken(None))}, held)
        for region in regions:
            for planner, option in ((best, "off"), (fused, region.spelling)):
                if not planner.score.overflow:
                    self.options.estimates[f"{region.name}.fusion", option] = planner.score.cycles
        return min(best, fused, key=lambda planner: planner.score)

    def _sized(self, regions: Sequence[Region], taken: Mapping[Region, Taken], held: Mapping[str, str]) -> FusedPlanner:
        """With ever smaller blocks for these regions, for as long as that helps."""
        best = None
        for blocks in self._blocks(regions):
            planner = FusedPlanner(
                self, {**taken, **{r: taken[r]._replace(blocks=own) for r, own in blocks.items()}}, held
            )
            for region, own in blocks.items() if not planner.score.overflow else ():
                self.options.estimates[f"{region.name}.blocks", grids.spell(own)] = planner.score.cycles
            if best and best.score <= planner.score:
                break
            best = planner
            if not (best.score.overflow or self.effort > 1 or best.spills):
                break
        assert best
        return best

    def _blocks(self, regions: Sequence[Region]) -> Iterator[dict[Region, Blocks]]:
        free, last = free_bytes(self.machine, self.facts.all_loaded), None
        for share in SHARES:
            blocks = {}
            for region in regions:
                quoted = self.options.quoted(region)
                smallest = min(quoted, key=lambda each: each.footprint)
                blocks[region] = next((each for each in quoted if each.footprint <= share * free), smallest).blocks
            if blocks != last:
                yield (last := blocks)


def _apart(regions: Sequence[Region], others: Sequence[Region]) -> list[Region]:
    """Those that share no op with the others, or with each other."""
    kept = list[Region]()
    for region in regions:
        kept += [region] * (not any(overlap(region, other) for other in (*others, *kept)))
    return kept
