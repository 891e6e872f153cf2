"""Figures for each tile and link, binned where the machine has more tiles than a picture has room for."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, ceil_div, sum_by
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.report.area import Area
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


def extremes(profile: Profile, measures: Columns, area: Area) -> list[Extreme]:
    """A tile that the plan gives nothing to do is not its idlest."""
    titles = {"idle": "Idlest", "compute": "Busiest"} if profile.cycles is not None else {}
    found = []
    for name, title in (titles | {"sram": "Fullest"}).items():
        among = area.tiles if name == "sram" else area.working
        tile = int(among[measures[name][among].argmax()])
        found.append(Extreme(f"{title} tile", name, tile, int(measures[name][tile])))
    if len(words := profile.links["words"]):
        tile, direction, most = (int(profile.links[name][words.argmax()]) for name in ("tile", "direction", "words"))
        found.append(Extreme("Busiest link", "links", tile, most, DIRECTIONS[direction]))
    return found


def heat_maps(profile: Profile, area: Area) -> dict[str, Any]:
    """A cell is a square of `bin` tiles a side. It holds their mean cycles, and the most bytes or words of any."""
    links, measures, mesh = profile.links, tile_measures(profile), profile.machine.topology is not None
    side = ceil_div(max(area.columns, area.rows), MAX_CELLS_A_SIDE)
    across, down = ceil_div(area.columns, side), ceil_div(area.rows, side)

    def cell_of(tiles: Ints) -> Ints:
        return tiles // area.width // side * across + tiles % area.width // side

    cell, cells = cell_of(area.tiles), across * down
    members = np.bincount(cell, minlength=cells)
    columns = {name: sum_by(cell, each[area.tiles], cells) // np.maximum(members, 1) for name, each in measures.items()}
    columns |= {"members": members, "sram": _most(cell, profile.tile_bytes[area.tiles], cells)}
    for number, direction in enumerate(DIRECTIONS if mesh else ()):
        own = links["direction"] == number
        columns[direction] = _most(cell_of(links["tile"][own]), links["words"][own], cells)
    return {
        **{"mesh": mesh, "width": area.width, "columns": area.columns, "rows": area.rows},
        **{"bin": side, "across": across, "down": down, "cells": pack(columns)},
        "extremes": [each._asdict() for each in extremes(profile, measures, area)],
    }


def sram_bars(profile: Profile, area: Area) -> dict[str, Any]:
    """The fullest tile of each `band` of neighbouring tiles, and how many tiles are `over` capacity."""
    band = ceil_div(len(area.tiles), MAX_SRAM_BARS)
    fullest = np.maximum.reduceat(profile.tile_bytes[area.tiles], np.arange(0, len(area.tiles), band))
    over = int((profile.tile_bytes > profile.machine.sram_bytes).sum())
    return {"band": band, "bytes": fullest.tolist(), "over": over}


def _most(groups: Ints, amounts: Ints, count: int) -> Ints:
    most = np.zeros(count, np.int64)
    np.maximum.at(most, groups, amounts)
    return most
