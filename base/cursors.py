"""A number that the pass of a loop decides, such as which block of a tensor comes next."""

from collections.abc import Mapping
from typing import NamedTuple

from tilewright.base.arrays import Array, Ints

CHIP = "the chip"  # counts as a loop, whose pass is the number of the chip. Chip 0 is the one that is timed


class Cursor(NamedTuple):
    """`(first + step * pass) // divisor`, and that modulo `modulus` if there is one. With no loop the pass is 0."""

    loop: str = ""
    first: int = 0
    step: int = 1
    divisor: int = 1
    modulus: int = 0

    def at(self, passes: Mapping[str, int]) -> int:
        turn = passes.get(CHIP, 0) if self.loop == CHIP else passes[self.loop] if self.loop else 0
        number = (self.first + self.step * turn) // self.divisor
        return number % self.modulus if self.modulus else number

    def digit(self, place: int, base: int) -> "Cursor":
        """Of a plain count, as a number of several digits."""
        return self._replace(divisor=place, modulus=base)

    def __str__(self) -> str:
        if not self.loop:
            return str(self.at({}))
        count = self.loop if (self.first, self.step) == (0, 1) else f"({self.first}+{self.step}*{self.loop})"
        return count + f"//{self.divisor}" * (self.divisor > 1) + f"%{self.modulus}" * (self.modulus > 0)


class Shift(NamedTuple):
    """The sum of some cursors, each times its step, picks a call's arguments: `arguments[i]` where it is `amounts[i]`.

    The amounts ascend, and `shares` has the share of the passes in which each one occurs.
    """

    terms: tuple[tuple[Cursor, int], ...]
    amounts: Ints
    shares: Array
    arguments: Ints

    def amount(self, passes: Mapping[str, int]) -> int:
        return sum(cursor.at(passes) * step for cursor, step in self.terms)

    def row(self, passes: Mapping[str, int]) -> int:
        return int(self.amounts.searchsorted(self.amount(passes)))
