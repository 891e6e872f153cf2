"""A collective whose parts stream from array to array. The tiles read and add a block at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.dram import Banking, Window
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.paging import READS, WRITES, choose_memory
from tilewright.mid.emit.strides import moved, window_on
from tilewright.mid.emit.tiling.copies import copy_to_array
from tilewright.mid.emit.tiling.cuts import block_of
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, even
from tilewright.mid.ir.steps import Assembly, Paging, Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.strategies.linked.holding import Holding, Parts, Sums
from tilewright.ops.views import Cutout, Reshape, Sweep

CROWDED = 2  # the sums of one pass take at most one such share of SRAM


class InPages(Holding):
    def __init__(self, draft: Draft, node: Node) -> None:
        machine, self._draft, self._node = draft.machine, draft, node
        assert machine.chips
        self.tiles = min(machine.chips.gateways, machine.tile_count)
        chosen = choose_memory(draft.site, machine, draft.chooser, node.result, "a link writes whole pages")
        self._banking: Banking = chosen or "interleaved"

    def array(self, name: str, shape: Shape) -> Tensor:
        return self._draft.array(name, self._node.result.dtype, shape, None, self._banking)

    def operand(self) -> Tensor:
        draft, (value,) = self._draft, self._node.operands
        if placed := draft.locate_array(value):
            tensor = placed.tensor
            view, remaining = compose(tensor.partition.shape, placed.ops)
            is_in_order = view.is_reshape and not (remaining or placed.prologue or tensor.stack)
            if is_in_order and tensor.banking and tensor.dtype == value.dtype:
                return tensor
        array = self.array(f"{value.name} for {self._node.result.name}", value.shape)
        copy_to_array(draft, value, (), array, (), self._node)
        self.tiles = draft.machine.tile_count
        return array

    def target(self, dtype: DType) -> Tensor:
        return self.array(self._node.result.name, self._node.result.shape)

    def sums(self, name: str, shape: Shape, buffers: int) -> Sums:
        return _InPasses(self, self._draft, self._node, self.array(name, shape), buffers)


class _InPasses(Sums):
    def __init__(self, holding: InPages, draft: Draft, node: Node, target: Tensor, buffers: int) -> None:
        machine, self._holding, self._target = draft.machine, holding, target
        assert machine.dram
        self._shape = shape = target.partition.shape or (1,)
        grains = (*(1 for _ in shape), *machine.dram.page)[-len(shape) :]
        room = machine.tile_count * machine.tensor_bytes // (CROWDED * buffers)
        block = block_of(shape, grains, ceil_div(math.prod(shape) * target.dtype.size, room))
        units = tuple(map(ceil_div, block, grains))
        table = grids.all_grids(units, machine.tile_count).tolist()
        parts = min(table, key=lambda own: (math.prod(map(ceil_div, units, own)), math.prod(own)))
        holding.tiles = max(holding.tiles, math.prod(parts))
        counts = tuple(map(ceil_div, shape, block))
        self._count, self._index = math.prod(counts), draft.names.fresh(f"{node.result.name} pass")
        self._sweeps = tuple(
            Sweep(axis, Cursor(self._index).digit(math.prod(counts[axis + 1 :]), n), n, block[axis], 0)
            for axis, n in enumerate(counts)
            if n > 1
        )
        layout = Layout(even(block, tuple(parts), grains), machine.panel(target.dtype) * (len(shape) > 1))
        super().__init__(draft, node, layout, Assembly(shape, Cutout(block, self._sweeps), self._count, ()))

    def stack(self) -> Tensor:
        first, *rest = self._shape
        return self._holding.array(f"{self._node.result.name}, parts", (self._chips * first, *rest))

    def unstacked(self, stack: Tensor) -> Parts:
        return self._parts(stack, 0)

    def dealt(self, axis: int) -> Parts:
        return self._parts(self._holding.operand(), axis)

    def _parts(self, array: Tensor, axis: int) -> Parts:
        shape = (*self._shape[:axis], self._chips, *self._shape[axis:])
        strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        apart = strides.pop(axis)

        def read(places: Sequence[Cursor]) -> list[Tensor]:
            windows = (Window(self._shape, tuple(strides), slices=((place, apart),)) for place in places)
            parts = [Paging(array, self._in_pass(own), self.buffer("part"), network=READS) for own in windows]
            self._draft.finish(self._draft.start_dma(parts, [self._node]))
            return [part.tensor for part in parts]

        return read

    def _in_pass(self, window: Window) -> Window:
        return moved(window, *((each.cursor, each.axis, each.step) for each in self._sweeps))

    def run(self, terms: Callable[[], Sequence[Tensor]]) -> Tensor:
        draft, window = self._draft, window_on(self._target, (Reshape(self._shape),))
        assert window
        with draft.loop(self._index, self._count, [self._node]) if self._count > 1 else nullcontext():
            write = Paging(self._target, self._in_pass(window), self.add(terms(), is_last=True), True, WRITES)
            draft.finish(draft.start_dma([write], [self._node]))
        return self._target
