"""The passes of QR, on SRAM itself. Each function is the routine of its name, and says whether all it made is finite.

`at` has each tile's `Wave`, and `places` where its operands and then its results start in `memory`. A tile's rotations
are a cosine and a sine each. Rotation i joins its rows i - 1 and i, so the first and the last reach the neighbours'.
"""

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import WORD
from tilewright.base.finite import is_finite
from tilewright.base.instructions import move, weighted_difference, weighted_sum
from tilewright.base.jit import brief, inlined, jit

TOP, COLUMN, HAS_ABOVE, HAS_BELOW = range(4)

# Unsigned indices spare Numba the test for negative ones, which would keep it from using vectors.
_at = np.uint64


@jit
def qr_generate(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    """The first rotation is of the column before. Where that lies on the tiles to the left, they sent its entries."""
    stays_finite, carried = True, np.empty(width, np.float32)
    for tile in range(len(at)):
        block, above, column, made = places[tile, 0], places[tile, 1], at[tile, COLUMN], places[tile, -1]
        upper, lower = (above + column - 1, block + column - 1) if column else (places[tile, 3], places[tile, 4])
        if at[tile, HAS_ABOVE]:
            _givens(memory, made, memory[upper], memory[lower])
        else:
            memory[made], memory[made + 1] = 1, 0
        stays_finite &= _rotate(memory, places, at, tile, height, carried, True)
    return stays_finite


@jit
def qr_apply(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    stays_finite, carried = True, np.empty(width, np.float32)
    for tile in range(len(at)):
        stays_finite &= _rotate(memory, places, at, tile, height, carried, False)
    return stays_finite


@inlined
def _rotate(memory: Array, places: Ints, at: Ints, tile: int, height: int, carried: Array, generates: bool) -> bool:
    """From the bottom up. The lower row of each rotation is `carried` from the one before, and is then final."""
    block, above, below, width = places[tile, 0], places[tile, 1], places[tile, 2], len(carried)
    rotations, top = places[tile, -1 if generates else 3], at[tile, TOP]
    if at[tile, HAS_ABOVE]:
        cosine, sine = memory[rotations], memory[rotations + 1]
        weighted_difference(memory, block, cosine, memory, block, sine, memory, above, width)
    if at[tile, HAS_BELOW]:
        move(carried, 0, memory, below * WORD, width * WORD)
    else:
        carried[:] = 0
    for index in range(height, top, -1):
        upper, rotation = block + (index - 1) * width, rotations + 2 * index
        if generates:
            _givens(memory, rotation, memory[upper + at[tile, COLUMN]], carried[at[tile, COLUMN]])
        cosine, sine = memory[_at(rotation)], memory[_at(rotation + 1)]
        if index < height:
            weighted_difference(memory, upper + width, cosine, carried, 0, sine, memory, upper, width)
        weighted_sum(carried, 0, cosine, memory, upper, sine, carried, 0, width)
    move(memory, (block + top * width) * WORD, carried, 0, width * WORD)
    for index in range(1, top + 1 if generates else 0):  # the rows above the top are not turned
        memory[rotations + 2 * index], memory[rotations + 2 * index + 1] = 1, 0
    return is_finite(memory, block, height * width)


@inlined
def _givens(memory: Array, rotation: int, upper: np.float32, lower: np.float32) -> None:
    """The cosine and sine that clear `lower`, and leave `upper` at or above zero."""
    length = np.hypot(upper, lower)
    memory[rotation] = upper / length if length != 0 else np.float32(1)
    memory[rotation + 1] = lower / length if length != 0 else np.float32(0)


@brief
def qr_keep(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    count = 2 * height + 2
    for tile in range(len(at)):
        for index in range(count):
            memory[places[tile, 0] + at[tile, COLUMN] * count + index] = memory[places[tile, 1] + index]
    return True


@brief
def qr_recall(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    count = 2 * height + 2
    for tile in range(len(at)):
        for index in range(count):
            memory[places[tile, -1] + index] = memory[places[tile, 0] + at[tile, COLUMN] * count + index]
    return True


@jit
def qr_undo_within(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    """The inverses of the rotations among a tile's own rows, the last first."""
    stays_finite = True
    for tile in range(len(at)):
        block, rotations = places[tile, 0], places[tile, 1]
        for index in range(at[tile, TOP] + 1, height):
            cosine, sine, lower = (
                memory[rotations + 2 * index],
                memory[rotations + 2 * index + 1],
                block + index * width,
            )
            for column in range(width):
                high, low = memory[_at(lower - width + column)], memory[_at(lower + column)]
                memory[_at(lower - width + column)] = cosine * high - sine * low
                memory[_at(lower + column)] = sine * high + cosine * low
        stays_finite &= is_finite(memory, block, height * width)
    return stays_finite


@jit
def qr_undo_across(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    """This tile's halves of the inverses of the rotations with its neighbours."""
    stays_finite = True
    for tile in range(len(at)):
        block, above, below, rotations = places[tile, 0], places[tile, 1], places[tile, 2], places[tile, 3]
        cosine, sine, last = memory[rotations + 2 * height], memory[rotations + 2 * height + 1], (height - 1) * width
        for column in range(width):
            low = memory[_at(below + column)] if at[tile, HAS_BELOW] else np.float32(0)
            memory[_at(block + last + column)] = cosine * memory[_at(block + last + column)] - sine * low
        cosine, sine = memory[rotations], memory[rotations + 1]
        for column in range(width if at[tile, HAS_ABOVE] else 0):
            memory[_at(block + column)] = sine * memory[_at(above + column)] + cosine * memory[_at(block + column)]
        stays_finite &= is_finite(memory, block, width) and is_finite(memory, block + last, width)
    return stays_finite
