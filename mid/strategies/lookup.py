"""`gather` from a table in DRAM. There a tile can work out an address, so it reads only the rows that it wants."""

import math

from msgspec.structs import replace

from tilewright.frontend.graph.ir import Node
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy
from tilewright.mid.drafting.homes import page_grains
from tilewright.mid.drafting.paging import READS, window_on
from tilewright.mid.plan.layout import Layout, project
from tilewright.mid.plan.steps import Indexing, Paging
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.ops.views import Reshape


def or_from_dram(on_tiles: Strategy) -> Strategy:
    def start(draft: Draft, node: Node) -> OpenKernel | None:
        is_lookup = "picks" in node.record.traits and all(value.type.elements for value in node.operands)
        return None if is_lookup and _looked_up(draft, node) else on_tiles.start(draft, node)

    return on_tiles._replace(start=start)


def _looked_up(draft: Draft, node: Node) -> bool:
    (table, indices), result = node.operands, node.result
    shape, placed = (indices.type.elements, math.prod(table.shape[1:])), draft.locate_in_dram(table)
    window = placed and window_on(placed.tensor, (*placed.ops, Reshape((table.shape[0], shape[1]))))
    if not (placed and window):
        return False
    grains = (1, page_grains(draft.machine, shape, result.dtype)[1])
    rows = grid_partition(choose_grid(draft, f"{result.name}.owners", shape, grains), shape, grains)
    wanted = draft.fetch(indices, Layout(project(rows, (0,))), result, (Reshape(shape[:1]),), f"{result.name}.route2")
    found = draft.tensor(result.name, result.dtype, Layout(rows))
    indexing = Indexing(wanted, window.strides[0], node.index_rules[1], node.op, by_row=True)
    draft.flush([node])
    draft.finish(
        draft.start_dma([Paging(placed.tensor, replace(window, shape=shape), found, False, READS, (indexing,))], [node])
    )
    draft.placed[result] = Placed(found, (Reshape(result.shape),))
    return True
