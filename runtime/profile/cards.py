"""The summaries that a notebook shows. All text is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from tilewright.base.errors import plain
from tilewright.runtime.profile.manifest import Check
from tilewright.runtime.profile.naming import Fold, Naming, Row, actions, duration

MOST_ROWS = 8
LABEL_WIDTH = 70


def card(title: str, facts: Mapping[str, str], table: Sequence[Sequence[str]] = ()) -> str:
    """The first row of `table` is its header."""

    def row(cells: Iterable[str], tag: str = "td") -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{_text(cell)}</{tag}>' for cell in cells) + "</tr>"

    rows = "".join(row(cells, "td" if number else "th") for number, cells in enumerate(table))
    tables = (f"<table>{body}</table>" for body in ("".join(map(row, facts.items())), rows) if body)
    return f"<div><b>{_text(title)}</b>{''.join(tables)}</div>"


def _text(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs of one element.
    return escape(plain(text)).replace("$", "<span>$</span>")


def costliest(naming: Naming, steps: Sequence[Row], field: str) -> list[tuple[str, ...]]:
    folds = sorted(naming.fold_steps(steps), key=lambda fold: -fold.total(field))
    total = sum(step[field] for step in steps) or 1
    rows = [
        (
            label(fold),
            ", ".join(actions(fold.rows, field)[:3]),
            f"{fold.total(field):,}",
            f"{fold.total(field) / total:.1%}",
        )
        for fold in folds[:MOST_ROWS]
    ]
    return [("where", "steps", field, "share"), *rows] if rows else []


def label(fold: Fold, width: int = LABEL_WIDTH) -> str:
    count = f" (x{fold.layers})" if fold.layers > 1 else ""
    return fold.place.label(width - len(count)) + count


def timed(cycles: int, clock_hz: float, kind: str = "simulated") -> str:
    return f"{cycles:,} {kind} cycles ({duration(cycles / clock_hz)})"


def checked(check: Check | None) -> str:
    return "not checked" if check is None else "check passed" if check.passed else "check FAILED"


def check_facts(check: Check | None) -> dict[str, str]:
    remarks = (*check.failures, *check.warnings)[:MOST_ROWS] if check else ()
    return {"values": "; ".join([checked(check), *remarks])}
