"""Published differences between rows, against the simulated ones and the intervals that `ab` would give."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.base.errors import Error, suggest
from tilewright.studies.exposure import Exposure
from tilewright.studies.fidelity import Errors, stated
from tilewright.studies.interval import judge
from tilewright.studies.validate.measurements import WHOLE_RUNS, Measurement
from tilewright.studies.validate.refitting import Fit
from tilewright.studies.validate.sizing import misses, sized
from tilewright.studies.validate.validation import Comparison

_VERDICT = ("simulated", "sign_right", "interval", "held", "called")


def require_baselines(points: Sequence[Measurement]) -> None:
    ids = {point.id: None for point in points}
    for point in points:
        for name in (name for baseline in point.against for name in baseline):
            if name not in ids or name == point.id:
                message = f"{point.file}: `{point.id}` is set against `{name}`, which is not another row"
                raise Error(message, help=suggest(name, [other for other in ids if other != point.id], "rows"))


def differences(comparisons: Sequence[Comparison], carried: Sequence[Measurement] = ()) -> list[dict[str, Any]]:
    """Each is a row less its baseline. Those with a row that was not run are left out.

    The machine's errors were sized from the rows that it has `carried`, so a pair of those is judged again without
    its own rows. That takes all the others to have been run.
    """
    sizing = [row for row in comparisons if row.point in carried]
    errors = next((stated(row.exposure.machine) for row in sizing if row.exposure), {})
    from_rows = {miss.figure for miss in misses(sizing, errors)}
    rows = []
    for baseline, row in _pairs(comparisons):
        pair, found = [*baseline, row], _difference(baseline, row)
        if any(each.point in carried for each in pair):
            found["left_out"] = _left_out(baseline, row, sizing, from_rows) if len(sizing) == len(carried) else None
        else:
            found["left_out"] = None if found["calibration"] else {name: found[name] for name in _VERDICT}
        found["in_view"] = found["calibration"] or any(each.point in carried for each in pair)
        rows.append(found)
    return rows


def coverage(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only the pairs that were left out say how far to trust an interval."""
    sorts = {
        "left out": [row["left_out"] for row in rows if row["left_out"]],
        "in view": [row for row in rows if row["in_view"]],
    }
    return [{"rows": name} | _counts(members) for name, members in sorts.items() if members]


def _counts(members: Sequence[dict[str, Any]]) -> dict[str, int]:
    return {
        "pairs": len(members),
        "sign_right": sum(row["sign_right"] for row in members),
        "called": sum(bool(row["called"]) for row in members),
        "called_wrongly": sum(bool(row["called"]) and not row["sign_right"] for row in members),
        "held": sum(bool(row["held"]) for row in members),
        "unknown": sum(row["interval"] is None for row in members),
    }


def by_class(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["class"], row["calibration"]].append(row)
    classes = []
    for (name, calibration), members in groups.items():
        errors = [abs(row["error"]) for row in members if row["error"] is not None]
        sizes = {"median": statistics.median(errors) if errors else None, "worst": max(errors, default=None)}
        classes.append({"class": name, "calibration": calibration} | _counts(members) | sizes)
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
    published, verdict = _published(baseline, row), _verdict(baseline, row)
    return {
        "id": row.point.id,
        "against": [each.point.id for each in baseline],
        "class": _class(baseline, row),
        "published": published,
        "error": verdict["simulated"] / published - 1 if published else None,
        **verdict,
        "calibration": any(each.point.calibration for each in (*baseline, row)),
    }


def _class(baseline: Sequence[Comparison], row: Comparison) -> str:
    if row.point.kernel:
        return "fused kernels" if len(baseline) > 1 and "+" in row.point.kernel else row.point.group
    others = [each.point.group for each in baseline if each.point.group != row.point.group]
    return f"{row.point.group} against {others[0]}" if others else row.point.group


def _published(baseline: Sequence[Comparison], row: Comparison) -> int:
    return row.point.published - sum(each.point.published for each in baseline)


def _left_out(
    baseline: Sequence[Comparison], row: Comparison, sizing: Sequence[Comparison], from_rows: Collection[str]
) -> dict[str, Any] | None:
    """With the rates refitted, and the errors sized, without its rows. None if the others leave a rate open.

    A fused kernel is left out with its whole law, and set against its measured parts. The figures that do not
    come `from_rows` stay as they are.
    """
    if row.exposure is None:
        return None
    errors, own = stated(row.exposure.machine), [*baseline, row]
    unfused = row.unfused if baseline[1:] else None
    if unfused:
        own += [other for other in sizing if other.unfused and other.terms.keys() == row.terms.keys()]

    def is_own(other: Comparison) -> bool:
        return any(other is each for each in own)

    if unfused:
        row, simulated = replace(row, exposure=unfused, simulated=unfused.cycles), None
    else:
        fit = Fit(sizing)
        *before, after = [fit.without(each, is_own) for each in own]
        if after is None or None in before:
            return None
        simulated = round(after - sum(filter(None, before)))
    again = sized(misses([other for other in sizing if not is_own(other)], errors))
    kept = {name: again.get(name) if name in from_rows else error for name, error in errors.items()}
    return _verdict(baseline, row, {name: error for name, error in kept.items() if error}, simulated)


def _verdict(
    baseline: Sequence[Comparison], row: Comparison, errors: Errors | None = None, simulated: int | None = None
) -> dict[str, Any]:
    published, before = _published(baseline, row), sum(each.simulated or 0 for each in baseline)
    simulated = (row.simulated or 0) - before if simulated is None else simulated
    judgement = None
    if row.exposure and all(each.point.kernel or each.point.figure in WHOLE_RUNS for each in (*baseline, row)):
        first = _in_turn([each.exposure for each in baseline if each.exposure])
        judgement = judge(first, replace(row.exposure, cycles=before + simulated), errors)
    interval = judgement and judgement.interval
    return {
        "simulated": simulated,
        "sign_right": bool(np.sign(simulated) == np.sign(published)),
        "interval": interval and list(interval),
        "held": interval and interval[0] <= published <= interval[1],
        "called": judgement and not judgement.too_close_to_call,
    }


def _in_turn(parts: Sequence[Exposure]) -> Exposure:
    """One after the other."""
    if len(parts) == 1:
        return parts[0]
    pieces = [piece for part in parts for piece in part.pieces]
    return Exposure(parts[0].machine, sum(part.cycles for part in parts), pieces)
