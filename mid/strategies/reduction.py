"""sum, mean, max and min: each tile reduces its shard, and a Sum joins the shards of a split axis."""

from functools import partial
from typing import Any

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.homes import page_grains, row_grains
from tilewright.mid.emit.tiling.cuts import Cut, Tiling, choose_block, cut, cuts_of_kept_axes
from tilewright.mid.emit.tiling.passes import Passes
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, split, stacked
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.mapped import open_kernel
from tilewright.mid.strategies.owners import names_of_axes
from tilewright.mid.strategies.partials import Sum
from tilewright.mid.strategies.space import FIRST, Space, Work, reads_of
from tilewright.ops.index_map import neutral_of
from tilewright.ops.kernel import Input, Kernel, StageResult, stage
from tilewright.ops.tolerance import Joining


def _start(draft: Draft, node: Node) -> OpenKernel | Tiling:
    """The axes that stay are cut into passes first, since a pass over the others needs an accumulator."""
    (value,), space = node.operands, node.index_map
    order, grains = (*space.writes, *space.reduced), page_grains(draft.machine, value.shape, value.dtype)
    lengths = choose_block(draft, node, tuple(value.shape[a] for a in order), tuple(grains[a] for a in order))
    block = tuple(lengths[order.index(axis)] for axis in range(len(order)))

    def start(draft: Draft, node: Node) -> OpenKernel:
        shape = node.operands[0].shape
        if cuts := [cut(shape[axis], block[axis], {0: axis}) for axis in space.reduced if block[axis] < shape[axis]]:
            return _accumulated(draft, node, cuts)
        operand = _fetch(draft, node)
        return open_kernel(
            draft, node, node.result.name, operand.partition, [operand], _grains(node), attrs=_attrs(node)
        )

    return Tiling(cuts, start) if (cuts := cuts_of_kept_axes(node, block)) else start(draft, node)


def _accumulated(draft: Draft, node: Node, cuts: list[Cut]) -> OpenKernel:
    """Each tile keeps its own partial result from pass to pass, and one Sum follows them all."""
    space, name, dtype = node.index_map, node.result.name, node.result.dtype
    partial_type, neutral = dtype.accumulator if space.monoid == "sum" else dtype, neutral_of(space.monoid, dtype)
    passes = Passes(draft, node, Tiling(cuts, fill=neutral))
    body, operand = passes.body, _fetch(passes.body, passes.head)
    layout = Layout(stacked(operand.partition, space.reduced))
    total = body.carried(f"{name}, partials", partial_type, layout, neutral, node)
    reduce = stage("reduce", [Input(0)], partial_type, divisor=1, **_attrs(node))
    join = stage("combine", [Input(1), StageResult(0)], partial_type, method=space.monoid, divisor=1, streamed=False)
    body.compute(Kernel((reduce, join), (StageResult(1),)), [operand, total], [total], layout, [passes.head])
    passes.repeat()
    return Sum(draft, node, name, total, _grains(node), (), (Joining((body.count,), chained=True),)).open_last_stage()


def _attrs(node: Node) -> dict[str, Any]:
    return {"by": node.index_map.monoid, "axes": node.index_map.reduced}


def _grains(node: Node) -> Shape:
    return row_grains(len(node.index_map.writes))


def _fetch(draft: Draft, node: Node) -> Tensor:
    value, result, space = node.operands[0], node.result, node.index_map
    shape, axes, method = space.extents, space.reduced, space.monoid
    grains = row_grains(len(shape))

    placed = draft.locate(value)
    current = None
    if placed and not placed.prologue and placed.tensor.partition.replicas == 1:
        view, remaining = compose(placed.tensor.partition.shape, placed.ops)
        current = placed.tensor.layout if view.is_identity and not remaining else None
    partial_type = result.dtype.accumulator if method == "sum" else result.dtype
    work = Work(
        extents=shape or (1,),
        grains=grains or (1,),
        named=tuple(enumerate(names_of_axes(shape or (1,)))),
        reads=reads_of(draft, node),
        writes=space.writes,
        dtype=result.dtype,
        partials=partial_type,
        monoid=method,
        routine="reduce",
        attrs=(("divisor", 1), *_attrs(node).items()),
    )
    choices, in_place = Space(draft, node, result.name, work), [grids.spell(current.partition.parts)] if current else []
    legal = (text for text in in_place if not work.fault(text, draft.machine))
    grid = choices.choose("grid", method == "sum", {text: partial(choices.quote_of, text, 0) for text in legal})
    parts = grids.read(grid)
    owners = choices.choose_owners(parts, "grid")
    layout = Layout(Partition(tuple(map(split, shape, parts, grains)), owners))
    # The grid alone fixes where the reduced axes are cut, and with that the result's bits.
    is_alike = (
        current and in_place == [grid] and all(current.partition.cuts[a] == layout.partition.cuts[a] for a in axes)
    )
    if current and is_alike and draft.chooser.picks.get(f"{result.name}.placement", FIRST) == FIRST:
        layout = current
    return draft.fetch(value, layout, result, route=f"{result.name}.route1")


STRATEGIES = {"reduction": Strategy(("passes", "grid", "placement", "route1", *partials.CHOICES), _start)}
