"""The rough prices of all the options of one decision, which tell the search what is worth drafting."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.lazy import lazy

OVERFLOW = 1e9  # cycles for a byte too many, which is more than any option could gain


@dataclass(frozen=True, slots=True)
class Quote:
    """Each figure is a number, or an array whose last axis is the options. Bytes are those of the fullest tile.

    Options of different `kinds` leave their results in unlike layouts, which may suit the readers or not, and
    those of the options that are words are negative. Until some
    options have been drafted, the cycles are taken to be wrong by the share `doubt`. Wherever the operands lay, no
    option would take less than `least`. The option that comes closest has its first operand on the grid `wish`.
    """

    cycles: Any = 0
    permanent: Any = 0
    working: Any = 0
    kinds: Ints | None = None
    doubt: float = 0.1
    least: float = 0
    wish: str = ""

    def __add__(self, other: "Quote") -> "Quote":
        sums = (self.cycles + other.cycles, self.permanent + other.permanent, self.working + other.working)
        kinds = other.kinds if self.kinds is None else self.kinds
        return Quote(*sums, kinds, max(self.doubt, other.doubt), self.least + other.least, self.wish or other.wish)

    @property
    def columns(self) -> list[Array]:
        figures = np.asarray(self.cycles), np.asarray(self.permanent), np.asarray(self.working)
        shape = np.broadcast(*figures).shape  # several times quicker than `np.broadcast_arrays`
        return [each if each.shape == shape else np.full(shape, each) for each in figures]

    def unless(self, mask: Any, other: "Quote") -> "Quote":
        """With the figures of `other` wherever the mask holds."""
        cycles, permanent = np.where(mask, other.cycles, self.cycles), np.where(mask, other.permanent, self.permanent)
        return Quote(cycles, permanent, np.where(mask, other.working, self.working), self.kinds, self.doubt)

    @staticmethod
    def of_each(*quotes: "Quote", kinds: Ints | None = None, doubt: float = 0.1) -> "Quote":
        """The options of one after those of another."""
        by_figure = zip(*(quote.columns for quote in quotes), strict=True)
        cycles, permanent, working = (np.concatenate(columns, axis=None) for columns in by_figure)
        least, wish = max(quote.least for quote in quotes), max(quote.wish for quote in quotes)
        return Quote(cycles, permanent, working, kinds, doubt, least, wish)


class Stake(NamedTuple):
    """Of a decision with no quote: the most that leaving its first option could save, in cycles and permanent bytes.

    Unless it `is_local`, the readers of the site's results could gain too.
    """

    cycles: float
    bytes: float = 0
    is_local: bool = False


class Tariff(NamedTuple):
    """The terms of a quote: the cycles that a permanent `byte` is worth, and the `room` in which a site has to work.

    Of a long table of grids, about `breadth` are priced in full.
    """

    byte: float
    room: int
    breadth: int

    def cost(self, quote: Quote) -> Any:
        """The room already allows for the least that any option must keep for ever."""
        footprint = quote.working + quote.permanent - np.min(quote.permanent)
        return quote.cycles + self.byte * quote.permanent + OVERFLOW * np.maximum(footprint - self.room, 0)

    def cheaper(self, first: Quote, second: Quote) -> Quote:
        """For each option, the better of two ways to carry it out."""
        return first.unless(second.cycles - first.cycles < self.byte * (first.permanent - second.permanent), second)

    def best(self, quote: Quote) -> Quote:
        """Along the first axis of its arrays."""
        cycles, permanent, working = quote.columns
        best = np.argmin(self.cost(Quote(cycles, permanent, working)), axis=0)
        at = (best, np.arange(len(best))) if best.ndim else best
        cycles, permanent, working = cycles[at], permanent[at], working[at]
        return Quote(cycles, permanent, working, quote.kinds, quote.doubt, quote.least, quote.wish)


class Ranking:
    """The positions of some options, by their cost under a tariff. The best may be `limited` to some."""

    def __init__(self, quote: Quote, tariff: Tariff, passes: int, limited: list[int]) -> None:
        cycles, self.permanent, working = quote.columns
        self.cycles, self.footprint, self.doubt = cycles * passes, self.permanent + working, quote.doubt
        self.least, self.wish = quote.least * passes, quote.wish
        self._cost, self._kinds = tariff.cost(Quote(self.cycles, self.permanent, working)), quote.kinds
        self.best = min(limited, key=self._cost.__getitem__) if limited else int(self._cost.argmin())

    @lazy
    def order(self) -> Ints:
        return np.argsort(self._cost, kind="stable")

    def is_word(self, position: int) -> bool:
        """Such an option has a closed form of its own, whose errors do not cancel against the others'."""
        return self._kinds is not None and bool(self._kinds[position] < 0)

    @lazy
    def leaders(self) -> list[int]:
        """The best of each kind, in their order."""
        if self._kinds is None:
            return []
        leaders: list[int] = self.order[np.sort(np.unique(self._kinds[self.order], return_index=True)[1])].tolist()
        return leaders
