"""Elementwise ops. On interleaved tensors every tile takes a run of pages, and on shards each works where it is."""

from collections.abc import Sequence

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.paging import Pace
from tilewright.mid.emit.draft import Draft, Pacer
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.followers import seen_from, view_of
from tilewright.mid.emit.tiling.cuts import Started, Tiling, cut
from tilewright.mid.emit.tiling.passes import outline_of
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.steps import Paging
from tilewright.mid.ir.view import compose
from tilewright.mid.runtimes.ttnn.fusion import Fusion, choose_fusion
from tilewright.mid.runtimes.ttnn.pages import (
    Deal,
    as_matrix,
    deal,
    grains_of,
    pages,
    run_pages,
    shard_grids,
    shards,
    squeezed,
    strips_of,
)
from tilewright.mid.runtimes.ttnn.program import Program, by_pages, shards_of
from tilewright.mid.runtimes.ttnn.rules.tensors import grid_fault
from tilewright.mid.strategies.local import add_stage, refusal
from tilewright.ops.views import Reshape, ShapeOps, with_rank


def run(program: Program, chain: Sequence[Node]) -> Fusion:
    node = chain[0]
    frame, space, domain = _frame(program, node)
    fusion = choose_fusion(program, chain, frame, space)
    can_shard, needs_rows = domain or len(frame) == 2, node.family == "rowwise"
    only = "" if can_shard else "its operands broadcast along some of its rows, which a shard would not keep apart"
    is_loaded_in_shards = any(not program.lying(value) and program.is_sharded(value) for value in _full(program, node))
    if (fusion.is_sharded(program, only) or (is_loaded_in_shards and can_shard)) and not domain:
        domain = _choose_shards(program, node, frame, needs_rows)
    fusion.bring_operands(program, 0, domain)
    grains = strips_of(program.machine, frame, node.result.dtype.size) if needs_rows else grains_of(frame)
    own = (
        Deal(frame, domain)
        if domain
        else deal(frame, grains, program.machine.tile_count, max(run_pages(program.machine) // pages(grains), 1))
    )
    assert program.machine.runtime
    program.launch(node.op, fusion.nodes, _pacer(own.layout, 0 if domain else program.machine.runtime.pages_per_wait))
    program.streaming = by_pages
    fusion.finish(program, in_passes(program, node, frame, space, own))
    return fusion


def _choose_shards(program: Program, node: Node, frame: Shape, needs_rows: bool) -> Layout:
    def fault(text: str) -> str | None:
        cuts_rows = needs_rows and not text.endswith("x1")
        return grid_fault(program.machine, frame, text) or (f"`{node.op}` needs whole rows" if cuts_rows else None)

    table = shard_grids(program.machine, frame)
    usual = grids.spell(table[(table[:, 1] == 1) | (not needs_rows)][0])
    grid = program.chooser.decide(f"{node.result.name}.owners", [usual], fault=fault, axes=("rows", "columns"))
    return shards(program.machine, frame, grids.read(grid))


def _full(program: Program, node: Node) -> list[Value]:
    site = program.site
    return [v for v in node.operands if v.type.elements == node.result.type.elements and not site.is_immediate(node, v)]


def _frame(program: Program, node: Node) -> tuple[Shape, ShapeOps, Layout | None]:
    """The shape in which it works, how its result is made of that, and the shards of an operand that has any.

    It keeps the order in which an operand is stored, such as an image's channels last.
    """
    result = node.result.shape
    lying = [placed for value in _full(program, node) if (placed := program.lying(value)) and not placed.prologue]
    ways: list[tuple[Shape, ShapeOps, Layout | None]] = []
    for placed in sorted(lying, key=lambda each: bool(each.tensor.banking)):
        tensor, ops = placed.tensor, (*placed.ops, Reshape(result))
        view, remaining = compose(tensor.partition.shape, ops)
        if remaining or not view.is_one_to_one or tensor.partition.replicas > 1:
            continue
        if not tensor.banking and not tensor.stack and (shards_of(placed) or len(tensor.partition.shape) > 2):
            ways.append((tensor.partition.shape, view.as_ops, tensor.layout))
        elif not view.is_reshape and len(tensor.partition.shape) > 2:
            ways.append((tensor.partition.shape, view.as_ops, None))
    ways += [(shape, (Reshape(result),), None) for shape in (as_matrix(result), squeezed(result))]
    legal = (way for way in ways if not refusal(way[2] or outline_of(way[0], way[0]), compose(*way[:2])[0], node))
    return next(legal, (with_rank(result, max(len(result), 2)).shape, (Reshape(result),), None))


def in_passes(draft: Draft, node: Node, frame: Shape, space: ShapeOps, own: Deal) -> Started:
    """An op whose operands broadcast to its result, on one block of its `frame` after another."""

    def start(draft: Draft, block: Node, space: ShapeOps = ()) -> OpenKernel:
        add_stage(kernel := OpenKernel(draft, own.layout), block, space)
        return kernel

    if own.block == frame:
        return start(draft, node, space)
    view = view_of(outline_of(frame, frame), space)
    seen = {at: seen_from(view, value) for at, value in enumerate(node.operands) if value.shape}
    cuts = [
        cut(
            extent,
            length,
            {at: axis for at, (_, axes) in seen.items() if axes[axis] is not None} | {len(node.operands): axis},
        )
        for axis, (extent, length) in enumerate(zip(frame, own.block, strict=True))
        if length < extent
    ]
    attrs = {"axis": view.source_axis(node.attrs["axis"])} if "axis" in node.attrs else {}
    return Tiling(cuts, start, {at: ops for at, (ops, _) in seen.items()}, (frame, space), attrs, overlaps=False)


def _pacer(domain: Layout, in_flight: int) -> Pacer:
    """An operand that is the same for every row is read again for each page of the result."""
    made = pages(tuple(cuts.largest for cuts in domain.partition.cuts))

    def pacer(part: Paging, parts: int) -> Paging:
        own = part.tensor.largest.shape
        times = made / pages(own) if own[-1:] != (1,) and len(own) == len(domain.partition.shape) else 1
        return part._replace(pace=Pace(in_flight * parts, max(times, 1)))

    return pacer
