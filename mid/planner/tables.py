"""Tables of candidates, one for all the sites that are alike.

A row is a site's own strategy, run on one placement of its inputs with one set of picks. So a row's price is
exactly what the plan will be estimated at, and no fact about layouts is derived twice. Rows are made on demand.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from tilewright.machine.description import Machine
from tilewright.mid.emit.choices import Chooser, Question
from tilewright.mid.emit.constraints import Breaches, Constraint, breaches
from tilewright.mid.emit.draft import Placed
from tilewright.mid.emit.names import Names
from tilewright.mid.ir.layout import Partition
from tilewright.mid.planner.fragment import draft_site
from tilewright.mid.planner.sites import Site
from tilewright.mid.sites.facts import Facts

Placements: TypeAlias = tuple[int, ...]
Picks: TypeAlias = Mapping[str, str]

LOOKUPS_PER_DRAFT = 8
NOWHERE = 0  # the placement of a value that its site did not make, such as a merged product that stayed apart


@dataclass(eq=False, slots=True)
class Candidate:
    """Keys are those of the table's first site. `wants` are the partitions in which it reads each input."""

    inputs: Placements
    outputs: Placements
    picks: Picks
    questions: Mapping[str, Question]
    wants: frozenset[tuple[int, Partition]]
    breaches: Breaches
    cycles: int
    permanent: int
    working: int
    lasting: tuple[int, ...]


@dataclass
class Workshop:
    """What the tables of one plan share: a number for each way in which a value can lie, and a count of the work."""

    facts: Facts
    machine: Machine
    placements: list[Placed | None] = field(default_factory=lambda: [None])
    drafted: int = 0
    looked_up: int = 0
    _numbers: dict[Hashable, int] = field(default_factory=dict)
    _as_inputs: dict[tuple[int, int], Placed] = field(default_factory=dict)

    @property
    def work(self) -> float:
        """In rows drafted. It is counted, and not timed, so that every host stops at the same plan."""
        return self.drafted + self.looked_up / LOOKUPS_PER_DRAFT

    def number(self, placed: Placed | None) -> int:
        if placed is None:
            return NOWHERE
        tensor, cast = placed.tensor, placed.cast and placed.cast.result.dtype
        nameless = (
            tensor.dtype,
            tensor.layout,
            tuple(count for _, count in tensor.stack),
            tensor.in_dram,
            placed.ops,
            cast,
        )
        if (number := self._numbers.setdefault(nameless, len(self.placements))) == len(self.placements):
            self.placements.append(placed)
        return number

    def partition(self, number: int) -> Partition | None:
        return placed.tensor.partition if (placed := self.placements[number]) else None

    def bytes_of(self, number: int) -> int:
        return placed.tensor.most_bytes if (placed := self.placements[number]) else 0

    def as_input(self, number: int, position: int) -> Placed:
        """Under a name that no tensor of a site can have."""
        if (number, position) not in self._as_inputs:
            placed = self.placements[number]
            assert placed
            self._as_inputs[number, position] = replace(placed, tensor=replace(placed.tensor, name=f"`{position}`"))
        return self._as_inputs[number, position]


@dataclass(eq=False)
class Table:
    workshop: Workshop
    site: Site
    constraints: Mapping[str, Constraint]
    lean: bool = False  # what the host loads is stored once, unless it is picked otherwise
    # By inputs, by the keys that were asked, and by their picks: what a draft never asked makes no difference to it.
    _rows: dict[Placements, dict[tuple[str, ...], dict[tuple[str | None, ...], Candidate]]] = field(
        default_factory=dict
    )
    _holding: dict[Hashable, "Table"] = field(default_factory=dict)

    def row(self, inputs: Placements, picks: Picks) -> Candidate:
        self.workshop.looked_up += 1
        known = self._rows.setdefault(inputs, {})
        for keys, by_picks in known.items():
            if candidate := by_picks.get(tuple(map(picks.get, keys))):
                return candidate
        candidate = self._draft(inputs, picks)
        by_picks = known.setdefault(tuple(candidate.picks), {})
        candidate = by_picks.setdefault(tuple(candidate.picks.values()), candidate)
        by_picks[tuple(map(picks.get, candidate.picks))] = candidate
        return candidate

    def holding(self, candidate: Candidate, *pins: tuple[str, str]) -> "Table":
        """The table of a compile that has these picks for its recipe, and these pins as well as its own."""
        if (candidate, pins) not in self._holding:
            constraints = {
                key: constraint for key, constraint in self.constraints.items() if constraint.origin == "pin"
            }
            constraints |= {
                k: Constraint(v, "recipe")
                for k, v in candidate.picks.items()
                if not (k in constraints and constraints[k].insists)
            }
            constraints |= {key: Constraint(value, "pin") for key, value in pins}
            self._holding[candidate, pins] = Table(self.workshop, self.site, constraints, self.lean)
        return self._holding[candidate, pins]

    def _draft(self, inputs: Placements, picks: Picks) -> Candidate:
        shop, site = self.workshop, self.site
        chooser = Chooser(
            self.constraints, {**dict.fromkeys(site.storage_keys, "once"), **picks} if self.lean else picks
        )
        shop.drafted += 1
        placed = {site.inputs[at]: shop.as_input(number, at) for at, number in enumerate(inputs) if number != NOWHERE}
        fragment = draft_site(shop.facts, shop.machine, site, placed, chooser, Names())
        fetched = ((value, layout) for value, _, layout in fragment.draft.fetched if value in placed)
        return Candidate(
            inputs,
            tuple(shop.number(fragment.draft.placed.get(value)) for value in site.outputs),
            {key: question.chosen for key, question in chooser.questions.items()},
            chooser.questions,
            frozenset((site.inputs.index(value), layout.partition) for value, layout in fetched),
            breaches(chooser.unmet()),
            fragment.cycles,
            fragment.permanent_bytes,
            fragment.working_bytes,
            fragment.lasting_bytes,
        )
