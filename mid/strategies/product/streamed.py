"""Products whose operands stream from DRAM. Each tile keeps a block of the result, while K goes by in steps.

The first tile of a row reads the left operand's block and multicasts it along the row, and the first of a column
does so with the right one. The methods differ only in how the tiles are arranged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.patterns import Multicast, area
from tilewright.machine.paging import Pace
from tilewright.mid.cost import costs
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.paging import READS, WRITES
from tilewright.mid.emit.strides import keeps_blocks, moved, window_on
from tilewright.mid.emit.tiling.copies import paged
from tilewright.mid.emit.tiling.cuts import Tiling, cut
from tilewright.mid.emit.tiling.pipeline import stream, turns_of
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, Partition, arranged, project, split, with_cuts
from tilewright.mid.ir.steps import Leg, Paging, Relay, Tensor
from tilewright.mid.strategies.product.streamed_quotes import HELD_WHOLE, Blocks
from tilewright.mid.strategies.systolic import choose_rectangle, largest_rectangle, tiles_of
from tilewright.ops.kernel import one_stage
from tilewright.ops.phases import Phases
from tilewright.ops.tolerance import Joining, Roundings
from tilewright.ops.views import Reshape, ShapeOps, Transpose, swapped

METHODS = ("multicast-2d", "multicast-1d", "dram-sharded")


class Feed(NamedTuple):
    """An operand's block in each slot, and what brings it there in a step of K."""

    block: Callable[[Cursor, int], Tensor]
    transfer: Callable[[Cursor, int], Paging | Leg | None]
    flipped: bool = False


def open_streamed(draft: Draft, node: Node, method: str, partials: DType, phases: Phases | None) -> OpenKernel | Tiling:
    def blocks_on(tiles: Ints) -> Blocks:
        return Blocks(draft, node, tiles.shape, partials, (("phases", phases),), method == "dram-sharded")

    name, space = node.result.name, node.index_map.extents
    blocks = blocks_on(tiles := _choose_tiles(draft, node, method, blocks_on))
    grain, shares = blocks.grain, blocks.shares

    def in_full(text: str) -> str:
        """K alone stands for a tile's whole share of the result."""
        return text if "x" in text else f"{grids.spell(shares[:2])}x{text}"

    def fault(text: str) -> str | None:
        if grids.fault(text := in_full(text), (1 << 30,) * 3, (1, 1, 1), 1 << 90, ""):
            return "a block is 3 positive numbers joined by x, rows x columns x K, or K alone"
        is_whole = all(not n % grain or n >= extent for n, extent in zip(grids.read(text), space, strict=True))
        return None if is_whole else f"each length must be a multiple of {grain}, or all of its axis"

    chosen = draft.choose(
        f"{name}.block", blocks.options, blocks.quote, fault=fault, rounding=True, axes=("rows", "columns", "K")
    )
    block = tuple(map(min, grids.read(in_full(chosen)), shares, space))
    tiles = tiles[: ceil_div(space[0], block[0]), : ceil_div(space[1], block[1])]
    cuts = [
        Cuts(np.minimum(np.arange(n + 1) * length, extent))
        for n, length, extent in zip(tiles.shape, block, space, strict=False)
    ]
    result = arranged(cuts, tiles)

    def start(draft: Draft, own: Node) -> OpenKernel:
        return _Streamed(draft, own, tiles, block[2], result, own is node).open(method, partials, phases)

    if result.shape == space[:2]:
        return start(draft, node)
    passes = [cut(space[axis], result.shape[axis], {axis: axis, 2: axis}) for axis in (0, 1)]
    views = {0: (Reshape(space[::2]),), 1: (Reshape(space[:0:-1]),)}
    frame = space[:2], (Reshape(node.result.shape),)
    # As in the vendor's kernel, nothing of one pass overlaps the next.
    return Tiling([each for each in passes if each.count > 1], start, views, frame, overlaps=False)


def arranged_for(machine: Machine, node: Node, method: str, tiles: Ints | None = None) -> Ints:
    """`[row, column]` of blocks of the result, on a rectangle of `tiles` or on all."""
    if method == "dram-sharded":
        assert machine.dram
        return np.array([list(dict.fromkeys(machine.fabric.tiles_at_banks(machine.grid, machine.dram).tolist()))])
    if tiles is None:
        tiles = tiles_of(machine, *largest_rectangle(machine, (machine.tile_count,) * 2))
    rows, columns, _ = node.index_map.extents
    return tiles if method == "multicast-2d" else tiles.reshape(1, -1) if rows <= columns else tiles.reshape(-1, 1)


def _choose_tiles(draft: Draft, node: Node, method: str, blocks_on: Callable[[Ints], Blocks]) -> Ints:
    machine, key = draft.machine, f"{node.result.name}.grid"
    if method == "dram-sharded":
        draft.chooser.decide(key, ["all"], rounding=True)
        return arranged_for(machine, node, method)

    def quote(table: Ints) -> Quote:
        tiles = (arranged_for(machine, node, method, tiles_of(machine, *sides)) for sides in table)
        return Quote.of_each(*(draft.tariff.best(blocks_on(own).quote()) for own in tiles))

    tiles = choose_rectangle(draft, key, (machine.tile_count,) * 2, rounding=True, quote=quote, is_thorough=False)
    return arranged_for(machine, node, method, tiles)


@dataclass
class _Streamed:
    """K goes by in steps of `depth`. Unless it is `alone`, this is one of several passes over the result."""

    draft: Draft
    node: Node
    tiles: Ints
    depth: int
    result: Partition
    alone: bool

    @property
    def steps(self) -> int:
        return ceil_div(self.node.index_map.extents[2], self.depth)

    @property
    def index(self) -> str:
        return f"{self.node.result.name} step"

    def open(self, method: str, partials: DType, phases: Phases | None) -> OpenKernel:
        draft, node, result = self.draft, self.node, self.node.result
        feeds = [self._feed(0, False), self._feed(1, method == "dram-sharded")]
        layout = Layout(self.result, draft.machine.panel(partials))
        total = draft.tensor(f"{result.name}, total", partials, layout)
        attrs: dict[str, Any] = {"phases": phases, "flipped": tuple(feed.flipped for feed in feeds)}
        multiply = one_stage("gemm", 3, partials, **attrs)

        def load(step: Cursor, slot: int) -> list[str]:
            return self._start([feed.transfer(step, slot) for feed in reversed(feeds)])

        def call(step: Cursor, slot: int) -> None:
            if not (step.loop or step.first):
                draft.clear(total, node)
            draft.compute(multiply, [*(feed.block(step, slot) for feed in feeds), total], [total], layout, [node])

        stream(draft, node, self.index, self.steps, load, call)
        kernel = OpenKernel(draft, layout)
        roundings = step_roundings(node, node.index_map.extents[2], self.depth, partials, phases)
        made = kernel.add("cast", [kernel.read(total)], result.dtype)
        kernel.define(node, made, (Reshape(result.shape),), roundings)
        return kernel

    def _start(self, transfers: list[Paging | Leg | None]) -> list[str]:
        draft, tokens = self.draft, []
        if reads := [each for each in transfers if isinstance(each, Paging)]:
            tokens.append(draft.start_dma(reads, [self.node]))
        if legs := tuple(each for each in transfers if isinstance(each, Leg)):
            relay = Relay(self.index, self.tiles, legs, nodes=(self.node,))
            tokens.append(draft.start(relay, costs.relay_cost(draft.machine, relay)))
        return tokens

    def _partition(self, operand: int) -> Partition:
        """Of one step's block."""
        shared = project(self.result, (0, None) if operand == 0 else (None, 1))
        return with_cuts(shared, 1 - operand, split(self.depth))

    def _feed(self, operand: int, sharded: bool) -> Feed:
        """What is in SRAM stays there, if it can be dealt out in whole steps."""
        draft, value = self.draft, self.node.operands[operand]
        is_whole = self.alone and not self.node.index_map.extents[2] % self.depth
        if draft.locate_array(value, sharded) or not is_whole:
            return self._from_dram(operand)
        own, holders = self.result.cuts[operand], self.tiles.shape[1 - operand]
        if holders > 1 and not self.steps % holders and own.sizes.min() == own.largest:
            return self._from_holders(operand, holders)
        if own.largest * value.dtype.row_bytes(self.steps * self.depth) > HELD_WHOLE * draft.machine.tensor_bytes:
            return self._from_dram(operand)
        whole = self._by_step(operand, (self.steps,), self._partition(operand))
        return Feed(lambda step, slot: whole.slice_at(step), lambda step, slot: None)

    def _by_step(self, operand: int, leading: Shape, partition: Partition) -> Tensor:
        """The whole operand, with K's steps as its leading axes. The first of those is never cut."""
        value, read = self.node.operands[operand], self.node.index_map.reads[operand]
        partition = Partition((split(leading[0]), *partition.cuts), partition.owners)
        ops: ShapeOps = (Reshape(partition.shape),)
        if operand == 0:
            count = len(leading)
            ops = (
                Reshape((partition.shape[-2], *leading, self.depth)),
                Transpose((*range(1, count + 1), 0, count + 1)),
            )
        layout = Layout(partition, self.draft.machine.panel(value.dtype), pads_every_row=True)
        route = f"{self.node.result.name}.route{operand + 1}"
        return self.draft.fetch(value, layout, self.node.result, (*read.ops, *ops), route, rearranges=True)

    def _from_holders(self, operand: int, holders: int) -> Feed:
        """The tiles of a line hold its steps in turn, and each multicasts its own."""
        block, tiles = self._partition(operand), self.tiles.T if operand == 0 else self.tiles
        held = self._by_step(
            operand, (self.steps // holders, holders), arranged([split(holders, holders), *block.cuts], tiles)
        )
        buffers, (height, width) = _buffers(self.draft, self.node, operand, held.dtype, block), self.tiles.shape

        def transfer(step: Cursor, slot: int) -> Leg:
            turns = range(turns_of(self.steps) if step.loop else 1)
            turn = np.array([[step.at({self.index: number}) % holders] for number in turns])
            senders = (
                area((height, width), np.arange(height) == turn)
                if operand
                else area((height, width), first=turn, last=turn + 1)
            )
            return Leg(
                Multicast(1 - operand, senders, area((height, width))),
                held.slice_at(step.digit(holders, 0)),
                buffers[slot],
            )

        return Feed(lambda step, slot: buffers[slot], transfer)

    def _from_dram(self, operand: int) -> Feed:
        # As the vendor does, a left operand that is multicast too takes the other network.
        network = WRITES if operand == 0 and min(self.tiles.shape) > 1 else READS
        ops = self.node.index_map.reads[operand].ops
        return feed_of_pages(self.draft, self.node, operand, ops, self._partition(operand), network)


def _buffers(draft: Draft, node: Node, operand: int, dtype: DType, partition: Partition) -> list[Tensor]:
    name, panel = f"{node.result.name}, {('left', 'right')[operand]} block", draft.machine.panel(dtype)
    return [draft.tensor(name, dtype, Layout(partition, panel, pads_every_row=True)) for _ in range(2)]


def feed_of_pages(
    draft: Draft, node: Node, operand: int, ops: ShapeOps, partition: Partition, network: int, pace: Pace | None = None
) -> Feed:
    """Of `ops` of an operand, whose block in one step is cut as `partition`.

    Block floats that were stored transposed are read as they lie.
    """
    value, rank, flipped = node.operands[operand], len(partition.shape), False
    if (placed := draft.locate_array(value)) and placed.tensor.dtype.format.block:
        flip = swapped(rank)
        window, turned = window_on(placed.tensor, (*placed.ops, *ops, flip)), project(partition, flip.axes)
        if window and window.shape[-1] > 1 and keeps_blocks(placed.tensor, window, turned):
            ops, partition, flipped = (*ops, flip), turned, True

    def suits(array: Tensor, ops: ShapeOps) -> bool:
        window = window_on(array, ops)
        return window is not None and keeps_blocks(array, window, partition)

    placed = paged(draft, value, ops, node, suits)
    array, window = placed.tensor, window_on(placed.tensor, placed.ops)
    buffers, depth_axis = _buffers(draft, node, operand, array.dtype, partition), rank - 2 + (operand == flipped)

    def transfer(step: Cursor, slot: int) -> Paging:
        assert window
        own = moved(window, (step, depth_axis, partition.shape[depth_axis]))
        return Paging(array, own, buffers[slot], network=network, pace=pace)

    return Feed(lambda step, slot: buffers[slot], transfer, flipped)


def step_roundings(node: Node, extent: int, depth: int, partials: DType, phases: Phases | None) -> Roundings:
    """Of a total that K, of this `extent`, adds to in steps of `depth`."""
    lengths = np.diff(np.minimum(np.arange(ceil_div(extent, depth) + 1) * depth, extent)).tolist()
    return Roundings(partials, (tuple(lengths),), (Joining((len(lengths),), True),), node.result.name, phases)
