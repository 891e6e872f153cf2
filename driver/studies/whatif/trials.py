"""A plan, and what one change to it does, with all its other decisions held."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from tilewright.base.arrays import Array
from tilewright.base.grouping import grouped
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Graph, walk
from tilewright.mid.emit.constraints import Constraints
from tilewright.running.result import Result
from tilewright.running.runner import counts_work, run_program
from tilewright.runtime.profile.naming import Place, merged, pattern
from tilewright.studies.exposure import Exposure, exposure_of
from tilewright.studies.interval import judge
from tilewright.studies.sides import Contender, read_side


class Proposal(NamedTuple):
    """`entries` are as a side of `ab` takes them. `what` says them shortly, for so many equal `layers`."""

    entries: Mapping[str, str]
    what: str
    place: Place
    layers: int = 1
    are_pins: bool = True

    @property
    def change(self) -> tuple[str, ...]:
        return tuple(f"{key}={value}" for key, value in self.entries.items())


class Change(Struct, frozen=True, kw_only=True):
    """A row of `whatif`. Its fields are public."""

    change: tuple[str, ...]
    what: str
    where: str
    layers: int
    delta_cycles: int
    delta_interval: tuple[int, int] | None
    relative_error: float | None = None


class Alike(NamedTuple):
    """One decision in some equal layers."""

    keys: Sequence[str]
    chosen: str
    options: Sequence[str]
    place: Place

    def taking(self, option: str) -> Proposal:
        choice = self.keys[0].rpartition(".")[2]
        return Proposal(
            dict.fromkeys(self.keys, option), f"{choice} {self.chosen} -> {option}", self.place, len(self.keys)
        )


class Baseline:
    """`bind` gives the values for its graph or for one with other types, and None where runs are timing-only."""

    def __init__(self, program: Program, result: Result, bind: Callable[[Graph], Bound | None]) -> None:
        self.program, self.result, self.bind = program, result, bind
        self._held = Constraints(recipe=program.recipe, samples=program.order.constraints.samples)

    def decisions(self, choice: str) -> list[Alike]:
        """Those whose keys end in `choice`."""
        own = (decision for decision in self.program.decisions if decision.key.endswith(f".{choice}"))
        alike = grouped(
            own, lambda each: (pattern(each.key), each.chosen, tuple(sorted(o.value for o in each.options)))
        )
        return [
            Alike(
                keys := [each.key for each in same], chosen, options, self.place([k.rpartition(".")[0] for k in keys])
            )
            for (_, chosen, options), same in alike.items()
        ]

    def place(self, values: Sequence[str]) -> Place:
        """Of the same value in some layers."""
        places = [
            self.program.naming.place({"values": [name], "lines": ()} | self._sources.get(name, {})) for name in values
        ]
        return places[0]._replace(text=merged([place.text for place in places]))

    @cached_property
    def _sources(self) -> dict[str, dict[str, Any]]:
        spans = {value.name: node.span for node in walk(self.program.graph.nodes) for value in node.results}
        return {
            name: {"lines": [span.model_line], "within": span.caller and span.cited}
            for name, span in spans.items()
            if span
        }

    def attempt(self, proposal: Proposal, error_of: Callable[[Mapping[str, Array]], float] | None = None) -> Change:
        """Raises if no plan has the change. Values are computed only for an error, or where they decide the time."""
        given = self.program.order.graph, self.program.order.machine, proposal.entries
        side = Contender(*given) if proposal.are_pins else read_side(*given)
        program = compile_graph(side.graph, side.machine, replace(self._held, pins=side.pins), 0)
        result = run_program(program, self.bind(side.graph) if error_of or counts_work(program) else None, check=False)
        judgement = judge(self.exposure, _exposure(program, result))
        return Change(
            change=proposal.change,
            what=proposal.what,
            where=proposal.place.label(),
            layers=proposal.layers,
            delta_cycles=result.cycles - self.result.cycles,
            delta_interval=judgement.interval if judgement else None,
            relative_error=error_of(result.outputs) if error_of else None,
        )

    @cached_property
    def exposure(self) -> Exposure:
        return _exposure(self.program, self.result)


def _exposure(program: Program, result: Result) -> Exposure:
    """Timing each plan again with its laws wrong would take five times as long, so its critical path stays."""
    return replace(exposure_of(program.built.low, result.unpriced(), result.counted), retime=None)
