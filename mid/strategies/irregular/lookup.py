"""`gather` from a table in DRAM. There a tile can work out an address, so it reads only the rows that it wants."""

import math

from msgspec.structs import replace

from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.dram import Window
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.emit.homes import page_grains
from tilewright.mid.emit.paging import READS, choose_memory
from tilewright.mid.emit.strides import window_on
from tilewright.mid.emit.tiling.cuts import Started, Tiling, choose_block, cut
from tilewright.mid.ir.layout import Layout, project
from tilewright.mid.ir.steps import Indexing, Paging, Tensor
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.ops.views import Reshape


def or_from_dram(on_tiles: Strategy) -> Strategy:
    def start(draft: Draft, node: Node) -> Started:
        is_lookup = "picks" in node.record.traits and all(value.type.elements for value in node.operands)
        if is_lookup and node.result.dtype.format.block:
            _require_pages(draft, node)
        if not (is_lookup and _rows_of(draft, node.operands[0])):
            started: Started = on_tiles.start(draft, node)
            return started
        if _is_left_to_reader(draft, node):
            return None
        shape = node.operands[1].shape
        block = choose_block(draft, node, shape, (1,) * len(shape), streamed=node.results)
        cuts = [
            cut(n, own, {1: axis, 2: axis}) for axis, (n, own) in enumerate(zip(shape, block, strict=True)) if own < n
        ]
        if cuts:
            return Tiling(cuts, _look_up)
        _look_up(draft, node)
        return None

    return on_tiles._replace(start=start)


def _require_pages(draft: Draft, node: Node) -> None:
    """Tiles that shared out a table of block floats would cut its blocks, and so round them again."""
    table, reason = node.operands[0], "block floats are gathered only from pages"
    if (base := draft.site.resolve(table)[0]) not in draft.placed:
        choose_memory(draft.site, draft.machine, draft.chooser, base, only=reason)
    if not _rows_of(draft, table):
        help = f"pin `{draft.site.storage_name(base)}.memory=dram`, or cast the table to {table.dtype.plain}"
        raise Error(f"`{table.name}` lies in shards, and {reason}", node.span, help)


def _is_left_to_reader(draft: Draft, node: Node) -> bool:
    """A product can read matrices straight from their table, if each of them starts a page."""
    assert draft.machine.dram
    if not draft.site[node.result].lookup or node.result.shape[-2] % draft.machine.dram.page[0]:
        return False
    return draft.chooser.decide(f"{node.result.name}.method", ["consumer", "copy"]) == "consumer"


def _rows_of(draft: Draft, table: Value) -> tuple[Tensor, Window] | None:
    placed = draft.locate_array(table)
    window = placed and window_on(placed.tensor, (*placed.ops, Reshape((table.shape[0], math.prod(table.shape[1:])))))
    return (placed.tensor, window) if placed and window else None


def _look_up(draft: Draft, node: Node) -> None:
    (table, indices), result = node.operands, node.result
    shape, found_in = (indices.type.elements, math.prod(table.shape[1:])), _rows_of(draft, table)
    assert found_in
    array, window = found_in
    grains = (1, page_grains(draft.machine, shape, result.dtype)[1])
    rows = grid_partition(choose_grid(draft, f"{result.name}.owners", shape, grains), shape, grains)
    wanted = draft.fetch(indices, Layout(project(rows, (0,))), result, (Reshape(shape[:1]),), f"{result.name}.route2")
    found = draft.tensor(result.name, result.dtype, Layout(rows))
    indexing = Indexing(wanted, window.strides[0], node.index_rules[1], node.op, by_row=True)
    draft.flush([node])
    draft.finish(
        draft.start_dma([Paging(array, replace(window, shape=shape), found, False, READS, (indexing,))], [node])
    )
    draft.placed[result] = Placed(found, (Reshape(result.shape),))
