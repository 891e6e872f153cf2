"""What the algorithms in `sorting` cost over keys in random order, how much that varies, and the memory they need.

The compiler prices its choices with these, so nothing here runs an algorithm or imports Numba. A formula is
exact unless it says otherwise. Fitted constants come from counting runs of `sorting` on random permutations.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.irregular.slowest import deviations

Counts = tuple[Array, Array]  # Comparisons and moves.


def digamma(x: Array) -> Array:
    from scipy import special  # slow to import, and most graphs select nothing

    return np.asarray(special.digamma(x))


def gammaln(x: Array) -> Array:
    from scipy import special

    return np.asarray(special.gammaln(x))


@dataclass(frozen=True)
class Selector:
    """A way to pick the best `k` of `n`. Its formulas may assume 1 <= k <= n."""

    count_steps: Callable[[Array, Array], Counts]
    count_spread: Callable[[Array, Array], Counts]  # standard deviations
    count_scratch: Callable[[Array, Array], Array] = lambda n, k: np.zeros_like(n)
    streams_up_to: float = 0
    on_a_heap: bool = False

    def expected(self, n: Array, k: int) -> Counts:
        """The mean comparisons and moves for a list of each length in `n`."""
        comparisons, moves = self.count_steps(*_at_least_one(n, k))
        busy = np.minimum(n, k) > 0
        return np.where(busy & (n > 1), comparisons, 0.0), np.where(busy, moves, 0.0)

    def slowest(self, n: Array, k: int, lists: Array, tiles: Array) -> Counts:
        """What the slowest of so many tiles can expect, for all its `lists`. The two counts rise together."""
        means, spreads = self.expected(n, k), self.count_spread(*_at_least_one(n, k))
        margin = deviations(tiles) * np.sqrt(lists) * (n > 1)
        return lists * means[0] + margin * spreads[0], lists * means[1] + margin * spreads[1]

    def scratch(self, n: Array, k: int) -> Ints:
        """The (value, index) pairs of working memory, beyond the input and the results."""
        return np.where(np.minimum(n, k) > 0, self.count_scratch(*_at_least_one(n, k)), 0).astype(np.int64)

    def streams(self, k: int) -> bool:
        """Whether it can take values one at a time, without their being stored."""
        return k <= self.streams_up_to


def expected_merge(n: Array, runs: Array, k: int) -> Counts:
    """The mean comparisons and moves for the best `k` of `n` entries in `runs` runs of about equal length."""
    total, outputs = _at_least_one(n, k)
    count = np.clip(runs, 1, total)
    length, longer = np.divmod(total, count)
    # Each output compares the heads of all the runs but those that have run out.
    spared = (count - longer) * _outputs_after_run(length, total, outputs)
    spared += longer * _outputs_after_run(length + 1, total, outputs)
    moves = np.minimum(n, k) * np.ones_like(count)
    return np.where(moves > 0, outputs * (count - 1) - spared, 0.0), moves


def _at_least_one(n: Array, k: int) -> tuple[Array, Array]:
    lengths = np.maximum(n, 1).astype(np.float64)
    return lengths, np.clip(k, 1, lengths)


def _harmonic(n: Array) -> Array:
    return np.asarray(digamma(n + 1) + np.euler_gamma)


def _log2_factorial(n: Array) -> Array:
    return np.asarray(gammaln(n + 1) / np.log(2))


def _outputs_after_run(length: Array, total: Array, outputs: Array) -> Array:
    """How many outputs of a merge come after a run has ended: C(outputs, length + 1) / C(total, length)."""
    ends = outputs > length
    length = np.where(ends, length, 0)
    ways = gammaln(outputs + 1) - gammaln(np.maximum(outputs - length, 1))
    all_ways = gammaln(total + 1) - gammaln(total - length + 1)
    return np.where(ends, np.exp(ways - all_ways) / (length + 1), 0.0)


def _scan(n: Array, k: Array) -> Counts:
    # Later passes also compare every key with the last pick. The best of m changes H(m) times.
    comparisons = (k - 1) * n + k * (n - 1) - k * (k - 1) / 2
    return comparisons, (n + 1) * _harmonic(n) - (n - k + 1) * _harmonic(n - k) - k


def _admitted(n: Array, k: Array) -> Array:
    """How many keys after the first `k` are among the best `k` so far when they arrive."""
    return np.asarray(k * (_harmonic(n) - _harmonic(k)))


def _insertion(n: Array, k: Array) -> Counts:
    filling, admitted = k * (k + 3) / 4, _admitted(n, k)
    comparisons = filling - _harmonic(k) + (n - k) + admitted * ((k + 1) / 2 - 1 / k)
    return comparisons, filling + admitted * (k + 1) / 2


def _heapify(n: Array) -> Counts:
    """The slopes are the known limits; the constant is fitted."""
    shortfall = np.log2(n + 1)
    comparisons = 1.8814 * n - 2 * shortfall + 0.8
    moves = 0.744 * n + n // 2 - shortfall + 0.8
    return np.where(n > 1, comparisons, 0.0), np.where(n > 1, moves, 0.0)


def _heapsort_in_place(n: Array) -> Counts:
    """A pop from a heap of m sinks through about log2(m) levels; the rest is fitted."""
    comparisons, moves = _heapify(n)
    levels = _log2_factorial(n - 1)
    comparisons += np.where(n > 1, 2 * levels - 2.08 * n + 2.3 * np.log2(n) + 1.7, 0.0)
    moves += np.where(n > 1, levels + 0.81 * n + 1.55 * np.log2(n) - 1.2, 0.0)
    return comparisons, moves


def _heap(n: Array, k: Array) -> Counts:
    # An admitted key is as likely to settle at one node as at any other. It is compared twice at each node
    # on its way, that one included, but not at a leaf and only once at a node with one child.
    height = np.floor(np.log2(k))
    depth = ((k + 1) * height - 2 ** (height + 1) + 2) / k
    sift_comparisons = 2 * (depth + 1) - 2 * (k // 2 + 1) / k
    comparisons, moves = _heapsort_in_place(k)
    admitted = _admitted(n, k)
    return comparisons + (n - k) + admitted * sift_comparisons, moves + k + admitted * (depth + 1)


def _heapsort(n: Array, k: Array) -> Counts:
    comparisons, moves = _heapsort_in_place(n)
    levels = moves - n // 2 - 2 * (n - 1)  # what is left once each sift and each pop has placed its item
    return comparisons, 2 * np.maximum(levels, 0) + 2 * (n - 1) + n


def _kept_in_runs(n: Array, width: Array | int, k: Array) -> Array:
    """The entries left when each run of `width` is cut to `k`."""
    return np.asarray(n // width * np.minimum(width, k) + np.minimum(n % width, k))


def _merge_two(left: Array, right: Array, k: Array) -> Array:
    """Comparisons. Runs that were cut to `k` give the same first `k` outputs as whole runs would."""
    total = left + right
    outputs = np.minimum(total, k)
    spared = _outputs_after_run(left, total, outputs) + _outputs_after_run(right, total, outputs)
    return np.asarray(outputs - spared)


def _mergesort(n: Array, k: Array) -> Counts:
    widths = 2.0 ** np.arange(int(n.max(initial=1)).bit_length())
    n, k = n[..., None], k[..., None]  # The last axis is the level.
    pairs, rest = np.divmod(n, 2 * widths)
    comparisons = pairs * _merge_two(widths, widths, k)
    comparisons += np.where(rest > widths, _merge_two(widths, np.maximum(rest - widths, 0), k), 0.0)
    moves = np.where(widths < np.maximum(n, 2), _kept_in_runs(n, 2 * widths, k), 0.0)
    return comparisons.sum(axis=-1), moves.sum(axis=-1)


def _mergesort_scratch(n: Array, k: Array) -> Array:
    """Two buffers, as large as the first two levels. The results are the start of one of them."""
    return np.where(n > 2, _kept_in_runs(n, 2, k) + _kept_in_runs(n, 4, k) - k, 0)


def _lazyheap(n: Array, k: Array) -> Counts:
    """The last pop needs no sift. What a sift costs beyond log2(size) is fitted."""
    comparisons, moves = _heapify(n)
    levels = _log2_factorial(n - 1) - _log2_factorial(n - k)
    return comparisons + levels + 0.19 * (k - 1), n + moves + levels + 1.25 * (k - 1) + 1


def _quickselect(n: Array, k: Array) -> Counts:
    """Median-of-3 takes (2 + 3a(1 - a))n comparisons in the limit, where a = k/n. The rest is fitted."""
    spread = np.maximum(k * (n - k) / n, 0.5)
    partition_comparisons = 2 * n + 3 * spread + 1.04 * np.log(n) - 3.94 * np.log(spread) - 6.45
    partition_moves = 0.797 * n + 1.26 * spread + 5.13 * np.log(n) - 1.24 * np.log(spread) - 6.65
    comparisons, moves = _heapsort_in_place(k)
    comparisons += np.where(k < n, np.maximum(partition_comparisons, n * np.minimum(n - 1, 2) / 2), 0.0)
    moves += np.where(k < n, np.maximum(partition_moves, 1), 0.0)
    return comparisons, moves + n


def _admitted_variance(n: Array, k: Array) -> Array:
    """Key i is admitted with chance k / i, whatever the others did. The sum of 1 / i**2 is taken as an integral."""
    return np.asarray(np.maximum(_admitted(n, k) - k * k * (1 / (k + 0.5) - 1 / (n + 0.5)), 0))


def _scan_spread(n: Array, k: Array) -> Counts:
    """The passes meet mostly the same keys. The power of k is fitted."""
    return 0 * n, np.sqrt(_admitted_variance(n, np.ones_like(k))) * k ** (0.9 - 0.1 * np.sqrt(k / n))


def _insertion_spread(n: Array, k: Array) -> Counts:
    # Each admitted key takes 1 to k moves, all as likely.
    shifts = _admitted(n, k) * (k * k - 1) / 12 + (k - 1) * k * (2 * k + 5) / 72
    comparisons, moves = (_admitted_variance(n, k) * each**2 + shifts for each in ((k + 1) / 2 - 1 / k, (k + 1) / 2))
    return np.sqrt(comparisons), np.sqrt(moves)


def _heap_spread(n: Array, k: Array) -> Counts:
    levels, variance = np.maximum(np.log2(k + 1) - 0.8, 1), _admitted_variance(n, k)
    return np.sqrt(variance * (2 * levels - 1.2) ** 2 + 0.8 * k) * (k > 1), np.sqrt(
        variance * levels**2 + 0.6 * (k - 1)
    )


def _by_root(comparisons: float, moves: float) -> Callable[[Array, Array], Counts]:
    """Of a method whose count is a sum of about n small, independent parts. The factors are fitted."""
    return lambda n, k: (comparisons * np.sqrt(n), moves * np.sqrt(n))


def _mergesort_spread(n: Array, k: Array) -> Counts:
    return 0.5 * np.sqrt(n) * np.minimum(np.log2(k) / 4, 1), 0 * n


def _quickselect_spread(n: Array, k: Array) -> Counts:
    """The first few pivots decide it. The factors are fitted."""
    return np.where(k < n, 0.57 * n, 0.9 * np.sqrt(n)), np.where(k < n, 0.26 * n, 0.75 * np.sqrt(n))


METHODS: dict[str, Selector] = {
    "scan": Selector(_scan, _scan_spread, streams_up_to=1),
    "insertion": Selector(_insertion, _insertion_spread, streams_up_to=np.inf),
    "heap": Selector(_heap, _heap_spread, streams_up_to=np.inf, on_a_heap=True),
    "heapsort": Selector(_heapsort, _by_root(0.9, 1.5), lambda n, k: n - k, on_a_heap=True),
    "mergesort": Selector(_mergesort, _mergesort_spread, _mergesort_scratch),
    "lazyheap": Selector(_lazyheap, _by_root(0.6, 0.55), lambda n, k: n, on_a_heap=True),
    "quickselect": Selector(_quickselect, _quickselect_spread, lambda n, k: n - k, on_a_heap=True),
}
