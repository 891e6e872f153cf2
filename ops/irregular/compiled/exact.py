"""Sums with no rounding, in the long accumulators of `coded_partials`."""

import math

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit
from tilewright.ops.irregular.compiled import DIGIT, STEPS_PER_TERM
from tilewright.ops.irregular.compiled.scattering import STEPS

_MASK = (1 << DIGIT) - 1


@jit
def _add(total: Ints, term: float, lowest: int) -> None:
    if not math.isfinite(term):
        total[-1] |= (0 if term < 0 else 1) | (0 if term > 0 else 1 << DIGIT)
    elif term != 0:
        digit = max(math.frexp(term)[1] - 24 - lowest, 0) // DIGIT
        total[digit] += int(math.ldexp(term, -lowest - digit * DIGIT))  # under 2**40, and whole
        while digit < len(total) - 2 and abs(total[digit]) >> 60:
            total[digit + 1] += total[digit] >> DIGIT
            total[digit] &= _MASK
            digit += 1


@jit
def _carry(total: Ints) -> None:
    """Only the highest digit keeps a sign."""
    for digit in range(len(total) - 2):
        total[digit + 1] += total[digit] >> DIGIT
        total[digit] &= _MASK


@jit
def _rounded(total: Ints, lowest: int) -> float:
    """Its first three digits, and a half for any others, which rounds to f32 as the whole would."""
    if total[-1]:
        above, below = total[-1] & _MASK, total[-1] >> DIGIT
        return math.nan if above and below else math.inf if above else -math.inf
    _carry(total)
    sign = -1 if total[-2] < 0 else 1
    for digit in range(len(total) - 1):
        total[digit] *= sign
    _carry(total)
    top = len(total) - 2
    while top > 2 and total[top] == 0:
        top -= 1
    leading = float((total[top] << 2 * DIGIT) + (total[top - 1] << DIGIT) + total[top - 2])
    for digit in range(top - 2):
        if total[digit]:
            leading += 0.5
            break
    return math.ldexp(sign * leading, lowest + (top - 2) * DIGIT)


@jit
def round_all(totals: Ints, lowest: int) -> Array:
    out = np.empty(len(totals), np.float32)
    for number in range(len(totals)):
        out[number] = _rounded(totals[number], lowest)
    return out


@jit
def add_groups(
    lowest: int,
    coded: Array,
    out: Array,
    rows: Array,
    bounds: Ints,
    to: Ints,
    source: Ints,
    weights: Array,
    work: Ints,
) -> None:
    """As in `scattering`, for entries sorted by their row. `out` starts as the base, which is one more term.

    The totals go into `coded`, by `[tile, row, column, word]`; or, if that has no tiles, they are rounded into `out`.
    """
    words = coded.shape[3]
    total = np.empty(words, np.int64)
    for tile in range(len(out)):
        last = bounds[tile]
        for row in range(out.shape[1]):
            first = last
            while last < bounds[tile + 1] and to[last] == row:
                last += 1
            for column in range(out.shape[2]):
                base = out[tile, row, column]
                if last == first and (base == 0 or not len(coded)):
                    out[tile, row, column] = base + 0 if base == base else math.nan
                    continue
                total[:] = 0
                _add(total, float(base), lowest)
                for entry in range(first, last):
                    _add(total, float(weights[entry] * rows[tile, source[entry], column]), lowest)
                work[tile, STEPS] += STEPS_PER_TERM * (last - first) + words
                if len(coded):
                    _carry(total)
                    for word in range(words):
                        coded[tile, row, column, word] = total[word]
                else:
                    out[tile, row, column] = _rounded(total, lowest)
