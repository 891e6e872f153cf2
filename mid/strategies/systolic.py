"""What the algorithms on a fixed grid of tiles share: equal blocks, padded with zeros, that are worked on in place."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import structs

from tilewright.base.arrays import Array, Ints, Shape, ceil_div, round_up
from tilewright.base.dtypes import F32, DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.patterns import Turns
from tilewright.machine.fabrics.routed import RoutedFabric
from tilewright.machine.pricing import price
from tilewright.mid.cost import costs
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, arranged, split
from tilewright.mid.ir.steps import Compute, Cost, Leg, Probe, Relay, Tensor
from tilewright.ops.kernel import Kernel, Signature
from tilewright.ops.views import Reshape, ShapeOps


def _room(machine: Machine) -> Shape:
    side = math.isqrt(machine.tile_count)
    return machine.grid[::-1] if machine.topology else (side, machine.tile_count // side)


def largest_rectangle(machine: Machine, most: Shape, square: bool = False) -> Shape:
    """With at `most` so many rows and columns of tiles."""
    largest = tuple(map(min, _room(machine), most))
    return (min(largest),) * 2 if square else largest


@lru_cache(maxsize=1 << 6)
def rectangles(machine: Machine, most: Shape, square: bool = False) -> Ints:
    """`[grid, axis]`: the largest, and then each at which a part of `most` units gets smaller."""
    largest = largest_rectangle(machine, most, square)
    if square:
        return np.repeat(np.arange(largest[0], 0, -1)[:, None], 2, axis=1)
    table = np.stack(np.meshgrid(*map(grids.useful_parts, most, largest)), axis=-1).reshape(-1, 2)
    return np.vstack([largest, table[(table != largest).any(axis=1)]])


def _shrinking(largest: Shape) -> Ints:
    sides = (tuple(max(1, round(parts / 2 ** (step / 2))) for parts in largest) for step in (0, 1, 2, 5))
    return np.array(list(dict.fromkeys(sides)))


def tiles_of(machine: Machine, rows: int, columns: int) -> Ints:
    return np.arange(rows)[:, None] * (machine.grid[0] if machine.topology else columns) + np.arange(columns)


def choose_rectangle(
    draft: Draft,
    key: str,
    most: Shape,
    square: bool = False,
    rounding: bool = False,
    quote: Callable[[Ints], Quote] | None = None,
    is_thorough: bool = True,
) -> Ints:
    """`[row, column]`: the tiles of a rectangle. `all` is the largest. A quote that `is_thorough` prices them all."""
    machine = draft.machine
    room, largest = _room(machine), largest_rectangle(machine, most, square)

    def fault(text: str) -> str | None:
        if text == "all":
            return None
        if problem := grids.fault(text, most, (1, 1), machine.tile_count, "rows x columns of tiles"):
            return problem
        if square and len(set(grids.read(text))) > 1:
            return "this method needs a square grid"
        fits = not machine.topology or all(np.less_equal(grids.read(text), room))
        return None if fits else f"the mesh has {room[0]} rows of {room[1]} tiles"

    rest: dict[str, Any] = {"fault": fault, "rounding": rounding, "axes": ("rows", "columns")}
    if quote:
        table = rectangles(machine, most, square) if is_thorough else _shrinking(largest)
        chosen = draft.choose(key, lambda: grids.Grids(table[1:], ("all",)), lambda: quote(table), **rest)
    else:
        chosen = draft.chooser.decide(key, ("all", *map(grids.spell, _shrinking(largest)[1:])), **rest)
    return tiles_of(machine, *(largest if chosen == "all" else grids.read(chosen)))


def block_shape(shape: Shape, grid: Shape, grains: Shape = (1, 1)) -> tuple[int, int]:
    rows, columns = (round_up(ceil_div(n, parts), grain) for n, parts, grain in zip(shape, grid, grains, strict=True))
    return rows, columns


@lru_cache(maxsize=1 << 6)
def unpadded(layout: Layout, shape: Shape) -> Layout:
    """What lies within `shape`, on the same tiles."""
    partition = layout.partition
    cuts = [Cuts(np.unique(np.minimum(cuts.array, n))) for cuts, n in zip(partition.cuts, shape, strict=True)]
    owners = partition.tile_grid[tuple(slice(axis.parts) for axis in cuts)]
    return Layout(arranged(cuts, owners), layout.panel, layout.pads_every_row)


@dataclass
class Grid:
    """Writes the steps of one node, on `tiles`."""

    draft: Draft
    node: Node
    tiles: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return self.tiles.shape[0], self.tiles.shape[1]

    @property
    def index(self) -> str:
        return f"{self.node.result.name} pass"

    def blocks(self, role: str, dtype: DType, block: Shape, owners: Ints | None = None, panel: int = 0) -> Tensor:
        cuts = [split(length * parts, parts) for length, parts in zip(block, self.shape, strict=True)]
        layout = Layout(arranged(cuts, self.tiles if owners is None else owners), panel, pads_every_row=True)
        return self.draft.tensor(f"{self.node.result.name}, {role}", dtype, layout)

    def vectors(self, role: str, length: int) -> Tensor:
        """One on each tile."""
        layout = Layout(arranged([split(length * self.tiles.size, self.tiles.size)], self.tiles))
        return self.draft.tensor(f"{self.node.result.name}, {role}", F32, layout)

    def fill(self, tensor: Tensor, value: Value, shape: Shape, cleared: bool = False) -> None:
        """A copy of `value`, since the algorithm overwrites it. It first comes to the tiles that will hold it."""
        source = self.draft.fetch(value, unpadded(tensor.layout, shape), self.node.result, (Reshape(shape),))
        if shape != tensor.partition.shape and not cleared:
            self.draft.clear(tensor, self.node)
        self.draft.flush([self.node])
        self.draft.overwrite(tensor, source)
        self.draft.flush([self.node])

    def loop(self, count: int) -> AbstractContextManager[None]:
        return self.draft.loop(self.index, count, [self.node])

    def start(self, *legs: Leg, may_queue: bool = False) -> str:
        """Multicasts that queue cross the grid while later passes begin, so their distance costs no pass anything."""
        relay, machine = Relay(self.index, self.tiles, legs, nodes=(self.node,)), self.draft.machine
        if may_queue and isinstance(machine.fabric, RoutedFabric) and machine.fabric.queues_multicasts:
            machine = structs.replace(machine, fabric=structs.replace(machine.fabric, hop_cycles=0))
        return self.draft.start(relay, costs.relay_cost(machine, relay))

    def relay(self, *legs: Leg) -> None:
        self.draft.flush([self.node])
        if used := [leg for leg in legs if leg.pattern.senders.is_used.any()]:
            self.draft.finish(self.start(*used))

    def call(
        self, kernel: Kernel, operands: Sequence[Tensor], results: Sequence[Tensor], turns: Turns, cycles: Array
    ) -> None:
        """`cycles` are what it adds to each pass."""
        if turns.area.is_used.any():
            domain = Layout(arranged([split(parts, parts) for parts in self.shape], self.tiles))
            call = Compute(kernel, tuple(operands), tuple(results), domain, turns=turns, nodes=(self.node,))
            self.draft.add(replace(call, cost=Cost(compute=round(float(np.mean(cycles * turns.area.is_used))))))

    def publish(
        self, kernel: Kernel, tensors: Sequence[Tensor], values: Sequence[tuple[int, ShapeOps]], **extras: Any
    ) -> None:
        """The last call, in place: each of the node's results is some ops of one of its tensors."""
        probes = []
        for value, (index, ops) in zip(self.node.results, values, strict=True):
            self.draft.placed[value] = Placed(tensors[index], ops)
            probes.append(Probe(value, kernel.stored[index], tensors[index].partition, ops))
        self.draft.compute(kernel, tensors, tensors, tensors[0].layout, [self.node], probes=probes, **extras)


def cycles_by_pass(machine: Machine, kernel: Kernel, tensors: Sequence[Tensor], arguments: Sequence[Any]) -> Array:
    """Of an op that is priced by its arguments, which are given by pass."""
    blocks = tuple(tensor.largest for tensor in tensors)
    signature = Signature(blocks, blocks[:1] * len(kernel.stored), blocks[0])
    return np.asarray(price(machine, kernel, signature, arguments).cycles)
