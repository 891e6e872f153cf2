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
    alone = sends.count != 1
    for _, stride in source.strides:
        alone[1:] |= stride[1:] != stride[:-1]
    columns = (source.start, sends.sender, sends.audience, sends.offset, sends.size)
    bounds = _runs(alone, *map(np.ascontiguousarray, columns))
    sender = sends.sender[bounds[:-1]]
    order = np.argsort(sender.astype(np.min_scalar_type(sender.max())), kind="stable")  # by radix, if it is narrow
    first, rows = bounds[order], np.diff(bounds)[order]
    joined, is_run = Sends(*(column[first] for column in sends)), rows > 1
    start = first[is_run]
    joined.count[is_run] = rows[is_run]
    joined.source_stride[is_run] = source.start[start + 1] - source.start[start]
    joined.target_stride[is_run] = sends.offset[start + 1] - sends.offset[start]
    return replace(part, sends=joined, source=source.take(first))


@jit
def _runs(alone: Array, source: Ints, sender: Ints, audience: Ints, offset: Ints, size: Ints) -> Ints:
    """The first row of each run, and then the number of rows."""
    bounds, count, first = np.empty(len(source) + 1, np.int64), 1, 0
    bounds[0] = 0
    for row in range(1, len(source)):
        if (
            alone[row]
            | alone[first]
            | (sender[row] != sender[first])
            | (audience[row] != audience[first])
            | (size[row] != size[first])
            | (source[row] - source[row - 1] != source[first + 1] - source[first])
            | (offset[row] - offset[row - 1] != offset[first + 1] - offset[first])
        ):
            bounds[count], count, first = row, count + 1, row
    bounds[count] = len(source)
    return bounds[: count + 1]
