"""Steps worth a closer look, each with a sentence and a small picture of how its tiles fared."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import sum_by
from tilewright.base.grouping import grouped
from tilewright.report.run import Run
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.naming import Fold, action
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SEND, TRANSFER

SKETCH_ROWS = 40
MAX_FINDINGS = 8
MAX_LOSSES = 4  # of one run
NOTABLE_SHARE = 0.01  # of the total, lost to imbalance or waiting in one row of steps


class Bar(NamedTuple):
    row: int
    kind: str
    start: float
    length: float


class Sketch(NamedTuple):
    rows: int
    time: int
    bars: list[Bar]


class Finding(NamedTuple):
    """It is about one `step`, and holds for the `others` of equal layers too."""

    text: str
    run: Run
    fold: Fold
    step: int
    others: list[int]
    sketch: Sketch | None


def worth_a_look(runs: Sequence[Run], diff: Row | None, unit: str) -> list[Finding]:
    """Two machines have few steps in common, so what only one of them does says nothing."""
    if diff and not diff["machine"]:
        return list(islice(_from_diff(diff, runs), MAX_FINDINGS))
    return [finding for run in runs for finding in _from_losses(run, unit)]


def _from_diff(diff: Row, runs: Sequence[Run]) -> Iterator[Finding]:
    """Those of the costliest steps first."""
    sides = dict(zip("ab", runs, strict=True))

    def step_of(finding: Row) -> Row:
        step: Row = sides[finding["side"]].summary["steps"][finding["step"]]
        return step

    alike = grouped(
        diff["findings"], lambda each: (each["side"], sides[each["side"]].row_of_step[each["step"]], each["kind"])
    )
    for (side, row, _), same in sorted(alike.items(), key=lambda item: -sum(step_of(f)["cycles"] for f in item[1])):
        costliest = max(same, key=lambda finding: step_of(finding)["cycles"])
        name, others = step_of(costliest)["name"], [each["step"] for each in same if each is not costliest]
        text = costliest["text"].replace(f"({name})", f"({action(name)})", 1)
        yield Finding(
            text,
            sides[side],
            sides[side].step_table[row][0],
            costliest["step"],
            others,
            sketch(sides[side], costliest["step"]),
        )


def _from_losses(run: Run, unit: str) -> Iterator[Finding]:
    """The steps in which the critical path loses most."""

    def lost(figures: Mapping[str, int]) -> int:
        return figures["imbalance"] + figures["waiting"]

    for fold, work in sorted(run.step_table, key=lambda row: -lost(row[1].totals))[:MAX_LOSSES]:
        if lost(totals := work.totals) > NOTABLE_SHARE * run.summary["cycles"]:
            step = max(work.numbers, key=lambda number: lost(run.summary["steps"][number]))
            others = [number for number in work.numbers if number != step]
            cause = "waiting" if totals["waiting"] > totals["imbalance"] else "calls that outlast the average one"
            title = f"{run.label}, step" if run.label else "Step"
            title += f" {step} ({work.name})" + f" and {len(others)} like it" * bool(others)
            text = f"{title}: {lost(totals):,} of {totals['cycles']:,} {unit} go to {cause}."
            yield Finding(text, run, fold, step, others, sketch(run, step))


def sketch(run: Run, step: int) -> Sketch | None:
    """The first pass of a step, on tiles taken evenly from the one that spends longest in it to the briefest."""
    spans = run.profile.spans
    own = np.flatnonzero((spans["step"] == step) & (spans["count"] == 1))
    own = own[spans["pass"][own] == spans["pass"][own].min(initial=np.iinfo(np.int64).max)]
    takes_part = spans["tile"][own][np.isin(spans["kind"][own], (COMPUTE, TRANSFER, SEND))]
    own = own[np.isin(spans["tile"][own], takes_part)]
    if not len(own):
        return None
    tile, kind, start, length = (spans[name][own] for name in ("tile", "kind", "start", "cycles"))
    tiles, visit = np.unique(tile, return_inverse=True)
    ranked = tiles[np.argsort(-sum_by(visit, length), kind="stable")]
    chosen = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), SKETCH_ROWS)).astype(np.int64)]
    # Calls are compared by length, so they share a left edge. A move keeps its arrival times.
    start = np.zeros_like(start) if (kind == COMPUTE).all() else start - start.min()
    bars = []
    for row, number in enumerate(chosen):
        for span in np.flatnonzero(tile == number):
            began, stalled = int(start[span]), int(spans["stalled"][own[span]])
            if stalled and kind[span] == TRANSFER:
                bars.append(Bar(row, "wait", began, stalled))
            bars.append(Bar(row, KINDS[kind[span]], began + stalled, int(length[span]) - stalled))
    bars = [bar._replace(start=bar.start * run.tick, length=bar.length * run.tick) for bar in bars]
    return Sketch(len(chosen), run.time(int((start + length).max())), bars)
