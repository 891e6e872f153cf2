"""Where a tensor lives: how it is cut, which tiles own the shards, and the order within a shard."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np
from msgspec import Struct

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.base.lazy import lazy
from tilewright.machine.dram import Sharding
from tilewright.ops.blocks import Block, Geometry, geometry

SHORTEST_RUN = 32  # bytes of a row that a spread tensor keeps together, to bound the number of messages


class _Column:
    """An array that exists once for each content, so that prices can be cached by its identity."""

    _alive: ClassVar[WeakValueDictionary[tuple[type, Shape, bytes], Any]] = WeakValueDictionary()
    array: Ints

    def __new__(cls, array: Ints) -> Self:
        array = np.ascontiguousarray(array, np.int64)
        key = (cls, array.shape, hashlib.sha1(array.data, usedforsecurity=False).digest())
        column = super().__new__(cls)
        column.array = array
        known: Self = cls._alive.setdefault(key, column)
        return known

    def __reduce__(self) -> tuple[type, tuple[Ints]]:
        return type(self), (self.array,)


class Cuts(_Column):
    """One axis in parts: `array` holds where each starts, and then the end."""

    @lazy
    def sizes(self) -> Ints:
        return self.array[1:] - self.array[:-1]

    @lazy
    def parts(self) -> int:
        return len(self.array) - 1

    @lazy
    def extent(self) -> int:
        return int(self.array[-1])

    @lazy
    def largest(self) -> int:
        return int(self.sizes.max())

    @staticmethod
    def of_sizes(sizes: Ints) -> "Cuts":
        return Cuts(np.concatenate([[0], np.cumsum(sizes)]))


class Owners(_Column):
    """`array[shard, replica]` is a tile. No tile appears twice."""


@lru_cache(maxsize=1 << 12)
def split(extent: int, parts: int = 1, grain: int = 1) -> Cuts:
    """Whole grains dealt as evenly as they go, the larger parts first."""
    each, extra = divmod(ceil_div(extent, grain), parts)
    index = np.arange(parts + 1)
    return Cuts(np.minimum((index * each + np.minimum(index, extra)) * grain, extent))


@lru_cache(maxsize=1 << 8)
def first_tiles(count: int) -> Owners:
    return Owners(np.arange(count).reshape(count, 1))


@lru_cache(maxsize=1 << 8)
def on_rectangle(parts: Shape, strides: Shape, width: int, machine_width: int) -> Owners:
    """Of a grid whose strides count along the rows of a rectangle in the machine's corner."""
    numbers = sum(np.ix_(*(np.arange(count) * stride for count, stride in zip(parts, strides, strict=True))))
    return Owners(np.reshape(numbers + numbers // width * (machine_width - width), (-1, 1)))


class Partition(Struct, frozen=True, cache_hash=True, dict=True):
    """A grid of shards, numbered in row-major order."""

    cuts: tuple[Cuts, ...]
    owners: Owners

    @lazy
    def shape(self) -> Shape:
        return tuple(cuts.extent for cuts in self.cuts)

    @lazy
    def parts(self) -> Shape:
        return tuple(cuts.parts for cuts in self.cuts)

    @property
    def tiles(self) -> Ints:
        return self.owners.array

    @lazy
    def replicas(self) -> int:
        return int(self.tiles.shape[1])

    @property
    def tile_grid(self) -> Ints:
        """`tiles` with an axis for each axis of the tensor, then one for the replicas."""
        return self.tiles.reshape(*self.parts, -1)

    def extents(self) -> Ints:
        """`[shard, axis]`"""
        return self._by_shard([cuts.sizes for cuts in self.cuts])

    def origins(self) -> Ints:
        """`[shard, axis]`"""
        return self._by_shard([cuts.array[:-1] for cuts in self.cuts])

    def along(self, axis: int, by_part: Ints) -> Ints:
        """A table with a row for each part of one axis, as one with a row for each shard."""
        repeated = np.repeat(by_part, math.prod(self.parts[axis + 1 :]), axis=0)
        return np.tile(repeated, (math.prod(self.parts[:axis]), *(1,) * (by_part.ndim - 1)))

    def _by_shard(self, by_axis: Sequence[Ints]) -> Ints:
        table = np.empty((*self.parts, len(by_axis)), np.int64)
        for axis, column in enumerate(np.ix_(*by_axis)):
            table[..., axis] = column
        return table.reshape(len(self.tiles), len(by_axis))

    def __str__(self) -> str:
        copies = f", {self.replicas} copies" if self.replicas > 1 else ""
        return ("x".join(map(str, self.parts)) or "1") + copies


@lru_cache(maxsize=1 << 12)
def even(shape: Shape, parts: Shape, grains: Shape) -> Partition:
    """An even grid on the first tiles."""
    return Partition(tuple(map(split, shape, parts, grains)), first_tiles(math.prod(parts)))


def arranged(cuts: Sequence[Cuts], tile_grid: Ints) -> Partition:
    """`tile_grid` starts with the axes of the shards; its remaining axes are the replicas."""
    return Partition(tuple(cuts), Owners(tile_grid.reshape(math.prod(axis.parts for axis in cuts), -1)))


@lru_cache(maxsize=1 << 12)
def project(partition: Partition, axes: tuple[int | None, ...]) -> Partition:
    """Of a tensor with these of the axes, None being one of length 1: tiles that differ in others are replicas."""
    kept = [axis for axis in axes if axis is not None]
    cuts = [split(1) if axis is None else partition.cuts[axis] for axis in axes]
    return arranged(cuts, np.moveaxis(partition.tile_grid, kept, range(len(kept))))


@lru_cache(maxsize=1 << 12)
def stacked(partition: Partition, summed: tuple[int, ...]) -> Partition:
    """Of the partial results over the `summed` axes, side by side on a new first axis."""
    count = math.prod(partition.parts[axis] for axis in summed)
    cuts = [cuts for axis, cuts in enumerate(partition.cuts) if axis not in summed]
    return arranged([split(count, count), *cuts], np.moveaxis(partition.tile_grid, summed, range(len(summed))))


def widened(partition: Partition, extent: int) -> Partition:
    """With a further last axis, which is not cut."""
    return Partition((*partition.cuts, split(extent)), partition.owners)


def with_cuts(partition: Partition, axis: int, cuts: Cuts) -> Partition:
    return Partition((*partition.cuts[:axis], cuts, *partition.cuts[axis + 1 :]), partition.owners)


@lru_cache(maxsize=1 << 10)
def spread(partition: Partition, column_grain: int, fixed_axes: int = 0) -> Partition:
    """Each shard shared out among its replicas, along every axis but the first `fixed_axes`."""
    budget, cuts, factors = partition.replicas, [], []
    for axis, old in enumerate(partition.cuts):
        grain = column_grain if axis == len(partition.cuts) - 1 else 1
        grains = ceil_div(old.sizes, grain)
        factor = 1 if axis < fixed_axes else min(budget, int(grains.min()))
        index = np.arange(factor)
        each, extra = np.divmod(grains[:, None], factor)
        starts = old.array[:-1, None] + (index * each + np.minimum(index, extra)) * grain
        cuts.append(Cuts(np.append(starts, old.extent)))
        factors.append(factor)
        budget //= factor
    rank = len(factors)
    tiles = partition.tiles[:, : math.prod(factors)].reshape(*partition.parts, *factors)
    return arranged(cuts, tiles.transpose([axis + offset for axis in range(rank) for offset in (0, rank)]))


@lru_cache(maxsize=1 << 10)
def first_replica(partition: Partition) -> Partition:
    return arranged(partition.cuts, partition.tiles[:, 0])


@lru_cache(maxsize=1 << 10)
def sharding_of(partition: Partition) -> Sharding | None:
    """Of a matrix that is stored once, in shards of which only the last on each axis may be smaller."""
    if len(partition.cuts) != 2 or partition.replicas > 1:
        return None
    if any((cuts.sizes[:-1] != cuts.largest).any() for cuts in partition.cuts):
        return None
    return Sharding(partition.cuts[0].largest, partition.cuts[1].largest, tuple(partition.tiles.ravel().tolist()))


class Layout(Struct, frozen=True, cache_hash=True, dict=True):
    """`panel` is 0 for row-major shards. Those skip trailing axes of length 1 unless `pads_every_row`."""

    partition: Partition
    panel: int = 0
    pads_every_row: bool = False

    @lazy
    def stored_rank(self) -> int:
        shape = self.partition.shape
        if self.panel or self.pads_every_row:
            return len(shape)
        return max((axis + 1 for axis, extent in enumerate(shape) if extent != 1), default=0)

    def _rank_in(self, dtype: DType) -> int:
        """Block floats skip no axis, or the entries of a column would come to share an exponent."""
        return len(self.partition.shape) if dtype.format.block else self.stored_rank

    def block(self, dtype: DType, shape: Shape) -> Block:
        return Block(dtype, shape, self.panel, self._rank_in(dtype))

    def geometry(self, dtype: DType) -> Geometry:
        """With an entry for each shard."""
        extents = self.partition.extents()
        ones = np.ones(len(extents), np.int64)
        return geometry([ones, ones, ones, *extents.T[: self._rank_in(dtype)]], self.panel, dtype)

    def __str__(self) -> str:
        return f"{self.partition}" + (f", panels of {self.panel}" if self.panel else "")


@lru_cache(maxsize=1 << 14)
def largest_shard(layout: Layout, dtype: DType) -> tuple[Block, int]:
    """And its bytes."""
    block = layout.block(dtype, tuple(cuts.largest for cuts in layout.partition.cuts))
    return block, block.bytes


@lru_cache(maxsize=1 << 9)
def bytes_by_tile(layout: Layout, dtype: DType, tile_count: int) -> Ints:
    sizes = np.zeros(tile_count, np.int64)
    sizes[layout.partition.tiles] = layout.geometry(dtype).bytes(dtype)[:, None]
    return sizes
