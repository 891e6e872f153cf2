"""Reads a CSV file of measurements. docs/fidelity.md describes its columns."""

import csv
import difflib
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from tilewright.base.errors import Error, listing, suggest
from tilewright.base.files import read_text

REQUIRED = ("id", "published", "calibration")
OPTIONAL = (
    "class",
    "kernel",
    "model",
    "op",
    "sizes",
    "tiles",
    "recipe",
    "pins",
    "set",
    "figure",
    "steps",
    "count",
    "against",
    "source",
    "note",
)

KERNEL_FIGURES = ("cycles", "call")
WHOLE_RUNS = ("cycles", "cycles_with_host", "kernels")
RUN_FIGURES = (*WHOLE_RUNS, "host_in", "host_out")
STEP_FIGURES = ("longest", "span", "after_last")

_LABELS = ("class", "source", "note")  # columns that change no figure
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


@dataclass(frozen=True)
class Measurement:
    """Of a `kernel`, which is a call on one tile, a transfer or a launch; of a `model`; or of a library's `op`."""

    id: str
    group: str
    kernel: str
    model: Path | None
    sizes: Mapping[str, str]
    tiles: str | None
    recipe: Path | None
    pins: Mapping[str, str]
    settings: Mapping[str, str]
    figure: str
    steps: tuple[str, ...]
    published: int
    calibration: bool
    source: str
    file: str
    against: tuple[tuple[str, ...], ...] = ()  # its baselines, each the ids of rows to add up
    unread: tuple[str, ...] = ()  # its file's other columns
    op: str = ""
    count: int = 1  # of the calls that `published` is the mean of
    is_profiled: bool = False  # it comes from a vendor's profiler, so nobody has chosen it for being modelled

    def mentions(self, text: str) -> bool:
        return any(text.lower() in name.lower() for name in (self.id, self.group, self.file))


def read_measurements(path: Path) -> list[Measurement]:
    header, rows = _table(path)
    measurements: dict[str, Measurement] = {}
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise Error("a cell has no column", help="put quotes around text that contains the separator")
            row = _measurement(dict.fromkeys(REQUIRED + OPTIONAL, "") | dict(zip(header, cells, strict=False)), path)
            if measurements.setdefault(row.id, row) is not row:
                raise Error(f"the id `{row.id}` is used twice", help="give each row its own")
        except Error as problem:
            raise Error(f"{path}:{line}: {problem.message}", help=problem.help) from None
    return list(measurements.values())


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first line that names the required columns, and its separator is the file's."""
    lines = io.StringIO(read_text(path)).readlines()
    for start, line in enumerate(lines):
        for separator in ",;\t":
            header = _column_names(line, separator)
            if set(REQUIRED) <= set(header):
                _check_header(header, f"{path}:{start + 1}")
                body = ("\n" if text.startswith("#") else text for text in lines[start + 1 :])
                reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
                try:
                    rows = [(start + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
                except csv.Error as problem:
                    place = f"{path}:{start + 1 + reader.line_num}"
                    raise Error(f"{place}: this is not valid CSV: {problem}", help="check its quotes") from None
                return header, [(number, cells) for number, cells in rows if any(cells)]
    raise Error(
        f"{path} has no header with the columns {listing(REQUIRED)}",
        help="start it with a line such as `id,kernel,sizes,published,calibration`",
    )


def _column_names(line: str, separator: str) -> list[str]:
    """Up to the last that has a name."""
    try:
        cells = next(csv.reader([line.rstrip().rstrip(separator)], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [name.strip().lower() for name in cells]


def _check_header(header: list[str], place: str) -> None:
    """Other columns are the user's own, unless one looks like a slip for a column that changes a figure."""
    absent = [name for name in OPTIONAL if name not in (*header, *_LABELS)]
    for name in header:
        if name not in REQUIRED + OPTIONAL:
            if meant := difflib.get_close_matches(name, absent, n=1, cutoff=0.8):
                help = f"did you mean `{meant[0]}`? If the column is your own, give it another name"
                raise Error(f"{place}: there is no column `{name}`", help=help)
        elif header.count(name) > 1:
            raise Error(f"{place}: the column `{name}` appears twice", help="remove one")


def _measurement(row: Mapping[str, str], path: Path) -> Measurement:
    if not row["id"]:
        raise Error("the row has no id", help="give it a name of its own")
    if sum(bool(row[name]) for name in ("kernel", "model", "op")) != 1:
        raise Error(
            f"`{row['id']}` needs either a kernel or a model, or an op", help="fill exactly one of those columns"
        )
    figures = ("kernels",) if row["op"] else KERNEL_FIGURES if row["kernel"] else RUN_FIGURES + STEP_FIGURES
    figure = row["figure"].lower() or ("kernels" if row["op"] else "cycles")
    if figure not in figures:
        raise Error(f"`{figure}` is not a figure of this row", help=suggest(figure, figures, "its figures"))
    if (figure in STEP_FIGURES) != bool(row["steps"]):
        raise Error(
            f"the figure `{figure}` {'takes no' if row['steps'] else 'needs'} steps",
            help=f"`steps` names steps of the profile for {listing(STEP_FIGURES)}, and is empty otherwise",
        )
    if row["calibration"].lower() not in _ANSWERS:
        raise Error(f"`calibration` is `{row['calibration']}`", help="write yes if a rate was fitted to it, else no")
    model, recipe = (path.parent / row[name].replace("\\", "/") if row[name] else None for name in ("model", "recipe"))
    return Measurement(
        id=row["id"],
        group=row["class"] or (model.stem if model else row["op"].partition(" ")[0] or "kernels"),
        kernel=row["kernel"],
        model=model,
        sizes=_pairs(row["sizes"]),
        tiles=re.sub(r"[.,]0$", "", row["tiles"]) or None,
        recipe=recipe,
        pins=_pairs(row["pins"]),
        settings=_pairs(row["set"]),
        figure=figure,
        steps=tuple(" ".join(name.split()) for name in row["steps"].split("|")) if row["steps"] else (),
        published=_cycles(row["published"]),
        calibration=_ANSWERS[row["calibration"].lower()],
        source=row["source"],
        file=path.name,
        against=tuple(
            tuple(name.strip() for name in baseline.split("+")) for baseline in row["against"].split("|") if baseline
        ),
        op=row["op"],
        count=_count(row["count"]),
        unread=tuple(name for name in row if name and name not in REQUIRED + OPTIONAL),
    )


def _count(text: str) -> int:
    if not re.fullmatch(r"([1-9][0-9]{0,8}([.,]0)?)?", text):
        raise Error(f"`{text}` is not a count of calls", help="write a whole number from 1 up, or nothing")
    return int(re.sub(r"[.,]0$", "", text) or 1)


def _cycles(text: str) -> int:
    """7,218 and 7.218 each mean two things, depending on who saved the file. The forms here mean one."""
    number = Decimal(0)
    if re.fullmatch(r"[0-9]+([.,]00?)?|[0-9]+([.,][0-9]+)?[eE]\+?[0-9]{1,3}", text):
        number = Decimal(text.replace(",", "."))
    elif re.fullmatch(r"[0-9]{1,3}(([\s'_][0-9]{3})+|(,[0-9]{3}){2,}|(\.[0-9]{3}){2,})", text):
        number = Decimal(re.sub("[^0-9]", "", text))
    if not 0 < number < 10**18 or number != int(number):
        raise Error(f"`{text}` is not a count of cycles", help="write a whole number from 1 up, as 2700 or 2.7E+03")
    return int(number)


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for entry in re.sub(r"\s*=\s*", "=", text).split():
        key, _, value = entry.partition("=")
        if not (key and value) or "=" in value:
            raise Error(f"`{entry}` is not of the form KEY=VALUE", help="put spaces between entries: R=82 W=32")
        pairs[key] = value
    return pairs
