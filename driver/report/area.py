"""The part of a machine that the page draws. A small plan on a wafer would otherwise be a speck."""

import math
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, ceil_div
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.spans import COMPUTE, SEND, TRANSFER

CROPPED_BELOW = 0.5  # the share of the machine's tiles under which the rest is left out


class Area(NamedTuple):
    """The first `columns` of the first `rows`, where the tiles are numbered `width` to a row.

    Of its `tiles`, the `working` ones compute or move data.
    """

    width: int
    columns: int
    rows: int
    tiles: Ints
    working: Ints


def area_of(profile: Profile) -> Area:
    machine, spans = profile.machine, profile.spans
    is_working = np.zeros(machine.tile_count, bool)
    is_working[spans["tile"][np.isin(spans["kind"], (COMPUTE, TRANSFER, SEND))]] = True
    working = np.flatnonzero(is_working) if is_working.any() else np.arange(machine.tile_count)
    needed = np.concatenate([working, profile.path["tile"], profile.links["tile"], [profile.tile_bytes.argmax()]])
    if machine.topology is None:
        count = int(needed.max()) + 1
        count = count if count < CROPPED_BELOW * machine.tile_count else machine.tile_count
        # An exchange has no geometry, so its tiles are wrapped into rows of a round length.
        width = min(count, 1 << math.ceil(math.log2(count) / 2))
        return Area(width, width, ceil_div(count, width), np.arange(count), working)
    width = machine.grid[0]
    columns, rows = int((needed % width).max()) + 1, int(needed.max()) // width + 1
    if columns * rows >= CROPPED_BELOW * machine.tile_count:
        columns, rows = machine.grid
    return Area(width, columns, rows, (np.arange(rows)[:, None] * width + np.arange(columns)).ravel(), working)
