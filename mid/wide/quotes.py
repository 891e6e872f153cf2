"""Rough prices of a wide fusion. They say which blocks to try, and whether it is worth planning at all."""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.emit.paging import CROWDED
from tilewright.mid.ir import grids
from tilewright.mid.wide.axes import Uncuttable
from tilewright.mid.wide.cutting import Blocks, Cut, inner_cut, inner_extent, row_axes, rows_cut
from tilewright.mid.wide.regions import HEAVY, Region

MOST_PASSES = 256  # of one loop
STEPS_IN_A_PASS = 4  # for each heavy op: about so many calls and moves, each with a latency
TOTALS = 2  # copies of an accumulator in a pass: the old one, and the new one


class Quoted(NamedTuple):
    """`cycles` are those that the loops add to the ops' own work, and `footprint` the bytes of one pass."""

    blocks: Blocks
    cycles: float
    footprint: float


def bytes_of(value: Value) -> float:
    return value.type.elements * value.dtype.format.packed_bits / 8


def largest_inner(region: Region) -> float:
    return max(map(bytes_of, region.inner), default=0)


def crowds(machine: Machine, size: float, loaded: float) -> bool:
    """Whether so many bytes are a large share of the SRAM that a model has to work in."""
    return size * CROWDED > free_bytes(machine, loaded)


def free_bytes(machine: Machine, loaded: float) -> float:
    return machine.tile_count * machine.tensor_bytes - (0 if machine.dram else loaded)


def saving(machine: Machine, region: Region, loaded: float, largest_end: float) -> float:
    """The most that it could gain: programs that need not start, and a large value's way to DRAM and back.

    A value as large as that at one of its ends goes there anyway.
    """
    runtime, size = machine.dispatcher, largest_inner(region)
    programs = sum(node.family in HEAVY or node is region.head for node in region.members)
    starts = (programs - 1) * (runtime.gap_cycles + runtime.spread_cycles + runtime.start_cycles) if runtime else 0
    return starts + (2 * _moving(machine, max(size - largest_end, 0)) if crowds(machine, size, loaded) else 0)


def quoted(machine: Machine, region: Region, constants: Container[Value]) -> list[Quoted]:
    """Of all the blocks that it can have, the cheapest first. With no runtime, one pass would be no fusion."""
    extents = {region.outputs[0].shape[axis] for axis in row_axes(region)}
    rows = dict(_cuts(rows_cut, region, {n for extent in extents for n in grids.divisors(extent)}))
    inner: dict[int, Cut | None] = {1: None}
    with suppress(Uncuttable):
        inner = dict(_cuts(inner_cut, region, set(grids.divisors(inner_extent(region)))))
    every = (
        _quote(machine, region, constants, *pair) for pair in ((a, b) for a in rows.values() for b in inner.values())
    )
    return sorted((own for own in every if machine.dispatcher or own.blocks != (1, 1)), key=lambda own: own.cycles)


def _cuts(cutter: Callable[[Region, int], Cut], region: Region, counts: set[int]) -> Iterator[tuple[int, Cut | None]]:
    yield 1, None
    for passes in sorted(n for n in counts if 1 < n <= MOST_PASSES):
        with suppress(Uncuttable):
            yield passes, cutter(region, passes)


def _quote(
    machine: Machine, region: Region, constants: Container[Value], rows: Cut | None, inner: Cut | None
) -> Quoted:
    cuts = [cut for cut in (rows, inner) if cut]
    passes, shares = math.prod(cut.count for cut in cuts), [_shares(cut, machine) for cut in cuts]

    def block(value: Value) -> float:
        return bytes_of(value) * math.prod(own.get(value, 1) for own in shares)

    weights, others = ([v for v in region.inputs if (v in constants) == own] for own in (True, False))
    total = TOTALS * sum(4 / v.dtype.size * block(v) for v in region.outputs) if inner and inner.joined else 0
    made = [block(node.result) for node in region.members if node.family in HEAVY and node.result in region.inner]
    working = max([sum(made), *map(block, region.inner)]) + sum(map(block, (*others, *region.outputs))) + total
    again = sum(passes * block(value) - bytes_of(value) for value in weights)
    around = passes * total + sum(passes * block(value) - bytes_of(value) for value in (*others, *region.inner))
    steps = passes * STEPS_IN_A_PASS * sum(node.family in HEAVY for node in region.members)
    cycles = _moving(machine, again) + _between_tiles(machine, around) + steps * rough.latency(machine)
    blocks = Blocks(rows.count if rows else 1, inner.count if inner else 1)
    return Quoted(blocks, cycles, working + (0 if machine.dram else sum(map(block, weights))))


def _shares(cut: Cut, machine: Machine) -> dict[Value, float]:
    """Of each value that it cuts, one block's share. A tile that works in pages works on all of one."""
    alongs = {
        v: a for node, needs in cut.needs.items() for v, a in zip(node.operands, needs.operands, strict=True) if a
    }
    shares = {}
    for value, along in {**alongs, **cut.blocks}.items():
        grain = machine.dram.page[0] if machine.dram and along.axis >= len(value.shape) - 2 else 1
        shares[value] = min(-(-along.length // grain) * grain / value.shape[along.axis], 1)
    return shares


def _between_tiles(machine: Machine, size: float) -> float:
    """A product's operand goes to a whole line of tiles."""
    return size / math.sqrt(machine.tile_count) / machine.fabric.bytes_per_cycle


def _moving(machine: Machine, size: float) -> float:
    """To or from where a large value lies."""
    return float(rough.banks(machine, size)) if machine.dram else _between_tiles(machine, size)
