"""The selection algorithms give what a stable sort gives, in about as many steps as their formulas say."""

import numpy as np
import pytest

from tilewright.base.arrays import Array, Ints
from tilewright.ops.irregular.compiled import sorting
from tilewright.ops.irregular.sorting_counts import METHODS, expected_merge

AWKWARD_VALUES = {
    "floats": np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1.5, -1.5], np.float32),
    "ints": np.array([-(2**31), -(2**31) + 1, -1, 0, 1, 2**31 - 1], np.int32),
}
every_method = pytest.mark.parametrize("method", METHODS)


def shuffled(lists: int, n: int) -> Ints:
    return np.random.default_rng(n).permuted(np.tile(np.arange(n), (lists, 1)), axis=1)


def in_sorted_runs(keys: Ints, lengths: list[int]) -> Ints:
    return np.hstack([np.sort(run) for run in np.split(keys, np.cumsum(lengths)[:-1], axis=1)])


def stable_order(values: Array, indices: Array, largest: bool) -> Array:
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)  # NaNs are one value, the last.
    return np.lexsort((indices, -ranks if largest else ranks))


@every_method
@pytest.mark.parametrize("kind", AWKWARD_VALUES)
@pytest.mark.parametrize("largest", [False, True])
def test_select_equals_a_stable_sort(method: str, kind: str, largest: bool) -> None:
    for n in [*range(10), 16, 33, 70]:
        values = np.random.default_rng(n).choice(AWKWARD_VALUES[kind], (12, n))
        indices = (shuffled(12, n) * 30_000_000).astype(np.int32)
        keys = sorting.order_keys(values, indices, largest)
        order = stable_order(values, indices, largest)
        for k in range(1, n + 3):
            np.testing.assert_array_equal(sorting.select(method, keys, k)[0], order[:, :k])


@every_method
def test_select_takes_each_of_equal_keys_once(method: str) -> None:
    positions, _, _ = sorting.select(method, np.zeros((1, 20), np.int64), 15)
    assert len(set(positions[0])) == 15


@every_method
@pytest.mark.parametrize("n", [32, 100, 257])
def test_expected_counts_match_measured_means(method: str, n: int) -> None:
    for k in [1, 2, 5, n // 3, n - 1, n + 4]:
        _, *measured = sorting.select(method, shuffled(1500 if k <= 5 else 400, n), k)
        expected = METHODS[method].expected(np.array([n]), k)
        np.testing.assert_allclose(np.ravel(expected), np.mean(measured, axis=1), rtol=0.04, err_msg=f"{k=}")


@every_method
@pytest.mark.parametrize("k", [1, 2, 64, 10**9])
def test_formulas_hold_from_empty_lists_to_huge_ones(method: str, k: int) -> None:
    n = np.array([0, 1, 2, 3, 4, 5, 31, 10**4, 10**8])
    for counts in (*METHODS[method].expected(n, k), METHODS[method].scratch(n, k)):
        assert counts.shape == n.shape
        assert counts[0] == 0
        assert np.isfinite(counts).all()
        assert (counts >= 0).all()


def test_only_methods_of_one_pass_stream() -> None:
    assert [name for name in METHODS if METHODS[name].streams(1)] == ["scan", "insertion", "heap"]
    assert [name for name in METHODS if METHODS[name].streams(2)] == ["insertion", "heap"]


def test_insertion_pays_for_reversed_data() -> None:
    n, k = 100, 8
    _, comparisons, moves = sorting.select("insertion", np.stack([np.arange(n), -np.arange(n)]), k)
    assert comparisons.tolist() == [n - 1, k * (k - 1) // 2 + (n - k) * k]
    assert moves.tolist() == [k, k * (k + 1) // 2 + (n - k) * k]


@pytest.mark.parametrize("lengths", [[5], [4, 4], [0, 3, 0, 7, 1, 0], [1] * 9, [0, 0]])
def test_merge_equals_a_sort(lengths: list[int]) -> None:
    keys = in_sorted_runs(shuffled(20, sum(lengths)), lengths)
    for k in range(1, sum(lengths) + 3):
        positions, _, moves = sorting.merge(keys, np.array(lengths), k)
        np.testing.assert_array_equal(positions, np.argsort(keys)[:, :k])
        assert (moves == min(k, sum(lengths))).all()


def test_merge_refuses_runs_that_do_not_fill_the_list() -> None:
    with pytest.raises(ValueError, match="do not make a list of 4 keys"):
        sorting.merge(shuffled(1, 4), np.array([3, 3]), 2)


@pytest.mark.parametrize("lengths", [[9], [16, 16], [3, 3, 2, 2], [1] * 32, [8] * 8])
@pytest.mark.parametrize("k", [1, 8, 30, 100])
def test_expected_merge_matches_measured_means(lengths: list[int], k: int) -> None:
    keys = in_sorted_runs(shuffled(1000, sum(lengths)), lengths)
    _, *measured = sorting.merge(keys, np.array(lengths), k)
    expected = expected_merge(np.array([sum(lengths)]), np.array([len(lengths)]), k)
    np.testing.assert_allclose(np.ravel(expected), np.mean(measured, axis=1), rtol=0.02, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_the_slowest_of_many_tiles_is_as_expected(method):
    keys = np.argsort(np.random.default_rng(0).random((24 * 16, 96)), axis=1)
    _, comparisons, moves = sorting.select(method, keys, 12)
    steps = (comparisons + moves).reshape(24, 16)
    mean, slowest = (sum(METHODS[method].slowest(np.array([96]), 12, 1, np.array(tiles))).item() for tiles in (1, 16))
    assert slowest - mean == pytest.approx(steps.max(axis=1).mean() - steps.mean(), rel=0.3)
