"""Estimates of steps: a call by its largest shard, and a transfer as its fabric prices it."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Ints
from tilewright.base.cursors import Shift
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.protocol import BankAccess, Hops, MoveCost
from tilewright.machine.fabrics.queues import Load
from tilewright.machine.paging import Asking, bank_accesses
from tilewright.machine.pricing import Price, copy_price, expected_price, price
from tilewright.mid.ir.layout import Layout, Partition, largest_shard
from tilewright.mid.ir.steps import Chain, Cost, Dma, Move, Paging, Relay, Step, Tensor
from tilewright.mid.ir.traffic import Traffic
from tilewright.ops.catalogue import ROUTINES, priced_arguments
from tilewright.ops.kernel import Kernel, Signature


def move_cost(machine: Machine, traffics: Sequence[Traffic]) -> MoveCost:
    return machine.fabric.move_cost(machine.grid, traffics)


def relay_cost(machine: Machine, relay: Relay) -> MoveCost:
    """The mean over the passes, of which some may have nothing to send."""
    return _relay_cost(machine, Relay("", relay.tiles, relay.legs))


@lru_cache(maxsize=8)  # for `loads_of`, which soon asks again. On a wafer, each relay's patterns take megabytes.
def _relay_cost(machine: Machine, relay: Relay) -> MoveCost:
    """Relays compare by their legs, whose patterns are each made for one grid of tiles."""
    legs = [(leg.pattern, leg.target.largest.bytes) for leg in relay.legs]
    cost = machine.fabric.relay_cost(machine.grid, relay.tiles, legs)
    share = max(float(pattern.senders.is_used.mean()) for pattern, _ in legs)
    return cost if share == 1 else cost._replace(cycles=round(cost.cycles * share), loads=())


def dram_cost(machine: Machine, parts: Sequence[Paging]) -> Cost:
    """The cost with each window where it begins, before any loop has moved it."""
    fabric, banks = _dram_cost(machine, *map(_at_rest, parts))
    return Cost(0, fabric.cycles, banks)


def loads_of(machine: Machine, step: Step) -> tuple[Load, ...]:
    """What a transfer keeps busy, if its fabric says so."""
    match step if machine.fabric.lists_loads else None:
        case Dma(parts):
            return _dram_cost(machine, *map(_at_rest, parts))[0].loads
        case Move(deliveries):
            return move_cost(machine, [delivery.traffic for delivery in deliveries]).loads
        case Relay() as relay:
            return relay_cost(machine, relay).loads
        case Chain() as chain:
            return chain_cost(machine, chain).loads
    return ()


def _at_rest(part: Paging) -> tuple[Asking, Partition]:
    """A window that moves may begin in an image's padding, where it reads less than in any later pass."""
    moved = {axis for _, axis, _ in part.window.moves}
    corner = tuple(max(place, 0) if axis in moved else place for axis, place in enumerate(part.window.corner))
    asking, window = part.asking, replace(part.window, moves=(), slices=(), corner=corner)
    trim = asking.trim and asking.trim.on_average(part.tensor.partition.shape)
    return asking._replace(array=replace(asking.array, name=""), window=window, trim=trim), part.tensor.partition


@lru_cache(maxsize=1 << 12)
def _dram_cost(machine: Machine, *parts: tuple[Asking, Partition]) -> tuple[MoveCost, int]:
    """The cost in the fabric, and the cycles of the busiest bank."""
    dram, accesses = machine.dram, list[BankAccess]()
    assert dram
    for asking, shards in parts:
        accesses += bank_accesses(machine, asking, shards.tiles, shards.origins(), shards.extents(), {})
    busiest = np.max(sum(each.requests.bytes.sum(axis=0) for each in accesses if each.holders is None))
    return machine.fabric.dram_cost(machine.grid, dram, accesses), math.ceil(busiest / dram.bytes_per_cycle)


def chain_cost(machine: Machine, chain: Chain) -> MoveCost:
    """The cycles until the last call may start, which is a step of its own."""
    known = _chain_costs(machine, chain.kernel, *((t.dtype, t.layout) for t in (*chain.reads, chain.incoming)))
    if not known:
        known.append(_chain_cost(machine, chain))
    return known[0]


@lru_cache(maxsize=1 << 8)
def _chain_costs(*alike: Hashable) -> list[MoveCost]:
    """Room for the cost of chains with equal layouts, from which their lanes follow. It keeps none of their columns."""
    return []


def _chain_cost(machine: Machine, chain: Chain) -> MoveCost:
    lengths, sends = tuple(chain.arguments[0].tolist()), chain.position > 0
    call = call_price(machine, chain.kernel, (chain.own, chain.incoming), (chain.outgoing,), chain.own.layout, lengths)
    lanes = np.where(sends, chain.previous, np.arange(len(sends)))
    for _ in range(int(chain.position.max()).bit_length()):
        lanes = lanes[lanes]  # twice as far towards the lane's first shard
    hops = Hops(*chain.ends, lanes[sends], chain.position[sends], chain.incoming.most_bytes, call.cycles, call.launch)
    return machine.fabric.chain_cost(machine.grid, hops)


def heaviest_arguments(kernel: Kernel, arguments: Ints) -> tuple[int, ...]:
    priced = priced_arguments(kernel, arguments)
    if len(priced) > 100 * priced.shape[1]:  # NumPy reduces a tall, narrow table many times faster column by column
        return tuple(int(column.max()) for column in priced.T)
    return tuple(priced.max(axis=0).tolist())


def slowest_call(
    machine: Machine,
    kernel: Kernel,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    domain: Layout,
    arguments: Ints | None,
) -> int:
    """Tiles that have one block fewer than the most are priced apart, as their blocks may be the fuller ones."""
    if arguments is None:
        return int(call_price(machine, kernel, operands, results, domain).cycles)
    groups = [arguments]
    if ROUTINES[kernel.stages[0].routine].counts_blocks:
        fewer = arguments[:, 0].max() - arguments[:, 0]
        groups = [own for own in (arguments[fewer == 0], arguments[fewer == 1]) if len(own)]
    heaviest = (heaviest_arguments(kernel, own) for own in groups)
    return int(max(call_price(machine, kernel, operands, results, domain, most).cycles for most in heaviest))


def shifted_cycles(
    machine: Machine,
    kernel: Kernel,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    domain: Layout,
    shift: Shift,
) -> int:
    """Of the call on the largest shards, on average over the passes."""
    heaviest = priced_arguments(kernel, shift.arguments.max(axis=1))
    cycles = price(machine, kernel, _largest(operands, results, domain), tuple(heaviest.T)).cycles
    return round(float(shift.shares @ cycles))


def _largest(operands: Sequence[Tensor], results: Sequence[Tensor], domain: Layout) -> Signature:
    reads, writes = tuple([tensor.largest for tensor in operands]), tuple([tensor.largest for tensor in results])
    return Signature(reads, writes, largest_shard(domain, results[0].dtype)[0])


def call_price(
    machine: Machine,
    kernel: Kernel,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    domain: Layout,
    arguments: tuple[int, ...] = (),
) -> Price:
    """Of the call on the largest shards."""
    return expected_price(machine, kernel, _largest(operands, results, domain), arguments)


@lru_cache(maxsize=1 << 13)
def reorder_cycles(machine: Machine, traffic: Traffic) -> int:
    return int(copy_price(machine, copy_traits(traffic), traffic.dtype, traffic.most_elements).cycles)


def copy_traits(traffic: Traffic) -> tuple[str, ...]:
    plain = traffic.source == traffic.target and traffic.view.is_identity
    return ("copy",) if plain else traffic.reorder_traits
