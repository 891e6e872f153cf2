"""ttnn's products. Each tile keeps a block of the result while K goes by in steps, and then writes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.frontend.graph.ir import Node
from tilewright.machine.paging import Pace
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.paging import READS, WRITES
from tilewright.mid.emit.programs import Streaming
from tilewright.mid.emit.tiling.cuts import Cut, Started, Tiling, cut
from tilewright.mid.emit.tiling.passes import finish_chain
from tilewright.mid.emit.tiling.pipeline import stream
from tilewright.mid.ir.layout import Layout, Partition, project, split, with_cuts
from tilewright.mid.ir.steps import Compute, Paging, Tensor
from tilewright.mid.runtimes.ttnn.fusion import Fusion, choose_fusion
from tilewright.mid.runtimes.ttnn.pages import PAGE, in_blocks, pages
from tilewright.mid.runtimes.ttnn.product_choices import Choices
from tilewright.mid.runtimes.ttnn.program import Program
from tilewright.mid.runtimes.ttnn.rules.products import BATCHED, BY_BANKS, Config
from tilewright.mid.strategies import STRATEGIES
from tilewright.mid.strategies.product.streamed import feed_of_pages, step_roundings
from tilewright.ops.kernel import one_stage
from tilewright.ops.views import Reshape


def suits(program: Program, node: Node) -> bool:
    return node.result.dtype.is_float and not program.left_to_reader(node.operands[1])


def run(program: Program, chain: Sequence[Node]) -> Fusion:
    node = chain[0]
    shapes = _shapes(program, node)
    fusion = choose_fusion(program, chain, shapes[2], (Reshape(node.result.shape),))
    choices = Choices(program, fusion, shapes)
    config = choices.choose()
    choices.bring_operands(config)
    fusion.bring_operands(program, interleaved=True)
    program.launch("matmul", fusion.nodes, partial(_paced, config))
    program.streaming = partial(_by_subblocks, config)
    finish_chain(program, _Steps(config, shapes).start(program, node), fusion.nodes, STRATEGIES)
    for value in fusion.stored if config.method == BY_BANKS else ():
        placed = program.placed[value]
        spread = program.move(placed.tensor, choices.result_shards(), f"{value.name}, sharded")
        program.flush([node])
        program.placed[value] = type(placed)(spread, placed.ops)
    fusion.store(program, config, unshards=config.method == BY_BANKS)
    return fusion


def _shapes(program: Program, node: Node) -> tuple[Shape, Shape, Shape]:
    """Of both operands and of the result, in one rank. With no config, a batch is never counted as more rows."""
    (*batch, rows, columns, depth), left = node.index_map.extents, node.operands[0].shape
    if batch:
        own = (
            tuple(n if axis is not None else 1 for n, axis in zip(batch, read.axes, strict=False))
            for read in node.index_map.reads
        )
        return (*next(own), rows, depth), (*next(own), depth, columns), (*batch, rows, columns)
    if program.is_stock and 1 < left[-2] < rows and not program.is_sharded(node.operands[0]):
        count = rows // left[-2]
        return (count, left[-2], depth), (1, depth, columns), (count, left[-2], columns)
    return (rows, depth), (depth, columns), (rows, columns)


def _paced(config: Config, part: Paging, parts: int) -> Paging:
    """The kernel that takes the right operand also reads the bias, and writes each sub-block of the result.

    So the writes take the network that suits reads, and crowd the links of the banks' columns. ttnn gives half of a
    2D grid the other network, but the measured products gain nothing by it.
    """
    if part.array.banking == "sharded":  # each tile streams its own bank, in long requests
        return part
    if not part.writes:
        return part._replace(pace=Pace(shared=config.method != BATCHED))
    network = WRITES if config.method in (BATCHED, BY_BANKS) else READS
    return part._replace(pace=Pace(math.prod(config.subblock)), network=network)


def _by_subblocks(config: Config, call: Compute) -> Streaming:
    """Only the last step has a result to write."""
    count = pages(call.results[0].largest.shape) // math.prod(config.subblock) if call.probes else 1
    return Streaming(count, reads=False)


@dataclass
class _Steps:
    """`shapes` are those of the whole operands and of the result."""

    config: Config
    shapes: tuple[Shape, Shape, Shape]

    def start(self, draft: Draft, node: Node) -> Started:
        left, right, whole = self.shapes
        block = (*(1 for _ in whole[2:]), *(n * PAGE for n in self.config.block[:2]))
        tiles = self.config.tiles.reshape((1,) * (len(whole) - self.config.tiles.ndim) + self.config.tiles.shape)
        tiles = tiles[tuple(slice(ceil_div(n, own)) for n, own in zip(whole, block, strict=True))]
        result = in_blocks(whole, block, tiles)
        if result.shape == whole:
            return self._open(draft, node, result)
        cuts: list[Cut] = []
        for axis, (extent, length) in enumerate(zip(whole, result.shape, strict=True)):
            has = (axis != len(whole) - 1 and left[axis] > 1, axis != len(whole) - 2 and right[axis] > 1, True)
            cuts += [cut(extent, length, dict.fromkeys(np.flatnonzero(has).tolist(), axis))] * (length < extent)
        views, frame = {0: (Reshape(left),), 1: (Reshape(right),)}, (whole, (Reshape(node.result.shape),))
        return Tiling(cuts, partial(self._open, result=result), views, frame, overlaps=False)

    def _block_of(self, operand: int, result: Partition, depth: int) -> Partition:
        rank = len(result.shape)
        batch = (axis if self.shapes[operand][axis] > 1 else None for axis in range(rank - 2))
        shared = project(result, (*batch, *((rank - 2, None) if operand == 0 else (None, rank - 1))))
        return with_cuts(shared, rank - 1 - operand, split(depth))

    def _open(self, draft: Draft, node: Node, result: Partition) -> OpenKernel:
        config, extent, name = self.config, self.shapes[0][-1], node.result.name
        depth = min(config.block[2] * PAGE, extent)
        steps, layout, feeds = ceil_div(extent, depth), Layout(result, PAGE), []
        for operand in (0, 1):
            block = self._block_of(operand, result, depth)
            shape = tuple(extent if axis == len(block.shape) - 1 - operand else n for axis, n in enumerate(block.shape))
            network = WRITES if operand == 0 and config.method != BATCHED else READS
            feeds.append(feed_of_pages(draft, node, operand, (Reshape(shape),), block, network))
        total = draft.tensor(f"{name}, partial sums", config.product.partials, layout)
        attrs: dict[str, Any] = {"phases": config.product.phases, "flipped": tuple(feed.flipped for feed in feeds)}
        attrs["subblock"] = tuple(n * PAGE for n in config.subblock)

        def load(step: Cursor, slot: int) -> list[str]:
            return [draft.start_dma([cast(Paging, feed.transfer(step, slot)) for feed in feeds], [node])]

        def operands(step: Cursor, slot: int) -> list[Tensor]:
            return [feed.block(step, slot) for feed in feeds] + [total] * bool(step.loop or step.first)

        def call(step: Cursor, slot: int) -> None:
            if step.loop or step.first < steps - 1:
                own = operands(step, slot)
                kernel = one_stage(
                    "gemm", len(own), config.product.partials, **attrs, reloads=config.product.reloads and len(own) > 2
                )
                draft.compute(kernel, own, [total], layout, [node])

        stream(draft, node, f"{name} step", steps, load, call)
        kernel = OpenKernel(draft, layout, overwrites=total if steps > 1 else None)
        last = [kernel.read(tensor) for tensor in operands(Cursor("", steps - 1), (steps - 1) % 2)]
        made = kernel.add("gemm", last, config.product.partials, **attrs, reloads=steps > 1)
        if config.product.partials != node.result.dtype:
            made = kernel.add("cast", [made], node.result.dtype)
        roundings = step_roundings(node, extent, depth, config.product.partials, config.product.phases)
        kernel.define(node, made, (Reshape(node.result.shape),), roundings)
        return kernel
