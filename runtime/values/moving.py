"""The loops that move bytes: between a shard and a plain array, from tile to tile, and within a tile.

Only `locate` and `deliver` check an address.
"""

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.instructions import LANES, move, prefetch, widen
from tilewright.base.jit import jit
from tilewright.runtime.relays import COUNT, FIRST, SENDER, STRIDE

CACHE_LINE = 64
SHARD_AHEAD = 2048  # bytes of the next shard that are fetched early: it lies on another tile, far from this one
SENDS_AHEAD = 8  # whose ends are fetched early: sends come in an order that no cache foresees
# Some rows of all shards are cut at a time, so that an array is gone through nearly in its own order.
ROWS_AT_ONCE, STRIDED_ROWS_AT_ONCE, BYTES_AT_ONCE = 8, 32, 512


@jit
def locate(bounds: Ints, tiles: Ints, addresses: Ints, low: Ints, high: Ints, starts: Ints) -> int:
    """Gives the first access that leaves its tile, or -1. `bounds` has each tile's base, lowest address and limit."""
    for row in range(len(tiles)):
        tile, address = tiles[row], addresses[row]
        if address + low[row] < bounds[tile, 1] or address + high[row] > bounds[tile, 2]:
            return row
        starts[row] = bounds[tile, 0] + address
    return -1


@jit
def load(memory: Array, starts: Ints, matrices: int, rows: int, length: int, width: int, kind: int, out: Array) -> None:
    """Rows of `length` bytes, from panels that are `width` bytes wide. With a `kind`, they are widened on the way."""
    for shard in range(len(starts)):
        source, following = starts[shard], starts[min(shard + 1, len(starts) - 1)]
        for ahead in range(0, min(matrices * rows * length, SHARD_AHEAD), CACHE_LINE):
            prefetch(memory, following + ahead)
        for matrix in range(shard * matrices, (shard + 1) * matrices):
            for first in range(0, length, width):
                size = min(width, length - first)
                for row in range(matrix * rows, (matrix + 1) * rows):
                    if kind and size == 2 * LANES:  # a constant leaves one instruction of the loop
                        prefetch(memory, source + SHARD_AHEAD)
                        widen(out, 2 * (row * length + first), memory, source, LANES, kind)
                    elif kind:
                        widen(out, 2 * (row * length + first), memory, source, size >> 1, kind)
                    else:
                        move(out, row * length + first, memory, source, size)
                    source += width


@jit
def store(memory: Array, starts: Ints, matrices: int, rows: int, length: int, width: int, shards: Array) -> None:
    """`starts` has a row for each shard, with the place of each of its replicas."""
    for shard in range(len(starts)):
        for replica in range(starts.shape[1]):
            target = starts[shard, replica]
            for matrix in range(shard * matrices, (shard + 1) * matrices):
                for first in range(0, length, width):
                    size = min(width, length - first)
                    for row in range(matrix * rows, (matrix + 1) * rows):
                        move(memory, target, shards, row * length + first, size)
                        target += width


@jit
def cut(
    memory: Array, starts: Ints, shape: Ints, array: Array, origin: int, corners: Ints, lines: Ints, inwards: bool
) -> None:
    """Moves shards between their `starts` and the blocks of an array that they are. Outwards, one replica serves.

    Row i of a shard begins at `origin + corners[shard] + lines[i]`, and its elements lie `step` bytes apart there.
    """
    rows, length, width, element, step = shape
    panels, is_dense = -(-length // width), step == element
    at_once = max(ROWS_AT_ONCE if is_dense else STRIDED_ROWS_AT_ONCE, BYTES_AT_ONCE // width)
    is_cloned = inwards and length == panels * width  # with no padding, a replica is one copy of the first
    replicas = starts.shape[1] if inwards and not is_cloned else 1
    for matrix in range(len(lines) // rows):
        for top in range(0, rows, at_once):
            for shard in range(len(starts)):
                for panel in range(panels):
                    size = min(width, length - panel * width)
                    corner = origin + corners[shard] + panel * (width if is_dense else width // element * step)
                    if inwards and is_dense:
                        for row in range(
                            matrix * rows + top + at_once, min(matrix * rows + top + 2 * at_once, len(lines))
                        ):
                            prefetch(array, corner + lines[row])
                    for replica in range(replicas):
                        start = starts[shard, replica] + (matrix * panels + panel) * rows * width
                        for row in range(top, min(top + at_once, rows)):
                            inside, outside, done = start + row * width, corner + lines[matrix * rows + row], 0
                            run = size if is_dense else element
                            while done < size:
                                if inwards:
                                    move(memory, inside + done, array, outside, run)
                                else:
                                    move(array, outside, memory, inside + done, run)
                                outside, done = outside + step, done + run
    for shard in range(len(starts) if is_cloned else 0):
        for replica in range(1, starts.shape[1]):
            move(memory, starts[shard, replica], memory, starts[shard, 0], len(lines) * length)


@jit
def deliver(memory: Array, bounds: Ints, sources: Ints, receivers: Ints, targets: Ints, sends: Ints) -> int:
    """Gives the first of the `sends` that leaves a tile's memory, or -1. Their columns are those of a `Run`."""
    starts, room = np.empty_like(targets), np.empty((len(targets), 2), np.int64)
    for group in range(len(targets)):
        lowest, limit = -1 << 62, 1 << 62  # of the offsets that stay inside the whole audience
        for replica in range(targets.shape[1]):
            tile, address = receivers[group, replica], targets[group, replica]
            starts[group, replica] = bounds[tile, 0] + address
            lowest, limit = max(lowest, bounds[tile, 1] - address), min(limit, bounds[tile, 2] - address)
        room[group, 0], room[group, 1] = lowest, limit
    for row in range(len(sends)):
        later = min(row + SENDS_AHEAD, len(sends) - 1)
        prefetch(memory, bounds[sends[later, 2], 0] + sources[sends[later, 0]] + sends[later, 1])
        prefetch(memory, starts[sends[later, 3], 0] + sends[later, 4])
        at, tile, group, to = sources[sends[row, 0]] + sends[row, 1], sends[row, 2], sends[row, 3], sends[row, 4]
        length, messages = sends[row, 5], sends[row, 6]
        from_stride, to_stride = (sends[row, 7], sends[row, 8]) if messages > 1 else (0, 0)
        last_at, last_to = at + from_stride * (messages - 1), to + to_stride * (messages - 1)
        if (
            length < 0
            or min(at, last_at) < bounds[tile, 1]
            or max(at, last_at) + length > bounds[tile, 2]
            or min(to, last_to) < room[group, 0]
            or max(to, last_to) + length > room[group, 1]
        ):
            return row
        at += bounds[tile, 0]
        for replica in range(targets.shape[1]):
            start = starts[group, replica] + to
            for message in range(messages):
                move(memory, start + message * to_stride, memory, at + message * from_stride, length)
    return -1


@jit
def relay(memory: Array, sources: Ints, targets: Ints, members: Ints, flows: Ints, size: int) -> None:
    """Each flow is one message. The starts are by place on the grid."""
    for flow in range(len(flows)):
        source = sources[flows[flow, SENDER]]
        for receiver in range(flows[flow, COUNT]):
            move(memory, targets[members[flows[flow, FIRST] + receiver * flows[flow, STRIDE]]], memory, source, size)


# Unsigned indices spare Numba the test for negative ones.
_at = np.uint64


@jit
def copy(memory: Array, shift: int, *table: Ints) -> None:
    """`memory` is seen as elements of `2 ** shift` bytes."""
    group, sources, targets, runs, length, read_at, read_step, read_stride, write_at, write_step, write_stride = table
    for row in range(len(group)):
        count, reading, writing = length[row], read_step[row] >> shift, write_step[row] >> shift
        for replica in range(targets.shape[1]):
            source, target = sources[group[row], replica] + read_at[row], targets[group[row], replica] + write_at[row]
            for _ in range(runs[row]):
                if reading == writing == 1:
                    move(memory, target, memory, source, count << shift)
                else:
                    for index in range(count):
                        memory[_at((target >> shift) + index * writing)] = memory[
                            _at((source >> shift) + index * reading)
                        ]
                source, target = source + read_stride[row], target + write_stride[row]
