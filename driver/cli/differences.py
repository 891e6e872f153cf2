"""Two runs in the terminal, as `ab` and `profile diff` both tell them."""

from collections.abc import Sequence
from pathlib import Path

from tilewright.base.errors import listing
from tilewright.cli import briefs, verdict, views
from tilewright.cli.sheet import Sheet, show
from tilewright.runtime.profile.diff import Row, balance
from tilewright.runtime.profile.profile import Profile


def show_difference(diff: Row, runs: Sequence[Profile], files: Sequence[Path], verbose: bool) -> None:
    times = balance(diff)

    def compose(sheet: Sheet) -> None:
        briefs.difference(sheet, diff, times)
        if not diff["lacks"]:
            verdict.interval(sheet, diff)
        briefs.causes(sheet, diff, times, [run.naming for run in runs])
        verdict.checks(sheet, {"A": diff["a"], "B": diff["b"]})
        if diff["outputs_identical"] is not None:
            sheet.say("The outputs are identical, bit for bit." if diff["outputs_identical"] else "The outputs differ.")
        for text in [f"Not known: {lacking}." for lacking in diff["lacks"]] or [_planners_choice(diff, verbose)]:
            sheet.say(text)
        sheet.suggest("to see both on one page", "profile", "report", *files)

    show(compose, verbose)
    if verbose:
        views.show_diff(diff)


def _planners_choice(diff: Row, verbose: bool) -> str:
    if diff["machine"] or diff["dims"] or diff["types"] or not diff["same_source"]:
        return "Each side was planned by itself, for its own machine and model."
    if (auto := diff["auto"]) is None:
        return "A was planned under its pins, and B holds A's other decisions."
    if not (choices := [f"{key}={value}" for key, value in auto["choices"].items()]):
        return "The two schedules have the same decisions."
    like = f"as {auto['same_as'].upper()} does" if auto["same_as"] else "as neither does"
    shown = f": {listing(choices, len(choices))}" * verbose
    return f"Left to itself, the planner chooses {like} ({auto['cycles']:,} cycles, timing-only){shown}."
