"""A constant that is no value of the graph: some of a node's params, in the form that its plan wants them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.base.arrays import Array
from tilewright.frontend.graph.ir import Node, Value


@dataclass(frozen=True, eq=False)
class Converted(Value):
    """The host makes it from the node's first `operands`, as it loads it."""

    node: Node
    operands: int
    convert: Callable[[Sequence[Array]], Array]
