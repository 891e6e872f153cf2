"""sum, mean, max and min, and the routine that joins any op's partial results.

A routine lays the axis that it adds along last and contiguous, so that the order of the additions, and with
it every bit of the result, does not depend on how the other axes were shared among the tiles.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import TensorType
from tilewright.base.formats import Format
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexMap, Monoid, Projection
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Types, Use, floats, numbers
from tilewright.ops.rules import reduced_shape
from tilewright.ops.tolerance import Specimen, adding_in_pairs

_REDUCERS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def as_rows(array: Array, axes: Sequence[int]) -> Array:
    """`array` with these axes of each tile's shard joined into one, last and contiguous."""
    if list(axes) == [array.ndim - 2]:
        return np.ascontiguousarray(array)
    moved = np.moveaxis(array, [axis + 1 for axis in axes], range(-len(axes), 0))
    return np.ascontiguousarray(moved).reshape(*moved.shape[: moved.ndim - len(axes)], -1)


def _divided(total: Array, stage: Stage) -> Array:
    return total if stage["divisor"] == 1 else total / np.float32(stage["divisor"])


def _division(stage: Stage, result: Block) -> list[Part]:
    return [] if stage["divisor"] == 1 else [Part(("mul", "arithmetic"), {"R": 1, "W": result.elements})]


def _combine(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """Partial results, stacked on the first axis of each operand, in order."""
    first, *rest = (stack[:, index] for stack in args for index in range(stack.shape[1]))
    total, method = first.copy(), stage["method"]
    for partial in rest:
        if method == "pick":  # all but one are zero, and that one keeps its every bit
            total.view(np.uint8)[...] |= partial.copy().view(np.uint8)
        else:
            _REDUCERS[method](total, partial, out=total)
    return Computed((_divided(total, stage),))


def _combine_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    partials = sum(arg.shape[0] for arg in args)
    names = ("combine_stream",) * stage["streamed"] + (stage["method"], "combine")
    return [Part(names, {"P": partials}, (partials - 1) * result.elements), *_division(stage, result)]


def _reduce(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    rows = as_rows(args[0], stage["axes"])
    result = _divided(_REDUCERS[stage["by"]].reduce(rows, axis=-1, dtype=stage.dtypes[0].real), stage)
    if stage["divisor"] > 1:  # a mean of equal values is exact, or its rounding would pass for their deviation
        first = rows[..., 0]
        result = np.where((rows == first[..., None]).all(axis=-1) & (first != 0), first, result)
    return Computed((result,))


def _reduce_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    sizes = {"R": result.elements, "W": args[0].elements // result.elements}
    return [Part(("reduce",), sizes, args[0].elements), *_division(stage, result)]


def _sum(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else np.int32, keepdims=keepdims)


def mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return x.sum(axes, np.float64, keepdims=keepdims) / math.prod(x.shape[axis] for axis in axes)


def _reduction(
    name: str, accepts: Callable[[Format], bool], reference: Callable[..., Any], monoid: Monoid, averages: bool = False
) -> Op:
    def rule(use: Use) -> Types:
        return (TensorType(use.operands[0].dtype, reduced_shape(use, use.attrs["axes"], monoid == "sum")),)

    def index_map(use: Use) -> IndexMap:
        shape, axes = use.operands[0].shape, use.attrs["axes"]
        kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
        divisor = math.prod(shape[axis] for axis in axes) if averages else 1
        return IndexMap(shape, (Projection(0, (), tuple(range(len(shape)))),), kept, monoid=monoid, divisor=divisor)

    def tolerance(trial: Specimen) -> Array:
        terms = reference(np.abs(trial.operands[0]), **trial.attrs)
        length = trial.roundings.on_one_tile(trial.operands[0].size // max(trial.size.size, 1))
        return np.asarray(adding_in_pairs(length) * terms + trial.roundings.joining(terms, trial.size))

    return Op(
        name,
        "reduction",
        ("x",),
        accepts,
        rule,
        reference,
        index_map=index_map,
        routines={"reduce": Routine(_reduce, _reduce_parts), "combine": Routine(_combine, _combine_parts)},
        tolerance=tolerance if monoid == "sum" else None,
    )


OPS = (
    _reduction("sum", numbers, _sum, "sum"),
    _reduction("mean", floats, mean, "sum", averages=True),
    _reduction("max", numbers, lambda x, axes, keepdims: x.max(axes, keepdims=keepdims), "max"),
    _reduction("min", numbers, lambda x, axes, keepdims: x.min(axes, keepdims=keepdims), "min"),
)
