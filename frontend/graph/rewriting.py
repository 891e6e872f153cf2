"""What rewrites of a graph share: making nodes, and putting them in the place of others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.base.arrays import Array
from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Span
from tilewright.frontend.graph.ir import Node, Value
from tilewright.ops.catalogue import result_types


class Emitter:
    """Appends type-checked nodes, which have one `span`. `name` gives each a name of its own."""

    def __init__(self, name: Callable[[], str], span: Span | None) -> None:
        self.name, self.span, self.nodes = name, span, list[Node]()

    def node(self, op: str, *operands: Value, stated: TensorType | None = None, **attrs: Any) -> Node:
        types, name = result_types(op, tuple(operand.type for operand in operands), attrs, stated), self.name()
        results = tuple(Value(name + ".indices" * at, type) for at, type in enumerate(types))
        self.nodes.append(Node(op, operands, results, attrs, self.span))
        return self.nodes[-1]

    def __call__(self, op: str, *operands: Value, **attrs: Any) -> Value:
        return self.node(op, *operands, **attrs).result

    def reshaped(self, value: Value, *shape: int) -> Value:
        return self("reshape", value, shape=shape)

    def constant(self, array: Array, dtype: DType) -> Value:
        return self("constant", stated=TensorType(dtype, array.shape), value=array.astype(dtype.real))


def substituted(nodes: Sequence[Node], new: Mapping[Value, Value]) -> tuple[Node, ...]:
    """A node that reads none of the replaced values stays the same object."""

    def of(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(new.get(value, value) for value in values)

    def rewired(node: Node) -> Node:
        if body := node.body:
            inner = substituted(body.nodes, new), of(body.yields)
            body = body if inner == (body.nodes, body.yields) else replace(body, nodes=inner[0], yields=inner[1])
        is_same = body is node.body and of(node.operands) == node.operands
        return node if is_same else replace(node, operands=of(node.operands), body=body)

    return tuple(map(rewired, nodes))
