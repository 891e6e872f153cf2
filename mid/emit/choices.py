"""How one decision is answered while a site is drafted.

What a draft asks next depends only on the answers so far, so the drafts of a site make a tree of questions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilewright.base.decisions import Origin
from tilewright.base.errors import listing
from tilewright.mid.cost.quotes import Quote, Ranking, Stake, Tariff
from tilewright.mid.emit.constraints import KERNELS, Constraint, Violation

Fault: TypeAlias = Callable[[str], str | None]
ILLEGAL, PINNABLE, OPEN = range(3)
NAMED_IN_HELP = 8  # options


class Answers(NamedTuple):
    """The search's `picks` are taken where they are open to it. That of the key `forced` need only be legal.

    Any other decision takes the option that is quoted best under the `tariff`, or else its first.
    """

    picks: Mapping[str, str]
    tariff: Tariff
    forced: str = ""


@dataclass(eq=False, slots=True)
class Question:
    """The search may take any legal value, unless it is `limited` to some. A long list of `options` is made late."""

    key: str
    options: Sequence[str]
    limited: Sequence[str]
    rejected: Mapping[str, str]
    rounding: bool
    origin: Origin
    axes: Sequence[str]
    is_quoted: bool
    stake: Stake | None
    violation: Violation | None = None
    rankings: dict[Tariff, Ranking] = field(default_factory=dict)
    verdicts: dict[str, int] = field(default_factory=dict)
    branches: dict[str, Any] = field(default_factory=dict)  # by answer: the next question, or what was drafted

    @property
    def open(self) -> Sequence[str]:
        return self.limited or self.options

    @property
    def is_open(self) -> bool:
        return len(self.open) != 1

    def answer(self, answers: Answers) -> str | None:
        """None if that takes a verdict or a quote that only a draft can give."""
        if (pick := answers.picks.get(self.key)) is not None:
            if (verdict := self.verdicts.get(pick)) is None:
                return None
            if verdict == OPEN or (verdict == PINNABLE and self.key == answers.forced):
                return pick
        if not (self.is_quoted and self.is_open):
            return self.open[0]
        return self.options[ranking.best] if (ranking := self.rankings.get(answers.tariff)) else None


class Chooser:
    """Walks down the tree that starts at `roots[""]`, and adds to it. If `is_quoting`, it quotes all that it passes."""

    def __init__(
        self, constraints: Mapping[str, Constraint], answers: Answers, roots: dict[str, Any], is_quoting: bool = False
    ) -> None:
        self.constraints = constraints
        self.tariff = answers.tariff
        self.questions: dict[str, Question] = {}
        self.picks: dict[str, str] = {}
        self.firm: dict[str, str] = {}  # less those that only follow an exact quote
        self._answers, self._is_quoting = answers, is_quoting
        self._branches, self._last = roots, ""
        self._settled: set[str] = set()

    def decide(
        self,
        key: str,
        options: Sequence[str] | Callable[[], Sequence[str]],
        *,
        rejected: Mapping[str, str] = {},
        fault: Fault | None = None,
        modes: Mapping[str, Sequence[str]] = {},
        rounding: bool = False,
        axes: Sequence[str] = (),
        quote: Callable[[], Quote] | None = None,
        stake: Callable[[], Stake] | None = None,
        passes: int = 1,
        is_exact: bool = False,
    ) -> str:
        """`fault` judges values that are not listed. A mode is a value that stands for a set of options; the mode
        `auto` is also what the search may take if nothing is asked. `axes` name the numbers of a grid.

        `quote` prices all the options at once, and `stake` bounds them, for each of so many `passes`. Each is called
        only when that is needed. A quote that `is_exact` is followed afresh wherever the search has not overruled it.
        """
        if key in self.picks and not callable(options) and self.picks[key] in options:
            return self.picks[key]

        def reason_against(value: str) -> str | None:
            if isinstance(options, list | tuple) and value in options:
                return None
            return rejected.get(value) or (fault(value) if fault else "there is no such option")

        def rank(question: Question) -> Ranking:
            assert quote
            listed = question.options = question.options or (options() if callable(options) else options)
            positions = [listed.index(value) for value in question.limited if value in listed]
            return question.rankings.setdefault(self.tariff, Ranking(quote(), self.tariff, passes, positions))

        if (question := self._branches.get(self._last)) is None:
            listed, limited = () if callable(options) else options, modes.get("auto", ())
            own = stake and key not in self.constraints and stake()
            at_stake = own._replace(cycles=own.cycles * passes) if own else None
            question = Question(key, listed, limited, rejected, rounding, "search", axes, bool(quote), at_stake)
            if (asked := self.constraints.get(key)) and (modes.get(asked.value) or not reason_against(asked.value)):
                question.limited, question.origin = modes.get(asked.value, (asked.value,)), asked.origin
            elif asked:
                best = rank(question).order[:NAMED_IN_HELP].tolist() if quote else range(len(listed))
                valid = listing([*filter(modes.get, modes), *map(question.options.__getitem__, best)])
                question.violation = Violation(asked, reason_against(asked.value) or "", f"valid here: {valid}")
            self._branches[self._last] = question
        if (pick := self._answers.picks.get(key)) is not None and pick not in question.verdicts:
            verdict = ILLEGAL if reason_against(pick) else PINNABLE if question.limited else OPEN
            question.verdicts[pick] = OPEN if pick in question.limited else verdict
        chosen = question.answer(self._answers)
        if chosen is None or (
            (self._is_quoting or (is_exact and question.is_open)) and quote and self.tariff not in question.rankings
        ):
            rank(question)
            chosen = question.answer(self._answers)
            assert chosen is not None
        self.questions[key], self.picks[key] = question, chosen
        ranking = question.rankings.get(self.tariff) if is_exact else None
        if not (ranking and question.options[ranking.best] == chosen):
            self.firm[key] = chosen
        self._branches, self._last = question.branches, chosen
        return chosen

    @property
    def kernels(self) -> str:
        """Whose kernels the plan has. Without a runtime, they are all our own."""
        return asked.value if (asked := self.constraints.get(KERNELS)) else "custom"

    def expected(self, key: str) -> str | None:
        """The answer that a decision has had, or is constrained to have."""
        return self.picks.get(key) or (constraint.value if (constraint := self.constraints.get(key)) else None)

    def settle(self, key: str) -> None:
        """Notes that another decision has answered this one."""
        self._settled.add(key)

    def end(self, leaf: Callable[[], Any]) -> Any:
        """Gives the leaf of these answers, which is made if they have none yet."""
        if self._last not in self._branches:
            self._branches[self._last] = leaf()
        return self._branches[self._last]

    def violations(self) -> dict[str, Violation]:
        found, absent = {}, "with the other choices as they are, this decision does not arise"
        for key, constraint in self.constraints.items():
            if constraint.general or key in self._settled:
                continue
            if (
                violation := question.violation
                if (question := self.questions.get(key))
                else Violation(constraint, absent)
            ):
                found[key] = violation
        return found
