"""The commands that read saved profiles."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, TypeAlias

import typer
from typer import Argument, Option

from tilewright.base.saving import Destination, Kind, Saving
from tilewright.cli import briefs, options, sheet, terminal, verdict, views
from tilewright.cli.card import show_beside_card
from tilewright.cli.differences import show_difference
from tilewright.runtime.profile import perfetto, queries
from tilewright.runtime.profile.diff import compare
from tilewright.runtime.profile.naming import Naming, Row
from tilewright.runtime.profile.profile import Profile, load_profile
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.timing.spans import KINDS
from tilewright.studies import card

SHOWN_ROWS = 50
NO_END = 1 << 62

app = typer.Typer(help="Explain saved runs.", no_args_is_help=True)

File: TypeAlias = Annotated[Path, Argument(metavar="FILE.twp", show_default=False)]


@app.command()
def show(file: File, as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Totals, the costliest steps, memory and decisions."""
    profile = load_profile(file)
    summary = summarise(profile) | {"profile": str(file)}
    if as_json:
        terminal.print_json(summary)
    else:
        show_run(summary, profile.naming, verbose, decisions=True)


def show_run(summary: Row, naming: Naming, verbose: bool, decisions: bool) -> None:
    def compose(page: sheet.Sheet) -> None:
        briefs.run(page, summary, naming)
        if summary["cycles"] is not None:
            if decisions:
                briefs.choices(page, summary["decisions"], naming.fold_steps(summary["steps"]))
            verdict.checks(page, {"": summary})
        page.suggest("to see the profile as a page", "profile", "report", Path(summary["profile"]))

    sheet.show(compose, verbose)
    if verbose:
        views.show_run(summary, decisions)


@app.command()
def query(
    file: File,
    table: Annotated[str, Argument(metavar="[TABLE]", help=", ".join(queries.TABLES))] = "spans",
    by: Annotated[
        list[str] | None, Option("--by", "--group-by", metavar="KEY,...", help=f"Group by {', '.join(queries.KEYS)}.")
    ] = None,
    kernel: Annotated[str | None, Option(metavar="NAME", help="Only calls of this kernel.")] = None,
    step: Annotated[int | None, Option(metavar="N", help="Only this step.")] = None,
    value: Annotated[str | None, Option(metavar="NAME", help="Only the steps for this source value.")] = None,
    line: Annotated[int | None, Option(metavar="N", help="Only the steps for this source line.")] = None,
    kind: Annotated[str | None, Option(metavar="NAME", help=f"Only {', '.join(KINDS)}.")] = None,
    tile: Annotated[str | None, Option(metavar="N|A:B", help="Only this tile, or those from A up to B.")] = None,
    cycles: Annotated[str | None, Option(metavar="A:B", help="Only spans that touch this time.")] = None,
    limit: Annotated[
        int | None, Option(min=0, metavar="N", help=f"At most N rows; a table shows {SHOWN_ROWS}.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Filter and group a table: the spans, the critical path, the steps, the buffers, the decisions and more."""
    keys = [key.strip() for keys in by for key in keys.split(",") if key] if by else None
    ranges = {"tile": _range("--tile", tile), "cycles": _range("--cycles", cycles)}
    columns = load_profile(file).query(
        table, by=keys, kernel=kernel, step=step, value=value, line=line, kind=kind, **ranges
    )
    total = len(next(iter(columns.values())))
    shown = limit if limit is not None or as_csv or as_json or verbose else SHOWN_ROWS
    rows = list(zip(*(column[:shown].tolist() for column in columns.values()), strict=True))
    if as_json:
        terminal.print_json({"rows": [dict(zip(columns, row, strict=True)) for row in rows], "total_rows": total})
    elif as_csv:
        terminal.print_file(terminal.as_csv(list(columns), rows))
    else:
        terminal.table(list(columns), ([round(own, 4) if type(own) is float else own for own in row] for row in rows))
        if total > len(rows):
            terminal.say(f"{total - len(rows):,} more rows: raise --limit, or use --verbose or --csv")


def _range(option: str, text: str | None) -> range | None:
    if text is None:
        return None
    start, colon, stop = text.partition(":")
    first = options.integer(start or "0", f"each end of `{option} A:B`")
    return range(first, options.integer(stop or str(NO_END), f"each end of `{option} A:B`") if colon else first + 1)


@app.command()
def diff(
    a: Annotated[Path, Argument(metavar="A.twp")],
    b: Annotated[Path, Argument(metavar="B.twp|CARD.csv")],
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Split the difference between two runs among their steps, or lay a run beside a card's profile."""
    if card.is_card_profile(b):
        show_beside_card(a, b, as_json, verbose)
        return
    runs = load_profile(a), load_profile(b)
    if as_json:
        terminal.print_json(compare(*runs))
    else:
        show_difference(compare(*runs), runs, (a, b), verbose)


@app.command()
def report(
    a: Annotated[Path, Argument(metavar="A.twp")],
    b: Annotated[Path | None, Argument(metavar="[B.twp|CARD.csv]")] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="PAGE.html", help="[default: beside A]")] = None,
) -> None:
    """Write one self-contained page for one run, for two, or for one and a card's profile."""
    from tilewright.report import PAGE, render_report
    from tilewright.studies.whatif.saved import next_changes

    files = [file for file in (a, b) if file]
    profiles = list(map(load_profile, [a] if b and card.is_card_profile(b) else files))
    beside = card.for_page(profiles[0], b) if b and not profiles[1:] else None
    page = _destination(PAGE, output, ".html", profiles[0], files)
    with terminal.progress_bar("simulating changes, and drawing the page"):
        text = render_report(profiles, list(map(str, files)), next_changes, beside)
    [path] = page.save(lambda file: file.write(text))
    terminal.say(f"Report saved as {path}")


@app.command()
def export(
    file: File,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.json.gz", help="[default: beside FILE]")
    ] = None,
) -> None:
    """Write a trace that Perfetto opens."""
    profile = load_profile(file)
    [path] = _destination(perfetto.TRACE, output, ".json.gz", profile, [file]).save(partial(perfetto.export, profile))
    terminal.say(f"Trace saved as {path}")


def _destination(kind: Kind, output: Path | None, ending: str, profile: Profile, files: Sequence[Path]) -> Destination:
    saving = Saving(files, profile.manifest.model.name, terminal.warn)
    return saving.named(kind, output) if output else saving.default(kind, files[0].with_suffix(""), ending)
