"""A selection along a very long row, as one in each part of the row, and then one among the parts' winners."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import I32, TensorType
from tilewright.frontend.graph.ir import Graph, Node, Value, walk
from tilewright.ops.catalogue import result_types

PARTS_IN_SRAM = 256  # a pass takes a page's height of parts, in two buffers, and needs room to work


def with_short_rows(graph: Graph, most_bytes: int) -> Graph:
    """Its results are the same, ties and NaN included."""

    def is_long(node: Node) -> bool:
        if node.family != "selection" or not node.operands[0].type.elements:
            return False
        x = node.operands[0]
        return bool(x.shape[node.attrs["axis"]] * x.dtype.size > most_bytes)

    def rewritten(nodes: Sequence[Node]) -> Iterator[Node]:
        for node in nodes:
            if node.body:
                yield replace(node, body=replace(node.body, nodes=tuple(rewritten(node.body.nodes))))
            else:
                yield from _in_two_levels(node, most_bytes) if is_long(node) else [node]

    return replace(graph, nodes=tuple(rewritten(graph.nodes))) if any(map(is_long, walk(graph.nodes))) else graph


def _in_two_levels(node: Node, most_bytes: int) -> list[Node]:
    (x,), axis, k, nodes = node.operands, node.attrs["axis"], node.attrs.get("k", 1), list[Node]()
    length, rank = x.shape[axis], len(x.shape)
    longest = min(math.isqrt(length * k), most_bytes // (x.dtype.size * PARTS_IN_SRAM), length - 1)
    parts = next((length // n for n in range(longest, k, -1) if length % n == 0), 0)
    if not parts:
        return [node]

    def emit(op: str, *operands: Value, stated: TensorType | None = None, **attrs: Any) -> tuple[Value, ...]:
        types = result_types(op, tuple(operand.type for operand in operands), attrs, stated)
        names = (f"{node.result.name}.by-parts.{len(nodes)}" + ".indices" * at for at in range(len(types)))
        nodes.append(Node(op, operands, tuple(map(Value, names, types)), attrs, node.span))
        return nodes[-1].results

    def reshaped(value: Value, *shape: int) -> Value:
        return emit("reshape", value, shape=shape)[0]

    def offset(indices: Value, by_row: Array) -> Value:
        starts = emit("constant", stated=TensorType(I32, (len(by_row), 1)), value=by_row.astype(np.int32)[:, None])
        return emit("add", indices, *starts)[0]

    others = tuple(other for other in range(rank) if other != axis)
    rows, choosing = x.type.elements // length, {"k": k, "axis": 1, "largest": node.index_map.monoid == "max"}
    last = emit("transpose", x, axes=(*others, axis))[0]
    winners, places = emit("topk", reshaped(last, rows * parts, length // parts), **choosing)
    places = offset(places, np.arange(rows * parts) % parts * (length // parts))
    best, ranks = emit("topk", reshaped(winners, rows, parts * k), **choosing)
    (indices,) = emit("gather", reshaped(places, rows * parts * k), offset(ranks, np.arange(rows) * parts * k))
    for made, result in zip((indices, best), reversed(node.results), strict=False):
        whole = reshaped(made, *(x.shape[other] for other in others), k)
        (back,) = emit("transpose", whole, axes=(*range(axis), rank - 1, *range(axis, rank - 1)))
        nodes.append(Node("reshape", (back,), (result,), {"shape": result.shape}, node.span))
    return nodes
