"""A run's figures in the page's unit of time: cycles, or nanoseconds beside a run on another clock."""

from collections.abc import Mapping

from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.summary import CAUSES


def in_unit(summary: Row, tick: float) -> Row:
    """One cycle is `tick` units. The running total is what is rounded, so that the parts still add up."""
    if tick == 1 or summary["cycles"] is None:
        return summary

    def scaled(figures: Mapping[str, int], *names: str) -> dict[str, int]:
        return {**figures, **{name: round(figures[name] * tick) for name in names or figures}}

    steps, cycles, before = [], 0, 0
    for step in summary["steps"]:
        parts = {}
        for cause in CAUSES:
            cycles += step[cause]
            parts[cause] = round(cycles * tick) - before
            before += parts[cause]
        own = {"cycles": sum(parts.values()), "demand": scaled(step["demand"])}
        steps.append(scaled(step, "estimate", "longest", "mean") | parts | own)
    roofline = scaled(summary["roofline"], "compute_bound", "fabric_bound", "dram_bound")
    return scaled(summary, "cycles", "estimate") | {
        "steps": steps,
        "critical_path": {cause: sum(step[cause] for step in steps) for cause in CAUSES},
        "bound_by": scaled(summary["bound_by"]),
        "basis": scaled(summary["basis"]),
        "loops": [scaled(loop, "cycles", "per_pass") for loop in summary["loops"]],
        "programs": [scaled(program, "cycles") for program in summary["programs"]],
        "roofline": roofline | {"demand": scaled(summary["roofline"]["demand"])},
    }
