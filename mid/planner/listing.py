"""The price of each option of a decision: the estimate of the plan that pins it, and holds the rest as its recipe.

The options that could matter are drafted. The others are listed by their quotes, with how far those may be off.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from tilewright.base.decisions import Option, Rejection
from tilewright.mid.emit.choices import Question
from tilewright.mid.planner.assignment import Assignment, Trial
from tilewright.mid.planner.bounds import Record
from tilewright.mid.planner.tables import Row, Table

LISTED = 6  # of a long list of options, besides the best of each kind
DRAFTED = 2  # of those
MOST_SURROUNDINGS = 8


class _Change(NamedTuple):
    """Of the site `offset` places after the pinned one: its row and its wiring, and its row with the pin."""

    offset: int
    before: tuple[Row, Hashable]
    row: Row


class Listing:
    """Equal layers in equal surroundings have equal trials, which are worked out once."""

    def __init__(self, plan: Assignment, records: Mapping[tuple[Table, str], Record]) -> None:
        self._plan, self._records = plan, records
        self._changes: dict[tuple[Row, str, str], list[list[_Change]]] = {}
        self._quoted: dict[tuple[Row, str], dict[str, Option | None]] = {}

    def priced(self, index: int, question: Question) -> Iterator[Option | Rejection]:
        plan, now = self._plan, self._plan.score
        yield Option(plan.rows[index].picks[question.key], now.cycles)
        for value, quoted in self._options(index, question).items():
            if quoted:
                yield quoted
                continue
            trial = self._trial(index, question.key, value)
            if trial.score.broken_pins > now.broken_pins:
                yield Rejection(value, "it rules out a pin")
            elif trial.score.overflow and not now.overflow:
                needed = int(plan.need_with(trial.rows).max()) + trial.score.permanent
                yield Rejection(value, f"it needs about {needed:,} bytes on a tile, of {plan.capacity:,}")
            else:
                yield Option(value, trial.score.cycles, doubt=self._doubt(trial, index, question.key))

    def trials(self, index: int) -> Iterator[Trial]:
        """Of each option that the search may take, and that is listed by its draft."""
        for key, question in self._plan.rows[index].questions.items():
            for value, quoted in self._options(index, question).items() if question.is_open else ():
                if not quoted and value in question.open:
                    yield self._trial(index, key, value)

    def _options(self, index: int, question: Question) -> dict[str, Option | None]:
        if (key := (self._plan.rows[index], question.key)) not in self._quoted:
            self._quoted[key] = dict(self._by_quote(index, question))
        return self._quoted[key]

    def _by_quote(self, index: int, question: Question) -> Iterator[tuple[str, Option | None]]:
        """The options other than the chosen one, with None for those that are to be drafted."""
        plan, row = self._plan, self._plan.rows[index]
        chosen, options = row.picks[question.key], question.options
        if not question.is_quoted:
            yield from ((value, None) for value in options if value != chosen)
            return
        plan.tables[index].quote(row, plan.tariff)
        ranking, options, record = (
            question.rankings[plan.tariff],
            question.options,
            self._records[plan.tables[index], question.key],
        )
        own, room = options.index(chosen) if chosen in options else ranking.best, plan.capacity
        stake, may_break_pin = plan.stake(index), self._has_pins_near(index, question.key)
        positions = ranking.order.tolist() if isinstance(options, list | tuple) else ranking.order[:LISTED].tolist()
        listed = {options[at]: at for at in reversed([*positions, *ranking.leaders]) if options[at] != chosen}
        changes = {
            value: record.forecast(chosen, value, ranking.cycles[at] - ranking.cycles[own])
            for value, at in listed.items()
        }
        for rank, value in enumerate(sorted(changes, key=changes.__getitem__)):
            cycles = max(ranking.cycles[listed[value]], ranking.cycles[own])
            doubt = record.error(ranking.doubt * cycles) + ranking.doubt * stake
            if (rank < DRAFTED or ranking.doubt >= 1) and changes[value] < max(doubt, row.cycles / 4):
                yield value, None
            elif math.isfinite(cycles) and ranking.footprint[listed[value]] <= room:
                # A quote counts on the best of the later decisions. The held ones may suit it far worse.
                added = max(round(changes[value]), 0)
                rough = Option(value, plan.score.cycles + added, doubt=max(math.ceil(doubt) + added, 1))
                yield value, None if may_break_pin else rough

    def _has_pins_near(self, index: int, key: str) -> bool:
        """On another decision of the site, or of one that reads it. Only a draft shows if an option rules that out."""
        tables = self._plan.tables
        pins = (pair for at in (index, *self._plan.graph.consumers[index]) for pair in tables[at].constraints.items())
        return any(own != key and pin.origin == "pin" and not pin.general and pin.value != "off" for own, pin in pins)

    def _doubt(self, trial: Trial, index: int, key: str) -> int:
        """A pin has the search settle the decisions that it raises or upsets, which here have their first answers."""
        doubt = 0.0
        for site, row in trial.rows.items():
            old = self._plan.rows[site]
            fresh = (
                own for own, pick in row.picks.items() if old.picks.get(own) != pick and (site, own) != (index, key)
            )
            if any(len(row.questions[own].options) != 1 for own in fresh):
                doubt += max(row.moving - old.moving, row.moving / 10, 1) / 4
        return math.ceil(doubt)

    def _trial(self, index: int, key: str, value: str) -> Trial:
        plan, wiring = self._plan, self._plan.graph.wiring
        known = self._changes.setdefault((plan.rows[index], key, value), [])
        for changes in known:
            sites = ((index + change.offset, change.before) for change in changes)
            if all(site < len(wiring) and (plan.rows[site], wiring[site]) == before for site, before in sites):
                rows = {index + change.offset: change.row for change in changes}
                return Trial(plan.score_with(rows), rows)
        trial = plan.trial({index: {**plan.rows[index].picks, key: value}}, forced=(index, key))
        if len(known) < MOST_SURROUNDINGS:
            known.append(
                [_Change(site - index, (plan.rows[site], wiring[site]), row) for site, row in trial.rows.items()]
            )
        return trial
