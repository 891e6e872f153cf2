"""Ops that need no other tile once their operands are in place: elementwise ones, and those on whole rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote, Stake
from tilewright.mid.emit.arrival import spilling
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.followers import broadcasts, view_of
from tilewright.mid.emit.homes import page_grains
from tilewright.mid.emit.lookahead import Head
from tilewright.mid.emit.prologues import Prologue
from tilewright.mid.emit.strides import window_on
from tilewright.mid.emit.tiling.copies import whole_pages
from tilewright.mid.emit.tiling.cuts import Started, Tiling, block_of, cuts_by_broadcasting
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.shards import Shards, on_first_tiles
from tilewright.mid.ir.view import View, compose
from tilewright.mid.strategies.owners import grid_partition, names_of_axes, where_produced
from tilewright.mid.strategies.recomputing import leave_to_readers
from tilewright.mid.strategies.space import Read, Space, Work
from tilewright.mid.strategies.split_rows import choose_split, start_split
from tilewright.ops.index_map import Projection
from tilewright.ops.kernel import Input, Ref, Scalar
from tilewright.ops.rules import with_length
from tilewright.ops.views import Reshape, ShapeOps, with_rank

BLOCKS = (16384, 65536, 2048, 1024)  # elements on a tile, in one pass of a stream


def _whole_axis(node: Node) -> int | None:
    return node.index_map.whole[0] if node.record.index_map else None


def refusal(domain: Layout, view: View, node: Node) -> str | None:
    name = node.result.name
    for value in node.operands:
        if not broadcasts(view, value):
            return f"`{value.name}` does not broadcast along the producer's axes"
    if (block := node.result.dtype.format.block) and node.result.shape:
        last = len(view.source_shape) - 1
        if view.source_axis(len(view.shape) - 1) != last or (domain.partition.cuts[last].array[:-1] % block).any():
            return f"`{name}` needs whole blocks of {block}, and the producer's shards do not hold them"
    if (axis := _whole_axis(node)) is not None:
        own, parts = view.source_axis(axis), domain.partition.parts
        if own is None or parts[own] > 1 or ("axis" not in node.attrs and own != len(parts) - 1):
            return f"`{name}` needs whole rows, and the producer's shards do not hold them"
    return None


@dataclass(frozen=True)
class _Local(Work):
    args: tuple[Ref, ...] = ()

    is_placed: ClassVar[bool] = False

    def head(self, space: Shards, dtype: DType) -> Head:
        own = super().head(space, dtype)
        return own._replace(stage=replace(own.stage, args=self.args))


def _describe(draft: Draft, node: Node, grains: Shape, panel: int = 0) -> Work:
    shape, dtype, reads, args = node.result.shape or (1,), node.result.dtype, list[Read](), list[Ref]()
    for position, value in enumerate(node.operands):
        if draft.site.is_immediate(node, value):
            args.append(Scalar(0, value.dtype))
            continue
        padded = with_rank(value.shape, len(shape))
        axes = tuple(axis if extent == shape[axis] else None for axis, extent in enumerate(padded.shape))
        args.append(Input(len(reads)))
        reads.append(Read(Projection(position, (padded,), axes), value.dtype, panel, draft.site[value].is_constant))
    return _Local(
        extents=shape,
        grains=grains or (1,),
        named=tuple(enumerate(names_of_axes(shape))),
        reads=tuple(reads),
        writes=tuple(range(len(shape))),
        dtype=dtype,
        partials=dtype,
        panel=panel,
        routine=node.record.routine(node.attrs),
        attrs=tuple(node.attrs.items()),
        args=tuple(args),
    )


def _quote_in_place(draft: Draft, node: Node, grains: Shape, domain: Layout, space: ShapeOps, source: Value) -> Quote:
    shape, width = node.result.shape or (1,), draft.machine.grid[0]
    lying = rough.seen_through(domain, compose(domain.partition.shape, (*space, Reshape(shape)))[0], width)
    parts = lying.parts or tuple(map(ceil_div, shape, lying.sizes))
    axes = (
        own._replace(size=size)
        for own, size in zip(on_first_tiles(shape, (1,) * len(shape), parts, width).axes, lying.sizes, strict=True)
    )
    work = _describe(draft, node, grains, domain.panel)
    return Space(draft, node, "", work).quote_on(Shards(tuple(axes), width), node.operands.index(source))


def _quote_streamed(draft: Draft, node: Node, grains: Shape, full: list[Value]) -> Quote:
    """Its transfers go on beside its calls. What would otherwise be in SRAM makes a detour through DRAM."""
    work, values = _describe(draft, node, grains), (*full, node.result)
    paging = sum(spilling(draft, value) for value in values)
    detours = sum(spilling(draft, value) for value in values if not draft.is_paged(draft.site.resolve(value)[0]))
    storing = spilling(draft, node.result) * draft.is_paged(node.result)  # which the other options leave out
    choices = Space(draft, node, "", work)
    if detours == paging:  # it only adds to the best way in SRAM, for which there may be no room
        return Quote(np.min(choices.quote().cycles) + detours)
    return Quote(max(choices.least_cycles, paging) + detours - storing)


def _start(draft: Draft, node: Node) -> Started:
    result, machine, axis = node.result, draft.machine, _whole_axis(node)
    grains = page_grains(machine, result.shape, result.dtype)
    grains = grains if axis is None else with_length(grains, axis, result.shape[axis])
    # What this region has just made comes first.
    full = [value for value in node.operands if value.type.elements == result.type.elements]
    recency = {value: position for position, value in enumerate(draft.placed)}
    full.sort(key=lambda value: -recency.get(draft.site.resolve(value)[0], -1))
    choices = Space(draft, node, result.name, _describe(draft, node, grains))
    if leave_to_readers(draft, node, choices):
        return None
    produced, words = where_produced(draft, node, full, refusal), dict[str, Callable[[], Quote]]()
    if produced:
        words["producer"] = partial(_quote_in_place, draft, node, grains, *produced)
    feeds_product, source = "product" in draft.site[result].readers, draft.locate(node.operands[0])
    may_wait = node.record.converts and draft.site[result].readers == ("product",) and not result.dtype.format.block
    if may_wait and source and not source.prologue:  # what that adds to the product shows only in its draft
        words["consumer"] = lambda: draft.tariff.best(choices.quote()) + Quote(1)
    if machine.dram and result.shape:
        words["streamed"] = partial(_quote_streamed, draft, node, grains, full)
    if axis is not None and node.record.moments:
        stages = choose_split(draft, node, axis, lambda: draft.tariff.best(choices.quote_with(words)))
        if stages != (1,):
            return start_split(draft, node, axis, stages)
    owners = choices.choose("owners", False, words)
    if owners == "consumer" and source:
        draft.placed[result] = replace(source, prologue=Prologue(node, (None,), len(source.ops)))
        return None

    if owners == "streamed":
        return _streamed(draft, node, grains)

    space: ShapeOps = ()
    if owners == "producer" and produced:
        domain, space, _ = produced
    else:
        domain = Layout(grid_partition(owners, result.shape, grains))
    panel = machine.panel(result.dtype) if len(domain.partition.shape) > 1 else 0
    may_reorder = node.record.converts or owners != "producer"
    in_panels = False
    if feeds_product and panel and not domain.panel and may_reorder:
        stake = partial(Stake, 0) if owners == "producer" else None
        in_panels = draft.chooser.decide(f"{result.name}.order", ["rows", "panels"], stake=stake) == "panels"
    # A cast can write another order than it reads; other kernels have their operands delivered in it.
    if in_panels and not node.record.converts:
        domain = Layout(domain.partition, panel)
    kernel = OpenKernel(draft, domain, writes_panels=in_panels)
    add_stage(kernel, node, space)
    return kernel


def _streamed(draft: Draft, node: Node, grains: Shape) -> Tiling:
    """The leading axes are cut into passes, until a tile has about the chosen number of elements in each."""
    machine, result = draft.machine, node.result
    if _whole_axis(node) is None and not any(value.dtype.format.block for value in (*node.operands, result)):
        lying = (draft.locate_array(value) for value in node.operands if value.shape == result.shape)
        own = (whole_pages(machine, each) for each in lying if each and window_on(each.tensor, each.ops))
        grains = next((each for each in own if each != grains), grains)
    least = math.prod(map(min, grains, result.shape))
    element_bytes = 2 * sum(v.dtype.size for v in (*node.operands, result) if v.type.elements == result.type.elements)
    sizes = dict.fromkeys(sorted((*BLOCKS, least), key=lambda n: (n * element_bytes > machine.tensor_bytes, n < least)))
    options = [str(n) for n in sizes if machine.tile_count * n < result.type.elements] or [str(least)]
    elements = int(draft.chooser.decide(f"{result.name}.block", options, fault=grids.count_fault))
    if least > elements:  # a page's height of whole rows is too much
        grains = tuple(grain if grain >= extent else 1 for extent, grain in zip(result.shape, grains, strict=True))
    block = block_of(result.shape, grains, ceil_div(result.type.elements, machine.tile_count * elements))

    def start(body: Draft, own: Node) -> OpenKernel:
        grid = grids.even_grids(block, grains, machine.tile_count)[0]
        kernel = OpenKernel(body, Layout(grid_partition(grid, block, grains)))
        add_stage(kernel, own, ())
        return kernel

    return Tiling(cuts_by_broadcasting(node, block), start)


def _attach(kernel: OpenKernel, node: Node, space: ShapeOps) -> None:
    if node.record.moments:  # on record, so that a plan which is held to this one keeps its bits
        choose_split(kernel.draft, node, node.index_map.whole[0], None)
    add_stage(kernel, node, space)


def add_stage(kernel: OpenKernel, node: Node, space: ShapeOps) -> None:
    args = [kernel.operand(node, position, space) for position in range(len(node.operands))]
    attrs = dict(node.attrs)
    if "axis" in attrs:
        attrs["axis"] = view_of(kernel.domain, space).source_axis(attrs["axis"])
    kernel.define(node, kernel.add(node.record.routine(attrs), args, node.result.dtype, **attrs), space)


_LOCAL = Strategy(("owners", "block", "order", "fusion", "route1", "route2", "route3"), _start, _attach, refusal)
STRATEGIES = {"elementwise": _LOCAL, "rowwise": _LOCAL._replace(choices=("split", *_LOCAL.choices))}
