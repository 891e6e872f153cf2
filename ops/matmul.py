"""The matrix product. Its space has the batch axes, the rows, the columns and K."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexMap, reshaped
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, Types, Use, floats
from tilewright.ops.rules import broadcast_shapes, common_dtype
from tilewright.ops.tolerance import Trial, adding
from tilewright.ops.views import with_rank


def _rule(use: Use) -> Types:
    a, b = use.operands
    # The scales of two operands of one format multiply, so they need not be equal.
    reads = DType(a.dtype.kind) if a.dtype.kind == b.dtype.kind else common_dtype(use, use.operands)
    dtype = use.attrs.get("out") or DType(reads.format.product or reads.kind)
    if "out" in use.attrs and not (reads.is_float and floats(dtype.format)):
        raise Error(f"a product of {reads} cannot give {dtype}", help="`out` is for floats; use `cast` for the rest")
    if min(len(a.shape), len(b.shape)) < 2:
        raise Error(f"cannot multiply {a} by {b}", help="`@` needs vectors or matrices; use `*` for a scalar")
    if a.shape[-1] != b.shape[-2]:
        message = f"cannot multiply {a} by {b}: the inner lengths are {a.shape[-1]} and {b.shape[-2]}"
        raise Error(message, help="make them equal; `transpose` may be missing")
    batch = broadcast_shapes(use, [a.shape[:-2], b.shape[:-2]])
    return (TensorType(dtype, (*batch, a.shape[-2], b.shape[-1])),)


def _index_map(use: Use) -> IndexMap:
    *batch, rows, columns = use.result.shape
    left, right = (with_rank(operand.shape, len(use.result.shape)).shape for operand in use.operands)
    if math.prod(right[:-2]) == 1:  # one matrix for the whole batch, which is then only more rows
        batch, rows = [], math.prod(batch) * rows
    extents, m = (*batch, rows, columns, left[-1]), len(batch)
    stacks = ([axis if shape[axis] == batch[axis] else None for axis in range(m)] for shape in (left, right))
    reads = (reshaped(0, extents, *next(stacks), m, m + 2), reshaped(1, extents, *next(stacks), m + 2, m + 1))
    return IndexMap(extents, reads, tuple(range(m + 2)))


def _gemm(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """A third operand is a total to add to."""
    left, right, *total = args
    return Computed((sum(total, np.matmul(left, right)),))


def _gemm_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    *batch, rows, _ = result.shape
    depth = args[0].columns
    names = ("matvec",) * (stage.name == "matvec") + ("gemm",)
    return [Part(names, {"G": math.prod(batch), "R": rows, "K": depth}, 2 * result.elements * depth)]


def _tolerance(trial: Trial) -> Array:
    (a, b), roundings = trial.operands, trial.roundings
    flushed = min(roundings.times, 1) * a.shape[-1] * roundings.dtype.format.smallest
    return np.asarray((roundings.error + adding(a.shape[-1])) * (np.abs(a) @ np.abs(b)) + flushed)


OPS = (
    Op(
        "matmul",
        "product",
        ("a", "b"),
        lambda format: format.is_number,
        _rule,
        lambda a, b, out=None: a @ b,
        parameters=(Parameter("out", "type", None),),
        symbol="@",
        index_map=_index_map,
        routines={"gemm": Routine(_gemm, _gemm_parts)},
        tolerance=_tolerance,
    ),
)
