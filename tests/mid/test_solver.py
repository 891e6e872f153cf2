"""The solver, against exhaustive search."""

import itertools

import numpy as np
import pytest
from random_graphs import random_case

import tilewright as tw
from tilewright.mid.planner import elimination
from tilewright.mid.planner.assignment import Assignment
from tilewright.mid.planner.elimination import Factor, solve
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
    for which, rows in enumerate(solution):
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
    assert totals_of(solution, factors).tolist() == least.tolist()


def test_buckets_that_are_cut_still_give_rows_that_agree(monkeypatch):
    monkeypatch.setattr(elimination, "LARGEST_BUCKET", 8)
    worse = 0
    for factors, sizes in map(random_problem, range(20)):
        totals, least = totals_of(solve(factors, sizes, [0] * len(sizes)), factors), least_totals(factors, sizes)
        worse += (least < totals).any()
    assert worse


def every_plan(current):
    """That the rows drafted so far can make."""
    sites = current.graph.sites

    def extended(rows, where):
        if len(rows) == len(sites):
            yield current.with_rows(rows)
            return
        site = sites[len(rows)]
        for row in current.tables[len(rows)].rows.get(tuple(where[value] for value in site.inputs), ()):
            yield from extended([*rows, row], where | dict(zip(site.outputs, row.outputs, strict=True)))

    return list(itertools.islice(extended([], {}), MOST_PLANS))


@pytest.mark.broad
def test_on_small_graphs_the_solver_equals_exhaustive_search():
    compared = 0
    for seed in range(30):
        _, text, machine = random_case(seed)
        plans = every_plan(tw.compile(tw.parse(text), machine, effort=0).planner.search.plan)
        if 1 < len(plans) < MOST_PLANS:
            worst = max((plan for plan in plans if plan.is_legal), key=lambda plan: plan.score)
            assert best_of(worst)[0].score.cycles == min(plan.score for plan in plans).cycles
            compared += 1
    assert compared >= 12


def test_where_sram_binds_the_plan_fits_and_is_near_the_best():
    text = "input x: f16[64, 256]\nparam w: f16[256, 512]\nparam v: f16[512, 256]\ny = gelu(x @ w) @ v\noutput y"
    roomy = tw.compile(tw.parse(text), tw.load_machine("ipu21", 64), effort=16).planner.search.plan
    plans = every_plan(roomy)
    leanest, fastest = min(plans, key=lambda plan: plan.peak_bytes), min(plans, key=lambda plan: plan.score)
    assert leanest.peak_bytes < fastest.peak_bytes and len(plans) < MOST_PLANS
    for capacity in np.linspace(leanest.peak_bytes, fastest.peak_bytes, 6, dtype=int).tolist():
        solved, _ = best_of(Assignment(roomy.graph, roomy.tables, leanest.rows, capacity, roomy.tariff))
        least = min(plan.score.cycles for plan in plans if plan.peak_bytes <= capacity)
        assert solved.peak_bytes <= capacity
        assert least <= solved.score.cycles <= 1.02 * least
