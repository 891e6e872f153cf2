"""Fills the tables, and solves them. Tuning finds each site's good rows, and the solver the best way to join them."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from tilewright.machine.description import LARGE_MACHINE
from tilewright.mid.emit.spelled_out import PLAIN
from tilewright.mid.planner.beams import Pool, crossed
from tilewright.mid.planner.selection import Selection, Trial
from tilewright.mid.planner.solver import best_of
from tilewright.mid.planner.tables import Candidate, Picks, Table, Workshop
from tilewright.mid.planner.tuning import EXHAUSTIVE, WIDTH, Tuner

MINOR = 0.02
ROUNDS = 3  # of solving, at one width

# Rows that wider rounds may draft, at an effort of 1.
ROWS_PER_TABLE = 250
MOST_ROWS = 1000


@dataclass
class Search:
    """`bound` is the last solver's, and `price` what it found a permanent byte to be worth."""

    selection: Selection
    progress: Callable[[int, int], None]
    bound: int = 0
    price: float = 0
    _pools: dict[int, Pool] = field(default_factory=dict)
    _tuned: dict[Hashable, tuple[Picks, Pool]] = field(default_factory=dict)
    _minor: set[Table] = field(default_factory=set)
    _far: set[Hashable] = field(default_factory=set)
    _most_work: float = math.inf

    @property
    def _workshop(self) -> Workshop:
        return self.selection.tables[0].workshop

    def _is_spent(self) -> bool:
        return self._workshop.work >= self._most_work

    @property
    def has_open_decisions(self) -> bool:
        return any(question.open[1:] for row in self.selection.rows for question in row.questions.values())

    def run(self) -> None:
        self.bound = self.selection.score.cycles
        if not self.has_open_decisions:
            return
        if self.selection.score.overflow:
            self._start_lean()
        else:
            self._descend(range(len(self.selection.rows)))
        self._solve(WIDTH)
        if self._weigh_idioms():
            self._solve(WIDTH)
        self._fill()

    def widen(self, effort: float) -> None:
        """Twice as wide each time, until the rows are spent, or the tables have no more to give."""
        if not (effort and self._pools):
            return
        tables, shop, width = len(set(self.selection.tables)), self._workshop, WIDTH
        rows = effort * min(ROWS_PER_TABLE * tables, MOST_ROWS) / max(1, shop.machine.tile_count / LARGE_MACHINE)
        self._most_work = shop.work + rows
        self._far.clear()
        while not self._is_spent():
            before = shop.drafted
            for index in sorted(range(len(self.selection.rows)), key=lambda at: -self.selection.rows[at].cycles):
                if not self._is_spent() and self._tune(index, width, thorough=True):
                    self._descend(self.selection.neighbours(index))
            width *= 2
            self._solve(width // 2 if self._is_spent() else width)
            if shop.drafted == before and width > EXHAUSTIVE * WIDTH:
                break
        self._weigh_idioms()
        self._fill()

    def _weigh_idioms(self) -> bool:
        """Tries each idiom as one op, against members that are tuned already. Says whether any was taken."""
        selection, changed = self.selection, list[int]()
        known: dict[Hashable, dict[int, Picks]] = {}
        for index in range(len(selection.rows)):
            for question in selection.rows[index].questions.values():
                if question.about != PLAIN or question.chosen != PLAIN or not question.open[1:]:
                    continue
                trial = selection.trial({index: {**selection.rows[index].picks, question.key: question.open[1]}})
                likeness = tuple((site - index, row) for site, row in trial.rows.items())
                if likeness not in known:
                    best = self._tuned_together(trial)
                    known[likeness] = {site - index: row.picks for site, row in best.rows.items()}
                trial = selection.trial({index + offset: picks for offset, picks in known[likeness].items()})
                if trial.score.at(self.price) < selection.score.at(self.price):
                    selection.adopt(trial)
                    changed += trial.rows
        for index in changed:
            self._pools.pop(index, None)
        self._descend([*changed, *(other for index in changed for other in selection.makers(index))])
        return bool(changed)

    def _tuned_together(self, trial: Trial) -> Trial:
        """In the sites that are now asked other questions."""
        tuner, rows = Tuner(self.selection, self.price), self.selection.rows
        sites = {site for site, row in trial.rows.items() if row.picks.keys() != rows[site].picks.keys()}
        while (better := tuner.tuned(trial, lambda site, question: site in sites, WIDTH)) is not trial:
            trial = better
        return trial

    def _fill(self) -> None:
        """The solver leaves SRAM over where its next price is too high. Single changes may still use that."""
        price, self.price = self.price, 0
        self._descend(range(len(self.selection.rows)))
        self.price = price

    def _start_lean(self) -> None:
        """Parameters are stored once while the grids settle, so that no memory goes on copies for a poor grid."""
        now = self.selection
        lean = {
            table: Table(table.workshop, table.site, table.constraints, lean=True)
            for table in dict.fromkeys(now.tables)
        }
        pairs = zip(now.rows, now.tables, strict=True)
        picks = [{k: v for k, v in row.picks.items() if k not in table.site.storage_keys} for row, table in pairs]
        self.selection = Selection.of_picks(now.outline, [lean[table] for table in now.tables], picks, now.capacity)
        self._descend(range(len(picks)), lean=True)

    def _solve(self, width: int) -> None:
        for _ in range(ROUNDS):
            before, pools = self.selection, [self._pools[index] for index in range(len(self.selection.rows))]
            candidates, price = crossed(before, pools, width, self.price), self.price
            self.selection, self.bound, self.price = best_of(candidates, before)
            changed = [index for index, row in enumerate(self.selection.rows) if row is not before.rows[index]]
            if not changed and (price or not self.price):
                return
            self._descend(range(len(pools)) if self.price else changed)

    def _descend(self, sites: Iterable[int], lean: bool = False) -> None:
        pending, total = dict.fromkeys(sites), len(self.selection.rows)
        self._weigh()
        while pending:
            self.progress(max(0, total - len(pending)), total)
            index = next(iter(pending))
            del pending[index]
            if index in self._pools and self.selection.tables[index] in self._minor:
                continue
            before = self.selection.rows[index]
            if self._tune(index, WIDTH, lean=lean):
                pending |= dict.fromkeys([index, *self._affected(index, before)])

    def _affected(self, index: int, before: Candidate) -> list[int]:
        selection, now = self.selection, self.selection.rows[index]
        if selection.score.overflow:
            return selection.neighbours(index)
        return selection.makers(index) * (now.wants != before.wants) + selection.readers(index) * (
            now.outputs != before.outputs
        )

    def _weigh(self) -> None:
        """The cheapest tables, which together take so little of the plan that tuning them again could not show."""
        shares = Counter[Table]()
        for table, row in zip(self.selection.tables, self.selection.rows, strict=True):
            shares[table] += row.cycles
        self._minor, left = set(), MINOR * self.selection.score.cycles * self.selection.is_legal
        for table, cycles in reversed(shares.most_common()):
            if (left := left - cycles) > 0:
                self._minor.add(table)

    def _tune(self, index: int, width: int, thorough: bool = False, lean: bool = False) -> bool:
        """Says whether the plan got better. A site with the same row and readers as one before takes its outcome."""
        selection, now = self.selection, self.selection.rows[index]
        too_full = selection.need[index] + selection.score.permanent > selection.capacity
        surroundings = tuple(selection.rows[reader] for reader in selection.readers(index))
        key = (now, surroundings, too_full, bool(selection.score.overflow), width, thorough, lean, self.price)
        if key not in self._tuned:
            closed = selection.tables[index].site.storage_keys if lean else ()
            tuner = Tuner(
                selection,
                self.price,
                thorough,
                closed,
                far=self._far,
                is_spent=lambda: thorough and self._is_spent(),
            )
            start = selection.trial({index: now.picks})
            best = tuner.tuned(start, lambda site, question: site == index, width)
            if lean:  # the solver is to choose among these
                tuner.closed = ()
                tuner.tuned(best, lambda site, question: site == index and question.key in closed, 0)
            self._tuned[key] = best.rows[index].picks, self._pool(index, [start, *tuner.seen])
        picks, self._pools[index] = self._tuned[key]
        trial = selection.trial({index: picks})
        if improved := trial.score.at(self.price) < selection.score.at(self.price):
            selection.adopt(trial)
        return improved

    def _pool(self, index: int, trials: list[Trial]) -> Pool:
        """Whether a row fits is for the solver to say, which can make room elsewhere."""
        trials.sort(key=lambda trial: trial.score._replace(overflow=0).at(self.price))
        return Pool(list(dict.fromkeys(trial.rows[index] for trial in trials)))
