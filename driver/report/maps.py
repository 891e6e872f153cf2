"""Figures for each tile and link, binned where the machine has more tiles than a picture has room for."""

import math
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, ceil_div, sum_by
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.report.packing import pack
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SYNC, TRANSFER, WAIT, Columns

MAX_CELLS_A_SIDE = 128
MAX_SRAM_BARS = 512


class Extreme(NamedTuple):
    """The tile that has most of a `measure`, or the link with most words, which leaves it in that `direction`."""

    title: str
    measure: str
    tile: int
    amount: int
    direction: str = ""


def tile_measures(profile: Profile) -> dict[str, Ints]:
    """`idle` is all the time in which a tile neither computes, moves data nor syncs, so it includes `waiting`."""
    spans, tiles = profile.spans, profile.machine.tile_count
    cycles, stalled = (
        sum_by(spans["kind"] * tiles + spans["tile"], spans[name], len(KINDS) * tiles).reshape(-1, tiles)
        for name in ("cycles", "stalled")
    )
    moving = cycles[TRANSFER] - stalled[TRANSFER]
    return {
        "compute": cycles[COMPUTE],
        "transfer": moving,
        "waiting": cycles[WAIT] + stalled[TRANSFER],
        "idle": (profile.cycles or 0) - cycles[COMPUTE] - moving - cycles[SYNC],
        "sram": profile.tile_bytes,
    }


def extremes(profile: Profile, measures: Columns) -> list[Extreme]:
    titles = {"idle": "Idlest", "compute": "Busiest"} if profile.cycles is not None else {}
    found = [
        Extreme(f"{title} tile", name, int(measures[name].argmax()), int(measures[name].max()))
        for name, title in (titles | {"sram": "Fullest"}).items()
    ]
    if len(words := profile.links["words"]):
        tile, direction, most = (int(profile.links[name][words.argmax()]) for name in ("tile", "direction", "words"))
        found.append(Extreme("Busiest link", "links", tile, most, DIRECTIONS[direction]))
    return found


def heat_maps(profile: Profile) -> dict[str, Any]:
    """A cell is a square of `bin` tiles a side. It holds their mean cycles, and the most bytes or words of any."""
    machine, links, measures = profile.machine, profile.links, tile_measures(profile)
    tiles, mesh = machine.tile_count, machine.topology is not None
    # An exchange has no geometry, so its tiles are wrapped into rows of a round length.
    width = machine.grid[0] if mesh else min(tiles, 1 << math.ceil(math.log2(tiles) / 2))
    height = ceil_div(tiles, width)
    side = ceil_div(max(width, height), MAX_CELLS_A_SIDE)
    across, down = ceil_div(width, side), ceil_div(height, side)
    y, x = np.divmod(np.arange(tiles), width)
    cell, cells = y // side * across + x // side, across * down
    members = np.bincount(cell, minlength=cells)
    columns = {name: sum_by(cell, amounts, cells) // np.maximum(members, 1) for name, amounts in measures.items()}
    columns |= {"members": members, "sram": _most(cell, profile.tile_bytes, cells)}
    for number, direction in enumerate(DIRECTIONS if mesh else ()):
        own = links["direction"] == number
        columns[direction] = _most(cell[links["tile"][own]], links["words"][own], cells)
    shape = {"mesh": mesh, "width": width, "bin": side, "across": across, "down": down}
    return shape | {"cells": pack(columns), "extremes": [each._asdict() for each in extremes(profile, measures)]}


def sram_bars(profile: Profile) -> dict[str, Any]:
    """The fullest tile of each `band` of neighbouring tiles, and how many tiles are `over` capacity."""
    band = ceil_div(len(profile.tile_bytes), MAX_SRAM_BARS)
    fullest = np.maximum.reduceat(profile.tile_bytes, np.arange(0, len(profile.tile_bytes), band))
    over = int((profile.tile_bytes > profile.machine.sram_bytes).sum())
    return {"band": band, "bytes": fullest.tolist(), "over": over}


def _most(groups: Ints, amounts: Ints, count: int) -> Ints:
    most = np.zeros(count, np.int64)
    np.maximum.at(most, groups, amounts)
    return most
