"""The programs that only move a tensor: into shards, out of them, or into another arrangement of its elements."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.machine.dram import Window
from tilewright.machine.paging import Pace
from tilewright.mid.cost import rough
from tilewright.mid.emit.draft import Draft, Pacer, Placed
from tilewright.mid.emit.paging import READS, WRITES
from tilewright.mid.emit.strides import direct_window, keeps_blocks, moved, skips_columns, whole_window, window_on
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.steps import Paging, Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.runtimes.ttnn.pages import PAGE, deal, grains_of, run_pages
from tilewright.mid.runtimes.ttnn.records import Copies, Copy
from tilewright.ops.kernel import one_stage
from tilewright.ops.views import Reshape, ShapeOps, shape_after


def paced(in_flight: int) -> Pacer:
    """A reader with several operands asks for that many pages of each before it waits."""
    return lambda part, parts: part._replace(pace=Pace(in_flight * parts))


AT_ONCE = paced(0)


def page_by_page(machine: Machine) -> Pacer:
    assert machine.runtime
    return paced(machine.runtime.pages_per_wait)


def program_cycles(machine: Machine, size: Any = 0) -> Any:
    """A quote for a program that copies so many bytes, with all the tiles."""
    assert machine.runtime
    start = machine.runtime.gap_cycles + machine.runtime.spread_cycles + machine.runtime.start_cycles
    return start + rough.latency(machine) + rough.banks(machine, size)


def shard(draft: Draft, source: Placed, target: Tensor, node: Node) -> bool:
    """Each tile reads its own shard, if the source has that in whole pages. Says whether it has."""
    ops = (*source.ops, Reshape(target.partition.shape))
    if not (window := direct_window(source.tensor, ops, target.partition)) or not keeps_pages(source.tensor, ops):
        return False
    draft.launch(f"{'shard' if source.tensor.banking else 'reshard'} {source.tensor.name}", [node], AT_ONCE)
    draft.describe(lambda _: Copies((Copy(source, target),)))
    is_cast = source.tensor.dtype != target.dtype
    read = draft.tensor(f"{target.name}, to cast", source.tensor.dtype, target.layout) if is_cast else target
    draft.finish(draft.start_dma([Paging(source.tensor, window, read, network=READS)], [node]))
    if is_cast:
        draft.converted(read, target, [node])
    return True


def unshard(draft: Draft, source: Tensor, target: Tensor, node: Node) -> None:
    """Each tile writes its own shard."""
    draft.launch(f"unshard {source.name}", [node], AT_ONCE)
    draft.describe(lambda _: Copies((Copy(Placed(source), target),)))
    draft.write(target, source, [node], (Reshape(source.partition.shape),))


def keeps_pages(tensor: Tensor, ops: ShapeOps) -> bool:
    """Whether `ops` of a tensor are the same matrix, but for how its rows are grouped."""
    view, remaining = compose(tensor.partition.shape, ops)
    return not remaining and view.is_reshape and math.prod(view.shape[-1:]) == math.prod(view.source_shape[-1:])


class Repaging(NamedTuple):
    """A copy between two windows of one shape. Its `kind` names the law of what it takes besides the transfers."""

    source: Window
    target: Window
    kind: str
    by_strips: bool = False


def repaging(source: Placed, target: Tensor, onto: ShapeOps, knows_heads: bool) -> Repaging | None:
    """None where strides cannot express it. A last reshape is left to the writer, if the reader cannot follow it."""
    ops, shape = source.ops, shape_after(source.tensor.partition.shape, source.ops)
    view, remaining = compose(source.tensor.partition.shape, ops)
    if view.is_reshape and not remaining and shape[-1:] > view.source_shape[-1:]:
        ops = ()
    while not (read := window_on(source.tensor, ops)) and isinstance(ops[-1], Reshape):
        ops = ops[:-1]
    if not read or skips_columns(source.tensor, read):
        return None
    if (
        not (written := window_on(target, (*onto, Reshape(read.shape))))
        or read.slices != whole_window(source.tensor).slices
    ):
        return None
    return _in_page_order(read, source.tensor.paged.columns, written, target.paged.columns, knows_heads)


@lru_cache(maxsize=1 << 10)
def _in_page_order(read: Window, width: int, written: Window, own_width: int, knows_heads: bool) -> Repaging:
    """With the axes of the source's pages last, as far as both ends have them."""
    axes = [axis for axis, length in enumerate(read.shape) if length > 1]
    strides = {axis: (read.strides[axis], written.strides[axis]) for axis in axes}
    columns = next((axis for axis in axes if strides[axis] == (1, 1)), None)
    rows = next((axis for axis in axes if strides[axis] == (width, own_width) and axis != columns), None)
    has_rows = any(axis != columns and (own == width or other == own_width) for axis, (own, other) in strides.items())
    across = [abs(own) for axis, (own, _) in strides.items() if axis != columns] + [read.start % width, written.start]
    if columns is None:
        kind = "reorder_transposed" if axes[1:] else "regroup"
        columns = next((axis for axis in axes if strides[axis][0] == 1), None)
        rows = next((axis for axis in axes if strides[axis][1] == 1 and axis != columns), None)
    elif (rows is not None or not has_rows) and (width == own_width or not any(n % PAGE for n in across if n < width)):
        kind = "forward"
    else:
        kind = "regroup" if width == own_width or knows_heads else "reshape"
    order = [*(axis for axis in axes if axis not in (rows, columns)), *(a for a in (rows, columns) if a is not None)]

    def reordered(window: Window) -> Window:
        padding = (1,) * max(2 - len(order), 0)
        shape, own = (padding + tuple(each[axis] for axis in order) for each in (window.shape, window.strides))
        return structs.replace(window, shape=shape, strides=own)

    splits_heads = (
        kind == "forward"
        and width != own_width
        and any(
            min(pair) < max(width, own_width) and axis != columns and axis != rows for axis, pair in strides.items()
        )
    )
    return Repaging(reordered(read), reordered(written), kind, splits_heads and rows is not None)


def repage(draft: Draft, source: Tensor, target: Tensor, how: Repaging, node: Node) -> bool:
    """Within a program that has begun. Says whether block floats allow it.

    Heads are split and joined by strips of rows, and any other copy is shared by all the tiles.
    """
    shape, widest = how.source.shape, max(source.paged.columns, target.paged.columns)
    wide_side = how.source if source.paged.columns == widest else how.target
    among = tuple(abs(stride) >= widest for stride in wide_side.strides) if how.by_strips else ()
    grains: Shape = (
        (*grains_of(shape)[:-2], 1, PAGE)
        if how.kind == "regroup" and math.prod(shape[:-1]) <= PAGE
        else grains_of(shape)
    )
    block, layout = deal(shape, grains, draft.machine.tile_count, run_pages(draft.machine), among)
    counts, index = tuple(map(ceil_div, shape, block)), draft.names.fresh(f"{target.name} pass")
    loop = Cursor(index if math.prod(counts) > 1 else "")
    moves = [(loop.digit(math.prod(counts[at + 1 :]), n), at, block[at]) for at, n in enumerate(counts) if n > 1]
    windows = [moved(window, *moves) for window in how[:2]]
    if not all(
        keeps_blocks(own, window, layout.partition) for own, window in zip((source, target), windows, strict=True)
    ):
        return False
    read, made = (
        draft.tensor(f"{target.name}, {role}", own.dtype, Layout(layout.partition, PAGE))
        for role, own in (("pages read", source), ("pages to write", target))
    )

    def one_pass() -> None:
        draft.finish(draft.start_dma([Paging(source, windows[0], read, network=READS)], [node]))
        draft.compute(one_stage("repage", 1, made.dtype, name=how.kind), [read], [made], made.layout, [node])
        draft.finish(draft.start_dma([Paging(target, windows[1], made, True, WRITES)], [node]))

    if loop.loop:
        with draft.loop(index, int(np.prod(counts)), [node]):
            one_pass()
    else:
        one_pass()
    return True
