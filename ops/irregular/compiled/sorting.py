"""The algorithms that select and merge, run for real so that their steps can be counted.

A comparison is one between two keys. A move is one write of a (value, index) pair to a buffer, or to the best
so far. An input is never changed, so a method that works in place first pays to copy it.

The loops order `items`, the positions of the keys, and add their steps to a `tally`.
"""

from collections.abc import Callable

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit

COMPARISONS, MOVES = 0, 1


def order_keys(values: Array, indices: Array, largest: bool) -> Ints:
    """Smaller is better. NaNs are greatest and tie, the two zeros tie, and the lower index wins a tie."""
    if values.dtype == np.float32:
        bits = values.view(np.int32).astype(np.int64)
        magnitudes = bits & 0x7FFFFFFF
        ranks = np.where(np.isnan(values), 0x7FFFFFFF, np.where(bits < 0, -magnitudes, magnitudes))
    else:
        ranks = values.astype(np.int64)
    keys: Ints = ((~ranks if largest else ranks) << 32) + (indices.astype(np.int64) + 2**31)
    return keys


def select(method: str, keys: Ints, k: int) -> tuple[Ints, Ints, Ints]:
    """For each list: the positions of its best `k` keys, best first; the comparisons; the moves."""
    positions, tallies = _outputs(keys, k)
    if positions.size:
        for row, best, tally in zip(np.ascontiguousarray(keys), positions, tallies, strict=True):
            _ALGORITHMS[method](row, best, tally)
    return positions, tallies[:, COMPARISONS], tallies[:, MOVES]


def merge(keys: Ints, run_lengths: Ints, k: int) -> tuple[Ints, Ints, Ints]:
    """Like `select`, for lists that are sorted runs laid end to end."""
    lengths = np.asarray(run_lengths, np.int64)
    if (lengths < 0).any() or lengths.sum() != keys.shape[1]:  # The compiled loop checks no bounds.
        raise ValueError(f"runs of lengths {lengths.tolist()} do not make a list of {keys.shape[1]} keys")
    positions, tallies = _outputs(keys, k)
    lengths = lengths[lengths > 0]
    ends = np.cumsum(lengths)
    for row, best, tally in zip(np.ascontiguousarray(keys), positions, tallies, strict=True):
        _merge_runs(row, ends - lengths, ends.copy(), best, tally)
    return positions, tallies[:, COMPARISONS], tallies[:, MOVES]


def _outputs(keys: Ints, k: int) -> tuple[Ints, Ints]:
    lists, n = keys.shape
    return np.empty((lists, min(k, n)), np.int64), np.zeros((lists, 2), np.int64)


@jit
def _merge_runs(keys: Ints, heads: Ints, ends: Ints, best: Ints, tally: Ints) -> None:
    live = len(heads)
    for place in range(len(best)):
        winner = 0
        for run in range(1, live):
            if keys[heads[run]] < keys[heads[winner]]:
                winner = run
        tally[COMPARISONS] += live - 1
        tally[MOVES] += 1
        best[place] = heads[winner]
        heads[winner] += 1
        if heads[winner] == ends[winner]:
            live -= 1
            heads[winner], ends[winner] = heads[live], ends[live]


@jit
def _scan(keys: Ints, best: Ints, tally: Ints) -> None:
    for place in range(len(best)):
        leader = -1
        for item in range(len(keys)):
            if place > 0:
                last = best[place - 1]
                tally[COMPARISONS] += 1
                if keys[item] < keys[last] or (keys[item] == keys[last] and item <= last):
                    continue
            tally[COMPARISONS] += leader >= 0
            if leader < 0 or keys[item] < keys[leader]:
                leader = item
                tally[MOVES] += 1
        best[place] = leader


@jit
def _insertion(keys: Ints, best: Ints, tally: Ints) -> None:
    k = len(best)
    for item in range(len(keys)):
        if item >= k:
            tally[COMPARISONS] += 1
            if keys[item] >= keys[best[k - 1]]:
                continue
        hole = min(item, k - 1)
        while hole > 0:
            tally[COMPARISONS] += 1
            if keys[item] >= keys[best[hole - 1]]:
                break
            best[hole] = best[hole - 1]
            tally[MOVES] += 1
            hole -= 1
        best[hole] = item
        tally[MOVES] += 1


@jit
def _sift_down(keys: Ints, heap: Ints, size: int, hole: int, item: int, tally: Ints) -> None:
    """Fills a hole in a max-heap with `item`."""
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size:
            tally[COMPARISONS] += 1
            if keys[heap[child + 1]] > keys[heap[child]]:
                child += 1
        tally[COMPARISONS] += 1
        if keys[item] >= keys[heap[child]]:
            break
        heap[hole] = heap[child]
        tally[MOVES] += 1
        hole = child
    heap[hole] = item
    tally[MOVES] += 1


@jit
def _heapify(keys: Ints, heap: Ints, tally: Ints) -> None:
    for node in range(len(heap) // 2 - 1, -1, -1):
        _sift_down(keys, heap, len(heap), node, heap[node], tally)


@jit
def _sort_heap(keys: Ints, heap: Ints, tally: Ints) -> None:
    for size in range(len(heap) - 1, 0, -1):
        item, heap[size] = heap[size], heap[0]
        tally[MOVES] += 1
        _sift_down(keys, heap, size, 0, item, tally)


@jit
def _replace_worst(keys: Ints, heap: Ints, tally: Ints) -> None:
    for item in range(len(heap), len(keys)):
        tally[COMPARISONS] += 1
        if keys[item] < keys[heap[0]]:
            _sift_down(keys, heap, len(heap), 0, item, tally)


def _copied(count: int, tally: Ints) -> Ints:
    tally[MOVES] += count
    return np.arange(count, dtype=np.int64)


def _heap(keys: Ints, best: Ints, tally: Ints) -> None:
    best[:] = _copied(len(best), tally)
    _heapify(keys, best, tally)
    _replace_worst(keys, best, tally)
    _sort_heap(keys, best, tally)


@jit
def _swap_down(keys: Ints, heap: Ints, size: int, node: int, tally: Ints) -> None:
    while 2 * node + 1 < size:
        child = 2 * node + 1
        tally[COMPARISONS] += 1 + (child + 1 < size)
        if child + 1 < size and keys[heap[child + 1]] > keys[heap[child]]:
            child += 1
        if keys[heap[node]] >= keys[heap[child]]:
            break
        heap[node], heap[child] = heap[child], heap[node]
        tally[MOVES] += 2
        node = child


@jit
def _textbook_heapsort(keys: Ints, heap: Ints, tally: Ints) -> None:
    for node in range(len(heap) // 2 - 1, -1, -1):
        _swap_down(keys, heap, len(heap), node, tally)
    for size in range(len(heap) - 1, 0, -1):
        heap[0], heap[size] = heap[size], heap[0]
        tally[MOVES] += 2
        _swap_down(keys, heap, size, 0, tally)


def _heapsort(keys: Ints, best: Ints, tally: Ints) -> None:
    """By swaps. `heap` with every row kept is the same sort with holes, which move half as much."""
    items = _copied(len(keys), tally)
    _textbook_heapsort(keys, items, tally)
    best[:] = items[: len(best)]


@jit
def _merge_level(keys: Ints, source: Ints, target: Ints, width: int, k: int, tally: Ints) -> None:
    """Merges the runs in pairs. A run starts at each multiple of `width`, and has at most `k` items."""
    n, kept = len(keys), min(width, k)
    for start in range(0, n, 2 * width):
        left, right = start, min(start + width, n)
        left_end, right_end = min(left + kept, n), min(right + kept, n)
        for place in range(start, min(start + min(2 * width, k), n)):
            tally[COMPARISONS] += left < left_end and right < right_end
            tally[MOVES] += 1
            if right == right_end or (left < left_end and keys[source[left]] <= keys[source[right]]):
                target[place] = source[left]
                left += 1
            else:
                target[place] = source[right]
                right += 1


def _mergesort(keys: Ints, best: Ints, tally: Ints) -> None:
    # The first level reads the input where it is, so there is no copy to pay for.
    source, target = np.arange(len(keys), dtype=np.int64), np.empty(len(keys), np.int64)
    for level in range(max(1, (len(keys) - 1).bit_length())):
        _merge_level(keys, source, target, 1 << level, len(best), tally)
        source, target = target, source
    best[:] = source[: len(best)]


@jit
def _pop_bottom_up(keys: Ints, heap: Ints, popped: Ints, tally: Ints) -> None:
    """The last item mostly belongs near a leaf, so the hole sinks all the way and the item climbs."""
    for place in range(len(popped)):
        popped[place] = heap[0]
        tally[MOVES] += 1
        if place == len(popped) - 1:
            break
        size = len(heap) - 1 - place
        item, hole = heap[size], 0
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            if child + 1 < size:
                tally[COMPARISONS] += 1
                if keys[heap[child + 1]] > keys[heap[child]]:
                    child += 1
            heap[hole] = heap[child]
            tally[MOVES] += 1
            hole = child
        while hole > 0:
            parent = (hole - 1) // 2
            tally[COMPARISONS] += 1
            if keys[item] <= keys[heap[parent]]:
                break
            heap[hole] = heap[parent]
            tally[MOVES] += 1
            hole = parent
        heap[hole] = item
        tally[MOVES] += 1


def _lazyheap(keys: Ints, best: Ints, tally: Ints) -> None:
    merits = ~keys  # Puts the best at the root of a max-heap.
    heap = _copied(len(keys), tally)
    _heapify(merits, heap, tally)
    _pop_bottom_up(merits, heap, best, tally)


@jit
def _swap(items: Ints, first: int, second: int, tally: Ints) -> None:
    if first != second:
        items[first], items[second] = items[second], items[first]
        tally[MOVES] += 2


@jit
def _order(keys: Ints, items: Ints, first: int, second: int, tally: Ints) -> None:
    tally[COMPARISONS] += 1
    if keys[items[second]] < keys[items[first]]:
        _swap(items, first, second, tally)


@jit
def _partition_at(keys: Ints, items: Ints, k: int, tally: Ints) -> None:
    """Brings the best `k` items to the front, in any order."""
    low, high = 0, len(items) - 1
    while low < k <= high:
        middle = (low + high) // 2
        _order(keys, items, low, high, tally)
        if high - low == 1:
            break
        _order(keys, items, low, middle, tally)
        _order(keys, items, middle, high, tally)
        if high - low == 2:
            break
        # The other two of the three stop the scans at the ends.
        _swap(items, middle, high - 1, tally)
        pivot, left, right = keys[items[high - 1]], low, high - 1
        while True:
            left, right = left + 1, right - 1
            while keys[items[left]] < pivot:
                left += 1
            while keys[items[right]] > pivot:
                right -= 1
            if left >= right:
                break
            _swap(items, left, right, tally)
        tally[COMPARISONS] += (left - low) + (high - 1 - right)  # One for each step of either scan.
        _swap(items, left, high - 1, tally)
        low, high = (left + 1, high) if left < k else (low, left - 1)


def _quickselect(keys: Ints, best: Ints, tally: Ints) -> None:
    items = _copied(len(keys), tally)
    _partition_at(keys, items, len(best), tally)
    best[:] = items[: len(best)]
    _heapify(keys, best, tally)
    _sort_heap(keys, best, tally)


_ALGORITHMS: dict[str, Callable[[Ints, Ints, Ints], None]] = {
    "scan": _scan,
    "insertion": _insertion,
    "heap": _heap,
    "heapsort": _heapsort,
    "mergesort": _mergesort,
    "lazyheap": _lazyheap,
    "quickselect": _quickselect,
}
