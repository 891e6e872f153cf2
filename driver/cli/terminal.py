"""Output: tables, JSON, CSV and progress. Names from a model are always plain text here."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilewright.base.errors import plain
from tilewright.base.files import with_leaves
from tilewright.base.progress import Progress, pass_progress, silent

PIPE_WIDTH = 200
MOST_FOLDED_ROWS = 300  # Rich takes a second to fold the cells of every thousand rows


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else PIPE_WIDTH)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(plain(text), style), soft_wrap=True)


def warn(text: str) -> None:
    print(f"note: {plain(text)}", file=sys.stderr)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def cell(value: object) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "-"}[value]
    return f"{value:,}" if isinstance(value, int | float) else str(value)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    """Columns of numbers, and those named `numeric`, are set to the right."""
    rows = list(rows)
    right = [name in numeric or any(type(row[at]) in (int, float) for row in rows) for at, name in enumerate(headers)]
    texts = [[plain(cell(value)) for value in row] for row in rows]
    if len(rows) > MOST_FOLDED_ROWS:
        _long_table(headers, texts, right)
        return
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
    for header, is_right in zip(headers, right, strict=True):
        shown.add_column(header, justify="right" if is_right else "left", overflow="fold", no_wrap=is_right)
    for row in texts:
        shown.add_row(*map(Text, row))
    console = _console()
    with console.capture() as captured:
        console.print(shown)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _long_table(headers: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(headers, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
        cells = zip(row, gaps, right, strict=True)
        return "  ".join(gap + text if is_right else text + gap for text, gap, is_right in cells).rstrip()

    console = _console()
    rule = box.SIMPLE_HEAD.substitute(console.options).head_row_horizontal
    say(line(headers), "dim")
    print(rule * min(sum(widths) + 2 * (len(widths) - 1), console.width), *map(line, rows), sep="\n")


def json_text(value: object) -> str:
    """In ASCII, so that any terminal and any file name leave it whole. JSON has no NaN or infinity: they are null."""

    def finite(leaf: object) -> object:
        return None if isinstance(leaf, float) and not math.isfinite(leaf) else leaf

    return json.dumps(with_leaves(msgspec.to_builtins(value), finite), indent=2)


def print_json(value: object) -> None:
    print(json_text(value))


def print_file(text: str) -> None:
    """For what is meant to be saved and read again: it is UTF-8, whatever the terminal is."""
    typer.echo(text.encode(errors="replace"), nl=False)


def as_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_inert(value) if isinstance(value, str) else value for value in row] for row in (headers, *rows)
    )
    return text.getvalue()


def _inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return "'" * text.lstrip().startswith(tuple("=+-@")) + plain(text)


@contextmanager
def progress_bar(first_task: str = "starting") -> Iterator[Progress]:
    """On standard error, if that is a terminal. A second line follows the pass that is running, if any."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield silent
        return
    from rich import progress

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task, detail = bar.add_task(first_task, total=None), bar.add_task("", visible=False)

        # A task that reaches its total stops its clock.
        def show_pass(text: str, done: int, total: int) -> None:
            bar.update(detail, description=f"  {text}", completed=done, total=total + 1, visible=done < total)

        token = pass_progress.set(show_pass)
        try:
            yield lambda text, done, total: bar.update(task, description=text, completed=done, total=total + 1)
        finally:
            pass_progress.reset(token)
