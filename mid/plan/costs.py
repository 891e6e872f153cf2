"""Estimates of steps, from the largest shard and the busiest port or link.

They leave out what only the simulator can see: conflicts between transfers, and tiles that run ahead.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import WORD
from tilewright.machine.description import Exchange, Machine, Mesh
from tilewright.machine.fabrics import routes
from tilewright.machine.pricing import Price, copy_price, expected_price, price
from tilewright.mid.plan.layout import Layout
from tilewright.mid.plan.steps import Chain, Relay, Tensor
from tilewright.mid.plan.traffic import Traffic
from tilewright.ops.blocks import Block
from tilewright.ops.catalogue import priced_arguments
from tilewright.ops.kernel import Kernel, Signature, one_stage


class MoveCost(NamedTuple):
    cycles: int
    code_bytes: int = 0
    switched: bool = False


class _MeshLoad(NamedTuple):
    cycles: int
    latency: int
    colours: int


def move_cost(machine: Machine, traffics: Sequence[Traffic]) -> MoveCost:
    fabric = machine.fabric
    if isinstance(fabric, Exchange):
        cycles, messages = map(sum, zip(*(_exchange_load(fabric, traffic) for traffic in traffics), strict=True))
        return MoveCost(
            fabric.sync_cycles + math.ceil(cycles / fabric.efficiency), messages * fabric.message_code_bytes
        )
    loads = [_mesh_load(fabric, machine.grid[0], traffic, False) for traffic in traffics]
    if switched := sum(load.colours for load in loads) > fabric.free_colours:
        loads = [_mesh_load(fabric, machine.grid[0], traffic, True) for traffic in traffics]
    return MoveCost(sum(load.cycles for load in loads) + max(load.latency for load in loads), switched=switched)


@lru_cache(maxsize=1 << 15)
def _exchange_load(fabric: Exchange, traffic: Traffic) -> tuple[int, int]:
    return max(traffic.port_load(WORD / fabric.bytes_per_cycle, fabric.message_cycles)), sum(traffic.port_load(0, 1))


@lru_cache(maxsize=1 << 13)
def _mesh_load(fabric: Mesh, width: int, traffic: Traffic, switched: bool) -> _MeshLoad:
    sources, targets, words = traffic.flows()
    senders, receivers = traffic.source.partition.tiles[sources, 0], traffic.target.partition.tiles
    boxes = routes.bounding_boxes(receivers, width).take(targets)
    cycles = np.ceil(words * WORD / fabric.bytes_per_cycle).astype(np.int64) + fabric.reroute_cycles * switched
    ports = max(int(np.bincount(ends, cycles).max()) for ends in (sources, targets))
    latency = fabric.end_latency + fabric.hop_cycles * int(routes.distances(senders, boxes, width).max())
    colours = 1 if switched else int(routes.static_colours(senders, targets, receivers, width).max()) + 1
    return _MeshLoad(max(ports, routes.busiest_link(senders, boxes, cycles, width)), latency, colours)


@lru_cache(maxsize=1 << 13)
def reorder_cycles(machine: Machine, traffic: Traffic) -> int:
    return int(copy_price(machine, copy_traits(traffic), traffic.dtype, traffic.most_elements).cycles)


def copy_traits(traffic: Traffic) -> tuple[str, ...]:
    plain = traffic.source == traffic.target and traffic.view.is_identity
    return ("copy",) if plain else traffic.reorder_traits


def rough_move(machine: Machine, size: Ints | int, tiles: Ints) -> Array:
    """For ranking many grids at once: bringing `size` bytes to each of so many tiles, from anywhere."""
    fabric = machine.fabric
    if isinstance(fabric, Exchange):
        return np.where(size > 0, fabric.sync_cycles + size / fabric.bytes_per_cycle / fabric.efficiency, 0)
    return np.where(size > 0, np.sqrt(tiles) + size / fabric.bytes_per_cycle, 0)


def rough_sum(machine: Machine, partial: Block, count: Ints, tiles: Ints) -> Array:
    """Likewise: adding up `count` partial results, shared out among the tiles that made them."""
    share = Block(partial.dtype, (-(-partial.elements // count),))
    combine = one_stage("combine", 1, partial.dtype, method="sum", divisor=1, streamed=False)

    def stage_of(fan_in: Ints) -> Array:
        stack = Block(partial.dtype, (fan_in, *share.shape))
        add = price(machine, combine, Signature((stack,), (share,), share)).cycles
        return np.asarray(add + rough_move(machine, stack.elements * partial.dtype.size, tiles))

    # Two stages of the square root pay where a partial has fewer elements than there are partials.
    in_two = 2 * stage_of(np.ceil(np.sqrt(count)).astype(np.int64))
    return np.where(
        count > 1, np.where(partial.elements < count, np.minimum(in_two, stage_of(count)), stage_of(count)), 0
    )


def heaviest_arguments(kernel: Kernel, arguments: Ints) -> tuple[int, ...]:
    return tuple(priced_arguments(kernel, arguments).max(axis=0).tolist())


def call_price(
    machine: Machine,
    kernel: Kernel,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    domain: Layout,
    arguments: tuple[int, ...] = (),
) -> Price:
    """Of the call on the largest shards."""
    reads, writes = (tuple(tensor.largest for tensor in tensors) for tensors in (operands, results))
    return expected_price(machine, kernel, Signature(reads, writes, domain.largest(results[0].dtype)), arguments)


def relay_cost(machine: Machine, relay: Relay) -> MoveCost:
    fabric = machine.fabric
    cycles = [math.ceil(leg.target.largest.bytes / fabric.bytes_per_cycle) for leg in relay.legs]
    if isinstance(fabric, Exchange):
        return MoveCost(
            fabric.sync_cycles + math.ceil(sum(cycles) / fabric.efficiency), relay.messages * fabric.message_code_bytes
        )
    width, tiles, hops = machine.grid[0], relay.tiles.ravel(), 0
    for pattern, *_ in relay.legs:
        for senders, receivers in pattern.groups(len(pattern.senders.first) // 2):
            hops = max(
                hops, routes.distances(tiles[senders], routes.bounding_boxes(tiles[receivers], width), width).max()
            )
    switched = sum(leg.pattern.colours(relay.tiles, width).max() + 1 for leg in relay.legs) > fabric.free_colours
    busy = sum(cycles) + switched * fabric.reroute_cycles * len(cycles)
    return MoveCost(int(busy + fabric.end_latency + fabric.hop_cycles * hops), switched=bool(switched))


def chain_cost(machine: Machine, chain: Chain) -> MoveCost:
    """Up to the start of the last call, which is a step of its own."""
    hops, fabric = int(chain.position.max()), machine.fabric
    lengths = tuple(chain.arguments[0].tolist())
    call = call_price(machine, chain.kernel, (chain.own, chain.incoming), (chain.outgoing,), chain.own.layout, lengths)
    on_the_wire = math.ceil(chain.incoming.most_bytes / fabric.bytes_per_cycle)
    if isinstance(fabric, Exchange):
        hop = fabric.sync_cycles + math.ceil(on_the_wire / fabric.efficiency) + call.cycles
        return MoveCost(hops * hop, 2 * fabric.message_code_bytes)
    width, tiles, senders = machine.grid[0], chain.own.partition.tiles, np.flatnonzero(chain.position)
    boxes = routes.bounding_boxes(tiles[chain.previous[senders]], width)
    sharing = routes.busiest_link(tiles[senders, 0], boxes, np.ones_like(senders), width)
    distance = routes.distances(tiles[senders, 0], boxes, width).mean()
    switched = bool(chain.colours(width).max() >= fabric.free_colours)
    latency = hops * (
        fabric.end_latency + fabric.hop_cycles * distance + call.launch + fabric.reroute_cycles * switched
    )
    return MoveCost(math.ceil(latency) + max(0, on_the_wire * sharing - call.cycles), switched=switched)
