"""What an op's index map says, once its space is cut into a grid: where operands go, and whether a Sum follows."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.base.arrays import Ints, Shape
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.ir.layout import Layout, Partition, project, split, stacked
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies.partials import Sum
from tilewright.ops.index_map import Projection
from tilewright.ops.kernel import one_stage
from tilewright.ops.views import Reshape


def fetch_operands(
    draft: Draft,
    node: Node,
    name: str,
    partition: Partition,
    panel: Callable[[Projection], int] = lambda read: 0,
    count: int | None = None,
) -> list[Tensor]:
    """Each tile gets its share of the first `count` reads, or of all. `name` starts the keys of the decisions."""
    operands = []
    for number, read in enumerate(node.index_map.reads[:count], start=1):
        cut = project(partition, read.axes)
        layout = Layout(Partition((*cut.cuts, *map(split, read.uncut)), cut.owners), panel(read))
        operands.append(
            draft.fetch(node.value_at(read.position), layout, node.result, read.ops, f"{name}.route{number}")
        )
    return operands


def is_split(node: Node, partition: Partition) -> bool:
    return any(partition.parts[axis] > 1 for axis in node.index_map.reduced)


def open_kernel(
    draft: Draft,
    node: Node,
    name: str,
    partition: Partition,
    operands: Sequence[Tensor],
    grains: Shape,
    *,
    panel: int = 0,
    partials: DType | None = None,
    arguments: Ints | None = None,
    scratch: Sequence[Tensor] = (),
    attrs: dict[str, Any] | None = None,
    routine: str = "",
) -> OpenKernel:
    """The op's routine on every tile, and a Sum if a reduced axis is cut. `grains` are those of the result.

    Partial sums are stored as `partials`, and by default as the result's accumulator.
    """
    space, dtype, routine = node.index_map, node.result.dtype, routine or node.record.routine(node.attrs)
    as_result, attrs = (*space.to_result, Reshape(node.result.shape)), attrs or {}
    if not is_split(node, partition):
        kernel = OpenKernel(draft, Layout(project(partition, space.writes), panel), arguments=arguments)
        kernel.scratch += scratch
        made = kernel.add(routine, [kernel.read(tensor) for tensor in operands], dtype, divisor=space.divisor, **attrs)
        kernel.define(node, made, as_result)
        return kernel
    partials = partials or (dtype.accumulator if space.monoid == "sum" else dtype)
    stack = draft.tensor(f"{node.result.name}, partials", partials, Layout(stacked(partition, space.reduced), panel))
    first = one_stage(routine, len(operands), partials, divisor=1, **attrs)
    draft.compute(first, operands, [stack], stack.layout, [node], arguments=arguments, scratch=scratch)
    lengths = tuple(tuple(partition.cuts[axis].sizes.tolist()) for axis in space.reduced)
    return Sum(draft, node, name, stack, grains, lengths).open_last_stage()
