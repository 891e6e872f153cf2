"""The best plan that the rows drafted so far can make.

Cycles add up over the sites, so without SRAM elimination would be the whole answer. Permanent bytes add up too, so
they get a price. What a site needs while it runs is held under a ceiling. Many prices and ceilings are solved at
once, and each of their plans is then scored exactly.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.frontend.graph.ir import Value
from tilewright.mid.planner.assignment import Assignment
from tilewright.mid.planner.elimination import Factor, solve
from tilewright.mid.planner.tables import Row, Table

PRICES = 2.0 ** np.arange(-9, 6, 2)  # as shares of the plan's cycles over a tile's bytes
FINER = 2.0 ** np.linspace(-2, 0, 8)[:-1]


def best_of(current: Assignment) -> tuple[Assignment, float]:
    """It is the `current` one unless another is better. With it comes what a permanent byte is worth, in cycles."""
    [free] = _Problem(_joinable(current, weighs_memory=False), current).solve([0], [math.inf])
    if not free.score.overflow:
        return min(current, free, key=lambda each: each.score), 0
    problem = _Problem(_joinable(current, weighs_memory=True), current)
    ceilings = np.linspace(current.need.max(), free.need.max(), 3)[:2].tolist()
    prices = np.append(0, PRICES * free.score.cycles / max(current.capacity, 1))
    tried = [(float(price), ceiling) for ceiling in dict.fromkeys([math.inf, *ceilings]) for price in prices]
    plans = problem.solve(*zip(*tried, strict=True))
    best, (price, ceiling) = min(zip(plans, tried, strict=True), key=lambda pair: pair[0].score)
    if price:
        plans = problem.solve(price * FINER, [ceiling] * len(FINER))
        best, price = min([(best, price), *zip(plans, price * FINER, strict=True)], key=lambda pair: pair[0].score)
    return min(current, best, key=lambda each: each.score), float(price)


def _joinable(plan: Assignment, weighs_memory: bool) -> list[list[Row]]:
    """By site, its row in the plan, and then the others whose placements some row of each neighbour agrees with."""
    sites, made, found = plan.graph.sites, dict[Value, set[int]](), list[list[Row]]()
    fronts = {
        t: {inputs: _front(rows, weighs_memory) for inputs, rows in t.rows.items()} for t in dict.fromkeys(plan.tables)
    }
    for site, table, now in zip(sites, plan.tables, plan.rows, strict=True):
        possible = [made[value] for value in site.inputs]
        fitting = (rows for inputs, rows in fronts[table].items() if all(map(set.__contains__, possible, inputs)))
        found.append([now, *(row for rows in fitting for row in rows if row is not now)])
        made |= {value: {row.outputs[at] for row in found[-1]} for at, value in enumerate(site.outputs)}
    for index in reversed(range(len(sites))):
        wanted = [made[value] for value in sites[index].outputs]
        found[index] = [row for row in found[index] if all(map(set.__contains__, wanted, row.outputs))]
        for at, value in enumerate(sites[index].inputs):
            made[value] &= {row.inputs[at] for row in found[index]}
    return found


def _front(rows: Iterable[Row], weighs_memory: bool) -> list[Row]:
    """Those that no other with the same outputs beats."""
    fronts: dict[tuple[int, ...], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row.breaches, row.cycles, row.permanent, row.working)):
        front = fronts.setdefault(row.outputs, [])
        if all(weighs_memory and (row.permanent < other.permanent or row.working < other.working) for other in front):
            front.append(row)
    return [row for front in fronts.values() for row in front]


class _Columns(NamedTuple):
    """Of some rows. Each input and output has its distinct `placements`, and the place of each row's among them."""

    placements: list[tuple[list[int], Ints]]
    figures: Array


def _columns(rows: Sequence[Row], table: Table) -> _Columns:
    """The figures are cycles, permanent bytes, and how the need and the breaches differ from the first row's."""
    placements = []
    for column in zip(*(row.inputs + row.outputs for row in rows), strict=True):
        numbers: dict[int, int] = {}
        places = np.array([numbers.setdefault(placement, len(numbers)) for placement in column])
        placements.append((list(numbers), places))
    need = np.array([row.working + sum(map(table.placements.bytes_of, row.inputs)) for row in rows])
    breaches = np.array([row.breaches.pins * 2**8 + row.breaches.entries for row in rows])
    cycles, permanent = [row.cycles for row in rows], [row.permanent for row in rows]
    return _Columns(placements, np.array([cycles, permanent, need - need[0], breaches - breaches[0]], float))


class _Problem:
    """A breach costs more than any plan. A site needs what it does now, but for its own tensors and its inputs."""

    def __init__(self, candidates: Sequence[Sequence[Row]], current: Assignment) -> None:
        self._candidates, self._current = candidates, current
        sites, columns_of = current.graph.sites, cache(_columns)
        variables = {value: number for number, value in enumerate(v for site in sites for v in site.outputs)}
        domains: dict[Value, dict[int, int]] = {value: {} for value in variables}
        self._scopes, self._values, self._figures = [], [], []
        for site, table, rows, need in zip(sites, current.tables, candidates, current.need, strict=True):
            (placements, figures), own = columns_of(tuple(rows), table), (*site.inputs, *site.outputs)
            values = np.empty((len(rows), len(own)), np.int64)
            for at, (domain, (distinct, places)) in enumerate(
                zip(map(domains.__getitem__, own), placements, strict=True)
            ):
                values[:, at] = np.array([domain.setdefault(each, len(domain)) for each in distinct])[places]
            self._scopes.append(tuple(map(variables.__getitem__, own)))
            self._values.append(values)
            self._figures.append((figures[0], figures[1], figures[2] + need, figures[3]))
        self._sizes = [len(domain) for domain in domains.values()]

    def solve(self, prices: Sequence[float] | Array, ceilings: Sequence[float]) -> list[Assignment]:
        """A plan for each price and ceiling."""
        current, price, ceiling = self._current, np.array(prices)[:, None], np.array(ceilings)[:, None]
        forbidding = 2**8 * (current.score.cycles + 1 + price * current.capacity)
        factors = []
        for scope, values, (cycles, permanent, need, breaches) in zip(
            self._scopes, self._values, self._figures, strict=True
        ):
            over = np.maximum(need - ceiling, 0) / max(current.capacity, 1)
            factors.append(Factor(scope, values, cycles + price * permanent + forbidding * (breaches + over)))
        choices = solve(factors, self._sizes, [0] * len(self._sizes))
        plans: dict[bytes, Assignment] = {}
        for chosen in choices:
            if chosen.tobytes() not in plans:
                rows = [own[row] for own, row in zip(self._candidates, chosen.tolist(), strict=True)]
                plans[chosen.tobytes()] = current.with_rows(rows)
        return [plans[chosen.tobytes()] for chosen in choices]
