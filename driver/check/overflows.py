"""Counts the elements that leave their type's range, where that first happens."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.check.measures import is_finite
from tilewright.frontend.graph.ir import Node

# The families that only make, move or pick values.
_WITHOUT_ARITHMETIC = ("constant", "view", "concat", "index", "update", "selection")


class Overflows:
    """`counts` and `nodes` go by the value's name, in the order of the run."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.nodes: dict[str, Node] = {}
        self.first_non_finite: Node | None = None  # of those whose own operands were finite

    def note(self, node: Node, operands: Sequence[Array], result: Array) -> None:
        if node.family in _WITHOUT_ARITHMETIC:
            return
        is_integer = node.result.dtype.format.is_integer
        self.add(node, _wrapped(node, operands) if is_integer else self._infinite(node, operands, result))

    def add(self, node: Node, count: int) -> None:
        if count:
            self.counts[node.result.name] += count
            self.nodes[node.result.name] = node

    def described(self, name: str) -> str:
        node, count = self.nodes[name], self.counts[name]
        dtype = node.result.dtype
        effect = "became infinite in" if dtype.is_float else "saturated in" if node.record.converts else "wrapped in"
        if is_integer_division(node):
            effect = "had a divisor of 0, or wrapped, in"
        return f"`{name}` ({node.op}): {count:,} {'value' if count == 1 else 'values'} {effect} {dtype}"

    def _infinite(self, node: Node, operands: Sequence[Array], result: Array) -> int:
        if is_finite(result):
            return 0
        if node.family == "elementwise":
            fresh = functools.reduce(np.logical_and, map(np.isfinite, operands), ~np.isfinite(result))
            count = np.count_nonzero(fresh & np.isinf(result))
        else:  # a sum that overflows both ways is NaN
            fresh = ~np.isfinite(result) & all(map(is_finite, operands))
            count = np.count_nonzero(fresh)
        if fresh.any():
            self.first_non_finite = self.first_non_finite or node
        return int(count)


def is_integer_division(node: Node) -> bool:
    return "divides" in node.record.traits and not node.result.dtype.is_float


def _wrapped(node: Node, operands: Sequence[Array]) -> int:
    """The op is computed again in float64, which is exact near the ends of i32, and never wraps."""
    op = node.record
    assert op.reference
    names = (*(op.operands or ()), *op.optional)
    unbounded = [
        x if name in op.selectors or position in node.index_rules else np.asarray(x, np.float64)
        for position, (name, x) in enumerate(zip(names, operands, strict=False))
    ]
    if "states_type" in op.traits or not unbounded:
        return 0
    with np.errstate(all="ignore"):
        exact = op.reference(*unbounded, **node.attrs)
    exact = exact[0] if isinstance(exact, tuple) else exact
    largest = node.result.dtype.largest
    return int(np.count_nonzero(~((exact > -largest - 2) & (exact < largest + 1))))
