"""The search among the cuts over several chips. Rough prices propose each, and its plan then corrects them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol, TypeVar

from tilewright.base.errors import Error
from tilewright.compiling.confirm import Built, cycles_if_affordable
from tilewright.mid.chips.choosing import Aim
from tilewright.mid.chips.partition import Cutter, Partitioned

RIVALS = 2  # that each unit of effort may plan, besides the first
# A rival's aim, whether its prices are hopeful, and the share of the cycles that it must promise to save.
# The plan with no cuts is tried even where it seems a little slower, since more chips should not lose to one.
_PROPOSALS: tuple[tuple[Aim, bool, float], ...] = (
    ("least cycles", False, 0.03),
    ("least cycles", True, 0.1),
    ("no cuts", True, -0.15),
)


class Planned(Protocol):
    @property
    def built(self) -> Built: ...


Outcome = TypeVar("Outcome", bound=Planned)


def best_cut(cutter: Cutter, plan: Callable[[Partitioned], Outcome], effort: float) -> Outcome:
    shared = cutter.cut()
    try:
        best = plan(shared)
    except Error:
        if (leanest := cutter.cut("least bytes")).choice.ways == shared.choice.ways:
            raise
        with suppress(Error):
            return plan(leanest)
        raise
    if all(decision.origin != "search" for decision in shared.choice.decisions):
        return best
    seen, latest = [shared.choice.ways], (shared, best)
    for _ in range(1 + math.ceil(min(effort, 4) * RIVALS)):
        labels = latest[1].built.low.labels
        cutter.lessons.learn(latest[0].items, ((label.values, label.estimate * label.passes) for label in labels))
        rivals = _rivals(cutter, shared, best.built.plan.estimate)
        if not (rival := next((own for own in rivals if own.choice.ways not in seen), None)):
            break
        seen.append(rival.choice.ways)
        with suppress(Error):  # it does not fit, or a pin has no place in it
            latest = rival, plan(rival)
            if _is_faster(latest[1].built, best.built, effort):
                shared, best = latest
    return best


def _rivals(cutter: Cutter, best: Partitioned, cycles: int) -> Iterator[Partitioned]:
    for aim, is_hopeful, least_gain in _PROPOSALS:
        lessons, lessons.is_hopeful = cutter.lessons, is_hopeful
        if lessons.total(best.items) - lessons.total((rival := cutter.cut(aim)).items) > least_gain * cycles:
            yield rival


def _is_faster(rival: Built, best: Built, effort: float) -> bool:
    if (own := cycles_if_affordable(rival, effort)) and (other := cycles_if_affordable(best, effort)):
        return own < other
    return rival.plan.estimate < best.plan.estimate
