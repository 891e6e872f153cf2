"""The solver, against exhaustive search."""

import itertools

import numpy as np
import pytest
from random_graphs import random_case

import tilewright as tw
from tilewright.mid.planner import elimination, search
from tilewright.mid.planner.elimination import Factor, solve
from tilewright.mid.planner.selection import Selection
from tilewright.mid.planner.solver import best_of

MOST_PLANS = 5_000


def random_problem(seed):
    """Every factor has a row in which all its variables are 0, so that some choice agrees."""
    rng = np.random.default_rng(seed)
    sizes, factors = rng.integers(1, 5, 6).tolist(), []
    for _ in range(7):
        scope = tuple(rng.choice(6, rng.integers(1, 4), replace=False).tolist())
        values = np.column_stack([np.append(0, rng.integers(0, sizes[variable], 9)) for variable in scope])
        factors.append(Factor(scope, values, rng.integers(0, 100, (2, 10)).astype(float)))
    return factors, sizes


def least_totals(factors, sizes):
    def total(values):
        agreeing = ((f, (f.values == [values[variable] for variable in f.scope]).all(axis=1)) for f in factors)
        return sum(np.where(rows, factor.costs, np.inf).min(axis=1) for factor, rows in agreeing)

    return np.min([total(values) for values in itertools.product(*map(range, sizes))], axis=0)


def totals_of(solution, factors):
    totals = []
    for which, rows in enumerate(solution.rows):
        taken = {
            pair for f, row in zip(factors, rows, strict=True) for pair in zip(f.scope, f.values[row], strict=True)
        }
        assert len(taken) == len(dict(taken)), "two rows disagree on a variable"
        totals.append(sum(factor.costs[which, row] for factor, row in zip(factors, rows, strict=True)))
    return np.array(totals)


@pytest.mark.parametrize("seed", range(20))
def test_elimination_finds_the_optimum(seed):
    factors, sizes = random_problem(seed)
    solution, least = solve(factors, sizes, [0] * len(sizes)), least_totals(factors, sizes)
    assert totals_of(solution, factors).tolist() == solution.bound.tolist() == least.tolist()


def test_buckets_that_are_cut_still_bound_the_optimum(monkeypatch):
    monkeypatch.setattr(elimination, "LARGEST_BUCKET", 8)
    loose = 0
    for seed in range(20):
        factors, sizes = random_problem(seed)
        solution, least = solve(factors, sizes, [0] * len(sizes)), least_totals(factors, sizes)
        assert (solution.bound <= least).all()
        assert (least <= totals_of(solution, factors)).all()
        loose += (solution.bound < least).any()
    assert loose


def every_plan(candidates, current):
    sites = current.outline.sites

    def extended(rows, where):
        if len(rows) == len(sites):
            yield Selection(current.outline, current.tables, rows, current.capacity)
            return
        site = sites[len(rows)]
        for row in candidates[len(rows)]:
            if row.inputs == tuple(where[value] for value in site.inputs):
                yield from extended([*rows, row], where | dict(zip(site.outputs, row.outputs, strict=True)))

    return extended([], {})


@pytest.fixture
def problems(monkeypatch):
    """What the planner gives its solver."""
    given = []

    def recorded(candidates, current):
        given.append((candidates, Selection(current.outline, current.tables, current.rows, current.capacity)))
        return best_of(candidates, current)

    monkeypatch.setattr(search, "best_of", recorded)
    return given


@pytest.mark.broad
def test_on_small_graphs_the_solver_equals_exhaustive_search(problems):
    for seed in range(30):
        _, text, machine = random_case(seed)
        tw.compile(tw.parse(text), machine, effort=0)
    compared = 0
    for candidates, current in problems:
        plans = list(itertools.islice(every_plan(candidates, current), MOST_PLANS))
        if 1 < len(plans) < MOST_PLANS:
            solved, best = best_of(candidates, current), min(plan.score for plan in plans)
            assert solved.selection.score.cycles == solved.bound == best.cycles
            compared += 1
    assert compared >= 15


def test_where_sram_binds_the_bound_holds_and_the_plan_fits(problems):
    text = "input x: f16[64, 256]\nparam w: f16[256, 512]\nparam v: f16[512, 256]\ny = gelu(x @ w) @ v\noutput y"
    tw.compile(tw.parse(text), tw.load_machine("ipu21", 64), effort=0)
    candidates, roomy = problems[0]
    plans = list(every_plan(candidates, roomy))
    leanest, fastest = min(plans, key=lambda plan: plan.peak_bytes), min(plans, key=lambda plan: plan.score)
    assert leanest.peak_bytes < fastest.peak_bytes
    for capacity in np.linspace(leanest.peak_bytes, fastest.peak_bytes, 6, dtype=int).tolist():
        start = Selection(roomy.outline, roomy.tables, leanest.rows, capacity)
        ordered = [
            [row, *(other for other in own if other is not row)]
            for row, own in zip(start.rows, candidates, strict=True)
        ]
        solved = best_of(ordered, start)
        least = min(plan.score.cycles for plan in plans if plan.peak_bytes <= capacity)
        assert solved.selection.peak_bytes <= capacity
        assert solved.bound <= least <= solved.selection.score.cycles <= 1.02 * least
