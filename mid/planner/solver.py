"""The best plan that some candidates can make, and a bound below which none of theirs is estimated.

Cycles add up over the sites, so without SRAM elimination would be the whole answer. Permanent bytes add up too, so
they get a price. What a site needs while it runs is held under a ceiling. Many prices and ceilings are solved at
once, and each of their plans is then scored exactly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.frontend.graph.ir import Value
from tilewright.mid.planner.elimination import Factor, solve
from tilewright.mid.planner.selection import Selection
from tilewright.mid.planner.tables import Candidate

PRICES = 2.0 ** np.arange(-9, 6, 2)  # as shares of the plan's cycles over a tile's bytes
FINER = 2.0 ** np.linspace(-2, 0, 8)[:-1]


class Solved(NamedTuple):
    """`price` is what a permanent byte is worth in cycles: 0 where SRAM does not bind."""

    selection: Selection
    bound: int
    price: float


def best_of(candidates: Sequence[Sequence[Candidate]], current: Selection) -> Solved:
    """Each site's candidates start with its row in the `current` plan, which is kept unless one is better."""
    problem = _Problem(candidates, current)
    [free], bound = problem.solve([0], [math.inf])
    if not free.score.overflow:
        return Solved(min(current, free, key=lambda each: each.score), bound, 0)
    ceilings = np.linspace(current.need.max(), free.need.max(), 3)[:2].tolist()
    prices = np.append(0, PRICES * free.score.cycles / current.capacity)
    tried = [(float(price), ceiling) for ceiling in dict.fromkeys([math.inf, *ceilings]) for price in prices]
    plans, dual = problem.solve(*zip(*tried, strict=True))
    best, (price, ceiling) = min(zip(plans, tried, strict=True), key=lambda pair: pair[0].score)
    if price:
        plans, _ = problem.solve(price * FINER, [ceiling] * len(FINER))
        best, price = min([(best, price), *zip(plans, price * FINER, strict=True)], key=lambda pair: pair[0].score)
    return Solved(min(current, best, key=lambda each: each.score), max(bound, dual), price)


class _Problem:
    def __init__(self, candidates: Sequence[Sequence[Candidate]], current: Selection) -> None:
        self._candidates, self._current = candidates, current
        sites = current.outline.sites
        variables = {value: number for number, value in enumerate(v for site in sites for v in site.outputs)}
        domains: dict[Value, dict[int, int]] = {value: {} for value in variables}
        self._scopes, self._values, self._figures = [], [], []
        for index, (site, rows) in enumerate(zip(sites, candidates, strict=True)):
            own = [domains[value] for value in (*site.inputs, *site.outputs)]
            values = [[d.setdefault(p, len(d)) for d, p in zip(own, r.inputs + r.outputs, strict=True)] for r in rows]
            self._scopes.append(tuple(variables[value] for value in (*site.inputs, *site.outputs)))
            self._values.append(np.array(values, np.int64).reshape(len(rows), len(own)))
            self._figures.append(np.array([self._figures_of(index, row) for row in rows], float).T)
        self._sizes = [len(domain) for domain in domains.values()]

    def _figures_of(self, index: int, row: Candidate) -> tuple[float, ...]:
        """A breach costs more than any plan. A site needs what it does now, but for its own tensors and its inputs."""
        now, bytes_of = self._current.rows[index], self._current.tables[index].workshop.bytes_of
        need = self._current.need[index] + row.working - now.working
        if row.inputs != now.inputs:
            need += sum(map(bytes_of, row.inputs)) - sum(map(bytes_of, now.inputs))
        breaches = (row.breaches.pins - now.breaches.pins) * 2**8 + row.breaches.entries - now.breaches.entries
        return row.cycles, row.permanent, need, row.working, breaches

    def solve(self, prices: Sequence[float] | Array, ceilings: Sequence[float]) -> tuple[list[Selection], int]:
        """A plan for each price and ceiling, and the best bound that the prices with no ceiling give."""
        current, price, ceiling = self._current, np.array(prices)[:, None], np.array(ceilings)[:, None]
        forbidding = 2**8 * (current.score.cycles + 1 + price * current.capacity)
        factors = []
        for scope, values, (cycles, permanent, need, _, breaches) in zip(
            self._scopes, self._values, self._figures, strict=True
        ):
            over = np.maximum(need - ceiling, 0) / current.capacity
            factors.append(Factor(scope, values, cycles + price * permanent + forbidding * (breaches + over)))
        solution = solve(factors, self._sizes, [0] * len(self._sizes))
        plans: dict[bytes, Selection] = {}
        for chosen in solution.rows:
            if chosen.tobytes() not in plans:
                rows = [own[row] for own, row in zip(self._candidates, chosen.tolist(), strict=True)]
                plans[chosen.tobytes()] = Selection(current.outline, current.tables, rows, current.capacity)
        room = current.capacity - max(figures[3].min() for figures in self._figures)
        launch = current.tables[0].workshop.machine.launch_cycles
        duals = (solution.bound - price[:, 0] * room)[np.isinf(ceiling[:, 0])]
        return [plans[chosen.tobytes()] for chosen in solution.rows], math.floor(duals.max(initial=0) + launch + 1e-6)
