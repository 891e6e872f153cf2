"""Top-K gives the indices of a stable sort, by every strategy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.mid.strategies.selection import MERGES
from tilewright.ops.catalogue import ROUTINES
from tilewright.ops.irregular.sorting_counts import METHODS

STRATEGIES = list(itertools.product(METHODS, MERGES))
MACHINES = {"ipu21": tw.load_machine("ipu21", 6), "wse2": tw.load_machine("wse2", "3x2")}
KNN = [(2048, 32, 16, 4), (1024, 32, 1, 2), (1024, 16, 256, 2), (1009, 32, 16, 4)]
SPECIAL = [0.0, -0.0, 1.0, 1.0, -2.5, 7.0, np.inf, -np.inf, np.nan]


def stable_order(values, largest):
    """Along the last axis. NaN is greatest, and the lower index wins a tie."""
    keys = np.nan_to_num(values.astype(np.float64), nan=1e300, posinf=1e200, neginf=-1e200)
    return np.argsort(-keys if largest else keys, kind="stable")


def knn(examples, name, count, features, k, side, pins):
    graph = tw.load(examples / "knn.tw", {"N": count, "D": features, "K": k})
    return tw.compile(graph, tw.load_machine(name, f"{side}x{side}"), pins, effort=0)


def whole_numbers(count, features):
    """Their distances are exact in f32, so that one order alone is right."""
    rng = np.random.default_rng(count)
    return rng.integers(-8, 9, (count, features)).astype(np.float32), rng.integers(-8, 9, features).astype(np.float32)


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("strategy", STRATEGIES, ids=["-".join(pair) for pair in STRATEGIES])
def test_every_select_and_merge_finds_the_nearest_neighbours(examples, name, strategy):
    count, features, k, side = KNN[STRATEGIES.index(strategy) % len(KNN)]
    pins = {"dist.select": strategy[0], "dist.merge": strategy[1], "distances.tiles": "all", "dist.owners": "producer"}
    if strategy[0] == "scan":
        k = min(k, 16)
    program = knn(examples, name, count, features, k, side, pins)
    points, q = whole_numbers(count, features)
    for rows in (points, points[np.arange(count) % 7], points[np.zeros(count, int)]):
        distances, outputs = np.square(rows - q).sum(axis=1), tw.run(program, {"points": rows, "q": q}).outputs
        assert_array_equal(outputs["index"], np.argsort(distances, kind="stable")[:k])
        assert_array_equal(outputs["dist"], np.sort(distances)[:k])


@st.composite
def selections(draw):
    dtype, length, rows = (
        draw(st.sampled_from(["f32", "f16", "i32"])),
        draw(st.integers(1, 20)),
        draw(st.integers(1, 3)),
    )
    elements = st.sampled_from([0, 1, 1, -5, 2**31 - 1, -(2**31)] if dtype == "i32" else SPECIAL)
    values = np.array(draw(st.lists(elements, min_size=rows * length, max_size=rows * length))).reshape(rows, length)
    return dtype, values, draw(st.integers(0, length)), draw(st.integers(1, min(length, 6)))


@settings(derandomize=True, deadline=None, max_examples=80)
@given(selections(), st.sampled_from(list(MACHINES)), st.sampled_from(STRATEGIES), *[st.booleans()] * 3)
def test_ties_nan_and_infinities_are_ordered_as_a_stable_sort_orders_them(case, name, strategy, largest, first, apart):
    dtype, values, k, parts = case
    turned = np.transpose if first else np.asarray
    call = f"topk(x, k={k}, axis={0 if first else 1}, largest={str(largest).lower()})"
    graph = tw.parse(f"input x: {dtype}{list(turned(values).shape)}\nv, i = {call}\noutput v, i")
    pins = {"v.select": strategy[0], "v.owners": f"{parts}x1" if first else f"1x{parts}"}
    if parts > 1:
        pins |= {"v.merge": strategy[1], "v.travel": "apart" if apart and strategy[1] != "chain" else "together"}
    outputs = tw.run(tw.compile(graph, MACHINES[name], pins if k else {}, effort=0), {"x": turned(values)}).outputs
    expected = stable_order(values, largest)[:, :k]
    assert_array_equal(turned(outputs["i"]), expected)
    assert_array_equal(turned(outputs["v"]), np.take_along_axis(values, expected, 1))


@pytest.mark.parametrize("name", MACHINES)
def test_argmin_and_argmax_take_the_first_of_equals_across_tiles(name):
    graph = tw.parse("input x: f32[6]\nlow = argmin(x, axis=0)\nhigh = argmax(x, axis=0)\noutput low, high")
    program = tw.compile(graph, MACHINES[name], {"low.owners": 6, "high.owners": 6}, effort=0)
    outputs = tw.run(program, {"x": np.array([3.0, 1, 9, 1, 9, 2])}).outputs
    assert (outputs["low"], outputs["high"]) == (1, 2)


@pytest.mark.parametrize("name", MACHINES)
def test_tiles_may_outnumber_the_points(examples, name):
    points, q = whole_numbers(5, 4)
    result = tw.run(knn(examples, name, 5, 4, 5, 4, {"distances.tiles": "all"}), {"points": points, "q": q})
    assert_array_equal(result.outputs["index"], np.argsort(np.square(points - q).sum(axis=1), kind="stable"))


def test_insertion_is_charged_for_the_moves_that_its_data_causes():
    graph = tw.parse("input x: f32[512]\nv, i = topk(x, k=16, largest=false)\noutput i")
    program = tw.compile(graph, MACHINES["wse2"], {"v.select": "insertion", "v.owners": 2}, effort=0)
    rising, falling = (tw.run(program, {"x": np.arange(512.0)[::step]}) for step in (1, -1))
    expected = tw.run(program, timing_only=True)
    assert 2 * rising.cycles < expected.cycles < falling.cycles / 2
    assert "expected counts" in expected.profile.manifest.notices[0]
    assert not rising.profile.manifest.notices


def test_selection_as_an_epilogue_does_not_store_the_distances(examples):
    pins = {"distances.tiles": "all", "dist.select": "heap"}
    stored = [
        "distances" in knn(examples, "wse2", *KNN[0], pins | {"distances.fusion": fusion}).built.low.buffers
        for fusion in ("off", "force")
    ]
    assert stored == [True, False]


@pytest.mark.broad
@pytest.mark.parametrize("k", [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024])
def test_auto_is_near_the_best_strategy_and_never_behind_the_published_policy(examples, k):
    graph, machine = tw.load(examples / "knn.tw", {"N": 1024, "D": 16, "K": k}), tw.load_machine("wse2", "2x2")
    auto = tw.compile(graph, machine)
    cycles = tw.run(auto).cycles
    published = {"dist.select": "scan" if k == 1 else "insertion" if k <= 16 else "heap" if k < 256 else "heapsort"}
    published["dist.travel"] = "together" if k < 1024 else "apart"  # the longest lists do not fit together
    recipe = examples / "recipes/knn-published-k1.toml"
    assert cycles <= tw.run(tw.compile(graph, machine, published, recipe=recipe, effort=0)).cycles
    if k in (1, 16, 256):
        for select, merge in STRATEGIES:
            pins = {"dist.select": select, "dist.merge": merge, "dist.travel": "auto"}
            rival = tw.compile(graph, machine, pins, recipe=auto.recipe, effort=0)
            assert cycles <= 1.05 * tw.run(rival).cycles, (select, merge)


def test_the_check_refuses_another_order_among_equal_distances(examples, monkeypatch):
    def backwards(stage, args, arguments):
        outcome = select.compute(stage, args, arguments)
        return outcome._replace(results=tuple(result[..., ::-1] for result in outcome.results))

    select, program = ROUTINES["select"], knn(examples, "wse2", 8, 4, 2, 1, {})
    data = {"points": np.ones((8, 4)), "q": np.zeros(4)}
    assert tw.run(program, data, check=True).check.passed
    monkeypatch.setitem(ROUTINES, "select", replace(select, compute=backwards))
    [failure] = tw.run(program, data, check=True).check.failures
    assert "`index`" in failure
