"""Where the difference between two schedules lies on the real machine. docs/fidelity.md has the rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.machine.description import Fidelity, Machine
from tilewright.machine.pricing import SAVED_LAUNCHES, ErrorSource
from tilewright.studies.exposure import Exposure, MoveSize

SCHEDULES = ErrorSource("schedule")
SAME_MOVE = 0.01  # moves whose sizes agree this closely are scheduled alike


class Doubt(NamedTuple):
    """`cycles` of b - a rest on `source`, which may be wrong by the share `error`."""

    source: ErrorSource
    cycles: float
    error: float

    @property
    def reach(self) -> float:
        return abs(self.cycles) * self.error

    def turning_error(self, delta: int) -> float | None:
        """How wrong it alone must be to cancel `delta`. Nothing takes fewer than no cycles, but a fusion can lose."""
        change = -delta / self.cycles
        possible = change >= -1 or self.source == SAVED_LAUNCHES
        return change if possible and self.source != SCHEDULES else None


@dataclass(frozen=True)
class Judgement:
    """Of b - a. `doubts` has the widest first. Unless `retimed`, the critical paths were taken to stay."""

    delta: int
    interval: tuple[int, int]
    doubts: Sequence[Doubt]
    retimed: bool

    @property
    def too_close_to_call(self) -> bool:
        return self.interval[0] <= 0 <= self.interval[1]

    @property
    def margin(self) -> int:
        """How far the interval reaches from the difference towards 0."""
        down, up = self.delta - self.interval[0], self.interval[1] - self.delta
        return down if self.delta > 0 else up if self.delta < 0 else max(down, up)


def as_fields(judgement: Judgement | None) -> dict[str, Any]:
    """The JSON fields of `ab`, which are null for a machine that states no fidelity."""
    if judgement is None:
        return dict.fromkeys(("delta_interval", "margin_cycles", "too_close_to_call", "rests_on", "retimed"))
    return {
        "delta_interval": list(judgement.interval),
        "margin_cycles": judgement.margin,
        "too_close_to_call": judgement.too_close_to_call,
        "rests_on": [
            {
                "source": doubt.source.aspect,
                "law": doubt.source.law or None,
                "basis": doubt.source.basis if doubt.source.law else None,
                "cycles": round(doubt.cycles),
                "error": doubt.error,
                "turning_error": doubt.turning_error(judgement.delta),
            }
            for doubt in judgement.doubts
        ],
        "retimed": judgement.retimed,
    }


def at_clock(run: Exposure, clock_hz: float) -> Exposure:
    """The same time, counted in the cycles of another clock."""
    ratio, retime = clock_hz / run.machine.clock_hz, run.retime
    return replace(
        run,
        cycles=round(run.cycles * ratio),
        on_path={source: cycles * ratio for source, cycles in run.on_path.items()},
        anywhere={source: cycles * ratio for source, cycles in run.anywhere.items()},
        moves=[move._replace(cycles=round(move.cycles * ratio)) for move in run.moves],
        retime=(lambda factors: round(retime(factors) * ratio)) if retime else None,
    )


def judge(a: Exposure, b: Exposure) -> Judgement | None:
    """A law is taken to be wrong by the same share on both sides: at most the larger that their machines state."""
    stated = [(side.machine.fidelity, side.machine) for side in (a, b) if side.machine.fidelity]
    if len(stated) < 2:
        return None
    delta = b.cycles - a.cycles
    every = [
        Doubt(
            source, b.on_path.get(source, 0) - a.on_path.get(source, 0), max(_error(source, *each) for each in stated)
        )
        for source in {**a.on_path, **b.on_path}
    ]
    reach = sum(doubt.reach for doubt in every)
    changes = [-reach, reach]
    if a.retime and b.retime:
        fixed = sum(doubt.reach for doubt in every if doubt.source.aspect in ("sync", "host"))
        for side in (-1, 1):
            factors = {d.source: max(0, 1 + side * _against_b(d, a, b) * d.error) for d in every}
            if any(factor != 1 for factor in factors.values()):
                changes.append(b.retime(factors) - a.retime(factors) + side * fixed)
    schedules = Doubt(SCHEDULES, _differing_moves(a.moves, b.moves), max(fidelity.schedule for fidelity, _ in stated))
    low, high = delta + min(changes) - schedules.reach, delta + max(changes) + schedules.reach
    doubts = sorted((d for d in (*every, schedules) if round(d.cycles) and d.error), key=lambda d: -d.reach)
    return Judgement(delta, (round(low), round(high)), doubts, bool(a.retime and b.retime))


def _against_b(doubt: Doubt, a: Exposure, b: Exposure) -> int:
    """1 if B loses where the source is slower, and -1 if A does. One that is hidden can come onto the path."""
    hidden = b.anywhere.get(doubt.source, 0) - a.anywhere.get(doubt.source, 0)
    return int(np.sign(round(doubt.cycles) or round(hidden)))


def _error(source: ErrorSource, fidelity: Fidelity, machine: Machine) -> float:
    if source.aspect == "saving":
        return fidelity.assumed
    if source.aspect not in ("work", "launch"):
        own = {"sync": fidelity.sync, "host": fidelity.host}.get(source.aspect)
        return fidelity.fabric if own is None else own
    law = machine.laws[source.law]
    error: float = getattr(fidelity, source.basis)
    if law.error is not None:
        error = law.error if source.basis == law.basis else max(error, law.error)
    return min(error, fidelity.launch) if source.aspect == "launch" and fidelity.launch is not None else error


def _differing_moves(a: Sequence[MoveSize], b: Sequence[MoveSize]) -> float:
    """Each kind of move is scheduled better or worse than the rest by itself, so they add in quadrature."""
    kinds: dict[tuple[int, int], int] = {}
    for size, longest, cycles in sorted([*(move._replace(cycles=-move.cycles) for move in a), *b]):
        alike = (
            kind
            for kind in kinds
            if math.isclose(kind[0], size, rel_tol=SAME_MOVE) and math.isclose(kind[1], longest, rel_tol=SAME_MOVE)
        )
        kind = next(alike, (size, longest))
        kinds[kind] = kinds.get(kind, 0) + cycles
    return math.hypot(*kinds.values())
