"""The decision of which tiles do a piece of work."""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.base.arrays import Shape, ceil_div
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import arrival
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, even
from tilewright.mid.ir.shards import on_first_tiles, pattern
from tilewright.mid.ir.view import View, compose
from tilewright.ops.views import Reshape, ShapeOps, with_rank


def choose_grid(
    draft: Draft,
    key: str,
    shape: Shape,
    grains: Shape,
    *,
    first: Sequence[str] = (),
    last: Sequence[str] = (),
    ratio: int = 8,
    rounding: bool = False,
    is_worthwhile: Callable[[str], bool] = lambda text: True,
) -> str:
    """An even grid over `shape`, or one of the options that come `first` or `last`. A pin may take any grid."""
    tiles = draft.machine.tile_count
    options = tuple(dict.fromkeys((*first, *grids.even_grids(shape, grains, tiles, ratio), *last)))
    options = tuple(filter(is_worthwhile, options)) or options[:1]
    fault = partial(grid_fault, shape=shape, grains=grains, tiles=tiles)
    return draft.chooser.decide(key, options, fault=fault, rounding=rounding, axes=names_of_axes(shape))


def choose_destination(draft: Draft, key: str, value: Value, grains: Shape) -> str:
    """An even grid for a copy of a value that no tile reads, so that only the move counts."""
    shape, machine = value.shape or (1,), draft.machine
    table = grids.all_grids(tuple(map(ceil_div, shape, grains or (1,))), machine.tile_count)

    def quote() -> Quote:
        shards = on_first_tiles(shape, grains or (1,), list(table.T), machine.grid[0])
        return arrival(draft, value, (Reshape(shape),), shards) + Quote(
            0 * table[:, 0], kinds=pattern(shards.parts), doubt=0.5
        )

    fault = partial(grid_fault, shape=value.shape, grains=grains, tiles=machine.tile_count)
    return draft.choose(key, grids.Grids(table), quote, fault=fault, axes=names_of_axes(value.shape))


def names_of_axes(shape: Shape) -> tuple[str, ...]:
    return ("rows", "columns") if len(shape) == 2 else tuple(f"axis{axis}" for axis in range(len(shape)))


def grid_fault(text: str, shape: Shape, grains: Shape, tiles: int) -> str | None:
    return grids.fault(text, shape, grains, tiles, f"the parts of each axis of [{', '.join(map(str, shape))}]")


def grid_partition(text: str, shape: Shape, grains: Shape) -> Partition:
    return even(shape, grids.read(text)[: len(shape)], grains)


def where_produced(
    draft: Draft, node: Node, operands: Sequence[Value], refusal: Callable[[Layout, View, Node], str | None]
) -> tuple[Layout, ShapeOps, Value] | None:
    """Of the first of `operands` that `node` can work on in place: its layout, how the node sees that, and itself."""
    rank = max(len(value.shape) for value in node.operands)
    for value in operands:
        placed = draft.locate(value)
        if placed and not placed.prologue and placed.tensor.partition.replicas == 1:
            layout = Layout(placed.tensor.partition, placed.tensor.layout.panel)
            view, remaining = compose(layout.partition.shape, (*placed.ops, with_rank(value.shape, rank)))
            if not remaining and view.is_one_to_one and not refusal(layout, view, node):
                return layout, view.as_ops, value
    return None
