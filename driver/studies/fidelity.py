"""Which of the errors that a machine's file states holds for a piece of a run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from tilewright.machine.description import Machine
from tilewright.studies.exposure import PROGRAMS, Piece


class Range(NamedTuple):
    """On the real machine, cycles are from `1 + low` to `1 + high` times the simulated ones."""

    low: float
    high: float

    @property
    def widest(self) -> float:
        return max(-self.low, self.high)

    def changes(self, cycles: float) -> tuple[float, float]:
        """The least and the most that it adds to so many cycles, which may be negative."""
        ends = cycles * self.low, cycles * self.high
        return min(ends), max(ends)


Errors: TypeAlias = Mapping[str, Range]  # by figure: `fabric`, `laws.gemm`, `methods.cannon`...


def envelope(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def stated(machine: Machine) -> dict[str, Range]:
    errors = machine.fidelity.figures if machine.fidelity else {}
    errors |= {f"laws.{name}": law.error for name, law in machine.laws.items() if law.error is not None}
    return {name: Range(*error) if isinstance(error, tuple) else Range(-error, error) for name, error in errors.items()}


def figures(piece: Piece) -> list[str]:
    """Those that can stand for it, the most particular first."""
    source = piece.source
    is_guessed = source.law and (source.use or source.basis == "assumed")
    if piece.program and not is_guessed:  # a card's profiler times whole programs
        return [f"programs.{piece.program}", *figures(piece._replace(program=""))]
    if piece.fused:
        return ["fused", *figures(piece._replace(fused=()))]
    if source.aspect == "saving":
        return ["fused", "assumed"]
    if source.aspect in ("sync", "host"):
        return [source.aspect, "fabric"]
    of_method = [f"methods.{piece.variant}"] if piece.variant else []
    if source.aspect == "transfer":
        return [*of_method, "fabric"]
    of_launch = ["launch"] if source.aspect == "launch" else []
    if source.use:
        return [*of_launch, "extrapolated", "assumed"] if source.use == "extrapolated" else [*of_launch, "assumed"]
    return [*([] if source.basis == "assumed" else of_method), *of_launch, f"laws.{source.law}", source.basis]


def error_of(piece: Piece, errors: Errors) -> Range | None:
    """None where it is unknown."""
    if piece.source == PROGRAMS:
        return Range(0, 1)  # of cycles that the simulator does not charge at all
    return next((errors[name] for name in figures(piece) if name in errors), None)
