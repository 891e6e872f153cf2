"""Bucket elimination in the min-plus semiring: the cheapest choice of one row from each table, such that all the rows
agree on the variables that they share. Several sets of costs are solved at once, along a first axis.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints

LARGEST_BUCKET = 20_000  # entries for one set of costs


class Factor(NamedTuple):
    """`values[row, i]` is what a row needs of the variable `scope[i]`. `costs` is `[set, row]`."""

    scope: tuple[int, ...]
    values: Ints
    costs: Array


class _Bucket(NamedTuple):
    scope: tuple[int, ...]  # ascending
    costs: Array


def solve(factors: Sequence[Factor], sizes: Sequence[int], fallback: Sequence[int]) -> Ints:
    """`[set, factor]`: the rows. `sizes` counts each variable's values.

    A variable that is cut out, to keep the buckets small, takes its `fallback`, with which some rows agree.
    """
    order, cut = _plan([factor.scope for factor in factors], sizes)
    fixed = {variable: fallback[variable] for variable in cut}
    assigned = _eliminate([_dense(factor, sizes, fixed) for factor in factors], order, sizes)
    rows = []
    for scope, values, costs in factors:
        for variable, column in zip(scope, values.T, strict=True):
            if sizes[variable] > 1:
                costs = np.where(
                    column == (fixed[variable] if variable in cut else assigned[variable][:, None]), costs, np.inf
                )
        rows.append(costs.argmin(axis=1))
    return np.array(rows).T


def _plan(scopes: Sequence[Sequence[int]], sizes: Sequence[int]) -> tuple[list[int], set[int]]:
    """The smallest bucket first. Where even that is too large, its best-connected variable is cut out."""
    near: dict[int, set[int]] = defaultdict(set)
    for scope in scopes:
        open_ones = [variable for variable in scope if sizes[variable] > 1]
        for variable in open_ones:
            near[variable].update(open_ones)

    def weight(variable: int) -> int:
        return math.prod(sizes[other] for other in near[variable])

    order, cut, queue = [], set(), [(weight(variable), variable) for variable in near]
    heapq.heapify(queue)
    while queue:
        known, variable = heapq.heappop(queue)
        if variable not in near or known != weight(variable):
            continue
        if too_large := known > LARGEST_BUCKET:
            variable = max(near[variable], key=lambda other: (len(near[other]), other))
            cut.add(variable)
        else:
            order.append(variable)
        others = near.pop(variable) - {variable}
        for other in others:
            near[other].discard(variable)
            if not too_large:
                near[other] |= others
            heapq.heappush(queue, (weight(other), other))
    return order, cut


def _dense(factor: Factor, sizes: Sequence[int], fixed: Mapping[int, int]) -> _Bucket:
    scope, values, costs = factor
    kept = sorted((variable, at) for at, variable in enumerate(scope) if sizes[variable] > 1 and variable not in fixed)
    for at, variable in enumerate(scope):
        if variable in fixed:
            costs = np.where(values[:, at] == fixed[variable], costs, np.inf)
    shape = tuple(sizes[variable] for variable, _ in kept)
    cells = np.ravel_multi_index([values[:, at] for _, at in kept], shape) if kept else np.zeros(len(values), np.int64)
    table = np.full((len(costs), math.prod(shape)), np.inf)
    np.minimum.at(table.reshape(-1), (np.arange(len(costs))[:, None] * table.shape[1] + cells).ravel(), costs.ravel())
    return _Bucket(tuple(variable for variable, _ in kept), table.reshape(len(costs), *shape))


def _eliminate(tables: Sequence[_Bucket], order: Sequence[int], sizes: Sequence[int]) -> dict[int, Ints]:
    """The value of each variable that gives the least total."""
    sets, turn = len(tables[0].costs), {variable: position for position, variable in enumerate(order)}
    waiting: list[list[_Bucket]] = [[] for _ in range(len(order) + 1)]

    def file(table: _Bucket) -> None:
        waiting[min((turn[variable] for variable in table.scope), default=len(order))].append(table)

    for table in tables:
        file(table)
    best = []
    for variable, bucket in zip(order, waiting, strict=False):
        scope = sorted({other for table in bucket for other in table.scope})
        aligned = (t.costs.reshape(sets, *(sizes[v] if v in t.scope else 1 for v in scope)) for t in bucket)
        joint, axis = sum(aligned, np.zeros(())), 1 + scope.index(variable)
        rest = tuple(other for other in scope if other != variable)
        best.append((variable, rest, joint.argmin(axis=axis)))
        file(_Bucket(rest, joint.min(axis=axis)))
        bucket.clear()
    assigned: dict[int, Ints] = {}
    for variable, rest, choice in reversed(best):
        assigned[variable] = choice[np.arange(sets), *(assigned[other] for other in rest)]
    return assigned
