"""A plan's decisions, with equal layers as one, and each option priced as the pins that take it."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.base.decisions import Decision, Option
from tilewright.base.grouping import grouped
from tilewright.runtime.profile.naming import labelled, merged, pattern

# The end of `y.2.memory` or of `y.route2`. Such numbers count within one statement, where prices do not add up.
_WITHIN_A_LAYER = re.compile(r"(?:\.\d+)?\.[^.]*$")


class Offer(NamedTuple):
    """An option, taken in every layer. `estimate` is of the whole plan, and `change` is against the chosen one.

    With a `doubt` both are rough, and compiling with the `pins` gives others. `timed` is the change that the search
    simulated, with whatever else it then decided.
    """

    value: str
    pins: dict[str, str]
    estimate: int
    change: int
    doubt: int
    timed: int | None


class Choice(NamedTuple):
    """One decision, or the equal ones of several layers."""

    decision: Decision
    keys: list[str]

    @property
    def name(self) -> str:
        return merged(self.keys)

    @property
    def pin(self) -> str:
        """Of the option that was chosen."""
        return " ".join(f"--pin {shlex.quote(f'{key}={self.decision.chosen}')}" for key in self.keys)

    @property
    def offers(self) -> list[Offer]:
        """The cheapest first. A plan that did not fit has none."""
        decision, layers = self.decision, len(self.keys)
        taken = next((option for option in decision.options if option.value == decision.chosen), None)
        if taken is None:
            return []

        def offer(option: Option) -> Offer:
            change = layers * (option.estimate - taken.estimate)
            is_timed = layers == 1 and option is not taken
            timed = option.simulated - taken.simulated if is_timed and option.simulated and taken.simulated else None
            pins = dict.fromkeys(self.keys, option.value)
            return Offer(option.value, pins, taken.estimate + change, change, layers * option.doubt, timed)

        return sorted(map(offer, decision.options), key=lambda each: each.change)

    @property
    def rival(self) -> Offer | None:
        """One whose price is exact, if there is any."""
        others = (offer for offer in self.offers if offer.value != self.decision.chosen)
        return min(others, key=lambda offer: (bool(offer.doubt), offer.change), default=None)

    def axes(self, value: str) -> str:
        return labelled(value, self.decision.axes).replace(" x ", " \N{MULTIPLICATION SIGN} ")


def choices(decisions: Sequence[Decision]) -> list[Choice]:
    def likeness(decision: Decision) -> tuple[object, ...]:
        prices = tuple((option.value, option.estimate, option.doubt) for option in decision.options)
        return pattern(decision.key), *_WITHIN_A_LAYER.findall(decision.key), decision.chosen, decision.origin, prices

    return [Choice(same[0], [each.key for each in same]) for same in grouped(decisions, likeness).values()]
