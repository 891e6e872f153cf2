"""What type rules and references are written with."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import F16, DType, TensorType
from tilewright.base.errors import Error
from tilewright.ops.record import Use, floats


def require(use: Use, holds: bool, shapes: str) -> None:
    if not holds:
        raise Error(f"{use.label} cannot take {', '.join(map(str, use.operands))}", help=f"it needs {shapes}")


def common_dtype(use: Use, operands: Sequence[TensorType]) -> DType:
    first = operands[0].dtype
    for other in (operand.dtype for operand in operands):
        if other != first:
            target = next((t for t in (first, other) if floats(t.format)), F16 if first.is_float else first)
            help = f"convert one of them, as in `cast(x, {F16 if F16 in (first, other) else target})`"
            raise Error(f"{use.label} mixes {first} and {other}", help=help)
    return first


def broadcast_shapes(use: Use, shapes: Sequence[Shape]) -> Shape:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(lengths) - {1}
        if len(distinct) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            help = "counted from the last axis, lengths must be equal or 1; `reshape` can add an axis"
            raise Error(f"{use.label} cannot broadcast {listed}", help=help)
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


def length_of(use: Use, axis: int) -> int:
    if not 0 <= axis < len(use.operands[0].shape):
        raise Error(f"{use.operands[0]} has no axis {axis}")
    return use.operands[0].shape[axis]


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def reduced_shape(use: Use, axes: Sequence[int], may_be_empty: bool = False) -> Shape:
    if not axes or list(axes) != sorted(set(axes)):
        raise Error(f"{use.label} cannot reduce the axes {list(axes)}", help="name each axis at most once")
    if 0 in [length_of(use, axis) for axis in axes] and not may_be_empty:
        message = f"{use.label} of an empty axis of {use.operands[0]} has no value"
        raise Error(message, help="give the axis at least one element")
    lengths = enumerate(use.operands[0].shape)
    return tuple(1 if axis in axes else n for axis, n in lengths if use.attrs["keepdims"] or axis not in axes)


def wide(x: Array) -> Array:
    """In 64 bits, as references compute."""
    return np.asarray(x, np.float64 if x.dtype.kind == "f" else np.int64)
