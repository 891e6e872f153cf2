"""How ttnn deals the pages of a tensor to the tiles."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.machine.description import Machine
from tilewright.mid.emit.tiling.cuts import block_of
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, Partition, arranged, even

PAGE = 32  # rows, and columns
LONGEST_RUN = 32  # pages


def run_pages(machine: Machine) -> int:
    """A kernel holds a few pages at a time. They are simulated in runs, which overlap as single ones do."""
    return min(max(machine.tensor_bytes // (10 * PAGE * PAGE * 4), 1), LONGEST_RUN)  # room for ten runs in f32


def pages(shape: tuple[Any, ...]) -> Any:
    """Each matrix is padded to whole ones."""
    *stack, rows, columns = (1, 1, *shape)
    return math.prod(stack) * ceil_div(rows, PAGE) * ceil_div(columns, PAGE)


def grains_of(shape: Shape) -> Shape:
    return (*(1 for _ in shape[2:]), PAGE, PAGE)


def strips_of(machine: Machine, shape: Shape, element_bytes: int) -> Shape:
    """Grains of whole rows: a page's height of them, or as many as leave room for four such strips."""
    room = machine.tensor_bytes // (4 * shape[-1] * element_bytes)
    return (*(1 for _ in shape[2:]), min(PAGE, max(room, 1)), shape[-1])


def as_matrix(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def squeezed(shape: Shape) -> Shape:
    """Without the axes of length 1, so that single rows share a page, but still a matrix or a stack of them."""
    lengths = (*(n for n in shape[:-1] if n != 1), math.prod(shape[-1:]))
    return lengths if lengths[1:] else (1, *lengths)


@lru_cache(maxsize=1 << 10)
def spread(units: Shape, tiles: int) -> Shape:
    """The parts of each axis that leave a tile the fewest units. Of equals, those that cut the first axes."""
    table = grids.all_grids(units, tiles)
    most = (-(-np.array(units) // table)).prod(axis=1)
    return tuple(table[np.lexsort((*table.T, most))[0]].tolist())


class Deal(NamedTuple):
    """In each pass the tiles work on a `block` of a tensor, which they share as `layout` says."""

    block: Shape
    layout: Layout


@lru_cache(maxsize=1 << 10)
def deal(shape: Shape, grains: Shape, tiles: int, most: int, among: tuple[bool, ...] = ()) -> Deal:
    """A tile takes about `most` grains in a pass. Only the axes that are `among` those marked are shared out."""
    units = tuple(map(ceil_div, shape, grains))
    parts = spread(tuple(n if is_cut else 1 for n, is_cut in zip(units, among, strict=True)) if among else units, tiles)
    shares = tuple(map(ceil_div, units, parts))
    runs = block_of(shares, (1,) * len(shape), ceil_div(math.prod(shares), most))
    block = tuple(min(n, count * run * grain) for n, count, run, grain in zip(shape, parts, runs, grains, strict=True))
    return Deal(block, Layout(even(block, parts, grains), PAGE))


def tiles_of(machine: Machine, rows: int, columns: int, in_line: bool = False) -> Ints | None:
    """`[row, column]`: a rectangle, upright or turned, or else a line that winds through the grid."""
    width, height = machine.grid
    if 1 in (rows, columns) and (in_line or rows > height or columns > width):
        return np.arange(rows * columns).reshape(rows, columns) if rows * columns <= machine.tile_count else None
    if rows <= height and columns <= width:
        return np.add.outer(np.arange(rows) * width, np.arange(columns))
    return np.add.outer(np.arange(rows), np.arange(columns) * width) if rows <= width and columns <= height else None


def in_blocks(shape: Shape, block: Shape, tiles: Ints) -> Partition:
    """Equal blocks, one on each of the `tiles`, of which the last on an axis may be cut short."""
    edges = (np.minimum(np.arange(n + 1) * own, whole) for n, own, whole in zip(tiles.shape, block, shape, strict=True))
    return arranged(list(map(Cuts, edges)), tiles)


@lru_cache(maxsize=1 << 10)
def shards(machine: Machine, shape: Shape, grid: Shape) -> Layout:
    """A matrix in equal shards of whole pages, on those tiles of a grid that get any."""
    block = tuple(ceil_div(ceil_div(n, PAGE), parts) * PAGE for n, parts in zip(shape, grid, strict=True))
    rows, columns = map(ceil_div, shape, block)
    tiles = tiles_of(machine, rows, columns, in_line=True)
    assert tiles is not None
    return Layout(in_blocks(shape, block, tiles), PAGE)


@lru_cache(maxsize=1 << 8)
def shard_grids(machine: Machine, shape: Shape) -> Ints:
    """`[grid, axis]`: every sharding of a matrix, by blocks, by height or by width. The smallest shards come first."""
    units, (width, height) = np.array([ceil_div(n, PAGE) for n in shape]), machine.grid
    table = grids.all_grids(tuple(units.tolist()), machine.tile_count)
    table = table[(table == 1).any(axis=1) | (table <= (height, width)).all(axis=1)]
    is_line = (table == 1).any(axis=1)
    return np.asarray(table[np.lexsort((table.prod(axis=1), is_line, (-(-units // table)).prod(axis=1)))])
