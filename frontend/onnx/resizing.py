"""Lowers Resize and Upsample, axis by axis. The host works out which entries make each result, and their weights."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter, check_size
from tilewright.frontend.onnx.indexing import take_known
from tilewright.frontend.onnx.site import Lowering, NodeSite, checked_axis, unsupported

_TIE = 2 * F32.format.unit  # a scale is rounded to f32, so a place this near to a whole or a half is meant to be on it
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Stretch(NamedTuple):
    """An axis of `length` entries becomes one of `size`."""

    axis: int
    length: int
    size: int
    scale: np.float32


def _scaled(x: Value, axes: list[int], scales: Array) -> Iterator[_Stretch]:
    for axis, scale in zip(axes, np.asarray(scales, np.float32), strict=True):
        if not 0 < scale < math.inf:
            raise Error(f"it scales an axis by {scale}", help="use finite scales above 0")
        yield _Stretch(axis, x.shape[axis], int(x.shape[axis] * scale), scale)


def _sized(x: Value, axes: list[int], sizes: list[int], policy: str) -> Iterator[_Stretch]:
    scales = [np.float32(size / x.shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
    if policy != "stretch":
        scales = [{"not_larger": min, "not_smaller": max}[policy](scales)] * len(axes)
        sizes = [int(x.shape[axis] * scales[0] + 0.5) for axis in axes]
    return map(_Stretch, axes, [x.shape[axis] for axis in axes], sizes, scales)


def _places(stretch: _Stretch, mode: str, crop: Array) -> Array:
    """Where in the operand each result lies. This is in f32, so that ties fall as they do in onnxruntime."""
    _, length, count, scale = stretch
    check_size(count)
    steps, last = np.arange(count, dtype=np.float32), length - 1
    match mode:
        case "align_corners" | "pytorch_half_pixel" if count == 1:
            return steps
        case "half_pixel" | "pytorch_half_pixel":
            return (steps + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return length / 2 * (1 - count / (scale * length)) + (steps + 0.5) / scale - 0.5
        case "align_corners":
            return steps * last / (count - 1)
        case "asymmetric":
            return steps / scale
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / scale
        case "tf_crop_and_resize":
            start, end = crop
            spread = steps * (end - start) * last / (count - 1) if count > 1 else steps + (end - start) * last / 2
            return np.asarray(start * last + spread)
    raise unsupported(f"the coordinate transformation `{mode}`")


def _tent(distances: Array) -> Array:
    return np.asarray(np.maximum(1 - distances, 0))


def _cubic(a: float, distances: Array) -> Array:
    """Keys's kernel, from "Cubic convolution interpolation for digital image processing"."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * (distances - 1) * (distances - 2) ** 2
    return np.where(distances < 1, near, np.where(distances < 2, far, 0))


def _picked(emit: Emitter, x: Value, axis: int, entries: Array) -> Value:
    """Entries that are each repeated equally often need no look-up."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    entries, copies = np.clip(entries, 0, length - 1).astype(np.int64), len(entries) // length
    if not np.array_equal(entries, np.arange(length).repeat(copies)):
        return take_known(emit, x, entries, axis)
    repeated = emit.broadcast(emit.reshape(x, (*before, length, 1, *after)), (*before, length, copies, *after))
    return emit.reshape(repeated, (*before, length * copies, *after))


def _blended(emit: Emitter, site: NodeSite, x: Value, stretch: _Stretch, places: Array, mode: str) -> Value:
    if mode not in ("linear", "cubic") or not x.dtype.is_float:
        raise unsupported(f"the mode `{mode}` on {x.dtype}")
    radius, kernel = (1, _tent) if mode == "linear" else (2, partial(_cubic, site.attribute("cubic_coeff_a", -0.75)))
    squeeze = min(float(stretch.scale), 1) if site.attribute("antialias", 0) else 1  # which widens the kernel
    reach, places = math.ceil(radius / squeeze), places.astype(np.float64)[:, None]
    check_size(2 * reach * stretch.size)
    entries = np.floor(places) + np.arange(1 - reach, 1 + reach)
    weights = kernel(np.abs(entries - places) * squeeze)
    if site.attribute("exclude_outside", 0):
        weights = np.where((entries >= 0) & (entries < stretch.length), weights, 0)
    totals, used = weights.sum(1, keepdims=True), weights.any(0)
    weights = (weights / np.where(totals, totals, 1))[:, used].astype(np.float32)
    taps = _picked(emit, emit.cast(x, F32), stretch.axis, entries[:, used])
    factors = emit.array(weights.reshape(weights.shape + (1,) * (len(x.shape) - stretch.axis - 1)))
    return emit.reduce("sum", emit("mul", taps, factors), [stretch.axis + 1], keepdims=False)


def _resampled(emit: Emitter, site: NodeSite, x: Value, stretch: _Stretch, places: Array, rounding: str) -> Value:
    mode, halves = site.attribute("mode", "nearest"), np.round(2 * places) / 2
    places = np.where(np.isclose(places, halves, _TIE, _TIE), halves, places)
    if mode == "nearest" or (np.array_equal(places, np.floor(places)) and stretch.scale >= 1):
        return _picked(emit, x, stretch.axis, _ROUNDINGS[rounding](places))
    return _blended(emit, site, x, stretch, places, mode)


def _resize(emit: Emitter, site: NodeSite) -> Value:
    site.ignore("mode", "cubic_coeff_a", "antialias", "exclude_outside")  # which only a blend reads
    x, rank = site[0], len(site[0].shape)
    axes = [checked_axis(axis, rank) for axis in site.attribute("axes", range(rank))]
    policy, outside = site.attribute("keep_aspect_ratio_policy", "stretch"), site.attribute("extrapolation_value", 0)
    transformation = site.attribute("coordinate_transformation_mode", "half_pixel")
    rounding, is_cropped = site.attribute("nearest_mode", "round_prefer_floor"), transformation == "tf_crop_and_resize"
    stretches = _sized(x, axes, sizes, policy) if (sizes := site.integers(3)) else _scaled(x, axes, site.fixed(2))
    crops = np.asarray(site.fixed(1) if is_cropped else [0] * 2 * len(axes), np.float32).reshape(2, -1).T
    inside = np.ones((), bool)
    for stretch, crop in zip(stretches, crops, strict=True):
        if stretch.scale != 1 or is_cropped:
            places = _places(stretch, transformation, crop)
            x = _resampled(emit, site, x, stretch, places, rounding)
            if is_cropped and not (within := (places >= 0) & (places <= stretch.length - 1)).all():
                inside = inside & within.reshape(-1, *[1] * (rank - stretch.axis - 1))
    x = emit.cast(x, site[0].dtype)
    return x if inside.all() else emit("where", emit.array(inside), x, outside)


def _upsample(emit: Emitter, site: NodeSite) -> Value:
    site.ignore("mode")
    x, scales = site[0], site.fixed(1) if site.has(1) else site.attribute("scales")
    for stretch in _scaled(x, list(range(len(x.shape))), scales):
        x = _resampled(emit, site, x, stretch, _places(stretch, "asymmetric", np.zeros(2)), "floor")
    return emit.cast(x, site[0].dtype)


RESIZING: dict[str, Lowering] = {"Resize": _resize, "Upsample": _upsample}
