"""Questions to a profile, answered as tables of named columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from tilewright.base.arrays import Ints, distinct_rows, starts_of, sum_by
from tilewright.base.errors import Error, listing, suggest
from tilewright.base.grouping import grouped
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.machine.fields import BASES
from tilewright.runtime.profile import records
from tilewright.runtime.profile.bounds import bank_loads
from tilewright.runtime.profile.chips import chip_loads, link_loads
from tilewright.runtime.profile.launches import program_totals
from tilewright.runtime.profile.manifest import Manifest, StepRecord
from tilewright.runtime.profile.recorded import Recorded
from tilewright.runtime.profile.records import Table
from tilewright.runtime.profile.steps import CAUSES, Arrivals, first_pass, step_rows
from tilewright.runtime.timing.spans import COMPUTE, KINDS, Columns, by_step

KEYS = ("kernel", "step", "value", "line", "kind", "tile", "size", "pass")
_OF_STEPS = ("step", "value", "line")
_OF_SPANS = (*_OF_STEPS, "kernel", "kind", "tile", "cycles")
# What each table can be filtered by, and grouped by.
TABLES = {
    "spans": (_OF_SPANS, KEYS),
    "path": (_OF_SPANS, ("kernel", "step", "value", "line", "kind", "tile")),
    "steps": ((*_OF_STEPS, "kernel"), ("kernel", "value", "line")),
    "programs": (_OF_STEPS, ()),
    "exchanges": ((*_OF_STEPS, "tile", "cycles"), ()),
    "links": (("tile",), ()),
    "banks": (_OF_STEPS, ()),
    "chips": (_OF_STEPS, ()),
    "chip-links": (_OF_STEPS, ()),
    "memory": (("step", "value"), ()),
    "decisions": (("value",), ()),
}


class Filter(NamedTuple):
    """A span passes `cycles` if any of it lies in that range."""

    kernel: str | None = None
    step: int | None = None
    value: str | None = None
    kind: str | None = None
    tile: range | None = None
    cycles: range | None = None
    line: int | None = None


def query(profile: Recorded, table: str, by: Sequence[str] | None, where: Filter) -> Table:
    _require_sense(table, by or (), where)
    manifest, steps = profile.manifest, profile.manifest.steps
    if table == "decisions":
        return _of_value(records.decisions(manifest), "key", where.value)
    if table == "memory":
        return _memory(manifest, where)
    if table == "links":
        return _links(_filtered(profile.links, steps, where), profile.machine.grid[0])
    if loads := {"banks": bank_loads, "chips": chip_loads, "chip-links": link_loads}.get(table):
        return loads([steps[n] for n in _step_numbers(steps, where)], profile.machine, manifest.cycles or 0)
    names = _StepNames(profile)
    if table == "steps":
        return _steps(profile, names, by or (), where)
    if table == "programs":
        return names.beside(_filtered(program_totals(profile), steps, where), "line")
    if table == "exchanges":
        return names.beside(_exchanges(_filtered(profile.spans, steps, where), steps))
    if table == "spans":
        return _grouped(_filtered(profile.spans, steps, where), names, ("step", "kind") if by is None else by)
    path = _filtered(profile.path, steps, where)
    cycles = path["end"] - path["start"]
    if by:
        return _grouped({**path, "cycles": cycles, "longest": cycles, "count": np.ones_like(cycles)}, names, by)
    named = names.beside({key: path[key] for key in ("step", "kind", "tile", "start", "end")})
    return named | {"cycles": cycles, "stalled": path["stalled"], "basis": np.array(BASES)[path["basis"]]}


def _require_sense(table: str, by: Sequence[str], where: Filter) -> None:
    if table not in TABLES:
        raise Error(f"a profile has no table `{table}`", help=suggest(table, TABLES, "tables"))
    filters, keys = TABLES[table]
    for name in (name for name, wanted in where._asdict().items() if wanted is not None and name not in filters):
        raise Error(f"the table `{table}` cannot be filtered by {name}", help=f"filter it by {listing(filters)} only")
    for key in (key for key in by if key not in keys):
        help = f"keys: {listing(keys)}" if keys else f"the rows of `{table}` cannot be grouped"
        raise Error(f"cannot group by `{key}`", help=help)


def _step_numbers(steps: Sequence[StepRecord], where: Filter) -> Ints:
    """Of those that pass the filters which concern whole steps. A fused step is on each of its lines."""
    keep = np.ones(len(steps), bool)
    if where.kernel is not None:
        kernels = dict.fromkeys(step.name for step in steps if step.kind not in ("move", "launch"))
        if where.kernel not in kernels:
            raise Error(f"no step runs `{where.kernel}`", help=suggest(where.kernel, kernels, "kernels"))
        keep &= np.array([step.name == where.kernel for step in steps])
    if where.value is not None:
        known = dict.fromkeys(name for step in steps for name in step.values)
        if not (matches := {name for name in known if _stands_for(where.value, name)}):
            raise Error(f"no step works for `{where.value}`", help=suggest(where.value, known, "values"))
        keep &= np.array([not matches.isdisjoint(step.values) for step in steps])
    if where.line is not None:
        if where.line not in (lines := sorted({line for step in steps for line in step.lines})):
            raise Error(f"no step works for line {where.line}", help=f"lines with steps: {listing(map(str, lines))}")
        keep &= np.array([where.line in step.lines for step in steps])
    if where.step is not None:
        if not 0 <= where.step < len(steps):
            raise Error(f"there is no step {where.step}", help=f"the profile has {len(steps)}, numbered from 0")
        keep &= np.arange(len(steps)) == where.step
    return np.flatnonzero(keep)


def _filtered(rows: Columns, steps: Sequence[StepRecord], where: Filter) -> Columns:
    keep = np.ones(len(rows["step" if "step" in rows else "tile"]), bool)
    if len(numbers := _step_numbers(steps, where)) < len(steps):
        keep &= np.isin(rows["step"], numbers)
    if where.kernel is not None:
        keep &= rows["kind"] == COMPUTE
    if where.kind is not None:
        if where.kind not in KINDS:
            raise Error(f"`{where.kind}` is not a kind of span", help=suggest(where.kind, KINDS, "kinds"))
        keep &= rows["kind"] == KINDS.index(where.kind)
    if where.tile is not None:
        keep &= (rows["tile"] >= where.tile.start) & (rows["tile"] < where.tile.stop)
    if where.cycles is not None:
        keep &= (rows["end"] > where.cycles.start) & (rows["start"] < where.cycles.stop)
    return rows if keep.all() else {name: column[keep] for name, column in rows.items()}


def _stands_for(value: str, name: str) -> bool:
    """A name stands for the unnamed values of its statement too, and a path may be left out."""
    return f".{value}." in f".{name}."


def _of_value(table: Table, column: str, value: str | None) -> Table:
    """The rows whose name in `column` is the value's, or is made from it, as `w for y` and `up, partials` are."""
    if value is None:
        return table
    owners = [re.split(r",| for ", name)[0] for name in table[column].tolist()]
    if not any(keep := [_stands_for(value, owner) for owner in owners]):
        raise Error(f"no {column} belongs to `{value}`", help=suggest(value, dict.fromkeys(owners), "names"))
    return {name: entries[keep] for name, entries in table.items()}


def _memory(manifest: Manifest, where: Filter) -> Table:
    table = _of_value(records.memory(manifest), "buffer", where.value)
    if where.step is None:
        return table
    [step] = _step_numbers(manifest.steps, Filter(step=where.step))
    return {name: entries[(table["first"] <= step) & (step <= table["last"])] for name, entries in table.items()}


class _StepNames:
    """What each step is called, under the keys that are not numbers in a span."""

    def __init__(self, profile: Recorded) -> None:
        steps, naming = profile.manifest.steps, profile.naming
        places = [naming.place(asdict(step)) for step in steps]
        self.by_key: dict[str, Table] = {
            "kernel": {"kernel": np.array([step.name for step in steps], str)},
            "value": {"value": np.array([" ".join(step.values) for step in steps], str)},
            "line": {
                "line": np.array([place.line or 0 for place in places], np.int64),
                "source": np.array([place._replace(line=None).label() for place in places], str),
            },
        }

    def of(self, key: str, steps: Ints) -> Table:
        return {name: column[steps] for name, column in self.by_key[key].items()}

    def codes(self, key: str) -> Ints:
        """By step: a number that is equal where the key is, and sorts as it does."""
        columns = [np.unique(column, return_inverse=True)[1] for column in self.by_key[key].values()]
        return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()

    def beside(self, columns: Columns, *more: str) -> Table:
        """With words for the kinds, and each step's kernel and values beside its number."""
        table: Table = {}
        for key, column in columns.items():
            table[key] = np.array(KINDS)[column] if key == "kind" else column
            for name in ("kernel", "value", *more) if key == "step" else ():
                table |= self.of(name, column)
        return table

    def groups(self, rows: Columns, by: Sequence[str]) -> tuple[Table, Ints]:
        """The keys of each group, and the group of each row."""
        codes = [self.codes(key)[rows["step"]] if key in self.by_key else rows[key] for key in by]
        examples, group = distinct_rows(np.column_stack([np.zeros_like(rows["step"]), *codes]))
        table: Table = {}
        for key in by:
            is_named = key in self.by_key
            table |= self.of(key, rows["step"][examples]) if is_named else self.beside({key: rows[key][examples]})
        return table, group


def _steps(profile: Recorded, names: _StepNames, by: Sequence[str], where: Filter) -> Table:
    """`cycles` are a step's part of the critical path, which the next four columns split by cause."""
    kept = _step_numbers(profile.manifest.steps, where)
    rows = [row | {"dram_bytes": sum(row["dram_read"] + row["dram_written"])} for row in step_rows(profile)]
    fields = ("cycles", *CAUSES, "estimate", "passes", "flops", "bytes", "dram_bytes")
    # `kernel` is already the column of names.
    figures = {name.replace("kernel", "compute"): np.array([rows[n][name] for n in kept]) for name in fields}
    if not by:
        return (
            names.beside({"step": kept}, "line") | figures | {"bound": np.array([rows[n]["bound"] for n in kept], str)}
        )
    table, group = names.groups({"step": kept}, by)
    members = list(grouped(range(len(kept)), group.__getitem__).items())
    totals = {name: np.array([column[own].sum() for _, own in sorted(members)]) for name, column in figures.items()}
    return table | {"steps": np.bincount(group)} | totals


def _grouped(rows: Columns, names: _StepNames, by: Sequence[str]) -> Table:
    table, group = names.groups(rows, by)
    count, cycles = sum_by(group, rows["count"]), sum_by(group, rows["cycles"])
    on_tile, _ = distinct_rows(np.column_stack([group, rows["tile"]]))
    return table | {
        "count": count,
        "tiles": np.bincount(group[on_tile]),
        "cycles": cycles,
        "longest": _largest(group, rows["longest"]),
        "mean": np.round(cycles / np.maximum(count, 1), 1),
        "p95": _p95(group, rows["cycles"] // np.maximum(rows["count"], 1), rows["count"]),
        "first_start": -_largest(group, -rows["start"]),
        "last_end": _largest(group, rows["end"]),
    }


def _largest(group: Ints, amounts: Ints) -> Ints:
    largest = np.full(group.max(initial=-1) + 1, np.iinfo(np.int64).min)
    np.maximum.at(largest, group, amounts)
    return largest


def _p95(group: Ints, amounts: Ints, weights: Ints) -> Ints:
    """By nearest rank. A merged span counts as that many of its mean length."""
    order, totals = np.lexsort((amounts, group)), sum_by(group, weights)
    ranks = starts_of(totals) + -(-95 * totals // 100)
    return amounts[order[np.searchsorted(np.cumsum(weights[order]), ranks)]]


def _exchanges(spans: Columns, steps: Sequence[StepRecord]) -> Table:
    """The first pass of each move: when the tiles that take part arrived, and what followed the last."""
    moves = ((number, first_pass(own)) for number, own in by_step(spans) if steps[number].kind == "move")
    rows = [(number, *arrivals) for number, arrivals in moves if arrivals]
    numbers, *columns = np.array(rows, np.int64).reshape(-1, 1 + len(Arrivals._fields)).T
    return {"step": numbers} | dict(zip(Arrivals._fields, columns, strict=True))


def _links(links: Columns, width: int) -> Table:
    order = np.argsort(-links["words"], kind="stable")
    tile, direction, words = (links[name][order] for name in ("tile", "direction", "words"))
    return {
        "tile": tile,
        "x": tile % width,
        "y": tile // width,
        "direction": np.array(DIRECTIONS)[direction],
        "words": words,
    }
