"""How one decision is answered while a region is drafted."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tilewright.base.decisions import Origin
from tilewright.base.errors import listing
from tilewright.mid.emit.constraints import Constraint, Violation

Fault: TypeAlias = Callable[[str], str | None]


class Question(NamedTuple):
    """A decision as one draft met it. The planner may take any of `open`; a pin, any of `options` and more."""

    key: str
    chosen: str
    options: tuple[str, ...]
    open: tuple[str, ...]
    rejected: Mapping[str, str]
    rounding: bool
    origin: Origin
    about: Hashable
    axes: tuple[str, ...] = ()


class Chooser:
    """Answers from the `constraints`, else from what the planner has `picked`, else with the first option."""

    def __init__(self, constraints: Mapping[str, Constraint], picked: Mapping[str, str]) -> None:
        self.constraints = constraints
        self.picked = picked
        self.questions: dict[str, Question] = {}
        self._met: set[str] = set()
        self._refused: dict[str, Violation] = {}

    def decide(
        self,
        key: str,
        options: Sequence[str],
        *,
        rejected: Mapping[str, str] = {},
        fault: Fault | None = None,
        modes: Mapping[str, Sequence[str]] = {},
        rounding: bool = False,
        about: Hashable = None,
        axes: Sequence[str] = (),
    ) -> str:
        """`fault` judges values that are not listed. A mode is a value that stands for a set of options;
        the mode `auto` is also what the planner may take when nothing is constrained. An answer is worth reconsidering
        when the options change, or what it is `about` does. `axes` name the numbers of a grid.
        """

        def reason_against(value: str) -> str | None:
            if value in options:
                return None
            return rejected.get(value) or (fault(value) if fault else "there is no such option")

        origin: Origin = "search"
        allowed = tuple(modes.get("auto", options))
        if constraint := self.constraints.get(key):
            reason = None if modes.get(constraint.value) else reason_against(constraint.value)
            if reason is None:
                allowed, origin = tuple(modes.get(constraint.value, [constraint.value])), constraint.origin
                self._met.add(key)
            else:
                valid = f"valid here: {listing([*filter(modes.get, modes), *options])}"
                self._refused[key] = Violation(constraint, reason, valid)
        chosen = self.picked.get(key, allowed[0])
        if chosen not in allowed and (origin != "search" or modes or reason_against(chosen)):
            chosen = allowed[0]
        listed = tuple(options) if chosen in options else (chosen, *options)
        self.questions[key] = Question(key, chosen, listed, allowed, rejected, rounding, origin, about, tuple(axes))
        return chosen

    def settle(self, key: str) -> None:
        """Of a decision that another one has answered."""
        self._met.add(key)

    def unmet(self) -> dict[str, Violation]:
        absent = "with the other choices as they are, this decision does not arise"
        pending = (
            (key, constraint)
            for key, constraint in self.constraints.items()
            if key not in self._met and not constraint.general
        )
        return {key: self._refused.get(key) or Violation(constraint, absent) for key, constraint in pending}
