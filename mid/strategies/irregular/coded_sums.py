"""The Sum of partial results that travel as integers: exact sums, and the last of several writes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.arrays import Ints, Shape
from tilewright.base.dtypes import I32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.lookahead import Chain
from tilewright.mid.ir.layout import Cuts, Layout, Partition, stacked, with_cuts
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies.partials import Sum
from tilewright.ops.index_map import Monoid
from tilewright.ops.irregular.coded_partials import Code
from tilewright.ops.kernel import Kernel
from tilewright.ops.views import Reshape


@dataclass(kw_only=True)
class _CodedSum(Sum):
    code: Code

    @property
    def method(self) -> Monoid:
        return self.code.joined

    @property
    def rounds(self) -> bool:
        return False

    @property
    def chain(self) -> Chain:
        """What follows is left out, since it sees numbers and not their words."""
        return Chain(self.partials.partition.shape[1:], I32)

    def _open(self, operands: list[Tensor], partition: Partition) -> OpenKernel:
        kernel = OpenKernel(
            self.draft, Layout(with_cuts(partition, 1, Cuts(partition.cuts[1].array // self.code.words)))
        )
        result, reads = self.node.result, [kernel.read(tensor) for tensor in operands]
        made = kernel.add("decode", reads, result.dtype, code=self.code, streamed=len(operands) > 1)
        kernel.define(self.node, made, (Reshape(result.shape),))
        return kernel


def open_coded_sum(
    draft: Draft,
    node: Node,
    first: Kernel,
    partition: Partition,
    operands: Sequence[Tensor],
    grains: Shape,
    arguments: Ints,
    scratch: Sequence[Tensor],
) -> OpenKernel:
    """As `open_kernel`, for a result of rows and columns."""
    name, code, stack = node.result.name, first.stages[0]["code"], stacked(partition, node.index_map.reduced)
    words = draft.tensor(f"{name}, partials", I32, Layout(with_cuts(stack, 2, Cuts(stack.cuts[2].array * code.words))))
    draft.compute(first, operands, [words], words.layout, [node], arguments=arguments, scratch=scratch)
    return _CodedSum(draft, node, name, words, (grains[0], grains[1] * code.words), (), code=code).open_last_stage()
