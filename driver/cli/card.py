"""A run beside the card's profile, in the terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tilewright.cli.sheet import Cell, Sheet, show
from tilewright.cli.terminal import print_json
from tilewright.runtime.profile.naming import duration
from tilewright.runtime.profile.profile import load_profile
from tilewright.studies.card import compare_with_card, lines_of, remarks


def show_beside_card(run: Path, card: Path, as_json: bool, verbose: bool) -> None:
    profile = load_profile(run)
    comparison = compare_with_card(profile, card)
    if as_json:
        print_json(comparison)
        return
    lines = lines_of(comparison, profile.naming)

    def compose(sheet: Sheet) -> None:
        simulated, measured = (duration(comparison[f"{side}_seconds"]) for side in ("simulated", "card"))
        sheet.say(
            f"{comparison['model']}: {simulated} simulated, {measured} on the card ({comparison['error']:+.1%})", "bold"
        )
        rows: Iterable[Sequence[Cell]] = (
            (
                *(f"{seconds * 1e6:,.1f}" for seconds in (line.simulated, line.card)),
                f"{line.delta * 1e6:+,.1f}",
                line.error,
                f"{line.runs:,}",
                line.name + " +" * bool(line.extra),
                line.fold.place.label,
            )
            for line in lines[: sheet.room]
        )
        sheet.table(("simulated us", "card us", "off by", "error", "runs", "op", "where"), rows, ">>>>>=<")
        if rest := lines[sheet.room or len(lines) :]:
            sheet.say(f"... and {len(rest):,} more, off by {sum(line.delta for line in rest) * 1e6:+,.1f} us in all.")
        sheet.blank()
        for remark in remarks(comparison):
            sheet.say(remark.replace("the op after it", "the op after it, which has a +"))
        sheet.suggest("to see them on a page", "profile", "report", run, card)

    show(compose, verbose)
