"""Nodes that compute nothing: concatenation, the ends of loops and their slices, and outputs."""

from collections.abc import Iterator

from msgspec.structs import replace

from tilewright.frontend.graph.ir import Body, Node, Value
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import Strategy
from tilewright.mid.drafting.homes import row_grains
from tilewright.mid.plan.layout import Layout, Partition, split
from tilewright.mid.plan.steps import Tensor
from tilewright.mid.plan.view import compose
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.ops.views import Reshape


def _chosen_layout(draft: Draft, value: Value) -> Layout:
    grains = row_grains(len(value.shape))
    return Layout(grid_partition(choose_grid(draft, f"{value.name}.owners", value.shape, grains), value.shape, grains))


def _concat(draft: Draft, node: Node) -> None:
    result, axis = node.result, node.attrs["axis"]
    target = draft.tensor(result.name, result.dtype, _chosen_layout(draft, result))
    origin = [0] * len(result.shape)
    for value in node.operands:
        if value.shape[axis]:
            draft.copy_into(value, target, tuple(origin))
        origin[axis] += value.shape[axis]
    draft.flush([node])
    draft.placed[result] = Placed(target)


def _index(draft: Draft, node: Node) -> None:
    """Lays the slices side by side on their owners, so that the loop only moves an address."""
    (value, index), result = node.operands, node.result
    one = _chosen_layout(draft, result).partition
    one = one if one.cuts else Partition((split(1),), one.owners)
    count = value.shape[0]
    whole = Layout(Partition((split(count), *one.cuts), one.owners), pads_every_row=True)
    stack = draft.fetch(value, whole, result, (Reshape(whole.partition.shape),))
    draft.flush([node])
    sliced = replace(stack, layout=Layout(one, pads_every_row=True), stack=(*stack.stack, (index.name, count)))
    draft.placed[result] = Placed(sliced, (Reshape(result.shape),))


def carried(node: Node) -> Iterator[tuple[Value, Value, Value, Value]]:
    """For each value that a loop carries on the device: as it enters, inside, as yielded, and afterwards."""
    body: Body | None = node.body
    assert body
    quadruples = zip(node.operands, body.carried, body.yields, node.results, strict=True)
    return (values for values in quadruples if values[0].type.elements)


def enter_loop(draft: Draft, node: Node) -> None:
    for initial, inside, _, _ in carried(node):
        target = draft.tensor(inside.name, inside.dtype, _chosen_layout(draft, inside))
        draft.copy_into(initial, target, (0,) * len(inside.shape))
        draft.placed[inside] = Placed(target)
    draft.flush([node])


def leave_loop(draft: Draft, node: Node) -> None:
    homes = {inside: draft.placed[inside].tensor for _, inside, _, _ in carried(node)}
    changed = {inside: yielded for _, inside, yielded, _ in carried(node) if yielded is not inside}
    # What is read from a carried tensor is set aside before any of them is overwritten.
    aside = {}
    for inside, yielded in changed.items():
        if draft.facts.resolve(yielded)[0] in homes:
            aside[inside] = draft.tensor(f"{inside.name}, next", inside.dtype, homes[inside].layout)
            draft.copy_into(yielded, aside[inside], (0,) * len(inside.shape))
    draft.flush([node])
    for inside, yielded in changed.items():
        if inside in aside:
            draft.overwrite(homes[inside], aside[inside])
        else:
            draft.copy_into(yielded, homes[inside], (0,) * len(inside.shape))
    draft.flush([node])
    draft.placed |= {after: Placed(homes[inside]) for _, inside, _, after in carried(node)}


def ready_output(draft: Draft, name: str) -> Tensor:
    """The host reads shards and reshapes them; any other rearranging is the device's work."""
    value = draft.facts.graph.outputs[name]
    if placed := draft.locate(value):
        view, remaining = compose(placed.tensor.partition.shape, placed.ops)
        if view.is_reshape and not remaining:
            return placed.tensor
    grains = row_grains(len(value.shape))
    grid = choose_grid(draft, f"{name}.readout", value.shape, grains)
    tensor = draft.fetch(value, Layout(grid_partition(grid, value.shape, grains)), Value(f"output {name}", value.type))
    draft.flush([draft.facts.maker[value]])
    return tensor


STRATEGIES = {"concat": Strategy(("owners",), _concat), "index": Strategy(("owners",), _index)}
