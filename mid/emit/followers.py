"""How the ops that follow a producer see its result, whatever reshapes and transposes lie between."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.view import View, compose
from tilewright.mid.sites.site import Site
from tilewright.ops.views import ShapeOps, with_rank

Axes: TypeAlias = tuple[int | None, ...]


def view_of(domain: Layout, space: ShapeOps) -> View:
    return compose(domain.partition.shape, space)[0]


def seen_from(view: View, operand: Value) -> tuple[ShapeOps, Axes]:
    """The ops that give an operand of a view the axes of its source, and which of those it does not broadcast along."""
    padded = with_rank(operand.shape, len(view.shape))
    inverse = view.inverse(padded.shape)
    assert inverse is not None
    axes = tuple(axis if extent == view.source_shape[axis] else None for axis, extent in enumerate(inverse.shape))
    return (padded, *inverse.as_ops), axes


def broadcasts(view: View, operand: Value) -> bool:
    """Whether it does so along whole axes of the view's source."""
    return view.inverse(with_rank(operand.shape, len(view.shape)).shape) is not None


def follower_views(
    site: Site, made: Mapping[Value, ShapeOps], shape: Shape, followers: Sequence[Node]
) -> Iterator[View]:
    """The values that are `made` are some ops of a tensor of this shape. It ends at one that takes them otherwise."""
    spaces = dict(made)
    for node in followers:
        resolved = ((site.resolve(value), value) for value in node.operands)
        made_here = [(spaces[base] + ops, value) for (base, ops), value in resolved if base in spaces]
        rank = max(len(value.shape) for value in node.operands)
        seen = [compose(shape, (*ops, with_rank(value.shape, rank))) for ops, value in made_here]
        view = seen[0][0]
        if any(remaining or other != view for other, remaining in seen) or not view.is_one_to_one:
            return
        spaces[node.result] = view.as_ops
        yield view
