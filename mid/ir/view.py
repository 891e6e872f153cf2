"""Shape ops move nothing by themselves: a chain of them is a view, which the next move reads through."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tilewright.base.arrays import Shape
from tilewright.base.errors import InvalidProgram
from tilewright.base.lazy import lazy
from tilewright.ops.views import Broadcast, Reshape, ShapeOp, ShapeOps, Slice, Transpose, Windows, rearranged


class Group(NamedTuple):
    """Counting through the `target` axes, element j is element `start + step * j` of the `source` axes.

    With `windows`, j first counts through those stretches, each given by its start and its length.
    """

    source: tuple[int, ...]
    target: tuple[int, ...]
    start: int = 0
    step: int = 1
    windows: tuple[tuple[int, int], ...] = ()


class View(Struct, frozen=True, cache_hash=True, dict=True):
    """Each axis longer than 1 is in one group. Groups are independent, so a move is their product."""

    source_shape: Shape
    shape: Shape
    groups: tuple[Group, ...]

    @lazy
    def is_identity(self) -> bool:
        return self == identity(self.source_shape)

    @lazy
    def is_one_to_one(self) -> bool:
        return all(map(self._is_whole, self.groups))

    @lazy
    def is_reshape(self) -> bool:
        sources = [axis for group in self.groups for axis in group.source]
        targets = [axis for group in self.groups for axis in group.target]
        return self.is_one_to_one and sources == sorted(sources) and targets == sorted(targets)

    def source_axis(self, axis: int) -> int | None:
        """The axis of the source that this axis is, whole and alone."""
        if self.is_identity:
            return axis
        return next((g.source[0] for g in self.groups if g.target == (axis,) and len(g.source) == 1), None)

    @lazy
    def as_ops(self) -> ShapeOps:
        """A one-to-one view, as at most three ops."""
        sources = [axis for group in self.groups for axis in group.source]
        targets = [axis for group in self.groups for axis in group.target]
        sources += [axis for axis in range(len(self.source_shape)) if axis not in sources]
        targets += [axis for axis in range(len(self.shape)) if axis not in targets]
        back = tuple(targets.index(axis) for axis in range(len(targets)))
        return (Transpose(tuple(sources)), Reshape(tuple(self.shape[axis] for axis in targets)), Transpose(back))

    def inverse(self, shape: Shape) -> "View | None":
        """For a one-to-one view: what turns an operand that broadcasts to it into one for its source."""
        if shape not in self._inverses:
            self._inverses[shape] = self._inverse(shape)
        return self._inverses[shape]

    @lazy
    def _inverses(self) -> dict[Shape, "View | None"]:
        return {}

    def _inverse(self, shape: Shape) -> "View | None":
        kept = [group for group in self.groups if any(shape[axis] != 1 for axis in group.target)]
        if any(shape[axis] == 1 for group in kept for axis in group.target):
            return None
        present = {axis for group in kept for axis in group.source}
        restored = tuple(extent if axis in present else 1 for axis, extent in enumerate(self.source_shape))
        return View(shape, restored, tuple(Group(group.target, group.source) for group in kept))

    def then(self, op: ShapeOp) -> "View | None":
        """None where the groups cannot express the result; one op on a stored tensor always works."""
        if not isinstance(op, Windows) and any(group.windows for group in self.groups):
            return None
        match op:
            case Windows():
                return self._windowed(op)
            case Transpose(axes):
                moved = [group._replace(target=tuple(map(axes.index, group.target))) for group in self.groups]
                return self._with(tuple(self.shape[axis] for axis in axes), moved)
            case Broadcast(shape):
                grown = [Group((), (axis,)) for axis, extent in enumerate(shape) if extent != self.shape[axis]]
                return self._with(shape, [*self.groups, *grown])
            case Slice():
                return self._sliced(op)
            case Reshape(shape):
                return self._reshaped(shape)
            case _:
                raise InvalidProgram("a block of a pass is cut from a tensor that is not in DRAM")

    def _is_whole(self, group: Group) -> bool:
        same_size = _size(self.source_shape, group.source) == _size(self.shape, group.target)
        return same_size and (group.start, group.step, group.windows) == (0, 1, ())

    def _windowed(self, op: Windows) -> "View | None":
        shape = (*self.shape[: op.axis], sum(op.lengths), *self.shape[op.axis + 1 :])
        if self.shape[op.axis] == 1:
            return self._with(shape, [*self.groups, *[Group((), (op.axis,))] * (shape != self.shape)])
        own = next(group for group in self.groups if op.axis in group.target)
        if own.target[1:] and len(shape) - 1 in own.target:  # there could be a stretch for each element
            return None
        places = np.arange(_size(self.shape, own.target))
        if own.windows:
            places = np.concatenate([np.arange(start, start + length) for start, length in own.windows])
        places = places.reshape([self.shape[axis] for axis in own.target])
        places = rearranged(places, (replace(op, axis=own.target.index(op.axis)),)).ravel()
        firsts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        moved = own._replace(target=tuple(axis for axis in own.target if shape[axis] > 1), windows=())
        if firsts[1:].size:
            lengths = np.diff(firsts, append=len(places))
            moved = moved._replace(windows=tuple(zip(places[firsts].tolist(), lengths.tolist(), strict=True)))
        else:
            moved = moved._replace(start=own.start + own.step * int(places[0]))
        return self._with(shape, [moved if group is own else group for group in self.groups])

    def _sliced(self, op: Slice) -> "View | None":
        groups = []
        for group in self.groups:
            cut = [a for a in group.target if (op.starts[a], op.steps[a], op.shape[a]) != (0, 1, self.shape[a])]
            if cut and group.source:
                axis, *inner = group.target
                step = op.steps[axis] if op.shape[axis] > 1 else 1
                if cut != [axis] or (inner and step != 1):
                    return None
                start = group.start + group.step * op.starts[axis] * _size(self.shape, inner)
                group = group._replace(start=start, step=group.step * step)
            groups.append(group._replace(target=tuple(a for a in group.target if op.shape[a] != 1)))
        return self._with(op.shape, groups)

    def _reshaped(self, shape: Shape) -> "View | None":
        groups = list(self.groups)
        runs = list(_equal_runs(self.shape, shape))
        for old, _ in runs:
            for outer_axis, inner_axis in pairwise(old):
                outer, inner = (next(g for g in groups if a in g.target) for a in (outer_axis, inner_axis))
                joined = outer if outer is inner else self._joined(outer, inner)
                if joined is None or joined.target.index(inner_axis) != joined.target.index(outer_axis) + 1:
                    return None
                groups = [group for group in groups if group not in (outer, inner)] + [joined]
        renamed = {old[0]: new for old, new in runs}
        targets = (tuple(new for old in group.target for new in renamed.get(old, ())) for group in groups)
        return self._with(shape, [group._replace(target=new) for group, new in zip(groups, targets, strict=True)])

    def _joined(self, outer: Group, inner: Group) -> Group | None:
        source, target = outer.source + inner.source, outer.target + inner.target
        if not source:
            return Group(source, target)
        if outer.source and outer.step == 1 and self._is_whole(inner):
            return Group(source, target, outer.start * _size(self.shape, inner.target))
        return None

    def _with(self, shape: Shape, groups: Sequence[Group]) -> "View":
        """With the groups as small as they go and in order, so that equal views compare equal."""
        view = replace(self, shape=shape)
        smallest = (part for group in groups for part in view._parted(group))
        return replace(view, groups=tuple(sorted(group for group in smallest if group.source or group.target)))

    def _parted(self, group: Group) -> Iterator[Group]:
        source, target, start, step, windows = group
        if not source:
            yield from (Group((), (axis,)) for axis in target)
            return
        inner_targets = {_size(self.shape, target[at:]): at for at in range(len(target))}
        for at in range(len(source) - 1, 0, -1):
            size = _size(self.source_shape, source[at:])
            if step == 1 and not windows and size in inner_targets and start % size == 0:
                yield Group(source[at:], target[inner_targets[size] :])
                yield from self._parted(Group(source[:at], target[: inner_targets[size]], start // size))
                return
        yield group if target else Group(source, (), start)


@lru_cache(maxsize=1 << 12)
def identity(shape: Shape) -> View:
    return View(shape, shape, tuple(Group((axis,), (axis,)) for axis, n in enumerate(shape) if n != 1))


@lru_cache(maxsize=1 << 14)
def compose(shape: Shape, ops: ShapeOps) -> tuple[View, ShapeOps]:
    """The view that the longest possible start of `ops` makes of a tensor, and the ops that remain."""
    view = identity(shape)
    for done, op in enumerate(ops):
        if (longer := view.then(op)) is None:
            return view, ops[done:]
        view = longer
    return view, ()


def _size(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _equal_runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes in two shapes that hold equally many elements."""
    olds, news = ([axis for axis, extent in enumerate(shape) if extent != 1] for shape in (old, new))
    while olds:
        left, right = [olds.pop(0)], [news.pop(0)]
        while _size(old, left) != _size(new, right):
            if _size(old, left) < _size(new, right):
                left.append(olds.pop(0))
            else:
                right.append(news.pop(0))
        yield left, right
