"""What a search for idioms asks of a graph, and how it turns a match into an `Idiom`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Graph, Idiom, Node, Value, walk
from tilewright.frontend.graph.naming import Names
from tilewright.frontend.graph.reference import evaluate
from tilewright.ops.catalogue import result_types

MOST_ELEMENTS = 2**26  # of a constant that is evaluated
_CHEAP = ("constant", "view", "concat", "elementwise", "rowwise")


class Matcher:
    def __init__(self, graph: Graph) -> None:
        self._source = graph.source
        self._order = {node: position for position, node in enumerate(walk(graph.nodes))}
        self.maker = {value: node for node in self._order for value in node.results}
        # The host and the next run read as None, and a loop reads what its body yields.
        self._readers: dict[Value, set[Node | None]] = defaultdict(set)
        self.varying: set[Value] = set()  # what depends on more than params
        # For what depends on no param either, a number that equal expressions share.
        self.constants: dict[Value, int] = {}
        self.names = Names()
        self._loop_of: dict[Node, Node] = {}
        self._expressions: dict[Hashable, int] = {}
        self._numbers: dict[int, float | None] = {}
        for value in (*graph.outputs.values(), *graph.state.values()):
            self._readers[value].add(None)
        for node in self._order:
            self._note(node)

    def _note(self, node: Node) -> None:
        body = node.body
        for value in node.operands + (body.yields if body else ()):
            self._readers[value].add(node)
        for value in node.results + ((body.index, *body.carried) if body else ()):
            self.names.reserve(value.name)
        if body:
            self._loop_of |= dict.fromkeys(body.nodes, node)
            self.varying.update(body.carried)
        if body or node.family in ("input", "state") or not self.varying.isdisjoint(node.operands):
            self.varying.update(node.results)
        elif node.family in _CHEAP and all(operand in self.constants for operand in node.operands):
            attrs = node.attrs["value"].tobytes() if "literal" in node.record.traits else repr(node.attrs)
            expression = node.op, attrs, node.result.type, tuple(self.constants[each] for each in node.operands)
            self.constants[node.result] = self._expressions.setdefault(expression, len(self._expressions))

    def operands(self, value: Value, op: str) -> tuple[Value, ...]:
        """Empty unless `op` made the value."""
        node = self.maker.get(value)
        return node.operands if node and node.op == op else ()

    def either_order(self, value: Value, op: str) -> Iterator[tuple[Value, Value]]:
        if operands := self.operands(value, op):
            yield from ((operands[0], operands[1]), (operands[1], operands[0]))

    def choices(self, value: Value) -> Iterator[tuple[Value, bool, Value, Value]]:
        """Both ways to read a `where`: its condition, one truth, what it gives for that one, and what for the other."""
        if operands := self.operands(value, "where"):
            condition, a, b = operands
            yield from ((condition, True, a, b), (condition, False, b, a))

    def reshaped_from(self, value: Value) -> Value | None:
        """The operand of a view that keeps the elements and their order, as `x[:, None]` and its full slice do."""
        node = self.maker.get(value)
        if node is None or node.family != "view" or node.operands[0].type.elements != value.type.elements:
            return None
        reorders = node.op == "transpose" or min(node.attrs.get("steps", ()), default=1) < 0
        return None if reorders else node.operands[0]

    def before_reshapes(self, value: Value) -> Value:
        while earlier := self.reshaped_from(value):
            value = earlier
        return value

    def before_broadcasts(self, value: Value) -> Value:
        while operands := self.operands(value, "broadcast"):
            value = operands[0]
        return value

    def number(self, value: Value) -> float | None:
        """The one number that a constant is made of."""
        value = self.before_broadcasts(value)
        if value not in self.constants or value.type.elements != 1:
            return None
        if (key := self.constants[value]) not in self._numbers:
            array = self.array(value)
            self._numbers[key] = None if array is None else float(array.item())
        return self._numbers[key]

    def array(self, constant: Value) -> Array | None:
        """Nothing if it is too large, or in error."""
        nodes = self._leading_to(constant, lambda value: True)
        if any(node.result.type.elements > MOST_ELEMENTS for node in nodes):
            return None
        try:
            return np.asarray(evaluate(Graph(nodes, {"": constant}, self._source), {})[""])
        except Error:
            return None

    def members(self, last: Value, entries: Collection[Value]) -> tuple[Node, ...] | None:
        """The nodes from `entries` to `last`, if they lie in one scope, and nothing else reads what passes in them."""
        nodes = self._leading_to(last, lambda value: value in self.varying and value not in entries)
        inside = set(nodes)
        is_closed = all(self._readers[node.result] <= inside for node in nodes[:-1])
        return nodes if is_closed and all(self._share_scope(node, nodes[-1]) for node in nodes) else None

    def only_reader(self, value: Value) -> Node | None:
        """If one node reads the value, and lies in its scope."""
        reader, *others = self._readers[value] or [None]
        return reader if reader and not others and self._share_scope(reader, self.maker[value]) else None

    def _share_scope(self, node: Node, other: Node) -> bool:
        return self._loop_of.get(node) is self._loop_of.get(other)

    def _leading_to(self, last: Value, follows: Callable[[Value], bool]) -> tuple[Node, ...]:
        found, pending = set[Node](), [last]
        while pending:
            if (node := self.maker[pending.pop()]) not in found:
                found.add(node)
                pending += filter(follows, node.operands)
        return tuple(sorted(found, key=self._order.__getitem__))


class Replacement:
    """The new nodes of an idiom that ends in `last`."""

    def __init__(self, search: Matcher, last: Value) -> None:
        self._search, self._last = search, last
        self._span = search.maker[last].span
        self._views: list[Node] = []

    def value(self, op: str, *operands: Value, stated: TensorType | None = None, **attrs: Any) -> Value:
        (type,) = result_types(op, tuple(operand.type for operand in operands), attrs, stated)
        result = Value(self._search.names.reserve(f"{self._last.name}.operand"), type)
        self._views.append(Node(op, operands, (result,), attrs, self._span))
        return result

    def literal(self, number: float, dtype: DType) -> Value:
        rounded = np.asarray(dtype.round(np.asarray(number, np.float64)))
        return self.value("constant", stated=TensorType(dtype, ()), value=rounded)

    def reshaped(self, x: Value, shape: Shape) -> Value:
        while x.shape != shape and (earlier := self._search.reshaped_from(x)):
            x = earlier
        return x if x.shape == shape else self.value("reshape", x, shape=shape)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.value("broadcast", x, shape=shape)

    def transposed(self, x: Value, axes: Sequence[int]) -> Value:
        return x if list(axes) == sorted(axes) else self.value("transpose", x, axes=tuple(axes))

    def idiom(self, members: tuple[Node, ...], op: str, *operands: Value, **attrs: Any) -> Idiom | None:
        """Nothing if the op refuses these operands, or gives another type."""
        try:
            types = result_types(op, tuple(operand.type for operand in operands), attrs, None)
        except Error:
            return None
        read = {*operands, *(operand for view in self._views for operand in view.operands)}
        if types != (self._last.type,) or any(member.result in read for member in members):
            return None
        return Idiom(members, Node(op, operands, (self._last,), attrs, self._span), tuple(self._views))
