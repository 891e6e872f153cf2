"""Convolutions and pools: each tile makes a block of the result from a block of the image and its halo.

On the device the channels come last, so that a halo is whole words, and one layer feeds the next as it lies.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.dtypes import WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.machine.pricing import parts_price, price
from tilewright.mid.cost import costs
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.tiling.cuts import Along, Cut, Tiling, choose_block, cut
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, Partition, arranged, even, project, stacked, with_cuts
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.halos import halos
from tilewright.mid.strategies.mapped import is_split, open_kernel
from tilewright.mid.strategies.precision import choose_partials, expected_partials
from tilewright.ops.blocks import Block
from tilewright.ops.dense.sliding import Slides
from tilewright.ops.dense.windows import slides_in
from tilewright.ops.index_map import neutral_of
from tilewright.ops.kernel import Kernel, Part, Signature, one_stage
from tilewright.ops.views import Reshape, ShapeOps, Transpose

SHORTLIST = 4  # grids from each rough ranking that are then priced in full


@dataclass(frozen=True)
class _Layer:
    """`space` is the batch, the windows on each axis, the groups, and one group's filters and channels.

    A pool has a group for each channel. A grid names only the axes in `named`.
    """

    space: Shape
    named: tuple[tuple[int, str], ...]
    lengths: Shape  # of the image's spatial axes
    slides: Slides
    reads: DType
    writes: DType
    partials: DType
    routine: str
    attrs: tuple[tuple[str, Any], ...]  # of its stage
    has_filters: bool

    @property
    def taps(self) -> int:
        return math.prod(slide.size for slide in self.slides)

    @property
    def patches(self) -> Kernel | None:
        """The kernel that comes first, if there is one."""
        if self.routine != "patch_gemm":
            return None
        return one_stage("patches", 1, self.reads, slides=dict(self.attrs)["slides"], group_channels=self.space[-1])

    def panel(self, machine: Machine, dtype: DType, channels: int) -> int:
        """Fewer channels than one panel has lie in rows."""
        return machine.panel(dtype) * (channels >= machine.panel(dtype))

    def grains(self, machine: Machine) -> Shape:
        filters, channels = (machine.panel(dtype) or WORD // dtype.size for dtype in (self.writes, self.reads))
        groups = channels if self.space[-2:] == (1, 1) else 1
        return (*(1,) * (len(self.space) - 3), groups, filters, channels)

    def parts(self, text: str) -> Shape:
        given = dict(zip((axis for axis, _ in self.named), grids.read(text), strict=True))
        return tuple(given.get(axis, 1) for axis in range(len(self.space)))

    def fault(self, text: str, machine: Machine) -> str | None:
        shape, grains = (tuple(each[axis] for axis, _ in self.named) for each in (self.space, self.grains(machine)))
        axes = " x ".join(name for _, name in self.named)
        if problem := grids.fault(text, shape, grains, machine.tile_count, axes):
            return problem
        return None if self.is_whole(np.array(self.parts(text))) else "a tile with several groups must have them whole"

    def is_whole(self, parts: Ints) -> Array:
        """Whether each tile's channels and filters are one stretch."""
        return np.asarray((parts[..., -3] == self.space[-3]) | (parts[..., -2] * parts[..., -1] == 1))


def _describe(draft: Draft, node: Node) -> _Layer:
    x, slides, has_filters = node.operands[0], slides_in(node.use), "convolves" in node.record.traits
    *places, filters, channels = node.index_map.extents
    groups = node.attrs["groups"] if has_filters else filters
    names = ["batch", *(f"axis {axis}" for axis in range(2, len(x.shape)))]
    names += ["groups" * (groups > 1), "filters", "channels"] if has_filters else ["channels"]
    routine, attrs = node.record.routine(node.attrs), {**node.attrs, "slides": tuple(s.on_a_tile for s in slides)}
    if has_filters:
        attrs |= {"depthwise": channels == 1 < groups, "packed": node.operands[1] in draft.facts.constants}
        if draft.chooser.decide(f"{node.result.name}.method", ("direct", "im2col"), rounding=True) == "im2col":
            routine = "patch_gemm"
    space, named = (*places, groups, filters // groups, channels), tuple(pair for pair in enumerate(names) if pair[1])
    types = (x.dtype, node.result.dtype, expected_partials(draft, node, node.result.name))
    return _Layer(space, named, x.shape[2:], slides, *types, routine, tuple(attrs.items()), has_filters)


def _start(draft: Draft, node: Node) -> OpenKernel | Tiling:
    """Passes cut the batch, then the lines of an image with their halos, and then the filters."""
    (batch, filters, lines, *_), last, slide = node.result.shape, len(node.operands), slides_in(node.use)[0]
    has_filters, is_padded = last > 1, bool(slide.before or slide.after)
    # Padding that comes from DRAM counts as part of the image, which would change the mean of such a pool.
    line_grain = lines if is_padded and node.attrs.get("count_include_pad") is False else 1
    filter_grain = filters if node.attrs.get("groups", 1) > 1 else draft.machine.panel(node.result.dtype) or 4
    images, height, width = choose_block(draft, node, (batch, lines, filters), (1, line_grain, filter_grain))
    with_halos = Along(2, height * slide.stride, slide.reach(height), -slide.before)
    cuts = [
        cut(batch, images, {0: 0, last: 0}),
        Cut(ceil_div(lines, height), {0: with_halos, last: Along(2, height, height)}),
        cut(filters, width, {1: 0, last: 1} if has_filters else {0: 1, last: 1}),
    ]
    if not (cuts := [each for each in cuts if each.count > 1]):
        return _open(draft, node)
    attrs = {"padding": ((0, 0), *node.attrs["padding"][1:])} if height < lines else {}
    return Tiling(cuts, _open, attrs=attrs, fill=neutral_of(node.index_map.monoid, node.operands[0].dtype))


def _open(draft: Draft, node: Node) -> OpenKernel:
    layer, machine, name = _describe(draft, node), draft.machine, node.result.name
    grid = draft.chooser.decide(
        f"{name}.grid",
        _shortlist(machine, layer),
        fault=lambda text: layer.fault(text, machine),
        rounding=layer.has_filters,
        axes=[axis for _, axis in layer.named],
    )
    grains = layer.grains(machine)
    by_group = even(layer.space, layer.parts(grid), grains)
    *places, groups, filters, channels = by_group.cuts
    partition = Partition((*places, _within(groups, filters), channels), by_group.owners)
    image, padding = _fetch_image(draft, node, layer, by_group)
    operands, stored = [image], None
    if layer.has_filters:
        own = with_cuts(project(partition, (len(places), len(places) + 1)), 1, Cuts(channels.array * layer.taps))
        operands.append(
            draft.fetch(node.operands[1], Layout(own), node.result, (Reshape(own.shape),), f"{name}.route2")
        )
        stored = choose_partials(draft, node, name, is_split(node, partition))
    if kernel := layer.patches:
        own = Partition((*places, Cuts(image.partition.cuts[-1].array * layer.taps)), image.partition.owners)
        layout = Layout(own, layer.panel(machine, layer.reads, own.shape[-1]))
        operands[0] = draft.tensor(f"{name}, patches", layer.reads, layout)
        draft.compute(kernel, [image], operands[:1], layout, [node], arguments=_arguments(own, padding, 1))
    return open_kernel(
        draft,
        node,
        name,
        partition,
        operands,
        (*grains[:-3], grains[-2]),
        panel=layer.panel(machine, layer.writes, node.result.shape[1]),
        partials=stored,
        arguments=None if layer.patches else _arguments(stacked(partition, node.index_map.reduced), padding, 2),
        attrs=dict(layer.attrs),
        routine=layer.routine,
    )


def _within(groups: Cuts, each: Cuts) -> Cuts:
    """Of the axis that holds all the groups, end to end."""
    starts = groups.array[:-1, None] * each.extent + each.array[:-1]
    return Cuts(np.append(starts, groups.extent * each.extent))


def _fetch_image(draft: Draft, node: Node, layer: _Layer, by_group: Partition) -> tuple[Tensor, list[Ints]]:
    """And by part of each spatial axis, the padding that comes before its block."""
    batch, *results, groups, _, channels = by_group.cuts
    rank = len(results)
    blocks = list(map(halos, range(1, rank + 1), layer.lengths, layer.slides, results))
    cuts = [batch, *(block.cuts for block in blocks), _within(groups, channels)]
    partition = arranged(cuts, by_group.tile_grid[..., 0].swapaxes(-1, -2))
    layout = Layout(partition, layer.panel(draft.machine, layer.reads, cuts[-1].extent))
    ops: ShapeOps = (Transpose((0, *range(2, rank + 2), 1)), *(block.windows for block in blocks))
    image = draft.fetch(node.operands[0], layout, node.result, ops, f"{node.result.name}.route1")
    return image, [block.padding for block in blocks]


def _arguments(results: Partition, padding: list[Ints], first: int) -> Ints:
    """By shard of the results, whose spatial axes start at `first`."""
    counts = [results.extents()[:, first : first + len(padding)]]
    return np.column_stack(counts + [results.along(axis, by_part) for axis, by_part in enumerate(padding, first)])


@lru_cache(maxsize=1 << 10)
def _shortlist(machine: Machine, layer: _Layer) -> tuple[str, ...]:
    """The best grids by a rough price, which knows nothing of where the image is."""
    grains = layer.grains(machine)
    candidates = grids.all_grids(tuple(map(ceil_div, layer.space, grains)), machine.tile_count)
    candidates = candidates[layer.is_whole(candidates)]
    batch, *counts, groups, filters, channels = grids.shard_sizes(candidates, layer.space, grains).T
    tiles, depth = candidates.prod(axis=1), candidates[:, -1]

    def block(dtype: DType, *shape: Ints) -> Block:
        return Block(dtype, shape, layer.panel(machine, dtype, int(shape[-1].max())))

    def size(*blocks: Block) -> Any:
        return sum(each.geometry.slots * each.dtype.size for each in blocks)

    def call(kernel: Kernel, operands: list[Block], made: Block) -> Any:
        return price(machine, kernel, Signature(tuple(operands), (made,), made)).cycles

    axes = zip(layer.slides, counts, layer.lengths, strict=True)
    image = block(
        layer.reads, batch, *(np.minimum(s.on_a_tile.reach(n), most) for s, n, most in axes), groups * channels
    )
    weights = [Block(layer.reads, (groups * filters, channels * layer.taps))] * layer.has_filters
    result, read = block(layer.writes, batch, *counts, groups * filters), image
    partial = block(layer.partials, *result.shape)
    made = np.where(depth > 1, size(partial), size(result))
    cycles, memory = costs.rough_sum(machine, partial, depth, tiles), size(image, *weights) + made
    if kernel := layer.patches:
        read = block(layer.reads, batch, *counts, groups * channels * layer.taps)
        cycles, memory = cycles + call(kernel, [image], read), memory + size(read)
    of_partials, of_results = (
        call(one_stage(layer.routine, 1 + len(weights), each.dtype, **dict(layer.attrs)), [read, *weights], each)
        for each in (partial, result)
    )
    cycles = cycles + np.where(depth > 1, of_partials, of_results)
    memory = np.maximum(memory, 2 * made * (depth > 1))
    filters_stay = cycles + costs.rough_move(machine, image.elements * layer.reads.size, tiles)
    all_moved = cycles + costs.rough_move(machine, image.elements * layer.reads.size + size(*weights), tiles)
    # An epilogue runs on the same blocks, unless a Sum shares them out.
    share = Block(layer.writes, (-(-result.rows // depth), result.columns))
    biased = filters_stay + parts_price(machine, [Part(("add", "arithmetic"))], share, layer.writes, 0).cycles
    rankings = [np.lexsort((memory, each, memory > machine.tensor_bytes)) for each in (biased, filters_stay, all_moved)]
    chosen = [*np.concatenate([ranking[:SHORTLIST] for ranking in rankings]), np.argmin(memory)]
    # A grid that leaves the filters or the channels whole may suit its neighbours better.
    pattern = (candidates[:, -3:] > 1) @ np.array([1, 2, 4])
    chosen += list(rankings[0][np.unique(pattern[rankings[0]], return_index=True)[1]])
    return tuple(dict.fromkeys(grids.spell([candidates[at, axis] for axis, _ in layer.named]) for at in chosen))


STRATEGIES = {
    "window": Strategy(("passes", "method", "grid", "partials", "route1", "route2", *partials.CHOICES), _start)
}
