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


def accuracy(check: Check) -> str:
    """Of the output that is furthest off: against the model in f32 if it has narrow types, and else as written."""
    if not (outputs := check.against_f32 or check.outputs):
        return ""
    name = max(outputs, key=lambda name: outputs[name].relative_error)
    which = f"`{name}`, the furthest of {len(outputs)} outputs," if len(outputs) > 1 else f"`{name}`"
    model = "the model as written" + ("" if check.evaluator == "tilewright" else f", by {check.evaluator}")
    if check.against_f32 and (check.evaluator == "tilewright" or outputs != check.outputs):
        model = "the same model in f32"
    figures = outputs[name]
    return f"{which} against {model}: relative error {figures.relative_error:.2g}, cosine {figures.cosine:.6f}."


def check_facts(check: Check | None) -> dict[str, str]:
    remarks = (*check.failures, *check.warnings)[:MOST_ROWS] if check else ()
    facts = {"values": "; ".join([checked(check), *remarks])}
    return facts | {"accuracy": accuracy(check)} if check and check.outputs else facts


def extent(chips: int, tiles: int) -> str:
    return f"{chips} chips of " * (chips > 1) + f"{tiles:,} tiles"
