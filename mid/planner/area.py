"""How much of a machine a plan uses. Where distance costs, a small model is faster on a corner than on all of it."""

import math
import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.ir import grids
from tilewright.mid.planner.assignment import Assignment
from tilewright.mid.planner.search import Search

# Where the walk starts. That only saves time: it goes on up or down for as long as the plan gains.
FIRST_TILES = 256
MOST_POINTS_PER_HOP = 1024  # of an op on one tile, for each hop across the area; beyond that, more tiles surely pay
AVOIDABLE = 1 / 2  # of the moves of a plan that only follows the quotes, what a search may remove
DOUBT = 0.25  # how much a search may gain in all, on an area that is small enough to try


def ladder(machine: Machine) -> list[str]:
    """Corners whose sides double, as far as the machine's go, and so end in all of it."""
    if machine.topology is None:
        return [str(machine.tiles)]
    width, height = machine.grid
    sides = (1 << power for power in range((max(width, height) - 1).bit_length() + 1))
    return [f"{min(side, width)}x{min(side, height)}" for side in sides]


def fault(machine: Machine, text: str) -> str | None:
    if machine.topology is None:
        return f"it makes no difference which tiles of {machine.name} are used"
    sides = re.fullmatch(r"([1-9][0-9]{0,8})x([1-9][0-9]{0,8})", text)
    if not sides or any(int(side) > most for side, most in zip(sides.groups(), machine.grid, strict=True)):
        return f"an area is a width and a height, of at most {machine.tiles}"
    return None


def corner(machine: Machine, area: str) -> Machine:
    return machine if area == str(machine.tiles) else replace(machine, tiles=area)


def walk(areas: Sequence[str], points: int, search_on: Callable[[str], Search]) -> list[str]:
    """The areas that were worth a search at an effort of 0, the best first. `points` are those of the largest op.

    It climbs while the plan that only follows the quotes beats all that a search could make of the smaller area. It
    then searches there, and goes on to each neighbour whose first plan is close to the outcome. A first plan can be
    poor, so a larger area is searched in any case where that is quick, and the calls leave room for a gain.
    """
    tiles = [math.prod(grids.read(area)) for area in areas]
    busy = sum(points > MOST_POINTS_PER_HOP * count * math.sqrt(count) for count in tiles[:-1])
    best = max(busy, sum(count <= FIRST_TILES for count in tiles) - 1)

    def plan(at: int) -> Assignment:
        return search_on(areas[at]).plan

    def may_beat(at: int, cycles: float) -> bool:
        return not (tiles[at] > LARGE_MACHINE and at > best and not has_room(at)) and (
            plan(at).promise < (*plan(best).score[:2], cycles)
        )

    def has_room(at: int) -> bool:
        """More tiles shorten nothing but the calls."""
        computing = sum(row.cycles - row.moving for row in plan(best).rows)
        return computing * (1 - tiles[best] / tiles[at]) >= DOUBT * plan(best).score.cycles

    while best + 1 < len(areas):
        now = plan(best)
        if now.nearly_fits and not may_beat(
            best + 1, now.score.cycles - AVOIDABLE * sum(row.moving for row in now.rows)
        ):
            break
        best += 1
    searched, pending = list[int](), {best: None}
    while pending:
        search_on(areas[at := pending.popitem()[0]]).run(0)
        searched.append(at)
        best = min(searched, key=lambda each: plan(each).score)
        above, is_legal = max(searched) + 1, plan(best).is_legal
        if above < len(areas) and (not is_legal or (tiles[above] <= LARGE_MACHINE and has_room(above))):
            pending[above] = None
        nearby = (near for near in (best - 1, best + 1) if 0 <= near < len(areas) and near not in searched)
        for near in nearby if at == best and is_legal else ():
            if may_beat(near, plan(best).score.cycles * (1 + DOUBT * (tiles[near] <= LARGE_MACHINE))):
                pending[near] = None
    return [areas[at] for at in sorted(searched, key=lambda each: plan(each).score)]
