"""An op that is planned from its index map alone: each tile takes a block of its space, and a Sum may follow."""

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.homes import COLUMN_GRAIN, page_grains
from tilewright.mid.emit.tiling.cuts import Tiling, choose_block, cut
from tilewright.mid.ir.layout import Partition, split
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.mapped import fetch_operands, open_kernel
from tilewright.mid.strategies.owners import names_of_axes
from tilewright.mid.strategies.space import Space, Work, reads_of


def _start(draft: Draft, node: Node) -> OpenKernel | Tiling:
    """Only axes of the result are cut into passes."""
    space, shape = node.index_map, node.result.shape
    grains = _with_whole(node, page_grains(draft.machine, shape, node.result.dtype))
    cuts = []
    for axis, length in enumerate(choose_block(draft, node, shape, grains)):
        if length < shape[axis]:
            reads = ((read, len(node.value_at(read.position).shape)) for read in space.reads if axis in read.axes)
            axes = {read.position: read.axes.index(axis) - len(read.axes) + rank for read, rank in reads}
            cuts.append(cut(shape[axis], length, axes | {len(node.operands): axis}))
    return Tiling(cuts, _open) if cuts else _open(draft, node)


def _with_whole(node: Node, grains: Shape) -> Shape:
    space = node.index_map
    return tuple(space.extents[axis] if axis in space.whole else grain for axis, grain in enumerate(grains))


def _open(draft: Draft, node: Node) -> OpenKernel:
    space, result = node.index_map, node.result
    columns = {axis for axes in (space.writes, *(read.axes for read in space.reads)) for axis in axes[-1:]}
    grains = _with_whole(node, tuple(COLUMN_GRAIN if axis in columns else 1 for axis in range(len(space.extents))))
    work = Work(
        extents=space.extents,
        grains=grains,
        named=tuple(enumerate(names_of_axes(space.extents))),
        reads=reads_of(draft, node),
        writes=space.writes,
        dtype=result.dtype,
        partials=result.dtype.accumulator if space.monoid == "sum" else result.dtype,
        monoid=space.monoid,
        routine=node.record.routine(node.attrs),
        attrs=tuple(node.attrs.items()),
    )
    choices = Space(draft, node, result.name, work)
    parts = work.parts(choices.choose("grid", not set(space.reduced) <= set(space.whole)))
    partition = Partition(tuple(map(split, space.extents, parts, grains)), choices.choose_owners(parts, "grid"))
    operands = fetch_operands(draft, node, result.name, partition)
    return open_kernel(draft, node, result.name, partition, operands, work.result_grains, attrs=dict(node.attrs))


_CHOICES = ("passes", "grid", "placement", "route1", "route2", "route3", *partials.CHOICES)
STRATEGIES = {"mapped": Strategy(_CHOICES, _start)}
