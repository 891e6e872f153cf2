"""Ops that need no other tile once their operands are in place: elementwise ones, and those on whole rows."""

import math

from msgspec.structs import replace

from tilewright.base.arrays import Shape, ceil_div
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy, view_of
from tilewright.mid.emit.homes import page_grains
from tilewright.mid.emit.paging import CROWDED, prefers_dram
from tilewright.mid.emit.tiling.cuts import Started, Tiling, block_of, crowding, cuts_by_broadcasting
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.view import View
from tilewright.mid.strategies.owners import choose_grid, grid_partition, where_produced
from tilewright.mid.strategies.split_rows import choose_split, start_split
from tilewright.ops.views import ShapeOps, with_rank

BLOCKS = (16384, 65536, 2048, 1024)  # elements on a tile, in one pass of a stream


def _whole_axis(node: Node) -> int | None:
    return node.index_map.whole[0] if node.record.index_map else None


def _refusal(domain: Layout, view: View, node: Node) -> str | None:
    name = node.result.name
    for value in node.operands:
        if view.inverse(with_rank(value.shape, len(view.shape)).shape) is None:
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


def _start(draft: Draft, node: Node) -> Started:
    result, machine = node.result, draft.machine
    grains = list(page_grains(machine, result.shape, result.dtype))
    if (axis := _whole_axis(node)) is not None:
        if node.record.moments and (stages := choose_split(draft, node, axis)) != (1,):
            return start_split(draft, node, axis, stages)
        grains[axis] = result.shape[axis]
    # What this region has just made comes first.
    full = [value for value in node.operands if value.type.elements == result.type.elements]
    recency = {value: position for position, value in enumerate(draft.placed)}
    full.sort(key=lambda value: -recency.get(draft.facts.resolve(value)[0], -1))
    produced = where_produced(draft, node, full, _refusal)
    readers = draft.facts.readers[result]
    feeds_product = any(reader and reader.family == "product" for reader in readers)
    source = draft.locate(node.operands[0])
    deferrable = node.record.converts and feeds_product and len(readers) == 1 and source and not source.cast
    first, last = ["producer"] * bool(produced), ["consumer"] * bool(deferrable and not result.dtype.format.block)
    share = crowding(machine, (*full, result))
    if machine.dram and (result.type.elements > machine.tile_count * BLOCKS[2] or share > 1):
        (first if prefers_dram(draft.facts, machine, result) or share > CROWDED / 2 else last).append("streamed")
    owners = choose_grid(draft, f"{result.name}.owners", result.shape, tuple(grains), first=first, last=last)
    if owners == "consumer" and source:
        draft.placed[result] = replace(source, cast=node)
        return None

    if owners == "streamed":
        return _streamed(draft, node, tuple(grains))

    space: ShapeOps = ()
    if owners == "producer" and produced:
        domain, space = produced
    else:
        domain = Layout(grid_partition(owners, result.shape, tuple(grains)))
    panel = machine.panel(result.dtype) if len(domain.partition.shape) > 1 else 0
    may_reorder = node.record.converts or owners != "producer"
    in_panels = False
    if feeds_product and panel and not domain.panel and may_reorder:
        in_panels = draft.chooser.decide(f"{result.name}.order", ["rows", "panels"]) == "panels"
    # A cast can write another order than it reads; other kernels have their operands delivered in it.
    if in_panels and not node.record.converts:
        domain = Layout(domain.partition, panel)
    kernel = OpenKernel(draft, domain, writes_panels=in_panels)
    _add(kernel, node, space)
    return kernel


def _streamed(draft: Draft, node: Node, grains: Shape) -> Tiling:
    """The leading axes are cut into passes, until a tile has about the chosen number of elements in each."""
    machine, result, least = draft.machine, node.result, math.prod(map(min, grains, node.result.shape))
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
        _add(kernel, own, ())
        return kernel

    return Tiling(cuts_by_broadcasting(node, block), start)


def _attach(kernel: OpenKernel, node: Node, space: ShapeOps) -> None:
    if node.record.moments:  # on record, so that a plan which is held to this one keeps its bits
        choose_split(kernel.draft, node, node.index_map.whole[0], may_split=False)
    _add(kernel, node, space)


def _add(kernel: OpenKernel, node: Node, space: ShapeOps) -> None:
    args = [kernel.operand(node, position, space) for position in range(len(node.operands))]
    attrs = dict(node.attrs)
    if "axis" in attrs:
        attrs["axis"] = view_of(kernel.domain, space).source_axis(attrs["axis"])
    kernel.define(node, kernel.add(node.record.routine(attrs), args, node.result.dtype, **attrs), space)


_LOCAL = Strategy(("owners", "block", "order", "fusion", "route1", "route2", "route3"), _start, _attach, _refusal)
STRATEGIES = {"elementwise": _LOCAL, "rowwise": _LOCAL._replace(choices=("split", *_LOCAL.choices))}
