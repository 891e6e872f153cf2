"""Judges single ops, each on the operands that the simulator had, so that a failure names its place."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32
from tilewright.base.formats import Format
from tilewright.check.measures import is_finite, norm
from tilewright.frontend.graph.ir import Node
from tilewright.ops.tolerance import Roundings, Trial

MEANINGLESS = 0.25  # a relative error at which a result says nothing


class OpByOp:
    """`lost` has the results that are within their tolerance only because it is as large as they are."""

    def __init__(self) -> None:
        self.worst = (0.0, "")
        self.failures: dict[str, str] = {}
        self.lost: dict[str, str] = {}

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
                with np.errstate(all="ignore"):
                    wrong = self._beyond(f"{what}, {part}", found, expected, allowed, F32.format)
                self._fail(f"{what}, {part}", wrong, found, expected)

    @np.errstate(all="ignore")
    def result(
        self, what: str, node: Node, operands: Sequence[Array], found: Array, expected: Array, roundings: Roundings
    ) -> None:
        op, dtype = node.record, node.result.dtype
        trial = Trial(operands, node.attrs, np.abs(expected), roundings)
        own = op.tolerance(trial) if op.tolerance and dtype.is_float else None
        if own is None:
            self.exact(what, found, expected)
            return
        floor = max(dtype.format.smallest, F32.format.smallest_normal)
        wrong = self._beyond(what, found, expected, own + (2 * dtype.format.unit * trial.size + floor), dtype.format)
        partials = (
            f"its partial sums in {roundings.dtype}",
            f"; keep them wide with --pin {roundings.name}.partials=f32",
        )
        if wrong.any() and op.reach and roundings.dtype.is_narrow:
            low, high = map(dtype.round, op.reach(trial, wrong))
            overflowed = wrong & ~np.isfinite(found) & ~(np.isfinite(low) & np.isfinite(high))
            self._fail(what, overflowed, found, expected, f", because {' overflowed'.join(partials)}")
            wrong &= ~((low <= found) & (found <= high))
        self._fail(what, wrong, found, expected)
        error = norm(np.asarray(found - expected))
        if not wrong.any() and error > MEANINGLESS * norm(expected) + 128 * floor * math.sqrt(found.size):
            cause = "".join(partials) if roundings.dtype.is_narrow else "its terms, which cancel"
            self.lost.setdefault(what, f"{what} is lost in the rounding of {cause}")

    def _beyond(self, what: str, found: Array, expected: Array, allowed: Array, format: Format) -> Array:
        """Where the error is more than is allowed."""
        # A result that rounds to infinity is only one step from the largest number.
        beyond = 2.0 ** math.ceil(math.log2(format.largest))
        allowed = np.minimum(allowed, beyond / 16)
        share = np.asarray(np.abs(found - expected) / allowed)
        wrong = np.asarray(~(share <= 1))
        if wrong.any():
            a, b = (np.clip(np.asarray(x)[wrong].astype(np.float64), -beyond, beyond) for x in (found, expected))
            again = np.abs(a - b) / np.broadcast_to(allowed, wrong.shape)[wrong]
            # Once a sum has overflowed, the order of its terms decides between infinity and NaN.
            again[(a == b) | (~(np.abs(a) < beyond) & ~(np.abs(b) < beyond) & np.isnan(a + b))] = 0
            share[wrong] = again
            wrong = np.asarray(~(share <= 1))
            share[wrong] = 0
        self.worst = max(self.worst, (float(share.max(initial=0)), what * bool(share.any())))
        return wrong

    def _fail(self, what: str, wrong: Array, found: Array, expected: Array, cause: str = "") -> None:
        if what not in self.failures and wrong.any():
            self.failures[what] = f"{what}: {described(wrong, found, expected)}{cause}"


def described(wrong: Array, found: Array, expected: Array) -> str:
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    digits = ".7g" if found.dtype.kind == "f" else "d"
    return (
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong; "
        f"at {list(at)} it is {found[at].item():{digits}}, and should be {expected[at].item():{digits}}"
    )


def _differ(found: Array, expected: Array) -> Array:
    return np.asarray((found != expected) & ((found == found) | (expected == expected)))
