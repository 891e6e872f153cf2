"""Ops that add along an axis: products, reductions, and the normalisation of rows.

Each lays the axis that it adds along last and contiguous, so that the order of the additions, and with
it every bit of the result, does not depend on how the other axes were shared among the tiles.
"""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Op, Outcome, Part, Stage

_REDUCERS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def _gemm(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
    """A third operand is a total to add to."""
    left, right, *total = args
    return Outcome((sum(total, np.matmul(left, right)),))


def _gemm_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    *batch, rows, _ = result.shape
    depth = args[0].columns
    traits = ("matvec",) * (stage.name == "matvec") + ("gemm",)
    return [Part(traits, {"G": math.prod(batch), "R": rows, "K": depth}, 2 * result.elements * depth)]


def _divided(total: Array, stage: Stage) -> Array:
    return total if stage["divisor"] == 1 else total / np.float32(stage["divisor"])


def _division(stage: Stage, result: Block) -> list[Part]:
    return [] if stage["divisor"] == 1 else [Part(("mul", "arithmetic"), {"R": 1, "W": result.elements})]


def _combine(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
    """Partial results, stacked on the first axis of each operand, in order."""
    first, *rest = (stack[:, index] for stack in args for index in range(stack.shape[1]))
    total = first.copy()
    for partial in rest:
        if stage["method"] == "pick":  # all but one are zero, and that one keeps its every bit
            total.view(np.uint8)[...] |= partial.copy().view(np.uint8)
        else:
            _REDUCERS[stage["method"]](total, partial, out=total)
    return Outcome((_divided(total, stage),))


def _combine_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    partials = sum(arg.shape[0] for arg in args)
    traits = ("combine_stream",) * stage["streamed"] + (stage["method"], "combine")
    return [Part(traits, {"P": partials}, (partials - 1) * result.elements), *_division(stage, result)]


def _last(array: Array, axes: Sequence[int]) -> Array:
    """`array` with these axes of each tile's shard joined into one, last and contiguous."""
    moved = np.moveaxis(array, [axis + 1 for axis in axes], range(-len(axes), 0))
    return np.ascontiguousarray(moved).reshape(*moved.shape[: moved.ndim - len(axes)], -1)


def _reduce(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
    rows = _last(args[0], stage["axes"])
    return Outcome((_divided(_REDUCERS[stage["by"]].reduce(rows, axis=-1, dtype=stage.dtypes[0].real), stage),))


def _reduce_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    sizes = {"R": result.elements, "W": args[0].elements // result.elements}
    return [Part(("reduce",), sizes, args[0].elements), *_division(stage, result)]


def _softmax(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
    rows = _last(args[0], [stage["axis"]])
    weights = np.exp(rows - rows.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return Outcome((np.moveaxis(weights, -1, stage["axis"] + 1),))


def _softmax_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    width = result.shape[stage["axis"]]
    sizes = {"R": result.elements // width, "W": width}
    return [Part(("softmax",), sizes, 4 * result.elements), Part(("mul", "arithmetic"), sizes, result.elements)]


def _layernorm(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
    rows, scale, bias = np.ascontiguousarray(args[0]), args[1], args[2]
    centred = rows - rows.mean(axis=-1, keepdims=True)
    variance = np.square(centred).mean(axis=-1, keepdims=True)
    return Outcome((centred * np.reciprocal(np.sqrt(variance + np.float32(stage["eps"]))) * scale + bias,))


def _layernorm_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    return [Part(("layernorm",), {}, 7 * result.elements)]


def _sqdist(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
    """Points [N, D] and queries [Q, D], and for the expanded form the points' norms [N], give [Q, N]."""
    points, queries, *norms = args
    distances = []
    for index in range(queries.shape[1]):
        query = queries[:, index, None]
        if norms:
            distances.append(norms[0] + np.square(query).sum(axis=-1) - 2 * (points * query).sum(axis=-1))
        else:
            distances.append(np.square(points - query).sum(axis=-1))
    return Outcome((np.stack(distances, axis=1),))


def _sqdist_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    points, queries, *norms = args
    sizes = {"Q": queries.rows, "R": points.rows, "W": points.columns, "block": points.panel or 1}
    flops = (2 if norms else 3) * queries.rows * points.elements
    return [Part(("sqdist_expanded",) if norms else ("sqdist",), sizes, flops)]


OPS = {
    "gemm": Op(_gemm, _gemm_parts),
    "combine": Op(_combine, _combine_parts),
    "reduce": Op(_reduce, _reduce_parts),
    "softmax": Op(_softmax, _softmax_parts),
    "layernorm": Op(_layernorm, _layernorm_parts),
    "sqdist": Op(_sqdist, _sqdist_parts),
}
