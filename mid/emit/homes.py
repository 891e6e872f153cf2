"""Where the host puts an input or a constant, and where a value lies when nothing asks for more."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import F32, DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.machine.dram import Banking
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.paging import choose_memory, new_array
from tilewright.mid.emit.strides import keeps_blocks, window_on
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import SHORTEST_RUN, Layout, even, first_replica, largest_shard, spread
from tilewright.mid.ir.shards import shards_of
from tilewright.mid.ir.steps import Load
from tilewright.mid.ir.view import compose
from tilewright.mid.sites.site import Site
from tilewright.ops.views import Reshape, ShapeOps, swapped

COLUMN_GRAIN = 4  # elements: a word of the narrowest type, so that a cast keeps the cuts aligned


def row_grains(rank: int, column_grain: int = COLUMN_GRAIN, row_grain: int = 1) -> Shape:
    return ((1,) * rank + (row_grain, column_grain))[2:]


def block_grains(shape: Shape, dtype: DType) -> Shape:
    """A shard of a block float is whole blocks."""
    return row_grains(len(shape), dtype.format.block or COLUMN_GRAIN)


def page_grains(machine: Machine, shape: Shape, dtype: DType) -> Shape:
    """Shards that may meet DRAM are whole pages, and those of block floats whole blocks."""
    rows, columns = machine.dram.page if machine.dram else (1, COLUMN_GRAIN)
    return row_grains(len(shape), math.lcm(columns, COLUMN_GRAIN, dtype.format.block or 1), rows)


def default_layout(shape: Shape, machine: Machine, dtype: DType = F32) -> Layout:
    return even_layout(shape, page_grains(machine, shape, dtype), machine)


def even_layout(shape: Shape, grains: Shape, machine: Machine) -> Layout:
    parts = grids.read(grids.even_grids(shape, grains, machine.tile_count)[0])
    return Layout(even(shape, parts[: len(shape)], grains))


@lru_cache(maxsize=1 << 12)
def stored_once(layout: Layout, dtype: DType) -> Layout:
    """Each shard shared out among the tiles that would hold a copy of it."""
    return Layout(spread(layout.partition, layout.panel or SHORTEST_RUN // dtype.size), layout.panel)


class Home(NamedTuple):
    """The value is `ops` of what is loaded."""

    load: Load
    ops: ShapeOps


def choose_home(
    site: Site, machine: Machine, chooser: Chooser, value: Value, ops: ShapeOps, wanted: Layout, rearranges: bool
) -> Home:
    """For a value that is first wanted as `ops` of it in `wanted`. Unless it `rearranges`, the host only reshapes."""
    if banking := choose_memory(site, machine, chooser, value):
        return home_in_array(site, value, banking, may_tie=chooser.kernels == "custom")
    (stored, back), (view, remaining) = _as_packed(site, value), compose(value.shape, ops)
    is_direct = not remaining and (view.is_reshape or (rearranges and view.is_one_to_one))
    if stored.tensor.dtype.format.block:
        window = window_on(stored.tensor, ops)
        is_direct = (
            is_direct
            and not stored.ops
            and window is not None
            and keeps_blocks(stored.tensor, window, wanted.partition)
        )
    if not is_direct:
        home = default_layout(stored.tensor.partition.shape, machine, stored.tensor.dtype)
    else:
        home = _choose_storage(site, machine, chooser, stored, wanted)
        if not view.is_reshape and (inverse := view.inverse(view.shape)):
            stored, back = replace(stored, ops=ops), inverse.as_ops
    return Home(replace(stored, tensor=replace(stored.tensor, layout=home, banking="")), back)


def home_in_array(site: Site, value: Value, banking: Banking, sharded: bool = False, may_tie: bool = True) -> Home:
    load, back = _as_packed(site, value)
    convolutions = (node for node in site[value].readers if isinstance(node, Node) and node.family == "window")
    if not load.ops and any(value in node.operands[1:] for node in convolutions):
        # Each filter is one row, as its window's few columns would leave most of a page empty.
        rows = new_array("", value.dtype, (value.shape[0], math.prod(value.shape[1:]))).layout
        load = replace(load, tensor=replace(load.tensor, layout=rows))
    elif banking != "sram" and may_tie and site[value].tied_rows:  # it is read by rows and by columns
        banking = "skewed"
    elif banking != "sram" and sharded and not load.ops:
        banking = "sharded"
    return Home(replace(load, tensor=replace(load.tensor, banking=banking)), back)


def _as_packed(site: Site, value: Value) -> Home:
    """In DRAM. Block floats are stored along the axis of their blocks, or else as plain floats."""
    name, rank, dtype = site.storage_name(value), len(value.shape), value.dtype
    loops = tuple((Cursor(index.name), site[index].passes) for index in site[value].loops or ())
    axis = site[value].blocked_axis
    flip: ShapeOps = (swapped(rank),) if axis == -2 else ()
    shape = (*value.shape[:-2], *value.shape[:-3:-1]) if flip else value.shape
    tensor = new_array(name, dtype if axis in (-1, -2) else dtype.plain, shape, loops, Content(name, "stored"))
    return Home(
        Load(value, tensor, "constant" if site[value].is_constant else "input", flip), flip or (Reshape(value.shape),)
    )


def _choose_storage(site: Site, machine: Machine, chooser: Chooser, load: Load, wanted: Layout) -> Layout:
    constant, shared = load.role == "constant", wanted.partition.replicas > 1
    options = ["resident", "once", "single"] if constant else ["once", "single"]

    def quote() -> Quote:
        size, shards = largest_shard(wanted, load.tensor.dtype)[1], shards_of(wanted.partition, machine.grid[0])
        kept, ways = size * load.tensor.slices * constant, rough.sharing(machine, shards, size)
        once, single = (
            Quote(cycles, kept / n, size * (1 + (not constant) / n))
            for cycles, n in zip(ways, (shards.copies, 1), strict=True)
        )
        quotes = [Quote(0, kept)] * constant + [once, single]
        return Quote.of_each(*quotes, kinds=np.arange(len(quotes)), doubt=0.3 if machine.topology else 0)

    storage = chooser.decide(
        f"{load.tensor.name}.storage",
        options if shared else options[:1],
        rejected={} if constant else {"resident": "an input arrives once, and is not replicated by the host"},
        fault=lambda text: None if text in options else "there is no such way to store it",
        quote=quote if shared else None,
        passes=site.passes,
    )
    if storage == "resident" or not shared:
        return wanted
    if storage == "once":
        return stored_once(wanted, load.tensor.dtype)
    return Layout(first_replica(wanted.partition), wanted.panel)
