"""A prologue is an op whose result is never stored: each product that reads it computes it again, on its own blocks."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.followers import broadcasts, seen_from
from tilewright.mid.ir.layout import Layout, project
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import View, compose
from tilewright.ops.kernel import Input, Kernel, Ref, Scalar, StageResult, stage
from tilewright.ops.views import ShapeOps


class Small(NamedTuple):
    """A constant operand of at most one row, which is `ops` of `tensor`."""

    tensor: Tensor
    ops: ShapeOps


class Prologue(Struct, frozen=True):
    """None among its `operands` is the one that is placed in the result's stead, after so many `leading` shape ops."""

    node: Node
    operands: tuple[Small | Scalar | None, ...]
    leading: int

    @property
    def price_key(self) -> Hashable:
        own = (
            (each.tensor.dtype, each.tensor.layout, each.tensor.banking, each.ops) if isinstance(each, Small) else each
            for each in self.operands
        )
        return self.node.op, repr(self.node.attrs), self.node.result.type, self.leading, *own

    def renamed(self, name: str) -> "Prologue":
        own = (
            each._replace(tensor=replace(each.tensor, name=f"{name} {at}")) if isinstance(each, Small) else each
            for at, each in enumerate(self.operands)
        )
        return replace(self, operands=tuple(own))

    def seen_on(self, layout: Layout, ops: ShapeOps) -> View | None:
        """Its result as a view of a tensor that holds `ops` of it, if the shards of that have what the op needs."""
        onward, remaining = compose(self.node.result.shape, ops)
        view = onward.inverse(onward.shape) if onward.is_one_to_one and not remaining else None
        if view is None or not all(broadcasts(view, value) for value in self.node.operands):
            return None
        parts, is_rowwise = layout.partition.parts, self.node.family == "rowwise"
        return (
            None if is_rowwise and (view.source_axis(len(view.shape) - 1), parts[-1]) != (len(parts) - 1, 1) else view
        )

    def small_operands(self, layout: Layout, view: View) -> list[tuple[Tensor, ShapeOps, Layout]]:
        """Each with the ops and the layout in which the call reads it."""
        found = []
        for own, value in zip(self.operands, self.node.operands, strict=True):
            if isinstance(own, Small):
                ops, axes = seen_from(view, value)
                panel = layout.panel * (axes[-1:] != (None,))
                found.append((own.tensor, own.ops + ops, Layout(project(layout.partition, axes), panel)))
        return found

    def kernel(self, rank: int) -> Kernel:
        """It reads the placed operand first, and then the small ones."""
        node, args, smalls = self.node, list[Ref](), 0
        for own in self.operands:
            smalls += isinstance(own, Small)
            args.append(own if isinstance(own, Scalar) else Input(smalls if own else 0))
        attrs = {} if node.record.converts else {**node.attrs, **({"axis": rank - 1} if "axis" in node.attrs else {})}
        return Kernel((stage(node.record.routine(node.attrs), args, node.result.dtype, **attrs),), (StageResult(0),))
