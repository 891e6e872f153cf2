"""The end of the search: the plans whose estimates come closest are timed, and the simulator has the last word."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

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
from tilewright.mid.planner.planner import Planner, Rival
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.spans import Timing

# Effort is counted in table rows rather than seconds, so that every host finds the same plan.
ROWS = 600_000
ROWS_PER_STEP = 1_500  # what a step costs to lower and time, however small
PASSES_PER_ROW = 2

RIVALS = 3  # that are timed, at an effort of 1; more if the estimate proves wrong
WINDOW = 1.1  # rivals are timed if their estimates are within this ratio of the best simulated cycles
MARGIN = 0.995  # and taken if they simulate faster by this one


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


def cycles_if_affordable(built: Built, effort: float) -> int | None:
    return built.expected_timing.cycles if built.rows <= effort * ROWS * RIVALS else None


class Confirmation:
    """`best` is the fastest of the plans that it timed."""

    def __init__(self, planner: Planner, built: Built, effort: float, progress: Callable[[int, int], None]) -> None:
        self.best, self._cycles = built, dict[tuple[str, str], int]()
        affordable = int(effort * ROWS) // max(built.rows, 1)
        is_misjudged = affordable > RIVALS and self._best_cycles > WINDOW * built.plan.estimate
        most = min(math.ceil(effort * RIVALS) * (4 if is_misjudged else 1), affordable)
        seen = {_traffic(built.plan)}
        for rival in islice(planner.rivals(), RIVALS * most):
            if len(seen) > most or rival.trial.score.cycles > WINDOW * max(self._best_cycles, self.best.plan.estimate):
                break
            # What an estimate misses lies in the moves. Between plans with the same ones, it can be believed.
            if (traffic := _traffic(plan := planner.plan(rival))) not in seen:
                seen.add(traffic)
                progress(len(seen) - 1, most)
                with suppress(DoesNotFit):
                    self._time(planner, rival, build(plan, planner.machine))

    @property
    def _best_cycles(self) -> int:
        return self.best.expected_timing.cycles

    def _time(self, planner: Planner, rival: Rival, built: Built) -> None:
        if built.expected_timing.cycles < MARGIN * self._best_cycles:
            self._cycles = {(rival.key, planner.choices()[rival.key]): self._best_cycles}
            planner.adopt(rival)
            self.best = built
        else:
            self._cycles.setdefault((rival.key, rival.value), built.expected_timing.cycles)

    def annotate(self, decision: Decision) -> Decision:
        """With the simulated cycles of the options that were timed."""
        timed = {value: cycles for (key, value), cycles in self._cycles.items() if key == decision.key}
        if timed:
            timed[decision.chosen] = self._best_cycles
        return replace(decision, options=tuple(replace(o, simulated=timed.get(o.value)) for o in decision.options))


def _traffic(plan: Plan) -> object:
    steps = (step for step, _ in each_step(plan.steps) if not isinstance(step, Compute))
    return tuple(tuple(d.traffic for d in step.deliveries) if isinstance(step, Move) else step for step in steps)
