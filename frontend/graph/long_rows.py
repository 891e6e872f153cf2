"""A selection along a very long row, as one in each part of the row, and then one among the parts' winners."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import I32
from tilewright.frontend.graph.ir import Graph, Node, Value, walk
from tilewright.frontend.graph.rewriting import Emitter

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
    (x,), axis, k = node.operands, node.attrs["axis"], node.attrs.get("k", 1)
    length, rank = x.shape[axis], len(x.shape)
    longest = min(math.isqrt(length * k), most_bytes // (x.dtype.size * PARTS_IN_SRAM), length - 1)
    parts = next((length // n for n in range(longest, k, -1) if length % n == 0), 0)
    if not parts:
        return [node]
    emit: Emitter = Emitter(lambda: f"{node.result.name}.by-parts.{len(emit.nodes)}", node.span)
    last = emit("transpose", x, axes=(*(other for other in range(rank) if other != axis), axis))
    by_part = emit.reshaped(last, x.type.elements // length * parts, length // parts)
    winners, places = emit.node("topk", by_part, **choosing(node)).results
    for made, result in zip(among_winners(emit, node, winners, places, parts), node.results, strict=True):
        emit.nodes.append(Node("reshape", (made,), (result,), {"shape": result.shape}, node.span))
    return emit.nodes


def choosing(node: Node) -> dict[str, Any]:
    """The attributes of a `topk` along the rows of a matrix that picks as this selection does."""
    return {"k": node.attrs.get("k", 1), "axis": 1, "largest": node.index_map.monoid == "max"}


def among_winners(emit: Emitter, node: Node, winners: Value, places: Value, parts: int) -> list[Value]:
    """A selection's results, from the `winners` of equal `parts` of each row, and their `places` within those."""
    (x,), axis, k = node.operands, node.attrs["axis"], node.attrs.get("k", 1)
    length, rank = x.shape[axis], len(x.shape)
    rows = x.type.elements // length

    def offset(indices: Value, by_row: Array) -> Value:
        return emit("add", indices, emit.constant(by_row[:, None], I32))

    places = places if places.shape == (rows * parts, k) else emit.reshaped(places, rows * parts, k)
    places = offset(places, np.arange(rows * parts) % parts * (length // parts))
    best, ranks = emit.node("topk", emit.reshaped(winners, rows, parts * k), **choosing(node)).results
    indices = emit("gather", emit.reshaped(places, rows * parts * k), offset(ranks, np.arange(rows) * parts * k))
    results = list[Value]()
    for made, result in zip((indices, best), reversed(node.results), strict=False):
        whole = emit.reshaped(made, *x.shape[:axis], *x.shape[axis + 1 :], k)
        back = emit("transpose", whole, axes=(*range(axis), rank - 1, *range(axis, rank - 1)))
        results.insert(0, emit.reshaped(back, *result.shape))
    return results
