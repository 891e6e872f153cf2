"""What LU and QR do to every block in every pass. Blocks are `[tile, row, column]`."""

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined, jit

# Unsigned indices spare Numba the test for negative ones, which would keep it from using vectors.
_at = np.uint64


@jit
def eliminate(blocks: Array, pivot_rows: Array, multipliers: Array, below: Ints, right: Ints) -> None:
    for tile in range(len(blocks)):
        first = _at(max(right[tile], 0))
        for row in range(_at(max(below[tile], 0)), _at(blocks.shape[1])):
            multiplier = multipliers[tile, row]
            for column in range(first, _at(blocks.shape[2])):
                blocks[tile, row, column] -= multiplier * pivot_rows[tile, column]


@jit
def rotate(blocks: Array, above: Array, below: Array, made: Array, wave: Ints, pairs: Array, generates: bool) -> Array:
    """Rotation i joins the local rows i - 1 and i. The first and the last reach the neighbours' rows.

    `made` is `[tile, rotation, cosine or sine]`. If it `generates` them, it fills that in. The first is of the column
    before, and where that lies on the tiles to the left, `pairs` has its two entries.
    """
    count, width = blocks.shape[1], _at(blocks.shape[2])
    turned, lower, unused = np.empty_like(blocks), np.empty(width, np.float32), np.empty(width, np.float32)
    first = np.empty(width, np.float32)
    for tile in range(len(blocks)):
        top, column, has_above, has_below = wave[tile, 0], wave[tile, 1], wave[tile, 2], wave[tile, 3]
        if generates and column > 0:
            _givens(above[tile, column - 1], blocks[tile, 0, column - 1], made, tile, 0)
        elif generates:
            _givens(pairs[tile, 0], pairs[tile, 1], made, tile, 0)
        cosine, sine = made[tile, 0, 0], made[tile, 0, 1]
        for at in range(width):
            own = blocks[tile, 0, at]
            first[at] = cosine * own - sine * above[tile, at] if has_above > 0 else own
            lower[at] = below[tile, at] if has_below else np.float32(0)
        # From the bottom up. The lower row of each rotation was the upper of the one before, and is then final.
        for index in range(count, 0, -1):
            upper = blocks[tile, index - 1] if index > 1 else first
            final = turned[tile, index] if index < count else unused
            if generates:
                _givens(upper[column], lower[column], made, tile, index)
            cosine, sine = made[tile, index, 0], made[tile, index, 1]
            for at in range(width):
                high, low = upper[at], lower[at]
                final[at] = cosine * low - sine * high if index > top else low
                lower[at] = cosine * high + sine * low if index > top else high
        for at in range(width):
            turned[tile, 0, at] = lower[at]
    return turned


@inlined
def _givens(upper: np.float32, lower: np.float32, made: Array, tile: int, index: int) -> None:
    """The cosine and sine that clear `lower`, and leave `upper` at or above zero."""
    length = np.hypot(upper, lower)
    made[tile, index, 0] = upper / length if length != 0 else np.float32(1)
    made[tile, index, 1] = lower / length if length != 0 else np.float32(0)
