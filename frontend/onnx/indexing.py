"""Lowers ONNX's Gather and Scatter families to `gather` and `scatter` on the first axis, and OneHot and Range."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import F32, I32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.reductions import product_along
from tilewright.frontend.onnx.site import Lowering, NodeSite, checked_axis, unsupported


def _take(emit: Emitter, x: Value, indices: Value, axis: int) -> Value:
    table = emit.transpose(x, [axis, *range(axis), *range(axis + 1, len(x.shape))])
    found, count = emit.value("gather", table, indices), len(indices.shape)
    return emit.transpose(found, [*range(count, count + axis), *range(count), *range(count + axis, len(found.shape))])


def _from_start(indices: Array, length: int) -> Array:
    if (wrong := (indices < -length) | (indices >= length)).any():
        at = np.argwhere(wrong)[0].tolist()
        message = f"the index {indices[tuple(at)]} at position {at} is out of range for an axis of length {length}"
        raise Error(message, help="check the dims; the model may have a longest sequence")
    return np.where(indices < 0, indices + length, indices)


def take_known(emit: Emitter, x: Value, indices: Array, axis: int) -> Value:
    """Evenly spaced indices are a slice."""
    flat = _from_start(indices, x.shape[axis]).reshape(-1)
    step = int(flat[1] - flat[0]) if len(flat) > 1 else 1
    if not step or (np.diff(flat) != step).any():
        return _take(emit, x, emit.array(flat.reshape(indices.shape)), axis)
    part = emit.slice(x, {axis: range(int(flat[0]), int(flat[-1]) + step, step) if len(flat) else range(0)})
    return emit.reshape(part, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather(emit: Emitter, site: NodeSite) -> Value:
    x, axis, known = site[0], site.axis(0), site.known(1)
    return _take(emit, x, site[1], axis) if known is None else take_known(emit, x, known, axis)


def _flat_positions(emit: Emitter, coordinates: Sequence[Value | Array], lengths: Shape) -> Value:
    """Positions in a flattened array of shape `lengths`, from a coordinate for each axis."""
    if len(lengths) == 1 and isinstance(coordinates[0], Value):
        return coordinates[0]
    parts, fixed = [], np.zeros((), np.int64)
    for axis, (coordinate, length) in enumerate(zip(coordinates, lengths, strict=True)):
        stride = math.prod(lengths[axis + 1 :])
        if isinstance(coordinate, Value):
            # A look-up, unlike a product, wraps negative indices and refuses those beyond their own axis.
            parts.append(emit.value("gather", emit.array(np.arange(length) * stride), coordinate))
        else:
            fixed = fixed + _from_start(coordinate, length) * stride
    if fixed.any() or not parts:
        parts.append(emit.array(np.asarray(fixed)))
    return reduce(partial(emit, "add"), parts)


def _element_positions(emit: Emitter, site: NodeSite) -> Value:
    coordinates: list[Value | Array] = list(np.indices(site[1].shape, sparse=True))
    known = site.known(1)
    coordinates[site.axis(0)] = site[1] if known is None else known
    return _flat_positions(emit, coordinates, site[0].shape)


def _rows(emit: Emitter, site: NodeSite, batch_axes: int) -> tuple[Value, Value]:
    """For the ND ops: the data with its indexed axes merged into one, and the positions along that."""
    x, indices, known = site[0], site[1], site.known(1)
    *shape, depth = indices.shape
    coordinates: list[Value | Array] = list(np.indices(shape, sparse=True)[:batch_axes])
    for entry in range(depth):
        column = emit.slice(indices, {len(shape): range(entry, entry + 1)})
        coordinates.append(emit.reshape(column, shape) if known is None else known[..., entry])
    lengths, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    positions = emit.broadcast(_flat_positions(emit, coordinates, lengths), shape)
    return emit.reshape(x, (math.prod(lengths), *rest)), positions


def _gather_elements(emit: Emitter, site: NodeSite) -> Value:
    return emit.value("gather", emit.reshape(site[0], [site[0].type.elements]), _element_positions(emit, site))


def _scatter_product(emit: Emitter, base: Value, positions: Value, updates: Value) -> Value:
    """Each update becomes the product of all those to its row, so that it does not matter which is written last."""
    count, width, updates = positions.type.elements, math.prod(base.shape[1:]), emit.widened(updates)
    rows = emit.value("gather", emit.array(np.arange(base.shape[0])), positions)
    same = emit("eq", emit.reshape(rows, (count, 1, 1)), emit.reshape(rows, (1, count, 1)))
    products = product_along(emit, emit("where", same, emit.reshape(updates, (count, 1, width)), 1), 0)
    scaled = emit("mul", emit.widened(emit.value("gather", base, positions)), emit.reshape(products, updates.shape))
    return emit.value("scatter", base, positions, emit.cast(scaled, base.dtype), reduce="none")


def _scatter_mean(emit: Emitter, base: Value, positions: Value, updates: Value) -> Value:
    """The base counts as one of the values. The mean of integers is rounded down."""
    wide, divide = (F32, "div") if base.dtype.is_float else (I32, "floordiv")
    totals = emit.value("scatter", emit.cast(base, wide), positions, emit.cast(updates, wide), reduce="add")
    own, each = emit.full(1, wide, base.shape[:1]), emit.full(1, wide, positions.shape)
    counts = emit.value("scatter", own, positions, each, reduce="add")
    return emit.cast(emit(divide, totals, emit.reshape(counts, counts.shape + (1,) * len(base.shape[1:]))), base.dtype)


def _scatter(emit: Emitter, site: NodeSite, base: Value, positions: Value) -> Value:
    updates, reduction = site[2], site.attribute("reduction", "none")
    if reduction in ("none", "add", "max"):
        result = emit.value("scatter", base, positions, updates, reduce=reduction)
    elif reduction == "min":
        # -1 - x reverses the order of all integers, where -x would leave the least in place.
        mirror = partial(emit, "neg") if base.dtype.is_float else partial(emit, "sub", -1)
        result = mirror(emit.value("scatter", mirror(base), positions, mirror(updates), reduce="max"))
    elif reduction == "mean":
        result = _scatter_mean(emit, base, positions, updates)
    elif reduction == "mul":
        result = _scatter_product(emit, base, positions, updates)
    else:
        raise unsupported(f"the reduction `{reduction}`")
    return emit.reshape(result, site[0].shape)


def _scatter_elements(emit: Emitter, site: NodeSite) -> Value:
    return _scatter(emit, site, emit.reshape(site[0], [site[0].type.elements]), _element_positions(emit, site))


def _one_hot(emit: Emitter, site: NodeSite) -> Value:
    indices, depth = emit.cast(site[0], I32), int(site.fixed(1).item())
    axis = checked_axis(site.attribute("axis", -1), len(indices.shape) + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    indices = emit.reshape(
        emit("add", indices, emit("where", emit("lt", indices, 0), depth, emit.full(0, I32))), (*before, 1, *after)
    )
    classes = emit.reshape(emit.value("arange", n=depth), (depth, *[1] * len(after)))
    off, on = (emit.reshape(emit.slice(site[2], {0: range(at, at + 1)}), ()) for at in (0, 1))
    return emit("where", emit("eq", indices, classes), on, off)


def _range(emit: Emitter, site: NodeSite) -> Value:
    """From a start that is known only in a run, to that start plus a constant: the positions of new tokens."""
    start, limit = site[0], emit.maker[site[1]]
    spans = [emit.numbers[v] for v in limit.operands if v in emit.numbers and start in set(limit.operands) - {v}]
    if start.dtype != I32 or limit.op != "add" or not spans:
        message = "its length must be a constant, but depends on an input"
        raise Error(message, help="use integers, and make its limit its start plus a constant")
    step = int(site.fixed(2).item())
    return emit("add", start, emit("mul", emit.value("arange", n=len(range(0, int(spans[0]), step))), step))


INDEXING: dict[str, Lowering] = {
    "OneHot": _one_hot,
    "Range": _range,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": lambda emit, site: emit.value("gather", *_rows(emit, site, site.attribute("batch_dims", 0))),
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda emit, site: _scatter(emit, site, *_rows(emit, site, 0)),
}
