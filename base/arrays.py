"""Names for NumPy types, and the few index tricks that tables of columns need."""

from collections.abc import Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]

Count = TypeVar("Count", int, Ints)


def ceil_div(count: Count, size: int) -> Count:
    return -(-count // size)


def round_up(count: Count, multiple: int) -> Count:
    return ceil_div(count, multiple) * multiple


def equal_rows(table: Ints) -> Iterator[Ints]:
    """The indices of each set of equal rows in a 2-D table."""
    order = np.lexsort(table.T)
    changes = np.flatnonzero((np.diff(table[order], axis=0) != 0).any(axis=1))
    yield from np.split(order, changes + 1) if len(order) else ()


def rank_within(groups: Ints) -> Ints:
    """For each entry, how many earlier entries belong to the same group."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
