"""The search for a plan on one area: it follows the quotes, branches around each site, and solves what it drafted."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from tilewright.machine.description import Machine
from tilewright.mid.cost.quotes import Tariff
from tilewright.mid.emit.constraints import Constraint
from tilewright.mid.planner.assignment import Assignment, Trial
from tilewright.mid.planner.bounds import Record
from tilewright.mid.planner.branching import Branching
from tilewright.mid.planner.keys import Keys
from tilewright.mid.planner.solver import best_of
from tilewright.mid.planner.tables import Picks, Placements, Table
from tilewright.mid.sites.graph import SiteGraph

TOLERANCE = 0.02  # of the average site's cycles: at an effort of 0, a smaller gain is not worth a draft
BREADTH = 256  # grids that are quoted in full, up to an effort of 1
MOST_PATIENCE = 1 << 12
BYTE_PRICES = range(-8, 5, 3)  # powers of two, times the plan's cycles over a tile's bytes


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
        placements, shared = Placements(), dict[Hashable, Table]()
        self.tables: list[Table] = []
        for site, kind, own in zip(graph.sites, graph.kinds, keys.by_site, strict=True):
            if (key := (kind, tuple(map(constraints.get, own)))) not in shared:
                shared[key] = Table(
                    site, own, machine, {k: constraints[k] for k in own if k in constraints}, placements
                )
            self.tables.append(shared[key])
        self.records: dict[tuple[Table, str], Record] = defaultdict(Record)
        self.start()

    @property
    def drafted(self) -> int:
        return sum(table.drafted for table in set(self.tables))

    @property
    def has_open_decisions(self) -> bool:
        return any(question.is_open for row in set(self.plan.rows) for question in row.questions.values())

    def start(self, choices: Mapping[str, str] = {}, capacity: int | None = None) -> None:
        """Takes the best quote of each decision that has no choice given, at the least price of memory that fits."""
        machine, tables = self.machine, self.tables
        pairs = (zip(own, table.keys, strict=True) for own, table in zip(self.keys.by_site, tables, strict=True))
        picks = [{shared: choices[key] for key, shared in own if key in choices} if choices else {} for own in pairs]
        capacity = machine.tensor_bytes if capacity is None else capacity

        def following(tariff: Tariff) -> Assignment:
            return Assignment.of_picks(self.graph, tables, picks, capacity, tariff)

        room = max(capacity - (0 if machine.dram else self.graph.facts.all_loaded // machine.tile_count), 1)
        self.plan, self._patience = following(Tariff(0, room, self._breadth)), 0.0
        self.trials: dict[int, list[Trial]] = {}
        self._outcomes: dict[Hashable, dict[int, tuple[Table, Picks]]] = {}
        prices = [2.0**power * self.plan.score.cycles / max(capacity, 1) for power in BYTE_PRICES]
        for halvings in range(4 if self.has_open_decisions else 0):
            if self.plan.score.overflow:
                self.plan = min(
                    self.plan,
                    following(Tariff(prices[-1], room >> halvings, self._breadth)),
                    key=lambda plan: plan.score,
                )
        while self.plan.tariff.byte and prices[1:]:
            middle = (len(prices) - 1) // 2
            plan = following(self.plan.tariff._replace(byte=prices[middle]))
            fits = plan.score.faults <= self.plan.score.faults
            self.plan, prices = (plan, prices[: middle + 1]) if fits else (self.plan, prices[middle + 1 :])
        self._price = self.plan.tariff.byte

    def run(self, effort: float) -> None:
        """In rounds of twice the patience, so that more effort only goes on from where less would stop."""
        while self.has_open_decisions and self._patience < min(1 + effort, MOST_PATIENCE):
            self._patience = min(max(2 * self._patience, 1), 1 + effort)
            pending: Sequence[int] = range(len(self.tables))
            while pending:
                self._sweep(pending, self._price)
                pending = self._solve()
            if self._price:  # whole rows leave some memory over, which single changes may still use
                self._sweep(range(len(self.tables)), 0)

    def _solve(self) -> list[int]:
        """Gives the sites that it changed."""
        before, (self.plan, price) = self.plan, best_of(self.plan)
        changed = [index for index, row in enumerate(self.plan.rows) if row is not before.rows[index]]
        if changed:
            self._price = price
        return changed

    def _sweep(self, sites: Iterable[int], price: float) -> None:
        plan, graph, pending = self.plan, self.graph, dict.fromkeys(sites)
        margin = TOLERANCE / self._patience * plan.score.cycles / max(sum(row.cycles > 0 for row in plan.rows), 1)
        while pending:
            self._progress(max(0, len(plan.rows) - len(pending)), len(plan.rows))
            del pending[index := next(iter(pending))]
            trial, (*faults, cost) = self._best_around(index, price, margin), plan.score.at(price)
            if trial.score.at(price) < (*faults, cost):
                changed = [site for site, row in trial.rows.items() if row is not plan.rows[site]]
                plan.adopt(trial)
                if trial.score.at(price) < (*faults, cost - margin):
                    near = (other for site in changed for other in (*graph.producers[site], site))
                    pending |= dict.fromkeys(other for other in near if other != index)

    def _best_around(self, index: int, price: float, margin: float) -> Trial:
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
            self._patience,
        )
        if key not in self._outcomes:
            best, *others = Branching(plan, index, price, margin, self._patience, self.records).run()
            self._outcomes[key] = {site - index: (plan.tables[site], row.firm) for site, row in best.rows.items()}
            self.trials[index] = [best, *others]
            return best
        outcome = ((index + offset, table, picks) for offset, (table, picks) in self._outcomes[key].items())
        return plan.trial({at: picks for at, table, picks in outcome if self.tables[at : at + 1] == [table]})
