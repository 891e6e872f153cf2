"""sum, mean, max and min: each tile reduces its shard, and a Sum joins the shards of a split axis."""

from tilewright.frontend.graph.ir import Node
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.draft import Draft
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy
from tilewright.mid.drafting.homes import row_grains
from tilewright.mid.plan.layout import Layout
from tilewright.mid.plan.view import compose
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.mapped import open_kernel
from tilewright.mid.strategies.owners import choose_grid, grid_partition


def _start(draft: Draft, node: Node) -> OpenKernel:
    value, result, space = node.operands[0], node.result, node.index_map
    shape, axes, tiles, method = space.extents, space.reduced, draft.machine.tile_count, space.monoid
    grains = row_grains(len(shape))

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
    attrs = {"by": method, "axes": axes}
    return open_kernel(
        draft, node, result.name, layout.partition, [operand], row_grains(len(space.writes)), attrs=attrs
    )


STRATEGIES = {"reduction": Strategy(("grid", "route1", *partials.CHOICES), _start)}
