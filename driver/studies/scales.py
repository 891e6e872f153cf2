"""FP8 scales that suit sample data."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32, MAX_SCALE, DType
from tilewright.frontend.data.binding import bind
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.frontend.graph.reference import apply, evaluate

SCALES_TRIED = 4  # from the lowest that clips nothing, downwards
MOST_KEPT = 1 << 15  # values of one tensor that the rounding error is measured on


class Proposal(NamedTuple):
    """For one f8 value. Errors are root mean squares, relative to the values; `clipped` is a share."""

    value: str
    line: int | None
    largest: float
    scale: int
    error: float
    clipped: float
    proposed: int
    proposed_error: float


def propose_scales(
    graph: Graph, data: Mapping[str, Array] | None, seed: int | None
) -> tuple[list[Proposal], list[str]]:
    """Runs the reference with no rounding to f8, so that one bad scale does not hide the others."""
    narrow = [node for node in graph.declared("input", "param") if node.result.dtype.format.scaled]
    widened = tuple(_as_f32(node) if node in narrow else node for node in graph.nodes)
    bound = bind(graph if data is None else replace(graph, nodes=widened), data, seed)
    seen: dict[Node, list[tuple[Array, int]]] = defaultdict(list)

    def step(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
        if node.record.converts and node.result.dtype.format.scaled:
            seen[node] += _thinned(operands[0])
            return (operands[0].astype(np.float32),)
        return apply(node, operands)

    for node in narrow:
        seen[node] += _thinned(bound.values[node.result.name])
    evaluate(graph, bound.values, step)
    notices = bound.notices + ["with no data the values are seeded, and these scales suit only those"] * (data is None)
    return [_proposal(node, batches) for node, batches in seen.items()], notices


def _as_f32(node: Node) -> Node:
    return replace(node, results=(Value(node.result.name, replace(node.result.type, dtype=F32)),))


def _thinned(array: Array) -> list[tuple[Array, int]]:
    """Sizes, with how many values each stands for. The large ones decide the clipping, so they are thinned apart."""
    sizes = np.abs(array[np.isfinite(array)], dtype=np.float32)
    largest = sizes.max(initial=0, keepdims=True)
    is_large = sizes > largest / 2**SCALES_TRIED
    groups = ((values, values.size // MOST_KEPT + 1) for values in (sizes[is_large], sizes[~is_large]))
    return [(largest, 0), *((values[::step].copy(), step) for values, step in groups)]


def _proposal(node: Node, batches: Sequence[tuple[Array, int]]) -> Proposal:
    values = np.concatenate([array for array, _ in batches]).astype(np.float64)
    weights = np.concatenate([np.full(len(array), weight) for array, weight in batches])
    largest, dtype = float(values.max()), node.result.dtype
    scale = dtype.scale

    def error(scale: int) -> float:
        lost = weights @ np.square(DType(dtype.kind, scale).round(values) - values)
        return math.sqrt(lost / (weights @ np.square(values))) if lost else 0.0

    roomy = math.ceil(math.log2(largest / dtype.format.largest)) if largest else scale
    roomy = min(max(roomy, SCALES_TRIED - MAX_SCALE), MAX_SCALE)
    tries = SCALES_TRIED if node.record.converts else 1  # a cast may clip, and data must fit its declaration
    errors = {tried: error(tried) for tried in range(roomy, roomy - tries, -1)}
    # Of scales that are about as good, the highest leaves the most room for other data.
    best = next(tried for tried, found in errors.items() if found <= 1.01 * min(errors.values()))
    clipped = float(weights @ (values > dtype.largest) / max(weights.sum(), 1))
    line = node.span.model_line if node.span else None
    return Proposal(node.result.name, line, largest, scale, error(scale), clipped, best, errors[best])
