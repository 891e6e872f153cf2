"""The loops that move bytes: between a shard and a plain array, from tile to tile, and within a tile.

They check no address but a send's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit

INLINED_SIZES = (4, 16, 32, 64)  # most moves are a word or one row of a panel, and a call would cost more than they do
SENDS_AHEAD = 8  # whose ends are fetched early: sends come in an order that no cache foresees


_instruction: Callable[[Callable[..., Any]], Callable[..., None]] = intrinsic


def _byte(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@_instruction
def _move(typing: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """`target[to : to + size] = source[at : at + size]`, for arrays of bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = [_byte(context, builder, signature.args[end], *args[end : end + 2]) for end in (0, 2)]
        done = builder.append_basic_block()
        switch = builder.switch(args[4], builder.append_basic_block())
        for known in (None, *INLINED_SIZES):
            builder.position_at_end(builder.append_basic_block() if known else switch.default)
            if known:
                switch.add_case(known, builder.block)
            cgutils.raw_memmove(builder, *ends, args[4].type(known) if known else args[4], 1)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@_instruction
def _prefetch(typing: Any, array: Any, at: Any) -> Any:
    """A hint, which is harmless at any address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte, flag = _byte(context, builder, signature.args[0], *args), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte.type, flag, flag, flag])
        for_reading, into_every_cache, as_data = flag(0), flag(3), flag(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [byte, for_reading, into_every_cache, as_data])

    return types.void(array, types.int64), emit


@jit
def load(memory: Array, starts: Ints, matrices: int, rows: int, length: int, width: int, out: Array) -> None:
    """Rows of `length` bytes, from panels that are `width` bytes wide."""
    for shard in range(len(starts)):
        source = starts[shard]
        for matrix in range(shard * matrices, (shard + 1) * matrices):
            for first in range(0, length, width):
                size = min(width, length - first)
                for row in range(matrix * rows, (matrix + 1) * rows):
                    _move(out, row * length + first, memory, source, size)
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
                        _move(memory, target, shards, row * length + first, size)
                        target += width


@jit
def deliver(memory: Array, bounds: Ints, room: Ints, targets: Ints, *sends: Ints) -> int:
    """Gives the first send that leaves a tile's memory, or -1.

    `bounds` has each tile's base, lowest address and limit; `room` the offsets that stay inside a whole audience.
    """
    source, sender, audience, offset, size, count, source_stride, target_stride = sends
    for row in range(len(source)):
        ahead = min(row + SENDS_AHEAD, len(source) - 1)
        _prefetch(memory, bounds[sender[ahead], 0] + source[ahead])
        _prefetch(memory, targets[audience[ahead], 0] + offset[ahead])
        tile, group, length, messages = sender[row], audience[row], size[row], count[row]
        from_stride, to_stride = (source_stride[row], target_stride[row]) if messages > 1 else (0, 0)
        at, to = source[row], offset[row]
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
            start = targets[group, replica] + to
            for message in range(messages):
                _move(memory, start + message * to_stride, memory, at + message * from_stride, length)
    return -1


# Unsigned indices spare Numba the test for negative ones.
_at = np.uint64


@jit
def copy(memory: Array, shift: int, *table: Ints) -> None:
    """`memory` is seen as elements of `2 ** shift` bytes."""
    group, sources, targets, runs, length, read_at, read_step, read_stride, write_at, write_step, write_stride = table
    for row in range(len(group)):
        for replica in range(targets.shape[1]):
            for run in range(runs[row]):
                source = sources[group[row], replica] + read_at[row] + run * read_stride[row]
                target = targets[group[row], replica] + write_at[row] + run * write_stride[row]
                for index in range(length[row]):
                    element = memory[_at((source + index * read_step[row]) >> shift)]
                    memory[_at((target + index * write_step[row]) >> shift)] = element
