"""Questions to a profile, answered as tables of named columns."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Ints, distinct_rows, starts_of, sum_by
from tilewright.base.errors import Error, listing, suggest
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.machine.fields import BASES
from tilewright.runtime.profile.bounds import bank_loads
from tilewright.runtime.profile.manifest import Manifest, StepRecord
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SEND, TRANSFER, WAIT, Columns, by_step

Table: TypeAlias = dict[str, Array]

TABLES = ("spans", "exchanges", "links", "banks", "path")
KEYS = ("kernel", "step", "value", "kind", "tile", "size", "pass")
_NEVER = np.iinfo(np.int64).max


class Recorded(Protocol):
    @property
    def manifest(self) -> Manifest: ...
    @property
    def machine(self) -> Machine: ...
    @property
    def spans(self) -> Columns: ...
    @property
    def path(self) -> Columns: ...
    @property
    def links(self) -> Columns: ...


class Filter(NamedTuple):
    """A span passes `cycles` if any of it lies in that range."""

    kernel: str | None = None
    step: int | None = None
    value: str | None = None
    kind: str | None = None
    tile: range | None = None
    cycles: range | None = None


def query(profile: Recorded, table: str, by: Sequence[str] | None, where: Filter) -> Table:
    steps = profile.manifest.steps
    if table not in TABLES:
        raise Error(f"a profile has no table `{table}`", help=suggest(table, TABLES, "tables"))
    if table == "links":
        if by or where._replace(tile=None) != Filter():
            raise Error("links are counted over the whole run", help="filter them by tile only")
        return _links(_filtered(profile.links, steps, where), profile.machine.grid[0])
    if table == "banks":
        if by or where._replace(step=None, value=None) != Filter():
            raise Error("banks are counted for whole steps", help="filter them by step or by value only")
        every = np.arange(len(steps))
        kept = _filtered({"step": every, "tile": every}, steps, where)["step"]
        return bank_loads([steps[number] for number in kept], profile.machine, profile.manifest.cycles or 0)
    if table == "exchanges":
        if by or where.kind:
            raise Error("exchanges have a row for each move", help="leave out the kind and the grouping")
        return _exchanges(_filtered(profile.spans, steps, where), steps)
    if table == "spans":
        return _grouped(_filtered(profile.spans, steps, where), steps, ("step", "kind") if by is None else by)
    path = _filtered(profile.path, steps, where)
    cycles = path["end"] - path["start"]
    if by:
        return _grouped({**path, "cycles": cycles, "longest": cycles, "count": np.ones_like(cycles)}, steps, by)
    named = _named({key: path[key] for key in ("step", "kind", "tile", "start", "end")}, steps)
    return named | {"cycles": cycles, "stalled": path["stalled"], "basis": np.array(BASES)[path["basis"]]}


def _filtered(rows: Columns, steps: Sequence[StepRecord], where: Filter) -> Columns:
    keep = np.ones(len(rows["tile"]), bool)
    if where.kernel is not None:
        kernels = dict.fromkeys(step.name for step in steps if step.kind not in ("move", "launch"))
        if where.kernel not in kernels:
            raise Error(f"no step runs `{where.kernel}`", help=suggest(where.kernel, kernels, "kernels"))
        keep &= np.array([step.name == where.kernel for step in steps])[rows["step"]] & (rows["kind"] == COMPUTE)
    if where.value is not None:
        keep &= _working_for(where.value, steps)[rows["step"]]
    if where.step is not None:
        if not 0 <= where.step < len(steps):
            raise Error(f"there is no step {where.step}", help=f"the profile has {len(steps)}, numbered from 0")
        keep &= rows["step"] == where.step
    if where.kind is not None:
        if where.kind not in KINDS:
            raise Error(f"`{where.kind}` is not a kind of span", help=suggest(where.kind, KINDS, "kinds"))
        keep &= rows["kind"] == KINDS.index(where.kind)
    if where.tile is not None:
        keep &= (rows["tile"] >= where.tile.start) & (rows["tile"] < where.tile.stop)
    if where.cycles is not None:
        keep &= (rows["end"] > where.cycles.start) & (rows["start"] < where.cycles.stop)
    return rows if keep.all() else {name: column[keep] for name, column in rows.items()}


def _working_for(value: str, steps: Sequence[StepRecord]) -> Array:
    """By step. A name stands for the unnamed values of its statement too, and a path may be left out."""
    known = dict.fromkeys(name for step in steps for name in step.values)
    matches = {name for name in known if f".{value}." in f".{name}."}
    if not matches:
        raise Error(f"no step works for `{value}`", help=suggest(value, known, "values"))
    return np.array([not matches.isdisjoint(step.values) for step in steps])


def _step_texts(steps: Sequence[StepRecord]) -> dict[str, Array]:
    texts = {"kernel": [step.name for step in steps], "value": [" ".join(step.values) for step in steps]}
    return {key: np.array(column, str) for key, column in texts.items()}


def _named(columns: Columns, steps: Sequence[StepRecord]) -> Table:
    """With words for the kinds, and each step's kernel and values beside its number."""
    table: Table = {}
    for key, column in columns.items():
        table[key] = np.array(KINDS)[column] if key == "kind" else column
        if key == "step":
            table |= {name: texts[column] for name, texts in _step_texts(steps).items()}
    return table


def _grouped(rows: Columns, steps: Sequence[StepRecord], by: Sequence[str]) -> Table:
    texts, valid = _step_texts(steps), [key for key in KEYS if key in rows or key in ("kernel", "value")]
    if unknown := [key for key in by if key not in valid]:
        raise Error(f"cannot group by `{unknown[0]}`", help=f"keys: {listing(valid)}")
    codes = [np.unique(texts[k], return_inverse=True)[1][rows["step"]] if k in texts else rows[k] for k in by]
    examples, group = distinct_rows(np.column_stack([np.zeros_like(rows["step"]), *codes]))
    table: Table = {}
    for key in by:
        table |= (
            {key: texts[key][rows["step"][examples]]} if key in texts else _named({key: rows[key][examples]}, steps)
        )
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
    return _named({"step": numbers}, steps) | dict(zip(Arrivals._fields, columns, strict=True))


class Arrivals(NamedTuple):
    first_arrival: int
    last_arrival: int
    spread: int
    last_tile: int
    after_last: int
    span: int
    mean_wait: int
    most_bytes: int


def first_pass(spans: Columns) -> Arrivals | None:
    """From the spans of one move."""
    kind, tile, rows = spans["kind"], spans["tile"], spans["count"] == 1
    rows &= spans["pass"] == spans["pass"].min(where=rows, initial=_NEVER)
    takes_part = np.zeros(tile.max() + 1, bool)
    takes_part[tile[rows & ((kind == TRANSFER) | (kind == SEND))]] = True
    if not len(tiles := np.flatnonzero(takes_part)):
        return None
    rows &= takes_part[tile]
    arrival = np.full(len(takes_part), _NEVER)
    np.minimum.at(arrival, tile[rows], spans["start"][rows])
    last_tile = int(tiles[arrival[tiles].argmax()])
    first, last, end = int(arrival.min()), int(arrival[last_tile]), int(spans["end"][rows].max())
    waited = int(np.where(kind == WAIT, spans["cycles"], spans["stalled"] * (kind != SEND))[rows].sum())
    most_bytes = int(spans["size"][rows & (kind == TRANSFER)].max(initial=0))
    return Arrivals(first, last, last - first, last_tile, end - last, end - first, waited // len(tiles), most_bytes)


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
