"""How much of a machine a plan uses. Where distance costs, a small model is faster on a corner than on all of it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from tilewright.machine.description import Machine
from tilewright.mid.ir import grids

KEY = "area"
# Where the walk starts. That only saves time: it goes on up or down for as long as the plan gains.
FIRST_TILES = 256
MOST_POINTS_PER_HOP = 1024  # of an op on one tile, for each hop across the area; beyond that, more tiles surely pay

Rank = TypeVar("Rank", bound=tuple[float, ...])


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


def walk(areas: Sequence[str], points: int, rank: Callable[[str], Rank], is_legal: Callable[[str], bool]) -> str:
    """Up the ladder until a plan is legal and while that gains, or else down it while that does.

    `points` is the size of the largest op's index space.
    """
    tiles = [math.prod(grids.read(area)) for area in areas]
    busy = sum(points > MOST_POINTS_PER_HOP * count * math.sqrt(count) for count in tiles[:-1])
    start = best = max(busy, sum(count <= FIRST_TILES for count in tiles) - 1)
    while best + 1 < len(areas) and (not is_legal(areas[best]) or rank(areas[best + 1]) < rank(areas[best])):
        best += 1
    while 0 < best <= start and rank(areas[best - 1]) < rank(areas[best]):
        best -= 1
    return areas[best]
