"""sum, mean, max and min: each tile reduces its shard, and a Sum joins the shards of a split axis."""

import math

from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.draft import Draft, row_grains
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy
from tilewright.mid.plan.layout import Layout, project, stacked
from tilewright.mid.plan.view import Reshape, compose
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.ops.kernel import one_stage


def _start(draft: Draft, node: Node) -> OpenKernel:
    value, result, axes = node.operands[0], node.result, tuple(node.attrs["axes"])
    shape, tiles = value.shape, draft.machine.tile_count
    method = "sum" if node.op == "mean" else node.op
    divisor = math.prod(shape[axis] for axis in axes) if node.op == "mean" else 1
    grains = row_grains(len(shape))
    kept = tuple(axis for axis in range(len(shape)) if axis not in axes)

    placed = draft.locate(value)
    current = None
    if placed and not placed.cast and placed.tensor.partition.replicas == 1:
        view, remaining = compose(placed.tensor.partition.shape, placed.ops)
        current = placed.tensor.layout if view.is_identity and not remaining else None
    unsplit = grids.even_grids(shape, tuple(shape[a] if a in axes else grains[a] for a in range(len(shape))), tiles)
    in_place = [grids.spell(current.partition.parts)] if current else []
    first = [text for text in (*in_place, *unsplit[:2]) if not grids.fault(text, shape, grains, tiles, "")]
    grid = choose_grid(draft, f"{result.name}.grid", shape, grains, first=first, ratio=4, rounding=method == "sum")
    layout = Layout(grid_partition(grid, shape, grains))
    # The grid alone fixes where the reduced axes are cut, and with that the result's bits.
    if current and in_place == [grid] and all(current.partition.cuts[a] == layout.partition.cuts[a] for a in axes):
        layout = current
    operand = draft.fetch(value, layout, result, route=f"{result.name}.route1")

    space = (Reshape(result.shape),)
    if all(layout.partition.parts[axis] == 1 for axis in axes):
        kernel = OpenKernel(draft, Layout(project(layout.partition, kept)))
        reduced = kernel.add("reduce", [kernel.read(operand)], result.dtype, by=method, axes=axes, divisor=divisor)
        kernel.define(node, reduced, space)
        return kernel
    dtype = F32 if method == "sum" and result.dtype.is_float else result.dtype
    stack = draft.tensor(f"{result.name}, partials", dtype, Layout(stacked(layout.partition, axes)))
    reduce = one_stage("reduce", 1, dtype, by=method, axes=axes, divisor=1)
    draft.compute(reduce, [operand], [stack], stack.layout, [node])
    return partials.Sum(
        draft, node, result.name, stack, row_grains(len(kept)), space, method, divisor
    ).open_last_stage()


STRATEGIES = dict.fromkeys(("sum", "mean", "max", "min"), Strategy(("grid", "route1", *partials.CHOICES), _start))
