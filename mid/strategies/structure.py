"""Nodes that compute nothing: concatenation, the ends of loops and their slices, and outputs."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tilewright.base.cursors import Cursor
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import Strategy
from tilewright.mid.drafting.homes import block_grains, default_layout, row_grains
from tilewright.mid.drafting.in_place import write_backs
from tilewright.mid.drafting.regions import carried
from tilewright.mid.plan.layout import Layout, Partition, split
from tilewright.mid.plan.steps import Tensor
from tilewright.mid.plan.view import compose
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.ops.views import Reshape


def chosen_layout(draft: Draft, value: Value) -> Layout:
    grains = block_grains(value.shape, value.dtype)
    return Layout(grid_partition(choose_grid(draft, f"{value.name}.owners", value.shape, grains), value.shape, grains))


def _concat(draft: Draft, node: Node) -> None:
    result, axis = node.result, node.attrs["axis"]
    target = draft.tensor(result.name, result.dtype.plain, chosen_layout(draft, result))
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
    if draft.facts.home(value) in draft.facts.graph.state and (own := sliced(draft.placed[value].tensor, value, index)):
        draft.placed[result] = Placed(own, (Reshape(result.shape),))
        return
    one = chosen_layout(draft, result).partition
    one = one if one.cuts else Partition((split(1),), one.owners)
    count = value.shape[0]
    whole = Layout(Partition((split(count), *one.cuts), one.owners), pads_every_row=True)
    stack = draft.fetch(value, whole, result, (Reshape(whole.partition.shape),))
    draft.flush([node])
    each = replace(stack, layout=Layout(one, pads_every_row=True), stack=(*stack.stack, (Cursor(index.name), count)))
    draft.placed[result] = Placed(each, (Reshape(result.shape),))


def sliced(tensor: Tensor, value: Value, index: Value) -> Tensor | None:
    """The slice of each pass of a loop, if the value's slices lie side by side in the tensor already."""
    (first, *rest), layout = tensor.partition.cuts, tensor.layout
    if not (rest and layout.pads_every_row and first == split(value.shape[len(tensor.stack)])):
        return None
    one = replace(layout, partition=Partition(tuple(rest), tensor.partition.owners))
    return replace(tensor, layout=one, stack=(*tensor.stack, (Cursor(index.name), first.extent)))


def enter_loop(draft: Draft, node: Node) -> None:
    for initial, inside, _, _ in carried(node):
        if draft.facts.home(inside) is not inside:
            draft.placed[inside] = draft.placed[initial]
            continue
        target = draft.tensor(inside.name, inside.dtype, chosen_layout(draft, inside))
        draft.copy_into(initial, target)
        draft.placed[inside] = Placed(target)
    draft.flush([node])


def leave_loop(draft: Draft, node: Node) -> None:
    write_back(draft, {inside: yielded for _, inside, yielded, _ in carried(node)}, [node])
    draft.placed |= {after: draft.placed[inside] for _, inside, _, after in carried(node)}


def write_back(draft: Draft, successors: Mapping[Value, Value], nodes: Sequence[Node]) -> None:
    """Puts each value's successor in its memory, all at once."""
    copies, aside = write_backs(draft.facts, successors), {}
    changed = {old: successors[old] for old in copies}
    for old, new in changed.items():
        if copies[old]:
            home = draft.placed[old].tensor
            layout = default_layout(old.shape, draft.machine, old.dtype) if home.in_dram else home.layout
            aside[old] = draft.tensor(f"{old.name}, next", old.dtype, layout)
            draft.copy_into(new, aside[old])
    draft.flush(nodes)
    for old, new in changed.items():
        if old in aside:
            draft.overwrite(draft.placed[old].tensor, aside[old])
        else:
            draft.copy_into(new, draft.placed[old].tensor)
    draft.flush(nodes)


def ready_output(draft: Draft, name: str) -> Tensor:
    """The host reads shards and reshapes them; any other rearranging is the device's work."""
    facts = draft.facts
    value = facts.graph.outputs[name]
    is_overwritten = facts.is_overwritten(value)
    if (placed := draft.locate(value, in_dram=True)) and not is_overwritten:
        view, remaining = compose(placed.tensor.partition.shape, placed.ops)
        if view.is_reshape and not remaining:
            return placed.tensor
    grains = row_grains(len(value.shape))
    grid = choose_grid(draft, f"{name}.readout", value.shape, grains)
    layout = Layout(grid_partition(grid, value.shape, grains))
    if is_overwritten:
        draft.copy_into(value, tensor := draft.tensor(f"{value.name} for output {name}", value.dtype.plain, layout))
    else:
        tensor = draft.fetch(value, layout, Value(f"output {name}", value.type))
    draft.flush([facts.maker[value]])
    return tensor


STRATEGIES = {"concat": Strategy(("owners",), _concat), "index": Strategy(("owners",), _index)}
