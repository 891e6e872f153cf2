"""Counts the elements that leave their type's range, where that first happens."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Array
from tilewright.check.measures import is_finite
from tilewright.frontend.graph.ir import Graph, Node, walk
from tilewright.frontend.graph.reference import apply, evaluate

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

    def unwritten(self, name: str) -> str:
        return f"{self.described(name)}, unlike in the model as written"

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


class NarrowedIntegers:
    """The integer arithmetic of an imported model that has 64 bits as written, or no value for a divisor of 0.

    No plan changes an integer, so the reference can tell what wraps. It evaluates only what leads to these nodes.
    """

    def __init__(self, graph: Graph) -> None:
        int32 = graph.original.int32 if graph.original else None
        self._nodes = {
            node
            for node in walk(graph.nodes)
            if int32 is not None and _may_wrap(node) and (node.result.name not in int32 or is_integer_division(node))
        }
        leading = (node for node in graph.nodes if not self._nodes.isdisjoint(walk([node])))
        self._graph = replace(graph, outputs={value.name: value for node in leading for value in node.results})

    def first_overflow(self, data: Mapping[str, Array]) -> str | None:
        overflows = Overflows()

        def step(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
            results = apply(node, operands)
            if node in self._nodes:
                overflows.note(node, operands, results[0])
            return results

        if self._nodes:
            evaluate(self._graph, data, step)
        return next(map(overflows.unwritten, overflows.counts), None)


def _may_wrap(node: Node) -> bool:
    if node.body or not node.operands or node.family in _WITHOUT_ARITHMETIC or "picks" in node.record.traits:
        return False
    return node.result.dtype.format.is_integer and (node.operands[0].dtype.is_float or not node.record.converts)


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
