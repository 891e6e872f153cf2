"""Products on a multiplier that is narrower than its operands.

Each operand's significand is cut into a high and a low part, and any bits beyond those are lost. The phases multiply
high by high, then by the right operand's low part, then the left's low part by high, and last low by low.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.formats import Format

MOST = 4
F32_BITS = 24


class Phases(NamedTuple):
    """`left` and `right` are the bits of the high and the low part, the leading one included.

    `held` are the bits that the two operands have. One that has no more than are kept is not copied to be cut.
    """

    count: int  # type: ignore[assignment]
    left: tuple[int, int]
    right: tuple[int, int]
    held: tuple[int, int] = (F32_BITS, F32_BITS)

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
        left, right = partial(_cut, a, self.held[0]), partial(_cut, b, self.held[1])
        if self.count == 3:
            high = left(self.left[0])
            return np.asarray(high @ right(sum(self.right)) + (left(sum(self.left)) - high) @ right(self.right[0]))
        kept = left(sum(self.left) if self.count == MOST else self.left[0])
        return np.asarray(kept @ right(sum(self.right) if self.count > 1 else self.right[0]))

    @np.errstate(all="ignore")
    def reference(self, a: Array, b: Array, times: Callable[[Array, Array], Array] = np.matmul) -> Array:
        (a_high, a_low), (b_high, b_low) = _parts(a, self.left), _parts(b, self.right)
        later = [(a_high, b_low), (a_low, b_high), (a_low, b_low)][: self.count - 1]
        terms = (times(left, right) for left, right in later if left.any() and right.any())
        return np.asarray(sum(terms, times(a_high, b_high)))


def _cut(x: Array, held: int, kept: int) -> Array:
    return x if held <= kept else (x.view(np.int32) & -1 << F32_BITS - kept).view(np.float32)


@np.errstate(all="ignore")
def _parts(x: Array, bits: tuple[int, int]) -> tuple[Array, Array]:
    """A subnormal number has the least exponent, and its leading zeros count as bits."""
    exponent = np.maximum(np.frexp(x)[1], np.finfo(np.float32).minexp + 1)
    high, both = (np.ldexp(np.trunc(np.ldexp(x, n - exponent)), exponent - n) for n in (bits[0], sum(bits)))
    return high, np.where(np.isfinite(x), both - high, 0)
