"""ttnn's convolutions and pools, on sharded images. A program of its own first gathers the halo of each shard."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from tilewright.base.arrays import Shape, ceil_div
from tilewright.frontend.graph.ir import Node
from tilewright.machine.paging import Pace
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.programs import Streaming
from tilewright.mid.emit.tiling.passes import IN_BLOCKS
from tilewright.mid.ir.layout import Layout, arranged, split, spread
from tilewright.mid.ir.steps import Compute, Paging, Tensor
from tilewright.mid.runtimes.ttnn import copies
from tilewright.mid.runtimes.ttnn.fusion import Fusion, choose_fusion
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.program import Program
from tilewright.mid.runtimes.ttnn.rules import OWN_KERNEL
from tilewright.mid.strategies.precision import choose_phases
from tilewright.mid.strategies.windows import in_blocks, open_layer
from tilewright.ops.kernel import one_stage
from tilewright.ops.views import ShapeOps, Transpose, shape_after


def suits(node: Node) -> bool:
    return node.result.dtype.is_float


def run(program: Program, chain: Sequence[Node]) -> Fusion:
    node, rank, name = chain[0], len(chain[0].result.shape), chain[0].result.name
    channels_last, back = Transpose((0, *range(2, rank), 1)), Transpose((0, rank - 1, *range(1, rank - 1)))
    fusion = choose_fusion(program, chain, shape_after(node.result.shape, (channels_last,)), (back,))
    method, phases, groups, depth = "", None, 1, 0
    if "convolves" in node.record.traits:
        unfolding = {"im2col": f"ttnn's reader gathers each window as it goes; {OWN_KERNEL}"}
        method = program.chooser.decide(f"{name}.method", ["direct"], rejected=unfolding, rounding=True)
        phases, (image, filters) = choose_phases(program, node, name), (value.shape for value in node.operands)
        groups, depth = image[1] // filters[1], math.prod(filters[1:])
    for value in node.operands:
        program.load(value)
    fusion.bring_operands(program)

    def start(draft: Draft, block: Node) -> OpenKernel:
        x = block.operands[0]

        def gather(layout: Layout, ops: ShapeOps) -> Tensor:
            """Tiles that need the same block each gather some of its channels, and the op shares those out."""
            own = Layout(spread(layout.partition, layout.panel or PAGE, rank - 1), layout.panel)
            if not draft.locate(x):
                draft.launch(f"shard {x.name}", [block], copies.AT_ONCE)
                sharded = draft.fetch(
                    x, _without_halos(own, shape_after(x.shape, (channels_last,))), block.result, (channels_last,)
                )
                draft.site.roles[x], draft.placed[x] = draft.site[x]._replace(view=None), Placed(sharded, (back,))
            draft.launch("halo", [block])
            image = draft.fetch(x, own, block.result, ops)
            rows = draft.tensor(f"{x.name}, with halos", image.dtype.plain, image.layout)
            draft.compute(one_stage("repage", 1, rows.dtype, name="halo"), [image], [rows], rows.layout, [block])
            draft.launch(node.op, [block], partial(_shared, groups, depth))
            return draft.move(rows, layout, f"{rows.name}, shared")

        kernel = open_layer(draft, block, method, {"library": True, "phases": phases, "dense_groups": groups}, gather)
        probe = kernel.probes[block.result]
        kernel.probes[block.result] = structs.replace(probe, roundings=probe.roundings._replace(phases=phases))
        return kernel

    program.streaming = _by_weights
    started = in_blocks(program, node, start)
    if isinstance(started, OpenKernel):
        fusion.is_sharded(program)
    else:
        fusion.is_sharded(program, IN_BLOCKS)
        started = replace(started, overlaps=False)
    fusion.finish(program, started, unshards=True)
    return fusion


def _without_halos(layout: Layout, shape: Shape) -> Layout:
    """Of an image of this shape on the same tiles, as far as it has a place for each."""
    *places, channels = layout.partition.cuts
    parts = [min(cuts.parts, n) for cuts, n in zip(places, shape, strict=False)]
    tiles = layout.partition.tile_grid[tuple(map(slice, parts))]
    return Layout(arranged([*map(split, shape, parts), channels], tiles), layout.panel)


def _shared(groups: int, depth: int, part: Paging, parts: int) -> Paging:
    """ttnn stores a filter of this `depth` with zeros for the channels of all other groups, and reads those too."""
    is_filters = not part.writes and part.tensor.partition.shape[-1] == depth
    times = ceil_div(groups * depth, PAGE) / ceil_div(depth, PAGE) if is_filters else 1
    return part._replace(pace=Pace(times=times, shared=True))


def _by_weights(call: Compute) -> Streaming:
    """The filters arrive a page of their depth at a time."""
    is_convolution = call.kernel.stages[0].routine == "conv"
    return Streaming(call.operands[1].largest.columns // PAGE if is_convolution else 1, writes=False)
