"""Published differences between rows, against the simulated ones and the intervals that `ab` would give."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.base.errors import Error, suggest
from tilewright.machine.pricing import ErrorSource
from tilewright.studies.exposure import Exposure
from tilewright.studies.interval import judge
from tilewright.studies.validate.measurements import Measurement
from tilewright.studies.validate.validation import Comparison


def require_baselines(points: Sequence[Measurement]) -> None:
    ids = {point.id: None for point in points}
    for point in points:
        for name in (name for baseline in point.against for name in baseline):
            if name not in ids or name == point.id:
                message = f"{point.file}: `{point.id}` is set against `{name}`, which is not another row"
                raise Error(message, help=suggest(name, [other for other in ids if other != point.id], "rows"))


def differences(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    """Each is a row less its baseline. Those with a row that was not run are left out."""
    return [_difference(baseline, row) for baseline, row in _pairs(comparisons)]


def by_class(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["class"], row["calibration"]].append(row)
    classes = []
    for (name, calibration), members in groups.items():
        errors = [abs(row["error"]) for row in members if row["error"] is not None]
        counts = {
            "pairs": len(members),
            "sign_right": sum(row["sign_right"] for row in members),
            "called": sum(bool(row["called"]) for row in members),
            "called_wrongly": sum(bool(row["called"]) and not row["sign_right"] for row in members),
            "held": sum(bool(row["held"]) for row in members),
        }
        sizes = {"median": statistics.median(errors) if errors else None, "worst": max(errors, default=None)}
        classes.append({"class": name, "calibration": calibration} | counts | sizes)
    return classes


def _pairs(comparisons: Sequence[Comparison]) -> Iterator[tuple[list[Comparison], Comparison]]:
    for row in comparisons:
        # An id means the row of the same file, if there is one.
        own_file_last = sorted(comparisons, key=lambda other: other.point.file == row.point.file)
        by_id = {other.point.id: other for other in own_file_last} if row.point.against else {}
        for names in row.point.against:
            baseline = [by_id[name] for name in names if name in by_id]
            if len(baseline) == len(names) and all(each.simulated is not None for each in (*baseline, row)):
                yield baseline, row


def _difference(baseline: Sequence[Comparison], row: Comparison) -> dict[str, Any]:
    published = row.point.published - sum(each.point.published for each in baseline)
    simulated = (row.simulated or 0) - sum(each.simulated or 0 for each in baseline)
    exposures = [each.exposure for each in baseline if each.exposure]
    judgement = judge(_in_turn(exposures), row.exposure) if row.exposure and len(exposures) == len(baseline) else None
    others = [group for group in dict.fromkeys(each.point.group for each in baseline) if group != row.point.group]
    return {
        "id": row.point.id,
        "against": [each.point.id for each in baseline],
        "class": f"{row.point.group} against {others[0]}" if others and row.point.model else row.point.group,
        "published": published,
        "simulated": simulated,
        "error": simulated / published - 1 if published else None,
        "sign_right": bool(np.sign(simulated) == np.sign(published)),
        "interval": judgement and list(judgement.interval),
        "held": judgement and judgement.interval[0] <= published <= judgement.interval[1],
        "called": judgement and not judgement.too_close_to_call,
        "calibration": any(each.point.calibration for each in (*baseline, row)),
    }


def _in_turn(parts: Sequence[Exposure]) -> Exposure:
    """One after the other."""
    if len(parts) == 1:
        return parts[0]
    on_path: dict[ErrorSource, float] = defaultdict(float)
    for part in parts:
        for source, cycles in part.on_path.items():
            on_path[source] += cycles
    moves = [move for part in parts for move in part.moves]
    return replace(parts[0], cycles=sum(part.cycles for part in parts), on_path=on_path, moves=moves, retime=None)
