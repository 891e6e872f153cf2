"""Nodes that compute nothing: concatenation, the ends of loops and their slices, and outputs."""

from msgspec.structs import replace

from tilewright.base.arrays import Shape
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.emit.homes import block_grains, row_grains
from tilewright.mid.emit.paging import choose_memory, new_array
from tilewright.mid.emit.tiling.copies import copy_to_array, is_large, paged
from tilewright.mid.ir.layout import Layout, Partition, split
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.sites.regions import carried
from tilewright.mid.strategies.owners import choose_destination, choose_grid, grid_partition
from tilewright.ops.views import Reshape, ShapeOps, Slice


def chosen_layout(draft: Draft, value: Value) -> Layout:
    grains = block_grains(value.shape, value.dtype)
    return Layout(grid_partition(choose_grid(draft, f"{value.name}.owners", value.shape, grains), value.shape, grains))


def new_home(draft: Draft, value: Value, dtype: DType | None = None) -> Tensor:
    """Memory that copies are to fill. Where it lives is a decision only for a value that would crowd SRAM."""
    dtype = dtype or value.dtype
    is_decided = is_large(draft, value) or draft.machine.dispatcher
    if is_decided and (banking := choose_memory(draft.site, draft.machine, draft.chooser, value)):
        return draft.array(value.name, dtype, value.shape, None, banking)
    return draft.tensor(value.name, dtype, chosen_layout(draft, value))


def fill(draft: Draft, target: Tensor, value: Value, node: Node, origin: Shape | None = None) -> None:
    """Copies a value into all of a tensor, or into the part that starts at `origin`."""
    if not target.banking:
        draft.copy_into(value, target, origin)
    elif origin is None:
        copy_to_array(draft, value, (Reshape(target.partition.shape),), target, (), node)
    else:
        copy_to_array(draft, value, (), target, (Slice(origin, (1,) * len(origin), value.shape),), node)


def _concat(draft: Draft, node: Node) -> None:
    result, axis = node.result, node.attrs["axis"]
    target, origin = new_home(draft, result, result.dtype.plain), [0] * len(result.shape)
    for value in node.operands:
        if value.shape[axis]:
            fill(draft, target, value, node, tuple(origin))
        origin[axis] += value.shape[axis]
    draft.flush([node])
    draft.placed[result] = Placed(target)


def _index(draft: Draft, node: Node) -> None:
    """Lays the slices side by side on their owners, so that the loop only moves an address."""
    (value, index), result = node.operands, node.result
    if draft.site[value].lies_in_state and (own := sliced(draft.placed[value].tensor, value, index)):
        draft.placed[result] = Placed(own, (Reshape(result.shape),))
        return
    if result.shape and is_large(draft, value) and draft.locate_array(value):
        array = paged(draft, value, (), node, _keeps_rows).tensor
        array = replace(array, layout=new_array(array.name, array.dtype, value.shape).layout)
        draft.placed[result] = Placed(array.slice_at(Cursor(index.name)))
        return
    one = chosen_layout(draft, result).partition
    one = one if one.cuts else Partition((split(1),), one.owners)
    whole = Layout(Partition((split(value.shape[0]), *one.cuts), one.owners), pads_every_row=True)
    stack = draft.fetch(value, whole, result, (Reshape(whole.partition.shape),))
    draft.flush([node])
    draft.placed[result] = Placed(stack.slice_at(Cursor(index.name)), (Reshape(result.shape),))


def _keeps_rows(array: Tensor, ops: ShapeOps) -> bool:
    view, remaining = compose(array.partition.shape, ops)
    return view.is_reshape and not remaining and view.shape[-1:] == array.partition.shape[-1:]


def sliced(tensor: Tensor, value: Value, index: Value) -> Tensor | None:
    """The slice of each pass of a loop, if the value's slices lie side by side in the tensor already."""
    (first, *rest), layout = tensor.partition.cuts, tensor.layout
    if not (rest and layout.pads_every_row and first == split(value.shape[len(tensor.stack)])):
        return None
    return tensor.slice_at(Cursor(index.name))


def enter_loop(draft: Draft, node: Node) -> None:
    for initial, inside, _, _ in carried(node):
        if not draft.site[inside].owns_memory:
            draft.placed[inside] = draft.placed[initial]
            continue
        if draft.site.in_fusion:
            draft.placed[inside] = Placed(_blank(draft, inside, node))
            continue
        target = new_home(draft, inside)
        fill(draft, target, initial, node)
        draft.placed[inside] = Placed(target)
    draft.flush([node])


def _blank(draft: Draft, value: Value, node: Node) -> Tensor:
    """What a wide fusion carries starts as zeros: a total, in SRAM, or a result that its passes fill."""
    is_total = not draft.site[value].is_updated
    target = draft.tensor(value.name, value.dtype, chosen_layout(draft, value)) if is_total else new_home(draft, value)
    if not target.banking:
        draft.clear(target, node)
    return target


def leave_loop(draft: Draft, node: Node) -> None:
    write_back(draft)
    draft.placed |= {after: draft.placed[inside] for _, inside, _, after in carried(node)}


def write_back(draft: Draft) -> None:
    """Puts each value's successor in its memory, all at once."""
    successors, nodes, aside = draft.site.successors, draft.site.nodes, {}
    for old, (new, is_set_aside) in successors.items():
        if is_set_aside:
            home, name = draft.placed[old].tensor, f"{old.name}, next"
            aside[old] = (
                draft.array(name, old.dtype, old.shape) if home.banking else draft.tensor(name, old.dtype, home.layout)
            )
            fill(draft, aside[old], new, nodes[0])
    draft.flush(nodes)
    for old, (new, _) in successors.items():
        home = draft.placed[old].tensor
        if old in aside and home.banking:
            new = Value(aside[old].name, old.type)
            draft.placed[new] = Placed(aside[old])
        if old in aside and not home.banking:
            draft.overwrite(home, aside[old])
        else:
            fill(draft, home, new, nodes[0])
    draft.flush(nodes)


def ready_output(draft: Draft, value: Value) -> Tensor:
    """The host reads shards and reshapes them; any other rearranging is the device's work."""
    site = draft.site
    name, is_overwritten = site.labels.output, site[value].is_overwritten
    if (placed := draft.locate(value, or_array=True)) and not is_overwritten:
        view, remaining = compose(placed.tensor.partition.shape, placed.ops)
        if view.is_reshape and not remaining:
            return placed.tensor
    if is_large(draft, value) and draft.locate_array(value):
        array = draft.array(f"{value.name} for output {name}", value.dtype.plain, value.shape)
        fill(draft, array, value, site.labels.makers[value])
        return array
    grains = row_grains(len(value.shape))
    grid = choose_destination(draft, f"{name}.readout", value, grains)
    layout = Layout(grid_partition(grid, value.shape, grains))
    if is_overwritten:
        draft.copy_into(value, tensor := draft.tensor(f"{value.name} for output {name}", value.dtype.plain, layout))
    else:
        tensor = draft.fetch(value, layout, Value(f"output {name}", value.type))
    draft.flush([site.labels.makers[value]])
    return tensor


STRATEGIES = {"concat": Strategy(("owners",), _concat), "index": Strategy(("owners",), _index)}
