"""A row for every site: one whole plan, and the exact score of any change to it."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.frontend.graph.ir import Value
from tilewright.mid.cost.quotes import Tariff
from tilewright.mid.cost.schedule import whole_run
from tilewright.mid.emit.choices import Answers
from tilewright.mid.planner.tables import Picks, Row, Table
from tilewright.mid.sites.graph import SiteGraph

NEARLY = 1.1  # times its SRAM: a first plan that needs no more is left for the search to mend


class Score(NamedTuple):
    """Smaller is better, field by field. `overflow` is summed over the sites, so that relief for one counts."""

    broken_pins: int
    broken_entries: int
    overflow: int
    cycles: int
    permanent: int

    @property
    def faults(self) -> tuple[int, int, int]:
        return self[:3]

    def at(self, price: float) -> tuple[int, int, int, float]:
        """With each permanent byte charged `price` cycles."""
        return self.broken_pins, self.broken_entries, self.overflow, self.cycles + price * self.permanent

    def beats(self, other: "Score", price: float, penalty: float) -> bool:
        """Less overflow counts only if it costs under `penalty` cycles a byte."""
        own, its, relief = self.at(price), other.at(price), other.overflow - self.overflow
        return own < its and (own[:2] < its[:2] or not relief or own[-1] - its[-1] < penalty * relief)


class Trial(NamedTuple):
    """The rows of the sites that a change reaches, and the score of the whole plan with them."""

    score: Score
    rows: Mapping[int, Row]

    @property
    def picks(self) -> dict[int, Picks]:
        return {index: row.firm for index, row in self.rows.items()}


class Assignment:
    """A decision that a change raises takes the option that is quoted best under the `tariff`."""

    def __init__(
        self, graph: SiteGraph, tables: Sequence[Table], rows: Sequence[Row], capacity: int, tariff: Tariff
    ) -> None:
        self.graph, self.tables, self.rows, self.capacity, self.tariff = graph, tables, list(rows), capacity, tariff
        changes = [0] * (len(rows) + 1)
        for spans, row in zip(graph.spans, rows, strict=True):
            for (first, last), size in zip(spans, row.lasting, strict=True):
                changes[first] += size
                changes[last + 1] -= size
        # By site: the bytes that are live while it runs, but for the permanent ones.
        self.need: Ints = np.cumsum(changes[:-1], dtype=np.int64) + np.array([row.working for row in rows], np.int64)
        self._peak = int(self.need.max(initial=0))
        pins, entries = (sum(row.breaches[field] for row in rows) for field in (0, 1))
        permanent = sum(row.permanent for row in rows)
        cycles = whole_run(tables[0].machine, sum(row.cycles for row in rows)) if tables else 0
        self.score = Score(pins, entries, self._overflow(self.need, permanent), cycles, permanent)

    @classmethod
    def of_picks(
        cls, graph: SiteGraph, tables: Sequence[Table], picks: Sequence[Picks], capacity: int, tariff: Tariff
    ) -> "Assignment":
        rows, where = [], dict[Value, int]()
        for site, table, own in zip(graph.sites, tables, picks, strict=True):
            rows.append(table.row(tuple(where[value] for value in site.inputs), Answers(own, tariff)))
            where.update(zip(site.outputs, rows[-1].outputs, strict=True))
        return cls(graph, tables, rows, capacity, tariff)

    def with_rows(self, rows: Sequence[Row]) -> "Assignment":
        return Assignment(self.graph, self.tables, rows, self.capacity, self.tariff)

    @property
    def peak_bytes(self) -> int:
        return self._peak + self.score.permanent

    @property
    def is_legal(self) -> bool:
        return not any(self.score.faults)

    @property
    def nearly_fits(self) -> bool:
        return self.peak_bytes <= NEARLY * self.capacity

    @property
    def promise(self) -> tuple[int, int, float]:
        """What a search is likely to make of it, as an overflow costs cycles to mend."""
        return *self.score[:2], self.score.cycles * max(self.peak_bytes / self.capacity, 1) ** 4

    def stake(self, index: int) -> float:
        """The most that the readers of a site's results could gain if those lay elsewhere."""
        stake = 0.0
        for row in map(self.rows.__getitem__, self.graph.consumers[index]):
            rankings = (question.rankings.get(self.tariff) for question in row.questions.values())
            least = next((ranking.least for ranking in rankings if ranking and ranking.least), 0)
            stake += max(row.cycles - least, 0) if least else row.moving
        return stake

    def wishes(self, index: int) -> dict[str, None]:
        """The grids on which the readers of a site's results would like them, and the parts of their last axes."""
        questions = (each for reader in self.graph.consumers[index] for each in self.rows[reader].questions.values())
        wishes = (ranking.wish for each in questions if (ranking := each.rankings.get(self.tariff)) and ranking.wish)
        return {each: None for wish in wishes for each in (wish, wish.rpartition("x")[2])}

    def trial(self, picks: Mapping[int, Picks], forced: tuple[int, str] = (-1, "")) -> Trial:
        """Each site that then finds an input somewhere else keeps its own picks, as far as they stay legal.

        `forced` is a site and a key whose pick is taken as a pin would be, with all others held as in a recipe.
        """
        sites, readers, rows, moved = self.graph.sites, self.graph.readers, {}, dict[Value, int]()
        pending = sorted(picks)
        while pending:
            index = heapq.heappop(pending)
            site, old = sites[index], self.rows[index]
            inputs = tuple(map(moved.get, site.inputs, old.inputs)) if moved else old.inputs
            answers = Answers(
                picks.get(index, old.picks if forced[1] else old.firm),
                self.tariff,
                forced[1] if index == forced[0] else "",
            )
            is_same = answers.picks in (old.picks, old.firm) and inputs == old.inputs
            rows[index] = new = old if is_same else self.tables[index].row(inputs, answers)
            if new.outputs != old.outputs:
                for value, before, after in zip(site.outputs, old.outputs, new.outputs, strict=True):
                    if before != after:
                        moved[value] = after
                        for reader in readers[value]:
                            if reader not in pending:
                                heapq.heappush(pending, reader)
        return Trial(self.score_with(rows), rows)

    def adopt(self, trial: Trial) -> None:
        self.need, self.score = self.need_with(trial.rows), trial.score
        self._peak = int(self.need.max(initial=0))
        for index, row in trial.rows.items():
            self.rows[index] = row

    def need_with(self, rows: Mapping[int, Row]) -> Ints:
        need = self.need.copy()
        for index, new in rows.items():
            old = self.rows[index]
            need[index] += new.working - old.working
            for (first, last), before, after in zip(self.graph.spans[index], old.lasting, new.lasting, strict=True):
                if before != after:
                    need[first : last + 1] += after - before
        return need

    def score_with(self, rows: Mapping[int, Row]) -> Score:
        pins, entries, _, cycles, permanent = self.score
        growth = 0  # at most
        for index, new in rows.items():
            old = self.rows[index]
            pins += new.breaches.pins - old.breaches.pins
            entries += new.breaches.entries - old.breaches.entries
            cycles += new.cycles - old.cycles
            permanent += new.permanent - old.permanent
            growth += max(0, new.working - old.working) + sum(new.lasting)
        roomy = self._peak + growth + permanent <= self.capacity
        return Score(pins, entries, 0 if roomy else self._overflow(self.need_with(rows), permanent), cycles, permanent)

    def _overflow(self, need: Ints, permanent: int) -> int:
        return int(np.maximum(need + (permanent - self.capacity), 0).sum())
