"""The end of the search: the plans whose estimates come closest are timed, and the simulator has the last word."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from tilewright.base.decisions import Decision
from tilewright.low import program as low
from tilewright.low.embedding import embedded
from tilewright.low.lowering import lower
from tilewright.low.placement import DoesNotFit
from tilewright.low.printer import fingerprint
from tilewright.machine.description import Machine
from tilewright.mid.ir import verifier
from tilewright.mid.ir.steps import Compute, Move, Plan, each_step
from tilewright.mid.planner.planner import Planner
from tilewright.mid.planner.planning import Planning
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.spans import Timing

# Effort is counted in table rows rather than seconds, so that every host finds the same plan.
ROWS = 600_000
ROWS_PER_STEP = 1_500  # what a step costs to lower and time, however small
PASSES_PER_ROW = 2

WINDOW = 1.12  # rivals are timed if their estimates are within this ratio of the best simulated cycles
MARGIN = 0.995  # and taken if they simulate faster by this one
AREA_WINDOW = 1.05
TIMINGS_FOR_AREAS = 6  # that the budget must allow


@dataclass(frozen=True, eq=False)
class Built:
    plan: Plan
    low: low.TileProgram

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.low)

    @cached_property
    def expected_timing(self) -> Timing:
        return time_program(self.low, Charges(self.low.machine, {}))

    @property
    def rows(self) -> int:
        """Lowering spells each step out once. Timing goes through every pass, more quickly."""
        total = 0
        for step, _ in low.written(self.low.steps):
            if isinstance(step, low.Exchange):
                size = sum(len(part.sends.size) for part in step.parts)
                again = size if self.low.machine.topology else self.low.machine.tile_count
            else:
                size = again = step.tiles.size
            total += ROWS_PER_STEP + size + (step.label.passes - 1) * (ROWS_PER_STEP + again) // PASSES_PER_ROW
        return total


def build(plan: Plan, whole: Machine) -> Built:
    verifier.verify(plan)
    return Built(plan, embedded(lower(plan), whole))


class Confirmation:
    def __init__(self, planner: Planner, built: Built) -> None:
        self._planner = planner
        self._best = built
        self._cycles: dict[tuple[str, str], int] = {}

    def run(self, effort: float, progress: Callable[[int, int], None]) -> Built:
        price, budget = self._best.rows, int(effort * ROWS)
        spent, improved = 0, self._planner.has_open_decisions
        seen = {_traffic(self._best.plan): self._best.plan.estimate}
        while improved and spent + price <= budget:
            improved = False
            for candidate in self._planner.rivals(
                WINDOW * max(self._best.expected_timing.cycles, self._best.plan.estimate)
            ):
                if spent + price > budget:
                    break
                (key, value, _), plan = candidate, self._planner.plan(candidate)
                # What an estimate misses lies in the moves. Between plans with the same ones, it can be believed.
                if plan.estimate >= seen.get(traffic := _traffic(plan), math.inf):
                    continue
                seen[traffic] = plan.estimate
                progress(spent, budget)
                try:
                    rival = build(plan, self._best.low.machine)
                except DoesNotFit:
                    spent += price
                    continue
                spent += rival.rows
                self._cycles[key, value] = rival.expected_timing.cycles
                if improved := rival.expected_timing.cycles < MARGIN * self._best.expected_timing.cycles:
                    self._cycles = {(key, self._planner.choices()[key]): self._best.expected_timing.cycles}
                    self._planner.adopt(candidate)
                    self._best = rival
                    break
        return self._best

    def annotate(self, decision: Decision) -> Decision:
        """With the simulated cycles of the options that were timed."""
        timed = {value: cycles for (key, value), cycles in self._cycles.items() if key == decision.key}
        if timed:
            timed[decision.chosen] = self._best.expected_timing.cycles
        return replace(decision, options=tuple(replace(o, simulated=timed.get(o.value)) for o in decision.options))


def confirm(
    planning: Planning, built: Built, effort: float, progress: Callable[[int, int], None]
) -> tuple[Built, Confirmation]:
    """For a model that is quick to time, the areas that come close are confirmed too, and the fastest is taken."""
    best = Confirmation(planning.planner, built)
    found = {planning.area: (best.run(effort, progress), best)}
    is_quick = built.rows * TIMINGS_FOR_AREAS <= effort * ROWS
    for area in planning.rival_areas(AREA_WINDOW * built.plan.estimate) if is_quick else ():
        planning.area = area
        with suppress(DoesNotFit):
            rival = Confirmation(planning.planner, build(planning.planner.plan(), planning.machine))
            found[area] = rival.run(effort / 2, progress), rival
    planning.area, *others = found
    if others:
        planning.area = min(found, key=lambda area: found[area][0].expected_timing.cycles)
    return found[planning.area]


def _traffic(plan: Plan) -> object:
    steps = (step for step, _ in each_step(plan.steps) if not isinstance(step, Compute))
    return tuple(tuple(d.traffic for d in step.deliveries) if isinstance(step, Move) else step for step in steps)
