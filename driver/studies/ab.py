"""Two runs that differ in what the user names, and in as little else as they can."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright import api
from tilewright.base.arguments import require_named
from tilewright.base.decisions import Decision
from tilewright.base.errors import Error, listing
from tilewright.base.files import PathLike
from tilewright.base.progress import Progress, silent
from tilewright.compiling.compiler import PlanTooBig, Program, compile_graph
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.chips.choosing import is_chips_key
from tilewright.mid.emit.constraints import KERNELS, Constraints
from tilewright.running.result import Result
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.diff import balance, compare
from tilewright.runtime.profile.naming import duration
from tilewright.runtime.profile.verdicts import with_verdict
from tilewright.studies.exposure import exposure_of
from tilewright.studies.interval import Judgement, as_fields, at_clock, judge
from tilewright.studies.sides import DEFAULT_SIDES, Contender, read_sides


class Pair(NamedTuple):
    """`auto` is the plan that the search finds when it is free to make the choices in which the sides differ.

    Sides that differ in their machine or their shape have none, nor is it sought where it would take longer than
    they do. A is then searched by itself.
    """

    a: Program
    b: Program
    auto: Program | None


@dataclass(frozen=True, repr=False)
class Contest:
    """`a`, `b` and the properties are public. A machine that states no fidelity gives no judgement.

    `judgement` is of the time, counted in A's cycles. `of_cycles` is another only where the clocks differ.
    """

    a: Result
    b: Result
    pair: Pair
    judgement: Judgement | None
    of_cycles: Judgement | None
    outputs_identical: bool | None  # None where there are none, or they are not of the same shapes

    @property
    def delta_cycles(self) -> int:
        return self.b.cycles - self.a.cycles

    @property
    def delta_interval(self) -> tuple[int, int] | None:
        return self.of_cycles.interval if self.of_cycles else None

    @property
    def delta_seconds(self) -> float:
        return self.b.seconds - self.a.seconds

    @property
    def seconds_interval(self) -> tuple[float, float] | None:
        if self.judgement is None or self.judgement.interval is None:
            return None
        low, high = self.judgement.interval
        return low / self.a.clock_hz, high / self.a.clock_hz

    @property
    def too_close_to_call(self) -> bool | None:
        return self.judgement.too_close_to_call if self.judgement else None

    @property
    def unmeasured(self) -> list[str]:
        """What the sides differ in and nobody has measured, the longest first."""
        return [part.name for part in self.judgement.unmeasured] if self.judgement else []

    def __repr__(self) -> str:
        return f"<Contest: A {self.a.cycles:,} and B {self.b.cycles:,} simulated cycles; {self._verdict()}>"

    def _verdict(self) -> str:
        if not (delta := self.delta_seconds):
            return "B is the same"
        share = f"{abs(delta) / (self.a.seconds or delta):.2%} {'slower' if delta > 0 else 'faster'}"
        if self.unmeasured and not self.seconds_interval:
            return f"B is {share}, with an unknown error"
        return f"B is {share}, too close to call" if self.too_close_to_call else f"B is {share}"

    def _repr_html_(self) -> str:
        a, b = self.a.profile, self.b.profile
        facts = {"A": f"{a.title}; {cards.checked(self.a.check)}", "B": f"{b.title}; {cards.checked(self.b.check)}"}
        if self.seconds_interval:
            facts["B - A on the real machine"] = " to ".join(map(duration, self.seconds_interval))
        elif self.unmeasured:
            facts["Never measured"] = listing(self.unmeasured)
        times = balance(diff := compare(a, b))
        differing = (group for group in times.groups if group["delta"])
        folds = a.naming.fold_groups(differing, None if diff["same_source"] else b.naming)
        folds.sort(key=lambda fold: -abs(fold.total("delta")))
        rows = [(cards.label(fold), f"{fold.total('delta'):+,}") for fold in folds[: cards.MOST_ROWS]]
        return cards.card(self._verdict(), facts, [("where", f"B - A, {times.unit}"), *rows] if rows else [])


def ab(
    graph: Graph | tuple[Graph, Graph],
    machine: Machine | PathLike | None = None,
    a: Mapping[str, object] | None = None,
    b: Mapping[str, object] | None = None,
    *,
    pins: Mapping[str, object] | None = None,
    recipe: PathLike | Mapping[str, str] | None = None,
    effort: float = 1.0,
    data: Mapping[str, Any] | None = None,
    timing_only: bool = False,
    seed: int | None = None,
    check: bool = False,
) -> Contest:
    """Two runs that differ in `a` and `b`: pins, dims, `type.NAME`, the `machine`, its parameters or its `tiles`.

    By default they differ in their fusion, unless `graph` is a pair of models. The other arguments hold for both, and
    are those of `compile` and `run`.
    """
    require_named("a", a)
    require_named("b", b)
    graphs = (graph[0], graph[1]) if isinstance(graph, tuple | list) and len(graph) == 2 else (graph, graph)
    for each in graphs:
        target, constraints = api.planning_inputs(each, machine, pins, recipe, effort)
    sides = read_sides(graphs, target, api.as_text(a), api.as_text(b))
    pair = compile_sides(
        sides, lambda side: api.sampled(side.graph, side.machine, constraints, effort, data, seed), effort
    )
    return run_pair(pair, partial(api.run, data=data, timing_only=timing_only, seed=seed, check=check))


def run_pair(pair: Pair, run: Callable[[Program], Result]) -> Contest:
    a, b = run(pair.a), run(pair.b)
    left, right = (exposure_of(own.built.low, r.profile, r.counted) for own, r in ((pair.a, a), (pair.b, b)))
    of_cycles = judge(left, right)
    of_time = of_cycles if a.clock_hz == b.clock_hz else judge(left, at_clock(right, a.clock_hz))
    contest = Contest(a, b, pair, of_time, of_cycles, identical(a, b) if _are_comparable(pair, a, b) else None)
    found = {name: getattr(contest, name) for name in ("delta_interval", "seconds_interval", "outputs_identical")}
    manifests = with_verdict(a.profile.manifest, b.profile.manifest, found | as_fields(of_time) | {"auto": _auto(pair)})
    a, b = (run.with_manifest(own) for run, own in zip((a, b), manifests, strict=True))
    return replace(contest, a=a, b=b)


def _auto(pair: Pair) -> dict[str, Any] | None:
    """What the search chooses where the sides differ."""
    if pair.auto is None:
        return None
    a, b, auto = pair.a.recipe, pair.b.recipe, pair.auto.recipe
    choices = {key: value for key, value in auto.items() if a.get(key) != b.get(key)}
    same = [side for side, recipe in (("a", a), ("b", b)) if choices.items() <= recipe.items()]
    cycles = pair.auto.built.expected_timing.cycles
    return {"choices": choices, "same_as": same[0] if same else None, "estimate": pair.auto.estimate, "cycles": cycles}


def compile_sides(
    sides: tuple[Contender, Contender],
    constraints_for: Callable[[Contender], Constraints],
    effort: float,
    progress: Progress = silent,
) -> Pair:
    """On another machine or shape, one side's choices would handicap the other. Then each gets its own search."""
    a, b = sides
    if a.graph is b.graph and a.machine is b.machine:
        return compile_pair(a.graph, a.machine, constraints_for(a), a.pins, b.pins, effort, progress)

    def compiled(side: Contender) -> Program:
        constraints = constraints_for(side)
        constraints = replace(constraints, pins={**constraints.pins, **side.pins})
        return compile_graph(side.graph, side.machine, constraints, effort, progress)

    return Pair(compiled(a), compiled(b), None)


def compile_pair(
    graph: Graph,
    machine: Machine,
    constraints: Constraints,
    a: Mapping[str, str],
    b: Mapping[str, str],
    effort: float = 1.0,
    progress: Progress = silent,
) -> Pair:
    if not a and not b:
        a, b = DEFAULT_SIDES

    def compiled(pins: Mapping[str, str], held: Mapping[str, str]) -> Program:
        wanted = replace(constraints, pins={**constraints.pins, **pins}, held=held)
        return compile_graph(graph, machine, wanted, effort, progress)

    # With other kernels or another cut, one side's choices would be no options of the other, or would handicap it.
    if any(a.get(key) != b.get(key) for key in (*a, *b) if key == KERNELS or is_chips_key(key)):
        return Pair(compiled(a, {}), compiled(b, {}), None)

    def side(pins: Mapping[str, str], decisions: Sequence[Decision]) -> Program:
        # Where holding everything does not fit, what may change the bits is still held.
        for kept in (decisions, [decision for decision in decisions if decision.rounding]):
            if kept:
                with suppress(PlanTooBig):
                    return compiled(pins, {decision.key: decision.chosen for decision in kept})
        return compiled(pins, {})

    auto = None
    if not _opens_a_wide_search([*a, *b], machine):
        with suppress(Error):  # if it is a side's fault too, that side reports it
            auto = compiled({key: a[key] if key == KERNELS else "auto" for key in (*a, *b)}, {})
    shared = auto.unpriced_decisions if auto else []
    first = side(a, shared)
    # What A pins is not held for B: a side that does not name a choice has it as it would be without `ab`.
    second = side(b, shared + [d for d in first.unpriced_decisions if d.origin != "pin"])
    return Pair(first, second, auto)


def _opens_a_wide_search(keys: Sequence[str], machine: Machine) -> bool:
    """Each other method or area has decisions of its own, and on a wafer every other plan is slow to draft."""
    return machine.tile_count > LARGE_MACHINE or any(key.rpartition(".")[2] in ("method", "area") for key in keys)


def _are_comparable(pair: Pair, a: Result, b: Result) -> bool:
    left, right = ([array.shape for array in run.outputs.values()] for run in (a, b))
    is_resized = any(size != pair.b.graph.dims.get(name, size) for name, size in pair.a.graph.dims.items())
    return bool(left) and left == right and not is_resized


def identical(a: Result, b: Result) -> bool:
    """Bit for bit, but for the payloads of NaNs."""
    return all(
        np.array_equal(x, y, equal_nan=True) and np.array_equal(np.signbit(x[x == 0]), np.signbit(y[y == 0]))
        for x, y in zip(a.outputs.values(), b.outputs.values(), strict=True)
    )
