"""An op on rows, with each row shared among several tiles. Only the rows' moments travel."""

import math
from functools import lru_cache

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, view_of
from tilewright.mid.emit.homes import row_grains
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, Partition, arranged, split, stacked, widened, with_cuts
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import View
from tilewright.mid.strategies.owners import grid_partition, where_produced
from tilewright.ops.kernel import Input, one_stage
from tilewright.ops.rules import with_length
from tilewright.ops.views import ShapeOps, with_rank

GRAIN = 16  # elements: a panel, so that a product's result may lie as it should already
WHOLE = "1"


def choose_split(draft: Draft, node: Node, axis: int, may_split: bool = True) -> Shape:
    """How many tiles join their moments in each stage. The row's parts are the product of those."""
    key, shape, tiles, constraints = (
        f"{node.result.name}.split",
        node.result.shape,
        draft.machine.tile_count,
        draft.chooser.constraints,
    )
    grains = ceil_div(shape[axis], GRAIN)
    rows = node.result.type.elements // shape[axis]
    # Where tiles work on whole pages, a page's height of rows costs no more than one, so they may all share it.
    heights = dict.fromkeys((1, draft.machine.dram.page[0] if draft.machine.dram else 1))
    options = tuple(dict.fromkeys(t for n in heights for t in _splits(min(grains, tiles // ceil_div(rows, n)))))
    if not options[1:] and key not in constraints:
        return (1,)

    def fault(text: str) -> str | None:
        if not may_split:
            return "an epilogue needs whole rows"
        count = len(text.split("x"))
        if grids.fault(text, (grains,) * count, (1,) * count, min(grains, tiles), "") or 1 in grids.read(text):
            most = f"at most {min(grains, tiles)}"
            return f"a split is 1, or the fan-ins of its stages joined by x, which multiply to {most}"
        return None

    modes = {}
    if (owners := constraints.get(f"{node.result.name}.owners")) and owners.insists and may_split:
        parts = owners.value.split("x")
        asked = parts[axis] if len(parts) == len(shape) and not fault(parts[axis]) else WHOLE
        modes["auto"] = [asked]
    options = options if may_split else (WHOLE,)
    return grids.read(draft.chooser.decide(key, options, fault=fault, modes=modes, rounding=True))


@lru_cache(maxsize=1 << 8)
def _splits(most: int) -> tuple[str, ...]:
    """Every tile hears from all that it joins with, so many parts take two stages."""
    counts = [most >> halvings for halvings in (0, 1, 2, 4)]
    twice = [grids.spell([count // side, side]) for count in counts if (side := math.isqrt(count)) >= 8]
    return tuple(dict.fromkeys([WHOLE, *twice, *(str(count) for count in counts if count > 1)]))


def start_split(draft: Draft, node: Node, axis: int, stages: Shape) -> OpenKernel:
    """Emits every call but the one that applies the moments."""
    result, moments = node.result, node.record.moments
    assert moments
    domain, space = _choose_owners(draft, node, axis, split(result.shape[axis], math.prod(stages), GRAIN))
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
    for stage in range(len(stages) - 1, 0, -1):
        measured = call(moments.join, gathered(measured, stage), stages=len(stages))
    args = [x, kernel.read(gathered(measured, 0)), *weights]
    kernel.define(node, kernel.add(moments.apply, args, result.dtype, **{**node.attrs, "axis": own_axis}), space)
    return kernel


@lru_cache(maxsize=1 << 8)
def shared_along(partition: Partition, axis: int) -> Partition:
    """The tiles that differ only on this axis each hold all of it."""
    tiles = np.moveaxis(partition.tile_grid, axis, -1)
    return arranged(with_cuts(partition, axis, split(partition.shape[axis])).cuts, tiles)


def _choose_owners(draft: Draft, node: Node, axis: int, cuts: Cuts) -> tuple[Layout, ShapeOps]:
    shape, tiles = node.result.shape, draft.machine.tile_count

    def refusal(domain: Layout, view: View, node: Node) -> str | None:
        own = view.source_axis(axis)
        fits = (
            own is not None
            and domain.partition.cuts[own] is cuts
            and ("axis" in node.attrs or own == len(view.source_shape) - 1)
        )
        broadcasts = all(view.inverse(with_rank(value.shape, len(shape)).shape) for value in node.operands)
        return None if fits and broadcasts else "its rows are cut elsewhere"

    grains = list(row_grains(len(shape)))
    grains[axis] = GRAIN
    others = grids.even_grids(with_length(shape, axis, 1), tuple(grains), tiles // cuts.parts)
    produced = where_produced(draft, node, node.operands[:1], refusal)
    options = ["producer"] * bool(produced) + [
        grids.spell(with_length(grids.read(text), axis, cuts.parts)) for text in others
    ]

    def fault(text: str) -> str | None:
        problem = grids.fault(text, shape, tuple(grains), tiles, "the parts of each axis")
        return problem or (None if grids.read(text)[axis] == cuts.parts else f"the `split` cuts a row in {cuts.parts}")

    owners = draft.chooser.decide(f"{node.result.name}.owners", options, fault=fault)
    return produced if owners == "producer" and produced else (Layout(grid_partition(owners, shape, tuple(grains))), ())
