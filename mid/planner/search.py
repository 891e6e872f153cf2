"""Local search over the decisions, from a plan that fits.

Descent changes one decision at a time while that helps. Some gains need several changes together, such as
two grids that agree and so need no move between them. For those, a near miss is forced, and kept if descent
around it ends lower.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.mid.drafting.choices import Question
from tilewright.mid.planner.state import Score, Settings, State, depends_on

# Regions that may be planned while near misses are tried, at an effort of 1.
BUDGET_PER_REGION = 150
MOST_REGIONS = 16  # in a longer graph, the costliest regions get the same budget
LARGE_MACHINE = 5_000  # tiles, from which planning a region takes longer in proportion

# A near miss loses at most this share of its region's cycles, in a choice that others depend on.
NEAR = 0.5
PROMISE = {"grid": 4, "fusion": 4, "tiles": 4, "method": 16, "owners": 1, "storage": 1, "collective": 1, "siblings": 1}

SIZING = (".grid", ".tiles", ".storage", ".travel", ".select", ".merge")

# How many regions an option is followed through before it is judged. Without a limit, a long chain of ops that
# each stay where their operand is would take quadratic time.
REACH = 12
STRETCH = 64  # regions that descent settles before it moves on, while their plans are still remembered


@dataclass
class Search:
    state: State
    progress: Callable[[int, int], None] = lambda done, total: None
    _scores: dict[tuple[int, str, str], int] = field(default_factory=dict)

    def run(self, effort: float) -> None:
        state = self.state
        everything = range(len(state.fragments))
        if state.score.overflow:
            self._store_once(everything)
            # Grids are settled first, so that memory is not spent on copies that a better grid has no use for.
            self._descend(everything, lambda question: not _is_storage(question))
        self._descend(everything)
        budget = (
            effort
            * BUDGET_PER_REGION
            * min(len(everything), MOST_REGIONS)
            / max(1, state.machine.tile_count / LARGE_MACHINE)
        )
        start, tried, improved = state.work, set(), False
        while state.work - start < budget and (misses := [m for m in self._near_misses() if m not in tried]):
            for miss in misses:
                if state.work - start >= budget:
                    break
                self.progress(state.work - start, int(budget))
                tried.add(miss)
                if self._force(*miss):
                    improved = True
                    tried = {other for other in tried if other[0] != miss[0]}
                    break
        if improved:
            self._descend(everything)

    def trial(self, index: int, changed: str, settings: Settings, reach: float = math.inf) -> Score:
        """Makes a change, and answers as well as it can the questions that only this change raises."""
        asked, fitted = set(self.state.fragments[index].questions), not self.state.score.overflow
        self.state.change(index, settings, reach)
        for key in self._keys(index):
            # A change that outgrows SRAM is not worth tuning, but for the choices that decide its size.
            hopeless = fitted and not key.endswith(SIZING) and self.state.score.overflow
            if (key not in asked or depends_on(key, changed)) and not hopeless:
                # A grid cannot be judged without its own collective.
                self._improve(index, key, reach, settle=key.endswith(".grid") and not self.state.score.overflow)
        return self.state.score

    def _keys(self, index: int) -> Iterator[str]:
        """The region's questions in order, as they stand at each turn."""
        seen = set()
        while key := next((key for key in self.state.fragments[index].questions if key not in seen), None):
            seen.add(key)
            yield key

    def _improve(self, index: int, key: str, reach: float = math.inf, settle: bool = True) -> bool:
        state, mark = self.state, self.state.mark()
        question, before = state.fragments[index].questions[key], state.score
        best, winner = before, None
        for value in question.open:
            if value != question.chosen:
                settings = state.settings[index].picking(key, value)
                if settle:
                    self._scores[index, key, value] = self.trial(index, key, settings, REACH).cycles - before.cycles
                else:
                    state.change(index, settings, REACH)
                if (score := state.score) < best:
                    best, winner = score, state.settings[index]
                state.undo(mark)
        if winner:
            state.change(index, winner, reach)
        if not state.score < before:
            state.undo(mark)
        return state.mark() > mark

    def _descend(self, regions: Sequence[int], wanted: Callable[[Question], bool] = lambda question: True) -> None:
        for start in range(0, len(regions), STRETCH):
            pending = dict.fromkeys(regions[start : start + STRETCH])
            while pending:
                self.progress(max(start, min(start + STRETCH, len(regions)) - len(pending)), len(regions))
                index = next(iter(pending))
                del pending[index]
                if self._sweep(index, wanted):
                    pending |= dict.fromkeys([index, *self.state.neighbours(index)])

    def _sweep(self, index: int, wanted: Callable[[Question], bool]) -> bool:
        improved = False
        for key in self._keys(index):
            if wanted(self.state.fragments[index].questions[key]):
                improved |= self._improve(index, key)
        return improved

    def _store_once(self, regions: Iterable[int]) -> None:
        for index in regions:
            settings = self.state.settings[index]
            for key, owner in self.state.outline.keys.items():
                if owner == index and key.endswith(".storage"):
                    settings = settings.picking(key, "once")
            self.state.change(index, settings)

    def _near_misses(self) -> list[tuple[int, str, str]]:
        """Options not taken, the nearest first: by their rank within their decision, then the larger regions."""
        ranked = []
        for index, fragment in enumerate(self.state.fragments):
            for key, question in fragment.questions.items():
                if weight := PROMISE.get(key.rpartition(".")[2]):
                    others = [value for value in question.open if value != question.chosen]
                    losses = sorted((self._scores.get((index, key, value), 0), value) for value in others)
                    ranked += [
                        ((rank + 1) / weight / (fragment.cycles + 1), loss, (index, key, value))
                        for rank, (loss, value) in enumerate(losses)
                        if loss <= NEAR * fragment.cycles or self.state.score.overflow
                    ]
        return [miss for _, _, miss in sorted(ranked)]

    def _force(self, index: int, key: str, value: str) -> bool:
        state = self.state
        before, mark, scores = state.score, state.mark(), dict(self._scores)
        self.trial(index, key, state.settings[index].picking(key, value))
        for region in [index, *state.neighbours(index), index]:
            self._sweep(region, lambda question: question.key != key)
        if state.score < before:
            self._descend([index, *state.neighbours(index)])
            return True
        state.undo(mark)
        self._scores = scores
        return False


def _is_storage(question: Question) -> bool:
    return question.key.endswith(".storage")
