"""Ops that need no other tile once their operands are in place: elementwise ones, and those on whole rows."""

from dataclasses import replace

from tilewright.frontend.graph.ir import Node
from tilewright.frontend.graph.ops import OPS
from tilewright.mid.drafting.draft import Draft, row_grains
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy, view_of
from tilewright.mid.drafting.facts import with_rank
from tilewright.mid.plan.layout import Layout
from tilewright.mid.plan.view import ShapeOps, View
from tilewright.mid.strategies.owners import choose_grid, grid_partition, where_produced


def _whole_axis(node: Node) -> int | None:
    return {"softmax": node.attrs.get("axis"), "layernorm": len(node.result.shape) - 1}.get(node.op)


def _refusal(domain: Layout, view: View, node: Node) -> str | None:
    name = node.result.name
    for value in node.operands:
        if view.inverse(with_rank(value, len(view.shape)).shape) is None:
            return f"`{value.name}` does not broadcast along the producer's axes"
    if (axis := _whole_axis(node)) is not None:
        own, parts = view.source_axis(axis), domain.partition.parts
        if own is None or parts[own] > 1 or (node.op == "layernorm" and own != len(parts) - 1):
            return f"`{name}` needs whole rows, and the producer's shards do not hold them"
    return None


def _start(draft: Draft, node: Node) -> OpenKernel | None:
    result, machine = node.result, draft.machine
    grains = list(row_grains(len(result.shape)))
    if (axis := _whole_axis(node)) is not None:
        grains[axis] = result.shape[axis]
    # What this region has just made comes first.
    full = [value for value in node.operands if value.type.elements == result.type.elements]
    recency = {value: position for position, value in enumerate(draft.placed)}
    full.sort(key=lambda value: -recency.get(draft.facts.resolve(value)[0], -1))
    produced = where_produced(draft, node, full, _refusal)
    readers = draft.facts.readers[result]
    feeds_product = any(reader and reader.op == "matmul" for reader in readers)
    source = draft.locate(node.operands[0])
    deferrable = node.op == "cast" and feeds_product and len(readers) == 1 and source and not source.cast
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
    may_reorder = node.op == "cast" or owners != "producer"
    in_panels = False
    if feeds_product and panel and not domain.panel and may_reorder:
        in_panels = draft.chooser.decide(f"{result.name}.order", ["rows", "panels"]) == "panels"
    # A cast can write another order than it reads; other kernels have their operands delivered in it.
    if in_panels and node.op != "cast":
        domain = Layout(domain.partition, panel)
    kernel = OpenKernel(draft, domain, writes_panels=in_panels)
    _attach(kernel, node, space)
    return kernel


def _attach(kernel: OpenKernel, node: Node, space: ShapeOps) -> None:
    args = [kernel.operand(node, position, space) for position in range(len(node.operands))]
    op, attrs = node.op, {}
    if op == "gelu" and node.attrs["approximate"] == "none":
        op = "gelu_exact"
    elif op == "softmax":
        attrs["axis"] = view_of(kernel.domain, space).source_axis(node.attrs["axis"])
    elif op == "layernorm":
        attrs["eps"] = node.attrs["eps"]
    kernel.define(node, kernel.add(op, args, node.result.dtype, **attrs), space)


_LOCAL = Strategy(("owners", "order", "fusion", "route1", "route2", "route3"), _start, _attach, _refusal)
STRATEGIES = {name: _LOCAL for name, op in OPS.items() if op.family in ("elementwise", "rowwise")}
