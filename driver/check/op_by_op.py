"""Judges single ops, each on the operands that the simulator had, so that a failure names its place."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.block_floats import largest_nearby
from tilewright.base.dtypes import F32
from tilewright.base.formats import Format
from tilewright.check.measures import is_finite, norm
from tilewright.frontend.graph.ir import Node
from tilewright.ops.tolerance import Roundings, Specimen

MEANINGLESS = 0.25  # a relative error at which a result says nothing


class OpByOp:
    """`lost` has the results that are within their tolerance only because it is as large as they are.

    `overflowed` has the failures of results that are not finite where the reference's are.
    """

    def __init__(self) -> None:
        self.worst = (0.0, "")
        self.failures: dict[str, str] = {}
        self.lost: dict[str, str] = {}
        self.overflowed: list[str] = []

    def exact(self, what: str, found: Array, expected: Array) -> None:
        if not np.array_equal(found, expected):
            self._fail(what, _differ(found, expected), found, expected)

    def factors(self, what: str, node: Node, matrix: Array, factors: Sequence[Array]) -> None:
        assert node.record.residuals
        if not is_finite(matrix):
            return
        for part, found, expected, allowed in node.record.residuals(node.attrs, matrix.astype(np.float64), factors):
            if allowed is None:
                self.exact(f"{what}, {part}", found, expected)
            else:
                self._judge(f"{what}, {part}", _shares(found, expected, allowed, F32.format), found, expected)

    @np.errstate(all="ignore")
    def result(
        self, what: str, node: Node, operands: Sequence[Array], found: Array, expected: Array, roundings: Roundings
    ) -> None:
        op, dtype, is_narrow = node.record, node.result.dtype, roundings.dtype.is_narrow
        trial = Specimen(operands, node.attrs, np.abs(expected), dtype, roundings)
        own = op.tolerance(trial) if op.tolerance and dtype.is_float else None
        if own is None:
            self.exact(what, found, expected)
            return
        floor = max(dtype.format.smallest, F32.format.smallest_normal)
        if dtype.format.block:  # the largest of a block sets the step for all, and may cross a power of two
            own = own + 4 * dtype.format.unit * largest_nearby(dtype.format, trial.size + own)
        shares = _shares(found, expected, own + (2 * dtype.format.unit * trial.size + floor), dtype.format)
        partials = f"its {'scores or totals' if node.family == 'attention' else 'partial sums'} in {roundings.dtype}"
        mend = f"keep them wide with --pin {roundings.name}.partials={roundings.dtype.accumulator}"
        if is_narrow and (outside := np.asarray(~(shares <= 1))).any():
            overflowed = outside & ~np.isfinite(found)
            if op.reach:
                low, high = map(dtype.round, op.reach(trial, outside))
                overflowed &= ~(np.isfinite(low) & np.isfinite(high))
                shares[outside & (low <= found) & (found <= high)] = 1
            self._fail(what, overflowed, found, expected, f", because {partials} overflowed; {mend}")
        self._judge(what, shares, found, expected)
        least = 128 * floor * math.sqrt(found.size)  # what underflow may cost
        if what not in self.failures and norm(np.asarray(found - expected)) > MEANINGLESS * norm(expected) + least:
            cause = f"{partials}; {mend}" if is_narrow else "its terms, which cancel"
            self.lost.setdefault(what, f"{what} is lost in the rounding of {cause}")

    def _judge(self, what: str, shares: Array, found: Array, expected: Array) -> None:
        if not (largest := float(shares.max(initial=0))) <= 1:
            self._fail(what, np.asarray(~(shares <= 1)), found, expected)
            largest = float(np.nan_to_num(shares).max())
        if largest > self.worst[0]:
            self.worst = (largest, what)

    def _fail(self, what: str, wrong: Array, found: Array, expected: Array, cause: str = "") -> None:
        if what not in self.failures and wrong.any():
            self.failures[what] = f"{what}: {described(wrong, found, expected)}{cause}"
            if (wrong & ~np.isfinite(found) & np.isfinite(expected)).any():
                self.overflowed.append(self.failures[what])


def described(wrong: Array, found: Array, expected: Array) -> str:
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    digits = ".7g" if found.dtype.kind == "f" else "d"
    return (
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong; "
        f"at {list(at)} it is {found[at].item():{digits}}, and should be {expected[at].item():{digits}}"
    )


@np.errstate(all="ignore")
def _shares(found: Array, expected: Array, allowed: Array, format: Format) -> Array:
    """Each error over what is allowed; NaN where only one side is."""
    # A result that rounds to infinity is only one step from the largest number.
    beyond = 2.0 ** math.ceil(math.log2(format.largest))
    allowed = np.minimum(allowed, beyond / 16)
    shares = np.asarray(np.abs(found - expected) / allowed)
    if (odd := ~np.isfinite(shares)).any():
        a, b = (np.clip(np.asarray(x)[odd].astype(np.float64), -beyond, beyond) for x in (found, expected))
        again = np.abs(a - b) / np.broadcast_to(allowed, shares.shape)[odd]
        # Once a sum has overflowed, the order of its terms decides between infinity and NaN.
        again[(a == b) | (~(np.abs(a) < beyond) & ~(np.abs(b) < beyond) & np.isnan(a + b))] = 0
        shares[odd] = again
    return shares


def _differ(found: Array, expected: Array) -> Array:
    return np.asarray((found != expected) & ((found == found) | (expected == expected)))
