"""Work on tensors that pass through SRAM a block at a time, from DRAM and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.dram import Window
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import Axes, OpenKernel
from tilewright.mid.drafting.homes import default_layout
from tilewright.mid.drafting.paging import READS, WRITES, choose_memory, keeps_blocks, whole_window, window_on
from tilewright.mid.drafting.pipeline import stream
from tilewright.mid.plan.layout import Cuts, Layout, Partition, first_tiles, project
from tilewright.mid.plan.steps import Paging, Probe, Tensor
from tilewright.mid.plan.view import compose
from tilewright.ops.kernel import Kernel
from tilewright.ops.views import Reshape, ShapeOps, Slice, Transpose


class Tiling(NamedTuple):
    """A `shape` that the tiles go through in blocks, each of which is laid out as `block`."""

    shape: Shape
    block: Partition

    @property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.block.shape))

    @property
    def passes(self) -> int:
        return math.prod(self.counts)

    def moves(self, cursor: Cursor, axes: Axes | None = None) -> tuple[tuple[Cursor, int, int], ...]:
        """Of a window with these of the axes, in the pass that the cursor counts."""
        counts, axes = self.counts, tuple(range(len(self.shape))) if axes is None else axes
        return tuple(
            (cursor.digit(math.prod(counts[axis + 1 :]), counts[axis]), own, self.block.shape[axis])
            for own, axis in enumerate(axes)
            if axis is not None and counts[axis] > 1
        )

    def probed(self, probe: Probe) -> Probe:
        """The check gets each pass's block, and puts them together."""
        counts, block, rank = self.counts, self.block.shape, len(self.shape)
        by_axis = Transpose(tuple(axis + half for axis in range(rank) for half in (0, rank)))
        padded = Reshape(tuple(np.multiply(counts, block).tolist()))
        ops = (Reshape(counts + block), by_axis, padded, Slice((0,) * rank, (1,) * rank, self.shape), *probe.ops)
        return replace(probe, partition=self.block, ops=ops, passes=self.passes)


def paged(draft: Draft, value: Value, ops: ShapeOps, node: Node, block: Partition) -> tuple[Tensor, Window]:
    """An array in DRAM from which such blocks of `ops` of a value can be read. If there is none, one is written."""
    if placed := draft.locate_in_dram(value):
        window = window_on(placed.tensor, placed.ops + ops)
        if window and keeps_blocks(placed.tensor, window, block):
            return placed.tensor, window
    shape = _shape_after(value.shape, ops)
    source = draft.fetch(value, default_layout(shape, draft.machine, value.dtype), node.result, ops)
    array = draft.array(f"{source.name}, in DRAM", source.dtype, shape)
    draft.write(array, source, [node])
    return array, whole_window(array)


def _shape_after(shape: Shape, ops: ShapeOps) -> Shape:
    while ops:
        view, ops = compose(shape, ops)
        shape = view.shape
    return shape


def spill(draft: Draft, value: Value, waits: bool) -> None:
    """Decides where a result lives, if it `waits` for another region or the user has a wish."""
    facts, placed, key = draft.facts, draft.placed.get(value), f"{value.name}.memory"
    if facts.is_kept(value) or not (waits or key in draft.chooser.wishes) or (placed and placed.tensor.in_dram):
        return
    if not placed or placed.cast or placed.tensor.stack:
        draft.chooser.settle(key)  # it takes no memory of its own, so any will do
    elif choose_memory(facts, draft.machine, draft.chooser, value):
        source, name = placed.tensor, f"{value.name}, in DRAM"
        array = draft.array(name, source.dtype, source.partition.shape, Content(value.name, "copy"))
        draft.write(array, source, [facts.maker[value]] if value in facts.maker else [])
        draft.placed[value] = Placed(array, placed.ops)


class Channel(NamedTuple):
    """What is read or written in each pass, through two buffers. Its window has these `axes` of the tiling."""

    paging: Paging
    other: Tensor
    axes: Axes | None

    def buffer(self, slot: int) -> Tensor:
        return self.other if slot else self.paging.tensor

    def at(self, tiling: Tiling, cursor: Cursor, slot: int) -> Paging:
        window = replace(self.paging.window, moves=tiling.moves(cursor, self.axes))
        return self.paging._replace(window=window, tensor=self.buffer(slot))


def channel(draft: Draft, array: Tensor, window: Window, layout: Layout, axes: Axes | None, writes: bool) -> Channel:
    first, second = (draft.tensor(f"{array.name}, block", array.dtype, layout) for _ in range(2))
    return Channel(Paging(array, window, first, writes, WRITES if writes else READS), second, axes)


def outline_of(tiling: Tiling, panel: int) -> Layout:
    """All that an epilogue asks of a domain: its shape, and where its first cut on each axis lies."""
    cuts = [
        Cuts(np.unique([0, min(own.array[1], extent), extent]))
        for own, extent in zip(tiling.block.cuts, tiling.shape, strict=True)
    ]
    return Layout(Partition(tuple(cuts), first_tiles(math.prod(axis.parts for axis in cuts))), panel)


@dataclass(kw_only=True)
class StreamedKernel(OpenKernel):
    """Its results go to DRAM. With a `producer`, which emits the steps that make its first operand in each pass,
    nothing of one pass overlaps the next. Otherwise reads, calls and writes all do.
    """

    tiling: Tiling
    producer: Callable[[Cursor], None] | None = None
    channels: list[Channel] = field(default_factory=list)
    is_streamed: ClassVar[bool] = True

    def bring(self, value: Value, axes: Axes, panel: int, reader: Value, ops: ShapeOps, route: str) -> Tensor:
        layout = Layout(project(self.tiling.block, axes), panel)
        if not self.tiling.moves(Cursor(), axes):
            return self.draft.fetch(value, layout, reader, ops, route)
        array, window = paged(self.draft, value, ops, self.draft.facts.maker[reader], layout.partition)
        same = (
            own for own in self.channels if (own.paging.array, own.paging.window, own.axes) == (array, window, axes)
        )
        if (found := next(same, None)) is None:
            self.channels.append(found := channel(self.draft, array, window, layout, axes, writes=False))
        return found.buffer(0)

    def store(self, value: Value, panel: int) -> Tensor:
        draft = self.draft
        choose_memory(draft.facts, draft.machine, draft.chooser, value, only="it is made a block at a time")
        array = draft.array(value.name, value.dtype, self.tiling.shape)
        draft.placed[value] = Placed(array, self.spaces[value])
        self.channels.append(channel(draft, array, whole_window(array), Layout(self.tiling.block, panel), None, True))
        return self.channels[-1].buffer(0)

    def call(self, kernel: Kernel, probes: Sequence[Probe]) -> None:
        draft, tiling, node = self.draft, self.tiling, self.nodes[0]
        index, domain = f"{node.result.name} block", Layout(tiling.block, self.domain.panel)

        def work(cursor: Cursor, slot: int) -> None:
            own = {each.buffer(0): each.buffer(slot) for each in self.channels}
            operands, results = ([own.get(t, t) for t in ts] for ts in (self.operands, self.stored.values()))
            draft.compute(kernel, operands, results, domain, self.nodes, probes=list(map(tiling.probed, probes)))

        load, store = (transfers(draft, self.nodes, tiling, self.channels, writes) for writes in (False, True))
        if not self.producer:
            stream(draft, node, index, tiling.passes, load, work, store)
            return
        with draft.loop(index, tiling.passes, self.nodes):
            self.producer(Cursor(index))
            for token in load(Cursor(index), 0):
                draft.finish(token)
            work(Cursor(index), 0)
            for token in store(Cursor(index), 0):
                draft.finish(token)


def transfers(
    draft: Draft, nodes: Sequence[Node], tiling: Tiling, channels: Sequence[Channel], writes: bool
) -> Callable[[Cursor, int], list[str]]:
    """The `load` or the `store` of a stream."""

    def start(cursor: Cursor, slot: int) -> list[str]:
        parts = [each.at(tiling, cursor, slot) for each in channels if each.paging.writes == writes]
        return [draft.start_dma(parts, nodes)] if parts else []

    return start
