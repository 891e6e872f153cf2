"""Norms and softmax. Interleaved, a tile takes strips of 32 whole rows. A sharded norm cuts its rows too."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import F32, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.programs import Streaming
from tilewright.mid.ir import grids
from tilewright.mid.ir.steps import Compute
from tilewright.mid.runtimes.ttnn import copies
from tilewright.mid.runtimes.ttnn.elementwise import in_passes
from tilewright.mid.runtimes.ttnn.fusion import Fusion, choose_fusion
from tilewright.mid.runtimes.ttnn.pages import (
    PAGE,
    as_matrix,
    deal,
    run_pages,
    shard_grids,
    shards,
    squeezed,
    strips_of,
)
from tilewright.mid.runtimes.ttnn.program import Program, by_pages, shards_of
from tilewright.mid.runtimes.ttnn.rules import rows as rules
from tilewright.mid.runtimes.ttnn.rules.tensors import grid_fault
from tilewright.mid.strategies.split_rows import open_split
from tilewright.ops.blocks import Block
from tilewright.ops.catalogue import OPS
from tilewright.ops.kernel import one_stage
from tilewright.ops.views import Reshape

IN_FLIGHT = 4  # pages: these kernels work on a block that fills the registers, and their readers wait for one
STRIPS = "1"


def suits(node: Node) -> bool:
    shape = node.result.shape
    return bool(node.record.moments) and node.index_map.whole[0] == len(shape) - 1 and shape[-1] > 1


def run(program: Program, chain: Sequence[Node]) -> Fusion:
    node, shape = chain[0], chain[0].result.shape
    matrix, space, x = as_matrix(shape), (Reshape(shape),), chain[0].operands[0]
    fusion, table = choose_fusion(program, chain, matrix, space), _sharded_grids(program.machine, node, matrix)
    only = "" if len(table) else rules.interleaved_rows(node)
    if grid := _choose_grid(program, node, matrix, table, fusion.is_sharded(program, only)):
        layout = shards(program.machine, matrix, grid)
        program.bring(x, (Reshape(matrix),), node, 1, layout)
        fusion.bring_operands(program, 0)
        program.launch(node.op, fusion.nodes, copies.AT_ONCE)
        program.streaming = lambda call: Streaming(2 if call.kernel.stages[0].routine.endswith("moments") else 1)
        started = open_split(program, node, len(shape) - 1, layout.partition.parts[1:], layout, space)
        fusion.finish(program, started, rules.config_for(layout), unshards=True)
        return fusion
    frame = squeezed(shape)
    program.bring(x, (Reshape(frame),), node, 1, interleaved=True)
    fusion = fusion._replace(outline=choose_fusion(program, chain[:1], frame, space).outline)
    fusion.bring_operands(program, 0)
    program.launch(node.op, fusion.nodes, copies.paced(IN_FLIGHT))
    program.streaming = _by_blocks
    grains = strips_of(program.machine, frame, x.dtype.size)
    own = deal(
        frame, grains, program.machine.tile_count, max(run_pages(program.machine) // ceil_div(frame[-1], PAGE), 1)
    )
    fusion.finish(program, in_passes(program, node, frame, space, own))
    return fusion


def _by_blocks(call: Compute) -> Streaming:
    return Streaming(ceil_div(by_pages(call).pieces, IN_FLIGHT))


def _sharded_grids(machine: Machine, node: Node, matrix: Shape) -> Ints:
    table = shard_grids(machine, matrix)
    return table.compress(rules.can_shard(node, table[:, 1]), axis=0)


def _choose_grid(program: Program, node: Node, matrix: Shape, table: Ints, must_shard: bool) -> Shape | None:
    """Of the shards. None stands for strips."""
    machine, name, x = program.machine, node.result.name, node.operands[0]
    lying, is_sharded = shards_of(program.lying(x)), program.is_sharded(x)
    size = x.type.elements * x.dtype.size
    moving = copies.program_cycles(machine, size)

    def quote_grids() -> Quote:
        is_there = (table == lying.partition.parts).all(axis=1) if lying else is_sharded
        cycles, held = _sharded_cycles(machine, node.op, x.dtype, matrix)
        return Quote(cycles + moving * (2 - is_there - must_shard), 0, held)

    def quote_splits() -> Quote:
        own, strips = quote_grids(), _strip_cycles(machine, node.op, x.dtype, matrix) + moving * is_sharded
        best = [np.flatnonzero(table[:, 1] == count) for count in counts]
        best = [rows[own.cycles[rows].argmin()] for rows in best]
        whole = [] if must_shard else [Quote(max(strips, rough.banks(machine, 2 * size)))]
        return Quote.of_each(*whole, Quote(own.cycles[best], 0, own.working[best]))

    def split_fault(text: str) -> str | None:
        if text == STRIPS:
            return rules.STRIPS_IN_SHARDS if must_shard else None
        return grids.count_fault(text) or (
            grid_fault(machine, matrix, f"1x{text}") if len(table) else rules.whole_rows(node)
        )

    counts, asked = np.unique(table[:, 1]).tolist(), program.chooser.expected(f"{name}.owners") or ""
    usual = (
        lying.partition.parts[1] if lying and lying.partition.parts[1] in counts else counts[-1] if must_shard else 1
    )
    modes = program.usual(usual)
    if (width := asked.rpartition("x")[2] if asked != "producer" else str(usual)) and not split_fault(width):
        modes = {"auto": [width]}
    options = [STRIPS] * (not must_shard) + list(map(str, counts))
    split = int(
        program.choose(
            f"{name}.split", options, quote_splits if counts else None, fault=split_fault, modes=modes, rounding=True
        )
    )
    if split == 1:
        if asked:  # whichever tiles it names, each strip has one
            program.chooser.decide(f"{name}.owners", [f"{min(ceil_div(matrix[0], PAGE), machine.tile_count)}x1"])
        return None

    def fault(text: str) -> str | None:
        if text == "producer":
            return None if lying and lying.partition.parts[1] == split else "its operand has no such shards"
        return grid_fault(machine, matrix, text) or (
            None if grids.read(text)[1] == split else f"the `split` cuts a row in {split}"
        )

    rows = np.flatnonzero(table[:, 1] == split)
    own = grids.Grids(table[rows]) if len(rows) else [f"1x{split}"]
    modes = program.usual(grids.spell(lying.partition.parts) if lying and lying.partition.parts[1] == split else own[0])
    quote = partial(_of_rows, quote_grids, rows) if len(rows) else None
    grid = program.choose(f"{name}.owners", own, quote, fault=fault, modes=modes, axes=("rows", "columns"))
    return lying.partition.parts if lying and grid == "producer" else grids.read(grid)


def _of_rows(quote: Callable[[], Quote], rows: Ints) -> Quote:
    whole = quote()
    return Quote(whole.cycles[rows], 0, whole.working[rows])


@lru_cache(maxsize=1 << 8)
def _sharded_cycles(machine: Machine, op: str, dtype: DType, matrix: Shape) -> tuple[Ints, Ints]:
    """For each grid that cuts the rows, with the bytes of its two shards."""
    moments, table = OPS[op].moments, shard_grids(machine, matrix)
    assert moments
    down, across = table[table[:, 1] > 1].T
    rows, columns = (ceil_div(ceil_div(n, PAGE), parts) * PAGE for n, parts in zip(matrix, (down, across), strict=True))
    x, own, joined = Block(dtype, (rows, columns)), *(Block(F32, (n, rows, moments.words)) for n in (1, across))
    measuring = rough.call(machine, one_stage(moments.measure, 1, F32, axis=1), (x,), own)
    applying = rough.call(machine, one_stage(moments.apply, 2, dtype, axis=1), (x, joined), x)
    gathering = rough.from_nearby(machine, rough.bytes_of(joined)) + rough.multicast(
        machine, rough.bytes_of(own), across
    )
    return measuring + gathering + applying, 2 * rough.bytes_of(x)


@lru_cache(maxsize=1 << 8)
def _strip_cycles(machine: Machine, op: str, dtype: DType, matrix: Shape) -> float:
    strips = math.ceil(matrix[0] / PAGE / machine.tile_count)
    block = Block(dtype, (strips * PAGE, matrix[1]))
    return float(rough.call(machine, one_stage(op, 1, dtype, axis=1), (block,), block))
