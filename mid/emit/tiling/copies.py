"""Values into DRAM: at once from SRAM, and a block at a time from another array if they are large."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.contents import Content
from tilewright.base.dtypes import TensorType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.homes import default_layout, even_layout, page_grains
from tilewright.mid.emit.paging import CROWDED, choose_memory
from tilewright.mid.emit.strides import strided_length, window_on
from tilewright.mid.emit.tiling.body import Body
from tilewright.mid.emit.tiling.cuts import Along, block_of, cutout
from tilewright.mid.ir.steps import Tensor
from tilewright.ops.views import ShapeOps, shape_after

BUFFERS = 4  # of a copy in passes: two that are read into, and two that are written from

# Writes a tensor in SRAM, which is the block that some ops cut from the whole.
Writer = Callable[[Draft, Tensor, ShapeOps], None]


def spill(draft: Draft, value: Value, waits: bool) -> None:
    """Decides where a result lives, if it `waits` for another region or the user has a constraint."""
    site, placed, key = draft.site, draft.placed.get(value), f"{value.name}.memory"
    if site[value].is_kept or not (waits or key in draft.chooser.constraints) or (placed and placed.tensor.banking):
        return
    if not placed or placed.prologue or placed.tensor.stack:
        draft.chooser.settle(key)  # it takes no memory of its own, so any will do
    elif banking := choose_memory(site, draft.machine, draft.chooser, value):
        source, name = placed.tensor, f"{value.name}, {'interleaved' if banking == 'sram' else 'in DRAM'}"
        array = draft.array(name, source.dtype, source.partition.shape, Content(value.name, "copy"), banking)
        draft.write(array, source, [site.labels.makers[value]] if value in site.labels.makers else [])
        draft.placed[value] = Placed(array, placed.ops)


def paged(
    draft: Draft,
    value: Value,
    ops: ShapeOps,
    node: Node,
    suits: Callable[[Tensor, ShapeOps], object],
    sharded: bool = False,
) -> Placed:
    """`ops` of a value as ops of an array in DRAM that `suits` its reader. If there is none, one is written."""
    placed = draft.locate_array(value, sharded)
    if placed and suits(placed.tensor, placed.ops + ops):
        return Placed(placed.tensor, placed.ops + ops)
    draft, value, leading = draft.holder(value)
    shape = shape_after(value.shape, leading + ops)
    if source := _large_array(draft, value, leading + ops, node):
        return source if suits(source.tensor, source.ops) else Placed(_dense_copy(draft, source, node))
    block = draft.fetch(value, default_layout(shape, draft.machine, value.dtype), node.result, leading + ops)
    array = draft.array(f"{block.name}, in DRAM", block.dtype, shape)
    array = array if suits(array, ()) else replace(array, dtype=block.dtype.plain)
    draft.write(array, block, [node])
    return Placed(array)


def copy_to_array(draft: Draft, value: Value, ops: ShapeOps, array: Tensor, onto: ShapeOps, node: Node) -> None:
    """Has `ops` of a value fill `onto` of an array."""
    copy_by(draft, value, ops, node, lambda own, block, part: own.write(array, block, [node], onto + part))


def copy_by(draft: Draft, value: Value, ops: ShapeOps, node: Node, write: Writer, route: str = "") -> None:
    """Brings `ops` of a value into SRAM for `write`, in blocks if it is too large for that."""
    if source := _large_array(draft, value, ops, node):
        _copy_in_passes(draft, source, node, write)
    else:
        layout = default_layout(shape_after(value.shape, ops), draft.machine, value.dtype)
        write(draft, draft.fetch(value, layout, node.result, ops, route), ())


def is_large(draft: Draft, value: Value) -> bool:
    return _passes(draft, value.shape, value.dtype.size) > BUFFERS


def _passes(draft: Draft, shape: Shape, element_bytes: int) -> int:
    room = draft.machine.tile_count * draft.machine.tensor_bytes // CROWDED
    return ceil_div(BUFFERS * math.prod(shape) * element_bytes, room) if draft.machine.dram else 1


def _large_array(draft: Draft, value: Value, ops: ShapeOps, node: Node) -> Placed | None:
    """As one window, if it lies in DRAM and would crowd SRAM. What strides cannot express is copied first."""
    if not (is_large(draft, value) and (placed := draft.locate_array(value))):
        return None
    array, ops = placed.tensor, placed.ops + ops
    while not window_on(array, ops):
        length = strided_length(array, ops)
        array, ops = _dense_copy(draft, Placed(array, ops[:length]), node), ops[length:]
    return Placed(array, ops)


def _dense_copy(draft: Draft, source: Placed, node: Node) -> Tensor:
    shape = shape_after(source.tensor.partition.shape, source.ops)
    array = draft.array(f"{source.tensor.name}, rearranged", source.tensor.dtype.plain, shape)
    _copy_in_passes(draft, source, node, lambda body, block, part: body.write(array, block, [node], part))
    return array


def whole_pages(machine: Machine, source: Placed) -> Shape:
    """Grains that keep a page's width together, both as the array is read and as its copy is written."""
    window = window_on(source.tensor, source.ops)
    assert window
    *outer, width = page_grains(machine, shape_after(source.tensor.partition.shape, source.ops), source.tensor.dtype)
    if 1 in window.strides[:-2]:
        outer = [width if stride == 1 else 1 for stride in window.strides[:-1]]
    return (*outer, width)


def _copy_in_passes(draft: Draft, source: Placed, node: Node, write: Writer) -> None:
    machine, dtype = draft.machine, source.tensor.dtype
    shape = shape_after(source.tensor.partition.shape, source.ops)
    grains = whole_pages(machine, source)
    if dtype.format.block:  # whose blocks may run along any axis of a view
        grains = tuple(math.lcm(grain, dtype.format.block) for grain in grains)
    block = block_of(shape, grains, _passes(draft, shape, dtype.size))
    cuts = [(ceil_div(n, own), Along(axis, own, own)) for axis, (n, own) in enumerate(zip(shape, block, strict=True))]
    cuts = [(count, along) for count, along in cuts if count > 1]
    body = Body(draft, source.tensor.name, tuple(count for count, _ in cuts))
    part = cutout(shape, [(cursor, *each) for cursor, each in zip(body.cursors, cuts, strict=True)])
    value = Value(source.tensor.name, TensorType(dtype, block))
    body.placed[value] = Placed(source.tensor, (*source.ops, part))
    read = body.fetch(value, even_layout(block, grains, machine), node.result)
    # The buffer that is written from is not the one that is read into, so that both transfers can go on at once.
    write(body, body.converted(read, body.tensor(f"{read.name}, to write", read.dtype, read.layout), [node]), (part,))
    body.repeat({node: node})
