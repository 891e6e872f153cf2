"""The decision of which tiles gather some partial results, and join them."""

import math
from collections.abc import Callable
from functools import lru_cache
from operator import le, mul
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, arranged, project, split, spread
from tilewright.mid.ir.shards import Axis, Shards, on_first_tiles, pattern, shards_of
from tilewright.mid.ir.view import identity
from tilewright.mid.strategies.collectives import Summing
from tilewright.mid.strategies.owners import grid_fault, grid_partition, names_of_axes

_IN_PLACE, _SUBDIVIDED = -1, -2  # kinds of options


def choose_gatherers(
    draft: Draft, name: str, partials: Layout, grains: Shape, summing: Callable[[], Summing]
) -> Partition:
    """Of the result, where the first axis has the partials. As `producer`, their own tiles share each block out."""
    partition, machine = partials.partition, draft.machine
    (count, *_), shape = partition.parts, partition.shape[1:]
    words = ("producer",)
    owners = draft.choose(
        f"{name}.owners",
        lambda: grids.Grids(_table(shape, grains, machine.tile_count, _subdivisions(partition, grains)), words),
        lambda: _quote(machine, partials, summing()),
        fault=lambda text: None if text in words else grid_fault(text, shape, grains, machine.tile_count),
        axes=names_of_axes(shape),
    )
    if owners == "producer":
        return project(scattered(partition, count, grains), tuple(range(1, len(shape) + 1)))
    return grid_partition(owners, shape, grains)


@lru_cache(maxsize=1 << 10)
def scattered(partials: Partition, fan_in: int, grains: Shape) -> Partition:
    """Each group of so many partials, shared out among the tiles that hold them."""
    count = partials.parts[0]
    tiles = np.moveaxis(partials.tile_grid.reshape(count // fan_in, fan_in, -1), 1, 2)
    groups = arranged([split(count, count // fan_in), *partials.cuts[1:]], tiles)
    return spread(groups, grains[-1] if grains else 1, fixed_axes=1)


@lru_cache(maxsize=1 << 6)
def _quote(machine: Machine, partials: Layout, summing: Summing) -> Quote:
    partition, grains, width = partials.partition, summing.grains, machine.grid[0]
    count, first = partition.parts[0], _subdivisions(partition, grains)
    shares, cycles = _on_every_grid(machine, summing, count, first)
    source = rough.seen_through(partials, identity(partition.shape), width)
    gathered = Shards((Axis(count), *shares.axes[: len(grains)]), shares.width)
    elsewhere = rough.move(machine, source, gathered, summing.partials, partials.panel) + Quote(cycles)
    kinds = np.where(np.arange(len(cycles)) < len(first), _SUBDIVIDED, pattern(shares.parts[-2:]))
    blocks = shards_of(partition, width, is_stack=True)
    sizes, factors = summing.shares(blocks, count)
    size = math.prod(sizes) * summing.partials.size
    call = summing.last_stage(machine, count, tuple(sizes), tuple(map(mul, factors, blocks.parts)))
    in_place = Quote(call + rough.reduce_scatter(machine, blocks, size, count) * (count > 1), 0, size * count)
    # Where it makes no difference which tile is which, a grid as good comes first, as its readers can follow it.
    return Quote.of_each(in_place + Quote(0 if machine.topology else 1), elsewhere, kinds=np.append(_IN_PLACE, kinds))


def _subdivisions(partials: Partition, grains: Shape) -> tuple[Shape, ...]:
    """Grids that cut each block into a piece for each of its partials, and so cut no message short."""
    (count, *blocks), units = partials.parts, tuple(map(ceil_div, partials.shape[1:], grains))
    factors = ((rows, count // rows) for rows in grids.divisors(count)) if blocks[1:] else ()
    found = ((*blocks[:-2], blocks[-2] * rows, blocks[-1] * columns) for rows, columns in factors)
    return tuple(parts for parts in found if all(map(le, parts, units)))


def _table(shape: Shape, grains: Shape, tiles: int, first: tuple[Shape, ...]) -> Ints:
    return np.vstack([*first, grids.all_grids(tuple(map(ceil_div, shape, grains)) or (1,), tiles)])


@lru_cache(maxsize=1 << 8)
def _on_every_grid(machine: Machine, summing: Summing, fan_in: int, first: tuple[Shape, ...]) -> tuple[Shards, Any]:
    """With the cycles of the call that joins the partials, and of its chain."""
    shape, grains = summing.chain.shape, summing.grains
    parts = list(np.ascontiguousarray(_table(shape, grains, machine.tile_count, first).T))
    shares = on_first_tiles(shape or (1,), grains or (1,), parts, machine.grid[0])
    own = summing.last_stage(machine, fan_in, shares.sizes[: len(shape)], shares.parts[: len(shape)])
    return shares, own + 0 * parts[0]
