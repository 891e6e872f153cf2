"""From a graph to a plan, with the record of every decision."""

from collections.abc import Callable, Iterator

from tilewright.base.decisions import Decision, Option, Rejection
from tilewright.base.errors import Error, listing
from tilewright.frontend.graph.ir import walk
from tilewright.frontend.graph.limits import require_holdable
from tilewright.machine.description import Machine
from tilewright.mid.drafting.choices import Question
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.drafting.wishes import Unmet, Wish, Wishes
from tilewright.mid.plan.steps import Plan
from tilewright.mid.plan.traffic import forget_overlays
from tilewright.mid.planner.search import LARGE_MACHINE, REACH, Search
from tilewright.mid.planner.state import Outline, Settings, State
from tilewright.mid.strategies import STRATEGIES


class Planner:
    def __init__(self, facts: Facts, machine: Machine, wishes: Wishes, progress: Callable[[int, int], None]) -> None:
        self.facts, graph = facts, facts.graph
        outline = Outline(self.facts)
        self._wishes = wishes
        # A node with empty results decides nothing, but the pins that suit it at other sizes stay legal.
        empty = (n for n in walk(graph.nodes) if n.family in STRATEGIES and not any(v.type.elements for v in n.results))
        idle = [f"{node.result.name}.{choice}" for node in empty for choice in STRATEGIES[node.family].choices]
        fixed = wishes.by_key([*outline.keys, *idle])
        self._fixed = {key: entry for key, entry in fixed.items() if key in outline.keys}
        by_region: list[dict[str, Wish]] = [{} for _ in outline.regions]
        for key, entry in self._fixed.items():
            by_region[outline.keys[key]][key] = entry
        self.state = State(outline, machine, [Settings(own, {}) for own in by_region], machine.tensor_bytes)
        self._search = Search(self.state, progress)

    def search(self, effort: float) -> Plan:
        self._search.run(effort)
        if self.state.machine.tile_count > LARGE_MACHINE:
            forget_overlays()
        self.replanned()
        return self.state.plan()

    def tighten(self, excess: int) -> bool:
        """Leaves the next search less room than this plan was thought to need, unless that is hopeless."""
        if self.state.score.overflow:
            return False
        self.state.capacity = self.state.peak_bytes - excess
        return True

    @property
    def has_open_decisions(self) -> bool:
        return any(question.open[1:] for _, question in self._questions())

    def choices(self) -> dict[str, str]:
        return {question.key: question.chosen for _, question in self._questions()}

    def replanned(self) -> list[str]:
        """The entries of the recipe that the plan does not follow, other than those pinned over."""
        return self._wishes.excuse(self._unmet())

    def decisions(self, priced: bool = True) -> list[Decision]:
        return [
            Decision(q.key, q.chosen, *(self._options(index, q) if priced else ((), ())), q.rounding, q.origin)
            for index, q in self._questions()
        ]

    def rivals(self, most_cycles: float) -> Iterator[tuple[str, str, Plan]]:
        """Plans that differ in one open decision and are estimated at `most_cycles` or less, the best first."""
        state, now, close = self.state, self.state.score, []
        for index, question in self._questions():
            for value in question.open:
                if value != question.chosen:
                    mark = state.mark()
                    score = self._search.trial(
                        index, question.key, state.settings[index].picking(question.key, value), REACH
                    )
                    if score[:3] <= now[:3] and score.cycles <= most_cycles:
                        close.append((score.cycles, index, question.key, value))
                    state.undo(mark)
        for _, _, key, value in sorted(close):
            mark = state.mark()
            self.adopt(key, value)
            plan = state.plan()
            state.undo(mark)
            yield key, value, plan

    def adopt(self, key: str, value: str) -> None:
        index = self.state.outline.keys[key]
        self._search.trial(index, key, self.state.settings[index].picking(key, value))

    def _questions(self) -> list[tuple[int, Question]]:
        return [(index, q) for index, fragment in enumerate(self.state.fragments) for q in fragment.questions.values()]

    def _unmet(self) -> dict[str, Unmet]:
        return {key: reason for fragment in self.state.fragments for key, reason in fragment.unmet.items()}

    def _options(self, index: int, question: Question) -> tuple[tuple[Option, ...], tuple[Rejection, ...]]:
        state, now, options = self.state, self.state.score, []
        rejected = [Rejection(value, reason) for value, reason in question.rejected.items()]
        for value in question.options:
            mark, settings, score = state.mark(), state.settings[index], now
            if value != question.chosen:
                change = settings.picking if value in question.open else settings.pinning
                score = self._search.trial(index, question.key, change(question.key, value), REACH)
            if score.broken_pins > now.broken_pins:
                rejected.append(Rejection(value, f"it rules out the pin {listing(self._broken_pins())}"))
            elif score.overflow and not now.overflow:
                needed = f"it needs about {state.peak_bytes:,} bytes on a tile, of {state.capacity:,}"
                rejected.append(Rejection(value, needed))
            else:
                options.append(Option(value, score.cycles))
            state.undo(mark)
        options.sort(key=lambda option: (option.estimate, option.value != question.chosen))
        return tuple(options), tuple(rejected)

    def _broken_pins(self) -> list[str]:
        pairs = zip(self.state.settings, self.state.fragments, strict=True)
        return [key for settings, fragment in pairs for key in fragment.unmet if settings.fixed[key].origin == "pin"]


def require_capabilities(facts: Facts, machine: Machine) -> None:
    for node in walk(facts.graph.nodes):
        for value in node.results:
            if value in facts.readers and value.dtype.kind not in machine.types:
                raise Error(
                    f"`{value.name}` is {value.dtype}, and {machine.name} has no {value.dtype.kind}",
                    node.span,
                    f"its types are {listing(machine.types)}",
                )
            require_holdable(value, node.span)
