"""The search for a plan on one area: it follows the quotes, branches around each site, and solves what it drafted."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from tilewright.machine.description import Machine
from tilewright.mid.cost.quotes import Tariff
from tilewright.mid.emit.constraints import Constraint
from tilewright.mid.planner.assignment import Assignment, Trial
from tilewright.mid.planner.bounds import Record
from tilewright.mid.planner.branching import Branching
from tilewright.mid.planner.keys import Keys
from tilewright.mid.planner.listing import Listing
from tilewright.mid.planner.solver import best_of
from tilewright.mid.planner.tables import Picks, Placements, Row, Table
from tilewright.mid.sites.graph import SiteGraph

TOLERANCE = 0.02  # of the average site's cycles: at an effort of 0, a smaller gain is not worth a draft
FEW = 4  # sites: a model with fewer is searched as closely, which takes little time
HOPELESS = 2  # times its SRAM: if a searched plan needs more, the default effort does not go on
BREADTH = 256  # grids that are quoted in full, up to an effort of 1
MOST_PATIENCE = 1 << 12

# As shares of the plan's cycles for all of a tile's SRAM: what permanent bytes are quoted at, and those that overflow.
BYTE_PRICES = (1 / 16, 1 / 4, 1)
PENALTIES = (1, 16)


def _in_dram(row: Row) -> dict[str, str]:
    """The picks that put each of its large values there."""
    return {key: "dram" for key, own in row.questions.items() if key.endswith(".memory") and not own.stake}


class Search:
    """`plan` is the best so far, and `trials` has those that were last made around each site."""

    def __init__(
        self,
        graph: SiteGraph,
        keys: Keys,
        machine: Machine,
        constraints: Mapping[str, Constraint],
        effort: float,
        progress: Callable[[int, int], None],
    ) -> None:
        self.graph, self.keys, self.machine, self._progress = graph, keys, machine, progress
        self._breadth = round(BREADTH * min(max(effort, 1), MOST_PATIENCE))
        placements, shared = Placements(machine), dict[Hashable, Table]()
        self.tables: list[Table] = []
        for site, kind, own in zip(graph.sites, graph.kinds, keys.by_site, strict=True):
            if (key := (kind, tuple(map(constraints.get, own)))) not in shared:
                shared[key] = Table(
                    site, own, machine, {k: constraints[k] for k in own if k in constraints}, placements
                )
            self.tables.append(shared[key])
        self._price = 0.0
        self.records: dict[tuple[Table, str], Record] = defaultdict(Record)
        self.start()

    @property
    def drafted(self) -> int:
        return sum(table.drafted for table in set(self.tables))

    @property
    def has_open_decisions(self) -> bool:
        return any(question.is_open for row in set(self.plan.rows) for question in row.questions.values())

    def start(self, choices: Mapping[str, str] = {}, capacity: int | None = None) -> None:
        """Takes the best quote of each decision that has no choice given, at about the price of memory that fits."""
        machine, tables = self.machine, self.tables
        pairs = (zip(own, table.keys, strict=True) for own, table in zip(self.keys.by_site, tables, strict=True))
        picks = [{shared: choices[key] for key, shared in own if key in choices} if choices else {} for own in pairs]
        capacity, plans = max(machine.tensor_bytes if capacity is None else capacity, 1), list[Assignment]()

        def follow(byte: float, room: int) -> bool:
            """Says whether the plan fits, or nearly."""
            plans.append(Assignment.of_picks(self.graph, tables, picks, capacity, Tariff(byte, room, self._breadth)))
            plans.sort(key=lambda plan: plan.promise)
            return plans[0].nearly_fits

        room = max(capacity - (0 if machine.dram else self.graph.facts.all_loaded // machine.tile_count), 1)
        follow(self._price if choices else 0, room)
        self.plan = plans[0]
        if self.plan.score.overflow and not choices and self.has_open_decisions:
            prices = [share * self.plan.score.cycles / capacity for share in BYTE_PRICES]
            if not any(follow(price, room) for price in prices):
                any(follow(plans[0].tariff.byte, room >> halvings) for halvings in (1, 2, 3))
            if machine.dram:  # streaming pays only once several values have left SRAM together
                picks[:], others = map(_in_dram, self.plan.rows), list(plans)
                follow(0, room)
                if plans[0].score.cycles > others[0].score.cycles:
                    plans[:] = others
        self.plan, self._price, self._patience = plans[0], plans[0].tariff.byte, 0.0
        self.trials: dict[int, list[Trial]] = {}
        self._outcomes: dict[Hashable, dict[int, tuple[Table, Picks]]] = {}

    def run(self, effort: float) -> None:
        """In rounds of twice the patience, so that more effort only goes on from where less would stop."""
        while self.has_open_decisions and self._patience < min(1 + effort, MOST_PATIENCE):
            self._patience = min(max(2 * self._patience, 1), 1 + effort)
            everywhere, kept = range(len(self.tables)), self.plan.with_rows(self.plan.rows)
            # The price of an overflow rises until it is gone, so that the sites which can spare memory give it first.
            for penalty in (*(share * self.plan.score.cycles / self.plan.capacity for share in PENALTIES), math.inf):
                self._settle(penalty / len(everywhere))
                if not self.plan.score.overflow:
                    break
            if self._price:  # whole rows leave some memory over, which single changes may still use
                self._sweep(everywhere, 0, math.inf)
            if self._patience > 1:
                self._sweep(self._take_listed(), 0, math.inf)
            self.plan = min(self.plan, kept, key=lambda plan: plan.score)
            if self.plan.peak_bytes > HOPELESS * self.plan.capacity:
                self._patience = max(self._patience, min(1 + effort, 2))

    def _settle(self, penalty: float) -> None:
        """Under a price, a sweep may undo what was solved, so this ends once a solution is no better than the last."""
        pending: Sequence[int] = range(len(self.tables))
        last: Assignment | None = None
        while pending:
            self._sweep(pending, self._price, penalty)
            pending = [] if last and last.score == self.plan.score else self._solve()
            if last and last.score <= self.plan.score:
                self.plan = last
                return
            last = self.plan.with_rows(self.plan.rows)

    def _take_listed(self) -> list[int]:
        """No option is listed as cheaper than the chosen one, however its quote misled. Gives the sites it changed."""
        plan, changed, settled = self.plan, list[int](), set[Hashable]()
        for index in range(len(plan.rows)) if plan.is_legal else ():
            if (key := (plan.rows[index], *map(plan.rows.__getitem__, self.graph.consumers[index]))) in settled:
                continue
            trials = sorted(Listing(plan, self.records).trials(index), key=lambda trial: trial.score)
            if trials and (best := plan.trial(trials[0].picks)).score[:4] < plan.score[:4]:
                plan.adopt(best)
                changed.append(index)
            else:
                settled.add(key)
                if own := self.trials.get(index):
                    own += trials
        return changed

    def _solve(self) -> list[int]:
        """Gives the sites that it changed."""
        before, (self.plan, price) = self.plan, best_of(self.plan)
        changed = [index for index, row in enumerate(self.plan.rows) if row is not before.rows[index]]
        if changed:
            self._price = price
        return changed

    def _sweep(self, sites: Iterable[int], price: float, penalty: float) -> None:
        plan, graph, pending = self.plan, self.graph, dict.fromkeys(sites)
        margin = TOLERANCE / self._patience * plan.score.cycles / max(sum(row.cycles > 0 for row in plan.rows), FEW)
        while pending:
            self._progress(max(0, len(plan.rows) - len(pending)), len(plan.rows))
            del pending[index := next(iter(pending))]
            trial, (*faults, cost) = self._best_around(index, price, penalty, margin), plan.score.at(price)
            if trial.score.beats(plan.score, price, penalty):
                changed = [site for site, row in trial.rows.items() if row is not plan.rows[site]]
                plan.adopt(trial)
                if trial.score.at(price) < (*faults[:2], faults[2] * (1 - TOLERANCE), cost - margin):
                    near = (other for site in changed for other in (*graph.producers[site], site))
                    pending |= dict.fromkeys(other for other in near if other != index)

    def _best_around(self, index: int, price: float, penalty: float, margin: float) -> Trial:
        """A site with the same row and readers as one before takes its outcome."""
        plan, wiring = self.plan, self.graph.wiring
        is_full = plan.need[index] + plan.score.permanent > plan.capacity
        readers = tuple(plan.rows[reader] for reader in self.graph.consumers[index])
        key = (
            plan.rows[index],
            readers,
            wiring[index],
            is_full,
            tuple(map(bool, plan.score.faults)),
            price,
            plan.score.overflow and penalty,
            self._patience,
        )
        if key not in self._outcomes:
            best, *others = Branching(plan, index, price, penalty, margin, self._patience, self.records).run()
            self._outcomes[key] = {site - index: (plan.tables[site], row.firm) for site, row in best.rows.items()}
            self.trials[index] = [best, *others]
            return best
        outcome = ((index + offset, table, picks) for offset, (table, picks) in self._outcomes[key].items())
        return plan.trial({at: picks for at, table, picks in outcome if self.tables[at : at + 1] == [table]})
