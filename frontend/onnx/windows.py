"""Lowers ONNX's convolutions and pools, and the batch normalization that follows them."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from tilewright.base.dtypes import F32, I32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.quantization import as_f32
from tilewright.frontend.onnx.shapes import padded
from tilewright.frontend.onnx.site import Lowering, NodeSite, unsupported
from tilewright.ops.dense.sliding import Slide, attributes_of


def unpadded_slides(site: NodeSite, window: Sequence[int]) -> list[Slide]:
    strides, dilations = (site.attribute(name, [1] * len(window)) for name in ("strides", "dilations"))
    if min(*strides, *dilations) < 1:
        raise Error("a stride or a dilation is under 1", help="check the model with onnx.checker")
    return list(itertools.starmap(Slide, zip(window, strides, dilations, strict=True)))


def pads_of(site: NodeSite, rank: int) -> list[tuple[int, int]]:
    pads = site.attribute("pads", [0] * 2 * rank)
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _slides(site: NodeSite, window: Sequence[int]) -> list[Slide]:
    slides, pads, mode = unpadded_slides(site, window), pads_of(site, len(window)), site.attribute("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        same = itertools.starmap(Slide.same, zip(slides, site[0].shape[2:], strict=True))
        pads = [(each.before, each.after) if mode == "SAME_UPPER" else (each.after, each.before) for each in same]
    return [slide._replace(before=before, after=after) for slide, (before, after) in zip(slides, pads, strict=True)]


def _with_padding(emit: Emitter, x: Value, slides: Sequence[Slide], filler: float = 0) -> Value:
    for axis, slide in enumerate(slides, 2):
        x = padded(emit, x, axis, (slide.before, slide.after), emit.full(filler, x.dtype))
    return x


def by_channel(emit: Emitter, vector: Value, image: Value) -> Value:
    return emit.reshape(vector, (*vector.shape, *(1 for _ in image.shape[2:])))


def _conv_of_patches(emit: Emitter, site: NodeSite, slides: Sequence[Slide], groups: int) -> Value:
    """Windows that tile the image need no halo: each is a row, which is multiplied by the filters."""
    x, (filters, _, *kernel) = _with_padding(emit, site[0], slides), site[1].shape
    (batch, channels), rank = x.shape[:2], len(kernel)
    counts = [length // size for length, size in zip(x.shape[2:], kernel, strict=True)]
    x = emit.slice(x, {2 + axis: range(counts[axis] * kernel[axis]) for axis in range(rank)})
    x = emit.reshape(x, (batch, channels, *itertools.chain(*zip(counts, kernel, strict=True))))
    windows = emit.transpose(x, [0, *range(2, 2 + 2 * rank, 2), 1, *range(3, 2 + 2 * rank, 2)])
    count, width = batch * math.prod(counts), channels // groups * math.prod(kernel)
    if groups == 1:
        weights = emit.transpose(emit.flatten(site[1], 1), (1, 0))
        y = emit.product("matmul", emit.reshape(windows, (count, width)), weights, is_last=not site.has(2))
    else:
        rows = emit.transpose(emit.reshape(windows, (count, groups, width)), (1, 0, 2))
        weights = emit.transpose(emit.reshape(site[1], (groups, filters // groups, width)), (0, 2, 1))
        y = emit.flatten(emit.transpose(emit.product("matmul", rows, weights, is_last=not site.has(2)), (1, 0, 2)), 1)
    y = emit.cast(emit("add", y, emit.widened(site[2])), x.dtype) if site.has(2) else y
    return emit.transpose(emit.reshape(y, (batch, *counts, filters)), [0, rank + 1, *range(1, rank + 1)])


def _conv(emit: Emitter, site: NodeSite) -> Value:
    site.ignore("kernel_shape")
    slides, groups = _slides(site, site[1].shape[2:]), site.attribute("group", 1)
    if all(slide.stride == slide.size == slide.span for slide in slides):
        return _conv_of_patches(emit, site, slides, groups)
    y = emit.product("conv", site[0], site[1], **attributes_of(slides), groups=groups, is_last=not site.has(2))
    return emit.cast(emit("add", y, by_channel(emit, emit.widened(site[2]), y)), site[0].dtype) if site.has(2) else y


def _conv_integer(emit: Emitter, site: NodeSite) -> Value:
    def centred(position: int) -> Value:
        codes = as_f32(emit, site, position)
        if site.has(position + 2):
            zero = as_f32(emit, site, position + 2)
            codes = emit("sub", codes, emit.reshape(zero, (zero.type.elements, *(1 for _ in codes.shape[1:]))))
        return emit.cast(codes, I32)

    site.ignore("kernel_shape")
    x, w = centred(0), centred(1)
    return emit.value("conv", x, w, **attributes_of(_slides(site, w.shape[2:])), groups=site.attribute("group", 1))


def _pool_slides(site: NodeSite) -> tuple[list[Slide], list[Slide]]:
    """As the node pads, and with the more that `ceil_mode` needs. No window may start past the image."""
    stated = _slides(site, site.attribute("kernel_shape"))
    if not site.attribute("ceil_mode", 0) or site.attribute("auto_pad", "NOTSET") != "NOTSET":
        return stated, stated
    widened = []
    for slide, length in zip(stated, site[0].shape[2:], strict=True):
        count = slide._replace(after=slide.after + slide.stride - 1).count(length)
        count -= (count - 1) * slide.stride >= slide.before + length
        widened.append(slide._replace(after=max(slide.reach(count) - slide.before - length, slide.after)))
    return stated, widened


def _pool(emit: Emitter, op: str, x: Value, slides: Sequence[Slide], **attrs: bool) -> Value:
    return emit.value(op, x, window=tuple(slide.size for slide in slides), **attributes_of(slides), **attrs)


def _max_pool(emit: Emitter, site: NodeSite) -> list[Value]:
    slides, by_columns = _pool_slides(site)[1], site.attribute("storage_order", 0)
    y = _pool(emit, "max_pool", site[0], slides)
    return [y, _winners(emit, site[0], y, slides, by_columns)] if any(site.node.output[1:]) else [y]


def _winners(emit: Emitter, x: Value, y: Value, slides: Sequence[Slide], by_columns: bool) -> Value:
    """The flat position of the first element of each window that equals its maximum."""
    order = [0, 1, *range(2, len(x.shape))[:: -1 if by_columns else 1]]
    places = emit.reshape(emit.value("arange", n=x.type.elements), [x.shape[axis] for axis in order])
    places, x = _with_padding(emit, emit.transpose(places, order), slides, -1), _with_padding(emit, x, slides)
    found = emit.full(-1, places.dtype)
    for starts in itertools.product(*(range(0, slide.span, slide.dilation)[::-1] for slide in slides)):
        axes = enumerate(zip(starts, slides, y.shape[2:], strict=True), 2)
        picks = {axis: range(start, start + count * s.stride, s.stride) for axis, (start, s, count) in axes}
        tap, place = emit.slice(x, picks), emit.slice(places, picks)
        wins = emit("or", emit("eq", tap, y), emit("ne", tap, tap))
        found = emit("where", emit("and", wins, emit("ge", place, 0)), place, found)
    return found


def _average_pool(emit: Emitter, site: NodeSite) -> Value:
    x, (stated, slides), counted = site[0], _pool_slides(site), bool(site.attribute("count_include_pad", 0))
    if counted and slides != stated:  # as in PyTorch and onnxruntime, what `ceil_mode` adds is not counted
        if any(slide.dilation > 1 for slide in slides):
            message = (
                "implementations disagree on the divisor of a dilated window that `ceil_mode` puts past the padding"
            )
            raise Error(message, help="export it with explicit padding in place of `ceil_mode`")
        x, counted = _with_padding(emit, x, stated), False
        slides = [s._replace(before=0, after=s.after - own.after) for s, own in zip(slides, stated, strict=True)]
    return _pool(emit, "avg_pool", x, slides, count_include_pad=counted)


def _lp_pool(is_global: bool, emit: Emitter, site: NodeSite) -> Value:
    p, x = site.attribute("p", 2), emit.cast(site[0], F32)
    powers = emit("mul", x, x) if p == 2 else emit("pow", emit("abs", x), p)
    if is_global:
        total = emit.reduce("sum", powers, range(2, len(x.shape)))
    else:
        slides = _pool_slides(site)[1]
        mean = _pool(emit, "avg_pool", powers, slides, count_include_pad=True)
        total = emit("mul", mean, math.prod(slide.size for slide in slides))
    return emit.cast(emit("sqrt", total) if p == 2 else emit("pow", total, 1 / p), site[0].dtype)


def _batch_normalization(emit: Emitter, site: NodeSite) -> list[Value]:
    """The mean is taken off first: folded into the bias, a large one would cancel the digits of the result."""
    x, momentum, running = site[0], site.attribute("momentum", 0.9), list[Value]()
    scale, bias, mean, variance = (emit.cast(site[position], F32) for position in range(1, 5))
    if site.attribute("training_mode", 0):
        wide, axes, old = emit.cast(x, F32), [0, *range(2, len(x.shape))], (mean, variance)
        mean = emit.reduce("mean", wide, axes, keepdims=False)
        centred = emit("sub", wide, by_channel(emit, mean, x))
        variance = emit.reduce("mean", emit("mul", centred, centred), axes, keepdims=False)
        for before, now in zip(old, (mean, variance), strict=True):
            mixed = emit("add", emit("mul", before, momentum), emit("mul", now, 1 - momentum))
            running.append(emit.cast(mixed, site[3].dtype))
    elif any(site.node.output[1:]):
        raise unsupported("training without `training_mode`")
    factor = emit("div", scale, emit("sqrt", emit("add", variance, site.attribute("epsilon", 1e-5))))
    mean, factor, bias = (by_channel(emit, vector, x) for vector in (mean, factor, bias))
    return [emit.cast(emit("add", emit("mul", emit("sub", emit.widened(x), mean), factor), bias), x.dtype), *running]


WINDOWS: dict[str, Lowering] = {
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LpPool": partial(_lp_pool, False),
    "GlobalLpPool": partial(_lp_pool, True),
    "GlobalMaxPool": lambda emit, site: emit.reduce("max", site[0], range(2, len(site[0].shape))),
    "BatchNormalization": _batch_normalization,
}
