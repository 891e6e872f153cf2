"""Ops that need no other tile once their operands are in place: elementwise ones, and those on whole rows."""

from msgspec.structs import replace

from tilewright.frontend.graph.ir import Node
from tilewright.mid.drafting.draft import Draft
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy, view_of
from tilewright.mid.drafting.homes import row_grains
from tilewright.mid.plan.layout import Layout
from tilewright.mid.plan.view import View
from tilewright.mid.strategies.owners import choose_grid, grid_partition, where_produced
from tilewright.mid.strategies.split_rows import choose_split, start_split
from tilewright.ops.views import ShapeOps, with_rank


def _whole_axis(node: Node) -> int | None:
    return node.index_map.whole[0] if node.record.index_map else None


def _refusal(domain: Layout, view: View, node: Node) -> str | None:
    name = node.result.name
    for value in node.operands:
        if view.inverse(with_rank(value.shape, len(view.shape)).shape) is None:
            return f"`{value.name}` does not broadcast along the producer's axes"
    if (axis := _whole_axis(node)) is not None:
        own, parts = view.source_axis(axis), domain.partition.parts
        if own is None or parts[own] > 1 or ("axis" not in node.attrs and own != len(parts) - 1):
            return f"`{name}` needs whole rows, and the producer's shards do not hold them"
    return None


def _start(draft: Draft, node: Node) -> OpenKernel | None:
    result, machine = node.result, draft.machine
    grains = list(row_grains(len(result.shape)))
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
    first, last = ["producer"] * bool(produced), ["consumer"] * bool(deferrable)
    owners = choose_grid(draft, f"{result.name}.owners", result.shape, tuple(grains), first=first, last=last)
    if owners == "consumer" and source:
        draft.placed[result] = replace(source, cast=node)
        return None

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


_LOCAL = Strategy(("owners", "order", "fusion", "route1", "route2", "route3"), _start, _attach, _refusal)
STRATEGIES = {"elementwise": _LOCAL, "rowwise": _LOCAL._replace(choices=("split", *_LOCAL.choices))}
