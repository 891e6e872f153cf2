"""An op on rows, with each row shared among several tiles. Only the rows' moments travel."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import arrival
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.followers import view_of
from tilewright.mid.emit.homes import row_grains
from tilewright.mid.emit.lookahead import Head, chain_after, finish
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, arranged, split, stacked, widened, with_cuts
from tilewright.mid.ir.shards import on_first_tiles, shared_out
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import View
from tilewright.mid.strategies.owners import grid_partition, where_produced
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Input, one_stage, stage
from tilewright.ops.rules import with_length
from tilewright.ops.views import ShapeOps, with_rank

GRAIN = 16  # elements: a panel, so that a product's result may lie as it should already
WHOLE = "1"


def choose_split(draft: Draft, node: Node, axis: int, whole: Callable[[], Quote] | None) -> Shape:
    """How many tiles join their moments in each stage. The row's parts are the product of those.

    `whole` quotes the op on whole rows. Without it the op is an epilogue, and has no choice.
    """
    key, shape, tiles = f"{node.result.name}.split", node.result.shape, draft.machine.tile_count
    grains, rows = ceil_div(shape[axis], GRAIN), node.result.type.elements // shape[axis]
    # Where tiles work on whole pages, a page's height of rows costs no more than one, so they may all share it.
    most = min(grains, tiles // ceil_div(rows, draft.machine.dram.page[0] if draft.machine.dram else 1))
    if most < 2 and key not in draft.chooser.constraints:
        return (1,)

    def fault(text: str) -> str | None:
        if not whole:
            return "an epilogue needs whole rows"
        count = len(text.split("x"))
        if grids.fault(text, (grains,) * count, (1,) * count, min(grains, tiles), "") or 1 in grids.read(text):
            most = f"at most {min(grains, tiles)}"
            return f"a split is 1, or the fan-ins of its stages joined by x, which multiply to {most}"
        return None

    if not whole:
        return grids.read(draft.chooser.decide(key, (WHOLE,), fault=fault, rounding=True))
    modes, options = {}, _splits(grains, most)
    if (owners := draft.chooser.constraints.get(f"{node.result.name}.owners")) and owners.insists:
        parts = owners.value.split("x")
        modes["auto"] = [parts[axis] if len(parts) == len(shape) and not fault(parts[axis]) else WHOLE]

    def quote() -> Quote:
        quotes = [whole(), _quote_splits(draft, node, axis, options[1:])] if options[1:] else [whole()]
        return Quote.of_each(*quotes, kinds=np.array([text.count("x") + (text != WHOLE) for text in options]))

    return grids.read(draft.choose(key, options, quote, fault=fault, modes=modes, rounding=True))


@lru_cache(maxsize=1 << 8)
def _splits(grains: int, most: int) -> tuple[str, ...]:
    """Every tile hears from all that it joins with, so many parts may do better in two stages."""
    counts = grids.useful_parts(grains, most)[1:].tolist()
    twice = (grids.spell([count // side, side]) for count in counts if (side := math.isqrt(count)) > 2)
    return tuple(dict.fromkeys([WHOLE, *map(str, counts), *twice]))


def _quote_splits(draft: Draft, node: Node, axis: int, options: Sequence[str]) -> Quote:
    """The other axes get the tiles that a row leaves."""
    shape, (last, first) = node.result.shape, np.array([(*grids.read(text), 1)[:2] for text in options]).T
    others = [other for other in range(len(shape)) if other != axis]
    _, parts = shared_out(shape, _grains(node, axis), draft.machine.tile_count // (first * last), others)
    return _quote(draft, node, axis, [first * last if at == axis else n for at, n in enumerate(parts)], first, last)


def _grains(node: Node, axis: int) -> Shape:
    return with_length(row_grains(len(node.result.shape)), axis, GRAIN)


def _quote(draft: Draft, node: Node, axis: int, parts: Sequence[Any], first: Any, last: Any) -> Quote:
    """Of grids whose rows are joined in a `first` stage of so many, which may be 1, and then in a `last` one."""
    machine, shape, dtype, moments = draft.machine, node.result.shape, node.result.dtype, node.record.moments
    assert moments
    others = [other for other in range(len(shape)) if other != axis]
    shards, placed = on_first_tiles(shape, _grains(node, axis), parts, machine.grid[0]), draft.locate(node.operands[0])
    x, rows = shards.block(dtype), shards.project(others)
    own, nearby, joined = (Block(F32, (count, rows.elements, moments.words)) for count in (1, first, last))
    cycles = rough.call(machine, one_stage(moments.measure, 1, F32, axis=axis), (x,), own)
    joining = rough.call(machine, one_stage(moments.join, 1, F32, stages=2), (nearby,), own)
    cycles += (first > 1) * (joining + rough.all_gather(machine, rows, rough.bytes_of(nearby), first))
    cycles += rough.all_gather(machine, rows, rough.bytes_of(joined), last)
    weights = [Block(value.dtype, x.shape[-1:]) for value in node.operands[1:]]
    apply = stage(moments.apply, list(map(Input, range(2 + len(weights)))), dtype, **{**node.attrs, "axis": axis})
    cycles += finish(machine, chain_after(draft, node, shape, ()), Head(apply, (x, joined, *weights)), x, shards.parts)
    return arrival(draft, node.operands[0], (), shards, placed.tensor.layout.panel if placed else 0) + Quote(
        cycles, 0, rough.bytes_of(x)
    )


def start_split(draft: Draft, node: Node, axis: int, stages: Shape) -> OpenKernel:
    return open_split(draft, node, axis, stages, *_choose_owners(draft, node, axis, stages))


def open_split(draft: Draft, node: Node, axis: int, stages: Shape, domain: Layout, space: ShapeOps) -> OpenKernel:
    """Emits every call but the one that applies the moments."""
    result, moments = node.result, node.record.moments
    assert moments
    own_axis, kernel = view_of(domain, space).source_axis(axis), OpenKernel(draft, domain)
    assert own_axis is not None
    x, *weights = (kernel.operand(node, position, space) for position in range(len(node.operands)))
    assert isinstance(x, Input)
    by_part = stacked(domain.partition, (own_axis,))
    own = widened(arranged([*map(split, stages, stages), *by_part.cuts[1:]], by_part.tile_grid), moments.words)

    def call(routine: str, operand: Tensor, **attrs: int) -> Tensor:
        made = draft.tensor(f"{result.name}, moments", F32, Layout(own))
        draft.compute(one_stage(routine, 1, F32, **attrs), [operand], [made], made.layout, [node])
        return made

    def gathered(tensor: Tensor, stage: int) -> Tensor:
        return draft.move(tensor, Layout(shared_along(own, stage)), f"{result.name}, moments gathered")

    measured = call(moments.measure, kernel.operands[x.index], axis=own_axis)
    for turn in range(len(stages) - 1, 0, -1):
        measured = call(moments.join, gathered(measured, turn), stages=len(stages))
    args = [x, kernel.read(gathered(measured, 0)), *weights]
    kernel.define(node, kernel.add(moments.apply, args, result.dtype, **{**node.attrs, "axis": own_axis}), space)
    return kernel


@lru_cache(maxsize=1 << 8)
def shared_along(partition: Partition, axis: int) -> Partition:
    """The tiles that differ only on this axis each hold all of it."""
    tiles = np.moveaxis(partition.tile_grid, axis, -1)
    return arranged(with_cuts(partition, axis, split(partition.shape[axis])).cuts, tiles)


def _choose_owners(draft: Draft, node: Node, axis: int, stages: Shape) -> tuple[Layout, ShapeOps]:
    shape, tiles, grains = node.result.shape, draft.machine.tile_count, _grains(node, axis)
    cuts = split(shape[axis], math.prod(stages), GRAIN)

    def refusal(domain: Layout, view: View, node: Node) -> str | None:
        own = view.source_axis(axis)
        fits = (
            own is not None
            and domain.partition.cuts[own] is cuts
            and ("axis" in node.attrs or own == len(view.source_shape) - 1)
        )
        broadcasts = all(view.inverse(with_rank(value.shape, len(shape)).shape) for value in node.operands)
        return None if fits and broadcasts else "its rows are cut elsewhere"

    produced = where_produced(draft, node, node.operands[:1], refusal)
    table = grids.all_grids(with_length(tuple(map(ceil_div, shape, grains)), axis, 1), tiles // cuts.parts).copy()
    table[:, axis] = cuts.parts

    def fault(text: str) -> str | None:
        if text == "producer" and produced:
            return None
        problem = grids.fault(text, shape, grains, tiles, "the parts of each axis")
        return problem or (None if grids.read(text)[axis] == cuts.parts else f"the `split` cuts a row in {cuts.parts}")

    def quote() -> Quote:
        """Where it lies is never worse than a grid of the same shape, and it is tried in any case."""
        own = _quote(draft, node, axis, list(table.T), math.prod(stages[1:]), stages[0])
        if not produced:
            return own
        is_spread = 2 * len(produced[0].partition.tiles) > table.prod(axis=1).max()
        in_place = draft.tariff.best(own) + Quote(-1 if is_spread else 1)
        return Quote.of_each(in_place, own, kinds=np.append(1, 0 * table[:, 0]))

    options = grids.Grids(table, ("producer",) * bool(produced))
    owners = draft.choose(f"{node.result.name}.owners", options, quote, fault=fault)
    return produced[:2] if owners == "producer" and produced else (Layout(grid_partition(owners, shape, grains)), ())
