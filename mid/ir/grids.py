"""Even grids of shards: all the useful ones as a table, and any that a user names."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div

_GRID = re.compile(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})*")


def spell(parts: Sequence[int] | Ints) -> str:
    return "x".join(map(str, parts)) or "1"


@lru_cache(maxsize=1 << 10)
def read(text: str) -> Shape:
    return tuple(map(int, text.split("x")))


class Grids(Sequence[str]):
    """The options of a decision: some `words`, and then a grid for each row of a `table`. Few are ever spelled."""

    def __init__(self, table: Ints, words: tuple[str, ...] = ()) -> None:
        self.table, self.words = table, words
        self._positions = {word: position for position, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words) + len(self.table)

    def __getitem__(self, position: Any) -> Any:
        if position < len(self.words):
            return self.words[position]
        text = spell(self.table[position - len(self.words)].tolist())
        self._positions[text] = position
        return text

    def __contains__(self, text: Any) -> bool:
        return self.index(text) >= 0

    def index(self, text: Any, start: int = 0, stop: int = 0) -> int:
        """-1 for one that is not here."""
        if text not in self._positions:
            parts = read(text) if _GRID.fullmatch(text) else ()
            is_row = (self.table == parts).all(axis=1) if len(parts) == self.table.shape[1] else np.zeros(1, bool)
            self._positions[text] = len(self.words) + int(is_row.argmax()) if is_row.any() else -1
        return self._positions[text]


def fault(text: str, shape: Shape, grains: Shape, tiles: int, axes: str) -> str | None:
    """Why `text` is no grid for this shape, if it is none. `axes` says what the numbers stand for."""
    shape, grains = shape or (1,), grains or (1,)
    if not _GRID.fullmatch(text) or len(read(text)) != len(shape):
        return f"a grid is {len(shape)} positive numbers joined by x: {axes}"
    for parts, extent, grain in zip(read(text), shape, grains, strict=True):
        if parts > ceil_div(extent, grain):
            steps = f" in steps of {min(grain, extent)}" if grain > 1 else ""
            return f"a length of {extent}{steps} cannot be cut into {parts} parts"
    if math.prod(read(text)) > tiles:
        return f"it needs {math.prod(read(text)):,} tiles, and there are {tiles:,}"
    return None


def count_fault(text: str) -> str | None:
    return None if re.fullmatch(r"[1-9][0-9]{0,8}", text) else "it must be a positive number"


@lru_cache(maxsize=1 << 12)
def useful_parts(units: int, most: int) -> Ints:
    """The numbers of parts at which the largest part gets smaller."""
    counts = np.arange(1, min(units, most) + 1)
    return counts[np.unique(-units // counts, return_index=True)[1]]


@lru_cache(maxsize=1 << 6)
def all_grids(units: Shape, tiles: int) -> Ints:
    """`[grid, axis]`: every useful way to cut this many grains on each axis."""
    grids = np.ones((1, 0), np.int64)
    for count in units:
        choices = useful_parts(count, tiles)
        grid, choice = np.nonzero(np.outer(grids.prod(axis=1), choices) <= tiles)
        grids = np.column_stack([grids[grid], choices[choice]])
    return grids


@lru_cache(maxsize=1 << 8)
def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def budgets(tiles: int, ratio: int) -> Iterator[int]:
    while tiles > 1:
        yield tiles
        tiles //= ratio
    yield 1


@lru_cache(maxsize=1 << 10)
def even_grids(shape: Shape, grains: Shape, tiles: int, ratio: int = 8) -> tuple[str, ...]:
    """Grids with the fewest rows, elements or columns in a shard, then on `ratio` times fewer tiles, and so on."""
    if not shape:
        return ("1",)
    grids = all_grids(tuple(map(ceil_div, shape, grains)), tiles)
    sizes = shard_sizes(grids, shape, grains)
    elements, used, column_parts = sizes.prod(axis=1), grids.prod(axis=1), grids[:, -1]
    rows = elements // sizes[:, -1]
    rankings = [
        (used, elements, rows),
        (used, column_parts, elements),
        (used, elements, column_parts),
        (used, elements, -column_parts),
        (used, np.maximum(rows, sizes[:, -1]), elements // (elements.min() * 1.1 + 1)),
        *((used, column_parts, elements, used > budget) for budget in budgets(int(used.max()), ratio)),
    ]
    return tuple(dict.fromkeys(spell(grids[np.lexsort(keys)[0]]) for keys in rankings))


def shard_sizes(grids: Ints, shape: Shape, grains: Shape) -> Ints:
    """`[grid, axis]`: the extents of the largest shard."""
    units = np.array(tuple(map(ceil_div, shape, grains)))
    return np.asarray(np.minimum(-(-units // grids) * np.array(grains), np.array(shape)))
