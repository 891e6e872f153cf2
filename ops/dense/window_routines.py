"""What a tile does for a convolution or a pool. Its blocks have their channels last.

Each routine is a loop over kernels that machines have laws for. A tile's filters are `[filter, channel x tap]`.
Filters that the host has loaded are taken to lie in the order in which their products read them.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.blocks import Block
from tilewright.ops.dense.sliding import taps_on_tiles
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.phases import MOST, Phases


def _tap_count(stage: Stage) -> int:
    return math.prod(slide.size for slide in stage["slides"])


def _is_library(stage: Stage) -> bool:
    """Whether it is a library's kernel, which has a law of its own."""
    return "library" in dict(stage.attrs)


def _by_tap(filters: Array, taps: int, groups: int) -> Array:
    """`[tile, group, tap, channel, filter]`"""
    tiles, count, depth = filters.shape
    return np.ascontiguousarray(
        filters.reshape(tiles, groups, count // groups, depth // taps, taps).transpose(0, 1, 4, 3, 2)
    )


def _times(rows: Array, matrices: Array, phases: Phases | None = None) -> Array:
    """Each group of the last axis by its own matrix, of `[tile, group, K, filter]`."""
    tiles, groups, depth, _ = matrices.shape
    left = np.ascontiguousarray(rows.reshape(tiles, -1, groups, depth).swapaxes(1, 2))
    products = phases.multiply(left, matrices) if phases else np.matmul(left, matrices)
    return np.asarray(products.swapaxes(1, 2).reshape(*rows.shape[:-1], -1))


def _products(calls: int, rows: int, depth: int, result: Block, groups: int, flops: int) -> Part:
    made = Block(result.dtype, (rows, result.columns // groups), result.panel)
    return Part(("gemm",), {"G": 1, "K": depth}, flops, calls=calls * groups, makes=made)


def _packing(stage: Stage, filters: Block) -> list[Part]:
    return [] if stage["packed"] else [Part(("reorder_transposed", "reorder"), calls=1, makes=filters)]


def _direct(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    (x, filters), taps = args, _tap_count(stage)
    matrices = _by_tap(filters, taps, x.shape[-1] * taps // filters.shape[-1])
    reads, phases = enumerate(taps_on_tiles(x, stage["slides"], arguments, 0)), dict(stage.attrs).get("phases")
    return Computed((reduce(np.add, (_times(read, matrices[:, :, tap], phases) for tap, read in reads)),))


def _direct_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    """A product for each tap. It runs on from line to line, and so also over the halo between them."""
    (x, filters), taps, last = args, _tap_count(stage), stage["slides"][-1]
    if _is_library(stage):  # whose filters are dense, whatever their groups
        channels = filters.columns // taps * stage["dense_groups"]
        sizes = {"G": taps, "K": channels, "phases": phases.count if (phases := stage["phases"]) else MOST}
        return [Part(("convolution",), sizes, 2 * result.elements * filters.columns)]
    if stage["depthwise"]:  # each tap scales the channels, on the vector unit
        dense = {"R": 1, "W": result.elements}
        return [
            *_packing(stage, filters),
            Part(("mul", "arithmetic"), {}, taps * result.elements, calls=taps, reads=result.dtype),
            Part(("add", "arithmetic"), dense, taps * result.elements, calls=taps - 1, reads=result.dtype),
        ]
    depth, lines = filters.columns // taps, math.prod(result.shape[:-2])
    rows = result.rows + (lines - 1) * ((last.span - 1) // last.stride)
    flops = 2 * result.elements * filters.columns
    return [*_packing(stage, filters), _products(taps, rows, depth, result, x.columns // depth, flops)]


def _patches(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """A row for each window, as `[group, tap, channel]`."""
    reads = taps_on_tiles(args[0], stage["slides"], arguments, 0)
    depth = min(stage["group_channels"], args[0].shape[-1])
    patches = np.stack([read.reshape(*read.shape[:-1], -1, depth) for read in reads], axis=-2)
    return Computed((patches.reshape(*patches.shape[:-3], -1),))


def _patches_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    return [Part(("reorder_rows", "reorder"), calls=1)]


def _of_patches(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    patches, filters = args
    tiles, _, depth = filters.shape
    groups = patches.shape[-1] // depth
    return Computed((_times(patches, _by_tap(filters, _tap_count(stage), groups).reshape(tiles, groups, depth, -1)),))


def _of_patches_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    (patches, filters), depth = args, args[1].columns
    product = _products(1, result.rows, depth, result, patches.columns // depth, 2 * result.elements * depth)
    return [*_packing(stage, filters), product]


def _max_pool(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    least = -math.inf if stage.dtypes[0].is_float else -stage.dtypes[0].largest - 1
    return Computed((reduce(np.maximum, taps_on_tiles(args[0], stage["slides"], arguments, least)),))


def _avg_pool(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    def total(x: Array) -> Array:
        return reduce(np.add, taps_on_tiles(x, stage["slides"], arguments, 0))

    counts = _tap_count(stage) if stage["count_include_pad"] else total(np.ones_like(args[0][..., :1]))
    return Computed((total(args[0]) / np.maximum(counts, 1, dtype=np.float32),))


def _joining(method: str, stage: Stage, result: Block) -> Part:
    """The taps are joined as partial results are, in one call for each stretch that lies without a gap."""
    taps, per_call = _tap_count(stage), result.shape[-2] if stage["slides"][-1].stride == 1 else 1
    if _is_library(stage):
        return Part(("pooling",), {"P": taps}, (taps - 1) * result.elements)
    made = Block(result.dtype, (per_call * result.columns,))
    flops = (taps - 1) * result.elements
    return Part((method, "combine"), {"P": taps}, flops, calls=result.rows // per_call, makes=made)


def _avg_pool_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    sizes = {"R": 1, "W": result.elements} if stage["count_include_pad"] else {}
    return [_joining("sum", stage, result), Part(("mul", "arithmetic"), sizes, result.elements, calls=1)]


CONV = {
    "conv": Routine(_direct, _direct_parts),
    "patches": Routine(_patches, _patches_parts),
    "patch_gemm": Routine(_of_patches, _of_patches_parts),
}
MAX_POOL = Routine(_max_pool, lambda stage, args, result, _: [_joining("max", stage, result)])
AVG_POOL = Routine(_avg_pool, _avg_pool_parts)
