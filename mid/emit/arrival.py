"""Quotes for bringing a value into many layouts from where it is now, and for storing one."""

from typing import Any

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.sharing import once_per_table
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.homes import default_layout
from tilewright.mid.ir.shards import Shards
from tilewright.mid.ir.view import compose, identity
from tilewright.ops.views import ShapeOps, shape_after


def arrival(draft: Draft, value: Value, ops: ShapeOps, target: Shards, panel: int = 0) -> Quote:
    """Of what `fetch` would do. A param is stored in whichever way the tariff favours."""
    holder, own, leading = draft.holder(value)
    if holder is not draft:
        once = arrival(holder, own, leading + ops, target, panel)
        return Quote(once.cycles * holder.passes / max(draft.passes, 1), once.permanent, once.working)
    machine, site, (base, leading) = draft.machine, draft.site, draft.site.resolve(value)
    size, placed = _shard_bytes(target, value.dtype, panel), draft.placed.get(base)
    if draft.is_paged(base):
        return Quote(
            rough.paging(machine, target.sizes, target.count, target.copies, value.dtype), 0, size * draft.buffers
        )
    if placed:
        layout, dtype, ops = placed.tensor.layout, placed.tensor.dtype, placed.ops + leading + ops
    else:
        layout, dtype, ops = default_layout(base.shape, machine), value.dtype, leading + ops
    view, remaining = compose(layout.partition.shape, ops)
    if not placed and view.is_reshape and not remaining:
        return _loaded(draft, base, target, value.dtype, panel)
    if remaining:
        layout = default_layout(shape := shape_after(view.shape, remaining), machine)
        view = identity(shape)
    moved = rough.move(machine, rough.seen_through(layout, view, machine.grid[0]), target, dtype.plain, panel)
    return moved if placed or not site[base].is_constant else moved + Quote(0, size * target.count / machine.tile_count)


@once_per_table
def _shard_bytes(target: Shards, dtype: DType, panel: int) -> Any:
    return rough.bytes_of(target.block(dtype, panel))


@once_per_table
def _sharing(machine: Machine, target: Shards, dtype: DType, panel: int) -> tuple[Any, Any]:
    return rough.sharing(machine, target, _shard_bytes(target, dtype, panel))


def _loaded(draft: Draft, value: Value, target: Shards, dtype: DType, panel: int) -> Quote:
    size, ways = _shard_bytes(target, dtype, panel), _sharing(draft.machine, target, dtype, panel)
    is_shared, share, slices = target.copies > 1, size / target.copies, draft.site.slices(value)
    cycles = (ways[0] if draft.site[value].is_constant else np.minimum(*ways)) * is_shared
    if not draft.site[value].is_constant:
        return Quote(cycles, 0, size + share * is_shared)
    once = Quote(cycles, share * slices, size * is_shared)
    resident = Quote(reading_again(draft, value, size * is_shared), size * slices)
    if storage := draft.chooser.expected(f"{draft.site.storage_name(value)}.storage"):
        return resident if storage == "resident" else once
    return draft.tariff.cheaper(resident, once)


def reading_again(draft: Draft, value: Value, size: Any) -> Any:
    """Any later site gets a resident shard from its first copy alone. `size` is 0 where there is no other."""
    if not any(isinstance(reader, str) for reader in draft.site[value].readers):
        return 0
    return rough.from_nearby(draft.machine, size) * (size > 0)


def together(draft: Draft, *arrivals: Quote) -> Quote:
    """Operands leave in one move, and so wait for the fabric once."""
    moving = sum(np.greater(each.cycles, 0) * 1 for each in arrivals)
    return sum(arrivals, Quote(-np.maximum(moving - 1, 0) * rough.latency(draft.machine)))


def spilling(draft: Draft, value: Value) -> float:
    """The cycles to write all of a value to DRAM, or to read it."""
    partition = default_layout(value.shape, draft.machine, value.dtype).partition
    sizes = tuple(cuts.largest for cuts in partition.cuts)
    return float(rough.paging(draft.machine, sizes, len(partition.tiles), 1, value.dtype))
