"""Gives an imported model's params other types: some by name, and as `W` the constant operands of its products."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.frontend.graph.naming import Names
from tilewright.frontend.graph.weights import product_weights
from tilewright.frontend.language.parser import parse
from tilewright.frontend.language.printer import print_graph
from tilewright.ops.catalogue import result_types

WEIGHTS = "W"


def with_types(graph: Graph, types: Mapping[str, str]) -> Graph:
    """A weight that only products read is stored in the type. Of any other, the host casts a copy for them."""
    named = {name: dtype for name, dtype in types.items() if name != WEIGHTS}
    if WEIGHTS not in types:
        return _parsed(graph, named)
    dtype = parse("type W = f32\nparam w: W\noutput w", types={WEIGHTS: types[WEIGHTS]}).outputs["w"].dtype
    graph = _parsed(graph, named) if named else graph
    graph = _Rewrite(graph, named).turned()
    stored = {param.name: str(dtype) for param in product_weights(graph) if param.name not in named}
    return _parsed(_Rewrite(graph, named).cast(dtype, stored), stored)


def _parsed(graph: Graph, types: Mapping[str, str]) -> Graph:
    return parse(print_graph(graph), graph.source.name, types=types)


class _Rewrite:
    def __init__(self, graph: Graph, named: Mapping[str, str]) -> None:
        self._graph = graph
        self._nodes: list[Node] = []
        self._names = Names()
        for name in {*graph.dims, *graph.outputs, *(value.name for node in graph.nodes for value in node.results)}:
            self._names.reserve(name)
        self._varying = self._reached({node.result.name for node in graph.declared("input", "state")})
        self._weights = self._reached({node.result.name for node in graph.declared("param")})
        self._weights -= self._varying | self._reached(set(named))

    def _reached(self, names: set[str]) -> set[Value]:
        found = set[Value]()
        for node in self._graph.nodes:
            if node.result.name in names or not found.isdisjoint(node.operands):
                found.update(node.results)
        return found

    def _multiplies(self, node: Node, position: int) -> bool:
        """Whether it is a product of an activation and, at this position, a weight."""
        if node.family != "product" or not node.result.dtype.is_float:
            return False
        return node.operands[position] in self._weights and node.operands[1 - position] in self._varying

    def _add(self, name: str, op: str, *operands: Value, **attrs: Any) -> Value:
        (type,) = result_types(op, tuple(value.type for value in operands), attrs, None)
        self._nodes.append(Node(op, operands, (Value(self._names.reserve(name), type),), attrs))
        return self._nodes[-1].result

    def turned(self) -> Graph:
        """Only a right operand may have a type of its own, so `w @ x` becomes the transpose of `xT @ wT`."""
        for node in self._graph.nodes:
            if self._multiplies(node, 0):
                w, x = (self._add(f"{value.name}.T", "transpose", value, axes=_turn(value)) for value in node.operands)
                product = self._add(f"{node.result.name}.T", node.op, x, w, **node.attrs)
                node = Node("transpose", (product,), node.results, {"axes": _turn(product)})
            self._nodes.append(node)
        return replace(self._graph, nodes=tuple(self._nodes))

    def cast(self, dtype: DType, stored: Mapping[str, str]) -> Graph:
        casts: dict[Value, Value] = {}
        retyped, products = self._reached(set(stored)), [n for n in self._graph.nodes if self._multiplies(n, 1)]
        if not products and not stored:
            raise Error(f"`{WEIGHTS}` is the type of the products' weights, and the model has none", help="drop it")
        for node in self._graph.nodes:
            if self._multiplies(node, 1):
                x, w = node.operands
                if dtype != x.dtype and not (dtype.is_float and dtype.format.packed_bits < x.dtype.format.packed_bits):
                    message = f"`{WEIGHTS}` cannot be {dtype}, since `{node.result.name}` multiplies {x.dtype} by it"
                    raise Error(message, help=f"give {x.dtype}, or a float of fewer bits")
                if w not in retyped and w.dtype != dtype:
                    casts[w] = casts.get(w) or self._add(f"{w.name}.{dtype.kind}", "cast", w, dtype=dtype)
                    node = replace(node, operands=(x, casts[w]))
            self._nodes.append(node)
        return replace(self._graph, nodes=tuple(self._nodes))


def _turn(value: Value) -> tuple[int, ...]:
    *stack, rows, columns = range(len(value.shape))
    return (*stack, columns, rows)
