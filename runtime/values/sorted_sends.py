"""The same messages, in the order that the host moves quickest.

A tile sends in rotation, to keep the fabric busy, and that order would have the host miss its cache at every
message. No two messages of an exchange write the same byte, so their order changes no value.
"""

from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Ints, stable_order
from tilewright.base.jit import jit
from tilewright.base.sharing import once_per_table
from tilewright.base.threads import in_parallel
from tilewright.low.messages import Messages, Sends

ROWS_AT_ONCE = 1 << 16


@once_per_table
def by_sender(messages: Messages) -> Messages:
    """Rows that continue each other at even strides also become one."""
    rows, table = len(messages.shard), [np.ascontiguousarray(c) for c in (messages.source_offset, *messages.sends)]
    firsts = range(0, rows, ROWS_AT_ONCE)
    runs = np.concatenate(in_parallel(lambda first: _runs(first, min(first + ROWS_AT_ONCE, rows), *table), firsts))
    first, source, *columns = np.ascontiguousarray(runs.take(stable_order(runs[:, 2]), axis=0).T)
    return replace(messages, sends=Sends(*columns), shard=messages.shard[first], source_offset=source)


@jit
def _runs(first: int, end: int, *table: Ints) -> Ints:
    """Each run from `first` up to `end` gives a row: its first row, its source, and the columns of `Sends`."""
    source, sender, audience, offset, size, count, source_stride, target_stride = table
    runs, found = np.empty((end - first, 9), np.int64), 0
    while first < end:
        row, kind = first + 1, (sender[first], audience[first], size[first], 1)
        repeats, strides = count[first], (source_stride[first], target_stride[first])
        while row < end and count[first] == 1:
            steps = (source[row] - source[row - 1], offset[row] - offset[row - 1])
            if (sender[row], audience[row], size[row], count[row]) != kind:
                break
            if repeats > 1 and steps != strides:
                break
            row, repeats, strides = row + 1, repeats + 1, steps
        run = (first, source[first], kind[0], kind[1], offset[first], kind[2], repeats, strides[0], strides[1])
        for column in range(len(run)):
            runs[found, column] = run[column]
        found, first = found + 1, row
    return runs[:found].copy()
