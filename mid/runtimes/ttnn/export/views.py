"""Chains of shape ops: the order in which they take a tensor's elements, and the fewest calls that do the same."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.mid.ir.view import compose
from tilewright.ops.views import Broadcast, Reshape, ShapeOp, ShapeOps, Slice, Transpose, shape_after


class Run(NamedTuple):
    length: int
    stride: int


class Walk(NamedTuple):
    """Through the elements of a tensor: from a `start`, in the fewest nested `runs`."""

    start: int
    runs: tuple[Run, ...]


def _merged(runs: Iterable[Run]) -> list[Run]:
    merged: list[Run] = []
    for run in (run for run in runs if run.length > 1):
        if merged and merged[-1].stride == run.length * run.stride:
            merged[-1] = Run(merged[-1].length * run.length, run.stride)
        else:
            merged.append(run)
    return merged


def _by_axis(runs: Iterable[Run], shape: Shape) -> list[list[Run]] | None:
    """None if an axis would end in the middle of a run's pass."""
    pending, axes = _merged(runs), [list[Run]() for _ in shape]
    for axis, length in zip(reversed(axes), reversed(shape), strict=True):
        while length > 1:
            run = pending.pop()
            if max(run.length, length) % (taken := min(run.length, length)):
                return None
            axis.insert(0, Run(taken, run.stride))
            pending += [Run(run.length // taken, run.stride * taken)] * (run.length > taken)
            length //= taken
    return axes


def walk_of(shape: Shape, ops: ShapeOps) -> Walk | None:
    """None if strides cannot express it."""
    start, runs = 0, [Run(math.prod(shape), 1)]
    for op in ops:
        if not isinstance(op, Reshape):
            if (axes := _by_axis(runs, shape)) is None:
                return None
            if isinstance(op, Transpose):
                axes = [axes[axis] for axis in op.axes]
            lengths = () if isinstance(op, Transpose) else zip(shape, shape_after(shape, (op,)), strict=True)
            for axis, (old, new) in enumerate(lengths):
                if isinstance(op, Broadcast) and old != new:
                    axes[axis] = [Run(new, 0)]
                elif isinstance(op, Slice) and old > 1 and (op.starts[axis], op.steps[axis], new) != (0, 1, old):
                    if axes[axis][1:]:
                        return None
                    start += op.starts[axis] * axes[axis][0].stride
                    axes[axis] = [Run(new, op.steps[axis] * axes[axis][0].stride)]
            runs = list(itertools.chain(*axes))
        shape = shape_after(shape, (op,))
    return Walk(start, tuple(_merged(runs)))


def shortened(shape: Shape, ops: ShapeOps) -> ShapeOps:
    """The same, with no op that changes nothing, and no reshape right after another."""
    if not math.prod(end := shape_after(shape, ops)) or not math.prod(shape):
        return ops
    ways = [_without_idle_ops(shape, ops)]
    if (walk := walk_of(shape, ops)) and not walk.start:
        stored = sorted(walk.runs, key=lambda run: -run.stride)
        if _merged(stored) == _merged([Run(math.prod(shape), 1)]):
            order = Transpose(tuple(map(stored.index, walk.runs)))
            ways.append(_without_idle_ops(shape, (Reshape(tuple(run.length for run in stored)), order, Reshape(end))))
    return min(ways, key=lambda own: sum(not isinstance(op, Reshape) for op in own))


def _without_idle_ops(shape: Shape, ops: ShapeOps) -> ShapeOps:
    short, now, known = list[ShapeOp](), shape, shape
    for op in ops:
        after = shape_after(now, (op,))
        if not compose(now, (op,))[0].is_reshape:
            short += [Reshape(now)] * (now != known) + [op]
            known = after
        now = after
    return (*short, *[Reshape(now)] * (now != known))


def only_reshapes(shape: Shape, ops: ShapeOps) -> bool:
    return all(isinstance(op, Reshape) for op in shortened(shape, ops))


def keeps_blocks(shape: Shape, ops: ShapeOps, block: int) -> bool:
    """Whether the elements that share an exponent still do so afterwards."""
    width, new_width = (each[-1] if each else 1 for each in (shape, shape_after(shape, ops)))
    if not (walk := walk_of(shape, ops)) or (new_width != width and (width % block or new_width % block)):
        return False
    *outer, inner = walk.runs or [Run(1, 1)]
    grain = width if new_width == width else block
    return inner.stride == 1 and not any(n % grain for n in (walk.start, inner.length, *(run.stride for run in outer)))


def undone(shape: Shape, ops: ShapeOps) -> ShapeOps:
    """What leads back to a tensor from these one-to-one ops of it."""
    back: list[ShapeOp] = []
    for at, op in enumerate(ops):
        if isinstance(op, Transpose):
            back.append(Transpose(tuple(map(op.axes.index, range(len(op.axes))))))
        else:
            back.append(Reshape(shape_after(shape, ops[:at])))
    return tuple(reversed(back))


def all_entries(counts: Shape) -> list[Shape]:
    return list(itertools.product(*map(range, counts)))


def entries_read(counts: Shape, size: int, shape: Shape, ops: ShapeOps) -> list[Shape]:
    """A tensor is so many entries of this `size`. Gives the one that `ops` keep to, or else all."""
    entries = all_entries(counts)
    if walk := walk_of(shape, ops):
        reaches = [(run.length - 1) * run.stride for run in walk.runs]
        first, last = (walk.start + sum(end(reach, 0) for reach in reaches) for end in (min, max))
        return [entries[first // size]] if first // size == last // size else entries
    return entries
