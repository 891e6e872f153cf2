"""A product that is cut along K, made a block of its columns at a time, so that the links carry one beside the next.

Each chip adds its term to the sum that it was handed, and passes that on towards the chip whose columns they are.
"""

from typing import Any

from tilewright.base.dtypes import I32, TensorType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.chips import Chips
from tilewright.mid.cost.links import relay_rounds
from tilewright.ops.catalogue import result_types


class RingSum:
    """Writes the `nodes` of one product. `places` are the params that number the chip so far ahead, by distance."""

    def __init__(self, product: Node, chips: Chips, places: dict[int, Value]) -> None:
        self._product, self._chips, self._places = product, chips, places
        self.nodes: list[Node] = []

    def write(self, by_rows: bool, beside: int) -> None:
        """`by_rows` are weights whose blocks of floats run down their columns. A term takes about `beside` cycles."""
        product, count, rounds = self._product, self._chips.count, relay_rounds(self._chips, "ring")
        (depth, columns), weights = product.operands[1].shape, product.operands[1]
        if by_rows:
            turned = self._add("turned", "transpose", weights, axes=(1, 0))
            blocks = self._add("blocks", "reshape", turned, shape=(count, columns // count, depth))
        else:
            parted = self._add("parted", "reshape", weights, shape=(depth, count, columns // count))
            blocks = self._add("blocks", "transpose", parted, axes=(1, 0, 2))
        arriving: dict[int, Value] = {}
        for hops, later_terms in zip(rounds, [*map(len, rounds[1:]), 1], strict=True):
            sums = {hop.distance: self._term(blocks, hop.distance, by_rows) for hop in hops}
            for distance, term in sums.items():
                if before := arriving.pop(distance + (1 if distance > 0 else -1), None):
                    sums[distance] = self._add(f"sum{distance % count}", "add", term, before)
            for distance, total in sums.items():
                attrs = {"chips": count, "by": 1 if distance > 0 else -1, "beside": beside * later_terms // len(hops)}
                attrs["is_first"] = distance == rounds[0][0].distance
                arriving[distance] = self._add(f"passed{distance % count}", "pass_on", total, **attrs)
        total = self._term(blocks, 0, by_rows)
        for number, before in enumerate(arriving.values()):
            total = self._add(f"total{number}", "add", total, before)
        if total.dtype != product.result.dtype:
            self._add("total", "cast", total, dtype=product.result.dtype)
        last = self.nodes.pop()
        self.nodes.append(Node(last.op, last.operands, product.results, last.attrs, last.span))

    def _term(self, blocks: Value, distance: int, by_rows: bool) -> Value:
        ahead = distance % self._chips.count
        place = self._places.setdefault(ahead, Value(f"chips.ahead{ahead}", TensorType(I32, ())))
        weights = self._add(f"block{ahead}", "gather", blocks, place)
        weights = self._add(f"weights{ahead}", "transpose", weights, axes=(1, 0)) if by_rows else weights
        return self._add(f"term{ahead}", self._product.op, self._product.operands[0], weights, **self._product.attrs)

    def _add(self, name: str, op: str, *operands: Value, **attrs: Any) -> Value:
        types = result_types(op, tuple(value.type for value in operands), attrs, None)
        result = Value(f"{self._product.result.name}.{name}", *types)
        self.nodes.append(Node(op, operands, (result,), attrs, self._product.span))
        return result
