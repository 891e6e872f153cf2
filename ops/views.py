"""The ways to rearrange a tensor. A chain of them is a view, which a move reads through."""

from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from tilewright.base.arrays import Array, Shape
from tilewright.base.cursors import Cursor


class Reshape(Struct, frozen=True, cache_hash=True):
    shape: Shape


class Transpose(Struct, frozen=True, cache_hash=True):
    axes: tuple[int, ...]


class Slice(Struct, frozen=True, cache_hash=True):
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape


class Broadcast(Struct, frozen=True, cache_hash=True):
    """Of the same rank as its operand."""

    shape: Shape


class Windows(Struct, frozen=True, cache_hash=True):
    """Stretches of one axis, which may overlap, laid end to end: blocks with their halos. None is empty."""

    axis: int
    starts: tuple[int, ...]
    lengths: tuple[int, ...]


class Sweep(NamedTuple):
    """Along an axis, the `count` blocks that a cursor counts begin `step` apart, from `start` on."""

    axis: int
    cursor: Cursor
    count: int  # type: ignore[assignment]
    step: int
    start: int


class Cutout(Struct, frozen=True, cache_hash=True):
    """The block that a pass of a loop works on, which only a transfer to or from DRAM can address.

    It reads as `fill` past the ends of its tensor.
    """

    shape: Shape
    sweeps: tuple[Sweep, ...]
    fill: float = 0


ShapeOp: TypeAlias = Reshape | Transpose | Slice | Broadcast | Windows | Cutout
ShapeOps: TypeAlias = tuple[ShapeOp, ...]


def with_rank(shape: Shape, rank: int) -> Reshape:
    return Reshape((1,) * (rank - len(shape)) + shape)


def swapped(rank: int) -> Transpose:
    """Transposes each matrix of a stack."""
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def shape_after(shape: Shape, ops: ShapeOps) -> Shape:
    for op in ops:
        match op:
            case Transpose(axes):
                shape = tuple(shape[axis] for axis in axes)
            case Windows(axis, _, lengths):
                shape = (*shape[:axis], sum(lengths), *shape[axis + 1 :])
            case _:
                shape = op.shape
    return shape


def rearranged(array: Array, ops: ShapeOps) -> Array:
    """The ops, on the host."""
    for op in ops:
        match op:
            case Reshape(shape):
                array = array.reshape(shape)
            case Transpose(axes):
                array = array.transpose(axes)
            case Slice(starts, steps, shape):
                array = array[tuple(map(slice, starts, [None] * len(steps), steps))][tuple(map(slice, shape))]
            case Broadcast(shape):
                array = np.broadcast_to(array, shape)
            case Windows(axis, starts, lengths):
                array = array.take(np.concatenate(list(map(np.arange, starts, np.add(starts, lengths)))), axis)
    return array
