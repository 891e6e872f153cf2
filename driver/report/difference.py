"""The rows of the table that splits a difference between two runs among the places of their model."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.report.figures import CAUSES, by_cause
from tilewright.report.folding import FoldedSteps, works
from tilewright.report.run import Run
from tilewright.runtime.profile.diff import Balance, Row
from tilewright.runtime.profile.naming import Fold


class Change(NamedTuple):
    """`sides` has the work of A and of B. Of its `delta`, `passed_on` shows in later steps that did not change."""

    fold: Fold
    sides: list[list[FoldedSteps]]
    by_cause: dict[str, int]
    delta: int
    passed_on: int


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


def difference(diff: Row, times: Balance, runs: Sequence[Run]) -> Difference:
    def change(fold: Fold) -> Change:
        steps = [[step | by_cause(step, group["is_launch"]) for group in fold.rows for step in group[s]] for s in "ab"]
        a, b = (sum(step["cycles"] for step in own) for own in steps)
        causes = [by_cause(dict(group), group["is_launch"]) for group in fold.rows]
        totals = {cause: sum(each[cause] for each in causes) for cause in CAUSES}
        delta, starts = fold.total("delta"), fold.total("delta_starts")
        totals |= {"move": totals["move"] - starts, "launch": totals["launch"] + starts}
        is_launch = fold.rows[0]["is_launch"]
        return Change(fold, list(map(works, steps)), totals, delta, 0 if is_launch else delta - starts - (b - a))

    changed = [group for group in times.groups if group["changed"] or group["delta"]]
    folds = runs[0].naming.fold_groups(changed, None if diff["same_source"] else runs[1].naming)
    changes = sorted(map(change, folds), key=lambda each: -abs(each.delta))
    rest = [group for group in times.groups if not (group["changed"] or group["delta"])]
    totals = {cause: sum(each.by_cause[cause] for each in changes) for cause in CAUSES}
    return Difference(changes, totals, len(rest), sum(group["cycles_a"] for group in rest))
