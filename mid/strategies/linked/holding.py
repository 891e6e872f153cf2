"""What a collective needs of the memory that holds its tensors, whether that is pages or shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.base.arrays import Shape
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.steps import Assembly, Probe, Tensor
from tilewright.ops.kernel import Input, Kernel, Ref, StageResult, stage

Parts: TypeAlias = Callable[[Sequence[Cursor]], list[Tensor]]  # puts those with these numbers on the adding tiles


class Sums(ABC):
    """Makes a tensor of sums a `block` at a time. The tiles of the `layout` share each block."""

    def __init__(self, draft: Draft, node: Node, layout: Layout, assembly: Assembly) -> None:
        self._draft, self._node, self._layout, self._assembly = draft, node, layout, assembly
        self._dtype, self._chips, self.block = node.result.dtype, draft.machine.chip_count, layout.partition.shape

    @abstractmethod
    def stack(self) -> Tensor:
        """Has room for the term of every chip, one after another."""

    @abstractmethod
    def unstacked(self, stack: Tensor) -> Parts: ...

    @abstractmethod
    def dealt(self, axis: int) -> Parts:
        """The parts of the collective's operand along an axis, one for each chip."""

    @abstractmethod
    def run(self, terms: Callable[[], Sequence[Tensor]]) -> Tensor:
        """Adds the terms of each block, and gives the whole."""

    def buffer(self, role: str) -> Tensor:
        return self._draft.tensor(f"{self._node.result.name}, {role}", self._dtype, self._layout)

    def add(self, terms: Sequence[Tensor], is_last: bool = False) -> Tensor:
        total, last = self.buffer("sum"), StageResult(len(terms) - 2)
        lefts: list[Ref] = [Input(0), *map(StageResult, range(len(terms) - 2))]
        stages = tuple(stage("add", [left, Input(at)], total.dtype) for at, left in enumerate(lefts, 1))
        probes = [Probe(self._node.result, last, self._layout.partition, (), assemblies=(self._assembly,))] * is_last
        self._draft.compute(Kernel(stages, (last,)), terms, [total], self._layout, [self._node], probes=probes)
        return total


class Holding(ABC):
    """So many of the first `tiles` take part in the collective."""

    tiles: int

    @abstractmethod
    def operand(self) -> Tensor:
        """With its elements in their order."""

    @abstractmethod
    def target(self, dtype: DType) -> Tensor:
        """For the links to fill with the result."""

    @abstractmethod
    def sums(self, name: str, shape: Shape, buffers: int) -> Sums:
        """For a tensor of that name and shape, with so many blocks on the tiles at once."""
