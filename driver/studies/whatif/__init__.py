"""Which change pays: each is simulated alone, with the plan's other decisions held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from tilewright import api
from tilewright.base.arguments import require
from tilewright.base.errors import Error, suggest
from tilewright.base.files import PathLike
from tilewright.base.progress import Progress, silent
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.running.result import Result
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.profile import Profile
from tilewright.studies.whatif import fusions, parameters, precision
from tilewright.studies.whatif.trials import Baseline, Change

Subject: TypeAlias = Literal["fusions", "precision", "machine"]

_PROPOSALS = {"fusions": fusions.proposals, "precision": precision.proposals, "machine": parameters.proposals}


class Refusal(NamedTuple):
    """Of a change that no plan has, with the other decisions as they are."""

    change: Sequence[str]
    reason: str


@dataclass(frozen=True, repr=False)
class Ranking:
    """`rows` and `refused` are public, and so are `cycles`, `profile` and `relative_error`, of the plan as it is."""

    result: Result
    rows: list[Change]
    refused: list[Refusal]
    relative_error: float | None

    @property
    def cycles(self) -> int:
        return self.result.cycles

    @property
    def profile(self) -> Profile:
        return self.result.profile

    def __repr__(self) -> str:
        return f"<Ranking of {len(self.rows):,} changes to {self.cycles:,} simulated cycles>"

    def _repr_html_(self) -> str:
        rows = [(row.where, row.what, f"{row.delta_cycles:+,}") for row in self.rows]
        return cards.card(cards.timed(self.cycles, self.result.clock_hz), {}, [("where", "change", "cycles"), *rows])


def whatif(
    graph: Graph,
    machine: Machine | PathLike | None = None,
    of: Subject = "fusions",
    *,
    pins: Mapping[str, object] | None = None,
    recipe: PathLike | Mapping[str, str] | None = None,
    effort: float = 1.0,
    data: Mapping[str, Any] | None = None,
    timing_only: bool = False,
    seed: int | None = None,
    check: bool = False,
) -> Ranking:
    """Ranks changes of the `fusions`, the `precision` or the `machine`. The rest is as for `compile` and `run`."""
    require("of", of, str, "a subject's name")
    if of not in get_args(Subject):
        raise Error(f"there is no study of `{of}`", help=suggest(of, get_args(Subject), "subjects"))
    program = api.compile(graph, machine, pins, recipe=recipe, effort=effort, data=data, seed=seed)
    result = api.run(program, data, timing_only=timing_only, seed=seed, check=check)
    return rank(Baseline(program, result, lambda own: None if timing_only else api.bound(own, data, seed)), of)


def rank(baseline: Baseline, of: Subject, progress: Progress = silent) -> Ranking:
    error_of = precision.error_against_f32(baseline) if of == "precision" else None
    proposals, rows, refused = list(_PROPOSALS[of](baseline)), [], []
    for done, proposal in enumerate(proposals):
        progress(f"simulating change {done + 1} of {len(proposals)}", done, len(proposals))
        try:
            rows.append(baseline.attempt(proposal, error_of))
        except Error as problem:
            refused.append(Refusal(proposal.change, problem.message.partition("\n")[0]))
    rows.sort(key=lambda row: -abs(row.delta_cycles))
    return Ranking(baseline.result, rows, refused, error_of(baseline.result.outputs) if error_of else None)
