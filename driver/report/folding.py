"""The rows of the page's tables, with equal layers folded into one."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.base.decisions import Decision, Option
from tilewright.base.grouping import grouped
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.naming import Fold, Naming, Place, action, labelled, merged, pattern
from tilewright.runtime.profile.summary import CAUSES


class FoldedSteps(NamedTuple):
    """The steps that do one thing at one place. `step`, `bound` and `demand` are those of the costliest."""

    name: str
    step: int
    first: int
    shard: tuple[int, int]
    bound: str
    demand: dict[str, int]
    totals: dict[str, int]


def works(steps: Sequence[Mapping[str, Any]]) -> list[FoldedSteps]:
    def work(name: str, own: Sequence[Mapping[str, Any]]) -> FoldedSteps:
        sizes = [size for step in own if step["tiles"] for size in step["shard"]] or [0]
        totals = {field: sum(step[field] for step in own) for field in ("cycles", "estimate", "passes", *CAUSES)}
        totals["dram"] = sum(sum(step["dram_read"]) + sum(step["dram_written"]) for step in own)
        costliest = max(own, key=lambda step: step["cycles"])
        return FoldedSteps(
            name,
            costliest["step"],
            own[0]["step"],
            (min(sizes), max(sizes)),
            costliest["bound"],
            costliest["demand"],
            totals,
        )

    return [work(name, own) for name, own in grouped(steps, lambda step: action(step["name"])).items()]


def step_table(naming: Naming, steps: Sequence[Row]) -> list[tuple[Fold, FoldedSteps]]:
    rows = [(fold, work) for fold in naming.fold_steps(steps) for work in works(fold.rows)]
    return sorted(rows, key=lambda row: -row[1].totals["cycles"])


def group_table(naming: Naming, groups: Sequence[Row]) -> list[tuple[Fold, list[list[FoldedSteps]]]]:
    """Each fold of aligned steps with the work of A and of B, the largest change first."""
    folds = sorted(naming.fold_groups(groups), key=lambda fold: -abs(fold.total("delta")))
    return [(fold, [works([step for group in fold.rows for step in group[side]]) for side in "ab"]) for fold in folds]


def places_of_values(naming: Naming, steps: Sequence[Row]) -> dict[str, Place]:
    return {value: naming.place(step) for step in steps for value in step["values"]}


def buffer_table(buffers: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Equal buffers of several layers under one name, the most bytes first."""
    alike = grouped(buffers, lambda buffer: (pattern(buffer["name"]), buffer["role"], buffer["on_fullest_tile"]))
    rows = [(merged([buffer["name"] for buffer in same]), same) for same in alike.values()]
    return sorted(rows, key=lambda row: -len(row[1]) * row[1][0]["on_fullest_tile"])


class Choice(NamedTuple):
    """One decision, or the equal ones of several layers."""

    decision: Decision
    keys: list[str]

    @property
    def name(self) -> str:
        return merged(self.keys)

    @property
    def taken(self) -> Option | None:
        return next((option for option in self.decision.options if option.value == self.decision.chosen), None)

    @property
    def rival(self) -> Option | None:
        others = (option for option in self.decision.options if option.value != self.decision.chosen)
        return min(others, key=lambda option: option.estimate, default=None)

    def axes(self, value: str) -> str:
        return labelled(value, self.decision.axes).replace(" x ", " \N{MULTIPLICATION SIGN} ")

    def pin(self, value: str) -> str:
        return " ".join(f"--pin {shlex.quote(f'{key}={value}')}" for key in self.keys)


def choices(decisions: Sequence[Decision]) -> list[Choice]:
    def likeness(decision: Decision) -> tuple[object, ...]:
        prices = tuple((option.value, option.estimate) for option in decision.options)
        return pattern(decision.key), decision.chosen, decision.origin, prices

    return [Choice(same[0], [each.key for each in same]) for same in grouped(decisions, likeness).values()]
