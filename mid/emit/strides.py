"""Shape ops on an array in DRAM, as the strides that a transfer can follow."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from tilewright.base.arrays import Shape
from tilewright.base.cursors import Cursor
from tilewright.machine.dram import Window
from tilewright.mid.ir.layout import Partition
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import View, compose
from tilewright.ops.views import Cutout, ShapeOps, Slice, Transpose


class _Axis(NamedTuple):
    """A block that may reach past the ends of its axis has that axis's length as its `bound`."""

    length: int
    stride: int
    bound: int = 0
    corner: int = 0
    moves: tuple[tuple[Cursor, int], ...] = ()


class _Strided(NamedTuple):
    axes: tuple[_Axis, ...]
    start: int = 0
    slices: tuple[tuple[Cursor, int], ...] = ()
    fill: float = 0

    @property
    def shape(self) -> Shape:
        return tuple(axis.length for axis in self.axes)

    @property
    def window(self) -> Window:
        shape, strides = tuple(a.bound or a.length for a in self.axes), tuple(a.stride for a in self.axes)
        moves = tuple((cursor, at, step) for at, axis in enumerate(self.axes) for cursor, step in axis.moves)
        corner = tuple(axis.corner for axis in self.axes)
        return Window(shape, strides, self.start, moves, self.slices, corner if any(corner) else (), self.fill)

    def through(self, view: View) -> "_Strided | None":
        axes, start = [_Axis(length, 0) for length in view.shape], self.start
        if any(axis.bound and axis.length == 1 for axis in self.axes):
            return self if view.is_identity else None
        for source, target, first, step, windows in view.groups:
            old, lengths = [self.axes[at] for at in source], [view.shape[at] for at in target]
            if any(axis.bound for axis in old):
                if (lengths, first, step, windows) != ([old[0].length], 0, 1, ()) or old[1:]:
                    return None
                axes[target[0]] = old[0]
                continue
            if windows or any(outer.stride != inner.stride * inner.length for outer, inner in pairwise(old)):
                return None
            unit = old[-1].stride if old else 0
            start += first * unit
            for at, length, stride in zip(target, lengths, _strides(lengths), strict=True):
                axes[at] = _Axis(length, stride * step * unit)
        return self._replace(axes=tuple(axes), start=start)

    def cut_out(self, cutout: Cutout) -> "_Strided | None":
        axes, slices, fill = list(self.axes), self.slices, self.fill
        for at, cursor, count, step, start in cutout.sweeps:
            old, length = axes[at], cutout.shape[at]
            overhangs = start < 0 or start + (count - 1) * step + length > old.length
            if old.bound and overhangs:
                return None
            if old.bound or overhangs:
                moves = (*old.moves, (cursor, step))
                axes[at] = _Axis(length, old.stride, old.bound or old.length, old.corner + start, moves)
                fill = cutout.fill if overhangs else fill
            else:
                axes[at], slices = _Axis(length, old.stride), (*slices, (cursor, step * old.stride))
        return self._replace(axes=tuple(axes), slices=slices, fill=fill)


@lru_cache(maxsize=1 << 12)
def _strided(shape: Shape, stack: tuple[tuple[Cursor, int], ...], ops: ShapeOps) -> _Strided | None:
    cutouts = [at for at, op in enumerate(ops) if isinstance(op, Cutout)]
    if cutouts:
        before, cutout = _strided(shape, stack, ops[: cutouts[-1]]), ops[cutouts[-1]]
        assert isinstance(cutout, Cutout)
        strided, ops = before and before.cut_out(cutout), ops[cutouts[-1] + 1 :]
    else:
        strides = _strides([*(count for _, count in stack), *shape])
        slices = tuple(zip((cursor for cursor, _ in stack), strides, strict=False))
        strided = _Strided(tuple(map(_Axis, shape, strides[len(stack) :])), 0, slices)
    if strided is None:
        return None
    view, remaining = compose(strided.shape, ops)
    return None if remaining else strided.through(view)


def window_on(tensor: Tensor, ops: ShapeOps) -> Window | None:
    """`ops` of a tensor by strides, unless they mix its axes too much for that."""
    strided = _strided(tensor.partition.shape, tensor.stack, ops)
    return strided.window if strided else None


def whole_window(tensor: Tensor) -> Window:
    window = window_on(tensor, ())
    assert window
    return window


def strided_length(tensor: Tensor, ops: ShapeOps) -> int:
    """The most of the first `ops` that a window can stand for."""
    return next(count for count in range(len(ops), -1, -1) if window_on(tensor, ops[:count]))


class Reading(NamedTuple):
    """What is wanted is `ops` of the block of this `shape` that the window gives."""

    window: Window
    shape: Shape
    ops: ShapeOps


def as_it_lies(tensor: Tensor, ops: ShapeOps) -> Reading:
    """The least that can be read for `ops` of a tensor, in the order in which it is stored and with no gap in a row."""
    narrowing = [at + 1 for at, op in enumerate(ops) if isinstance(op, Slice | Cutout)]
    count = next((count for count in reversed(narrowing) if window_on(tensor, ops[:count])), 0)
    strided = _strided(tensor.partition.shape, tensor.stack, ops[:count])
    assert strided
    if not count:
        return Reading(strided.window, strided.shape, ops)
    order = [at for _, at in sorted((-abs(axis.stride) or -math.inf, at) for at, axis in enumerate(strided.axes))]
    strided = strided._replace(axes=tuple(strided.axes[at] for at in order))
    back: ShapeOps = (Transpose(tuple(map(order.index, range(len(order))))),)
    if order and skips_columns(tensor, strided.window):
        *outer, (length, step, bound, corner, moves) = strided.axes
        dense = _Axis(length * step, 1, bound * step, corner * step, tuple((c, n * step) for c, n in moves))
        ones, skipped = (1,) * len(outer), strided.start % step
        back = (Slice((*(0,) * len(outer), skipped), (*ones, step), strided.shape), *back)
        strided = strided._replace(axes=(*outer, dense), start=strided.start - skipped)
    return Reading(strided.window, strided.shape, (*back, *ops[count:]))


def skips_columns(tensor: Tensor, window: Window) -> bool:
    """Whether it takes every second column, or every third..., for each of which a bank would need a request."""
    strides = [stride for stride in (*window.strides, *(stride for _, stride in window.slices)) if stride]
    step, columns = min(strides, key=abs, default=1), tensor.paged.columns
    return step in window.strides and 1 < step < columns and not any(each % step for each in (columns, *strides))


def keeps_blocks(tensor: Tensor, window: Window, partition: Partition) -> bool:
    """Whether each shard of the window is made of whole blocks of the tensor, as a packed one must be."""
    if not (block := tensor.dtype.format.block):
        return True
    if not (window.shape and tensor.partition.shape) or (window.strides[-1] != 1 and window.shape[-1] > 1):
        return False
    columns, last = tensor.partition.shape[-1], len(window.shape) - 1
    unit = columns if columns % block else block
    ends_well = window.shape[-1] == columns or not (window.shape[-1] % block or columns % block)
    starts = (*partition.cuts[-1].array[:-1].tolist(), *(step for _, axis, step in window.moves if axis == last))
    steps = (window.start, *window.strides[:-1], *(stride for _, stride in window.slices))
    return ends_well and not any(start % block for start in starts) and not any(step % unit for step in steps)


def direct_window(tensor: Tensor, ops: ShapeOps, partition: Partition) -> Window | None:
    """`ops` of a tensor, if each shard of that can be read as it is."""
    window = window_on(tensor, ops)
    return window if window and keeps_blocks(tensor, window, partition) and not skips_columns(tensor, window) else None


def moved(window: Window, *moves: tuple[Cursor, int, int]) -> Window:
    """With its block moved further, each time by a cursor's steps along an axis."""
    return replace(window, moves=window.moves + moves)


def _strides(shape: Shape | list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
