"""A row for every site: one whole plan, and the exact score of any change to it."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.frontend.graph.ir import Value
from tilewright.mid.planner.sites import Outline
from tilewright.mid.planner.tables import Candidate, Picks, Table


class Score(NamedTuple):
    """Smaller is better, field by field. `overflow` is summed over the sites, so that relief for one counts."""

    broken_pins: int
    broken_entries: int
    overflow: int
    cycles: int
    permanent: int

    def at(self, price: float) -> tuple[int, int, int, float]:
        """With each permanent byte charged `price` cycles."""
        return self.broken_pins, self.broken_entries, self.overflow, self.cycles + price * self.permanent


class Trial(NamedTuple):
    """Some sites with other picks, and the rows of all the sites that this changes."""

    score: Score
    picks: Mapping[int, Picks]
    rows: Mapping[int, Candidate]


class Selection:
    def __init__(self, outline: Outline, tables: Sequence[Table], rows: Sequence[Candidate], capacity: int) -> None:
        self.outline, self.tables, self.rows, self.capacity = outline, tables, list(rows), capacity
        changes = np.zeros(len(rows) + 1, np.int64)
        for site, row in zip(outline.sites, rows, strict=True):
            for (_, first, last), size in zip(site.lasting, row.lasting, strict=True):
                changes[first] += size
                changes[last + 1] -= size
        # By site: the bytes that are live while it runs, but for the permanent ones.
        self.need: Ints = np.cumsum(changes[:-1]) + np.array([row.working for row in rows], np.int64)
        self._peak = int(self.need.max(initial=0))
        pins, entries = (sum(row.breaches[field] for row in rows) for field in (0, 1))
        permanent = sum(row.permanent for row in rows)
        cycles = sum(row.cycles for row in rows) + (tables[0].workshop.machine.launch_cycles if tables else 0)
        self.score = Score(pins, entries, self._overflow(self.need, permanent), cycles, permanent)

    @classmethod
    def of_picks(cls, outline: Outline, tables: Sequence[Table], picks: Sequence[Picks], capacity: int) -> "Selection":
        rows, where = [], dict[Value, int]()
        for site, table, own in zip(outline.sites, tables, picks, strict=True):
            rows.append(table.row(tuple(where[value] for value in site.inputs), own))
            where.update(zip(site.outputs, rows[-1].outputs, strict=True))
        return cls(outline, tables, rows, capacity)

    @property
    def peak_bytes(self) -> int:
        return self._peak + self.score.permanent

    @property
    def is_legal(self) -> bool:
        return not any(self.score[:3])

    def readers(self, index: int) -> list[int]:
        outline = self.outline
        return sorted({reader for value in outline.sites[index].outputs for reader in outline.readers[value]})

    def makers(self, index: int) -> list[int]:
        return sorted({self.outline.maker[value] for value in self.outline.sites[index].inputs})

    def neighbours(self, index: int) -> list[int]:
        return self.makers(index) + self.readers(index)

    def trial(self, picks: Mapping[int, Picks], table_of: Callable[[int], Table] | None = None) -> Trial:
        """Each site that then finds an input somewhere else keeps its own picks, as far as they stay legal."""
        sites, readers, rows, moved = self.outline.sites, self.outline.readers, {}, dict[Value, int]()
        pending = sorted(picks)
        while pending:
            index = heapq.heappop(pending)
            site, old = sites[index], self.rows[index]
            inputs = tuple(map(moved.get, site.inputs, old.inputs)) if moved else old.inputs
            table = table_of(index) if table_of else self.tables[index]
            rows[index] = new = table.row(inputs, picks.get(index, old.picks))
            if new.outputs != old.outputs:
                for value, before, after in zip(site.outputs, old.outputs, new.outputs, strict=True):
                    if before != after:
                        moved[value] = after
                        for reader in readers[value]:
                            if reader not in pending:
                                heapq.heappush(pending, reader)
        return Trial(self.score_with(rows), picks, rows)

    def adopt(self, trial: Trial) -> None:
        self.need, self.score = self.need_with(trial.rows), trial.score
        self._peak = int(self.need.max(initial=0))
        for index, row in trial.rows.items():
            self.rows[index] = row

    def need_with(self, rows: Mapping[int, Candidate]) -> Ints:
        need = self.need.copy()
        for index, new in rows.items():
            old = self.rows[index]
            need[index] += new.working - old.working
            for lasting, before, after in zip(self.outline.sites[index].lasting, old.lasting, new.lasting, strict=True):
                if before != after:
                    need[lasting.first : lasting.last + 1] += after - before
        return need

    def score_with(self, rows: Mapping[int, Candidate]) -> Score:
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
