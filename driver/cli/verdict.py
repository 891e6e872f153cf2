"""How far a figure can be trusted: the check of the values, and what `ab` says of the real machine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import convert

from tilewright.base.errors import listing
from tilewright.cli.sheet import Sheet
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.manifest import Check
from tilewright.runtime.profile.naming import Row, duration
from tilewright.studies.interval import UNMEASURED

LISTED_SOURCES = 3

_SOURCES = {
    "work": "the work of {law} ({basis})",
    "launch": "the launch of {law} ({basis})",
    "saving": "the saving of launches by fusion",
    "sync": "the time of a sync",
    "transfer": "the time of transfers",
    "program": "the start of each op, which is not simulated",
    "schedule": "what only {side} does for `{value}`",
}


def interval(sheet: Sheet, diff: Row) -> None:
    if diff["unmeasured"] is None:
        sheet.say("The machine's file states no fidelity, so it is not known how small a difference can be trusted.")
        return
    unmeasured = listing([part["name"] for part in diff["unmeasured"]], LISTED_SOURCES)
    if diff["seconds_interval"] is None:
        sheet.say(f"Not called: its error on the real machine is unknown. Never measured: {unmeasured}.", "bold")
        return
    if not any(diff["seconds_interval"]):
        return
    if diff["a"]["clock_hz"] == diff["b"]["clock_hz"]:
        span = "{:+,} and {:+,} cycles".format(*diff["delta_interval"])
    else:
        span = " and ".join(("+" if end >= 0 else "") + duration(end) for end in diff["seconds_interval"])
    verdict = "Too close to call" if diff["too_close_to_call"] else "Large enough to call"
    sheet.say(f"{verdict}: on the real machine, B - A lies between {span}.", "bold")
    if sheet.room is None or diff["too_close_to_call"]:
        _doubts(sheet, diff)
    if sheet.room is None and unmeasured:
        sheet.say(f"Never measured, and allowed up to {1 + UNMEASURED.high} times its cycles: {unmeasured}.")


def _doubts(sheet: Sheet, diff: Row) -> None:
    say, doubts = sheet.say, diff["rests_on"]
    if doubts and sheet.room is None:
        widest = [f"{_name(d)}, {abs(d['cycles']) * d['error']:,.0f} cycles" for d in doubts[:LISTED_SOURCES]]
        say(f"Most in doubt: {'; '.join(widest)}.")
    if turning := [doubt for doubt in doubts if doubt["turning_error"] and doubt["source"] != "program"]:
        doubt = max(turning, key=lambda each: each["range"][each["turning_error"] > 0] / each["turning_error"])
        change, known = _change(doubt["turning_error"]), "{:+.0%} to {:+.0%}".format(*doubt["range"])
        say(f"The order turns if {_name(doubt)} is {change}; its error is {known}.")
    elif diff["delta_cycles"]:
        say("No one law on the critical paths can turn the order by itself.")
    if not diff["retimed"]:
        say("These runs are too long to time again with other laws, so their critical paths were taken to stay.")


def _change(share: float) -> str:
    if share < -1:
        return "a loss instead"
    if share >= 1:
        return f"{1 + share:,.1f} times what is simulated"
    return f"{abs(share):.1%} {'more' if share > 0 else 'less'} than simulated"


def _name(doubt: Mapping[str, Any]) -> str:
    return _SOURCES[doubt["source"]].format(**doubt, side="B" if doubt["cycles"] > 0 else "A")


def checks(sheet: Sheet, runs: Mapping[str, Row]) -> None:
    """`runs` are by what to call them. What holds for all of them is said once."""

    def said(sentences: Callable[[Row], Iterable[str]]) -> list[str]:
        own = {who: dict.fromkeys(sentences(run)) for who, run in runs.items()}
        shared = [text for text in next(iter(own.values())) if all(text in texts for texts in own.values())]
        return shared + [f"{who}: {text}" for who, texts in own.items() for text in texts if text not in shared]

    sheet.blank()
    failed = any(run["check"] and not run["check"]["passed"] for run in runs.values())
    for text in said(_outcome):
        sheet.say(text, "bold red" * failed)
    sheet.some(said(lambda run: run["check"]["failures"] if run["check"] else ()), "failures")
    for text in said(_agreement):
        sheet.say(text)
    sheet.some(
        said(lambda run: map("Warning: {}.".format, (run["check"] or {}).get("warnings", ()))), "warnings", "yellow"
    )
    sheet.some(said(lambda run: _notes(run, sheet)), "notes")


def _outcome(run: Row) -> Iterator[str]:
    if not (check := run["check"]):
        yield "The values were not checked" + (": this run is timing-only." if run["settings"]["timing_only"] else ".")
    elif not check["passed"]:
        yield "Check FAILED:"
    else:
        worst = f"; the largest error is {check['worst']:.2f} of its tolerance" if check["worst"] else ""
        yield f"Check passed{worst}."


def _agreement(run: Row) -> Iterator[str]:
    if run["check"] and (accuracy := cards.accuracy(convert(run["check"], Check))):
        yield accuracy


def _notes(run: Row, sheet: Sheet) -> Iterator[str]:
    for routing in run["experts"]:
        if dropped := routing["dropped"]:
            yield f"Note: `{routing['value']}` dropped {dropped:,} choices of tokens, for lack of capacity."
    yield from replanned(run["replanned"], sheet)
    for notice in run["notices"]:
        yield f"Note: {notice}."
    for name, count in run["clipped"].items():
        if count:
            yield f"Note: the cast to `{name}` clipped {count:,} values."


def replanned(entries: Sequence[str], sheet: Sheet) -> Iterator[str]:
    if entries:
        yield f"Entries that no longer apply: {listing(entries, 3 if sheet.room else len(entries))}"
