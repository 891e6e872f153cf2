"""Traces an operand back through shape ops to the inputs and params that it is made of."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.base.arrays import Array
from tilewright.frontend.graph.ir import Graph, Node, Value, walk
from tilewright.frontend.graph.reference import apply


@dataclass(frozen=True)
class Origin:
    value: Value
    steps: tuple[Node, ...]  # the shape ops on the way, in order
    leaves: tuple[Value, ...]  # what they start from: declared or computed values
    passes: dict[Value, int]  # of the loops whose index they read

    def arrays(self, read: Callable[[Value], Array]) -> Iterator[Array]:
        """The value in each pass of the loops, given its leaves."""
        known = {leaf: read(leaf) for leaf in self.leaves}
        for numbers in itertools.product(*map(range, self.passes.values())):
            known.update(zip(self.passes, map(np.asarray, numbers), strict=True))
            for node in self.steps:
                known[node.result] = apply(node, [known[operand] for operand in node.operands])[0]
            yield known[self.value]

    def positions(self, leaf: Value) -> Iterator[Array]:
        """For each entry, its flat position in `leaf`, or -1 if it comes from elsewhere."""
        own = np.arange(leaf.type.elements).reshape(leaf.shape)
        return self.arrays(lambda value: own if value is leaf else np.broadcast_to(-1, value.shape))


class Origins:
    def __init__(self, graph: Graph) -> None:
        nodes = list(walk(graph.nodes))
        self._order = {node: position for position, node in enumerate(nodes)}
        self._views = {node.result: node for node in nodes if node.record.rearranges}
        self._passes = {node.body.index: node.body.count for node in nodes if node.body}
        # What a loop carries is, in its first pass, the value that it was given.
        for node in nodes:
            for carried, initial in zip(node.body.carried, node.operands, strict=True) if node.body else ():
                view = Node("reshape", (initial,), (carried,), {"shape": carried.shape})
                self._views[carried], self._order[view] = view, self._order[node]

    def of(self, value: Value) -> Origin:
        steps, leaves, passes, pending = set[Node](), dict[Value, None](), dict[Value, int](), [value]
        while pending:
            current = pending.pop()
            if current in self._passes:
                passes[current] = self._passes[current]
            elif current not in self._views:
                leaves[current] = None
            elif self._views[current] not in steps:
                steps.add(self._views[current])
                pending += self._views[current].operands
        return Origin(value, tuple(sorted(steps, key=self._order.__getitem__)), tuple(leaves), passes)
