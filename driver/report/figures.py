"""A run's figures as the page gives them: with launches as a cause of their own, and in one unit of time."""

from collections.abc import Iterator, Sequence

from tilewright.runtime.profile.bounds import BOUNDS
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.summary import with_launches_apart

CAUSE_NAMES = {
    "kernel": "kernels",
    "imbalance": "uneven work",
    "move": "moving data",
    "waiting": "waiting",
    "launch": "launches and gaps",
}
CAUSES = tuple(CAUSE_NAMES)


def by_cause(figures: Row, is_launch: bool) -> dict[str, int]:
    """Of a step, or of a group of them. A profile counts a launch as moving data."""
    own = {cause: figures.get(cause, 0) for cause in CAUSES}
    return dict.fromkeys(CAUSES, 0) | {"launch": sum(own.values())} if is_launch else own


def for_page(summary: Row, tick: float) -> Row:
    """One cycle is `tick` units. It gains `parts`: its steps, where no launch belongs to a line."""

    def scaled(figures: Row, *names: str) -> Row:
        return {**figures, **{name: round(figures[name] * tick) for name in names or figures}}

    if summary["cycles"] is None:
        untimed = list(_timed(summary["steps"], tick))
        return summary | {"parts": untimed, "steps": untimed}
    parts: list[Row] = [
        scaled(part, "estimate") | {"demand": scaled(part["demand"])}
        for part in _timed(with_launches_apart(summary), tick)
    ]
    # A resident program's launch comes before the steps.
    steps = zip(summary["steps"], parts[len(parts) - len(summary["steps"]) :], strict=True)
    roofline = scaled(summary["roofline"], "compute_bound", "fabric_bound", "dram_bound")
    return scaled(summary, "cycles", "estimate") | {
        "parts": parts,
        "steps": [step | {name: part[name] for name in ("cycles", *CAUSES)} for step, part in steps],
        "critical_path": {cause: sum(part[cause] for part in parts) for cause in CAUSES},
        "bound_by": {
            bound: sum(part["cycles"] for part in parts if part["bound"] == bound) for bound in (*BOUNDS, "launch")
        },
        "basis": scaled(summary["basis"]),
        "loops": [scaled(loop, "cycles", "per_pass") for loop in summary["loops"]],
        "programs": [scaled(program, "cycles") for program in summary["programs"]],
        "roofline": roofline | {"demand": scaled(summary["roofline"]["demand"])},
    }


def _timed(steps: Sequence[Row], tick: float) -> Iterator[Row]:
    """The running total is what is rounded, so that the parts still add up."""
    cycles, before = 0, 0
    for step in steps:
        times = by_cause(step, is_launch := step["kind"] == "launch")
        for cause, own in times.items():
            cycles += own
            times[cause] = round(cycles * tick) - before
            before += times[cause]
        yield step | times | {"cycles": sum(times.values()), "bound": "launch" if is_launch else step["bound"]}
