"""The rules of ttnn's products. Lengths are in pages here, as they are in the configs."""

import math
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.machine.description import Machine
from tilewright.mid.ir import grids
from tilewright.mid.runtimes.ttnn.pages import PAGE, tiles_of
from tilewright.mid.runtimes.ttnn.rules import OWN_KERNEL
from tilewright.mid.runtimes.ttnn.rules.tensors import Shards, Spec
from tilewright.ops.phases import Phases

METHODS = TWO_D, ONE_D, BY_BANKS, BATCHED = ("multicast-2d", "multicast-1d", "dram-sharded", "blocked")
REGISTER_BYTES = 16  # of one element in each page that half the registers hold: 8 pages of 16 bits, or 4 of 32
NO_SUCH_CONFIG = f"ttnn has no such config; {OWN_KERNEL}"
MERGED = "ttnn merges no products; write one wider weight, and slice the result"
SHARDED_BATCH = "ttnn shards the result of one matrix, and this is a batch"
RESULT_BLOCK = "the result's block"


class Product(NamedTuple):
    """A `batch` of products of `rows` x `depth` by `depth` x `columns` pages, and the types of its tensors."""

    batch: int
    rows: int
    columns: int
    depth: int
    left: DType
    right: DType
    result: DType
    partials: DType
    phases: Phases | None
    reloads: bool
    has_bias: bool

    def buffers(self, height: Any, width: Any, depth: Any) -> dict[str, Any]:
        """The bytes that a tile needs for a block of the result, with K in steps of `depth`."""
        left, right, result, sums = (PAGE * own.row_bytes(PAGE) for own in self[4:8])
        copies = 1 + (depth < self.depth)
        return {
            "the left operand's blocks": copies * height * depth * left,
            "the right operand's blocks": copies * width * depth * right,
            RESULT_BLOCK: height * width * result,
            "the partial sums": height * width * sums * (self.partials != self.result),
            "the bias": width * PAGE * PAGE * 2 * self.has_bias,
        }

    def size(self, *block: Any) -> Any:
        return sum(self.buffers(*block).values())


class Config(NamedTuple):
    """`tiles` has an axis for each of the result's last ones. `shapes` are those of the operands and of the result."""

    method: str
    tiles: Ints
    block: Shape
    subblock: Shape
    product: Product
    shapes: tuple[Shape, Shape, Shape]

    @property
    def shares(self) -> Shape:
        """Of the result, for one tile. A tile that makes several matrices takes one block at a time."""
        even = map(ceil_div, self.product[1:3], self.tiles.shape)
        return self.block[:2] if self.method == BATCHED else tuple(map(max, even, self.block))


def other_methods(has_two_batches: bool) -> dict[str, str]:
    """Those of our own kernels, with the reason against each."""
    reasons = dict.fromkeys(("cannon", "summa", "interleave", "matvec", "tied"), NO_SUCH_CONFIG)
    lone = f"ttnn never splits K, and has this method only for two batches; {OWN_KERNEL}"
    return reasons if has_two_batches else reasons | {BATCHED: lone}


def lengths_fault(lengths: Shape, extents: Shape) -> str | None:
    """Of a block in elements, whose last lengths are along the last `extents`."""
    is_ragged = any(n % PAGE and n != whole for n, whole in zip(lengths[::-1], extents[::-1], strict=False))
    return f"ttnn's blocks are whole tiles of {PAGE} x {PAGE}" if is_ragged else None


def subblocks(height: int, width: int, partials: DType, in_shards: bool) -> list[Shape]:
    """Those that a block may have, the largest first. The rows of a sharded result must come out in order."""
    most = REGISTER_BYTES // max(partials.size, 2)
    legal = ((h, w) for h in grids.divisors(height) for w in grids.divisors(width) if h * w <= most)
    legal = ((h, w) for h, w in legal if not in_shards or h == 1 or w == width)
    return sorted(legal, key=lambda own: (-math.prod(own), abs(own[0] - own[1]), own[0]))


def padded_subblock(product: Product, width: Any) -> tuple[Any, Any]:
    """The DRAM-sharded config has none to set. It pads a tile's columns until a wide one divides them."""
    return 1, np.minimum(width, REGISTER_BYTES // max(product.partials.size, 2))


def subblock_fault(subblock: Shape, block: Shape, partials: DType, in_shards: bool) -> str | None:
    height, width = block[:2]
    if height % subblock[0] or width % subblock[1]:
        return f"in ttnn a sub-block must divide the block, which is {height * PAGE}x{width * PAGE}"
    if subblock not in subblocks(height, width, partials, False):
        return "in ttnn a sub-block has at most 8 tiles, or 4 with partial sums in f32"
    if subblock not in subblocks(height, width, partials, in_shards):
        return "in ttnn the sub-block of a sharded result spans the block's width, or is one tile high"
    return None


def block_fault(product: Product, method: str, block: Shape, shares: Shape, in_shards: bool) -> str | None:
    *sides, depth = block
    if product.depth % depth:
        steps = ", ".join(str(n * PAGE) for n in grids.divisors(product.depth)[:12])
        return f"in ttnn the step of K (in0_block_w) must divide K, which is {product.depth} tiles: take {steps}"
    if method == BATCHED and (product.rows % sides[0] or sides[1] != product.columns):
        return "in ttnn the block of a product of two batches has whole rows, and divides a matrix"
    is_whole = "a sharded result" if in_shards else "a DRAM-sharded product" if method == BY_BANKS else ""
    for side, share in zip(sides, shares, strict=True):
        if side < share and (share % side or is_whole):
            rule = f"{is_whole} is made in one block" if is_whole else "in ttnn a block must divide a tile's share"
            return f"{rule} of the result, and that share is {grids.spell([n * PAGE for n in shares])}"
    return None


def grid_fault(machine: Machine, method: str, grid: Shape) -> str | None:
    if method == ONE_D:
        return None if 1 in grid else "ttnn's 1D product runs on a line of tiles: 1xP shares A, and Px1 shares B"
    fits = method != TWO_D or (max(grid) <= max(machine.grid) and tiles_of(machine, grid[0], grid[1]) is not None)
    return None if fits else f"the tiles are {machine.grid[1]} rows of {machine.grid[0]}"


def by_banks_fault(product: Product, has_stored_weights: bool) -> str | None:
    """A bias is among the weights, since a tile reads that from its own bank too."""
    if product.rows > 1 or product.batch > 1:
        return f"ttnn's DRAM-sharded product takes at most {PAGE} rows"
    return None if has_stored_weights else "ttnn's DRAM-sharded product needs weights that lie in DRAM"


def suits_left_shards(product: Product, shards: Shards, method: Any, down: Any, across: Any, depth: Any) -> Any:
    """For many configs at once, whose `method` counts the `METHODS`.

    A shard is as high as a tile's share, and as wide as whole steps of K. Where B is shared, it has all of K.
    """
    fits = (shards.height == ceil_div(product.rows, down)) & (shards.down == down) & (shards.width % depth == 0)
    is_block = (method != METHODS.index(TWO_D)) | (shards.across == across)
    has_rows = (method != METHODS.index(ONE_D)) | (down == 1) | (shards.across == 1)
    is_even = (method != METHODS.index(BY_BANKS)) | (product.depth % shards.width == 0)
    return fits & is_block & has_rows & is_even & (product.batch == 1) & (method != METHODS.index(BATCHED))


def left_shards_fault(config: Config, shards: Shards) -> str | None:
    """A tile takes the shard that it holds for the one that belongs to its place in the grid."""
    method, tiles, (down, across) = config.method, config.tiles, (1, *config.tiles.shape)[-2:]
    if not suits_left_shards(config.product, shards, METHODS.index(method), down, across, config.block[2]):
        return "in ttnn a shard of the left operand is as high as a tile's share, and as wide as whole steps of K"
    own = tuple(tiles.ravel().tolist())
    if down == 1 and shards.tiles == tuple(range(len(shards.tiles))):
        own = tuple(range(len(shards.tiles))) if method == BY_BANKS or own == tuple(range(across)) else own
    return None if shards.tiles == own else "in ttnn the left operand's shards lie on the product's own tiles"


def product_fault(
    machine: Machine, config: Config, left: Spec, right: Spec, bias: Spec | None, result: Spec
) -> str | None:
    """Of a whole call."""
    method, block, product, made = config.method, config.block, config.product, result.memory.shards
    by_banks = method == BY_BANKS
    for each in filter(None, (right, bias)):
        if by_banks and (fault := by_banks_fault(product, bool(each.memory.shards) and not each.memory.in_sram)):
            return fault
        if each.memory.shards and not by_banks:
            return "ttnn's product reads its right operand and its bias interleaved"
    if made and product.batch > 1:
        return SHARDED_BATCH
    if by_banks and not (left.memory.shards and made and made.kind == "width"):
        return "ttnn's DRAM-sharded product reads and writes shards by width"
    if made and not by_banks and (made[2:4] != config.shares or made.tiles != tuple(config.tiles.ravel().tolist())):
        return "in ttnn each tile of a product keeps its own share of a sharded result"
    return (
        grid_fault(machine, method, config.tiles.shape)
        or block_fault(product, method, block, config.shares, bool(made))
        or (None if by_banks else subblock_fault(config.subblock, block, product.partials, bool(made)))
        or (left_shards_fault(config, left.memory.shards) if left.memory.shards else None)
    )
