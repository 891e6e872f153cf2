"""The tiles' memories, as real bytes. No access can leave the tile that it names."""

from itertools import pairwise

import numpy as np

from tilewright.base.arrays import Array, Ints, starts_of
from tilewright.base.dtypes import every_value
from tilewright.base.errors import Error, InvalidProgram
from tilewright.base.jit import jit
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import Copy, Program, Sends
from tilewright.ops.blocks import Block
from tilewright.runtime.values.rounding import bits_type

POISON = 0xFF  # NaN in every float that has an infinity
MAX_BYTES = 16 << 30
ROWS_WORTH_THREADS = 20_000


class Sram:
    """Only the addresses that the program uses are backed."""

    def __init__(self, program: Program) -> None:
        self._lowest = program.machine.first_address
        self._limit = program.tile_bytes
        sizes = self._limit - self._lowest
        if sizes.sum() > MAX_BYTES:
            raise Error(
                f"this run needs {sizes.sum():,} bytes of simulated SRAM, above the limit of {MAX_BYTES >> 30} GiB",
                help="--timing-only needs none",
            )
        self._base = starts_of(sizes) - self._lowest
        self.bytes = np.empty(sizes.sum(), np.uint8)
        in_parallel(lambda part: part.fill(POISON), np.array_split(self.bytes, thread_count()))

    def locate(self, tiles: Ints, addresses: Ints, low: Ints | int, high: Ints | int) -> Ints:
        """Where addresses lie in `bytes`, for an access from `low` up to `high` past them."""
        outside = (addresses + low < self._lowest) | (addresses + high > self._limit[tiles])
        if outside.any():
            raise InvalidProgram(f"tile {tiles[outside][0]} reaches outside its SRAM, at {addresses[outside][0]:#x}")
        return np.asarray(self._base[tiles] + addresses)

    def load(self, block: Block, tiles: Ints, addresses: Ints) -> Array:
        """The real values of one shard on each tile."""
        dtype, (matrices, rows, columns, width) = block.dtype, block.geometry
        out = np.empty((len(tiles), *block.shape), dtype.real)
        if out.size:
            starts = self.locate(tiles, addresses, 0, block.bytes) // dtype.size
            memory, flat = self.bytes.view(bits_type(dtype)), out.reshape(-1)
            if dtype.size == 4:
                _load(memory, starts, matrices, rows, columns, width, None, flat.view(np.uint32))
            else:
                _load(memory, starts, matrices, rows, columns, width, every_value(dtype), flat)
        return out

    def store(self, block: Block, tiles: Ints, addresses: Ints, bits: Array) -> None:
        if bits.size:
            starts = self.locate(tiles, addresses, 0, block.bytes) // block.dtype.size
            _store(self.bytes.view(bits.dtype), starts, *block.geometry, np.ascontiguousarray(bits).reshape(-1))

    def deliver(self, sends: Sends, sources: Ints, targets: Ints) -> None:
        """`sources` has an entry for each send, and `targets` a row for each audience."""
        table = [np.ascontiguousarray(column) for column in (sources, targets, *sends[1:])]
        pieces = thread_count() if len(sources) * targets.shape[1] > ROWS_WORTH_THREADS else 1
        bounds = list(pairwise(np.linspace(0, len(sources), pieces + 1, dtype=int)))
        in_parallel(lambda rows: _deliver(self.bytes.view(np.uint32), rows[0], rows[1], *table), bounds)

    def copy(self, step: Copy, sources: Ints, targets: Ints) -> None:
        """Both are shaped like the step's tiles."""
        columns = (step.group, sources, targets, step.count, step.length, *step.reads, *step.writes)
        unit = step.dtype.size
        _copy(self.bytes.view(bits_type(step.dtype)), unit.bit_length() - 1, *map(np.ascontiguousarray, columns))


# Unsigned indices spare Numba the test for negative ones, which would stop it from vectorising.
_at = np.uint64


@jit
def _load(
    memory: Array, starts: Ints, matrices: int, rows: int, columns: int, width: int, table: Array | None, out: Array
) -> None:
    for shard in range(len(starts)):
        source = starts[shard]
        for matrix in range(shard * matrices, (shard + 1) * matrices):
            for first in range(0, columns, width):
                for row in range(matrix * rows, (matrix + 1) * rows):
                    target = row * columns + first
                    for column in range(min(width, columns - first)):
                        bits = memory[_at(source + column)]
                        out[_at(target + column)] = bits if table is None else table[bits]
                    source += width


@jit
def _store(memory: Array, starts: Ints, matrices: int, rows: int, columns: int, width: int, bits: Array) -> None:
    for shard in range(len(starts)):
        target = starts[shard]
        for matrix in range(shard * matrices, (shard + 1) * matrices):
            for first in range(0, columns, width):
                for row in range(matrix * rows, (matrix + 1) * rows):
                    source = row * columns + first
                    for column in range(min(width, columns - first)):
                        memory[_at(target + column)] = bits[_at(source + column)]
                    target += width


@jit
def _deliver(words: Array, first: int, last: int, *table: Ints) -> None:
    sources, targets, audience, offset, size, count, source_stride, target_stride = table
    for row in range(first, last):
        length, from_stride, to_stride = size[row] >> 2, source_stride[row] >> 2, target_stride[row] >> 2
        for replica in range(targets.shape[1]):
            source, target = sources[row] >> 2, (targets[audience[row], replica] + offset[row]) >> 2
            for _ in range(count[row]):
                for index in range(length):
                    words[_at(target + index)] = words[_at(source + index)]
                source += from_stride
                target += to_stride


@jit
def _copy(memory: Array, shift: int, *table: Ints) -> None:
    group, sources, targets, runs, length, read_at, read_step, read_stride, write_at, write_step, write_stride = table
    for row in range(len(group)):
        for replica in range(targets.shape[1]):
            for run in range(runs[row]):
                source = sources[group[row], replica] + read_at[row] + run * read_stride[row]
                target = targets[group[row], replica] + write_at[row] + run * write_stride[row]
                for index in range(length[row]):
                    element = memory[_at((source + index * read_step[row]) >> shift)]
                    memory[_at((target + index * write_step[row]) >> shift)] = element
