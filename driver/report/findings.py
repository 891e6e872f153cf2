"""Steps worth a closer look, each with a sentence and a small picture of how its tiles fared."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import sum_by
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SEND, TRANSFER

SKETCH_ROWS = 40
MAX_FINDINGS = 8
NOTABLE_SHARE = 0.01  # of the total, lost to imbalance or waiting in one step


class Bar(NamedTuple):
    row: int
    kind: str
    start: int
    length: int


class Sketch(NamedTuple):
    rows: int
    cycles: int
    bars: list[Bar]


class Finding(NamedTuple):
    text: str
    run: int
    step: int
    sketch: Sketch | None


def from_diff(diff: Row, profiles: Sequence[Profile]) -> Iterator[Finding]:
    """Those of the costliest steps."""
    costliest = sorted(diff["findings"], key=lambda finding: -diff[finding["side"]]["steps"][finding["step"]]["cycles"])
    for finding in costliest[:MAX_FINDINGS]:
        run, step = "ab".index(finding["side"]), finding["step"]
        yield Finding(finding["text"], run, step, sketch(profiles[run], step))


def from_losses(summary: Row, profile: Profile) -> Iterator[Finding]:
    """For a run on its own: the steps in which the critical path loses most."""
    for step in sorted(summary["steps"], key=lambda step: -step["imbalance"] - step["waiting"])[:4]:
        lost = step["imbalance"] + step["waiting"]
        if lost > NOTABLE_SHARE * summary["cycles"]:
            cause = "waiting" if step["waiting"] > step["imbalance"] else "calls that outlast the average one"
            text = f"Step {step['step']} ({step['name']}): {lost:,} of its {step['cycles']:,} cycles go to {cause}."
            yield Finding(text, 0, step["step"], sketch(profile, step["step"]))


def sketch(profile: Profile, step: int) -> Sketch | None:
    """The first pass of a step, on tiles taken evenly from the one that spends longest in it to the briefest."""
    spans = profile.spans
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
    return Sketch(len(chosen), int((start + length).max()), bars)
