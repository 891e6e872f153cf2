"""Lowers ONNX's reductions, normalisations and selections."""

import math
from collections.abc import Sequence
from functools import partial

from tilewright.base.dtypes import BOOL, F32, I32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.elementwise import divide
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, Site, checked_axis, unsupported


def _kept_shape(x: Value, axes: Sequence[int], keepdims: bool) -> list[int]:
    return [1 if axis in axes else length for axis, length in enumerate(x.shape) if keepdims or axis not in axes]


def product_along(emit: Emitter, x: Value, axis: int) -> Value:
    """By halves, since the language has no such reduction. The axis is kept."""
    if not x.shape[axis]:
        return emit.full(1, x.dtype, _kept_shape(x, [axis], keepdims=True))
    while (length := x.shape[axis]) > 1:
        half = length // 2
        low, high, odd = (emit.slice(x, {axis: range(length)[part * half :][:half]}) for part in range(3))
        x = emit.concat([emit("mul", low, high), odd], axis)
    return x


def _extreme(op: str, emit: Emitter, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if any(x.shape[axis] == 0 for axis in axes):
        if x.dtype == I32:
            raise unsupported("the extreme of no integers")
        identity = op == "min" if x.dtype == BOOL else math.inf if op == "min" else -math.inf
        return emit.full(identity, x.dtype, _kept_shape(x, axes, keepdims))
    return emit.cast(emit.reduce(op, emit.cast(x, I32) if x.dtype == BOOL else x, axes, keepdims), x.dtype)


def _log_sum_exp(emit: Emitter, x: Value, axes: Sequence[int]) -> Value:
    top = _extreme("max", emit, x, axes, keepdims=True)
    shift = emit("where", emit("lt", emit("abs", top), math.inf), top, 0)
    return emit("add", emit("log", emit.reduce("sum", emit("exp", emit("sub", x, shift)), axes)), shift)


def _reduce(kind: str, emit: Emitter, site: Site) -> Value:
    x, keepdims = site[0], bool(site.attribute("keepdims", 1))
    default = () if site.attribute("noop_with_empty_axes", 0) else range(len(x.shape))
    axes = sorted({checked_axis(axis, len(x.shape)) for axis in site.integers(1, "axes") or default})
    total = partial(emit.reduce, "sum", axes=axes, keepdims=keepdims)
    wide = emit.cast(x, F32)  # for sums that would overflow f16 long before their root or logarithm does
    match kind:
        case "Max" | "Min":
            return _extreme(kind.lower(), emit, x, axes, keepdims)
        case "Mean" if x.dtype.is_float:
            return emit.reduce("mean", x, axes, keepdims)
        case "Mean":
            return divide(emit, total(x), emit.full(math.prod(x.shape[axis] for axis in axes), I32))
        case "L1":
            return total(emit("abs", x))
        case "L2":
            return emit.cast(emit("sqrt", total(emit("mul", wide, wide))), x.dtype)
        case "SumSquare":
            return total(emit("mul", x, x))
        case "LogSum":
            return emit.cast(emit("log", total(wide)), x.dtype)
        case "LogSumExp":
            return emit.reshape(emit.cast(_log_sum_exp(emit, wide, axes), x.dtype), _kept_shape(x, axes, keepdims))
        case "Prod":
            for axis in axes:
                x = product_along(emit, x, axis)
            return emit.reshape(x, _kept_shape(x, axes, keepdims))
    return total(x)


def _reversed(emit: Emitter, x: Value, axis: int) -> Value:
    return emit.slice(x, {axis: range(x.shape[axis])[::-1]})


def _locate(op: str, emit: Emitter, site: Site) -> Value:
    x, axis, keepdims = site[0], site.axis(0), bool(site.attribute("keepdims", 1))
    if not site.attribute("select_last_index", 0):
        return emit.value(op, x, axis=axis, keepdims=keepdims)
    return emit("sub", x.shape[axis] - 1, emit.value(op, _reversed(emit, x, axis), axis=axis, keepdims=keepdims))


def _topk(emit: Emitter, site: Site) -> Sequence[Value]:
    site.ignore("sorted")  # unsorted means any order
    k, largest = int(site.fixed(1).item()), bool(site.attribute("largest", 1))
    return emit.node("topk", site[0], k=k, axis=site.axis(-1), largest=largest).results


def _cumsum(emit: Emitter, site: Site) -> Value:
    x, backwards = site[0], site.attribute("reverse", 0)
    axis = checked_axis(int(site.fixed(1).item()), len(x.shape))
    length = x.shape[axis]

    def delayed(y: Value, count: int) -> Value:
        zeros = emit.full(0, y.dtype, (*y.shape[:axis], count, *y.shape[axis + 1 :]))
        return emit.concat([zeros, emit.slice(y, {axis: range(length - count)})], axis)

    x = _reversed(emit, x, axis) if backwards else x
    x = delayed(x, min(length, 1)) if site.attribute("exclusive", 0) else x
    for doubling in range(max(length - 1, 0).bit_length()):
        x = emit("add", x, delayed(x, 2**doubling))
    return _reversed(emit, x, axis) if backwards else x


def _softmax(is_log: bool, emit: Emitter, site: Site) -> Value:
    x, axis = site[0], site.axis(-1 if site.opset >= 13 else 1)
    if site.opset < 13 and axis < len(x.shape) - 1:  # it was over all the axes from `axis` on
        x, axis = emit.flatten(x, axis), 1
    if not is_log:
        return emit.reshape(emit.value("softmax", x, axis=axis), site[0].shape)
    shifted = emit("sub", x, _extreme("max", emit, x, [axis], keepdims=True))
    total = emit.reduce("sum", emit.cast(emit("exp", shifted), F32), [axis])
    result = emit("sub", shifted, emit.cast(emit("log", total), x.dtype))
    return emit.reshape(result, site[0].shape)


def _layer_normalization(emit: Emitter, site: Site) -> list[Value]:
    site.ignore("stash_type")  # the kernel's statistics are always f32
    x, axis, eps = site[0], site.axis(-1), site.attribute("epsilon", 1e-5)
    if not 0 <= eps < math.inf:
        raise Error(f"its epsilon is {eps}", help="use a finite number, 0 or more")
    rows = emit.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    # A scale and a bias along the last axis join the node, as they do when it is spelled out.
    y = emit("mul", emit.reshape(emit.layernorm(rows, eps), x.shape), site[1])
    y = emit("add", y, site[2]) if site.has(2) else y
    wide, axes = emit.cast(x, F32), range(axis, len(x.shape))
    mean = emit.reduce("mean", wide, axes)
    centred = emit("sub", wide, mean)
    inverse = emit("rsqrt", emit("add", emit.reduce("mean", emit("mul", centred, centred), axes), eps))
    return [y, *(emit.cast(statistic, x.dtype if emit.float16 else F32) for statistic in (mean, inverse))]


def _rms_normalization(emit: Emitter, site: Site) -> Value:
    site.ignore("stash_type")
    wide = emit.cast(site[0], F32)
    mean_square = emit.reduce("mean", emit("mul", wide, wide), range(site.axis(-1), len(wide.shape)))
    scaled = emit("mul", wide, emit("rsqrt", emit("add", mean_square, site.attribute("epsilon", 1e-5))))
    return emit("mul", emit.cast(scaled, site[1].dtype), site[1])


_KINDS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")

REDUCTIONS: dict[str, Lowering] = {
    **{f"Reduce{kind}": partial(_reduce, kind) for kind in _KINDS},
    "GlobalAveragePool": lambda emit, site: emit.reduce("mean", site[0], range(2, len(site[0].shape))),
    "ArgMax": partial(_locate, "argmax"),
    "ArgMin": partial(_locate, "argmin"),
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "TopK": _topk,
    "CumSum": _cumsum,
}
