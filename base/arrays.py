"""Names for NumPy types, and the few index tricks that tables of columns need."""

from collections.abc import Iterator
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]

Count = TypeVar("Count", int, Ints)


@overload
def ceil_div(count: Count, size: int) -> Count: ...
@overload
def ceil_div(count: int | Ints, size: Ints) -> Ints: ...
def ceil_div(count: Any, size: Any) -> Any:
    return -(-count // size)


def round_up(count: Count, multiple: int) -> Count:
    return ceil_div(count, multiple) * multiple


def most(values: Array) -> int:
    """The largest, as a whole number. On a short column this is several times faster than `max`."""
    return int(values[values.argmax()])


def always(condition: Any) -> bool:
    """Whether it holds, for a number or for all of an array. `np.all` takes far longer for a number."""
    return bool(condition.all() if isinstance(condition, np.ndarray) else condition)


def equal_rows(table: Ints) -> Iterator[Ints]:
    """The indices of each set of equal rows in a 2-D table."""
    order = np.lexsort(table.T)
    changes = np.flatnonzero((np.diff(table[order], axis=0) != 0).any(axis=1))
    yield from np.split(order, changes + 1) if len(order) else ()


def stable_order(values: Ints) -> Ints:
    """Of numbers from 0 up. NumPy sorts by radix, many times faster, if they have a narrow type."""
    return np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")


def rank_within(groups: Ints) -> Ints:
    """For each entry, how many earlier entries belong to the same group."""
    order = stable_order(groups)
    sizes = np.bincount(groups)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def distinct(values: Ints) -> Ints:
    """In order. np.unique hashes, which is many times slower on the nearly sorted columns met here."""
    ordered = np.sort(values, kind="stable")
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new]


def numbered(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values in order, and the number of each value among them."""
    if len(values) and 0 <= values.min() <= values.max() < 4 * len(values):
        present = np.bincount(values) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1)[values]
    order = np.argsort(values, kind="stable")
    is_new = np.diff(values[order], prepend=values[order[:1]] - 1) != 0
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(is_new) - 1
    return values[order[is_new]], numbers


def distinct_rows(table: Ints) -> tuple[Ints, Ints]:
    """The index of one row of each kind in a 2-D table, and the kind of every row."""
    kinds = np.zeros(len(table), np.int64)
    for column in table.T:
        if len(column) and column.min() < column.max():
            kinds = numbered(kinds * (column.max() + 1) + column)[1]
    examples = np.zeros(kinds.max(initial=-1) + 1, np.int64)
    examples[kinds] = np.arange(len(kinds))
    return examples, kinds


def sum_by(groups: Ints, amounts: Ints, count: int = 0) -> Ints:
    totals = np.zeros(max(count, groups.max(initial=-1) + 1), np.int64)
    np.add.at(totals, groups, amounts)
    return totals


def starts_of(sizes: Ints) -> Ints:
    """Where each of several things begins when they are laid end to end."""
    return np.cumsum(sizes) - sizes


def last_entries(array: Array, shape: Shape) -> Array:
    """A view of its far corner."""
    corner = [slice(whole - part, None) for whole, part in zip(array.shape, shape, strict=True)]
    return array[tuple(corner)] if corner else array
