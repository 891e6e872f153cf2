"""From a graph to a plan on one machine, with the record of every decision."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tilewright.base.decisions import Decision, Option, Rejection
from tilewright.base.errors import InvalidProgram
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.cost.schedule import with_sends_overlapped
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.constraints import Constraint, Violation
from tilewright.mid.emit.draft import Placed
from tilewright.mid.emit.names import Names
from tilewright.mid.ir.steps import Plan, Repeat, Statement
from tilewright.mid.planner.fragment import Fragment, draft_site
from tilewright.mid.planner.listing import Listing
from tilewright.mid.planner.search import Search
from tilewright.mid.planner.selection import Selection, Trial
from tilewright.mid.planner.sites import Outline
from tilewright.mid.planner.tables import Table, Workshop

STILL_GAINING = 0.98


class Rival(NamedTuple):
    """A plan that differs in one open decision, and in what follows from that."""

    key: str
    value: str
    trial: Trial


class Unalike(InvalidProgram):
    """Sites share a table, though drafting tells them apart by some fact that their likeness lacks."""

    def __init__(self, sites: Sequence[int]) -> None:
        super().__init__("a site's draft differs from its table's row")
        self.sites = sites


class Planner:
    def __init__(
        self,
        outline: Outline,
        machine: Machine,
        constraints: Mapping[str, Constraint],
        progress: Callable[[int, int], None],
    ) -> None:
        self.outline, self.machine, self.constraints, self.progress = outline, machine, constraints, progress
        workshop, shared = Workshop(outline.facts, machine), dict[Hashable, Table]()
        tables = []
        for site, likeness in zip(outline.sites, outline.likenesses, strict=True):
            own = {key: constraints[key] for key in site.keys if key in constraints}
            key = (likeness, tuple(map(own.get, site.keys)))
            tables.append(shared.get(key) or shared.setdefault(key, Table(workshop, site, own)))
        self._start(tables, [{}] * len(tables), machine.tensor_bytes)

    @property
    def selection(self) -> Selection:
        return self._search.selection

    @property
    def bound(self) -> int:
        return min(self._search.bound, self.selection.score.cycles)

    @property
    def has_open_decisions(self) -> bool:
        return self._search.has_open_decisions

    def search(self, start: Mapping[str, str] | None = None) -> None:
        """As an effort of 0 does: from the first options, or from the plan that the choices in `start` make."""
        if start:
            keys = map(
                zip, (site.keys for site in self.outline.sites), (table.site.keys for table in self.selection.tables)
            )
            self._start(
                self.selection.tables,
                [{shared: start[key] for key, shared in own if key in start} for own in keys],
                self.selection.capacity,
            )
        self._search.run()
        self._changed()

    def widen(self, effort: float) -> None:
        self._search.widen(effort)
        self._changed()

    def take_better_options(self) -> None:
        """A listed price tunes the readers too, which the search does not. On a mesh, where one move can cost many
        times what a like one does, that finds gains which the search misses."""
        selection, before = self.selection, math.inf
        while selection.is_legal and selection.score.cycles < STILL_GAINING * before:
            before = selection.score.cycles
            for rival in self.rivals(before - 1):
                if (trial := selection.trial(rival.trial.picks)).score < selection.score:
                    selection.adopt(trial)
            self._changed()

    def tighten(self, excess: int) -> bool:
        """Leaves the next search less room than this plan was thought to need, unless that is hopeless."""
        if self.selection.score.overflow:
            return False
        self._start(
            self.selection.tables, [row.picks for row in self.selection.rows], self.selection.peak_bytes - excess
        )
        return True

    def plan(self, rival: Rival | None = None) -> Plan:
        fragments = self._drafted(rival.trial) if rival else self._fragments
        blocks: list[list[Statement]] = [[]]
        outputs = {}
        for fragment in fragments:
            region = fragment.site.region
            blocks[-1] += fragment.draft.steps
            if region.kind == "enter":
                blocks.append([])
            elif region.kind == "leave" and (body := region.nodes[0].body):
                steps = tuple(blocks.pop())
                blocks[-1].append(Repeat(body.index.name, body.count, steps))
            elif fragment.output:
                outputs[region.output] = fragment.output
        loads = tuple(load for fragment in fragments for load in fragment.draft.loads)
        steps, cycles = with_sends_overlapped(blocks[0], self.machine), sum(each.cycles for each in fragments)
        cycles += self.machine.launch_cycles * bool(fragments)
        if cycles != (rival.trial if rival else self.selection).score.cycles:
            raise InvalidProgram("the planner's tables and its plan disagree on the estimate")
        idioms = tuple(idiom for fragment in fragments for idiom in fragment.draft.idioms)
        return Plan(self.outline.facts.graph, self.machine, loads, steps, outputs, cycles, idioms)

    def choices(self) -> dict[str, str]:
        return {decision.key: decision.chosen for decision in self.decisions(priced=False)}

    def unmet(self) -> dict[str, Violation]:
        return {key: why for fragment in self._fragments for key, why in fragment.draft.chooser.unmet().items()}

    def decisions(self, priced: bool = True) -> Iterator[Decision]:
        listing = Listing(self.selection)
        for index, (fragment, row) in enumerate(zip(self._fragments, self.selection.rows, strict=True)):
            if priced:
                self.progress(index, len(self._fragments))
            for own, shared in zip(fragment.draft.chooser.questions.values(), row.questions.values(), strict=True):
                found = list(listing.priced(index, shared)) if priced else []
                options = [each for each in found if isinstance(each, Option)]
                options.sort(key=lambda option: (option.estimate, option.value != own.chosen))
                rejected = [Rejection(*pair) for pair in own.rejected.items() if priced]
                rejected += [each for each in found if isinstance(each, Rejection)]
                yield Decision(own.key, own.chosen, tuple(options), tuple(rejected), own.rounding, own.origin, own.axes)

    def rivals(self, most_cycles: float) -> list[Rival]:
        """Those that are estimated at `most_cycles` or less, the best first."""
        selection, listing, close = self.selection, Listing(self.selection), []
        for index, (fragment, row) in enumerate(zip(self._fragments, selection.rows, strict=True)):
            for key, question in zip(fragment.draft.chooser.questions, row.questions.values(), strict=True):
                for value in (value for value in question.open if value != question.chosen):
                    held = listing.trial(index, question.key, value)
                    if held.score.cycles <= most_cycles:
                        trial = selection.trial({site: changed.picks for site, changed in held.rows.items()})
                        if trial.score[:3] <= selection.score[:3]:
                            close.append(Rival(key, value, trial))
        return sorted(close, key=lambda rival: rival.trial.score.cycles)

    def adopt(self, rival: Rival) -> None:
        self.selection.adopt(rival.trial)
        self._changed()

    def _start(self, tables: Sequence[Table], picks: Sequence[Mapping[str, str]], capacity: int) -> None:
        self._search = Search(Selection.of_picks(self.outline, tables, picks, capacity), self.progress)
        self._changed()

    def _changed(self) -> None:
        vars(self).pop("_fragments", None)

    @cached_property
    def _fragments(self) -> list[Fragment]:
        return self._drafted(Trial(self.selection.score, {}, {}))

    def _drafted(self, trial: Trial) -> list[Fragment]:
        """Each site's row again, under the site's own names."""
        fragments, placed, names = [], dict[Value, Placed](), Names()
        for index, (site, table) in enumerate(zip(self.outline.sites, self.selection.tables, strict=True)):
            row, own_key = (
                trial.rows.get(index, self.selection.rows[index]),
                dict(zip(table.site.keys, site.keys, strict=True)),
            )
            constraints = {own_key[key]: constraint for key, constraint in table.constraints.items()}
            chooser = Chooser(constraints, {own_key[key]: value for key, value in row.picks.items()})
            inputs = {value: placed[value] for value in site.inputs if value in placed}
            fragments.append(draft_site(self.outline.facts, self.machine, site, inputs, chooser, names))
            placed |= fragments[-1].draft.placed
            if fragments[-1].cycles != row.cycles or len(chooser.questions) != len(row.questions):
                raise Unalike([at for at, each in enumerate(self.selection.tables) if each is table])
        return fragments
