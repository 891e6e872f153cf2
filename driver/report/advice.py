"""What to change next: by simulation where the model could be planned again, and else by the planner's estimates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from tilewright.base.grouping import grouped
from tilewright.report.run import Run
from tilewright.runtime.profile.naming import merged, pattern

MOST_GAINS = 5
MOST_LOSSES = 3


class Simulated(Protocol):
    """A row of `whatif`."""

    @property
    def change(self) -> Sequence[str]: ...
    @property
    def where(self) -> str: ...
    @property
    def delta_cycles(self) -> int: ...
    @property
    def delta_interval(self) -> tuple[int, int] | None: ...


class Suggestion(NamedTuple):
    """Its `command` prints the `total`, which is `delta` cycles from that of the plan as it is."""

    pins: Mapping[str, str]
    where: str
    delta: int
    interval: tuple[int, int] | None
    total: int
    command: str
    rounding: bool

    @property
    def names(self) -> list[tuple[str, int]]:
        """Its pins with equal layers as one, and the number of those."""
        alike = grouped(self.pins, lambda key: (pattern(key), self.pins[key]))
        return [(f"{merged(keys)}={value}", len(keys)) for (_, value), keys in alike.items()]


class Advice(NamedTuple):
    """The `gains` that shorten the run most, and the worst `losses`. With none `simulated`, they are estimates."""

    run: Run
    simulated: int
    gains: list[Suggestion]
    losses: list[Suggestion]


def advise(run: Run, simulated: Sequence[Simulated] | None) -> Advice:
    every = sorted(_simulated(run, simulated) if simulated else _estimated(run), key=lambda each: each.delta)
    gains = [each for each in every if each.delta < 0][:MOST_GAINS]
    losses = [each for each in reversed(every) if each.delta > 0 and simulated][:MOST_LOSSES]
    return Advice(run, len(simulated or ()), gains, losses)


def _simulated(run: Run, rows: Sequence[Simulated]) -> list[Suggestion]:
    rounding = {decision.key for decision in run.profile.manifest.decisions if decision.rounding}

    def suggestion(row: Simulated) -> Suggestion:
        pins = {key: value for key, _, value in (entry.rpartition("=") for entry in row.change)}
        total, command = (run.profile.cycles or 0) + row.delta_cycles, run.command.simulating(pins)
        return Suggestion(
            pins, row.where, row.delta_cycles, row.delta_interval, total, command, bool(rounding & {*pins})
        )

    return list(map(suggestion, rows))


def _estimated(run: Run) -> list[Suggestion]:
    """A rough price is left out, and so is one that the search timed and found no better."""
    return [
        Suggestion(
            rival.pins,
            run.place_of(choice.decision.key.rpartition(".")[0]),
            rival.change,
            None,
            rival.estimate,
            run.command.estimating(rival.pins),
            choice.decision.rounding,
        )
        for choice in run.choices
        if (rival := choice.rival) and not rival.doubt and (rival.timed is None or rival.timed < 0)
    ]
