"""The passes of LU, on SRAM itself. Each function is the routine of its name, and says whether all it made is finite.

`at` has each tile's `Pivot`, and `places` where its operands and then its results start in `memory`.
"""

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.finite import is_finite
from tilewright.base.instructions import weighted_difference
from tilewright.base.jit import brief, inlined, jit

NUMBER, ORIGIN, STRIDE, BELOW, RIGHT = range(5)
SIZE, ROW = range(2)  # of a candidate for the pivot. Row numbers are exact in f32 below 2**24
_ONE = np.float32(1)

# Unsigned indices spare Numba the test for negative ones, which would keep it from using vectors.
_at = np.uint64


@brief
def lu_pivot_row(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    for tile in range(len(at)):
        row, taken = places[tile, 0] + (at[tile, BELOW] - 1) * width, places[tile, 1]
        for column in range(width):
            memory[taken + column] = memory[row + column]
    return True


@brief
def lu_divide(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    """With pivoting, which has the winner as a third operand, a zero pivot means a column of zeros, and that stays."""
    stays_finite, pivots = True, places.shape[1] > 4
    for tile in range(len(at)):
        column, multipliers = places[tile, 0] + at[tile, RIGHT] - 1, places[tile, -1]
        pivot = memory[places[tile, 1] + at[tile, RIGHT] - 1]
        if pivot == 0 and not pivots:
            raise ZeroDivisionError
        for row in range(height):
            if row >= at[tile, BELOW] and pivot != 0:
                memory[column + row * width] /= pivot
            memory[multipliers + row] = memory[column + row * width]
        stays_finite &= is_finite(memory, multipliers, height)
    return stays_finite


@jit
def lu_eliminate(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    stays_finite = True
    for tile in range(len(at)):
        block, pivot_row, multipliers = places[tile, 0], places[tile, 1], places[tile, 2]
        below, right = at[tile, BELOW], at[tile, RIGHT]
        for row in range(below, height):
            multiplier, line = memory[_at(multipliers + row)], block + row * width + right
            weighted_difference(memory, line, _ONE, memory, line, multiplier, memory, pivot_row + right, width - right)
        stays_finite &= is_finite(memory, block + below * width, (height - below) * width)
    return stays_finite


@brief
def lu_nominate(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    """Each tile's largest candidate, or its first NaN. One that has none gives a size of -1."""
    for tile in range(len(at)):
        column, best = places[tile, 0] + at[tile, RIGHT] - 1, places[tile, 1]
        largest, winner = np.float32(-1), at[tile, ORIGIN]
        for row in range(height):
            number, size = at[tile, ORIGIN] + row * at[tile, STRIDE], abs(memory[column + row * width])
            if number >= at[tile, NUMBER] and not (size <= largest or np.isnan(largest)):
                largest, winner = size, number
        memory[best + SIZE], memory[best + ROW] = largest, winner
    return True


@brief
def lu_better(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    for tile in range(len(at)):
        own, other, best = places[tile, 0], places[tile, 1], places[tile, 2]
        size, rival = memory[own + SIZE], memory[other + SIZE]
        wins = rival > size or (rival == size and memory[other + ROW] < memory[own + ROW]) or size < 0
        better = other if wins else own
        memory[best + SIZE], memory[best + ROW] = memory[better + SIZE], memory[better + ROW]
    return True


@jit
def lu_offer(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    """The two rows to be exchanged, each with its entry of the permutation; zeros where they are not here."""
    integers = memory.view(np.int32)
    for tile in range(len(at)):
        block, perm, winner, offered = places[tile, 0], places[tile, 1], places[tile, 2], places[tile, 3]
        for number in (int(memory[winner + ROW]), at[tile, NUMBER]):
            row = _local_row(at, tile, number, height)
            for column in range(width):
                memory[_at(offered + column)] = memory[_at(block + row * width + column)] if row >= 0 else 0
            memory[offered + width] = integers[perm + row] if row >= 0 else 0
            offered += width + 1
    return True


@jit
def lu_either(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    bits = memory.view(np.int32)
    for tile in range(len(at)):
        own, other, either = places[tile, 0], places[tile, 1], places[tile, 2]
        for index in range(2 * width + 2):
            bits[_at(either + index)] = bits[_at(own + index)] | bits[_at(other + index)]
    return True


@jit
def lu_swap(memory: Array, places: Ints, at: Ints, height: int, width: int) -> bool:
    integers = memory.view(np.int32)
    for tile in range(len(at)):
        block, perm, winner, pair = places[tile, 0], places[tile, 1], places[tile, 2], places[tile, 3]
        for number, offered in ((int(memory[winner + ROW]), pair + width + 1), (at[tile, NUMBER], pair)):
            row = _local_row(at, tile, number, height)
            if row >= 0:
                for column in range(width):
                    memory[block + row * width + column] = memory[offered + column]
                integers[perm + row] = memory[offered + width]
    return True


@inlined
def _local_row(at: Ints, tile: int, number: int, height: int) -> int:
    """Of a row of the matrix, or -1 if it lies on another tile."""
    row = (number - at[tile, ORIGIN]) // at[tile, STRIDE]
    return row if at[tile, ORIGIN] + row * at[tile, STRIDE] == number and 0 <= row < height else -1
