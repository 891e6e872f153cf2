"""Products of one operand with several constant matrices, which may run as one wider product."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.base.dtypes import TensorType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.ops.views import Slice


class Siblings(NamedTuple):
    """`product` multiplies by `weights`, which joins the matrices. The first member's region decides."""

    members: tuple[Node, ...]
    weights: Node
    product: Node

    def columns(self, member: Node) -> Slice:
        """The part of the wide result that is this member's."""
        shape = member.result.shape
        start = sum(earlier.result.shape[-1] for earlier in self.members[: self.members.index(member)])
        return Slice((*(0 for _ in shape[1:]), start), (1,) * len(shape), shape)


def find_siblings(products: Iterable[tuple[Node, object]]) -> Iterator[Siblings]:
    """`products` come in the order of planning, each with its scope. One type means one FP8 scale."""
    families = defaultdict(list)
    for node, scope in products:
        left, right = node.operands
        families[scope, left, right.dtype, node.result.dtype].append(node)
    for members in families.values():
        if len(members) > 1:
            first, matrices = members[0], tuple(node.operands[1] for node in members)
            weights = Node("concat", matrices, (_side_by_side(matrices),), {"axis": 1}, first.span)
            wide = _side_by_side([node.result for node in members])
            yield Siblings(
                tuple(members), weights, replace(first, operands=(first.operands[0], weights.result), results=(wide,))
            )


def _side_by_side(values: Iterable[Value]) -> Value:
    first, *_ = values = list(values)
    shape = (*first.shape[:-1], sum(value.shape[-1] for value in values))
    return Value("+".join(value.name for value in values), TensorType(first.dtype, shape))
