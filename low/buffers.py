"""The buffers that a plan needs, and the addresses of its tensors once they are placed."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tilewright.base.arrays import Ints, distinct_rows
from tilewright.base.contents import Content
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.low.placement import DoesNotFit, live_bytes, place
from tilewright.low.program import Address, Buffer, HostCopy, Role, picked
from tilewright.machine.description import Machine
from tilewright.mid.ir.layout import Layout, Partition
from tilewright.mid.ir.liveness import lifetimes
from tilewright.mid.ir.steps import Plan, Tensor
from tilewright.mid.sites.facts import Facts
from tilewright.ops.blocks import Block
from tilewright.ops.views import ShapeOps

CODE = "exchange code"
UNPLACED = np.zeros(0, np.int64)


def code_buffer(sizes: Ints, steps: int) -> list[Buffer]:
    tiles = np.flatnonzero(sizes)
    return [Buffer(CODE, "code", tiles, sizes[tiles], UNPLACED, -1, steps)] if len(tiles) else []


def require_room_for_loads(facts: Facts, machine: Machine) -> None:
    """Refuses at once what cannot fit however it is planned, showing the loads spread as evenly as they go."""
    loads = dict(facts.loaded_bytes())
    if sum(loads.values()) > machine.tensor_bytes * machine.tile_count + machine.dram_bytes:
        if machine.dram:
            raise _too_large(machine, sum(loads.values()), machine.dram_bytes, "")
        tiles, buffers = np.arange(machine.tile_count), []
        for value, size in loads.items():
            role: Role = "constant" if value in facts.constants else "state" if value in facts.graph.state else "input"
            each, extra = divmod(size, len(tiles))
            name = facts.storage_names.get(value, value.name)
            buffers.append(Buffer(name, role, tiles, each + (tiles < extra), UNPLACED, -1, 0, Content(name, "stored")))
        raise DoesNotFit(machine, place(machine, buffers), ())


class Shards:
    """Holds the tables of a layout in one type, which all such tensors of a program share."""

    def __init__(self, layout: Layout, dtype: DType) -> None:
        self.partition = partition = layout.partition
        self._layout, self._dtype = layout, dtype
        self.owners = partition.tiles.ravel()
        self.sizes: Ints = layout.geometry(dtype).bytes(dtype)  # by shard
        order = np.argsort(self.owners, kind="stable")
        self.ascending = self.owners[order]
        self.ascending_sizes = self.sizes[order // partition.replicas]

    @cached_property
    def origins(self) -> Ints:
        return self.partition.origins()

    @cached_property
    def kinds(self) -> tuple[tuple[Block, ...], Ints]:
        """Gives the distinct shapes of the shards, and which of them each shard has."""
        extents = self.partition.extents()
        examples, kinds = distinct_rows(extents)
        return tuple(self._layout.block(self._dtype, tuple(shape)) for shape in extents[examples].tolist()), kinds


ShardsOf: TypeAlias = Callable[[Tensor], Shards]


def needed_buffers(plan: Plan, shards_of: ShardsOf) -> list[Buffer]:
    kept = [load.tensor for load in plan.loads if load.role != "input"]
    roles: dict[str, Role] = {tensor.name: "output" for tensor in plan.outputs.values()}
    roles |= {load.tensor.name: load.role for load in plan.loads}
    loaded = [load.tensor for load in plan.loads]
    buffers, arrays, everywhere = [], [], np.arange(plan.machine.tile_count)
    for name, life in lifetimes(plan.steps, loaded, [*kept, *plan.outputs.values()]).items():
        tensor, role = life.tensor, roles.get(name, "temporary")
        if tensor.banking == "sram":
            sizes = tensor.bytes_by_tile(plan.machine)
            buffers.append(Buffer(name, role, everywhere, sizes, UNPLACED, life.first, life.last, tensor.holds))
            continue
        if tensor.banking:
            arrays.append(life)
            continue
        shards = shards_of(tensor)
        tiles, sizes = shards.ascending, shards.ascending_sizes
        sizes = sizes * tensor.slices if tensor.stack else sizes
        buffers.append(Buffer(name, role, tiles, sizes, UNPLACED, life.first, life.last, tensor.holds))
    if dram := plan.machine.dram:
        lives = [(life.first, life.last, life.tensor.paged.bytes_in_a_bank(dram)) for life in arrays]
        if (most := live_bytes(lives, max((last for _, last, _ in lives), default=0) + 1).max()) > dram.bank_bytes:
            raise _too_large(plan.machine, most, dram.bank_bytes, " in each bank")
    return buffers


class DramTooSmall(Error):
    """The arrays of a plan do not fit the banks."""


def _too_large(machine: Machine, needed: int, room: int, where: str) -> Error:
    message = f"the plan does not fit: it needs {needed:,} bytes of DRAM{where}, and {machine.name} has {room:,}"
    each, more = " on each chip" * (machine.chip_count > 1), ", or more chips" * bool(machine.chips)
    return DramTooSmall(message + each, help=f"use smaller dimensions or narrower types{more}")


def shards_on(partition: Partition, tiles: Ints) -> Ints:
    """Gives the shard that each of these owners holds."""
    shard = np.zeros(partition.tiles.max() + 1, np.int64)
    shard[partition.tiles] = np.arange(len(partition.tiles))[:, None]
    return shard[tiles]


def address(buffers: Mapping[str, Buffer], tensor: Tensor, tiles: Ints) -> Address:
    buffer = buffers[tensor.name]
    strides = []
    if tensor.stack:
        stride = tensor.slice_bytes()[shards_on(tensor.partition, tiles)]
        for cursor, count in reversed(tensor.stack):
            strides.append((cursor, stride))
            stride = stride * count
    return Address(tensor.name, picked(buffer.addresses, buffer.rows(tiles)), tuple(strides))


def host_copy(buffers: Mapping[str, Buffer], name: str, tensor: Tensor, shards: Shards, ops: ShapeOps = ()) -> HostCopy:
    if tensor.banking:
        none, shape = np.zeros((0, 1), np.int64), tensor.partition.shape
        return HostCopy(
            name, tensor.dtype, shape, none, (), none, none, Address("", none), tensor.stack, ops, tensor.paged
        )
    shape, tiles = shards.partition.shape, shards.partition.tiles
    where = address(buffers, tensor, tiles)
    return HostCopy(name, tensor.dtype, shape, shards.origins, *shards.kinds, tiles, where, tensor.stack, ops)
