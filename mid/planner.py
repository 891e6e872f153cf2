"""From a graph to a plan, with the record of every decision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tilewright.base.decisions import Decision, Option, Rejection
from tilewright.base.errors import Error, listing
from tilewright.frontend.graph import Graph, walk
from tilewright.machine.description import Machine
from tilewright.mid.choices import Question, fix_choices
from tilewright.mid.facts import Facts
from tilewright.mid.plan import Plan
from tilewright.mid.search import Search
from tilewright.mid.state import Outline, Settings, State


@dataclass(frozen=True)
class Wishes:
    """`held` are the choices of another plan, kept wherever they arise and restricting nothing else."""

    pins: Mapping[str, str] = field(default_factory=dict)
    recipe: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[str, str] = field(default_factory=dict)


class Planner:
    def __init__(
        self, graph: Graph, machine: Machine, wishes: Wishes, progress: Callable[[int, int], None]
    ) -> None:
        facts = Facts(graph)
        _require_types(facts, machine)
        outline = Outline(facts)
        self._wishes = wishes
        self._fixed = fix_choices(outline.keys, wishes.pins, wishes.recipe, wishes.held)
        by_region: list[dict] = [{} for _ in outline.regions]  # type: ignore[type-arg]
        for key, entry in self._fixed.items():
            by_region[outline.keys[key]][key] = entry
        self.state = State(
            outline, machine, [Settings(fixed, {}) for fixed in by_region], machine.tensor_bytes
        )
        self._search = Search(self.state, progress)

    def search(self, effort: float) -> Plan:
        self._search.run(effort)
        for key, reason in self._unmet().items():
            entry = self._fixed[key]
            refused = key in self.state.fragments[self.state.outline.keys[key]].questions
            # Without a pin to blame, an illegal entry means that the recipe is for something else.
            if entry.origin == "pin" or (entry.origin == "recipe" and refused and not self._wishes.pins):
                why, _, valid = reason.partition("\n")
                raise Error(
                    f"the {entry.origin} asks for `{key}={entry.value}`, but {why}", help=valid or None
                )
        return self.state.plan()

    def replanned(self) -> list[str]:
        """The entries of the recipe that the plan does not follow, other than those pinned over."""
        return [
            f"{key}={self._fixed[key].value}" for key in self._unmet() if self._fixed[key].origin == "recipe"
        ]

    def decisions(self) -> list[Decision]:
        return [
            self._priced(index, question)
            for index, fragment in enumerate(list(self.state.fragments))
            for question in fragment.questions.values()
        ]

    def _unmet(self) -> dict[str, str]:
        return {key: reason for fragment in self.state.fragments for key, reason in fragment.unmet.items()}

    def _priced(self, index: int, question: Question) -> Decision:
        state, key = self.state, question.key
        now, options = state.score, []
        rejected = [Rejection(value, reason) for value, reason in question.rejected.items()]
        for value in question.options:
            mark = state.mark()
            score = (
                now
                if value == question.chosen
                else self._search.trial(index, state.settings[index].pinning(key, value))
            )
            if score.broken_pins > now.broken_pins:
                rejected.append(Rejection(value, f"it rules out the pin {listing(self._broken_pins())}"))
            elif score.overflow and not now.overflow:
                rejected.append(
                    Rejection(value, f"it needs {state.peak_bytes:,} bytes on a tile, of {state.capacity:,}")
                )
            else:
                options.append(Option(value, score.cycles))
            state.undo(mark)
        options.sort(key=lambda option: (option.estimate, option.value != question.chosen))
        return Decision(
            key, question.chosen, tuple(options), tuple(rejected), question.rounding, question.origin
        )

    def _broken_pins(self) -> list[str]:
        pairs = zip(self.state.settings, self.state.fragments, strict=True)
        return [
            key
            for settings, fragment in pairs
            for key in fragment.unmet
            if settings.fixed[key].origin == "pin"
        ]


def _require_types(facts: Facts, machine: Machine) -> None:
    for node in walk(facts.graph.nodes):
        for value in node.results:
            if value in facts.readers and value.dtype.kind not in machine.types:
                raise Error(
                    f"`{value.name}` is {value.dtype}, and {machine.name} has no {value.dtype.kind}",
                    node.span,
                    f"its types are {listing(machine.types)}",
                )
