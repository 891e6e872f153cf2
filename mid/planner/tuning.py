"""Which rows of a site's table get made: those one decision away from a good one, each priced as a whole plan."""

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field

from tilewright.mid.emit.choices import Question
from tilewright.mid.emit.spelled_out import PLAIN
from tilewright.mid.planner.selection import Selection, Trial
from tilewright.mid.planner.tables import Candidate, Table

WIDTH = 2  # at an effort of 0: the options of a decision that are tuned in turn, and the rows that are crossed
EXHAUSTIVE = 8  # the width from which no option is too far behind

# What an option loses, as a share of its site's cycles.
NEAR = 0.05  # it is tuned for as long as that gains
FAR = 0.5  # it is not tuned, nor tried again
HOPELESS = 1.0  # the same, for one that raises other decisions, whose first options may be poor

Wanted = Callable[[int, Question], bool]


@dataclass
class Tuner:
    """Changes one decision at a time while that helps. `seen` gathers every trial on the way.

    An option may pay only once the decisions that depend on it have followed, as a grid's Sum must. So the best
    few options of each are tuned in turn before they are judged. `is_spent` can call that off.
    """

    selection: Selection
    price: float = 0
    thorough: bool = False  # every other decision of the site counts as dependent, not only those whose options changed
    closed: Collection[str] = ()
    table_of: Callable[[int], Table] | None = None
    is_spent: Callable[[], bool] = lambda: False
    far: set[Hashable] = field(default_factory=set)
    seen: list[Trial] = field(default_factory=list)

    def rank(self, trial: Trial) -> tuple[int, int, int, float]:
        return trial.score.at(self.price)

    def tuned(self, trial: Trial, wanted: Wanted, width: int) -> Trial:
        """One pass over the `wanted` decisions, as they stand at each turn."""
        done: set[tuple[int, str]] = set()
        while asked := next(self._open(trial, wanted, done), None):
            index, question = asked
            done.add((index, question.key))
            rivals = sorted(self._rivals(trial, index, question, self.far if width < EXHAUSTIVE else ()), key=self.rank)
            for place in self._promising(trial, rivals, index, width):
                rivals[place] = self._followed(rivals[place], trial, index, question.key, width)
            for rival in rivals:
                if self._is_far(rival, trial, index):
                    self.far.add(self._option(index, question, rival.picks[index].get(question.key)))
            best = min([trial, *rivals], key=self.rank)
            trial = best if best is trial else min(best, self._last_try(trial, best, index, wanted), key=self.rank)
        return trial

    def _followed(self, rival: Trial, trial: Trial, index: int, key: str, width: int) -> Trial:
        """A rival with its dependent decisions tuned, and again while it gains and stays near."""
        every = self.thorough and width > 0
        while not self.is_spent():
            before, rival = rival, self.tuned(rival, self._dependent(trial, index, key, every), width // 4)
            if rival is before or not self._is_near(rival, trial, index):
                break
        return rival

    def _last_try(self, trial: Trial, winner: Trial, index: int, wanted: Wanted) -> Trial:
        """Before a row is given up, it is tuned in the decisions that the winner does not raise."""
        if self._is_far(trial, winner, index) or self.is_spent():
            return trial
        raised = winner.rows[index].questions
        return self.tuned(
            trial, lambda site, asked: site == index and asked.key not in raised and wanted(site, asked), 0
        )

    def _promising(self, trial: Trial, rivals: list[Trial], index: int, width: int) -> list[int]:
        """The places of the best few: that differ from outside, that are near, and that raise other decisions."""
        now, best, kinds = trial.rows[index], list[int](), dict[Hashable, int]()
        for place, rival in enumerate(rivals):
            row = rival.rows[index]
            raises_others = row.picks.keys() != now.picks.keys()
            if width < EXHAUSTIVE and self._is_far(rival, trial, index, HOPELESS if raises_others else FAR):
                continue
            if raises_others:
                kinds.setdefault(frozenset(row.picks), place)
            if width >= EXHAUSTIVE or (row.outputs, row.wants) != (now.outputs, now.wants):
                best.append(place)
        near = [place for place, rival in enumerate(rivals) if self.thorough and self._is_near(rival, trial, index)]
        return sorted({*best[:width], *near[: width // 2], *kinds.values()})

    def _open(self, trial: Trial, wanted: Wanted, done: set[tuple[int, str]]) -> Iterator[tuple[int, Question]]:
        for index, row in trial.rows.items():
            for key, question in row.questions.items():
                if (
                    question.open[1:]
                    and (index, key) not in done
                    and key not in self.closed
                    and question.about != PLAIN  # which changes several sites at once
                    and wanted(index, question)
                ):
                    yield index, question

    def _rivals(self, trial: Trial, index: int, question: Question, skipped: Collection[Hashable]) -> list[Trial]:
        own, rivals = trial.rows[index].picks, []
        for value in question.open:
            if value != question.chosen and (
                any(trial.score[:3]) or self._option(index, question, value) not in skipped
            ):
                rivals.append(self.selection.trial({**trial.picks, index: {**own, question.key: value}}, self.table_of))
        self.seen += rivals
        return rivals

    def _option(self, index: int, question: Question, value: str | None) -> Hashable:
        return self.selection.tables[index], question.key, question.about, value

    def _is_near(self, rival: Trial, trial: Trial, index: int) -> bool:
        return rival.score.cycles - trial.score.cycles < NEAR * trial.rows[index].cycles

    def _is_far(self, rival: Trial, trial: Trial, index: int, share: float = FAR) -> bool:
        own = trial.rows[index].cycles
        loss = min(rival.score.cycles - trial.score.cycles, rival.rows[index].cycles - own)
        return loss > share * own and not any(trial.score[:3])

    def _dependent(self, trial: Trial, index: int, key: str, every: bool) -> Wanted:
        before: Candidate = trial.rows[index]

        def wanted(site: int, question: Question) -> bool:
            if site != index:
                return question.key not in trial.rows.get(site, self.selection.rows[site]).questions
            if question.key == key:
                return False
            old = before.questions.get(question.key)
            return every or old is None or (old.options, old.about) != (question.options, question.about)

        return wanted
