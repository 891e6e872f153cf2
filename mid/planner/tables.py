"""Tables of rows, one for all the sites of a kind.

A row is the site's own strategy, run on one placement of its inputs with one answer to each question. So its price is
exactly what the plan will be estimated at. Rows are drafted on demand, and found again in a tree of the questions.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec.structs import replace

from tilewright.machine.description import Machine
from tilewright.mid.cost.quotes import Tariff
from tilewright.mid.emit.choices import Answers, Chooser, Question
from tilewright.mid.emit.constraints import Breaches, Constraint, Violation, breaches
from tilewright.mid.emit.draft import Placed
from tilewright.mid.emit.names import Names
from tilewright.mid.planner.drafting import draft_site
from tilewright.mid.sites.site import Site

Picks: TypeAlias = Mapping[str, str]

NOWHERE = 0  # the placement of a value that its site did not make, such as a merged product that stayed apart


@dataclass(eq=False, slots=True)
class Row:
    """Its keys are those of the table's first site. Of its `cycles`, so many are spent `moving` data."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    picks: Picks
    firm: Picks
    questions: Mapping[str, Question]
    violations: Mapping[str, Violation]
    breaches: Breaches
    cycles: int
    moving: int
    permanent: int
    working: int
    lasting: tuple[int, ...]


class Placements:
    """A number for each way in which a value can lie."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._placed: list[Placed | None] = [None]
        self._numbers: dict[Hashable, int] = {}
        self._as_inputs: dict[tuple[int, int], Placed] = {}

    def number(self, placed: Placed | None) -> int:
        if placed is None:
            return NOWHERE
        tensor, left = placed.tensor, placed.prologue and placed.prologue.price_key
        key = (tensor.dtype, tensor.layout, tuple(count for _, count in tensor.stack), tensor.banking, placed.ops, left)
        if (number := self._numbers.setdefault(key, len(self._placed))) == len(self._placed):
            self._placed.append(placed)
        return number

    def bytes_of(self, number: int) -> int:
        return placed.tensor.most_bytes_on(self._machine) if (placed := self._placed[number]) else 0

    def as_input(self, number: int, position: int) -> Placed:
        """Under a name that no tensor of a site can have."""
        if (number, position) not in self._as_inputs:
            placed = self._placed[number]
            assert placed
            tensor = replace(placed.tensor, name=f"`{position}`")
            prologue = placed.prologue and placed.prologue.renamed(tensor.name)
            self._as_inputs[number, position] = Placed(tensor, placed.ops, prologue)
        return self._as_inputs[number, position]


class Table:
    """`keys` are those of its site. `rows` has, by their inputs, those that the search is free to take."""

    def __init__(
        self,
        site: Site,
        keys: tuple[str, ...],
        machine: Machine,
        constraints: Mapping[str, Constraint],
        placements: Placements,
    ) -> None:
        self.site, self.keys, self.machine, self.constraints, self.placements = (
            site,
            keys,
            machine,
            constraints,
            placements,
        )
        self.rows: dict[tuple[int, ...], dict[Row, None]] = defaultdict(dict)
        self.drafted = 0
        self._trees: dict[tuple[int, ...], dict[str, Any]] = defaultdict(dict)

    def row(self, inputs: tuple[int, ...], answers: Answers) -> Row:
        node = self._trees[inputs].get("")
        while type(node) is Question:
            node = node.branches.get(node.answer(answers))  # type: ignore[arg-type]
        row: Row = node or self._draft(inputs, answers, is_quoting=False)
        if not answers.forced:
            self.rows[inputs][row] = None
        return row

    def quote(self, row: Row, tariff: Tariff) -> None:
        """Has each question of the row that can be quoted ranked under this tariff."""
        if any(question.is_quoted and tariff not in question.rankings for question in row.questions.values()):
            self._draft(row.inputs, Answers(row.picks, tariff), is_quoting=True)

    def _draft(self, inputs: tuple[int, ...], answers: Answers, is_quoting: bool) -> Row:
        site, placements, chooser = (
            self.site,
            self.placements,
            Chooser(self.constraints, answers, self._trees[inputs], is_quoting),
        )
        placed = {
            site.inputs[at]: placements.as_input(number, at) for at, number in enumerate(inputs) if number != NOWHERE
        }
        drafted = draft_site(site, self.machine, placed, chooser, Names())
        self.drafted += 1
        row: Row = chooser.end(
            lambda: Row(
                inputs,
                tuple(placements.number(drafted.draft.placed.get(value)) for value in site.outputs),
                chooser.picks,
                chooser.firm,
                chooser.questions,
                violations := chooser.violations(),
                breaches(violations),
                drafted.cycles,
                drafted.cycles - drafted.computing,
                drafted.permanent_bytes,
                drafted.working_bytes,
                drafted.lasting_bytes,
            )
        )
        return row
