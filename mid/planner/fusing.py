"""The search over wide fusions. Each set of them is another graph, which the planner plans as any other."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import TypeAlias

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
from tilewright.mid.wide.quotes import Quoted, free_bytes
from tilewright.mid.wide.regions import Region

SHARE = 2 / 3  # of the free SRAM, that one pass is first given
FINER = 1.5  # times as many passes, in each further try
MIXED = 0.7  # of the quote for one cut, that two must come under
LEAST_GAIN = 0.01  # of the plan's cycles, that a fusion must promise
TRIES = 3  # fusions that are planned only for speed, at an effort of 1
CLOSE = 1.2  # the ratio of two estimates within which both plans are simulated

Way: TypeAlias = Callable[[Blocks], bool]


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
    def is_cut(self) -> bool:
        return any(own.blocks != (1, 1) for own in self.taken.values())

    def decisions(self, priced: bool = True) -> list[Decision]:
        return list(
            self._options.decisions(super().decisions(priced), self.taken, self.score.cycles if priced else None)
        )


class WideSearch:
    """`timed` gives a plan's simulated cycles, or None where the effort does not allow that."""

    def __init__(
        self,
        facts: Facts,
        machine: Machine,
        asked: Constraints,
        effort: float,
        progress: Callable[[int, int], None],
        timed: Callable[[Planner], float | None],
    ) -> None:
        self.facts, self.machine, self.effort, self.progress = facts, machine, effort, progress
        self.options, self._timed = WideOptions(facts.graph, machine, asked), timed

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
        return self._faster(best, fused)

    def _faster(self, one: FusedPlanner, other: FusedPlanner) -> FusedPlanner:
        """Estimates of such different plans err differently, so the simulator decides between close ones."""
        low, high = sorted((one, other), key=lambda planner: planner.score)
        if any(high.score.faults) or high.score.cycles > CLOSE * low.score.cycles:
            return low
        cycles = self._timed(low), self._timed(high)
        return high if cycles[0] and cycles[1] and cycles[1] < cycles[0] else low

    def _sized(self, regions: Sequence[Region], taken: Mapping[Region, Taken], held: Mapping[str, str]) -> FusedPlanner:
        """Each way to cut these regions gets ever smaller blocks, for as long as that helps."""
        planned: dict[tuple[Blocks, ...], FusedPlanner] = {}

        def plan(blocks: tuple[Blocks, ...]) -> FusedPlanner:
            if blocks not in planned:
                own = {
                    region: taken[region]._replace(blocks=each) for region, each in zip(regions, blocks, strict=True)
                }
                planned[blocks] = planner = FusedPlanner(self, {**taken, **own}, held)
                for region, each in zip(regions, blocks, strict=True) if not planner.score.overflow else ():
                    self.options.estimates[f"{region.name}.blocks", grids.spell(each)] = planner.score.cycles
            return planned[blocks]

        def descend(ladder: Iterator[tuple[Blocks, ...]]) -> FusedPlanner:
            best = plan(next(ladder))
            while (best.score.overflow or (self.effort and best.is_cut)) and (blocks := next(ladder, None)):
                if (smaller := plan(blocks)).score >= best.score:
                    break
                best = smaller
            return best

        ways = self._ways(regions)
        return reduce(
            self._faster, (descend(zip(*(self._ladder(own, way) for own in regions), strict=False)) for way in ways)
        )

    def _ways(self, regions: Sequence[Region]) -> list[Way]:
        """Quotes hardly tell whether to cut the rows or the inner axis, so both are tried, and the two together."""
        best = [self._first(region, _any_way) for region in regions]
        if not self.effort or all(own and own.blocks == (1, 1) for own in best):
            return [_any_way]
        firsts = {way: [self._first(region, way) for region in regions] for way in (_by_rows, _by_inner)}
        cycles = {way: sum(each.cycles for each in own if each) for way, own in firsts.items() if all(own)}
        is_mixed = not cycles or sum(own.cycles for own in best if own) < MIXED * min(cycles.values())
        return [*cycles, *[_any_way] * is_mixed]

    def _first(self, region: Region, way: Way) -> Quoted | None:
        room = SHARE * free_bytes(self.machine, self.facts.all_loaded)
        return next((each for each in self.options.quoted(region) if way(each.blocks) and each.footprint <= room), None)

    def _ladder(self, region: Region, way: Way) -> Iterator[Blocks]:
        """The best quoted blocks that seem to fit, and then each time the best with clearly more passes."""
        quoted = [each for each in self.options.quoted(region) if way(each.blocks)]
        own: Quoted | None = self._first(region, way) or min(quoted, key=lambda each: each.footprint)
        while own:
            yield own.blocks
            least, last = FINER * math.prod(own.blocks), own
            own = next(
                (each for each in quoted if math.prod(each.blocks) >= least and each.footprint < last.footprint), None
            )


def _any_way(blocks: Blocks) -> bool:
    return True


def _by_rows(blocks: Blocks) -> bool:
    return blocks.inner == 1


def _by_inner(blocks: Blocks) -> bool:
    return blocks.rows == 1


def _apart(regions: Sequence[Region], others: Sequence[Region]) -> list[Region]:
    """Those that share no op with the others, or with each other."""
    kept = list[Region]()
    for region in regions:
        kept += [region] * (not any(overlap(region, other) for other in (*others, *kept)))
    return kept
