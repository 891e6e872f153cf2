"""Best-first search around one site. Each step changes one decision of a trial, and the lowest bound goes first.

A step's bound is the trial's cost, plus what the quotes say that the change adds, less how wrong they may be. The
search ends when no bound is below the best trial by a margin, so the quotes spare it nearly all drafts.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.mid.cost.quotes import Ranking
from tilewright.mid.emit.choices import Question
from tilewright.mid.planner.assignment import Assignment, Trial
from tilewright.mid.planner.bounds import Record
from tilewright.mid.planner.tables import Picks, Row, Table

RESCUES = 64  # drafts around one site that try to free memory; no bound ends those where nothing can fit
UNEXPLORED = 0.5  # of a site's cycles, what a decision with no quote may gain until one of its options is drafted


class Reason(Enum):
    """Why an option is worth a draft."""

    NEXT = auto()  # its quote is the best of those that were never drafted, or it has none
    LEADER = auto()  # its quote is the best of its kind, or a reader wishes for it
    KNOWN = auto()  # it was drafted beside other decisions
    RESCUE = auto()  # it may mend a broken constraint, or an overflow
    REQUOTE = auto()  # it is no option, but all those that the quotes favour after a change


class Step(NamedTuple):
    trial: Trial
    site: int
    question: Question
    option: str
    reason: Reason


@dataclass
class Branching:
    """`price` is that of a permanent byte, and `penalty` of an overflowing one.

    More `patience` keeps up the hope in a decision through more failures.
    """

    plan: Assignment
    index: int
    price: float
    penalty: float
    margin: float
    patience: float
    records: Mapping[tuple[Table, str], Record]

    def run(self) -> list[Trial]:
        """The trials that it made, the best first."""
        plan = self.plan
        self._best = plan.trial({self.index: plan.rows[self.index].picks})
        self._stake = plan.stake(self.index)
        self._queue: list[tuple[float, int, Step]] = []
        self._numbers, self._ceilings = itertools.count(), dict[tuple[int, str], float]()
        self._trials = {self._identity(self._best): self._best}
        self._branch(self._best, self.index, "")
        rescues = RESCUES * self.patience
        while self._queue:
            step = heapq.heappop(self._queue)[-1]
            if (step.reason is not Reason.RESCUE or rescues > 0) and self._is_promising(self._bound(step)):
                self._take(step)
                rescues -= step.reason is Reason.RESCUE and not any(self._best.score.faults[:2])
            if step.reason is Reason.NEXT and step.question.is_quoted and self._is_spent(step):
                self._offer(self._next(step.trial, step.site, step.question))
        return sorted(self._trials.values(), key=lambda trial: (trial is not self._best, trial.score.at(self.price)))

    def _take(self, step: Step) -> None:
        parent, site, question, option, reason = step
        trial, record = self.plan.trial(self._picks(step)), self._record(step)
        is_near = parent is self._best
        if has_improved := trial.score.beats(self._best.score, self.price, self.penalty):
            self._best = trial
        old, key = parent.rows[site].picks[question.key], question.key
        if reason is not Reason.REQUOTE:
            record.learn(old, option, self._cost(trial) - self._cost(parent) - self._forecast(step), has_improved)
        if trial.score.overflow > parent.score.overflow and (ranking := self._ranking(question)) and option:
            footprint = ranking.footprint[question.options.index(option)]
            if footprint > ranking.footprint[self._position(parent.rows[site], question)]:
                self._ceilings[site, key] = min(footprint, self._ceilings.get((site, key), math.inf))
        if self._trials.setdefault(self._identity(trial), trial) is trial:
            self._branch(trial, site, key, is_near)
            if reason is not Reason.REQUOTE and trial.score.faults <= self._best.score.faults:
                self._offer(Step(trial, site, question, "", Reason.REQUOTE))

    def _picks(self, step: Step) -> dict[int, Picks]:
        """A quote counts on the best of the later options, so those are quoted again when a quoted one changes.

        A leader is tried for its readers' sake, so theirs are too.
        """
        trial, picks, is_requote = step.trial, step.trial.picks, step.reason is Reason.REQUOTE
        if step.question.is_quoted != is_requote:
            picks[step.site] = _unquoted(trial.rows[step.site], step.question.key)
        if is_requote or (step.reason is Reason.LEADER and self._stake > self.margin):
            readers = trial.rows if is_requote else self.plan.graph.consumers[step.site]
            picks |= {at: _unquoted(trial.rows.get(at, self.plan.rows[at]), "") for at in readers if at > step.site}
        return picks if is_requote else picks | {step.site: {**picks[step.site], step.question.key: step.option}}

    def _branch(self, trial: Trial, changed: int, key: str, is_near: bool = False) -> None:
        """The best trial is varied in all its site's decisions, and any other in those that follow the change."""
        is_best, faults = trial is self._best, self._best.score.faults
        if trial.score.faults[:2] > faults[:2] or (
            trial.score.faults > faults and not self._is_promising(self._cost(trial))
        ):
            return
        if is_best and any(question.is_open for question in trial.rows[self.index].questions.values()):
            self.plan.tables[self.index].quote(trial.rows[self.index], self.plan.tariff)
        excess = (
            self.plan.need_with(trial.rows) + trial.score.permanent - self.plan.capacity
            if trial.score.overflow
            else None
        )
        for site, row in trial.rows.items():
            is_to_blame = any(row.breaches) or (excess is not None and excess[site] > row.permanent)
            is_needed = any(trial.score.faults[:2]) or (excess is not None and self._could_relieve(site, row, excess))
            before, is_later = self.plan.rows[site], is_best and site == self.index
            for question in row.questions.values():
                is_raised = question.key not in before.picks
                has_changed = site > changed and row.picks != before.picks and question.is_quoted
                if question.is_open and (is_later or is_raised or has_changed):
                    may_rescue = is_needed and (
                        is_best or trial.score.faults > faults or (is_near and is_raised and is_to_blame)
                    )
                    rescues = self._rescues(trial, site, question) if may_rescue else ()
                    for step in (
                        *rescues,
                        *(self._steps(trial, site, question) if trial.score.faults <= faults else ()),
                    ):
                        self._offer(step)
                is_later |= site == changed and question.key == key

    def _could_relieve(self, site: int, row: Row, excess: Ints) -> bool:
        """Whether the row holds a noticeable share of the memory at some site that overflows."""
        held = (
            size
            for size, (first, last) in zip(row.lasting, self.plan.graph.spans[site], strict=True)
            if (excess[first : last + 1] > 0).any()
        )
        return bool(len(excess) * (row.permanent + row.working * (excess[site] > 0) + sum(held)) >= excess.max())

    def _steps(self, trial: Trial, site: int, question: Question) -> Iterator[Step | None]:
        tried = self.records[self.plan.tables[site], question.key].tries
        if not question.is_quoted:
            yield from (
                Step(trial, site, question, each, Reason.KNOWN if each in tried else Reason.NEXT)
                for each in question.open
            )
        elif ranking := self._ranking(question):
            yield from (Step(trial, site, question, each, Reason.KNOWN) for each in tried if each in question.open)
            leaders = map(question.options.__getitem__, ranking.leaders if trial is self._best else ())
            yield from (Step(trial, site, question, each, Reason.LEADER) for each in leaders if each not in tried)
            if trial is self._best and site == self.index and question.key.endswith((".owners", ".split")):
                wished = (each for each in self.plan.wishes(site) if each not in tried and each in question.open)
                yield from (Step(trial, site, question, each, Reason.LEADER) for each in wished)
            yield self._next(trial, site, question)

    def _next(self, trial: Trial, site: int, question: Question) -> Step | None:
        tried, ranking = self.records[self.plan.tables[site], question.key].tries, self._ranking(question)
        assert ranking
        chosen, ceiling = trial.rows[site].picks[question.key], self._ceilings.get((site, question.key), math.inf)
        for position in (
            ranking.order if ceiling == math.inf else ranking.order[ranking.footprint[ranking.order] < ceiling]
        ):
            option = question.options[position]
            if option != chosen and option not in tried and option in (question.limited or (option,)):
                return Step(trial, site, question, option, Reason.NEXT)
        return None

    def _is_spent(self, step: Step) -> bool:
        return step.option in self._record(step).tries

    def _rescues(self, trial: Trial, site: int, question: Question) -> Iterator[Step]:
        """Every option of a short list. Of a long one, the leaders, and the best few that free some memory."""
        options, ranking, is_worse = (
            question.open,
            self._ranking(question),
            trial.score.faults > self._best.score.faults,
        )
        if not question.is_quoted and is_worse:
            return
        if ranking and (is_worse or len(options) > len(ranking.leaders) + 4):
            need = self.plan.need_with(trial.rows) + trial.score.permanent - self.plan.capacity
            sizes, excess = (ranking.footprint, need[site]) if need[site] > 0 else (ranking.permanent, need.max())
            freed = (sizes[self._position(trial.rows[site], question)] - sizes)[ranking.order]
            positions = ranking.leaders if any(trial.score.faults[:2]) else []
            for wanted in (excess, 2 * excess, excess / 2, excess / 8, freed.max()) if excess > 0 else ():
                positions = [*positions, *ranking.order[np.flatnonzero(freed >= max(wanted, 1))[:2]]]
            options = [each for at in dict.fromkeys(positions) if (each := question.options[at]) in question.open]
        elif question.is_quoted and not ranking:
            return
        yield from (Step(trial, site, question, each, Reason.RESCUE) for each in options)

    def _offer(self, step: Step | None) -> None:
        if step and (
            step.reason is Reason.REQUOTE or step.option != step.trial.rows[step.site].picks[step.question.key]
        ):
            is_open = step.reason is not Reason.LEADER or step.option in step.question.open
            if is_open and self._is_promising(bound := self._bound(step)):
                heapq.heappush(self._queue, (bound, next(self._numbers), step))

    def _is_promising(self, bound: float) -> bool:
        return bound < self._cost(self._best) - self.margin

    def _bound(self, step: Step) -> float:
        if step.reason is Reason.RESCUE and step.trial.score.faults == self._best.score.faults:
            return -math.inf
        if step.trial.score.faults > self._best.score.faults and step.reason is not Reason.RESCUE:
            return math.inf
        return self._cost(step.trial) + self._forecast(step) - self._doubt(step)

    def _forecast(self, step: Step) -> float:
        if step.reason is Reason.REQUOTE:
            return 0
        row, question, quoted = step.trial.rows[step.site], step.question, 0
        if ranking := self._ranking(question):
            old, new = self._position(row, question), question.options.index(step.option)
            quoted = (
                ranking.cycles[new]
                - ranking.cycles[old]
                + self.price * (ranking.permanent[new] - ranking.permanent[old])
            )
        return self._record(step).forecast(row.picks[question.key], step.option, min(quoted, 1e18))

    def _doubt(self, step: Step) -> float:
        trial, site, question, option, reason = step
        row, record, is_best = trial.rows[site], self._record(step), trial is self._best
        hope = 1 / (1 + (record.failures / self.patience) ** 2)
        if reason is Reason.REQUOTE:  # what a site has lost with its old answers, new ones may win back
            is_stale = (
                (at, own) for at, own in trial.rows.items() if at > site or (at == site and not question.is_quoted)
            )
            losses = (own.moving - self.plan.rows[at].moving for at, own in is_stale)
            return sum(max(loss, 0) for loss in losses) + self._stake * UNEXPLORED * is_best
        if is_best and not row.cycles:  # its work is done by other sites, as this decision says
            return math.inf
        if (ranking := self._ranking(question)) and not ranking.doubt:
            return 0
        if option in record.tries:
            return (
                record.drift(option, row.cycles) * max(self.patience / 2, 1) if reason is not Reason.NEXT else -math.inf
            )
        if not ranking:
            most = row.cycles + self._stake if is_best else record.gain if record.misses else UNEXPLORED * row.cycles
            if (stake := question.stake) and row.picks[question.key] == question.options[0]:
                return min(most, stake.cycles + self.price * stake.bytes + self._stake * (not stake.is_local) * is_best)
            return most
        quoted = min(ranking.cycles[own := self._position(row, question)], row.cycles)
        prior = quoted * (ranking.doubt if is_best else min(ranking.doubt, 0.1))
        if reason is Reason.LEADER:
            missed = (row.cycles - quoted) * ranking.is_word(own)
            return prior + missed + self._stake * UNEXPLORED if is_best else -math.inf
        return (prior if is_best and ranking.doubt >= 1 else record.error(prior) * hope) / (1 if is_best else 2)

    def _cost(self, trial: Trial) -> float:
        return trial.score.cycles + self.price * trial.score.permanent

    def _record(self, step: Step) -> Record:
        return self.records[self.plan.tables[step.site], step.question.key]

    def _ranking(self, question: Question) -> Ranking | None:
        return question.rankings.get(self.plan.tariff)

    def _position(self, row: Row, question: Question) -> int:
        """Of the row's answer, or of the best option if that was never quoted."""
        chosen = row.picks[question.key]
        return (
            question.options.index(chosen) if chosen in question.options else question.rankings[self.plan.tariff].best
        )

    def _identity(self, trial: Trial) -> tuple[Row, ...]:
        return tuple(row for site, row in trial.rows.items() if row is not self.plan.rows[site])


def _unquoted(row: Row, after: str) -> Picks:
    """Its picks, less those of the quoted questions that follow a key, or of all."""
    picks, is_later = {}, not after
    for key, question in row.questions.items():
        if key in row.firm and not (is_later and question.is_quoted):
            picks[key] = row.firm[key]
        is_later |= key == after
    return picks
