"""Lowers ONNX's softmaxes and normalizations."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tilewright.base.dtypes import F32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.reductions import extreme
from tilewright.frontend.onnx.site import Lowering, NodeSite, checked_axis, unsupported

_MVN_EPSILON = 1e-9  # which the op's definition adds to the deviation


def epsilon(site: NodeSite, name: str = "epsilon", default: float = 1e-5) -> float:
    eps: float = site.attribute(name, default)
    if not 0 <= eps < math.inf:
        raise Error(f"its epsilon is {eps}", help="use a finite number, 0 or more")
    return float(str(np.float32(eps)))  # ONNX holds it as an f32, whose shortest digits read best


def _rows(emit: Emitter, site: NodeSite) -> tuple[Value, int]:
    """The operand of a softmax, and its axis. Before opset 13 it was over all the axes from `axis` on."""
    x, axis = site[0], site.axis(-1 if site.opset >= 13 else 1)
    return (emit.flatten(x, axis), 1) if site.opset < 13 and axis < len(x.shape) - 1 else (x, axis)


def _hardmax(emit: Emitter, site: NodeSite) -> Value:
    x, axis = _rows(emit, site)
    if not x.type.elements:  # an empty axis has no `argmax`
        return site[0]
    places = emit.reshape(emit.value("arange", n=x.shape[axis]), (x.shape[axis], *[1] * (len(x.shape) - axis - 1)))
    is_first_largest = emit("eq", emit.value("argmax", x, axis=axis, keepdims=True), places)
    return emit.reshape(emit.cast(is_first_largest, x.dtype), site[0].shape)


def _softmax(is_log: bool, emit: Emitter, site: NodeSite) -> Value:
    x, axis = _rows(emit, site)
    if not is_log:
        return emit.reshape(emit.value("softmax", x, axis=axis), site[0].shape)
    shifted = emit("sub", emit.widened(x), emit.widened(extreme("max", emit, x, [axis], keepdims=True)))
    result = emit("sub", shifted, emit("log", emit.reduce("sum", emit("exp", shifted), [axis])))
    return emit.reshape(emit.cast(result, x.dtype), site[0].shape)


def _standardized(emit: Emitter, rows: Value, eps: float) -> Value:
    """In f32, for a scale and a bias that `layernorm` cannot take."""
    ones, zeros = (emit.full(number, F32, rows.shape[-1:]) for number in (1, 0))
    return emit.value("layernorm", emit.widened(rows), ones, zeros, eps=eps)


def _affine(emit: Emitter, y: Value, scale: Value, bias: Value) -> Value:
    return emit.cast(emit("add", emit("mul", y, emit.widened(scale)), emit.widened(bias)), scale.dtype)


def _layer_normalization(emit: Emitter, site: NodeSite) -> list[Value]:
    site.ignore("stash_type")  # the kernel's statistics are always f32
    x, axis, eps = site[0], site.axis(-1), epsilon(site)
    rows = emit.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    scale, bias = site[1], site[2] if site.has(2) else emit.full(0, x.dtype)
    if all(math.prod(vector.shape[: axis - len(x.shape)]) == 1 for vector in (scale, bias)):
        whole = (*[1] * axis, *x.shape[axis:])
        vectors = (
            emit.reshape(v if v.type.elements == rows.shape[-1] else emit.broadcast(v, whole), rows.shape[-1:])
            for v in (scale, bias)
        )
        y = emit.reshape(emit.value("layernorm", rows, *vectors, eps=eps), x.shape)
    else:
        y = _affine(emit, emit.reshape(_standardized(emit, rows, eps), x.shape), scale, bias)
    return [y, *moments(emit, emit.cast(x, F32), range(axis, len(x.shape)), eps)]


def moments(emit: Emitter, x: Value, axes: Sequence[int], eps: float, centres: bool = True) -> list[Value]:
    """The mean and the inverse deviation, which a norm may output too."""
    mean = emit.reduce("mean", x, axes)
    centred, mean = (emit("sub", x, mean), mean) if centres else (x, emit.full(0, F32, mean.shape))
    return [mean, emit("rsqrt", emit("add", emit.reduce("mean", emit("mul", centred, centred), axes), eps))]


def _rms_normalization(emit: Emitter, site: NodeSite) -> Value:
    site.ignore("stash_type")
    x, scale, axis = site[0], site[1], site.axis(-1)
    rows = emit.reshape(x, (*x.shape[:axis], width := math.prod(x.shape[axis:])))
    eps = epsilon(site)
    if scale.dtype == x.dtype and scale.shape == x.shape[axis:]:
        return emit.reshape(emit.value("rmsnorm", rows, emit.reshape(scale, [width]), eps=eps), x.shape)
    unit = emit.value("rmsnorm", emit.widened(rows), emit.full(1, F32, [width]), eps=eps)
    return emit.cast(emit("mul", emit.reshape(unit, x.shape), emit.widened(scale)), scale.dtype)


def _instance_normalization(emit: Emitter, site: NodeSite) -> Value:
    x = site[0]
    y = _standardized(emit, emit.reshape(x, (*x.shape[:2], math.prod(x.shape[2:]))), epsilon(site))
    scale, bias = (emit.reshape(site[position], (x.shape[1], 1)) for position in (1, 2))
    return emit.reshape(_affine(emit, y, scale, bias), x.shape)


def _lp_normalization(emit: Emitter, site: NodeSite) -> Value:
    x, p = emit.cast(site[0], F32), site.attribute("p", 2)
    if p not in (1, 2):
        raise unsupported(f"the norm of order {p}")
    total = emit.reduce("sum", emit("abs", x) if p == 1 else emit("mul", x, x), [site.axis(-1)])
    norm = total if p == 1 else emit("sqrt", total)
    return emit.cast(emit("div", x, emit("where", emit("eq", norm, 0), 1, norm)), site[0].dtype)


def _group_normalization(emit: Emitter, site: NodeSite) -> Value:
    """Before opset 21 the scale and the bias have an entry for each group, and since then for each channel."""
    site.ignore("stash_type")
    x, groups = site[0], site.attribute("num_groups")
    batch, channels, *rest = x.shape
    if groups < 1 or channels % groups:
        raise Error(f"{channels} channels do not make {groups} equal groups", help="check `num_groups`")
    y = _standardized(emit, emit.reshape(x, (batch, groups, channels // groups * math.prod(rest))), epsilon(site))
    entries = groups if site.opset < 21 else channels
    y = emit.reshape(y, (batch, entries, channels * math.prod(rest) // entries))
    scale, bias = (emit.reshape(site[position], (entries, 1)) for position in (1, 2))
    return emit.reshape(_affine(emit, y, scale, bias), x.shape)


def _mean_variance_normalization(emit: Emitter, site: NodeSite) -> Value:
    x = emit.cast(site[0], F32)
    axes = sorted({checked_axis(axis, len(x.shape)) for axis in site.attribute("axes", (0, 2, 3))})
    centred = emit("sub", x, emit.reduce("mean", x, axes))
    deviation = emit("sqrt", emit.reduce("mean", emit("mul", centred, centred), axes))
    return emit.cast(emit("div", centred, emit("add", deviation, _MVN_EPSILON)), site[0].dtype)


NORMALIZATIONS: dict[str, Lowering] = {
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "Hardmax": _hardmax,
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "InstanceNormalization": _instance_normalization,
    "LpNormalization": _lp_normalization,
    "GroupNormalization": _group_normalization,
    "MeanVarianceNormalization": _mean_variance_normalization,
}
