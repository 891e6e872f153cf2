"""Which values the index-like operands of an op may hold: indices, keys, offsets, columns, experts and slots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node


@dataclass(frozen=True)
class Rule:
    """Each entry lies in `low` to `high`, both included. Offsets also never decrease."""

    noun: str
    low: int
    high: int
    is_offsets: bool = False


def rules(node: Node) -> dict[int, Rule]:
    """By the operand's position."""
    shapes = [operand.shape for operand in node.operands]
    match node.op:
        case "gather" | "scatter":
            return {1: Rule("index", -shapes[0][0], shapes[0][0] - 1)}
        case "reduce_by_key":
            return {1: Rule("key", 0, node.attrs["num_keys"] - 1)}
        case "segment_sum":
            return {1: Rule("offset", 0, shapes[0][0], is_offsets=True)}
        case "csr_matvec":
            return {0: Rule("offset", 0, shapes[1][0], is_offsets=True), 1: Rule("column", 0, shapes[3][0] - 1)}
        case "dispatch":
            return {1: Rule("expert", 0, node.attrs["num_experts"] - 1)}
        case "combine":
            return {1: Rule("slot", -1, shapes[0][0] * shapes[0][1] - 1)}
    return {}


def index_operands(node: Node) -> tuple[int, ...]:
    return tuple(rules(node))


def validate(node: Node, operands: Sequence[Array | None]) -> None:
    """Refuses the first bad entry of an index-like operand. An operand that is None is not checked."""
    for position, rule in rules(node).items():
        if (array := operands[position]) is not None and array.size:
            _check(node, node.operands[position].name, rule, array.reshape(node.operands[position].shape))


def _check(node: Node, name: str, rule: Rule, array: Array) -> None:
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
