"""Checks the index-like operands of an op: indices, keys, offsets, columns, experts and slots."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node
from tilewright.ops.index_map import IndexRule


def validate(node: Node, operands: Sequence[Array | None]) -> None:
    """Refuses the first bad entry of an index-like operand. An operand that is None is not checked."""
    for position, rule in node.index_rules.items():
        if (array := operands[position]) is not None and array.size:
            _check(node, node.operands[position].name, rule, array.reshape(node.operands[position].shape))


def _check(node: Node, name: str, rule: IndexRule, array: Array) -> None:
    def refusal(wrong: Array, problem: str, help: str) -> Error:
        at = [int(coordinate) for coordinate in np.unravel_index(np.argmax(wrong), array.shape)]
        place = f"at position {at} of `{name}`" if at else f"in `{name}`"
        return Error(f"`{node.op}`: the {rule.noun} {array[tuple(at)]} {place} {problem}", node.span, help)

    if int(array.min()) < rule.low or int(array.max()) > rule.high:
        help = f"each {rule.noun} must be {rule.low} to {rule.high}"
        if rule.low > rule.high:
            help = "it points into an empty axis; give that axis at least one entry"
        raise refusal((array < rule.low) | (array > rule.high), "is out of range", help)
    if rule.is_offsets and (falls := np.diff(array, prepend=array[0]) < 0).any():
        problem = f"is below the {array[np.argmax(falls) - 1]} before it"
        raise refusal(falls, problem, "offsets must not decrease; an empty row repeats the offset before it")
