"""Where the difference between two schedules lies on the real machine. docs/fidelity.md has the rule."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.machine.description import Machine
from tilewright.machine.pricing import SAVED_LAUNCHES, ErrorSource
from tilewright.studies.exposure import PROGRAMS, TRANSFERS, Exposure, Piece
from tilewright.studies.fidelity import Errors, Range, envelope, error_of, stated

SCHEDULES = ErrorSource("schedule")
SAME_PIECE = 0.01  # calls or moves whose sizes agree this closely run alike
# What was never measured is too small to matter if it could be this wrong to no effect, and is at most these shares.
UNMEASURED = Range(-1, 3)
MOST_OF_A_RUN, MOST_OF_A_DIFFERENCE = 0.25, 0.5

_NAMES = {
    "transfer": "transfers",
    "sync": "syncs",
    "host": "the host's copies",
    "saving": "the launches that fusion saves",
}


class Doubt(NamedTuple):
    """`cycles` of b - a rest on `source`. That of `SCHEDULES` is all that one side alone does for the value `op`."""

    source: ErrorSource
    cycles: float
    error: Range
    op: str = ""

    @property
    def reach(self) -> float:
        return abs(self.cycles) * self.error.widest

    def turning_error(self, delta: int) -> float | None:
        """How wrong it alone must be to cancel `delta`. Nothing takes fewer than no cycles, but a fusion can lose."""
        change = -delta / self.cycles
        possible = change >= (0 if self.source == PROGRAMS else -1) or self.source == SAVED_LAUNCHES
        return change if possible else None


class Unmeasured(NamedTuple):
    """Cycles that only one side has, and whose error is unknown."""

    name: str
    cycles: float


@dataclass(frozen=True)
class Judgement:
    """Of b - a. There is no `interval` where too much of it is `unmeasured`. Those and `doubts` have the widest first.

    Unless `retimed`, the critical paths were taken to stay.
    """

    delta: int
    interval: tuple[int, int] | None
    doubts: Sequence[Doubt]
    unmeasured: Sequence[Unmeasured]
    retimed: bool

    @property
    def too_close_to_call(self) -> bool:
        return self.interval is None or self.interval[0] <= 0 <= self.interval[1]

    @property
    def margin(self) -> int | None:
        """How far the interval reaches from the difference towards 0."""
        if self.interval is None:
            return None
        down, up = self.delta - self.interval[0], self.interval[1] - self.delta
        return down if self.delta > 0 else up if self.delta < 0 else max(down, up)


def as_fields(judgement: Judgement | None) -> dict[str, Any]:
    """The JSON fields of `ab` besides its intervals, which are null for a machine that states no fidelity."""
    if judgement is None:
        return dict.fromkeys(("margin_cycles", "too_close_to_call", "rests_on", "unmeasured", "retimed"))
    return {
        "margin_cycles": judgement.margin,
        "too_close_to_call": judgement.too_close_to_call,
        "rests_on": [
            {
                "source": doubt.source.aspect,
                "law": doubt.source.law or None,
                "basis": doubt.source.basis if doubt.source.law else None,
                "value": doubt.op or None,
                "cycles": round(doubt.cycles),
                "error": round(doubt.error.widest, 4),
                "range": [round(end, 4) for end in doubt.error],
                "turning_error": doubt.turning_error(judgement.delta),
            }
            for doubt in judgement.doubts
        ],
        "unmeasured": [{"name": name, "cycles": round(cycles)} for name, cycles in judgement.unmeasured],
        "retimed": judgement.retimed,
    }


def at_clock(run: Exposure, clock_hz: float) -> Exposure:
    """The same time, counted in the cycles of another clock."""
    ratio, retime = clock_hz / run.machine.clock_hz, run.retime
    return replace(
        run,
        cycles=round(run.cycles * ratio),
        pieces=[_scaled(piece, ratio) for piece in run.pieces],
        anywhere={source: cycles * ratio for source, cycles in run.anywhere.items()},
        retime=(lambda factors: round(retime(factors) * ratio)) if retime else None,
    )


def _scaled(piece: Piece, factor: float) -> Piece:
    return piece._replace(cycles=piece.cycles * factor, busy=piece.busy * factor)


def judge(a: Exposure, b: Exposure, errors: Errors | None = None) -> Judgement | None:
    """`errors` are by default the wider of those that the two machines state.

    Errors may belong to laws, wherever those are used, or to each op by itself. The interval holds both cases, and
    so it holds any mixture of them.
    """
    if errors is None:
        if not (a.machine.fidelity and b.machine.fidelity):
            return None
        left, right = stated(a.machine), stated(b.machine)
        errors = {name: envelope([error, right[name]]) for name, error in left.items() if name in right}
    differing = _differing(a, b)
    shared, own = _by_source(a, b, errors), _by_op(differing, errors)
    # A hidden call may well come onto the path if nobody knows how long it takes.
    unknown = [p._replace(cycles=max(p.cycles, p.busy, key=abs)) for p in differing if error_of(p, errors) is None]
    downs, ups = np.reshape([doubt.error.changes(doubt.cycles) for doubt in own], (-1, 2)).T
    changes = [-math.hypot(*downs), math.hypot(*ups), *_added(shared)]
    interval = _with_unmeasured(a, b, changes, unknown)
    retimed = bool(interval and a.retime and b.retime)
    if retimed:
        interval = _with_unmeasured(a, b, [*changes, *_retimed(a, b, shared)], unknown)
    doubts = sorted((doubt for doubt in (*shared, *own) if round(doubt.cycles) and doubt.reach), key=lambda d: -d.reach)
    return Judgement(b.cycles - a.cycles, interval, doubts, _unmeasured(unknown), retimed)


def _differing(a: Exposure, b: Exposure) -> list[Piece]:
    """What is left of b - a where the same mechanism cancels."""
    same_prices = _prices(a.machine) == _prices(b.machine)
    groups: dict[object, list[list[Piece]]] = defaultdict(list)
    signed = [*(_scaled(piece, -1) for piece in a.pieces), *b.pieces]
    for piece in sorted(signed, key=lambda piece: (piece.size, piece.pace)):
        kinds = groups[piece.source, piece.method, piece.fused]
        alike = next((kind for kind in kinds if _run_alike(kind[0], piece, same_prices)), None)
        if alike is None:
            kinds.append(alike := [])
        alike.append(piece)
    left = []
    for kind in (kind for kinds in groups.values() for kind in kinds):
        cycles, busy = sum(piece.cycles for piece in kind), sum(piece.busy for piece in kind)
        if round(cycles) or round(busy):
            left.append(max(kind, key=lambda piece: piece.cycles * cycles)._replace(cycles=cycles, busy=busy))
    return left


def _side(piece: Piece) -> int:
    """Of what is left of b - a: 1 if B has more of it, and -1 if A has."""
    return int(math.copysign(1, -piece.cycles if piece.source == SAVED_LAUNCHES else piece.cycles))


def _prices(machine: Machine) -> object:
    return machine.fabric, machine.dram, machine.rates, machine.laws


def _run_alike(one: Piece, other: Piece, same_prices: bool) -> bool:
    """At other prices the same work has another pace."""
    same_pace = not same_prices or math.isclose(one.pace, other.pace, rel_tol=SAME_PIECE)
    return same_pace and math.isclose(one.size, other.size, rel_tol=SAME_PIECE)


def _by_source(a: Exposure, b: Exposure, errors: Errors) -> list[Doubt]:
    """Each source is wrong by one factor on both sides: by the mean error of its pieces."""
    known: dict[ErrorSource, list[tuple[float, Range]]] = defaultdict(list)
    for side, run in ((-1, a), (1, b)):
        for piece in run.pieces:
            if not piece.fused and (error := error_of(piece, errors)):
                known[piece.source].append((side * piece.cycles, error))
    return [_together(source, parts) for source, parts in known.items()]


def _by_op(differing: Iterable[Piece], errors: Errors) -> list[Doubt]:
    """What one side alone does for an op is wrong as a whole, and by itself."""
    known: dict[tuple[str, int], list[tuple[Piece, Range]]] = defaultdict(list)
    for piece in differing:
        if piece.op and round(piece.cycles) and (error := error_of(piece, errors)):
            is_plain_move = piece.source == TRANSFERS and not piece.variant
            known[piece.op, _side(piece)].append((piece, errors.get("schedule", error) if is_plain_move else error))
    doubts = []
    for (op, side), parts in known.items():
        # A fused piece repeats cycles that may be here already.
        cycles = max(sum(abs(piece.cycles) for piece, _ in parts if bool(piece.fused) == fused) for fused in (0, 1))
        low, high = (sum(abs(piece.cycles) * error[end] for piece, error in parts) / cycles for end in (0, 1))
        doubts.append(Doubt(SCHEDULES, side * cycles, Range(low, high), op))
    return doubts


def _together(source: ErrorSource, parts: Sequence[tuple[float, Range]]) -> Doubt:
    cycles, errors = zip(*parts, strict=True)
    weights = np.abs(cycles) + 1e-6  # what is off the path counts too, if nothing is on it
    return Doubt(source, sum(cycles), Range(*np.average(errors, axis=0, weights=weights).tolist()))


def _added(doubts: Iterable[Doubt]) -> list[float]:
    """Nothing shows that sources are independent, so their least and their greatest changes add up."""
    changes = [doubt.error.changes(doubt.cycles) for doubt in doubts]
    return [sum(change[end] for change in changes) for end in (0, 1)]


def _retimed(a: Exposure, b: Exposure, doubts: Sequence[Doubt]) -> list[float]:
    """With every source wrong in B's favour, and in A's. The critical paths may move."""
    assert a.retime and b.retime
    fixed = _added(doubt for doubt in doubts if doubt.source.aspect in ("sync", "host", "program"))
    changes = []
    for side, besides in zip((-1, 1), fixed, strict=True):
        factors = {d.source: max(0, 1 + (0, d.error.high, d.error.low)[side * _against_b(d, a, b)]) for d in doubts}
        if any(factor != 1 for factor in factors.values()):
            changes.append(b.retime(factors) - a.retime(factors) + besides)
    return changes


def _against_b(doubt: Doubt, a: Exposure, b: Exposure) -> int:
    """1 if B loses where the source is slower, and -1 if A does. One that is hidden can come onto the path."""
    hidden = b.anywhere.get(doubt.source, 0) - a.anywhere.get(doubt.source, 0)
    return int(np.sign(round(doubt.cycles) or round(hidden)))


def _unmeasured(pieces: Iterable[Piece]) -> list[Unmeasured]:
    totals: dict[str, float] = defaultdict(float)
    for piece in pieces:
        if piece.source.use == "borrowed" and piece.step:
            name = f"the kernel {piece.step.name}"
        else:
            name = _NAMES.get(piece.source.aspect, f"the law {piece.source.law}")
        totals[name] += abs(piece.cycles)
    return sorted((Unmeasured(*entry) for entry in totals.items()), key=lambda each: -each.cycles)


def _with_unmeasured(
    a: Exposure, b: Exposure, changes: Sequence[float], unknown: Sequence[Piece]
) -> tuple[int, int] | None:
    """None where they matter: to a run, to a difference that would be called, or beside the known errors."""
    delta = b.cycles - a.cycles
    of_a, of_b = (sum(abs(piece.cycles) for piece in unknown if _side(piece) == side) for side in (-1, 1))
    down, up = _added(Doubt(piece.source, piece.cycles, UNMEASURED) for piece in unknown)
    low, high = round(delta + min(changes) + down), round(delta + max(changes) + up)
    if of_a > MOST_OF_A_RUN * a.cycles or of_b > MOST_OF_A_RUN * b.cycles:
        return None
    if low <= 0 <= high:
        return (low, high) if up - down <= max(changes) - min(changes) else None
    return (low, high) if of_a + of_b <= MOST_OF_A_DIFFERENCE * abs(delta) else None
