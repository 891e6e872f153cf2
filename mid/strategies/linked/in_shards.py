"""A collective whose tensors stay in SRAM. A tile that adds has its shard of every chip's part."""

from collections.abc import Callable, Sequence

from tilewright.base.arrays import Shape
from tilewright.base.cursors import CHIP, Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.homes import default_layout
from tilewright.mid.ir.layout import Layout, Partition, split
from tilewright.mid.ir.steps import Assembly, Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.strategies.linked.holding import Holding, Parts, Sums
from tilewright.ops.views import Cutout, Reshape, Transpose


class InShards(Holding):
    def __init__(self, draft: Draft, node: Node) -> None:
        self._draft, self._node, self.tiles = draft, node, draft.machine.tile_count

    def operand(self) -> Tensor:
        draft, (value,) = self._draft, self._node.operands
        if placed := draft.locate(value):
            view, remaining = compose(placed.tensor.partition.shape, placed.ops)
            if view.is_reshape and not (remaining or placed.prologue):
                return placed.tensor
        return draft.fetch(value, default_layout(value.shape, draft.machine, value.dtype), self._node.result)

    def target(self, dtype: DType) -> Tensor:
        result = self._node.result
        return self._draft.tensor(result.name, dtype, default_layout(result.shape, self._draft.machine, dtype))

    def sums(self, name: str, shape: Shape, buffers: int) -> "_AtOnce":
        return _AtOnce(self._draft, self._node, shape or (1,))

    def own_part(self, axis: int) -> Tensor:
        """No link is needed for that."""
        sums = _AtOnce(self._draft, self._node, self._node.result.shape)
        [own] = sums.dealt(axis)([Cursor(CHIP)])
        copy = self._draft.tensor(self._node.result.name, own.dtype, own.layout)
        return self._draft.converted(own, copy, [self._node])


class _AtOnce(Sums):
    def __init__(self, draft: Draft, node: Node, shape: Shape) -> None:
        one = default_layout(shape, draft.machine, node.result.dtype).partition
        super().__init__(draft, node, Layout(one, pads_every_row=True), Assembly(shape, Cutout(shape, ()), 1, ()))
        self._stacked = Layout(Partition((split(self._chips), *one.cuts), one.owners), pads_every_row=True)

    def stack(self) -> Tensor:
        return self._draft.tensor(f"{self._node.result.name}, parts", self._dtype, self._stacked)

    def unstacked(self, stack: Tensor) -> Parts:
        return lambda places: list(map(stack.slice_at, places))

    def dealt(self, axis: int) -> Parts:
        shape, others = self.block, (at for at in range(len(self.block) + 1) if at != axis)
        ops = Reshape((*shape[:axis], self._chips, *shape[axis:])), Transpose((axis, *others))
        return self.unstacked(self._draft.fetch(self._node.operands[0], self._stacked, self._node.result, ops))

    def run(self, terms: Callable[[], Sequence[Tensor]]) -> Tensor:
        return self.add(terms(), is_last=True)
