"""Products on a multiplier that is narrower than its operands.

Each operand's significand is cut into a high and a low part, and any bits beyond those are lost. The phases multiply
high by high, then by the right operand's low part, then the left's low part by high, and last low by low.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.formats import Format

MOST = 4
_WORTH_LOOKING = 1 << 15  # elements


class Phases(NamedTuple):
    """`left` and `right` are the bits of the high and the low part, the leading one included."""

    count: int  # type: ignore[assignment]
    left: tuple[int, int]
    right: tuple[int, int]

    def needed(self, left: Format, right: Format) -> int:
        """The fewest that give what all four would."""
        return 1 + (right.mantissa >= self.right[0]) + 2 * (left.mantissa >= self.left[0])

    def loss(self, left: Format, right: Format) -> float:
        """The most that they take off a product of two such numbers, as a share of it."""
        kept = (
            sum(self.left) if self.count > 2 else self.left[0],
            sum(self.right) if self.count > 1 else self.right[0],
        )
        cut = sum(2.0 ** (1 - bits) for bits, own in zip(kept, (left, right), strict=True) if bits <= own.mantissa)
        return cut + 2.0 ** (2 - self.left[0] - self.right[0]) * (self.count == 3)

    def multiply(self, a: Array, b: Array) -> Array:
        """As a tile does, by masks. Phases that share a factor are one call of BLAS."""
        if self.count == 3:
            a_high, b_all = _cut(a, self.left[0]), _cut(b, sum(self.right))
            return np.asarray(a_high @ b_all + (_cut(a, sum(self.left)) - a_high) @ _cut(b, self.right[0]))
        left = _cut(a, sum(self.left) if self.count == MOST else self.left[0])
        return np.asarray(left @ _cut(b, sum(self.right) if self.count > 1 else self.right[0]))

    @np.errstate(all="ignore")
    def reference(self, a: Array, b: Array, times: Callable[[Array, Array], Array] = np.matmul) -> Array:
        (a_high, a_low), (b_high, b_low) = _parts(a, self.left), _parts(b, self.right)
        later = [(a_high, b_low), (a_low, b_high), (a_low, b_low)][: self.count - 1]
        terms = (times(left, right) for left, right in later if left.any() and right.any())
        return np.asarray(sum(terms, times(a_high, b_high)))


def _cut(x: Array, bits: int) -> Array:
    if bits >= 24:
        return x
    words, lost = x.view(np.int32), (1 << 24 - bits) - 1
    # A narrow type loses nothing, and looking is quicker than copying. Of any other, the first words tell.
    is_large = x.size > _WORTH_LOOKING and (x.flags.c_contiguous or x.swapaxes(-1, -2).flags.c_contiguous)
    if is_large and not any(np.bitwise_or.reduce(own, axis=None) & lost for own in (words.flat[:64], words)):
        return x
    return (words & ~lost).view(np.float32)


@np.errstate(all="ignore")
def _parts(x: Array, bits: tuple[int, int]) -> tuple[Array, Array]:
    """A subnormal number has the least exponent, and its leading zeros count as bits."""
    exponent = np.maximum(np.frexp(x)[1], np.finfo(np.float32).minexp + 1)
    high, both = (np.ldexp(np.trunc(np.ldexp(x, n - exponent)), exponent - n) for n in (bits[0], sum(bits)))
    return high, np.where(np.isfinite(x), both - high, 0)
