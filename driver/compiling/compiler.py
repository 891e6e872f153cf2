"""From a graph to tile programs, with the verifiers between the passes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from tilewright.base.collecting import without_collections
from tilewright.base.decisions import Decision
from tilewright.base.errors import Error
from tilewright.base.progress import Progress, silent
from tilewright.compiling.advice import nothing_cut, ways_to_fit, weights_in_sram
from tilewright.compiling.confirm import Built, Confirmation, build, cycles_if_affordable
from tilewright.compiling.cutting import best_cut
from tilewright.compiling.first_draft import first_decisions
from tilewright.compiling.least_work import least_work
from tilewright.frontend.graph import verifier as graph_verifier
from tilewright.frontend.graph.ir import Graph, walk
from tilewright.frontend.graph.long_rows import with_short_rows
from tilewright.low import verifier as low_verifier
from tilewright.low.buffers import require_room_for_loads
from tilewright.low.placement import DoesNotFit
from tilewright.machine.description import Machine
from tilewright.machine.loading import to_fields
from tilewright.mid.chips.partition import Cutter, Partitioned, for_one_chip, needs_cutting
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.planner.capabilities import require_capabilities
from tilewright.mid.planner.fusing import WideSearch
from tilewright.mid.planner.planner import Planner
from tilewright.mid.sites.facts import Facts
from tilewright.ops.plugins import plugin_files
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.bounds import least_cycles
from tilewright.runtime.profile.manifest import LeastWork, Manifest, Model, Settings
from tilewright.runtime.profile.naming import Naming
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.recording import record_memory

MAX_EFFORT = 1e30  # far past the end of any search, and small enough to multiply
TIGHTENINGS = 4  # searches with less room, where placement needs more than the planner counted


class PlanTooBig(Error):
    """`profile` shows the memory that the plan would need."""

    def __init__(
        self, problem: DoesNotFit, about: Manifest, decisions: Callable[[], Iterable[Decision]], help: str
    ) -> None:
        super().__init__(problem.message, help=help)
        self._problem, self._about, self._decisions = problem, about, decisions

    @cached_property
    def profile(self) -> Profile:
        about = replace(self._about, decisions=tuple(self._decisions()))
        return record_memory(about, self._problem.machine, self._problem.buffers, self._problem.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a worker process can hand it back. The profile stays behind."""
        return Error, self.args


class Order(NamedTuple):
    """The arguments of `compile_graph`."""

    graph: Graph
    machine: Machine
    constraints: Constraints
    effort: float


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`estimate`, `bound`, `peak_tile_bytes`, `decisions` and `recipe` are public."""

    built: Built
    planner: Planner
    confirmation: Confirmation
    settings: Settings
    order: Order
    partition: Partitioned | None = None  # of the graph over several chips. The plan is that of each

    @property
    def graph(self) -> Graph:
        return self.order.graph

    @property
    def estimate(self) -> int:
        return self.built.plan.estimate

    @property
    def peak_tile_bytes(self) -> int:
        return int(self.built.low.tile_bytes.max())

    @property
    def recipe(self) -> dict[str, str]:
        return {decision.key: decision.chosen for decision in self.unpriced_decisions}

    @property
    def unpriced_decisions(self) -> list[Decision]:
        return [*self._cuts, *self.planner.decisions(priced=False)]

    @property
    def replanned(self) -> list[str]:
        return [*(self.partition.choice.replanned if self.partition else ()), *self.planner.replanned()]

    @property
    def notices(self) -> list[str]:
        return [*weights_in_sram(self.built.plan), *(nothing_cut(self.partition) if self.partition else ())]

    @property
    def _cuts(self) -> tuple[Decision, ...]:
        return self.partition.choice.priced_from(self.estimate) if self.partition else ()

    @cached_property
    @without_collections()
    def decisions(self) -> tuple[Decision, ...]:
        return (*self._cuts, *map(self.confirmation.annotate, self.planner.decisions()))

    @property
    def bound(self) -> int:
        """The roofline, which no plan of this model on this machine beats."""
        return max(least_cycles(self._least_work, self.planner.machine).values())

    @cached_property
    def _least_work(self) -> LeastWork:
        return least_work(self.planner.facts, self.planner.machine)

    def about(self, priced: bool = True) -> Manifest:
        about, decisions = (
            _about(self.planner, self.settings),
            self.decisions if priced else tuple(self.unpriced_decisions),
        )
        about = replace(about, replanned=tuple(self.replanned))
        return replace(about, decisions=decisions, program=self.built.fingerprint, least_work=self._least_work)

    def estimated_steps(self) -> list[dict[str, Any]]:
        return [label._asdict() | {"estimate": label.estimate * label.passes} for label in self.built.low.labels]

    @property
    def naming(self) -> Naming:
        return Naming(self.graph.source.text, self.graph.source.name)

    @property
    def title(self) -> str:
        machine = self.built.low.machine
        where = f"{self.graph.source.name} on {machine.name}, {cards.extent(machine.chip_count, machine.tile_count)}"
        return f"{where}: {cards.timed(self.estimate, machine.clock_hz, 'estimated')}"

    def __repr__(self) -> str:
        return f"<Program {self.title}>"

    def _repr_html_(self) -> str:
        facts = {"fullest tile": f"{self.peak_tile_bytes:,} of {self.built.low.machine.sram_bytes:,} bytes"}
        return cards.card(self.title, facts, cards.costliest(self.naming, self.estimated_steps(), "estimate"))

    def __reduce__(self) -> tuple[Any, ...]:
        """A recipe replays to the same tile programs, and is far smaller than they and the planner's tables."""
        return _replay, (self.order, self.recipe)


class Replayed(Program):
    """An unpickled program. What only the search knows is found by searching again, if it is asked for."""

    @cached_property
    def _searched(self) -> Program:
        return compile_graph(*self.order)

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        return self._searched.decisions

    def about(self, priced: bool = True) -> Manifest:
        return self._searched.about(priced)


def _replay(order: Order, recipe: dict[str, str]) -> Program:
    program = compile_graph(
        order.graph, order.machine, Constraints(recipe=recipe, samples=order.constraints.samples), 0
    )
    settings = _settings(order.constraints, order.effort)
    return Replayed(program.built, program.planner, program.confirmation, settings, order, program.partition)


@without_collections()
def compile_graph(
    graph: Graph, machine: Machine, constraints: Constraints, effort: float = 1.0, progress: Progress = silent
) -> Program:
    require_effort(effort)
    plan = partial(_compile, Order(graph, machine, constraints, effort), progress)
    return best_cut(Cutter(graph, machine, constraints), plan, effort) if needs_cutting(graph, machine) else plan(None)


def _compile(order: Order, progress: Progress, shared: Partitioned | None) -> Program:
    (graph, machine, constraints, effort), settings = order, _settings(order.constraints, order.effort)
    constraints = shared.constraints if shared else for_one_chip(graph, machine, constraints)
    graph = shared.graph if shared else graph
    streamable = with_short_rows(graph, machine.tile_count * machine.tensor_bytes) if machine.dram else graph
    graph_verifier.verify(streamable)
    facts = Facts(streamable, constraints.samples)
    _require_room(facts, machine, constraints, settings)
    fitting = cache(_fitting_plan)

    def timed(planner: Planner) -> float | None:
        try:
            return cycles_if_affordable(fitting(planner), effort)
        except DoesNotFit:
            return math.inf

    planner = WideSearch(facts, machine, constraints, effort, partial(progress, "planning"), timed).best()
    try:
        built = fitting(planner)
    except DoesNotFit as problem:
        help = ways_to_fit(graph, machine, {**constraints.recipe, **constraints.pins})
        raise PlanTooBig(problem, _about(planner, settings), partial(planner.decisions, priced=False), help) from None
    confirmation = Confirmation(planner, built, effort, partial(progress, "confirming by simulation"))
    low_verifier.verify(confirmation.best.low)
    return Program(confirmation.best, planner, confirmation, settings, order, shared)


def refuse_early(graph: Graph, machine: Machine, constraints: Constraints, effort: float) -> None:
    """Raises what `compile_graph` would before it plans, so that no time or memory goes on data first."""
    settings = _settings(constraints, effort)
    if needs_cutting(graph, machine):
        shared = Cutter(graph, machine, constraints).cut("least bytes")
        graph, constraints = shared.graph, shared.constraints
    _require_room(Facts(graph, {}), machine, constraints, settings)


def require_effort(effort: float) -> None:
    if not 0 <= effort <= MAX_EFFORT:
        raise Error("the effort is out of range", help=f"give a number from 0 to {MAX_EFFORT:g}; 1 is the default")


def _settings(constraints: Constraints, effort: float) -> Settings:
    require_effort(effort)
    return Settings(pins=dict(constraints.pins), effort=float(effort))


def _require_room(facts: Facts, machine: Machine, constraints: Constraints, settings: Settings) -> None:
    require_capabilities(facts, machine)
    try:
        require_room_for_loads(facts, machine)
    except DoesNotFit as problem:
        about, help = _unplanned(facts.graph, machine, settings), ways_to_fit(facts.graph, machine, {})
        raise PlanTooBig(problem, about, partial(first_decisions, facts, machine, constraints), help) from None


def _fitting_plan(planner: Planner) -> Built:
    for _ in range(TIGHTENINGS):
        try:
            return build(planner.plan(), planner.machine)
        except DoesNotFit as problem:
            if not planner.tighten(problem.excess):
                raise
    return build(planner.plan(), planner.machine)


def _unplanned(graph: Graph, machine: Machine, settings: Settings) -> Manifest:
    plugins = plugin_files(node.op for node in walk(graph.nodes))
    model = Model(graph.source.name, graph.source.text, dict(graph.dims), dict(graph.imports), graph.loading, plugins)
    return Manifest(model=model, machine=to_fields(machine), settings=settings)


def _about(planner: Planner, settings: Settings) -> Manifest:
    about = _unplanned(planner.facts.graph, planner.machine, settings)
    return replace(about, estimate=planner.search.plan.score.cycles, replanned=tuple(planner.replanned()))
