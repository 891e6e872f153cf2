"""The tables of `machine validate`."""

from collections.abc import Sequence
from typing import Any

from tilewright.cli.terminal import heading, say, table

MOST_ROWS = 20  # of points or pairs; more are summed up by class


def show_validation(report: dict[str, Any], verbose: bool) -> None:
    points = report["points"]
    sources = {text: number for number, text in enumerate(dict.fromkeys(p["source"] for p in points if p["source"]), 1)}
    say(f"{report['machine']}: simulated against published cycles", "bold")
    rows: list[tuple[object, ...]] = [
        (p["id"], p["simulated"], p["published"], _percent(p["error"], "+"), p["calibration"], sources.get(p["source"]))
        for p in points
    ]
    in_full = verbose or len(points) <= MOST_ROWS
    if in_full:
        table(("point", "simulated", "published", "error", "calibration", "source"), rows, ["error"])
    else:
        say(f"--verbose lists the {len(points)} points, with their sources.")
    for point in points:
        if point["reason"]:
            say(f"{point['id']} was not run: {point['reason']}")
    if in_full:
        heading("Sources")
        for text, number in sources.items():
            say(f"{number:>3}  {text}")
    say(report["credit"])
    heading("Errors by class: rates were fitted to the calibration points, so only the others test the simulator")
    errors = ("median", "median_by_time", "worst")
    rows = [
        (c["class"], c["calibration"], c["points"], c["not_run"], *(_percent(c[name]) for name in errors))
        for c in report["classes"]
    ]
    table(
        ("class", "calibration", "points", "not run", "median", "by time", "worst"),
        rows,
        ["median", "by time", "worst"],
    )
    if report["totals"]:
        _show_profiles(report)
    if report["rates"]:
        heading("Rates, as least squares fits them to these points")
        rows = [(r["rate"], f"{r['stated']:.3g}", f"{r['fitted']:.3g}") for r in report["rates"]]
        table(("rate", "stated", "fitted"), rows, ["stated", "fitted"])
    heading("Errors of points that were left out of the fit, beside those that `ab` judges with")
    rows = [
        (b["basis"], b["points"], _percent(b["rms"]), _percent(b["worst"]), _range(b["sized"]), _range(b["range"]))
        for b in report["fidelity"]
    ]
    numbers = ("rms", "worst", "sized", "stated")
    table(("figure", "points", *numbers), rows, numbers)
    if report["differences"]:
        if in_full:
            _show_differences(report)
        _show_difference_classes(report)
        heading("Coverage: only pairs that were left out of the fit, and of the sizing of errors, test the interval")
        counts = ("rows", "pairs", "held", "unknown", "called", "called_wrongly")
        table([name.replace("_", " ") for name in counts], ([c[name] for name in counts] for c in report["coverage"]))


def _show_profiles(report: dict[str, Any]) -> None:
    def apart(point: dict[str, Any]) -> int:
        return int(abs(point["simulated"] - point["published"]) * point["count"])

    heading("The ops that add most to the difference")
    ops = sorted((p for p in report["points"] if p["op"] and p["simulated"]), key=apart, reverse=True)[: MOST_ROWS // 2]
    rows = [
        (
            p["id"],
            p["count"],
            p["simulated"],
            p["published"],
            _percent(p["error"], "+"),
            p["op"].partition(" >")[0].partition(" ")[2],
        )
        for p in ops
    ]
    table(("point", "calls", "simulated", "card", "error", "operands"), rows, ["error"])
    heading("In total, of the ops that are modelled")
    sums = [
        (t["file"], t["calls"], _percent(t["modelled"]), t["simulated"], t["published"], _percent(t["error"], "+"))
        for t in report["totals"]
    ]
    table(("profile", "calls", "modelled", "simulated", "card", "error"), sums, ["modelled", "error"])


def _show_differences(report: dict[str, Any]) -> None:
    heading("Differences between rows, with the interval that `ab` would give")
    rows: list[tuple[object, ...]] = [
        (
            " - ".join([d["id"], *d["against"]]),
            f"{d['published']:+,}",
            f"{d['simulated']:+,}",
            "{:+,} to {:+,}".format(*d["interval"]) if d["interval"] else "unknown",
            d["held"],
            d["left_out"] and d["left_out"]["held"],
            ("right" if d["sign_right"] else "WRONG") if d["called"] else "not called",
        )
        for d in report["differences"]
    ]
    numbers = ("published", "simulated", "interval")
    table(("pair", *numbers, "held", "if left out", "sign"), rows, numbers)


def _show_difference_classes(report: dict[str, Any]) -> None:
    heading("Differences by class: a pair is called if its interval excludes 0")
    counts = ("class", "calibration", "pairs", "sign_right", "called", "called_wrongly", "held")
    rows = [
        (*(c[name] for name in counts), _percent(c["median"]), _percent(c["worst"]))
        for c in report["difference_classes"]
    ]
    table((*(name.replace("_", " ") for name in counts), "median", "worst"), rows, ["median", "worst"])


def _range(ends: Sequence[float] | None) -> str | None:
    return "{:+.0%} to {:+.0%}".format(*ends) if ends else None


def _percent(share: float | None, sign: str = "") -> str | None:
    return None if share is None else f"{share:{sign}.1%}"
