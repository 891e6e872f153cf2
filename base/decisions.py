"""The record of one choice that the planner made."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

Origin: TypeAlias = Literal["search", "held", "recipe", "pin"]


class Option(Struct, frozen=True):
    """`estimate` is for the whole plan, with this option taken and the other decisions kept.

    With a `doubt`, it is a rough price that may be off by about so many cycles. `simulated` is the timing-only cycles
    of the best plan with this option that the search timed.
    """

    value: str
    estimate: int
    simulated: int | None = None
    doubt: int = 0


class Rejection(Struct, frozen=True):
    value: str
    reason: str


class Decision(Struct, frozen=True):
    """`rounding` marks a decision that splits a reduction, and so may change the last bits of a result."""

    key: str
    chosen: str
    options: tuple[Option, ...] = ()
    rejected: tuple[Rejection, ...] = ()
    rounding: bool = False
    origin: Origin = "search"
    axes: tuple[str, ...] = ()  # what the numbers of a grid stand for


def timed_rivals(decisions: Iterable[Decision]) -> int:
    """How many of the options that were not taken have been simulated, and not only estimated."""
    return sum(o.simulated is not None and o.value != each.chosen for each in decisions for o in each.options)
