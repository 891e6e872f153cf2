"""The same messages, in the order that the host moves quickest.

A tile sends in rotation, to keep the fabric busy, and that order would have the host miss its cache at every
message. No two messages of an exchange write the same byte, so their order changes no value.
"""

from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit
from tilewright.low.program import Sends, Transfers


def by_sender(part: Transfers) -> Transfers:
    """Rows that continue each other at even strides also become one."""
    sends, source = part.sends, part.source
    apart = np.zeros(len(sends.size), np.bool_)
    for _, stride in source.strides:
        apart[1:] |= stride[1:] != stride[:-1]
    runs = _runs(apart, *map(np.ascontiguousarray, (source.start, *sends)))
    sender = runs[:, 2].copy()
    order = np.argsort(sender.astype(np.min_scalar_type(sender.max())), kind="stable")  # by radix, if it is narrow
    first, start, *columns = np.ascontiguousarray(runs.take(order, axis=0).T)
    strides = tuple((loop, stride[first]) for loop, stride in source.strides)
    return replace(part, sends=Sends(*columns), source=source._replace(start=start, strides=strides))


@jit
def _runs(apart: Array, *table: Ints) -> Ints:
    """A row for each run: its first row, its source, and the columns of `Sends`. A row that is `apart` starts one."""
    source, sender, audience, offset, size, count, source_stride, target_stride = table
    runs, found, first = np.empty((len(source), 9), np.int64), 0, 0
    while first < len(source):
        row = first + 1
        while row < len(source) and not (
            apart[row]
            | (count[row] != 1)
            | (count[first] != 1)
            | (sender[row] != sender[first])
            | (audience[row] != audience[first])
            | (size[row] != size[first])
            | (source[row] - source[row - 1] != source[first + 1] - source[first])
            | (offset[row] - offset[row - 1] != offset[first + 1] - offset[first])
        ):
            row += 1
        repeats = (count[first], source_stride[first], target_stride[first])
        if row > first + 1:
            repeats = (row - first, source[first + 1] - source[first], offset[first + 1] - offset[first])
        run = (first, source[first], sender[first], audience[first], offset[first], size[first], *repeats)
        for column in range(len(run)):
            runs[found, column] = run[column]
        found, first = found + 1, row
    return runs[:found]
