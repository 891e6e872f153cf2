"""What the cycles of a run rest on, and what they become if those laws are wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from tilewright.base.arrays import Array, Ints, sum_by
from tilewright.low.program import Call, Copy, TileProgram, executed
from tilewright.machine.description import Machine
from tilewright.machine.pricing import ErrorSource
from tilewright.running.result import Result
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.charges import Charges, Work
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.spans import COMPUTE, SYNC, TRANSFER

TRANSFERS, SYNCS = ErrorSource("transfer"), ErrorSource("sync")
MOST_RETIMED_SPANS = 2_000_000  # four more timings of a longer run would take longer than all the rest
LEAST_FACTOR = 0.01

Factors: TypeAlias = Mapping[ErrorSource, float]
Counted: TypeAlias = Mapping[Call, Sequence[Ints]]


class MoveSize(NamedTuple):
    """One pass of a move: the bytes received, the longest transfer, and the cycles on the path in all passes."""

    bytes: int
    longest: int
    cycles: int


@dataclass(frozen=True)
class Exposure:
    """`on_path` holds the cycles of the critical path by source, and `anywhere` a measure of each one's use.

    `retime` gives the change in cycles where sources are wrong by some factors, and lets the path move.
    """

    machine: Machine
    cycles: int
    on_path: Mapping[ErrorSource, float]
    anywhere: Mapping[ErrorSource, float] = field(default_factory=dict)
    moves: Sequence[MoveSize] = ()
    retime: Callable[[Factors], int] | None = None


def exposure_of(program: TileProgram, result: Result) -> Exposure:
    profile, steps = result.profile, len(result.profile.manifest.steps)
    path = profile.path
    lengths, calls = path["end"] - path["start"], path["kind"] == COMPUTE
    computing, launches = sum_by(path["step"], lengths * calls, steps), sum_by(path["step"], calls * 1, steps)
    moving = sum_by(path["step"], lengths * ~calls * (path["kind"] != SYNC), steps)
    on_path: dict[ErrorSource, float] = defaultdict(float)
    anywhere: dict[ErrorSource, float] = defaultdict(float)
    on_path[TRANSFERS], on_path[SYNCS] = int(moving.sum()), int(lengths[path["kind"] == SYNC].sum())
    anywhere[TRANSFERS] = sum(step.bytes for step in profile.manifest.steps)
    for number, (count, sources) in _longest_calls(program).items():
        # A launch is the same on every tile. The rest of the path's calls is shared out as in the longest.
        launching = sum(cycles for source, cycles in sources.items() if source.aspect == "launch")
        work = sum(cycles for source, cycles in sources.items() if source.aspect == "work")
        of_calls = min(launches[number] / count, computing[number] / max(launching, 1))
        of_work = (computing[number] - of_calls * launching) / max(work, 1)
        for source, cycles in sources.items():
            on_path[source] += float(cycles * (of_work if source.aspect == "work" else of_calls))
            anywhere[source] += cycles
    small = profile.spans["count"].sum() <= MOST_RETIMED_SPANS
    retime = partial(_retimed, program, result.counted, result.cycles) if small else None
    return Exposure(program.machine, result.cycles, on_path, anywhere, _moves(profile, moving), retime)


def _by_tile(work: Work) -> dict[ErrorSource, Array]:
    sources: dict[ErrorSource, Array] = defaultdict(lambda: np.zeros(len(work.tiles)))
    for form, price in enumerate(work.prices):
        for source, cycles in price.sources.items():
            sources[source] += np.where(work.form == form, cycles, 0)
    return sources


def _longest_calls(program: TileProgram) -> dict[int, tuple[int, dict[ErrorSource, float]]]:
    """By step: how often it ran, and the cycles of its longest calls, added up by source."""
    charges, times = Charges(program.machine, {}), Counter[int]()
    totals: dict[int, dict[ErrorSource, float]] = defaultdict(lambda: defaultdict(float))
    for step, passes in executed(program.steps):
        if isinstance(step, Call | Copy) and (now := step.at(passes)) and len((work := charges.work(now)).tiles):
            times[step.label.number] += 1
            longest = work.cycles.argmax()
            for source, cycles in _by_tile(work).items():
                totals[step.label.number][source] += cycles[longest]
    return {number: (times[number], sources) for number, sources in totals.items()}


def _moves(profile: Profile, moving: Ints) -> list[MoveSize]:
    spans, steps = profile.spans, profile.manifest.steps
    longest, transfers = np.zeros(len(steps), np.int64), spans["kind"] == TRANSFER
    np.maximum.at(longest, spans["step"][transfers], spans["longest"][transfers])
    return [
        MoveSize(step.bytes // step.passes, int(longest[number]), int(moving[number]))
        for number, step in enumerate(steps)
        if moving[number]
    ]


class _WrongCharges(Charges):
    keeps_to_laws = False

    def __init__(self, machine: Machine, counted: Counted, factors: Factors) -> None:
        super().__init__(machine, counted)
        self._factors = factors

    def work(self, step: Call | Copy, execution: int = 0) -> Work:
        work = super().work(step, execution)
        sources = _by_tile(work)

        def total(*aspects: str, wrong: bool) -> Array:
            factors = self._factors if wrong else {}
            return np.asarray(sum(factors.get(s, 1) * cycles for s, cycles in sources.items() if s.aspect in aspects))

        # What the data adds to the expected cycles is work, too.
        worked, expected = work.cycles - total("launch", wrong=False), total("work", wrong=False)
        slower = worked * (total("work", wrong=True) - expected) / np.maximum(expected, 1)
        later = total("launch", "saving", wrong=True) - total("launch", "saving", wrong=False)
        cycles = np.rint(np.maximum(work.cycles + slower + later, 0)).astype(np.int64)
        return work._replace(cycles=cycles, launch=np.clip(work.launch + np.rint(later).astype(np.int64), 0, cycles))


def _retimed(program: TileProgram, counted: Counted, cycles: int, factors: Factors) -> int:
    """Syncs and host copies are left out: they hold up every tile, so they cannot move the path."""
    rate = program.machine.fabric.bytes_per_cycle / max(factors.get(TRANSFERS, 1), LEAST_FACTOR)
    wrong = replace(
        program, machine=msgspec.structs.replace(program.machine, fabric=program.machine.fabric.at_rate(rate))
    )
    return time_program(wrong, _WrongCharges(program.machine, counted, factors)).cycles - cycles
