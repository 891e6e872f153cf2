"""The ops of the graph IR: one record each, with its family and its type rule."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import BOOL, F16, I32, DType, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.irregular_ops import IRREGULAR_OPS
from tilewright.frontend.graph.limits import MAX_ELEMENTS, MAX_RANK
from tilewright.frontend.graph.opdef import ANY, FLOATS, NUMBERS, UNPACKED, OpDef, Types, Use, common_dtype


def result_types(op: str, operands: Types, attrs: Mapping[str, Any], stated: TensorType | None) -> Types:
    """Apply an op's type rule. The errors have no span: the caller knows the place."""
    definition = OPS[op]
    use = Use(op, f"`{definition.symbol or op}`", operands, attrs, stated)
    if definition.arity not in (None, len(operands)):
        raise Error(f"{use.label} takes {definition.arity} operands, not {len(operands)}")
    for operand in operands:
        if operand.dtype.kind not in definition.kinds:
            raise _wrong_kind(use, operand.dtype, definition.kinds)
    results = definition.rule(use)
    for result in results:
        _check_size(result)
    return results


def _wrong_kind(use: Use, dtype: DType, kinds: tuple[str, ...]) -> Error:
    help = f"convert it with `cast(x, {kinds[0]})`"
    if dtype.kind == "f8":
        help = "f8 can only be cast, rearranged or multiplied with `@`; convert it with `cast(x, f16)`"
    elif use.op == "div" and dtype == I32:
        help = f"use `//`, or {help}"
    elif kinds == ("bool",):
        help = "put each comparison in parentheses, as in `(a < b) & (c < d)`"
    return Error(f"{use.label} needs {' or '.join(kinds)}, not {dtype}", help=help)


def _check_size(result: TensorType) -> None:
    if len(result.shape) > MAX_RANK:
        raise Error(f"{len(result.shape)} axes are over the limit of {MAX_RANK}", help="merge some axes")
    if any(length < 0 for length in result.shape):
        raise Error(f"{result} has a negative length", help="lengths must be 0 or more")
    if math.prod(max(length, 1) for length in result.shape) > MAX_ELEMENTS:
        raise Error(f"{result} is over the limit of {MAX_ELEMENTS:,} elements", help="use smaller dimensions")


def _broadcast_shapes(use: Use, shapes: Sequence[Shape]) -> Shape:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(lengths) - {1}
        if len(distinct) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            help = "counted from the last axis, lengths must be equal or 1; `reshape` can add an axis"
            raise Error(f"{use.label} cannot broadcast {listed}", help=help)
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


def _length(use: Use, axis: int) -> int:
    if not 0 <= axis < len(use.operands[0].shape):
        raise Error(f"{use.operands[0]} has no axis {axis}")
    return use.operands[0].shape[axis]


def _replaced(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _source(use: Use) -> Types:
    assert use.stated
    return (use.stated,)


def _arithmetic(use: Use) -> Types:
    dtype = common_dtype(use, use.operands)
    return (TensorType(dtype, _broadcast_shapes(use, [operand.shape for operand in use.operands])),)


def _comparison(use: Use) -> Types:
    return (TensorType(BOOL, _arithmetic(use)[0].shape),)


def _where(use: Use) -> Types:
    if use.operands[0].dtype != BOOL:
        message = f"the condition of `where` must be bool, not {use.operands[0].dtype}"
        raise Error(message, help="compare it, as in `x != 0`")
    dtype = common_dtype(use, use.operands[1:])
    return (TensorType(dtype, _broadcast_shapes(use, [operand.shape for operand in use.operands])),)


def _cast(use: Use) -> Types:
    return (TensorType(use.attrs["dtype"], use.operands[0].shape),)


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


def _concat(use: Use) -> Types:
    first, axis = use.operands[0], use.attrs["axis"]
    length = _length(use, axis)
    for other in use.operands[1:]:
        if len(other.shape) != len(first.shape) or _replaced(other.shape, axis, length) != first.shape:
            help = "all the other axes must have the same lengths"
            raise Error(f"cannot join {first} and {other} along axis {axis}", help=help)
    total = sum(operand.shape[axis] for operand in use.operands)
    return (TensorType(common_dtype(use, use.operands), _replaced(first.shape, axis, total)),)


def _slice(use: Use) -> Types:
    assert use.stated
    x, starts, steps, extents = use.operands[0], use.attrs["starts"], use.attrs["steps"], use.stated.shape
    if not len(x.shape) == len(starts) == len(steps) == len(extents):
        raise Error(f"a slice of {x} needs a start, a step and an extent for each axis")
    for length, start, step, extent in zip(x.shape, starts, steps, extents, strict=True):
        if step == 0 or (extent and not (0 <= start < length and 0 <= start + (extent - 1) * step < length)):
            raise Error(f"the slice reaches outside {x}")
    return (TensorType(x.dtype, extents),)


def _broadcast(use: Use) -> Types:
    x, shape = use.operands[0], use.attrs["shape"]
    if _broadcast_shapes(use, [x.shape, shape]) != shape:
        raise Error(f"cannot broadcast {x} to {list(shape)}", help="only axes of length 1 can grow")
    return (TensorType(x.dtype, shape),)


def _index(use: Use) -> Types:
    x, position = use.operands
    if not x.shape or position != TensorType(I32, ()):
        raise Error(f"cannot index {x} with {position}")
    return (TensorType(x.dtype, x.shape[1:]),)


def _reduced_shape(use: Use, axes: Sequence[int]) -> Shape:
    if not axes or list(axes) != sorted(set(axes)):
        raise Error(f"{use.label} cannot reduce the axes {list(axes)}", help="name each axis at most once")
    if 0 in [_length(use, axis) for axis in axes] and use.op not in ("sum", "mean"):
        message = f"{use.label} of an empty axis of {use.operands[0]} has no value"
        raise Error(message, help="give the axis at least one element")
    lengths = enumerate(use.operands[0].shape)
    return tuple(1 if axis in axes else n for axis, n in lengths if use.attrs["keepdims"] or axis not in axes)


def _reduction(use: Use) -> Types:
    return (TensorType(use.operands[0].dtype, _reduced_shape(use, use.attrs["axes"])),)


def _arg_extreme(use: Use) -> Types:
    _check_indexable(use)
    return (TensorType(I32, _reduced_shape(use, [use.attrs["axis"]])),)


def _check_indexable(use: Use) -> None:
    if _length(use, use.attrs["axis"]) > 2**31:
        raise Error(f"the indices into {use.operands[0]} do not fit i32", help="use a shorter axis")


def _softmax(use: Use) -> Types:
    _length(use, use.attrs["axis"])
    return use.operands


def _layernorm(use: Use) -> Types:
    x, scale, bias = use.operands
    if not x.shape or not scale.shape == bias.shape == x.shape[-1:]:
        help = "scale and bias must have one axis, as long as the last axis of x"
        raise Error(f"`layernorm` of {x} cannot use the scale {scale} and the bias {bias}", help=help)
    return (TensorType(common_dtype(use, use.operands), x.shape),)


def _matmul(use: Use) -> Types:
    a, b = use.operands
    dtype = F16 if a.dtype.kind == b.dtype.kind == "f8" else common_dtype(use, use.operands)
    if min(len(a.shape), len(b.shape)) < 2:
        raise Error(f"cannot multiply {a} by {b}", help="`@` needs vectors or matrices; use `*` for a scalar")
    if a.shape[-1] != b.shape[-2]:
        message = f"cannot multiply {a} by {b}: the inner lengths are {a.shape[-1]} and {b.shape[-2]}"
        raise Error(message, help="make them equal; `transpose` may be missing")
    batch = _broadcast_shapes(use, [a.shape[:-2], b.shape[:-2]])
    return (TensorType(dtype, (*batch, a.shape[-2], b.shape[-1])),)


def _topk(use: Use) -> Types:
    x, k, axis = use.operands[0], use.attrs["k"], use.attrs["axis"]
    _check_indexable(use)
    if not 0 <= k <= x.shape[axis]:
        raise Error(f"k={k} is out of range for axis {axis} of {x}", help=f"k must be 0 to {x.shape[axis]}")
    shape = _replaced(x.shape, axis, k)
    return TensorType(x.dtype, shape), TensorType(I32, shape)


def _sqdist(use: Use) -> Types:
    points, queries, *norms = use.operands
    if len(points.shape) != 2 or len(queries.shape) not in (1, 2) or queries.shape[-1] != points.shape[1]:
        help = "points must be [N, D], and queries [D] or [Q, D]"
        raise Error(f"`sqdist` cannot compare {points} with {queries}", help=help)
    if [norm.shape for norm in norms] != ([points.shape[:1]] if use.attrs["expand"] else []):
        raise Error("`norms` needs `expand=true` and one entry for each point", help="leave `norms` out")
    return (TensorType(common_dtype(use, use.operands), (*queries.shape[:-1], points.shape[0])),)


def _operators(kinds: tuple[str, ...], rule: Callable[[Use], Types], **symbols: str) -> dict[str, OpDef]:
    return {op: OpDef("elementwise", 2, kinds, rule, symbol) for op, symbol in symbols.items()}


_FLOAT_FUNCTIONS = ("gelu", "silu", "sigmoid", "tanh", "erf", "exp", "log", "sqrt", "rsqrt")

OPS: dict[str, OpDef] = {
    **dict.fromkeys(("input", "param", "constant"), OpDef("source", 0, ANY, _source)),
    **_operators(NUMBERS, _arithmetic, add="+", sub="-", mul="*", floordiv="//", mod="%"),
    **_operators(FLOATS, _arithmetic, div="/"),
    **_operators(NUMBERS, _comparison, lt="<", le="<=", gt=">", ge=">="),
    **_operators(UNPACKED, _comparison, eq="==", ne="!="),
    "and": OpDef("elementwise", 2, ("bool",), _arithmetic, "&"),
    "or": OpDef("elementwise", 2, ("bool",), _arithmetic, "|"),
    "not": OpDef("elementwise", 1, ("bool",), _arithmetic, "~"),
    "neg": OpDef("elementwise", 1, NUMBERS, _arithmetic, "-"),
    **dict.fromkeys(("abs", "relu"), OpDef("elementwise", 1, NUMBERS, _arithmetic)),
    **dict.fromkeys(("maximum", "minimum"), OpDef("elementwise", 2, NUMBERS, _arithmetic)),
    **dict.fromkeys(_FLOAT_FUNCTIONS, OpDef("elementwise", 1, FLOATS, _arithmetic)),
    "where": OpDef("elementwise", 3, UNPACKED, _where),
    "cast": OpDef("elementwise", 1, ANY, _cast),
    "reshape": OpDef("shape", 1, ANY, _reshape),
    "transpose": OpDef("shape", 1, ANY, _transpose),
    "concat": OpDef("shape", None, ANY, _concat),
    "slice": OpDef("shape", 1, ANY, _slice),
    "broadcast": OpDef("shape", 1, ANY, _broadcast),
    "index": OpDef("shape", 2, ANY, _index),
    **dict.fromkeys(("sum", "max", "min"), OpDef("reduction", 1, NUMBERS, _reduction)),
    "mean": OpDef("reduction", 1, FLOATS, _reduction),
    "softmax": OpDef("rowwise", 1, FLOATS, _softmax),
    "layernorm": OpDef("rowwise", 3, FLOATS, _layernorm),
    "matmul": OpDef("product", 2, (*NUMBERS, "f8"), _matmul, "@"),
    **dict.fromkeys(("argmin", "argmax"), OpDef("selection", 1, NUMBERS, _arg_extreme)),
    "topk": OpDef("selection", 1, NUMBERS, _topk),
    "sqdist": OpDef("selection", None, FLOATS, _sqdist),
    **IRREGULAR_OPS,
    "repeat": OpDef("control", None, ANY, lambda use: use.operands),
}
