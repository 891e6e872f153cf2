"""The errors that a machine's file should state, from rows that were left out of the fit."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from scipy.special import stdtrit

from tilewright.machine.description import Machine
from tilewright.studies.exposure import PROGRAMS, Piece
from tilewright.studies.fidelity import Errors, Range, envelope, figures, stated
from tilewright.studies.validate.refitting import Fit
from tilewright.studies.validate.validation import Comparison

CONFIDENCE = 0.9
LEAST_ERROR = 0.02  # a law's form was chosen with all its rows in view, which no refit can undo


class Miss(NamedTuple):
    """The published cycles over those predicted without the row, as far as the starts of its ops do not explain it."""

    figure: str
    row: Comparison
    ratio: float


def misses(comparisons: Sequence[Comparison], errors: Errors) -> list[Miss]:
    """A row bears on the figures that most of its cycles rest on, of those in `errors`."""
    fit, found = Fit(comparisons), []
    for row in comparisons:
        published, starts = row.point.published, row.exposure.on_path.get(PROGRAMS, 0) if row.exposure else 0
        for figure, cycles in _predictions(row, fit, errors):
            if cycles:
                found.append(Miss(figure, row, max(published - starts, min(published, cycles)) / cycles))
    return found


def _predictions(row: Comparison, fit: Fit, errors: Errors) -> Iterator[tuple[str, float | None]]:
    if row.unfused:
        yield "fused", row.unfused.cycles
    shares: dict[tuple[str, ...], float] = defaultdict(float)
    for piece in row.exposure.pieces if row.exposure else ():
        if piece.is_charged:
            shares[_borne(piece, errors)] += piece.cycles
        elif piece.fused and _borne(piece, errors) == ("fused",):  # those cycles test the fusion, and not their laws
            shares["fused",] += piece.cycles
            shares[_borne(piece._replace(fused=()), errors)] -= piece.cycles
    for figure in max(shares, key=shares.__getitem__, default=()):
        if f"{figure}.work" in row.point.settings:  # it tries another formula in that law's place
            continue
        if not row.point.calibration:
            yield figure, row.simulated
        elif row.point.kernel or "." in figure:
            yield figure, fit.without(row, lambda other: other is row)
        else:  # a general figure must hold for an algorithm that nobody has measured
            yield figure, fit.without(row, lambda other: other.point.group == row.point.group, as_kind=True)


def _borne(piece: Piece, errors: Errors) -> tuple[str, ...]:
    """The figure of its kind of program alone, or else that of its own law or method, if any, and a general one."""
    names = [name for name in figures(piece) if name in errors or not name.startswith("programs.")]
    known = [name for name in names if name in errors]
    if piece.program and known[:1] == [f"programs.{piece.program}"]:
        return (known[0],)
    if piece.fused:
        return tuple(known[:1])
    own, general = [name for name in known if "." in name], [name for name in known if "." not in name]
    return (*own[:1], *general[:1]) or (names[-1],)


def sized(found: Sequence[Miss]) -> dict[str, Range]:
    """The fitted rows and the others each give a range, so that the many of one sort cannot hide the other's."""
    ratios: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    for figure, row, ratio in found:
        ratios[figure][row.point.calibration].append(ratio)
    return {figure: envelope(map(_predicted_range, sorts.values())) for figure, sorts in ratios.items()}


def _predicted_range(ratios: Sequence[float]) -> Range:
    """Student's interval for the next ratio, in logarithms. An exact row is added, so that one row has a spread."""
    logs = [0, *map(math.log, ratios)]
    quantile = stdtrit(len(ratios), (1 + CONFIDENCE) / 2)
    mean, reach = statistics.fmean(logs), quantile * statistics.stdev(logs) * math.sqrt(1 + 1 / len(logs))
    low, high = min(math.expm1(mean - reach), -LEAST_ERROR), max(math.expm1(min(mean + reach, 4.6)), LEAST_ERROR)
    return Range(math.floor(round(100 * low, 6)) / 100, math.ceil(round(100 * high, 6)) / 100)


def by_figure(comparisons: Sequence[Comparison], machine: Machine) -> list[dict[str, Any]]:
    """What the rows give for each figure, beside what the machine's file states."""
    errors = stated(machine)
    found = misses(comparisons, errors)
    ranges, rows = sized(found), []
    for figure in errors | ranges:
        own = [1 / miss.ratio - 1 for miss in found if miss.figure == figure]
        rows.append(
            {
                "basis": figure,
                "points": len(own),
                "rms": math.sqrt(statistics.fmean(error**2 for error in own)) if own else None,
                "worst": max(map(abs, own), default=None),
                "sized": ranges.get(figure),
                "range": errors.get(figure),
                "stated": errors[figure].widest if figure in errors else None,
            }
        )
    return rows


def fitted_rates(comparisons: Sequence[Comparison], machine: Machine) -> list[dict[str, Any]]:
    factors = Fit(comparisons).rate_factors()
    return [
        {"rate": name, "stated": rate, "fitted": rate * factors[name]}
        for name, rate in machine.rates.items()
        if name in factors
    ]
