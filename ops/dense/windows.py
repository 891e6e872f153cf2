"""`conv`, `max_pool` and `avg_pool`, on images of `[batch, channel, *spatial]`.

Their space has the batch, the windows on each spatial axis, the result's channels, and the channels that each reads.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.ops.dense import matmul, window_routines
from tilewright.ops.dense.sliding import Slide, Slides, slides_of
from tilewright.ops.index_map import IndexMap
from tilewright.ops.record import Op, Types, Use, floats, numbers
from tilewright.ops.rules import common_dtype, require, wide
from tilewright.ops.tolerance import Specimen, adding
from tilewright.ops.views import Transpose

(_PRODUCT,) = matmul.OPS


def slides_in(use: Use) -> Slides:
    return slides_of(use.attrs["window"] if "window" in use.attrs else use.operands[1].shape[2:], use.attrs)


def _counts(use: Use) -> Shape:
    lengths, slides = use.operands[0].shape[2:], slides_in(use)
    require(use, len(lengths) == len(slides) > 0 and 0 not in lengths, "an image with no empty spatial axis")
    for axis, (length, slide) in enumerate(zip(lengths, slides, strict=True), start=2):
        if min(slide.size, slide.stride, slide.dilation) < 1 or min(slide.before, slide.after) < 0:
            help = "a window, a stride and a dilation are at least 1, and padding is at least 0"
            raise Error(f"{use.label} cannot slide its window along axis {axis}", help=help)
        if slide.count(length) < 1:
            padded = slide.before + length + slide.after
            message = (
                f"the window of {use.label} spans {slide.span}, and axis {axis} has only {padded} with its padding"
            )
            raise Error(message, help="use a smaller window, or more padding")
    return tuple(map(Slide.count, slides, lengths))


def _conv_rule(use: Use) -> Types:
    (x, w), groups, reads = use.operands, use.attrs["groups"], common_dtype(use, use.operands)
    require(
        use,
        len(x.shape) == len(w.shape) > 2
        and groups > 0
        and x.shape[1] == groups * w.shape[1]
        and w.shape[0] % groups == 0,
        f"x as [N, C, *spatial] and w as [F, C / groups, *window], with F a multiple of groups, which is {groups}",
    )
    dtype = use.attrs.get("out") or reads
    if "out" in use.attrs and not (reads.is_float and floats(dtype.format)):
        raise Error(
            f"a convolution of {reads} cannot give {dtype}", help="`out` is for floats; use `cast` for the rest"
        )
    return (TensorType(dtype, (x.shape[0], w.shape[0], *_counts(use))),)


def _pool_rule(use: Use) -> Types:
    x, counts = use.operands[0], _counts(use)
    if any(max(slide.before, slide.after) >= slide.span for slide in slides_in(use)):
        raise Error(f"a window of {use.label} would hold only padding", help="pad by less than the window spans")
    return (TensorType(x.dtype, (*x.shape[:2], *counts)),)


def _index_map(use: Use) -> IndexMap:
    """No projection gives a halo, so the strategy fetches the operands itself."""
    batch, channels, *counts = use.result.shape
    depth, last = use.operands[1].shape[1] if use.operands[1:] else 1, len(counts) + 1
    channels_first = Transpose((0, last, *range(1, last)))
    extents, writes = (batch, *counts, channels, depth), tuple(range(last + 1))
    return IndexMap(
        extents, (), writes, monoid="max" if use.op.name == "max_pool" else "sum", to_result=(channels_first,)
    )


def _windows(x: Array, slides: Slides, filler: float = 0) -> Array:
    """`[batch, channel, *windows, *taps]`"""
    padded = np.pad(x, [(0, 0), (0, 0), *((slide.before, slide.after) for slide in slides)], constant_values=filler)
    every = sliding_window_view(padded, [slide.span for slide in slides], tuple(range(2, x.ndim)))
    steps = [slide.stride for slide in slides] + [slide.dilation for slide in slides]
    return np.asarray(every[:, :, *(slice(None, None, step) for step in steps)])


def _as_matrices(x: Array, w: Array, groups: int, **attrs: Any) -> tuple[Array, Array]:
    """Whose product is the convolution, as `[batch, group, filter, window]`."""
    rank, depth = x.ndim - 2, math.prod(w.shape[1:])
    windows = _windows(x, slides_of(w.shape[2:], attrs))
    count = math.prod(windows.shape[2:-rank])
    columns = np.moveaxis(windows, range(-rank, 0), range(2, 2 + rank)).reshape(len(x), groups, depth, count)
    return w.reshape(groups, len(w) // groups, depth), columns


def _conv(x: Array, w: Array, **attrs: Any) -> Array:
    counts = map(Slide.count, slides_of(w.shape[2:], attrs), x.shape[2:])
    return np.asarray(np.matmul(*_as_matrices(x, w, **attrs)).reshape(len(x), len(w), *counts))


def _as_product(trial: Specimen) -> Specimen:
    (x, w), roundings = trial.operands, trial.roundings
    a, b = _as_matrices(x, w, **trial.attrs)
    lengths = tuple(tuple(part * math.prod(w.shape[2:]) for part in parts) for parts in roundings.lengths)
    size = trial.size.reshape(len(x), *a.shape[:2], -1)
    return Specimen((a, b), {}, size, trial.dtype, roundings._replace(lengths=lengths))


def _conv_tolerance(trial: Specimen) -> Array:
    assert _PRODUCT.tolerance
    return np.reshape(np.asarray(_PRODUCT.tolerance(_as_product(trial))), trial.size.shape)


def _conv_reach(trial: Specimen, wanted: Array) -> tuple[Array, Array]:
    assert _PRODUCT.reach
    product = _as_product(trial)
    low, high = _PRODUCT.reach(product, wanted.reshape(product.size.shape))
    return low.reshape(wanted.shape), high.reshape(wanted.shape)


def _tap_axes(window: Sequence[int]) -> tuple[int, ...]:
    return tuple(range(-len(window), 0))


def _max_pool(x: Array, window: Shape, **attrs: Any) -> Any:
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _windows(x, slides_of(window, attrs), least).max(_tap_axes(window))


def _avg_pool(x: Array, window: Shape, count_include_pad: bool, **attrs: Any) -> Any:
    slides, axes = slides_of(window, attrs), _tap_axes(window)
    counts = _windows(np.ones((1, 1, *x.shape[2:])), slides, count_include_pad).sum(axes)
    return _windows(wide(x), slides).sum(axes) / np.maximum(counts, 1)


def _avg_pool_tolerance(trial: Specimen) -> Array:
    return np.asarray(adding(math.prod(trial.attrs["window"])) * _avg_pool(np.abs(trial.operands[0]), **trial.attrs))


OPS = (
    Op(
        "conv",
        "window",
        ("x", "w"),
        numbers,
        _conv_rule,
        _conv,
        traits=("convolves",),
        index_map=_index_map,
        routines=window_routines.CONV,
        tolerance=_conv_tolerance,
        reach=_conv_reach,
        in_phases=lambda phases, x, w, **attrs: phases.reference(x, w, partial(_conv, **attrs)),
    ),
    Op(
        "max_pool",
        "window",
        ("x",),
        numbers,
        _pool_rule,
        _max_pool,
        index_map=_index_map,
        routines={"max_pool": window_routines.MAX_POOL},
    ),
    Op(
        "avg_pool",
        "window",
        ("x",),
        floats,
        _pool_rule,
        _avg_pool,
        index_map=_index_map,
        routines={"avg_pool": window_routines.AVG_POOL},
        tolerance=_avg_pool_tolerance,
    ),
)
