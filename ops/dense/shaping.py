"""Ops that rearrange elements, and compute nothing."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.record import Op, Parameter, Types, Use, any_format
from tilewright.ops.rules import broadcast_shapes, common_dtype, length_of, with_length
from tilewright.ops.views import Broadcast, Reshape, Slice, Transpose, with_rank


def _reshape(use: Use) -> Types:
    x, shape = use.operands[0], use.attrs["shape"]
    if math.prod(shape) != x.elements or min(shape, default=0) < 0:
        help = f"the lengths must multiply to {x.elements}; one of them may be -1"
        raise Error(f"cannot reshape {x} to {list(shape)}", help=help)
    return (TensorType(x.dtype, shape),)


def _transpose(use: Use) -> Types:
    x, axes = use.operands[0], use.attrs["axes"]
    if sorted(axes) != list(range(len(x.shape))):
        raise Error(f"{list(axes)} is not an order of the axes of {x}", help="name each axis once")
    return (TensorType(x.dtype, tuple(x.shape[axis] for axis in axes)),)


def _slice(use: Use) -> Types:
    x, starts, steps, extents = use.operands[0], use.attrs["starts"], use.attrs["steps"], use.result.shape
    if not len(x.shape) == len(starts) == len(steps) == len(extents):
        raise Error(f"a slice of {x} needs a start, a step and an extent for each axis")
    for length, start, step, extent in zip(x.shape, starts, steps, extents, strict=True):
        if step == 0 or (extent and not (0 <= start < length and 0 <= start + (extent - 1) * step < length)):
            raise Error(f"the slice reaches outside {x}")
    return (TensorType(x.dtype, extents),)


def _sliced(x: Array, starts: Sequence[int], steps: Sequence[int], type: TensorType) -> Array:
    onwards = tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    return x[onwards][tuple(map(slice, type.shape))]


def _broadcast(use: Use) -> Types:
    x, shape = use.operands[0], use.attrs["shape"]
    if broadcast_shapes(use, [x.shape, shape]) != shape:
        raise Error(f"cannot broadcast {x} to {list(shape)}", help="only axes of length 1 can grow")
    return (TensorType(x.dtype, shape),)


def _concat(use: Use) -> Types:
    first, axis = use.operands[0], use.attrs["axis"]
    length = length_of(use, axis)
    for other in use.operands[1:]:
        if len(other.shape) != len(first.shape) or with_length(other.shape, axis, length) != first.shape:
            help = "all the other axes must have the same lengths"
            raise Error(f"cannot join {first} and {other} along axis {axis}", help=help)
    total = sum(operand.shape[axis] for operand in use.operands)
    return (TensorType(common_dtype(use, use.operands), with_length(first.shape, axis, total)),)


def _index(use: Use) -> Types:
    x, position = use.operands
    if not x.shape or position != TensorType(I32, ()):
        raise Error(f"cannot index {x} with {position}")
    return (TensorType(x.dtype, x.shape[1:]),)


OPS = (
    Op(
        "reshape",
        "view",
        ("x",),
        any_format,
        _reshape,
        lambda x, shape: x.reshape(shape),
        parameters=(Parameter("shape", "integers"),),
        view=lambda use: (Reshape(use.result.shape),),
    ),
    Op(
        "transpose",
        "view",
        ("x",),
        any_format,
        _transpose,
        np.transpose,
        view=lambda use: (Transpose(tuple(use.attrs["axes"])),),
    ),
    Op(
        "slice",
        "view",
        ("x",),
        any_format,
        _slice,
        _sliced,
        traits=("states_type",),
        view=lambda use: (Slice(tuple(use.attrs["starts"]), tuple(use.attrs["steps"]), use.result.shape),),
    ),
    Op(
        "broadcast",
        "view",
        ("x",),
        any_format,
        _broadcast,
        np.broadcast_to,
        parameters=(Parameter("shape", "integers"),),
        view=lambda use: (with_rank(use.operands[0].shape, len(use.result.shape)), Broadcast(use.result.shape)),
    ),
    Op("concat", "concat", None, any_format, _concat, lambda *parts, axis: np.concatenate(parts, axis)),
    Op("index", "index", ("x", "position"), any_format, _index, lambda x, position: x[int(position), ...]),
)
