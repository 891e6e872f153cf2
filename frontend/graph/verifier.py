"""Checks that a graph obeys the rules of the IR."""

from collections.abc import Iterable, Sequence

import numpy as np

from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error, InvalidProgram
from tilewright.frontend.graph.ir import Body, Graph, Node, Value
from tilewright.ops.catalogue import OPS, result_types


def verify(graph: Graph) -> None:
    verifier = _Verifier()
    verifier.check(graph.nodes)
    verifier.require(graph.outputs.values(), "an output")
    verifier.require(graph.state.values(), "the next run")
    if graph.state.keys() != {node.result for node in graph.declared("state")}:
        raise InvalidProgram("every state, and nothing else, needs a last binding")
    for state, last in graph.state.items():
        if last.type != state.type:
            raise InvalidProgram(f"the state `{state.name}` changes type")


def _types(values: Iterable[Value]) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)


class _Verifier:
    def __init__(self) -> None:
        self._names: set[str] = set()
        self._visible: set[Value] = set()
        self._loop_counts: dict[Value, int] = {}

    def require(self, values: Iterable[Value], reader: str) -> None:
        for value in values:
            if value not in self._visible:
                raise InvalidProgram(f"{reader} reads `{value.name}`, which is not defined there")

    def check(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op not in OPS or not node.results:
                raise InvalidProgram(f"a `{node.op}` node is of no known op, or has no result")
            label = f"`{node.result.name}` ({node.op})"
            self.require(node.operands, label)
            problem = _type_problem(node) or self._structure_problem(node)
            if problem:
                raise InvalidProgram(f"{label}: {problem}")
            if node.body:
                self._check_loop(node, node.body, label)
            self._define(node.results)

    def _define(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.name in self._names:
                raise InvalidProgram(f"the name `{value.name}` is defined twice")
            self._names.add(value.name)
            self._visible.add(value)

    def _structure_problem(self, node: Node) -> str | None:
        if (node.family == "loop") != (node.body is not None):
            return "loops, and only loops, have a body"
        if node.record.is_declared and self._loop_counts:
            return "it is declared inside a loop"
        if node.family == "index":
            x, index = node.operands
            if index not in self._loop_counts or self._loop_counts[index] > x.shape[0]:
                return "its position is not the index of a loop that stays within the first axis"
        if "literal" in node.record.traits:
            value = np.asarray(node.attrs["value"])
            if (value.shape, value.dtype) != (node.result.shape, node.result.dtype.real):
                return f"its value is not a {node.result.type}"
        return None

    def _check_loop(self, node: Node, body: Body, label: str) -> None:
        if body.count < 0 or body.index.type != TensorType(I32, ()):
            raise InvalidProgram(f"{label}: a loop needs a count of 0 or more, and an i32 scalar index")
        if not _types(node.operands) == _types(body.carried) == _types(body.yields):
            raise InvalidProgram(f"{label}: the carried values change type")
        self._define((body.index, *body.carried))
        self._loop_counts[body.index] = body.count
        self.check(body.nodes)
        self.require(body.yields, label)
        del self._loop_counts[body.index]
        self._visible -= {body.index, *body.carried, *(value for inner in body.nodes for value in inner.results)}


def _type_problem(node: Node) -> str | None:
    try:
        expected = result_types(node.op, _types(node.operands), node.attrs, node.result.type)
    except Error as error:
        return error.message
    except (LookupError, TypeError, ValueError) as problem:
        return f"its operands or attributes are malformed ({problem!r})"
    if expected != _types(node.results):
        return f"its results should be {', '.join(map(str, expected))}"
    return None
