"""The loops of the irregular kernels, compiled. Each fixes its order of additions, and counts its work.

They take a batch: `out` and `rows` are `[tile, row, column]`, and a tile's entries lie between two of its `bounds`.
Each adds its scalar steps, its vector ops and their elements to `work[tile]`.
"""

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit

ADD, MAX, SET = range(3)
STEPS, OPS, ELEMENTS = range(3)


@jit
def _apply(mode: int, target: Array, source: Array, weight: float) -> None:
    for column in range(len(target)):
        if mode == ADD:
            target[column] += weight * source[column]
        elif mode == SET or source[column] > target[column] or source[column] != source[column]:
            target[column] = source[column]


@jit
def in_arrival_order(
    mode: int, band: int, out: Array, rows: Array, bounds: Ints, to: Ints, source: Ints, weights: Array, work: Ints
) -> None:
    """One pass over the entries for each `band` of rows. A row of one element takes a scalar step."""
    columns = out.shape[2]
    for tile in range(len(out)):
        for low in range(0, out.shape[1], band):
            for entry in range(bounds[tile], bounds[tile + 1]):
                if low <= to[entry] < low + band:
                    _apply(mode, out[tile, to[entry]], rows[tile, source[entry]], weights[entry])
                    work[tile, STEPS] += 1 + (columns == 1)
                    work[tile, OPS] += columns > 1
                    work[tile, ELEMENTS] += columns * (columns > 1)


@jit
def counting_sort(keys: Ints, buckets: int, bounds: Ints, work: Ints) -> Ints:
    """The order of each tile's entries by key. Equal keys keep theirs."""
    order, places = np.empty(len(keys), np.int64), np.empty(buckets, np.int64)
    for tile in range(len(work)):
        places[:] = 0
        for entry in range(bounds[tile], bounds[tile + 1]):
            places[keys[entry]] += 1
            work[tile, STEPS] += 1
        free = bounds[tile]
        for bucket in range(buckets):
            places[bucket], free = free, free + places[bucket]
            work[tile, STEPS] += 1
        for entry in range(bounds[tile], bounds[tile + 1]):
            order[places[keys[entry]]] = entry
            places[keys[entry]] += 1
            work[tile, STEPS] += 2
    return order


@jit
def by_groups(
    mode: int,
    run: int,
    keys: Ints,
    out: Array,
    rows: Array,
    bounds: Ints,
    to: Ints,
    source: Ints,
    weights: Array,
    work: Ints,
) -> None:
    """Neighbours of one key are a group, whose vector ops go along its longer side.

    It is added in runs of `run`, and those in pairs. Its total then joins `out`.
    """
    columns = out.shape[2]
    stack = np.empty((64, columns), out.dtype)
    for tile in range(len(out)):
        first = bounds[tile]
        while first < bounds[tile + 1]:
            last = first + 1
            while last < bounds[tile + 1] and keys[last] == keys[first]:
                last += 1
            depth = 0
            for entry in range(first, last):
                if mode != ADD:
                    _apply(mode, out[tile, to[entry]], rows[tile, source[entry]], weights[entry])
                    continue
                runs, within = divmod(entry - first, run)
                if within == 0:
                    while runs and runs % 2 == 0:  # two totals of one size make one
                        depth, runs = depth - 1, runs // 2
                        _apply(ADD, stack[depth - 1], stack[depth], out.dtype.type(1))
                    for column in range(columns):
                        stack[depth, column] = 0
                    depth += 1
                _apply(ADD, stack[depth - 1], rows[tile, source[entry]], weights[entry])
            for level in range(depth - 1, -1, -1):
                _apply(ADD, stack[level - 1] if level else out[tile, to[first]], stack[level], out.dtype.type(1))
            work[tile, OPS] += min(last - first, columns)
            work[tile, ELEMENTS] += (last - first) * columns
            first = last


@jit
def by_masks(
    lanes: int, out: Array, rows: Array, bounds: Ints, to: Ints, source: Ints, weights: Array, work: Ints
) -> None:
    """For each key a mask of the rows, and a masked sum down each column. Row i joins the total of lane i % `lanes`."""
    scanned, columns = rows.shape[1:]
    totals = np.empty((lanes, columns), out.dtype)
    for tile in range(len(out)):
        for key in range(out.shape[1]):
            totals[:] = 0
            for entry in range(bounds[tile], bounds[tile + 1]):
                if to[entry] == key:
                    _apply(ADD, totals[source[entry] % lanes], rows[tile, source[entry]], weights[entry])
            for lane in range(lanes):
                _apply(ADD, out[tile, key], totals[lane], out.dtype.type(1))
            work[tile, OPS] += 1 + columns
            work[tile, ELEMENTS] += (1 + columns) * scanned
