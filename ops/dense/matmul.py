"""The matrix product. Its space has the batch axes, the rows, the columns and K."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexMap, reshaped
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, Types, Use, floats
from tilewright.ops.rules import broadcast_shapes, common_dtype, wide
from tilewright.ops.tolerance import Specimen, adding
from tilewright.ops.views import with_rank


def _rule(use: Use) -> Types:
    a, b = use.operands
    # The scales of two operands of one format multiply, so they need not be equal.
    left, right = a.dtype.format, b.dtype.format
    is_narrower = right.packed_bits < left.packed_bits or (left.block and right.block)
    may_mix = left == right or (left.is_float and right.is_float and not left.scaled and is_narrower)
    reads = DType(left.name) if may_mix else common_dtype(use, use.operands)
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
    """A third operand is a total to add to. The others may be padded beyond it, and either may be `flipped`."""
    (left, right, *total), attrs = args, dict(stage.attrs)
    if flipped := attrs.get("flipped"):
        left, right = (x.swapaxes(-1, -2) if is_flipped else x for x, is_flipped in zip(args, flipped, strict=False))
    if total:
        left, right = left[..., : total[0].shape[-2], :], right[..., : total[0].shape[-1]]
    phases = attrs.get("phases")
    return Computed((sum(total, phases.multiply(left, right) if phases else np.matmul(left, right)),))


def _gemm_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    (*batch, rows, _), (left, right, *_), attrs = result.shape, args, dict(stage.attrs)
    depth = left.shape[-2] if attrs.get("flipped", [False])[0] else left.columns
    sizes: dict[str, Any] = {"G": math.prod(batch), "R": rows, "K": depth}
    sizes |= {"left_bits": left.dtype.format.packed_bits, "right_bits": right.dtype.format.packed_bits}
    if phases := attrs.get("phases"):
        sizes["phases"] = phases.count
    if subblock := attrs.get("subblock"):
        sizes["subblock_rows"], sizes["subblock_columns"] = subblock
    if attrs.get("reloads"):  # the total goes back into the registers, where otherwise the packer would add to it
        sizes["reloaded_bytes"] = args[2].dtype.size
    names = ("matvec",) * (stage.name == "matvec") + ("gemm",)
    widening = Part(("widen", "cast"), reads=right.dtype, makes=right._replace(dtype=left.dtype))
    return [widening] * (left.dtype.kind != right.dtype.kind) + [Part(names, sizes, 2 * result.elements * depth)]


def _descriptors(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """No transfer reads them: the call stands for the time that it takes to write them."""
    return Computed((np.zeros((len(arguments), 1), np.int32),))


def _descriptor_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    sizes = {name: stage[name] for name in ("transfers", "routes", "overlapped")}
    return [Part(("start_transfers",), sizes, reads=result.dtype)]


def _take_or_keep(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    own, received = args
    return Computed((np.where(arguments.reshape(-1, *(1,) * (own.ndim - 1)), received, own),))


def _swap_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    """A copy, unless the machine prices the setting up of a send and a receive, whose descriptors then swap."""
    return [Part(("start_transfers", "copy"), {"transfers": 2, "routes": 0, "overlapped": 0})]


_ROUTINES = {
    "gemm": Routine(_gemm, _gemm_parts),
    "start_transfers": Routine(_descriptors, _descriptor_parts),
    "take_or_keep": Routine(_take_or_keep, _swap_parts),
}


def _tolerance(trial: Specimen) -> Array:
    """Narrow partials get what they cost when the terms' signs are random. Other data is left to `_reach`."""
    (a, b), roundings = trial.operands, trial.roundings
    terms, depth = np.abs(a) @ np.abs(b), a.shape[-1]
    allowed = adding(roundings.on_one_tile(depth)) * terms
    if roundings.dtype.is_narrow:
        format, steps = roundings.dtype.format, 2 * math.sqrt(roundings.times + 3)
        allowed += steps * format.unit * (terms * (2 / math.sqrt(depth)) + trial.size) + format.smallest
    elif roundings.stages:
        # The reference adds all of K in f32, so it has an error of its own.
        allowed += roundings.joining(terms, trial.size) + adding(depth) * trial.size
    return np.asarray(allowed)


def _reach(trial: Specimen, wanted: Array) -> tuple[Array, Array]:
    """The Sum is played again, from the least and from the greatest value that each tile's partial can have."""
    wanted = wanted.reshape(-1, *wanted.shape[-2:])
    rows, columns = np.flatnonzero(wanted.any((0, 2))), np.flatnonzero(wanted.any((0, 1)))
    a, b = trial.operands[0][..., rows, :], trial.operands[1][..., columns]

    def partials() -> Iterator[Array]:
        for start, stop in pairwise(accumulate(trial.roundings.lengths[0], initial=0)):
            left, right = wide(a[..., start:stop]), wide(b[..., start:stop, :])
            exact, slack = left @ right, adding(stop - start) * (np.abs(left) @ np.abs(right))
            yield np.stack([exact - slack, exact + slack]).astype(np.float32)

    ends = np.zeros((2, *trial.size.shape), np.float32)
    ends[..., rows[:, None], columns] = trial.roundings.replayed(partials())
    return ends[0], ends[1]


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
        routines=_ROUTINES,
        tolerance=_tolerance,
        reach=_reach,
        in_phases=lambda phases, a, b, out=None: phases.reference(a, b),
    ),
)
