"""Lowers the ONNX ops that only rearrange."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import ceil_div
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.indexing import take_known
from tilewright.frontend.onnx.site import Lowering, NodeSite, checked_axis, unsupported


def _reshape(emit: Emitter, site: NodeSite) -> Value:
    x, shape = site[0], site.integers(1) or []
    if not site.attribute("allowzero", 0):
        shape = [length or x.shape[axis] for axis, length in enumerate(shape)]
    known = math.prod(length for length in shape if length != -1)
    if shape.count(-1) == 1 and known > 0 and x.type.elements % known == 0:
        shape[shape.index(-1)] = x.type.elements // known
    return emit.reshape(x, shape)


def _flatten(emit: Emitter, site: NodeSite) -> Value:
    axis, rank = site.attribute("axis", 1), len(site[0].shape)
    return emit.flatten(site[0], axis if axis == rank else checked_axis(axis, rank))


def _squeeze(emit: Emitter, site: NodeSite) -> Value:
    x, listed = site[0], site.integers(1, "axes")
    axes = [axis for axis, length in enumerate(x.shape) if length == 1] if listed is None else listed
    dropped = {checked_axis(axis, len(x.shape)) for axis in axes}
    return emit.reshape(x, [length for axis, length in enumerate(x.shape) if axis not in dropped])


def _unsqueeze(emit: Emitter, site: NodeSite) -> Value:
    shape, axes = list(site[0].shape), site.integers(1, "axes") or []
    for axis in sorted(checked_axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return emit.reshape(site[0], shape)


def _transpose(emit: Emitter, site: NodeSite) -> Value:
    return emit.transpose(site[0], site.attribute("perm", range(len(site[0].shape))[::-1]))


def _expand(emit: Emitter, site: NodeSite) -> Value:
    return emit.broadcast(site[0], np.broadcast_shapes(site[0].shape, site.integers(1) or ()))


def _tile(emit: Emitter, site: NodeSite) -> Value:
    x = site[0]
    for axis, count in zip(range(len(x.shape)), site.integers(1) or [], strict=True):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = emit.broadcast(emit.reshape(x, (*before, 1, length, *after)), (*before, count, length, *after))
        x = emit.reshape(copies, (*before, count * length, *after))
    return x


def _slice(emit: Emitter, site: NodeSite) -> Value:
    x, starts, ends = site[0], site.integers(1) or [], site.integers(2) or []
    axes, steps = site.integers(3) or range(len(starts)), site.integers(4) or [1] * len(starts)
    picks = {}
    for listed, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = checked_axis(listed, len(x.shape))
        # Unlike Python, ONNX clamps a start before the axis to its first entry when stepping backwards.
        picks[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return emit.slice(x, picks)


def _split(emit: Emitter, site: NodeSite) -> list[Value]:
    x, axis, sizes = site[0], site.axis(0), site.integers(1, "split")
    length, count = x.shape[axis], site.attribute("num_outputs", len(site.node.output))
    if sizes is None:
        size = ceil_div(length, count)
        sizes = [len(range(length)[part * size : (part + 1) * size]) for part in range(len(site.node.output))]
    if sum(sizes) != length or min(sizes) < 0:
        raise Error(f"cannot split an axis of length {length} into {sizes}", help="check the dims")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [emit.slice(x, {axis: range(start, stop)}) for start, stop in bounds]


def padded(emit: Emitter, x: Value, axis: int, widths: Sequence[int], filler: Value) -> Value:
    before, after = (emit.broadcast(filler, (*x.shape[:axis], width, *x.shape[axis + 1 :])) for width in widths)
    return emit.concat([before, x, after], axis)


def _pad(emit: Emitter, site: NodeSite) -> Value:
    x, pads, mode = site[0], site.integers(1) or [], site.attribute("mode", "constant")
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise unsupported(f"the mode `{mode}`")
    listed = site.integers(3)
    axes = [checked_axis(axis, len(x.shape)) for axis in (range(len(x.shape)) if listed is None else listed)]
    if len(pads) != 2 * len(axes):
        raise Error(f"it has {len(pads)} pads for {len(axes)} axes", help="give two for each axis")
    filler = emit.reshape(site[2], ()) if site.has(2) else emit.full(0, x.dtype)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths, start, cut = (max(before, 0), max(after, 0)), max(-before, 0), max(-after, 0)
        if mode == "constant":
            x = padded(emit, x, axis, widths, filler)
            x = emit.slice(x, {axis: range(start, x.shape[axis] - cut)})
        else:
            x = take_known(emit, x, np.pad(np.arange(start, x.shape[axis] - cut), widths, mode), axis)
    return x


def _trilu(emit: Emitter, site: NodeSite) -> Value:
    x = site[0]
    rows, columns = (emit.value("arange", n=length) for length in x.shape[-2:])
    diagonals = emit("sub", columns, emit.reshape(rows, (*rows.shape, 1)))
    known = site.known(1) if site.has(1) else np.zeros(())
    first = emit.reshape(site[1], ()) if known is None else np.clip(known.item(), -x.shape[-2], x.shape[-1]).item()
    return emit("where", emit("ge" if site.attribute("upper", 1) else "le", diagonals, first), x, 0)


SHAPES: dict[str, Lowering] = {
    "Concat": lambda emit, site: emit.concat(site.operands(), site.axis()),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "Trilu": _trilu,
}
