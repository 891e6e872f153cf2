"""Which blocks of its operands an op needs for one block of its result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.tiling.cuts import Along
from tilewright.ops.dense.windows import slides_in


class Uncuttable(Error):
    """Some op needs all of the axis."""


class Needs(NamedTuple):
    """By operand, with None for all of it. `attrs` differ for a block."""

    operands: Sequence[Along | None]
    attrs: Mapping[str, Any] = {}


def needs_of(node: Node, along: Along) -> Needs:
    axis, rank = along.axis, len(node.result.shape)
    if node.family == "window":
        return _of_window(node, along)
    if node.family in _RULES:
        return Needs(_RULES[node.family](node, along))
    if node.family == "product" and axis >= rank - 2:
        side = axis - rank + 2
        return Needs(
            [_from_the_right(along, rank, value) if at == side else None for at, value in enumerate(node.operands)]
        )
    if node.family in ("reduction", "selection"):
        kept = [own for own in range(len(node.operands[0].shape)) if own not in _reduced(node)]
        source = axis if rank == len(node.operands[0].shape) else kept[axis]
        if source in kept:
            return Needs([along._replace(axis=source)])
    elif node.family != "rowwise" or axis != node.attrs.get("axis", rank - 1):
        return Needs([_from_the_right(along, rank, value, node.result.shape[axis]) for value in node.operands])
    raise _whole(node)


def reduced_needs(node: Node, length: int) -> Needs:
    """For a stretch of the axis that a product or a convolution sums over, or that a selection picks from."""
    if node.family == "selection":
        axes = [node.attrs["axis"]]
    elif node.family == "product":
        axes = [len(value.shape) - 1 - at for at, value in enumerate(node.operands)]
    elif node.attrs.get("groups") == 1:
        axes = [1, 1]
    else:
        raise _whole(node)
    return Needs([Along(axis, length, length) for axis in axes])


def reduced_extent(node: Node) -> int:
    first = reduced_needs(node, 1).operands[0]
    assert first
    return node.operands[0].shape[first.axis]


def _reduced(node: Node) -> Sequence[int]:
    return [node.attrs["axis"]] if node.family == "selection" else node.index_map.reduced


def _from_the_right(along: Along, rank: int, operand: Value, extent: int | None = None) -> Along | None:
    """An operand that lacks the axis, or is not of its `extent`, broadcasts."""
    axis = along.axis - rank + len(operand.shape)
    return along._replace(axis=axis) if axis >= 0 and extent in (None, operand.shape[axis]) else None


def _of_window(node: Node, along: Along) -> Needs:
    rest, is_convolution = [None] * (len(node.operands) - 1), len(node.operands) > 1
    if along.axis == 0 or (along.axis == 1 and not is_convolution):
        return Needs([along, *rest])
    if along.axis == 1:
        if node.attrs["groups"] > 1:
            raise _whole(node)
        return Needs([None, along._replace(axis=0)])
    slide = slides_in(node.use)[spatial := along.axis - 2]
    if (slide.before or slide.after) and not node.attrs.get("count_include_pad", True):
        raise _whole(node)
    stretch = along.step * slide.stride, slide.reach(along.length), along.start * slide.stride - slide.before
    padding = tuple((0, 0) if at == spatial else own for at, own in enumerate(node.attrs["padding"]))
    return Needs([Along(along.axis, *stretch), *rest], {"padding": padding})


def _of_attention(node: Node, along: Along) -> Sequence[Along | None]:
    """By batch or by heads. A block of the heads needs that of the keys' heads which serves it, or their only one."""
    rank, (_, keys, _, *rest) = len(node.result.shape), node.operands
    if along.axis >= rank - 2:
        raise _whole(node)
    shared = along if keys.shape[along.axis] > 1 else None
    offsets = [along if along.axis == 0 and value.shape else None for value in rest[: node.attrs["causal"]]]
    extent = node.result.shape[along.axis]
    return [along, shared, shared, *offsets, *(_from_the_right(along, rank, m, extent) for m in rest[len(offsets) :])]


def _of_update(node: Node, along: Along) -> Sequence[Along | None]:
    """Along an axis of which the block has all. Starts for each entry of that go with their entries."""
    whole, block, *starts = node.operands
    if block.shape[along.axis] != whole.shape[along.axis]:
        raise _whole(node)
    by_entry = along._replace(axis=0) if node.attrs.get("axis") == along.axis else None
    return [along, along, *(by_entry if start.shape else None for start in starts)]


def _of_concat(node: Node, along: Along) -> Sequence[Along | None]:
    if along.axis == node.attrs["axis"]:
        raise _whole(node)
    return [along] * len(node.operands)


def _of_irregular(node: Node, along: Along) -> Sequence[Along | None]:
    """A gather goes by its indices or by its table's columns, and a mixture's end by its tokens or its columns."""
    if "picks" in node.record.traits:
        listed = len(node.operands[1].shape)
        return [None, along] if along.axis < listed else [along._replace(axis=along.axis - listed + 1), None]
    if "combines" in node.record.traits:
        return [along._replace(axis=2), None, None] if along.axis else [None, along, along]
    raise _whole(node)


_RULES: Mapping[str, Callable[[Node, Along], Sequence[Along | None]]] = {
    "attention": _of_attention,
    "update": _of_update,
    "concat": _of_concat,
    "irregular": _of_irregular,
    "index": lambda node, along: [along._replace(axis=along.axis + 1), None],
}


def _whole(node: Node) -> Uncuttable:
    return Uncuttable(f"`{node.result.name}` ({node.op}) needs all of that axis")
