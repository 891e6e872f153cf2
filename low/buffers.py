"""The buffers that a plan needs, and the addresses of its tensors once they are placed."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.base.arrays import Ints, distinct_rows
from tilewright.base.contents import Content
from tilewright.low.placement import DoesNotFit, place
from tilewright.low.program import Address, Buffer, HostCopy, Role
from tilewright.machine.description import Machine
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.plan.layout import Partition
from tilewright.mid.plan.liveness import lifetimes
from tilewright.mid.plan.steps import Plan, Tensor
from tilewright.ops.blocks import Block

CODE = "exchange code"


def code_buffer(sizes: Ints, steps: int) -> list[Buffer]:
    tiles = np.flatnonzero(sizes)
    return [Buffer(CODE, "code", tiles, sizes[tiles], 0 * tiles, -1, steps)] if len(tiles) else []


def require_room_for_loads(facts: Facts, machine: Machine) -> None:
    """Refuses at once what cannot fit however it is planned, showing the loads spread as evenly as they go."""
    loads = dict(facts.loaded_bytes())
    if sum(loads.values()) > machine.tensor_bytes * machine.tile_count:
        tiles, buffers = np.arange(machine.tile_count), []
        for value, size in loads.items():
            role: Role = "constant" if value in facts.constants else "input"
            each, extra = divmod(size, len(tiles))
            name = facts.storage_names.get(value, value.name)
            buffers.append(Buffer(name, role, tiles, each + (tiles < extra), 0 * tiles, -1, 0, Content(name, "stored")))
        raise DoesNotFit(machine, place(machine, buffers), ())


def needed_buffers(plan: Plan) -> list[Buffer]:
    constants = [load.tensor for load in plan.loads if load.constant]
    roles: dict[str, Role] = {tensor.name: "output" for tensor in plan.outputs.values()}
    roles |= {load.tensor.name: "constant" if load.constant else "input" for load in plan.loads}
    loaded = [load.tensor for load in plan.loads]
    buffers = []
    for name, life in lifetimes(plan.steps, loaded, [*constants, *plan.outputs.values()]).items():
        tensor, tiles = life.tensor, life.tensor.partition.tiles.ravel()
        order = np.argsort(tiles, kind="stable")
        sizes = np.repeat(tensor.slice_bytes() * tensor.slices, tensor.partition.replicas)
        role = roles.get(name, "temporary")
        buffers.append(Buffer(name, role, tiles[order], sizes[order], 0 * tiles, life.first, life.last, tensor.holds))
    return buffers


def shards_on(partition: Partition, tiles: Ints) -> Ints:
    """The shard that each of these owners holds."""
    shard = np.zeros(partition.tiles.max() + 1, np.int64)
    shard[partition.tiles] = np.arange(len(partition.tiles))[:, None]
    return shard[tiles]


def address(buffers: Mapping[str, Buffer], tensor: Tensor, tiles: Ints) -> Address:
    buffer = buffers[tensor.name]
    strides = []
    if tensor.stack:
        stride = tensor.slice_bytes()[shards_on(tensor.partition, tiles)]
        for loop, count in reversed(tensor.stack):
            strides.append((loop, stride))
            stride = stride * count
    return Address(tensor.name, buffer.addresses[buffer.rows(tiles)], tuple(strides))


def block_kinds(tensor: Tensor) -> tuple[Sequence[Block], Ints]:
    """The distinct shapes of a tensor's shards, and which of them each shard has."""
    extents = tensor.partition.extents()
    examples, kinds = distinct_rows(extents)
    return [tensor.layout.block(tensor.dtype, tuple(shape)) for shape in extents[examples].tolist()], kinds


def host_copy(buffers: Mapping[str, Buffer], name: str, tensor: Tensor) -> HostCopy:
    partition = tensor.partition
    blocks, block = block_kinds(tensor)
    where = address(buffers, tensor, partition.tiles)
    shards = (partition.origins(), tuple(blocks), block, partition.tiles)
    return HostCopy(name, tensor.dtype, partition.shape, *shards, where, tensor.stack)
