"""What a benchmark yields, as Markdown, and the places in the docs that hold it."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tilewright.base.files import atomic_write

WIDTH = 120


class Table(NamedTuple):
    """A plan that does not fit has None for its figure."""

    header: Sequence[str]
    lines: Sequence[Sequence[object]]


class Detail(Table):
    """A table that is printed, and left out of the docs."""


class Timing(NamedTuple):
    """A row of the table of wall times. `library` computes the same answer in `baseline` seconds."""

    job: str
    seconds: float
    library: str = ""
    baseline: float | None = None
    peak_gb: float | None = None


def markdown(parts: Iterable[Table | str]) -> str:
    """A string is a paragraph."""
    return "\n\n".join(_wrapped(part) if isinstance(part, str) else _drawn(part) for part in parts)


def timing_rows(name: str, timings: Iterable[Timing]) -> str:
    """Only the first row carries the benchmark's name."""
    rows = []
    for job, seconds, library, baseline, peak_gb in timings:
        against = f"{library} {_figure(baseline)} ({_figure(seconds / baseline)}x)" if baseline else ""
        rows.append(_row(["" if rows else f"`{name}`", job, seconds, against, f"{peak_gb:.1f}" if peak_gb else ""]))
    return "\n".join(rows)


def rewrite_block(page: Path, name: str, text: str) -> None:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    _replace(page, f"(?s){re.escape(begin)}.*?{re.escape(end)}", f"{begin}\n{text}\n{end}")


def rewrite_rows(page: Path, name: str, text: str) -> None:
    """Replaces the row that starts with `name`, and the unnamed rows under it."""
    _replace(page, rf"(?m)^\| `{re.escape(name)}` \|.*(\n\|  \|.*)*", text)


def _replace(page: Path, pattern: str, text: str) -> None:
    content, found = re.subn(pattern, lambda _: text, page.read_text(encoding="utf-8"))
    if found != 1:
        raise ValueError(f"{page} needs exactly one match of `{pattern}`")
    with atomic_write(page) as file:
        file.write(content.encode())


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, WIDTH, break_on_hyphens=False)


def _figure(value: object) -> str:
    if value is None or isinstance(value, str):
        return "does not fit" if value is None else value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _row(cells: Sequence[object]) -> str:
    return "| " + " | ".join(map(_figure, cells)) + " |"


def _drawn(table: Table) -> str:
    return "\n".join([_row(table.header), "|---" * len(table.header) + "|", *map(_row, table.lines)])
