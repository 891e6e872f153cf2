"""Keyed reductions, gather, scatter and sparse products, by every method. Whole numbers make the answers exact."""

from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.special import softmax

import tilewright as tw
from tilewright.compiling.compiler import Program

ROWS = 7
INDICES = st.lists(st.integers(-ROWS, ROWS - 1), max_size=30)
LENGTHS = st.lists(st.sampled_from([0, 0, 1, 2, 5]), min_size=1, max_size=9)
WIDTHS = st.integers(1, 5)
GRIDS = st.sampled_from([(1, 1, 1), (5, 1, 1), (1, 4, 1), (3, 2, 2), (2, 3, 1), (1, 3, 4)])
few = settings(max_examples=2, derandomize=True, deadline=None)


@pytest.fixture(autouse=True)
def unpriced_alternatives(monkeypatch):
    """A run prices every option that was not taken, for its profile, and that costs more than these runs do."""
    monkeypatch.setattr(Program, "decisions", ())


@pytest.fixture(scope="module", params=[("ipu21", 12), ("wse2", "4x3")], ids=["ipu21", "wse2"])
def machine(request):
    return tw.load_machine(*request.param)


def whole(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float32)


def i32(values):
    return np.array(values, np.int32)


def graph_of(body, data, params=()):
    lines = (
        f"{'param' if name in params else 'input'} {name}: {array.dtype.kind}32{list(array.shape)}\n"
        for name, array in data.items()
    )
    return tw.parse(f"{''.join(lines)}{body}\noutput y")


def answer(call, machine, pins, params=(), sampled=False, **data):
    graph = graph_of(f"y = {call}", data, params)
    result = tw.run(tw.compile(graph, machine, pins, effort=0, data=data if sampled else None), data, check=True)
    assert result.check.passed, result.check.failures
    return result.outputs["y"]


def pinned(method, grid, extents):
    """An op with no entries has nothing to decide."""
    return {"y.method": method, "y.grid": "x".join(map(str, map(min, grid, extents)))} if all(extents) else {}


@pytest.mark.parametrize("method", ["accumulate", "running", "sort", "exact"])
@few
@given(indices=INDICES, width=WIDTHS, grid=GRIDS, weighted=st.booleans())
@example(indices=[], width=2, grid=(1, 1, 1), weighted=True)
@example(indices=[3] * 23, width=3, grid=(3, 2, 2), weighted=True)
@example(indices=[6, 0, 6, 2, 0, 6], width=1, grid=(5, 1, 1), weighted=False)
def test_reduce_by_key_matches_add_at(machine, method, indices, width, grid, weighted):
    keys, x, w = i32(indices) % ROWS, whole(len(indices), width), whole(len(indices))
    expected = np.zeros((ROWS, width))
    np.add.at(expected, keys, x * w[:, None] if weighted else x)
    call = f"reduce_by_key(x, keys, num_keys={ROWS}{', weights=w' * weighted})"
    pins = pinned(method, grid, (len(keys), ROWS, width))
    assert_array_equal(answer(call, machine, pins, x=x, keys=keys, w=w), expected)


@pytest.mark.parametrize("method", ["direct", "grouped"])
@few
@given(indices=INDICES, width=WIDTHS, grid=GRIDS)
@example(indices=[], width=2, grid=(1, 1, 1))
@example(indices=[-1, 6, -7, 0, 3, 3], width=3, grid=(3, 2, 2))
def test_gather_matches_indexing_bit_for_bit(machine, method, indices, width, grid):
    table, at = whole(ROWS, width), i32(indices)
    table[[0, 3, 6], 0] = -0.0, np.nan, -np.inf
    found = answer("gather(table, at)", machine, pinned(method, grid, (ROWS, len(at), width)), table=table, at=at)
    assert (found.shape, found.tobytes()) == (table[at].shape, table[at].tobytes())


@pytest.mark.parametrize(
    ("method", "reduce"), [*product(["direct", "grouped"], ["add", "max", "none"]), ("exact", "add")]
)
@few
@given(indices=INDICES, width=WIDTHS, grid=GRIDS)
@example(indices=[], width=2, grid=(1, 1, 1))
@example(indices=[2, -5] * 9, width=3, grid=(3, 2, 2))
def test_scatter_matches_a_loop_over_the_updates(machine, method, reduce, indices, width, grid):
    base, updates = whole(ROWS, width) - 4, whole(len(indices), width) - 5
    expected, join = base.copy(), {"add": np.add, "max": np.maximum, "none": lambda _, new: new}[reduce]
    for index, update in zip(indices, updates, strict=True):
        expected[index] = join(expected[index], update)
    pins = pinned(method, grid, (len(indices), ROWS, width))
    found = answer(f'scatter(base, at, u, reduce="{reduce}")', machine, pins, base=base, at=i32(indices), u=updates)
    assert_array_equal(found, expected)


@pytest.mark.parametrize(("reduce", "expected"), [("add", [16, 2, 7]), ("max", [11, 2, 5]), ("none", [3, 2, 5])])
def test_scatter_joins_repeats_with_the_base(machine, reduce, expected):
    data = {"base": np.float32([2, 2, 2]), "at": i32([0, 2, 0]), "u": np.float32([11, 5, 3])}
    assert answer(f'scatter(base, at, u, reduce="{reduce}")', machine, {}, **data).tolist() == expected


@pytest.mark.parametrize("method", ["nonzeros", "rows", "exact"])
@few
@given(lengths=LENGTHS, width=WIDTHS, grid=GRIDS, margin=st.integers(0, 2))
@example(lengths=[0, 0], width=2, grid=(1, 1, 1), margin=0)
@example(lengths=[0, 1, 60, 0, 2, 0], width=3, grid=(3, 2, 2), margin=2)
def test_segment_sum_matches_sums_of_slices(machine, method, lengths, width, grid, margin):
    offsets, x = i32(np.cumsum([margin, *lengths])), whole(sum(lengths) + 2 * margin, width)
    expected = [x[start : start + length].sum(axis=0) for start, length in zip(offsets, lengths, strict=False)]
    pins = pinned(method, grid, (min(len(x), 1) if method == "rows" else len(x), len(lengths), width))
    assert_array_equal(answer("segment_sum(x, offsets)", machine, pins, x=x, offsets=offsets), expected)


@pytest.mark.parametrize("method", ["nonzeros", "rows"])
@few
@given(lengths=LENGTHS, width=WIDTHS, grid=GRIDS)
@example(lengths=[0, 1, 60, 0, 2, 0], width=3, grid=(3, 2, 2))
def test_segment_mean_matches_means_of_slices(machine, method, lengths, width, grid):
    offsets, x = i32(np.cumsum([1, *lengths])), whole(sum(lengths) + 2, width)
    expected = [x[start:end].mean(axis=0) if end > start else 0 * x[0] for start, end in pairwise(offsets)]
    pins = pinned(method, grid, (1 if method == "rows" else len(x), len(lengths), width))
    found = answer("segment_mean(x, offsets)", machine, pins, x=x, offsets=offsets)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@few
@given(lengths=LENGTHS, width=WIDTHS, scan=st.sampled_from(["1", "2", "3", "2x2"]))
@example(lengths=[0, 1, 60, 0, 2, 0, 9, 1, 1, 1], width=3, scan="2x3x2")
@example(lengths=[3, 0, 7, 14], width=1, scan="3x4")
@example(lengths=[], width=2, scan="2")
def test_segment_softmax_matches_scipy_on_each_slice(machine, lengths, width, scan):
    offsets, x = i32(np.cumsum([2, *lengths])), 20 * whole(sum(lengths) + 4, width)
    x[5:20] = -np.inf if len(x) > 70 else x[5:20]  # all of some tiles' rows, but of no segment's
    expected = np.zeros_like(x)
    for start, end in pairwise(np.unique(offsets)):
        expected[start:end] = softmax(x[start:end], axis=0)
    found = answer("segment_softmax(x, offsets)", machine, {"y.scan": scan}, x=x, offsets=offsets)
    np.testing.assert_allclose(found, expected, atol=1e-6)


FORMATS = [*product(["rows", "dense", "padded", "blocks"], [(), ("p", "c", "v")]), ("nonzeros", ()), ("exact", ())]
by_format = pytest.mark.parametrize(("method", "params"), FORMATS, ids=lambda each: "".join(each) or "input")


@by_format
@few
@given(lengths=LENGTHS, width=WIDTHS, grid=st.sampled_from([(1, 1, 1, 1), (5, 1, 1, 2), (1, 3, 4, 1), (2, 1, 3, 2)]))
@example(lengths=[0, 0], width=2, grid=(1, 1, 1, 1))
@example(lengths=[0, 1, 60, 0, 2, 0], width=1, grid=(3, 2, 2, 1))
def test_csr_matvec_matches_scipy(machine, method, params, lengths, width, grid):
    count, x = sum(lengths), whole(ROWS, width)
    csr = {
        "v": whole(count),
        "c": i32(whole(count, 1)[:, 0] % ROWS),
        "p": i32(np.cumsum([0, *lengths])),
    }
    expected = csr_array(tuple(csr.values()), shape=(len(lengths), ROWS)) @ x
    block = {"y.block": "2x3"} if method == "blocks" and count else {}
    extents = (3, -(-len(lengths) // 2)) if block else (ROWS, len(lengths))
    pins = block | pinned(method, grid, (min(count, 1) if method == "rows" else count, *extents, width))
    assert_array_equal(answer("csr_matvec(p, c, v, x)", machine, pins, params, True, x=x, **csr), expected)


@by_format
def test_padding_meets_no_infinity_but_a_stored_zero_does(method, params):
    data = {"p": i32([0, 2, 2, 3, 4]), "c": i32([1, 1, 0, 0]), "v": np.float32([2, 3, 4, -0.0])}
    pins, x = {"y.method": method}, np.float32([np.inf, 100])
    found = answer("csr_matvec(p, c, v, x)", tw.load_machine(tiles=1), pins, params, True, x=x, **data)
    assert_array_equal(found, [500, 0, np.inf, np.nan])


@pytest.mark.parametrize("source", ["at", "at * 1"], ids=["given", "computed"])
@pytest.mark.parametrize(
    ("call", "at", "position", "problem"),
    [
        ("gather(x, i)", [0, 1, 2, 4], 3, "out of range"),
        ("gather(x, i)", [0, 1, -5, 3], 2, "out of range"),
        ('scatter(x, i, x, reduce="add")', [0, 1, 2, 9], 3, "out of range"),
        ("reduce_by_key(x, i, num_keys=3)", [0, 1, -1, 2], 2, "out of range"),
        ("segment_sum(x, i)", [0, 1, 2, 5], 3, "out of range"),
        ("segment_sum(x, i)", [0, 3, 2, 4], 2, "below|out of order"),
        ("segment_softmax(x, i)", [0, 3, 2, 4], 2, "below|out of order"),
        ("csr_matvec(i, good, x[:, 0], x)", [0, 3, 2, 4], 2, "below|out of order"),
        ("csr_matvec(4 * good, i, x[:, 0], x)", [0, 1, 4, 2], 2, "out of range"),
        ("dispatch(x, i, num_experts=2, capacity=3)", [[0], [1], [2], [0]], 2, "out of range"),
        ("combine(reshape(x, [2, 2, 2]), i, x[:, :1])", [[0], [-1], [4], [1]], 2, "out of range"),
    ],
    ids=["high", "low", "scatter", "key", "offset", "falling", "softmax", "rowptr", "column", "expert", "slot"],
)
def test_a_bad_index_is_an_error_with_its_position_and_value(source, call, at, position, problem):
    data, op = {"x": whole(4, 2), "at": i32(at), "good": i32([0, 0, 1, 1])}, call.partition("(")[0]
    graph = graph_of(f"i = {source}\n{'y, slots' if op == 'dispatch' else 'y'} = {call}", data)
    program = tw.compile(graph, tw.load_machine("ipu21", 3), effort=0)
    place = rf"position \[?{position}(, 0)?\]? of `(i|at)`"
    with pytest.raises(tw.Error, match=rf"`{op}`: the \w+ {data['at'].flat[position]} at {place} is ({problem})"):
        tw.run(program, data, check=False)


def test_a_computed_index_is_placed_in_the_whole_tensor_and_not_in_its_shard(machine):
    data = {"x": whole(ROWS, 2), "at": i32([0] * 10 + [ROWS, 0])}
    program = tw.compile(graph_of("y = gather(x, at * 1)", data), machine, {"y.grid": "2x4x1"}, effort=0)
    with pytest.raises(tw.Error, match=rf" {ROWS} at position \[?10\b"):
        tw.run(program, data, check=False)


@pytest.mark.parametrize("method", ["accumulate", "sort"])
def test_a_sample_changes_the_price_and_other_data_stays_right(machine, method):
    x, spread = whole(240, 4), i32(np.arange(240) % 12)
    sample = {"x": x, "keys": 0 * spread}
    graph, pins = graph_of("y = reduce_by_key(x, keys, num_keys=12)", sample), {"y.method": method, "y.grid": "1x12x1"}
    plain = tw.compile(graph, machine, pins, effort=0)
    informed = tw.compile(graph, machine, recipe=plain.recipe, effort=0, data=sample)
    assert informed.estimate > plain.estimate
    even = tw.run(informed, {"x": x, "keys": spread})
    assert_array_equal(even.outputs["y"], x.reshape(20, 12, 4).sum(axis=0))
    assert even.cycles < tw.run(informed, sample).cycles == tw.run(plain, sample).cycles


def test_one_long_row_slows_a_split_by_rows_and_a_sample_of_it_finds_a_better_plan(machine, examples):
    graph = tw.load(examples / "sparse.tw", {"R": 120, "C": 64, "NNZ": 2400})
    even = {"rowptr": np.arange(121) * 20, "columns": np.arange(2400) % 64, "values": whole(2400), "x": whole(64, 1)}
    skewed = even | {"rowptr": np.append(np.arange(120), 2400)}
    by_rows = tw.compile(graph, machine, {"y.method": "rows", "y.grid": "1x1x12x1"}, effort=0)
    informed = tw.compile(graph, machine, effort=0, data=skewed)
    slow = tw.run(by_rows, skewed).cycles
    assert slow > 2 * tw.run(by_rows, even).cycles
    assert tw.run(informed, skewed).cycles < slow / 2


def test_kmeans_matches_lloyds_algorithm(machine, examples):
    points = np.random.default_rng(0).normal(size=(61, 3)) + 3 * np.eye(3)[np.arange(61) % 3]
    start = np.vstack([points[[0, 3, 6]], [[99, 99, 99]]])

    def nearest(centres):
        return np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)

    centres = start.copy()
    for _ in range(4):
        labels = nearest(centres)
        for label in set(labels):
            centres[label] = points[labels == label].mean(axis=0)
    program = tw.compile(tw.load(examples / "kmeans.tw", {"N": 61, "D": 3, "K": 4, "STEPS": 4}), machine, effort=0)
    found = tw.run(program, {"points": points, "start": start}).outputs
    assert_array_equal(found["labels"], nearest(centres))
    np.testing.assert_allclose(found["centres"], centres, atol=1e-5)
