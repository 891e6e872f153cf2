"""The ways to run a collective: who sends what to whom, and what that takes of the links."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Shape, ceil_div, round_up
from tilewright.base.dtypes import WORD, DType
from tilewright.machine.chips import Carriage, Chips, Pair, Sending
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.protocol import Shuffle
from tilewright.machine.gateways import gateway_cycles
from tilewright.mid.cost import rough
from tilewright.mid.ir.steps import Cost, Crossing

DIRECT, GATHERED = "direct", "gathered"


def grains_of(machine: Machine, dtype: DType) -> tuple[int, int]:
    """The rows and columns that go together."""
    return (
        machine.dram.page
        if machine.dram and machine.links_carry_pages
        else (1, dtype.format.block or WORD // dtype.size)
    )


def carried_bytes(machine: Machine, dtype: DType, shape: Shape) -> int:
    """In whole pages, where the links carry those."""
    height, width = grains_of(machine, dtype)
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    return int(round_up(rows, height) * ceil_div(columns, width) * dtype.row_bytes(width))


def even_axis(shape: Shape, chips: int) -> int | None:
    """Along which an all-reduce deals its sums out: the last that it can."""
    return next((axis for axis in reversed(range(len(shape))) if not shape[axis] % chips), None)


def algorithms(chips: Chips, op: str, shape: Shape) -> list[str]:
    """For an operand of this shape."""
    routes = ["ring", "line"] if chips.is_ring else ["line"]
    if op == "all_reduce":
        return [GATHERED] if even_axis(shape, chips.count) is None else [*routes, DIRECT, GATHERED]
    return [*routes, DIRECT] if op == "reduce_scatter" else routes


def usual_algorithm(chips: Chips, options: list[str], size: int) -> str:
    """Of the stock kernels, for an operand of so many bytes."""
    return DIRECT if DIRECT in options and chips.is_ring and size <= chips.direct_bytes else options[0]


def first_sending(op: str, algorithm: str) -> Sending:
    if op == "all_gather" or algorithm == GATHERED:
        return "all_gather"
    return "all_to_all" if op == "all_to_all" or algorithm == DIRECT else "reduce_scatter"


def everyone(chips: Chips, kind: Sending, size: int, algorithm: str) -> Carriage:
    """Each chip sends so many bytes to each, and keeps as many."""
    pairs = tuple((sender, receiver) for sender, receiver in product(range(chips.count), repeat=2))
    return Carriage(kind, pairs, size, chips.is_ring and algorithm != "line")


class Hop(NamedTuple):
    """In one round, each sender passes on its sum so far for the chip that lies this `distance` ahead or behind."""

    distance: int
    pairs: tuple[Pair, ...]


def relay_rounds(chips: Chips, algorithm: str) -> list[list[Hop]]:
    """Sums travel towards their chip from both sides, those with the longest way first."""
    count, is_ring = chips.count, algorithm == "ring" or chips.count == 2  # where both sides are the same chip
    reaches = {1: count // 2, -1: (count - 1) // 2} if is_ring else {1: count - 1, -1: count - 1}

    def hop(way: int, steps: int) -> Hop:
        senders = (chip for chip in range(count) if is_ring or 0 <= chip + way * steps < count)
        return Hop(way * steps, tuple((chip, (chip + way) % count) for chip in senders))

    return [[hop(way, steps) for way, reach in reaches.items() if steps <= reach] for steps in range(reaches[1], 0, -1)]


def relayed(chips: Chips, size: int, algorithm: str) -> Carriage:
    rounds = relay_rounds(chips, algorithm)
    pairs = tuple(pair for hops in rounds for hop in hops for pair in hop.pairs)
    return Carriage("reduce_scatter", pairs, size, algorithm == "ring", len(rounds))


def passed_on(chips: Chips, size: int) -> Carriage:
    """One hop of a ring's relay, which is charged an equal share of it."""
    return relayed(chips, size, "ring")._replace(rounds=chips.count - 1)


def streaming_cycles(machine: Machine, size: float) -> float:
    """Of so many bytes between the tiles and where tensors lie: the banks, or else other tiles."""
    if machine.links_carry_pages:
        return float(rough.banks(machine, size))
    return size / machine.tile_count / machine.fabric.bytes_per_cycle


def link_cost(machine: Machine, crossings: Sequence[Crossing], carriage: Carriage) -> Cost:
    chips = machine.chips
    assert chips
    if machine.links_carry_pages:
        arrays = (end for each in crossings for end in each[:2] if end.banking not in ("", "sram"))
        size = sum(carried_bytes(machine, end.dtype, end.partition.shape) for end in arrays)
        return Cost(fabric=chips.cycles(carriage), dram=math.ceil(rough.banks(machine, size)))
    sizes = np.zeros((2, machine.tile_count), np.int64)
    for each in crossings:
        for own, end in zip(sizes, each[:2], strict=False):
            own[end.partition.tiles[:, 0]] += end.slice_bytes()
    ways = [gateway_cycles(machine, own) for own in sizes]
    # On a mesh the data goes along the rows and back, and the gateways' signals up their column and down.
    hops = [*machine.grid] * 2 if crossings else machine.grid[1:] * 2
    signals = [machine.fabric.rough_cycles(Shuffle(WORD, WORD, WORD, WORD, hops=count)) for count in hops]
    join = sum if machine.topology else max
    return Cost(fabric=max(chips.busy_cycles(carriage), join(ways)) + chips.latency(carriage) + round(join(signals)))


def rough_cycles(machine: Machine, op: str, dtype: DType, shape: Shape, part: Shape, algorithm: str) -> float:
    """Of a collective on an operand of this `shape`, whose chips exchange each `part`. Without its launch."""
    chips, size, near = machine.chips, carried_bytes(machine, dtype, part), rough.latency(machine)
    assert chips
    if op == "own_part":
        return near + 2 * streaming_cycles(machine, size)

    def carriages() -> Iterator[Carriage]:
        if algorithm == GATHERED:
            yield everyone(chips, "all_gather", carried_bytes(machine, dtype, shape), algorithm)
            return
        if (first := first_sending(op, algorithm)) == "all_to_all":
            yield everyone(chips, "all_to_all", size, algorithm)
        elif first == "reduce_scatter":
            yield relayed(chips, size, algorithm)
        if op in ("all_gather", "all_reduce"):
            yield everyone(chips, "all_gather", size, algorithm)

    return sum(chips.cycles(Carriage(own.kind)) + own.rounds * (chips.cycles(own) + near) for own in carriages())
