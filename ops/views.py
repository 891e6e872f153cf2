"""The ways to rearrange a tensor. A chain of them is a view, which a move reads through."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from tilewright.base.arrays import Array, Shape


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


ShapeOp: TypeAlias = Reshape | Transpose | Slice | Broadcast | Windows
ShapeOps: TypeAlias = tuple[ShapeOp, ...]


def with_rank(shape: Shape, rank: int) -> Reshape:
    return Reshape((1,) * (rank - len(shape)) + shape)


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
