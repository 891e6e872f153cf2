"""How compiled engines merge spans: in a tally, with a row for each tile, of one kind of span of one step."""

from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.jit import brief, inlined
from tilewright.runtime.timing.spans import Recorder

PASS, START, END, SPANS, CYCLES, LONGEST, STALLED, SIZE = range(8)  # the columns of a tally


class Counting(NamedTuple):
    """The spans of the execution `number` count `weight` times, and the last of those lies `shift` later.

    With no weight, nothing is recorded.
    """

    number: int
    weight: int
    shift: int


def blank_tally(rows: int) -> Ints:
    """Pages that are never written take no memory."""
    return np.zeros((rows, SIZE + 1), np.int64)


@inlined
def tally(table: Ints, row: int, counting: Counting, start: int, end: int, size: int, stalled: int) -> None:
    if end > start and counting.weight:
        if table[row, SPANS] == 0:
            table[row, PASS], table[row, START] = counting.number, start
        table[row, END], table[row, SIZE] = end + counting.shift, size
        table[row, SPANS] += counting.weight
        table[row, CYCLES] += (end - start) * counting.weight
        table[row, STALLED] += stalled * counting.weight
        table[row, LONGEST] = max(table[row, LONGEST], end - start)


def record(recorder: Recorder, step: int, kind: int, tiles: Ints, table: Ints) -> None:
    """Hands the rows that have spans to the recorder, in the order of their tiles."""
    if len(rows := np.flatnonzero(table[:, SPANS])):
        rows = rows[np.argsort(tiles[rows], kind="stable")]
        columns = [_shortest(*each) for each in zip(*_columns(table, rows), strict=True)]
        recorder.add_rows(step, columns[PASS], tiles[rows], kind, *columns[START:])


@brief
def _columns(table: Ints, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """With the least and the most of each."""
    columns = np.empty((table.shape[1], len(rows)), np.int64)
    least, most = table[rows[0]].copy(), table[rows[0]].copy()
    for place in range(len(rows)):
        for column in range(table.shape[1]):
            value = columns[column, place] = table[rows[place], column]
            least[column], most[column] = min(least[column], value), max(most[column], value)
    return columns, least, most


def _shortest(column: Ints, least: int, most: int) -> Ints | int:
    return int(least) if least == most else column.astype(np.min_scalar_type(most))
