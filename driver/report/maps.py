"""Figures for each tile and link, binned where the machine has more tiles than a picture has room for."""

import math
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, ceil_div, sum_by
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.report.packing import pack
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.spans import COMPUTE, TRANSFER, WAIT

MAX_CELLS_A_SIDE = 128
MAX_SRAM_BARS = 512


def heat_maps(profile: Profile) -> dict[str, Any]:
    """A cell is a square of `bin` tiles a side. It holds their mean cycles, and the most bytes or words of any."""
    machine, spans, links = profile.machine, profile.spans, profile.links
    tiles, mesh = machine.tile_count, machine.topology is not None
    # An exchange has no geometry, so its tiles are wrapped into rows of a round length.
    width = machine.grid[0] if mesh else min(tiles, 1 << math.ceil(math.log2(tiles) / 2))
    height = ceil_div(tiles, width)
    side = ceil_div(max(width, height), MAX_CELLS_A_SIDE)
    across, down = ceil_div(width, side), ceil_div(height, side)
    y, x = np.divmod(np.arange(tiles), width)
    cell, cells = y // side * across + x // side, across * down
    members, span_cell = np.bincount(cell, minlength=cells), cell[spans["tile"]]

    def mean(amounts: Ints, kind: int) -> Ints:
        own = spans["kind"] == kind
        return sum_by(span_cell[own], amounts[own], cells) // np.maximum(members, 1)

    stalled = mean(spans["stalled"], TRANSFER)
    columns = {
        "members": members,
        "compute": mean(spans["cycles"], COMPUTE),
        "transfer": mean(spans["cycles"], TRANSFER) - stalled,
        "waiting": mean(spans["cycles"], WAIT) + stalled,
        "sram": _most(cell, profile.tile_bytes, cells),
    }
    for number, direction in enumerate(DIRECTIONS if mesh else ()):
        own = links["direction"] == number
        columns[direction] = _most(cell[links["tile"][own]], links["words"][own], cells)
    return {"mesh": mesh, "width": width, "bin": side, "across": across, "down": down, "cells": pack(columns)}


def sram_bars(profile: Profile) -> dict[str, Any]:
    """The fullest tile of each `band` of neighbouring tiles."""
    band = ceil_div(len(profile.tile_bytes), MAX_SRAM_BARS)
    fullest = np.maximum.reduceat(profile.tile_bytes, np.arange(0, len(profile.tile_bytes), band))
    return {"band": band, "bytes": fullest.tolist()}


def _most(groups: Ints, amounts: Ints, count: int) -> Ints:
    most = np.zeros(count, np.int64)
    np.maximum.at(most, groups, amounts)
    return most
