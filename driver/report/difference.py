"""The rows of the table that splits a difference between two runs among the places of their model."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.report.figures import CAUSES, by_cause
from tilewright.report.folding import FoldedSteps, works
from tilewright.report.listing import NO_LINE, Listing
from tilewright.report.run import Run
from tilewright.runtime.profile.diff import Balance, Row
from tilewright.runtime.profile.naming import Fold


class Change(NamedTuple):
    """`sides` has the work of A and of B. Of its `delta`, `passed_on` shows in later steps that did not change.

    `edited` are the other lines that its steps work for, and that only one side has: a new line may have been fused.
    """

    fold: Fold
    sides: list[list[FoldedSteps]]
    by_cause: dict[str, int]
    delta: int
    passed_on: int
    edited: list[str]


class Difference(NamedTuple):
    """The largest change first. The `unchanged` places take `unchanged_time` in each run."""

    changes: list[Change]
    by_cause: dict[str, int]
    unchanged: int
    unchanged_time: int

    @property
    def causes(self) -> list[str]:
        """Those that any row has."""
        return [cause for cause in CAUSES if any(change.by_cause[cause] for change in self.changes)]


def difference(diff: Row, times: Balance, runs: Sequence[Run], source: Listing) -> Difference:
    edits = [line for line in source.lines if source.is_diff and NO_LINE in line.numbers]

    def edited(fold: Fold, steps: Sequence[Sequence[Row]]) -> list[str]:
        worked = [{number for step in own for number in step["lines"]} for own in steps]
        return [
            f"{number}: {line.text.strip()} (only in {run.label})"
            for line in edits
            for run, number in zip(runs, line.numbers, strict=True)
            if number in worked[run.number] and not line.text.strip().startswith(fold.place.text)
        ]

    def change(fold: Fold) -> Change:
        steps = [[step | by_cause(step, group["is_launch"]) for group in fold.rows for step in group[s]] for s in "ab"]
        a, b = (sum(step["cycles"] for step in own) for own in steps)
        causes = [by_cause(dict(group), group["is_launch"]) for group in fold.rows]
        totals = {cause: sum(each[cause] for each in causes) for cause in CAUSES}
        delta, starts = fold.total("delta"), fold.total("delta_starts")
        totals |= {"move": totals["move"] - starts, "launch": totals["launch"] + starts}
        is_launch = fold.rows[0]["is_launch"]
        passed_on = 0 if is_launch else delta - starts - (b - a)
        return Change(fold, list(map(works, steps)), totals, delta, passed_on, edited(fold, steps))

    changed = [group for group in times.groups if group["changed"] or group["delta"]]
    folds = runs[0].naming.fold_groups(changed, None if diff["same_source"] else runs[1].naming)
    changes = sorted(map(change, folds), key=lambda each: -abs(each.delta))
    rest = [group for group in times.groups if not (group["changed"] or group["delta"])]
    totals = {cause: sum(each.by_cause[cause] for each in changes) for cause in CAUSES}
    return Difference(changes, totals, len(rest), sum(group["cycles_a"] for group in rest))
