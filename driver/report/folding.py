"""The rows of the page's tables, with equal layers folded into one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.base.grouping import grouped
from tilewright.report.figures import CAUSES
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.naming import Fold, Naming, Place, action, merged, pattern

LISTED_NUMBERS = 6


class FoldedSteps(NamedTuple):
    """The steps that do one thing at one place. `step`, `bound` and `demand` are those of the costliest."""

    name: str
    step: int
    numbers: list[int]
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
            sorted(step["step"] for step in own),
            (min(sizes), max(sizes)),
            costliest["bound"],
            costliest["demand"],
            totals,
        )

    return [work(name, own) for name, own in grouped(steps, lambda step: action(step["name"])).items()]


def step_table(naming: Naming, steps: Sequence[Row]) -> list[tuple[Fold, FoldedSteps]]:
    rows = [(fold, work) for fold in naming.fold_steps(steps) for work in works(fold.rows)]
    return sorted(rows, key=lambda row: -row[1].totals["cycles"])


class RankedLine(NamedTuple):
    """`step` is its costliest, and `by_bound` has its time by what sets the pace."""

    fold: Fold
    step: int
    by_bound: dict[str, int]


def line_table(naming: Naming, steps: Sequence[Row]) -> list[RankedLine]:
    def ranked(fold: Fold) -> RankedLine:
        by_bound = Counter[str]()
        for step in fold.rows:
            by_bound[step["bound"]] += step["cycles"]
        return RankedLine(fold, max(fold.rows, key=lambda step: step["cycles"])["step"], dict(by_bound))

    folds = sorted(naming.fold_steps(steps), key=lambda fold: -fold.total("cycles"))
    return [ranked(fold) for fold in folds if fold.total("cycles")]


class FoldedPrograms(NamedTuple):
    """The programs of one name at one place. `step` launches the first, and `launches` is the time to start all."""

    fold: Fold
    name: str
    step: int
    runs: int
    cycles: int
    launches: int


def program_table(naming: Naming, summary: Row) -> list[FoldedPrograms]:
    programs, rows = {program["step"]: program for program in summary["programs"]}, []
    for fold in naming.fold_steps(summary["steps"]):
        launches = (step for step in fold.rows if step["step"] in programs)
        for name, own in grouped(launches, lambda step: programs[step["step"]]["name"]).items():
            runs, launching = (sum(step[field] for step in own) for field in ("passes", "cycles"))
            cycles = sum(programs[step["step"]]["cycles"] for step in own)
            rows.append(FoldedPrograms(fold, name, own[0]["step"], runs, cycles, launching))
    return sorted(rows, key=lambda row: -row.cycles)


def abridged(numbers: Sequence[int]) -> str:
    shown, rest = ", ".join(map(str, numbers[:LISTED_NUMBERS])), len(numbers) - LISTED_NUMBERS
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def places_of_values(naming: Naming, steps: Sequence[Row]) -> dict[str, Place]:
    return {value: naming.place(step) for step in steps for value in step["values"]}


def buffer_table(buffers: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Equal buffers of several layers under one name, the most bytes first."""
    alike = grouped(buffers, lambda buffer: (pattern(buffer["name"]), buffer["role"], buffer["on_fullest_tile"]))
    rows = [(merged([buffer["name"] for buffer in same]), same) for same in alike.values()]
    return sorted(rows, key=lambda row: -len(row[1]) * row[1][0]["on_fullest_tile"])
