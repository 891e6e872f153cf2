"""Every blocked plan of the MLP with f16 partial sums, on an exchange machine, searched by branch and bound.

A plan is a row of kernels, and its estimate is the sum of theirs. All that a kernel knows of those before it is how its
operand lies, so only the cheapest way to each placement is kept. A way is dropped only by a floor: each call at its own
price, and each move at the time that the fullest tile needs to take in its shard. Every price is
checked against its floor.

Weights are resident, which saves a move and costs only memory. Memory is left to the replay of the plans found.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import ceil_div
from tilewright.machine.pricing import price
from tilewright.mid.cost.schedule import estimate
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.constraints import Constraint
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import choose_epilogue
from tilewright.mid.emit.homes import row_grains
from tilewright.mid.emit.names import Names
from tilewright.mid.ir import grids
from tilewright.mid.planner.tables import NOWHERE, Workshop
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.regions import find_regions
from tilewright.mid.strategies import STRATEGIES
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Signature, one_stage


class Way(NamedTuple):
    """One or more kernels, which end before the node `end` and leave their result in `placement`."""

    cycles: float
    picks: dict[str, str]
    end: int
    placement: int


class _Fetched(Draft):
    """Operands arrive for nothing."""

    def fetch(self, value, layout, reader, ops=(), route=""):
        return self.tensor(value.name, value.dtype, layout)


class _Unmoved(_Fetched):
    """So do partial sums."""

    def move(self, source, layout, name, ops=()):
        return self.tensor(name, source.dtype, layout)


def _stagings(partials: int) -> list[tuple[int, ...]]:
    fan_ins = [fan_in for fan_in in range(2, partials + 1) if partials % fan_in == 0]
    return [(fan_in, *rest) for fan_in in fan_ins for rest in _stagings(partials // fan_in)] or [()]


class Exhaustive:
    def __init__(self, graph, machine):
        self.machine, self.shop = machine, Workshop(Facts(graph, {}), machine)
        self.nodes = [node for region in find_regions(self.shop.facts) for node in region.nodes]
        self.down = len(self.nodes) - 1
        products = (self.nodes[0], self.nodes[self.down])
        self.narrow = {f"{node.result.name}.partials": Constraint("f16", "pin") for node in products}
        for name in ("_floor_from", "_moved_ways", "_owners", "_last_stage", "_down_ways"):
            setattr(self, name, cache(getattr(self, name)))

    def plans(self, epilogue: int, most: float) -> list[Way]:
        """With this many ops after `up`: the best for each placement of `down`'s operand, if within `most` cycles."""
        reached: list[dict[int, Way]] = [{} for _ in self.nodes]
        reached[0][NOWHERE], finished = Way(0, {}, 0, NOWHERE), {}
        for at, placements in enumerate(reached):
            for before in placements.values():
                for floor in self._ways(at, before.placement, epilogue, most - before.cycles):
                    step = self._cheapest_route(at, before.placement, floor)
                    way = step._replace(cycles=before.cycles + step.cycles, picks=before.picks | step.picks)
                    known, key = (finished, before.placement) if at == self.down else (reached[way.end], way.placement)
                    if self._whole(way) <= most and way.cycles < known.get(key, Way(np.inf, {}, 0, 0)).cycles:
                        known[key] = way
        return sorted(finished.values(), key=lambda way: way.cycles)

    def _ways(self, at: int, placement: int, epilogue: int, most: float) -> Iterator[Way]:
        """Each at its floor, if that leaves room for the rest."""
        if at == 0:
            yield from self._product_ways(0, 1 + epilogue, most)
            return
        if at == self.down:
            ways = self._down_ways(1000 * ceil_div(int(most) + 1, 1000))
        else:
            yield from (way for way in self._local_ways(at, placement) if self._whole(way) <= most)
            ways = self._moved_ways(at)
        for way in ways:
            if self._whole(way) > most:
                break
            yield way

    def _whole(self, way: Way) -> float:
        return way.cycles + self._floor_from(way.end, way.placement)

    def _floor_from(self, at: int, placement: int | None = None) -> float:
        """Of the nodes from `at` on."""
        if at > self.down:
            return 0
        if at < self.down:
            return min(map(self._whole, [*self._local_ways(at, placement), self._moved_ways(at)[0]]))
        if placement is not None:
            return self._floor_from(at)
        most = 2 * self._draft(_Fetched, at, NOWHERE, {})[0].cycles  # any figure is a floor if no way is under it
        for way in self._product_ways(at, at + 1, most, best_only=True):
            most = min(most, way.cycles)
        return most

    def _draft(self, kind: type[Draft], at: int, placement: int, picks: dict[str, str]) -> tuple[Way, Draft]:
        node = self.nodes[at]
        placed: dict[object, Placed] = {node.operands[0]: self.shop.as_input(placement, 0)} if placement else {}
        draft, end = kind(self.shop.facts, self.machine, Chooser(self.narrow, picks), placed, Names()), at + 1
        if kernel := STRATEGIES[node.family].start(draft, node):
            end += choose_epilogue(kernel, self.nodes[at + 1 : self.down], STRATEGIES, {})
            kernel.close()
        made = self.shop.number(draft.placed[self.nodes[end - 1].result]) if end <= self.down else NOWHERE
        chosen = {key: question.chosen for key, question in draft.chooser.questions.items()}
        return Way(estimate(draft.steps, self.machine), chosen, end, made), draft

    def _cheapest_route(self, at: int, placement: int, floor: Way) -> Way:
        """At the planner's own estimate."""
        first, draft = self._draft(Draft, at, placement, floor.picks)
        key = f"{self.nodes[at].result.name}.route1" if at else f"{self.nodes[0].operands[0].name}.storage"
        others = draft.chooser.questions[key].open[1:] if key in first.picks else ()
        ways = [first, *(self._draft(Draft, at, placement, floor.picks | {key: other})[0] for other in others)]
        best = min(ways, key=lambda way: way.cycles)
        assert best.cycles >= floor.cycles and best.end == floor.end, f"{floor} is no floor of {best}"
        return best

    def _taking_in(self, size):
        return np.floor(self.machine.fabric.rough_cycles(size, 0))

    def _fusion(self, at: int, end: int) -> dict[str, str]:
        return {f"{self.nodes[at].result.name}.fusion": "+".join(n.op for n in self.nodes[at + 1 : end]) or "off"}

    def _elementwise(self, at: int, placement: int, owners: str) -> Iterator[Way]:
        name = self.nodes[at].result.name
        for end in range(at + 1, self.down + 1):
            for order in ("rows", "panels")[: 1 + (at + 1 == self.down)]:
                picks = {f"{name}.owners": owners, f"{name}.order": order, **self._fusion(at, end)}
                yield self._draft(_Fetched, at, placement, picks)[0]

    def _local_ways(self, at: int, placement: int) -> Iterator[Way]:
        """Those that may need no move."""
        own = grids.spell(self.shop.partition(placement).parts)
        for owners in ("producer", own, "consumer")[: 2 + (at + 1 == self.down)]:
            yield from self._elementwise(at, placement, owners)

    def _moved_ways(self, at: int) -> list[Way]:
        operand = self.nodes[at].operands[0]
        ways = [
            way._replace(cycles=way.cycles + self._taking_in(elements * operand.dtype.size))
            for elements, owners in self._owners(operand.shape, row_grains(2))
            for way in self._elementwise(at, NOWHERE, owners)
        ]
        return sorted(ways, key=self._whole)

    def _owners(self, shape, grains) -> list[tuple[int, str]]:
        """Every useful grid, after the elements of its largest shard."""
        useful = grids.all_grids(tuple(map(ceil_div, shape, grains)), self.machine.tile_count)
        elements = grids.shard_sizes(useful, shape, grains).prod(axis=1).tolist()
        return sorted(zip(elements, map(grids.spell, useful), strict=True))

    def _down_ways(self, most: float) -> list[Way]:
        """Nothing depends on where the last Sum ends, so each grid keeps its best."""
        best: dict[tuple[str, str], Way] = {}
        name = self.nodes[self.down].result.name
        for floor in sorted(self._product_ways(self.down, self.down + 1, most), key=self._whole):
            key = floor.picks[f"{name}.grid"], floor.picks[f"{name}.grain"]
            if key not in best or floor.cycles < best[key].cycles:
                way, draft = self._draft(_Fetched, self.down, NOWHERE, floor.picks)
                left = draft.steps[0].operands[0]
                fetch = self._taking_in(left.largest.elements * left.dtype.size) * (left.partition.replicas > 1)
                way = way._replace(cycles=way.cycles + fetch)
                assert way.cycles >= floor.cycles, f"{floor} is no floor of {way}"
                best[key] = min(best.get(key, way), way, key=self._whole)
        return sorted(best.values(), key=self._whole)

    def _grids(self, at: int) -> list[tuple[float, float, tuple[int, ...], int]]:
        """A floor up to the first gathering of partial sums, the fetch's share of it, the grid, and the grain."""
        node, found, panel = self.nodes[at], [], self.machine.panel
        space, reads, writes = node.index_map.extents, node.operands[0].dtype, node.result.dtype
        for grain in (1, 2):
            grains = (grain, panel(writes), panel(reads))
            useful = grids.all_grids(tuple(map(ceil_div, space, grains)), self.machine.tile_count)
            rows, columns, depth = grids.shard_sizes(useful, space, grains).T
            left, right = (Block(reads, shape, panel(reads)) for shape in ((rows, depth), (depth, columns)))
            result = Block(writes, (rows, columns), panel(writes))
            multiply = price(self.machine, one_stage("gemm", 2, writes), Signature((left, right), (result,), result))
            fetch = self._taking_in(left.elements * reads.size) * (useful[:, 1] > 1)  # one copy may be in place
            share = useful[:, 2] * node.result.type.elements * writes.size // self.machine.tile_count
            floors = fetch + multiply.cycles + self._taking_in(share) * (useful[:, 2] > 1)
            found += zip(floors, fetch, map(tuple, useful.tolist()), [grain] * len(useful), strict=True)
        return sorted(found)

    def _product_ways(self, at: int, end: int, most: float, best_only: bool = False) -> Iterator[Way]:
        node, after = self.nodes[at], self._floor_from(self.down) if at < self.down else 0
        name, result = node.result.name, node.result
        for floor, fetch, grid, grain in self._grids(at):
            if floor + after > most:
                break
            for stages in _stagings(grid[-1]):
                picks = {f"{name}.grid": grids.spell(grid), f"{name}.grain": str(grain), **self._fusion(at, end)}
                picks |= {f"{name}.stages": grids.spell(stages)} if stages else {}
                way, draft = self._draft(_Unmoved, at, NOWHERE, picks)
                if not stages:
                    ways = [way._replace(cycles=fetch + way.cycles)]
                else:
                    gathered = (call.operands[0].largest.elements * result.dtype.size for call in draft.steps[1:-1])
                    head = fetch + estimate(draft.steps[:-1], self.machine) + sum(map(self._taking_in, gathered))
                    ways = self._sums(at, end, stages[-1], grain, picks, head, most - after)
                for way in ways:
                    if self._whole(way) <= most:
                        most = self._whole(way) if best_only else most
                        yield way

    def _sums(self, at: int, end: int, fan_in: int, grain: int, picks: dict, head: float, most: float) -> Iterator[Way]:
        result = self.nodes[at].result
        for elements, owners in self._owners(result.shape, (grain, self.machine.panel(result.dtype))):
            if (gathered := head + self._taking_in(fan_in * elements * result.dtype.size)) > most:
                break
            call, placement = self._last_stage(at, end, fan_in, grain, owners)
            yield Way(gathered + call, picks | {f"{result.name}.owners": owners}, end, placement)

    def _last_stage(self, at: int, end: int, fan_in: int, grain: int, owners: str) -> tuple[int, int]:
        """Its cycles and its placement, which are the same after any grid."""
        picks = {"grid": f"1x1x{fan_in}", "grain": str(grain), "stages": str(fan_in), "owners": owners}
        picks = {f"{self.nodes[at].result.name}.{key}": value for key, value in picks.items()}
        way, draft = self._draft(_Unmoved, at, NOWHERE, picks | self._fusion(at, end))
        assert picks.items() <= way.picks.items()
        return draft.steps[-1].cost.compute, way.placement
