"""Lowers ONNX's reductions and selections."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from tilewright.base.arrays import ceil_div
from tilewright.base.dtypes import BOOL, F32, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.elementwise import divide
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.powers import integer_root
from tilewright.frontend.onnx.site import Lowering, NodeSite, checked_axis, unsupported

_LONGEST_SCAN = 1024  # elements; a row of these fits the smallest tile with room to spare


def _kept_shape(x: Value, axes: Sequence[int], keepdims: bool) -> list[int]:
    return [1 if axis in axes else length for axis, length in enumerate(x.shape) if keepdims or axis not in axes]


def product_along(emit: Emitter, x: Value, axis: int) -> Value:
    """By neighbours, since the language has no such reduction. The axis is kept.

    So each partial product is that of one stretch, and stays in range much as the running product does.
    """
    if not x.shape[axis]:
        return emit.full(1, x.dtype, _kept_shape(x, [axis], keepdims=True))
    while (length := x.shape[axis]) > 1:
        paired = length - length % 2
        picks = range(0, paired, 2), range(1, paired, 2), range(paired, length)
        first, second, odd = (emit.slice(x, {axis: positions}) for positions in picks)
        x = emit.concat([emit("mul", first, second), odd], axis)
    return x


def extreme(op: str, emit: Emitter, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if any(x.shape[axis] == 0 for axis in axes):
        if x.dtype == I32:
            raise unsupported("the extreme of no integers")
        identity = op == "min" if x.dtype == BOOL else math.inf if op == "min" else -math.inf
        return emit.full(identity, x.dtype, _kept_shape(x, axes, keepdims))
    return emit.cast(emit.reduce(op, emit.cast(x, I32) if x.dtype == BOOL else x, axes, keepdims), x.dtype)


def _log_sum_exp(emit: Emitter, x: Value, axes: Sequence[int]) -> Value:
    top = extreme("max", emit, x, axes, keepdims=True)
    shift = emit("where", emit("lt", emit("abs", top), math.inf), top, 0)
    return emit("add", emit("log", emit.reduce("sum", emit("exp", emit("sub", x, shift)), axes)), shift)


def _reduce(kind: str, emit: Emitter, site: NodeSite) -> Value:
    x, keepdims = site[0], bool(site.attribute("keepdims", 1))
    default = () if site.attribute("noop_with_empty_axes", 0) else range(len(x.shape))
    axes = sorted({checked_axis(axis, len(x.shape)) for axis in site.integers(1, "axes") or default})
    total = partial(emit.reduce, "sum", axes=axes, keepdims=keepdims)
    wide = emit.cast(x, F32)  # for sums that would overflow f16 long before their root or logarithm does
    match kind:
        case "Max" | "Min":
            return extreme(kind.lower(), emit, x, axes, keepdims)
        case "Mean" if x.dtype.is_float:
            return emit.reduce("mean", x, axes, keepdims)
        case "Mean":
            return divide(emit, total(x), emit.full(math.prod(x.shape[axis] for axis in axes), I32))
        case "L1":
            return total(emit("abs", x))
        case "L2" if not x.dtype.is_float:
            return integer_root(emit, total(emit("mul", x, x)))
        case "L2":
            return emit.cast(emit("sqrt", total(emit("mul", wide, wide))), x.dtype)
        case "SumSquare":
            return emit.cast(total(emit("mul", emit.widened(x), emit.widened(x))), x.dtype)
        case "LogSum":
            return emit.cast(emit("log", total(wide)), x.dtype)
        case "LogSumExp":
            return emit.reshape(emit.cast(_log_sum_exp(emit, wide, axes), x.dtype), _kept_shape(x, axes, keepdims))
        case "Prod":
            product = reduce(partial(product_along, emit), axes[::-1], emit.widened(x))
            return emit.reshape(emit.cast(product, x.dtype), _kept_shape(x, axes, keepdims))
    return total(x)


def _reversed(emit: Emitter, x: Value, axis: int) -> Value:
    return emit.slice(x, {axis: range(x.shape[axis])[::-1]})


def _locate(op: str, emit: Emitter, site: NodeSite) -> Value:
    x, axis, keepdims = site[0], site.axis(0), bool(site.attribute("keepdims", 1))
    if op == "argmin" and x.dtype.is_float:  # a NaN must win, and the language counts it as greatest
        op, x = "argmax", emit("neg", x)
    if not site.attribute("select_last_index", 0):
        return emit.value(op, x, axis=axis, keepdims=keepdims)
    return emit("sub", x.shape[axis] - 1, emit.value(op, _reversed(emit, x, axis), axis=axis, keepdims=keepdims))


def _topk(emit: Emitter, site: NodeSite) -> Sequence[Value]:
    site.ignore("sorted")  # unsorted means any order
    k, largest = int(site.fixed(1).item()), bool(site.attribute("largest", 1))
    return emit.node("topk", site[0], k=k, axis=site.axis(-1), largest=largest).results


def _delayed(emit: Emitter, x: Value, axis: int) -> Value:
    """Moved one place along the axis, behind a zero."""
    length = x.shape[axis]
    zero = emit.full(0, x.dtype, (*x.shape[:axis], min(length, 1), *x.shape[axis + 1 :]))
    return emit.concat([zero, emit.slice(x, {axis: range(length - 1)})], axis)


def _running_totals(emit: Emitter, x: Value, axis: int) -> Value:
    """A tile holds the axis of a `cumsum` whole, so a long one goes by blocks, each plus the total before it."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length <= _LONGEST_SCAN:
        return emit.value("cumsum", x, axis=axis)
    count, wide = ceil_div(length, _LONGEST_SCAN), x.dtype.accumulator
    whole = emit.concat([emit.cast(x, wide), emit.full(0, wide, (*before, -length % _LONGEST_SCAN, *after))], axis)
    blocks = emit.value(
        "cumsum", emit.reshape(whole, (math.prod(before), count, _LONGEST_SCAN, math.prod(after))), axis=2
    )
    totals = emit.slice(blocks, {2: range(_LONGEST_SCAN - 1, _LONGEST_SCAN)})
    joined = emit.reshape(emit("add", blocks, _running_totals(emit, _delayed(emit, totals, 1), 1)), whole.shape)
    return emit.cast(emit.slice(joined, {axis: range(length)}), x.dtype)


def _cumsum(emit: Emitter, site: NodeSite) -> Value:
    x, backwards = site[0], site.attribute("reverse", 0)
    axis = checked_axis(int(site.fixed(1).item()), len(x.shape))
    x = _reversed(emit, x, axis) if backwards else x
    x = _running_totals(emit, _delayed(emit, x, axis) if site.attribute("exclusive", 0) else x, axis)
    return _reversed(emit, x, axis) if backwards else x


_KINDS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")

REDUCTIONS: dict[str, Lowering] = {
    **{f"Reduce{kind}": partial(_reduce, kind) for kind in _KINDS},
    "GlobalAveragePool": lambda emit, site: emit.reduce("mean", site[0], range(2, len(site[0].shape))),
    "ArgMax": partial(_locate, "argmax"),
    "ArgMin": partial(_locate, "argmin"),
    "TopK": _topk,
    "CumSum": _cumsum,
}
