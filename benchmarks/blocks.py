"""Rows and tables as Markdown, and the marked blocks of the docs that hold them."""

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from harness import Row, Table

from tilewright.base.files import atomic_write


def markdown(parts: Iterable[Row | Table | str]) -> str:
    """Consecutive rows make one table. A string is a paragraph."""
    paragraphs = []
    for are_rows, run in groupby(parts, lambda part: isinstance(part, Row)):
        members = list(run)
        paragraphs += [_table_of(members)] if are_rows else members
    return "\n\n".join(part if isinstance(part, str) else _drawn(part) for part in paragraphs)


def rewrite(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    block = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    content, found = block.subn(lambda _: f"{begin}\n{text}\n{end}", page.read_text(encoding="utf-8"))
    if found != 1:
        raise ValueError(f"{page} needs exactly one block from `{begin}` to `{end}`")
    with atomic_write(page) as file:
        file.write(content.encode())


def _table_of(rows: list[Row]) -> Table:
    header = ("What", "Measured", "Baseline", "Ratio", "Target", "Verdict")
    columns = zip(header, *map(_cells, rows), strict=True)
    header, *lines = zip(*(column for column in columns if any(column[1:])), strict=True)
    return Table(header, lines)


def _cells(row: Row) -> tuple[str, ...]:
    baseline = f"{row.against}: {_figure(row.baseline, row.unit)}".removeprefix(": ")
    target = ""
    if row.target:
        relation, bound, on_ratio = row.target
        target = f"ratio {relation} {bound:.4g}" if on_ratio else f"{relation} {bound:g} {row.unit}".strip()
    return (
        row.what,
        _figure(row.measured, row.unit),
        baseline if row.against or row.baseline is not None else "",
        "" if row.ratio is None else f"{row.ratio:.3f}" if 0.9 < row.ratio < 1.2 else _figure(row.ratio),
        target,
        {None: "", True: "met", False: "**missed**"}[row.met],
    )


def _figure(value: object, unit: str = "") -> str:
    if value is None or isinstance(value, str):
        return "does not fit" if value is None else value
    if not unit and isinstance(value, float) and 0.99 <= value <= 1:  # a cosine
        return f"{value:.7f}"
    return f"{value:,.0f} {unit}".strip() if abs(value) >= 100 else f"{value:.3g} {unit}".strip()


def _drawn(table: Table) -> str:
    header, *lines = ("| " + " | ".join(map(_figure, cells)) + " |" for cells in (table.header, *table.lines))
    return "\n".join([header, "|---" * len(table.header) + "|", *lines])
