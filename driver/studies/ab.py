"""Two schedules that differ in what the user names, and in as little else as they can."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.base.decisions import Decision
from tilewright.base.progress import Progress, silent
from tilewright.compiling.compiler import PlanTooBig, Program, compile_graph
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.mid.planner.planner import Wishes
from tilewright.running.runner import Result

DEFAULT_SIDES = ({"fusion": "off"}, {"fusion": "force"})


class Pair(NamedTuple):
    """`auto` is the plan that the search finds when it is free to make the choices in which the sides differ."""

    a: Program
    b: Program
    auto: Program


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
