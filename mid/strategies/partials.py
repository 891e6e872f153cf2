"""The Sum: partial results that lie on different tiles become one, in one or more stages."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, arranged, project, split, spread, with_cuts
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies.lanes import Lanes, next_lanes
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.mid.strategies.setting_up import transfer_setter
from tilewright.ops.index_map import Monoid
from tilewright.ops.kernel import Kernel, one_stage
from tilewright.ops.tolerance import Joining, Roundings
from tilewright.ops.views import Reshape

CHOICES = ("collective", "group", "stages", "owners", "fusion")
COLLECTIVES = ("scatter", "star", "tree", "chain", "two-phase")
MANY_TILES = 2_000  # beyond which a scatter's messages go so far that chains are the better first guess


@dataclass
class Sum:
    """`partials` has one of them on each place of its first axis."""

    draft: Draft
    node: Node
    name: str  # starts the keys of its decisions
    partials: Tensor
    grains: Shape
    lengths: tuple[tuple[int, ...], ...]  # of the parts of each reduced axis
    stages: tuple[Joining, ...] = ()  # so far; the check plays them again

    @property
    def method(self) -> Monoid:
        return self.node.index_map.monoid

    @property
    def rounds(self) -> bool:
        return self.method == "sum"

    def open_last_stage(self) -> OpenKernel:
        """Emits every stage but the last, which alone may take an epilogue."""
        partition, collective = self.partials.partition, "scatter"
        if partition.parts[0] == 1:  # an accumulator that has all of its result
            return self._open([self.partials], project(partition, tuple(range(1, len(partition.cuts)))))
        if self.draft.machine.topology:
            is_constrained = any(
                f"{self.name}.{choice}" in self.draft.chooser.constraints for choice in ("stages", "owners")
            )
            is_far = self.draft.machine.tile_count > MANY_TILES and not is_constrained
            collective = self._decide("collective", COLLECTIVES[::-1] if is_far else COLLECTIVES)
        if collective == "scatter":
            return self._scatter()
        return self._along_lanes(collective)

    def _decide(self, choice: str, options: tuple[str, ...]) -> str:
        key = f"{self.name}.{choice}"
        return self.draft.chooser.decide(key, options, rounding=self.rounds, about=self.partials.partition)

    def _scatter(self) -> OpenKernel:
        """Each stage's result is shared out among all the tiles that took part."""
        name, count = self.name, self.partials.partition.parts[0]

        def fault(text: str) -> str | None:
            valid = not grids.fault(text, (count,) * len(text.split("x")), (1,) * len(text.split("x")), count, "")
            valid = valid and math.prod(grids.read(text)) == count and 1 not in grids.read(text)
            return None if valid else f"the stages' fan-ins, each at least 2, must multiply to the {count} partials"

        chosen = self.draft.chooser.decide(
            f"{name}.stages",
            _stagings(count, self.partials.largest.elements < count),
            fault=fault,
            rounding=self.rounds,
        )
        before = self.partials.partition
        for fan_in in grids.read(chosen)[:-1]:
            gathered = _scattered(self.partials.partition, fan_in, self.grains[-1] if self.grains else 1)
            count //= fan_in
            self.stages += (Joining((fan_in,) * count),)
            self._close_stage([self._gather(gathered)], with_cuts(gathered, 0, split(count, count)))
        self.stages += (Joining((count,)),)
        shape = before.shape[1:]
        subdivisions = _subdivisions(before.parts, shape, self.grains)
        owners = choose_grid(self.draft, f"{name}.owners", shape, self.grains, first=subdivisions)
        partition = grid_partition(owners, shape, self.grains)
        return self._open([self._gather(Partition((split(count), *partition.cuts), partition.owners))], partition)

    def _along_lanes(self, collective: str) -> OpenKernel:
        """Each stage's result is on the first tile of its lane."""
        chained = collective in ("chain", "two-phase")
        shape = {"tree": "pairs", "two-phase": "root"}.get(collective, "whole")
        while True:
            lanes = next_lanes(self.draft.machine, self.partials.partition, 0, shape, 1)
            if collective == "two-phase":
                lanes = lanes if self.stages else self._first_chains(lanes)
                shape = "whole" if shape == "root" else "root"
            self.stages += (Joining(tuple(lanes.gathered.cuts[0].sizes.tolist()), chained),)
            if chained:
                transfer_setter(self.draft, self.node, self.partials.name, self.partials.partition.owners)(2, 0)
                operands = [self.partials, lanes.chain(self.draft, self.partials, self._kernel(2))[0]]
            else:
                operands = [self._gather(lanes.gathered)]
            if lanes.is_last:
                return self._open(operands, project(lanes.combined, tuple(range(1, len(lanes.combined.cuts)))))
            self._close_stage(operands, lanes.combined)

    def _first_chains(self, balanced: Lanes) -> Lanes:
        """Two chains of equal length have the fewest calls in a row, but the second has the longer hops."""
        machine, partition, root = self.draft.machine, self.partials.partition, balanced.longest
        line = next_lanes(machine, partition, 0, "whole", 1).longest

        def fault(text: str) -> str | None:
            is_valid = text.isdecimal() and len(text) < 10 and int(text) > 1
            return None if is_valid else "a group is a whole number of tiles, from 2 up"

        options = [str(root), *(str(length) for length in (root // 2, 2 * root) if 2 < length < line)]
        key, rounding = f"{self.name}.group", self.method == "sum"
        group = int(self.draft.chooser.decide(key, options, fault=fault, rounding=rounding, about=partition))
        return balanced if group == root else next_lanes(machine, partition, 0, group, 1)

    def _gather(self, partition: Partition) -> Tensor:
        layout = Layout(partition, self.partials.layout.panel)
        return self.draft.move(self.partials, layout, f"{self.node.result.name}, partials gathered")

    def _kernel(self, operands: int) -> Kernel:
        return one_stage("combine", operands, self.partials.dtype, method=self.method, divisor=1, streamed=operands > 1)

    def _close_stage(self, operands: list[Tensor], partition: Partition) -> None:
        layout = Layout(partition, self.partials.layout.panel)
        self.partials = self.draft.tensor(f"{self.node.result.name}, partials", self.partials.dtype, layout)
        self.draft.compute(self._kernel(len(operands)), operands, [self.partials], layout, [self.node])

    def _open(self, operands: list[Tensor], partition: Partition) -> OpenKernel:
        kernel = OpenKernel(self.draft, Layout(partition, self.partials.layout.panel))
        attrs = {"method": self.method, "divisor": self.node.index_map.divisor, "streamed": len(operands) > 1}
        result = kernel.add("combine", [kernel.read(tensor) for tensor in operands], self.node.result.dtype, **attrs)
        roundings = Roundings(self.partials.dtype, self.lengths, self.stages, self.name)
        kernel.define(self.node, result, (*self.node.index_map.to_result, Reshape(self.node.result.shape)), roundings)
        return kernel


@lru_cache(maxsize=1 << 10)
def _stagings(count: int, are_small: bool) -> tuple[str, ...]:
    """One stage, the most even two, and one for each prime factor.

    Partials with fewer elements than there are of them leave tiles idle in one stage, so two are tried first.
    """
    divisors = [d for d in range(2, math.isqrt(count) + 1) if count % d == 0]
    primes, rest = [], count
    for divisor in divisors:
        while rest % divisor == 0:
            primes.append(divisor)
            rest //= divisor
    two = [(count // divisor, divisor) for divisor in divisors[-1:]]
    stagings = [*two, (count,)] if are_small else [(count,), *two]
    return tuple(dict.fromkeys(map(grids.spell, [*stagings, [*primes, rest] if rest > 1 else primes])))


@lru_cache(maxsize=1 << 10)
def _scattered(partials: Partition, fan_in: int, column_grain: int) -> Partition:
    count = partials.parts[0]
    tiles = np.moveaxis(partials.tile_grid.reshape(count // fan_in, fan_in, -1), 1, 2)
    return spread(arranged([split(count, count // fan_in), *partials.cuts[1:]], tiles), column_grain, fixed_axes=1)


@lru_cache(maxsize=1 << 10)
def _subdivisions(parts: Shape, shape: Shape, grains: Shape) -> tuple[str, ...]:
    """Grids that share each block among the tiles that hold its partials, by columns, by rows, or by both."""
    count, *blocks = parts
    if len(shape) < 2:
        return ()
    factors = [(rows, count // rows) for rows in range(1, count + 1) if count % rows == 0]
    options = [grids.spell([*blocks[:-2], blocks[-2] * rows, blocks[-1] * columns]) for rows, columns in factors]
    return tuple(text for text in options if not grids.fault(text, shape, grains, math.prod(parts), ""))
