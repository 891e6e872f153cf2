"""The program configs of ttnn's products: the one that it picks by itself, and a quote for each.

Lengths are in pages here, as they are in the configs.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.ir import grids
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.rules.products import (
    BY_BANKS,
    METHODS,
    ONE_D,
    TWO_D,
    Product,
    padded_subblock,
    subblocks,
)
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import one_stage

# With no config, a result is narrow if one side is over so many times the other, or within such a block.
NARROW_RATIO, USUAL_BLOCK = 8, 16
CROWDED_WRITES = 2.5  # times the banks' own time: what a result takes on the network that the weights come by


class Configs(NamedTuple):
    """Columns, with a row for each config: the tiles that have work, and the block that each makes in a step."""

    method: Ints
    down: Ints
    across: Ints
    height: Ints
    width: Ints
    depth: Ints

    def take(self, rows: Any) -> "Configs":
        return Configs(*(column[rows] for column in self))


def useful_grids(machine: Machine, product: Product, method: str) -> list[Shape]:
    """Rows x columns of tiles, of which the last have work too."""
    (width, height), rows, columns = machine.grid, product.rows, product.columns
    assert machine.dram
    if method == BY_BANKS:
        return [(1, ceil_div(columns, ceil_div(columns, min(machine.dram.banks, machine.tile_count))))]
    if method == TWO_D:
        return [
            (r, c)
            for r in grids.useful_parts(rows, height).tolist()
            for c in grids.useful_parts(columns, width).tolist()
        ]
    down, across = (grids.useful_parts(n, machine.tile_count).tolist() for n in (rows, columns))
    return [*((1, c) for c in across), *((r, 1) for r in down[1:])]


@lru_cache(maxsize=1 << 8)
def configs_of(machine: Machine, product: Product, method: str, grid: Shape, in_one_block: bool) -> Configs:
    """On one grid, all whose buffers fit, or else the smallest."""
    shares = ceil_div(product.rows, grid[0]), ceil_div(product.columns, grid[1])
    sides = [[share] if in_one_block or method == BY_BANKS else grids.divisors(share) for share in shares]
    block = np.stack(np.meshgrid(*sides, grids.divisors(product.depth), indexing="ij")).reshape(3, -1)
    sizes = product.size(*block)
    block = block[:, sizes <= max(machine.tensor_bytes, sizes.min())]
    return Configs(*(np.full(block.shape[1], n) for n in (METHODS.index(method), *grid)), *block)


@lru_cache(maxsize=1 << 8)
def all_configs(machine: Machine, product: Product, methods: tuple[str, ...], in_one_block: bool) -> Configs:
    """But for those on under a quarter of the tiles that a method could use, which only a pin would want."""
    tables = []
    for method in methods:
        own = useful_grids(machine, product, method)
        most = max(map(math.prod, own))
        tables += [configs_of(machine, product, method, g, in_one_block) for g in own if 4 * math.prod(g) >= most]
    return Configs(*map(np.concatenate, zip(*tables, strict=True)))


def usual_method(product: Product) -> str:
    rows, columns = product.rows, product.columns
    is_narrow = max(rows, columns) // min(rows, columns) > NARROW_RATIO or min(rows, columns) <= USUAL_BLOCK < max(
        rows, columns
    )
    return ONE_D if is_narrow or min(rows, columns) == 1 else TWO_D


def usual_grid(machine: Machine, product: Product, method: str) -> Shape:
    own = useful_grids(machine, product, method)
    if method == ONE_D:
        own = [grid for grid in own if grid[product.columns < product.rows] == 1]
    return max(own, key=math.prod)


def usual_block(machine: Machine, product: Product, method: str, configs: Configs) -> Shape:
    """A step of K that hardly depends on the product, and then the largest block that fits."""
    depth = product.depth // machine.grid[0] if method == TWO_D and not product.depth % machine.grid[0] else 1
    depth = 2 if method != TWO_D and not product.depth % 2 else depth
    order = np.lexsort(
        (
            abs(configs.height - configs.width),
            -configs.height * configs.width,
            -configs.depth * (configs.depth <= depth),
        )
    )
    return tuple(int(column[order[0]]) for column in configs[3:])


def step_cycles(machine: Machine, product: Product, block: tuple[Any, ...], subblock: tuple[Any, ...]) -> Any:
    """Of the call that adds one step of K to a block."""
    height, width, depth = (n * PAGE for n in block)
    shapes, types = ((height, depth), (depth, width), (height, width)), (product.left, product.right, product.partials)
    blocks = tuple(Block(dtype, shape, PAGE) for dtype, shape in zip(types, shapes, strict=True))
    attrs = {"phases": product.phases, "reloads": product.reloads, "subblock": tuple(n * PAGE for n in subblock)}
    return rough.call(machine, one_stage("gemm", 3, product.partials, **attrs), blocks, blocks[2])


class Memories(NamedTuple):
    """Which of a product's tensors lie in DRAM, and whether its result stays where it is made."""

    left: bool
    right: bool
    result: bool
    stays: bool


@lru_cache(maxsize=1 << 8)
def quoted(
    machine: Machine, product: Product, memories: Memories, methods: tuple[str, ...], grid: Shape = ()
) -> tuple[Configs, Any]:
    """The configs of some methods, or of one on a `grid`, with their cycles."""
    assert machine.runtime and machine.dram
    own = (
        configs_of(machine, product, methods[0], grid, memories.stays)
        if grid
        else all_configs(machine, product, methods, memories.stays)
    )
    _, down, across, height, width, depth = own
    pairs, which = np.unique(height * (1 << 20) + width, return_inverse=True)
    best = np.array([subblocks(*divmod(int(pair), 1 << 20), product.partials, memories.stays)[0] for pair in pairs])
    by_banks = own.method == METHODS.index(BY_BANKS)
    subblock = (best[which, 0], np.where(by_banks, padded_subblock(product, width)[1], best[which, 1]))
    call = step_cycles(machine, product, (height, width, depth), subblock)
    pages = height * depth, width * depth
    sizes = [count * PAGE * dtype.row_bytes(PAGE) for count, dtype in zip(pages, product[4:6], strict=True)]
    readers = down * memories.left, across * memories.right
    opening = (
        (pages[0] * readers[0] + pages[1] * readers[1] * ~by_banks) * machine.dram.read_cycles / machine.dram.banks
    )
    banks = rough.banks(machine, sizes[0] * readers[0] + sizes[1] * readers[1]) + opening
    reading = (
        np.maximum(rough.from_nearby(machine, size), n * machine.runtime.request_cycles)
        for n, size in zip(pages, sizes, strict=True)
    )
    feeds = [
        np.maximum(
            machine.dram.latency_cycles
            + read
            + (size / machine.runtime.multicast_bytes_per_cycle + rough.multicast(machine, 1, audience))
            * (audience > 1),
            banks + rough.latency(machine) * by_banks,
        )
        for read, size, audience in zip(reading, sizes, (across, down), strict=True)
    ]
    feed, made = np.maximum(*feeds), height * width * PAGE * product.result.row_bytes(PAGE)
    writing = np.maximum(
        rough.banks(machine, made * down * across) * (CROWDED_WRITES if memories.result else 1),
        rough.from_nearby(machine, made),
    )
    passes = product.batch * ceil_div(product.rows, down * height) * ceil_div(product.columns, across * width)
    steps = product.depth // depth
    return own, passes * (
        feed + (steps - 1) * np.maximum(call, feed) + np.maximum(call, writing * (not memories.stays))
    )
