"""The critical path's cycles, by line of the source."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.runtime.profile.diff import Row

NO_LINE = 0


class LineCosts(NamedTuple):
    """A step counts once, on its first line, so `cycles` add up to the total. Its other lines are `fused_into` that."""

    cycles: dict[int, int]
    fused_into: dict[int, int]
    loops: dict[int, list[Row]]


def lines_with_steps(costs: Iterable[LineCosts]) -> set[int]:
    return {line for each in costs for line in (*each.cycles, *each.fused_into, *each.loops)}


def line_costs(summary: Row) -> LineCosts:
    cycles, fused_into, loops = Counter[int](), dict[int, int](), dict[int, list[Row]]()
    for step in summary["steps"]:
        first, *others = step["lines"] or (NO_LINE,)
        cycles[first] += step["cycles"]
        fused_into |= dict.fromkeys(others, first)
    for loop in summary["loops"]:
        loops.setdefault(loop["line"], []).append(loop)
    return LineCosts(dict(cycles), fused_into, loops)
