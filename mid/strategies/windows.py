"""Convolutions and pools: each tile makes a block of the result from a block of the image and its halo.

On the device the channels come last, so that a halo is whole words, and one layer feeds the next as it lies.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.dtypes import WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.lookahead import Head
from tilewright.mid.emit.tiling.cuts import Along, Cut, Tiling, choose_block, cut
from tilewright.mid.ir.layout import Cuts, Layout, Partition, arranged, project, split, stacked, with_cuts
from tilewright.mid.ir.shards import Axis, Shards
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.halos import halos
from tilewright.mid.strategies.mapped import is_split, open_kernel
from tilewright.mid.strategies.precision import choose_partials, expected_partials
from tilewright.mid.strategies.space import Read, Space, Work
from tilewright.ops.blocks import Block
from tilewright.ops.dense.sliding import Slides
from tilewright.ops.dense.windows import slides_in
from tilewright.ops.index_map import Projection, neutral_of
from tilewright.ops.kernel import Kernel, one_stage
from tilewright.ops.views import Reshape, ShapeOps, Transpose

METHODS = ("direct", "im2col")
Gather: TypeAlias = Callable[[Layout, ShapeOps], Tensor]  # brings those ops of an image into that layout


@dataclass(frozen=True)
class _Layer(Work):
    """Its space is the batch, the windows on each axis, the groups, and one group's filters and channels.

    A pool has a group for each channel.
    """

    lengths: Shape = ()  # of the image's spatial axes
    slides: Slides = ()

    @property
    def taps(self) -> int:
        return math.prod(slide.size for slide in self.slides)

    @property
    def patches(self) -> Kernel | None:
        """The kernel that comes first, if there is one."""
        if self.routine != "patch_gemm":
            return None
        return one_stage(
            "patches", 1, self.reads[0].dtype, slides=dict(self.attrs)["slides"], group_channels=self.extents[-1]
        )

    @property
    def shape(self) -> Shape:
        return (*self.extents[:-3], math.prod(self.extents[-3:-1]))

    @property
    def result_grains(self) -> Shape:
        return (*self.grains[:-3], self.grains[-2])

    def table(self, machine: Machine) -> Ints:
        table = super().table(machine)
        return table[self._is_whole(table)]

    def fault(self, text: str, machine: Machine) -> str | None:
        if problem := super().fault(text, machine):
            return problem
        return None if self._is_whole(np.array(self.parts(text))) else "a tile with several groups must have them whole"

    def operands(self, space: Shards) -> list[Shards]:
        batch, *counts, groups, filters, channels = space.axes
        axes = zip(counts, self.slides, self.lengths, strict=True)
        blocks = (axis._replace(size=np.minimum(slide.on_a_tile.reach(axis.size), most)) for axis, slide, most in axes)
        image = Shards((batch, *blocks, _merged(groups, channels)), space.width, (filters,))
        taps = channels._replace(size=channels.size * self.taps)
        return [image, Shards((_merged(groups, filters), taps), space.width, (batch, *counts))][: len(self.reads)]

    def result(self, space: Shards) -> Shards:
        *places, groups, filters, channels = space.axes
        return Shards((*places, _merged(groups, filters)), space.width, (channels,))

    def head(self, space: Shards, dtype: DType) -> Head:
        own = super().head(space, dtype)
        return own._replace(operands=(self._unfolded(space), *own.operands[1:])) if self.patches else own

    def besides(self, machine: Machine, space: Shards) -> Quote:
        if not self.patches:
            return Quote()
        image, made = super().head(space, self.dtype).operands[0], self._unfolded(space)
        return Quote(rough.call(machine, self.patches, (image,), made), 0, rough.bytes_of(made))

    def _unfolded(self, space: Shards) -> Block:
        *places, groups, _, channels = space.sizes
        return Block(self.reads[0].dtype, (*places, groups * channels * self.taps), self.reads[0].panel)

    def _is_whole(self, parts: Ints) -> Array:
        """Whether each tile's channels and filters are one stretch."""
        return np.asarray((parts[..., -3] == self.extents[-3]) | (parts[..., -2] * parts[..., -1] == 1))


def _merged(groups: Axis, each: Axis) -> Axis:
    return Axis(
        groups.size * each.size, groups.parts * each.parts, np.where(each.parts > 1, each.stride, groups.stride)
    )


def _panel(machine: Machine, dtype: DType, channels: int) -> int:
    """Fewer channels than one panel has lie in rows."""
    return machine.panel(dtype) * (channels >= machine.panel(dtype))


def _describe(draft: Draft, node: Node, method: str, more: Mapping[str, Any] = {}) -> _Layer:
    x, slides, machine, dtype = node.operands[0], slides_in(node.use), draft.machine, node.result.dtype
    (*places, filters, channels), rank = node.index_map.extents, len(x.shape)
    groups = node.attrs["groups"] if method else filters
    names = ["batch", *(f"axis {axis}" for axis in range(2, rank))]
    names += ["groups" * (groups > 1), "filters", "channels"] if method else ["channels"]
    attrs = {**node.attrs, "slides": tuple(slide.on_a_tile for slide in slides), **more}
    image = Projection(0, (Transpose((0, *range(2, rank), 1)),), ())
    reads = [Read(image, x.dtype, _panel(machine, x.dtype, x.shape[1]), draft.site[x].is_constant)]
    if method:
        weights, flat = node.operands[1], Reshape((filters, node.operands[1].type.elements // filters))
        reads.append(Read(Projection(1, (flat,), ()), x.dtype, 0, draft.site[weights].is_constant))
        attrs |= {"depthwise": channels == 1 < groups, "packed": reads[1].is_constant}
    wide, deep = (machine.panel(each) or WORD // each.size for each in (dtype, x.dtype))
    return _Layer(
        extents=(*places, groups, filters // groups, channels),
        grains=(*(1 for _ in places), deep if (filters // groups, channels) == (1, 1) else 1, wide, deep),
        named=tuple(pair for pair in enumerate(names) if pair[1]),
        reads=tuple(reads),
        writes=(),
        to_result=node.index_map.to_result,
        dtype=dtype,
        partials=expected_partials(draft, node, node.result.name),
        panel=_panel(machine, dtype, filters),
        monoid=node.index_map.monoid,
        routine="patch_gemm" if method == "im2col" else node.record.routine(node.attrs),
        attrs=tuple(attrs.items()),
        lengths=x.shape[2:],
        slides=slides,
    )


def in_blocks(draft: Draft, node: Node, start: Callable[[Draft, Node], OpenKernel]) -> OpenKernel | Tiling:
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
        return start(draft, node)
    attrs = {"padding": ((0, 0), *node.attrs["padding"][1:])} if height < lines else {}
    return Tiling(cuts, start, attrs=attrs, fill=neutral_of(node.index_map.monoid, node.operands[0].dtype))


def _open(draft: Draft, node: Node) -> OpenKernel:
    name, method = node.result.name, ""

    def quote() -> Quote:
        spaces = (Space(draft, node, name, _describe(draft, node, method)) for method in METHODS)
        return Quote.of_each(*(draft.tariff.best(space.quote()) for space in spaces), kinds=np.arange(len(METHODS)))

    if "convolves" in node.record.traits:
        method = draft.choose(f"{name}.method", METHODS, quote, rounding=True)
    return open_layer(draft, node, method)


def open_layer(
    draft: Draft, node: Node, method: str, attrs: Mapping[str, Any] = {}, gather: Gather | None = None
) -> OpenKernel:
    """`gather` takes the place of a plain fetch of the image's blocks."""
    machine, name = draft.machine, node.result.name
    space = Space(draft, node, name, layer := _describe(draft, node, method, attrs))
    parts = layer.parts(space.choose("grid", rounding=bool(method)))
    by_group = Partition(tuple(map(split, layer.extents, parts, layer.grains)), space.choose_owners(parts, "grid"))
    *places, groups, filters, channels = by_group.cuts
    partition = Partition((*places, _within(groups, filters), channels), by_group.owners)
    image, padding = _fetch_image(draft, node, layer, by_group, gather)
    operands, stored = [image], None
    if method:
        own = with_cuts(project(partition, (len(places), len(places) + 1)), 1, Cuts(channels.array * layer.taps))
        operands.append(
            draft.fetch(node.operands[1], Layout(own), node.result, (Reshape(own.shape),), f"{name}.route2")
        )
        stored = choose_partials(draft, node, name, is_split(node, partition))
    if kernel := layer.patches:
        own = Partition((*places, Cuts(image.partition.cuts[-1].array * layer.taps)), image.partition.owners)
        layout = Layout(own, _panel(machine, image.dtype, own.shape[-1]))
        operands[0] = draft.tensor(f"{name}, patches", image.dtype, layout)
        draft.compute(kernel, [image], operands[:1], layout, [node], arguments=_arguments(own, padding, 1))
    return open_kernel(
        draft,
        node,
        name,
        partition,
        operands,
        layer.result_grains,
        panel=layer.panel,
        partials=stored,
        arguments=None if layer.patches else _arguments(stacked(partition, node.index_map.reduced), padding, 2),
        attrs=dict(layer.attrs),
        routine=layer.routine,
    )


def _within(groups: Cuts, each: Cuts) -> Cuts:
    """Of the axis that holds all the groups, end to end."""
    starts = groups.array[:-1, None] * each.extent + each.array[:-1]
    return Cuts(np.append(starts, groups.extent * each.extent))


def _fetch_image(
    draft: Draft, node: Node, layer: _Layer, by_group: Partition, gather: Gather | None
) -> tuple[Tensor, list[Ints]]:
    """And by part of each spatial axis, the padding that comes before its block."""
    batch, *results, groups, _, channels = by_group.cuts
    rank = len(results)
    blocks = list(map(halos, range(1, rank + 1), layer.lengths, layer.slides, results))
    cuts = [batch, *(block.cuts for block in blocks), _within(groups, channels)]
    partition = arranged(cuts, by_group.tile_grid[..., 0].swapaxes(-1, -2))
    layout = Layout(partition, layer.reads[0].panel)
    ops: ShapeOps = (*layer.reads[0].projection.ops, *(block.windows for block in blocks))
    route = f"{node.result.name}.route1"
    image = gather(layout, ops) if gather else draft.fetch(node.operands[0], layout, node.result, ops, route)
    return image, [block.padding for block in blocks]


def _arguments(results: Partition, padding: list[Ints], first: int) -> Ints:
    """By shard of the results, whose spatial axes start at `first`."""
    counts = [results.extents()[:, first : first + len(padding)]]
    return np.column_stack(counts + [results.along(axis, by_part) for axis, by_part in enumerate(padding, first)])


STRATEGIES = {
    "window": Strategy(
        ("passes", "method", "grid", "placement", "partials", "route1", "route2", *partials.CHOICES),
        partial(in_blocks, start=_open),
    )
}
