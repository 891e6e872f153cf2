"""The same messages, as the table that the host moves quickest.

A tile sends in rotation, to keep the fabric busy, and that order would have the host miss its cache at every
message. No two messages of an exchange write the same byte, so their order changes no value.
"""

from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, stable_order
from tilewright.base.jit import jit
from tilewright.base.sharing import once_per_table
from tilewright.base.threads import in_parallel
from tilewright.low.messages import Messages

ROWS_AT_ONCE = 1 << 16


class Run(NamedTuple):
    """A row of that table: where it reads, and then the columns of `Sends`."""

    shard: int
    source_offset: int
    sender: int
    audience: int
    offset: int
    size: int
    messages: int
    source_stride: int
    target_stride: int


@once_per_table
def by_sender(messages: Messages) -> Ints:
    """Rows that continue each other at even strides also become one."""
    columns = (messages.shard, messages.source_offset, *messages.sends)
    table = [np.require(column, np.int64, ("C", "W")) for column in columns]
    firsts = range(0, max(rows := len(messages.shard), 1), ROWS_AT_ONCE)
    runs = np.concatenate(in_parallel(lambda first: _runs(first, min(first + ROWS_AT_ONCE, rows), *table), firsts))
    return runs.take(stable_order(runs[:, Run._fields.index("sender")]), axis=0)


@jit
def _runs(first: int, end: int, *table: Ints) -> Ints:
    shard, source, sender, audience, offset, size, count, source_stride, target_stride = table
    runs, found = np.empty((end - first, len(table)), np.int64), 0
    while first < end:
        row, kind = first + 1, (shard[first], sender[first], audience[first], size[first], 1)
        repeats, strides = count[first], (source_stride[first], target_stride[first])
        while row < end and count[first] == 1:
            steps = (source[row] - source[row - 1], offset[row] - offset[row - 1])
            if (shard[row], sender[row], audience[row], size[row], count[row]) != kind:
                break
            if repeats > 1 and steps != strides:
                break
            row, repeats, strides = row + 1, repeats + 1, steps
        run = (kind[0], source[first], kind[1], kind[2], offset[first], kind[3], repeats, strides[0], strides[1])
        for column in range(len(run)):
            runs[found, column] = run[column]
        found, first = found + 1, row
    return runs[:found].copy()
