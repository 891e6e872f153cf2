"""State. A cache has a tensor for each layer, as `[users, heads, slots, features]`, which is written in place."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.base.arrays import ceil_div
from tilewright.mid.emit.draft import Placed
from tilewright.mid.ir.steps import Load
from tilewright.mid.runtimes.ttnn.export import conversions, views
from tilewright.mid.runtimes.ttnn.export.calls import Held
from tilewright.mid.runtimes.ttnn.export.loads import Form
from tilewright.mid.runtimes.ttnn.export.lookups import positions
from tilewright.mid.runtimes.ttnn.export.tensors import Source, Stored, Tensors
from tilewright.mid.runtimes.ttnn.export.text import Code
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules.attention import cache_fault
from tilewright.mid.runtimes.ttnn.rules.tensors import Memory, Shards
from tilewright.ops.views import Reshape, ShapeOps, Slice, Transpose, shape_after

_ONLY_CACHES = "ttnn writes in place only to a cache: a state, of whose old value nothing is read afterwards"


class _Axes(NamedTuple):
    """So many leading axes are `listed`, and a write fills some of the axis `slots`."""

    listed: int
    slots: int


def _axes_of(tensors: Tensors, op: Op) -> _Axes:
    (stage,), calls = op.stages, tensors.calls
    (whole, block), starts = (value.shape for value in stage.node.operands[:2]), stage.node.operands[2:]
    partial = [axis for axis, (own, n) in enumerate(zip(block, whole, strict=True)) if own < n]
    slots = partial[-1] if partial else len(whole) - 2
    is_known = (n is not None or v.name in tensors.loads.bodies for v, n in zip(starts, stage.numbers[2:], strict=True))
    known = [*is_known, *[True] * len(whole)]
    listed = next(axis for axis in range(len(whole)) if axis >= slots or block[axis] > 1 or not known[axis])
    if not 0 <= slots < len(whole) - 1 or any(listed <= axis < slots for axis in partial):
        reason = "ttnn writes whole rows of a cache, at one position for all users and heads of one layer"
        raise calls.refuse(reason, "put the layers first, and write all of each axis but the positions")
    listed = max((axis + 1 for axis in range(listed) if whole[axis] > 1), default=0)
    return _Axes(listed, slots)


def _as_cache(shape: tuple[int, ...], axes: _Axes) -> ShapeOps:
    """Of one layer's entry. Of the axes besides the slots and the features, the last is the heads."""
    own, slots = shape[axes.listed :], axes.slots - axes.listed
    others = [axis for axis in range(len(own) - 1) if axis != slots]
    *users, heads = (1, *(own[axis] for axis in others))
    return Transpose((*others, slots, len(own) - 1)), Reshape((math.prod(users), heads, own[slots], own[-1]))


def store(tensors: Tensors, load: Load, updates: Sequence[Op]) -> Stored:
    """Settles how a state lies on the device, given the writes into it."""
    shape, calls, name = load.value.shape, tensors.calls, load.value.name
    listed, ops = 0, ShapeOps((Reshape(conversions.at_least_matrix(shape)),))
    for op in updates:
        calls.node = op.stages[0].node
        axes = _axes_of(tensors, op)
        calls.require(None if axes == _axes_of(tensors, updates[0]) else "ttnn fills a cache along one axis")
        listed, ops = axes.listed, _as_cache(shape, axes)
    spec = tensors.spec_of(load.tensor, shape_after(shape[listed:], ops))
    form = Form("state", load.value, (), spec, (), listed, ops)
    tensors.loads.code(form, name)
    stored = Stored(form, name, views.undone(shape[listed:], ops))
    tensors.sources[load.tensor.name] = Source(stored)
    return stored


def write_update(tensors: Tensors, op: Op) -> None:
    calls, (stage,), (old, new, *placed) = tensors.calls, op.stages, op.operands[0]
    state = tensors.sources[old.tensor.name].origin if old else None
    if not (isinstance(state, Stored) and old and op.result and op.result.tensor.name == old.tensor.name):
        raise calls.refuse(_ONLY_CACHES)
    axes, block = _axes_of(tensors, op), stage.node.operands[1].shape
    starts: list[int | Code | Placed | None] = [
        int(number)
        if number is not None
        else Code(tensors.indices[value.name])
        if value.name in tensors.indices
        else own
        for value, number, own in zip(stage.node.operands[2:], stage.numbers[2:], placed, strict=True)
    ]
    starts += [0] * len(block)
    cache, start = tensors.entry(state, tuple(map(str, starts[: axes.listed]))), starts[axes.slots]
    ops = (Reshape(block[axes.listed :]), *_as_cache(block, axes))
    users, heads, count, features = shape_after(block, ops)
    calls.require(cache_fault(cache.spec, count, start if isinstance(start, int) else None, calls.machine.tile_count))
    if count > 1:
        entries = conversions.interleaved(calls, tensors.read(new, ops, cache.spec.dtype))
        for user in range(users):
            own = conversions.rearranged(
                calls, entries, (Slice((user, 0, 0, 0), (1,) * 4, (1, heads, count, features)),)
            )
            calls.add((), "fill_cache", [cache, own, user], {"update_idx": start}, planned=user == 0)
        return
    shards = Shards(users, 1, ceil_div(heads, PAGE), ceil_div(features, PAGE), tuple(range(users)), by_height=True)
    ops, dtype = (*ops, Reshape((1, users, heads, features))), "f32" if cache.spec.dtype == "f32" else "bf16"
    entry = conversions.moved(calls, tensors.read(new, ops, dtype), Memory(True, shards))
    where: dict[str, object] = (
        {"update_idxs": [start] * users}
        if isinstance(start, int | Code)
        else {"update_idxs_tensor": positions(tensors, start, stage.node.operands[2 + axes.slots].type.elements, users)}
    )
    calls.add((), "experimental.paged_update_cache", [cache, entry], where, planned=True)


def keep(tensors: Tensors, states: Sequence[tuple[Load, Stored]], outputs: dict[str, Held]) -> None:
    """Copies each state's next value into its memory, once all that lies in such memory is out of the way."""
    calls, replaced = tensors.calls, []
    for load, stored in states:
        if tensors.sources[load.tensor.name] != Source(stored):
            calls.require(_ONLY_CACHES if stored.form.listed else None)
            spec = stored.form.spec
            new = tensors.read(
                Placed(load.tensor), (Reshape(load.value.shape), *stored.form.inner), spec.dtype, spec.memory
            )
            replaced.append((new, tensors.entry(stored, ())))

    def apart(held: Held) -> Held:
        is_own = held.variable and held.variable not in calls.carried
        return held if is_own or not replaced else calls.call(f"{held.name} copy", held.spec, "clone", held)

    outputs |= {name: apart(held) for name, held in outputs.items()}
    for new, home in [(apart(new), home) for new, home in replaced]:
        calls.add((), "copy", [new, home], {})
