"""The Sum: partial results that lie on different tiles become one, in one or more stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from tilewright.base.arrays import Shape
from tilewright.base.lazy import lazy
from tilewright.frontend.graph.ir import Node
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.lookahead import Chain, chain_after
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, project, split, with_cuts
from tilewright.mid.ir.shards import Shards, shards_of
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies.collectives import Summing, by_collective
from tilewright.mid.strategies.gathering import choose_gatherers, scattered
from tilewright.mid.strategies.lanes import Lanes, next_lanes
from tilewright.mid.strategies.setting_up import transfer_setter
from tilewright.ops.index_map import Monoid
from tilewright.ops.kernel import Kernel, one_stage
from tilewright.ops.tolerance import Joining, Roundings
from tilewright.ops.views import Reshape

CHOICES = ("collective", "group", "stages", "owners", "fusion")
COLLECTIVES = ("scatter", "star", "tree", "chain", "two-phase")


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
            constraints, machine = self.draft.chooser.constraints, self.draft.machine
            asked = (constraints.get(f"{self.name}.{choice}") for choice in ("stages", "owners"))

            def quote() -> Quote:
                cycles = by_collective(machine, self._summing, self._blocks)
                return Quote(np.hstack([cycles[name] for name in COLLECTIVES]), kinds=np.arange(len(COLLECTIVES)))

            modes = {"auto": COLLECTIVES[:1]} if any(each and each.insists for each in asked) else {}
            collective = self.draft.choose(
                f"{self.name}.collective", COLLECTIVES, quote, modes=modes, rounding=self.rounds
            )
        return self._scatter() if collective == "scatter" else self._along_lanes(collective)

    @property
    def chain(self) -> Chain:
        space = (*self.node.index_map.to_result, Reshape(self.node.result.shape))
        return chain_after(self.draft, self.node, self.partials.partition.shape[1:], space)

    @lazy
    def _summing(self) -> Summing:
        return Summing(self.partials.dtype, self.partials.layout.panel, self.grains, self.method, self.chain)

    @property
    def _blocks(self) -> Shards:
        """With the partials of each as its copies."""
        return shards_of(self.partials.partition, self.draft.machine.grid[0], is_stack=True)

    def _quote_stages(self, options: Sequence[str]) -> Quote:
        stagings = list(map(grids.read, options))
        stages = [(at, n, math.prod(own[:turn])) for at, own in enumerate(stagings) for turn, n in enumerate(own)]
        option, fan_in, before = np.array(stages).T
        return Quote(np.bincount(option, self._summing.scattering(self.draft.machine, self._blocks, fan_in, before)))

    def _scatter(self) -> OpenKernel:
        """Each stage's result is shared out among all the tiles that took part."""
        name, count = self.name, self.partials.partition.parts[0]

        def fault(text: str) -> str | None:
            valid = not grids.fault(text, (count,) * len(text.split("x")), (1,) * len(text.split("x")), count, "")
            valid = valid and math.prod(grids.read(text)) == count and 1 not in grids.read(text)
            return None if valid else f"the stages' fan-ins, each at least 2, must multiply to the {count} partials"

        options = _stagings(count)
        quote = partial(self._quote_stages, options)
        chosen = self.draft.choose(f"{name}.stages", options, quote, fault=fault, rounding=self.rounds)
        for fan_in in grids.read(chosen)[:-1]:
            gathered = scattered(self.partials.partition, fan_in, self.grains)
            count //= fan_in
            self.stages += (Joining((fan_in,) * count),)
            self._close_stage([self._gather(gathered)], with_cuts(gathered, 0, split(count, count)))
        self.stages += (Joining((count,)),)
        partition = choose_gatherers(self.draft, name, self.partials.layout, self.grains, lambda: self._summing)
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
        group = int(self.draft.chooser.decide(key, options, fault=fault, rounding=rounding))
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
def _stagings(count: int) -> tuple[str, ...]:
    """One stage, any two, and one for each prime factor."""
    divisors, primes, rest = grids.divisors(count)[1:], [], count
    for divisor in divisors:
        while rest % divisor == 0:
            primes.append(divisor)
            rest //= divisor
    return tuple(dict.fromkeys(map(grids.spell, [[count], *([n, count // n] for n in divisors[:-1]), primes])))
