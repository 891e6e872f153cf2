"""The same messages, in the order that the host moves quickest.

A tile sends in rotation, to keep the fabric busy, and that order would have the host miss its cache at every
message. No two messages of an exchange write the same byte, so their order changes no value.
"""

from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit
from tilewright.base.threads import in_parallel
from tilewright.low.program import Sends, Transfers

ROWS_AT_ONCE = 1 << 16


def by_sender(part: Transfers) -> Transfers:
    """Rows that continue each other at even strides also become one."""
    sends, source = part.sends, part.source
    apart = np.zeros(len(sends.size), np.bool_)
    for _, stride in source.strides:
        apart[1:] |= stride[1:] != stride[:-1]
    table = [np.ascontiguousarray(column) for column in (source.start, *sends)]
    firsts = range(0, len(apart), ROWS_AT_ONCE)
    runs = np.concatenate(in_parallel(lambda first: _runs(first, apart[: first + ROWS_AT_ONCE], *table), firsts))
    sender = runs[:, 2].copy()
    order = np.argsort(sender.astype(np.min_scalar_type(sender.max())), kind="stable")  # by radix, if it is narrow
    first, start, *columns = np.ascontiguousarray(runs.take(order, axis=0).T)
    strides = tuple((loop, stride[first]) for loop, stride in source.strides)
    return replace(part, sends=Sends(*columns), source=source._replace(start=start, strides=strides))


@jit
def _runs(first: int, apart: Array, *table: Ints) -> Ints:
    """From `first` to the end of `apart`, whose rows cannot continue a run.

    Each run gives a row: its first row, its source, and the columns of `Sends`.
    """
    source, sender, audience, offset, size, count, source_stride, target_stride = table
    runs, found = np.empty((len(apart) - first, 9), np.int64), 0
    while first < len(apart):
        row, kind = first + 1, (sender[first], audience[first], size[first], 1)
        repeats, strides = count[first], (source_stride[first], target_stride[first])
        while row < len(apart) and count[first] == 1:
            steps = (source[row] - source[row - 1], offset[row] - offset[row - 1])
            if apart[row] or (sender[row], audience[row], size[row], count[row]) != kind:
                break
            if repeats > 1 and steps != strides:
                break
            row, repeats, strides = row + 1, repeats + 1, steps
        run = (first, source[first], kind[0], kind[1], offset[first], kind[2], repeats, strides[0], strides[1])
        for column in range(len(run)):
            runs[found, column] = run[column]
        found, first = found + 1, row
    return runs[:found].copy()
