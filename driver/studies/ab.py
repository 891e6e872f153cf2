"""Two schedules that differ in what the user names, and in as little else as they can."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright import api
from tilewright.base.arguments import require_named
from tilewright.base.decisions import Decision
from tilewright.base.files import PathLike
from tilewright.base.progress import Progress, silent
from tilewright.compiling.compiler import PlanTooBig, Program, compile_graph
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.mid.drafting.wishes import Wishes
from tilewright.running.result import Result
from tilewright.studies.exposure import exposure_of
from tilewright.studies.interval import Judgement, judge

DEFAULT_SIDES = ({"fusion": "off"}, {"fusion": "force"})


class Pair(NamedTuple):
    """`auto` is the plan that the search finds when it is free to make the choices in which the sides differ."""

    a: Program
    b: Program
    auto: Program


@dataclass(frozen=True, repr=False)
class Contest:
    """`a`, `b` and the properties are public. A machine that states no fidelity gives no judgement."""

    a: Result
    b: Result
    pair: Pair
    judgement: Judgement | None

    @property
    def delta_cycles(self) -> int:
        return self.b.cycles - self.a.cycles

    @property
    def delta_interval(self) -> tuple[int, int] | None:
        return self.judgement.interval if self.judgement else None

    @property
    def too_close_to_call(self) -> bool | None:
        return self.judgement.too_close_to_call if self.judgement else None


def ab(
    graph: Graph,
    machine: Machine | PathLike | None = None,
    a: Mapping[str, object] | None = None,
    b: Mapping[str, object] | None = None,
    *,
    pins: Mapping[str, object] | None = None,
    recipe: PathLike | Mapping[str, str] | None = None,
    effort: float = 1.0,
    data: Mapping[str, Any] | None = None,
    timing_only: bool = False,
    seed: int = 0,
    check: bool = False,
) -> Contest:
    """Runs two schedules that differ in the pins `a` and `b`: by default, no fusion and all that is legal.

    The other arguments hold for both, and are those of `compile` and `run`.
    """
    require_named("a", a)
    require_named("b", b)
    target, wishes = api.planning_inputs(graph, machine, pins, recipe, effort, data)
    pair = compile_pair(graph, target, wishes, api.as_text(a), api.as_text(b), effort)
    return run_pair(pair, partial(api.run, data=data, timing_only=timing_only, seed=seed, check=check))


def run_pair(pair: Pair, run: Callable[[Program], Result]) -> Contest:
    a, b = run(pair.a), run(pair.b)
    return Contest(a, b, pair, judge(exposure_of(pair.a.built.low, a), exposure_of(pair.b.built.low, b)))


def compile_pair(
    graph: Graph,
    machine: Machine,
    wishes: Wishes,
    a: Mapping[str, str],
    b: Mapping[str, str],
    effort: float = 1.0,
    progress: Progress = silent,
) -> Pair:
    if not a and not b:
        a, b = DEFAULT_SIDES

    def compiled(pins: Mapping[str, str], held: Mapping[str, str]) -> Program:
        wanted = replace(wishes, pins={**wishes.pins, **pins}, held=held)
        return compile_graph(graph, machine, wanted, effort, progress)

    def side(pins: Mapping[str, str], decisions: Sequence[Decision]) -> Program:
        # Where holding everything does not fit, what may change the bits is still held.
        for kept in (decisions, [decision for decision in decisions if decision.rounding]):
            with suppress(PlanTooBig):
                return compiled(pins, {decision.key: decision.chosen for decision in kept})
        return compiled(pins, {})

    auto = compiled(dict.fromkeys([*a, *b], "auto"), {})
    shared = auto.planner.decisions(priced=False)
    first = side(a, shared)
    # What A pins is not held for B: a side that does not name a choice has it as it would be without `ab`.
    second = side(b, shared + [d for d in first.planner.decisions(priced=False) if d.origin != "pin"])
    return Pair(first, second, auto)


def identical(a: Result, b: Result) -> bool:
    """Bit for bit, but for the payloads of NaNs."""
    return all(
        np.array_equal(x, y, equal_nan=True) and np.array_equal(np.signbit(x[x == 0]), np.signbit(y[y == 0]))
        for x, y in zip(a.outputs.values(), b.outputs.values(), strict=True)
    )
