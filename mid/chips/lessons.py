"""What the plans of earlier cuts have shown of the rough prices."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from tilewright.frontend.graph.ir import Value


class Item(NamedTuple):
    """What a rough price is for: the op that makes a `value` in one `way`, or a collective on that value."""

    value: Value
    is_collective: bool
    way: Hashable


class Lessons:
    """An item that was planned costs what it did then. Its other ways are taken to be as far off as that one was.

    If it `is_hopeful`, they are no further off than ops are as a rule, since a bad plan may be that way's own fault,
    and by no more cycles than that one was, since those may be a fixed cost.
    """

    def __init__(self) -> None:
        self.is_hopeful = False
        self._cycles: dict[Item, float] = {}
        self._ratios: dict[tuple[Value, bool], float] = {}
        self._excesses: dict[tuple[Value, bool], float] = {}
        self._usual_ratio = 1.0

    def learn(self, items: Mapping[str, tuple[Item, float]], steps: Iterable[tuple[Sequence[str], int]]) -> None:
        """`items` have rough prices, by the values that each chip makes for them. Each step has values and cycles."""
        rough, spent = dict(items.values()), Counter[Item]()
        for names, cycles in steps:
            owners = {items[name][0] for name in names if name in items}
            total = sum(rough[item] for item in owners)
            spent.update({item: round(cycles * rough[item] / total) for item in owners if total})
        priced = {item: price for item, price in rough.items() if price and spent[item]}
        self._cycles |= {item: spent[item] for item in priced}
        for item, price in priced.items():
            self._ratios[item[:2]] = min(spent[item] / price, self._ratios.get(item[:2], spent[item] / price))
            self._excesses[item[:2]] = max(spent[item] - price, 0)
        self._usual_ratio = spent.total() / sum(priced.values()) if priced else 1.0

    def total(self, items: Mapping[str, tuple[Item, float]]) -> float:
        return sum(starmap(self.corrected, dict(items.values()).items()))

    def corrected(self, item: Item, rough: float) -> float:
        if item in self._cycles and rough < math.inf:
            return self._cycles[item]
        ratio = self._ratios.get(item[:2], 1.0 if item.is_collective else self._usual_ratio)
        if not self.is_hopeful:
            return rough * ratio
        return min(rough * min(ratio, self._usual_ratio), rough + self._excesses.get(item[:2], math.inf))
