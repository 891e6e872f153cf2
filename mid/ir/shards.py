"""Symbolic layouts: how a tensor would lie under each of many grids, with no table of owners."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape
from tilewright.base.dtypes import DType
from tilewright.base.lazy import lazy
from tilewright.base.sharing import Shared
from tilewright.mid.ir.layout import Partition
from tilewright.ops.blocks import Block


class Axis(NamedTuple):
    """One axis in `parts`, of which the largest has `size` elements. Neighbouring parts lie `stride` tiles apart.

    Each figure is a number, or an array with an entry for each grid.
    """

    size: Any = 1
    parts: Any = 1
    stride: Any = 0


@dataclass(frozen=True)
class Shards(Shared):
    """Tiles that differ only along one of the axes `shared` hold copies. Strides count along rows of `width` tiles."""

    axes: tuple[Axis, ...]
    width: Any
    shared: tuple[Axis, ...] = ()
    boxes: tuple[tuple[int, int], tuple[int, int]] | None = None  # the `box` and the `audience`, if strides do not tell

    @lazy
    def sizes(self) -> tuple[Any, ...]:
        return tuple(axis.size for axis in self.axes)

    @lazy
    def parts(self) -> tuple[Any, ...]:
        return tuple(axis.parts for axis in self.axes)

    @lazy
    def elements(self) -> Any:
        return math.prod(self.sizes)

    @lazy
    def count(self) -> Any:
        return math.prod(self.parts)

    @lazy
    def copies(self) -> Any:
        return math.prod(axis.parts for axis in self.shared)

    @lazy
    def box(self) -> tuple[Any, Any]:
        """The width and the height of the rectangle around all the tiles."""
        return self.boxes[0] if self.boxes else _box((*self.axes, *self.shared), self.width)

    @lazy
    def audience(self) -> tuple[Any, Any]:
        """The same for the tiles that hold one shard."""
        return self.boxes[1] if self.boxes else _box(self.shared, self.width)

    def project(self, axes: Sequence[int | None], uncut: Shape = ()) -> "Shards":
        """Of a tensor with these of the axes, None being one of length 1, and then some that are whole."""
        own = (*(Axis() if axis is None else self.axes[axis] for axis in axes), *map(Axis, uncut))
        shared = (*self.shared, *(each for at, each in enumerate(self.axes) if at not in axes and _is_cut(each)))
        return Shards(own, self.width, shared, self.boxes if len(shared) == len(self.shared) else None)

    def block(self, dtype: DType, panel: int = 0) -> Block:
        return Block(dtype, self.sizes, panel)

    def take(self, rows: Any) -> "Shards":
        def some(figure: Any) -> Any:
            return figure[..., rows] if np.ndim(figure) else figure

        axes, shared = (tuple(Axis(*map(some, axis)) for axis in each) for each in (self.axes, self.shared))
        return Shards(axes, some(self.width), shared)


def _is_cut(axis: Axis) -> bool:
    return isinstance(axis.parts, np.ndarray) or axis.parts > 1


def _box(axes: Sequence[Axis], width: Any) -> tuple[Any, Any]:
    across = sum((axis.parts - 1) * (axis.stride % width) for axis in axes)
    return np.minimum(across + 1, width), sum((axis.parts - 1) * axis.stride for axis in axes) // width + 1


@lru_cache(maxsize=1 << 10)
def shards_of(partition: Partition, width: int, is_stack: bool = False) -> Shards:
    """One layout as a symbolic one. Its box leaves out the rows and the columns of tiles that it does not use.

    If it `is_stack`, the parts of its first axis count as copies.
    """
    grid = np.moveaxis(partition.tile_grid[..., 0], 0, -1) if is_stack else partition.tile_grid
    corner, audience = grid.flat[0], grid.reshape(-1, grid.shape[-1])[0]
    strides = (abs(int(grid.take(-1, at).flat[0] - corner)) // max(n - 1, 1) for at, n in enumerate(grid.shape))
    *axes, shared = map(Axis, (*(cuts.largest for cuts in partition.cuts[is_stack:]), 1), grid.shape, strides)
    columns, rows = (int(np.count_nonzero(np.bincount(line.ravel()))) for line in (grid % width, grid // width))
    wide, high = (int(np.ptp(line)) + 1 for line in (audience % width, audience // width))
    return Shards(tuple(axes), width, (shared,) * (shared.parts > 1), ((columns, rows), (wide, high)))


def largest_part(extent: Any, parts: Any, grain: int) -> Any:
    return np.minimum(-(-extent // grain // parts) * grain, extent)


def on_first_tiles(shape: Shape, grains: Shape, parts: Sequence[Any], width: int) -> Shards:
    """`parts` has a column for each axis."""
    sizes, strides = map(largest_part, shape, parts, grains), (math.prod(parts[at + 1 :]) for at in range(len(shape)))
    return Shards(tuple(map(Axis, sizes, parts, strides)), width)


def aligned(parts: Sequence[Any], order: Sequence[int], room: tuple[int, int]) -> tuple[list[Any], Any]:
    """The strides and the width of a rectangle in which the last axes of `order` run along the rows of tiles.

    The axis that no longer fits in a row folds evenly. Where that would not fit in the `room`, the axes simply run on.
    """
    strides: list[Any] = [0] * len(parts)
    packed, (width, height, run) = strides.copy(), np.ones((3, *np.shape(parts[0])), np.int64)
    for axis in reversed(order):
        strides[axis], packed[axis] = width * height, run
        rows = np.where(height > 1, parts[axis], -(-parts[axis] // (room[0] // width)))
        width, height, run = width * -(-parts[axis] // rows), height * rows, run * parts[axis]
    fits = height <= room[1]
    return [np.where(fits, *pair) for pair in zip(strides, packed, strict=True)], np.where(fits, width, room[0])


def shared_out(sizes: Sequence[Any], grains: Shape, among: Any, order: Sequence[int]) -> tuple[list[Any], list[Any]]:
    """The sizes of a block's pieces and their number along each axis, if so many tiles cut the axes in this order."""
    pieces, factors = list(sizes), [1] * len(sizes)
    for axis in order:
        factors[axis] = np.minimum(among, -(-sizes[axis] // grains[axis]))
        pieces[axis], among = largest_part(sizes[axis], factors[axis], grains[axis]), among // factors[axis]
    return pieces, factors


def pattern(parts: Sequence[Ints]) -> Ints:
    """By grid, a number for the set of the axes that it cuts."""
    return np.asarray(sum((column > 1) * 2**at for at, column in enumerate(parts)))
