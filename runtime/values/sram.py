"""The tiles' memories, as real bytes. No access can leave the tile that it names."""

from functools import lru_cache

import numpy as np

from tilewright.base import block_floats
from tilewright.base.arrays import Array, Ints, starts_of
from tilewright.base.errors import Error, InvalidProgram
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import Copy, Passes, TileProgram, Transfers, high_water
from tilewright.ops.blocks import Block, Geometry
from tilewright.runtime.values import moving
from tilewright.runtime.values.rounding import bits_type, decode, encode

POISON = 0xFF  # NaN in every float that has an infinity
MAX_BYTES = 16 << 30
MESSAGES_WORTH_THREADS = 20_000


class Sram:
    """Only the addresses that the program's tensors use are backed. A start is a place in `bytes`, from `locate`."""

    def __init__(self, program: TileProgram) -> None:
        self._lowest = high_water(program.machine, [b for b in program.buffers.values() if b.role == "code"])
        self._limit = program.tile_bytes
        sizes = self._limit - self._lowest
        if sizes.sum() > MAX_BYTES:
            raise Error(
                f"this run needs {sizes.sum():,} bytes of simulated SRAM, above the limit of {MAX_BYTES >> 30} GiB",
                help="--timing-only needs none",
            )
        self._base = starts_of(sizes) - self._lowest
        self._bounds = np.column_stack([self._base, self._lowest, self._limit])
        self.bytes = np.empty(sizes.sum(), np.uint8)
        in_parallel(lambda part: part.fill(POISON), np.array_split(self.bytes, thread_count()))

    def locate(self, tiles: Ints, addresses: Ints, low: Ints | int, high: Ints | int) -> Ints:
        """Where addresses lie in `bytes`, for an access from `low` up to `high` past them."""
        outside = (addresses + low < self._lowest[tiles]) | (addresses + high > self._limit[tiles])
        if outside.any():
            raise InvalidProgram(f"tile {tiles[outside][0]} reaches outside its SRAM, at {addresses[outside][0]:#x}")
        return np.asarray(self._base[tiles] + addresses)

    def load(self, block: Block, starts: Ints) -> Array:
        """The bits of the shard at each start."""
        if block.dtype.format.block:
            geometry = _in_bytes(block)
            rows = np.empty((len(starts), geometry.rows, geometry.columns), np.uint8)
            moving.load(self.bytes, starts, *geometry, rows.reshape(-1))
            values = block_floats.unpacked(block.dtype.format, rows, block.geometry.columns)
            return encode(block.dtype.plain, values).reshape(len(starts), *block.shape)
        bits = np.empty((len(starts), *block.shape), bits_type(block.dtype))
        if bits.size:
            moving.load(self.bytes, starts, *_in_bytes(block), bits.reshape(-1).view(np.uint8))
        return bits

    def store(self, block: Block, starts: Ints, bits: Array) -> None:
        """A shard goes to one start, or to a row of them."""
        if bits.size and block.dtype.format.block:
            rows = decode(block.dtype, bits).reshape(len(bits), -1, block.geometry.columns)
            bits = block_floats.packed(block.dtype.format, rows)
        if bits.size:
            shards = np.ascontiguousarray(bits).reshape(-1).view(np.uint8)
            moving.store(self.bytes, starts.reshape(len(bits), -1), *_in_bytes(block), shards)

    def deliver(self, part: Transfers, passes: Passes) -> None:
        sends, receivers, targets = part.sends, part.receivers, part.target.at(passes)
        sources = part.source.at(passes)[part.messages.shard] + part.messages.source_offset
        lowest, limit = self._lowest[receivers] - targets, self._limit[receivers] - targets
        ends = (np.column_stack([lowest.max(axis=1), limit.min(axis=1)]), self._base[receivers] + targets)

        def send(rows: slice) -> None:
            table = (np.ascontiguousarray(column[rows]) for column in (sources, *sends))
            if (stray := moving.deliver(self.bytes, self._bounds, *ends, *table)) >= 0:
                row = rows.start + stray
                sender, audience, offset, size, count, source_stride, target_stride = (c[row] for c in sends)
                for message in (0, count - 1):  # to name the tile
                    self.locate(sender, sources[row] + message * source_stride, 0, size)
                    self.locate(receivers[audience], targets[audience] + offset + message * target_stride, 0, size)
                raise InvalidProgram(f"tile {sender} sends {size} bytes")

        pieces = thread_count() if sends.count.sum() * receivers.shape[1] > MESSAGES_WORTH_THREADS else 1
        each = len(sources) // pieces + 1
        in_parallel(send, [slice(first, first + each) for first in range(0, len(sources), each)])

    def copy(self, step: Copy, sources: Ints, targets: Ints) -> None:
        """Both are shaped like the step's tiles."""
        columns = (step.group, sources, targets, step.count, step.length, *step.reads, *step.writes)
        shift = step.dtype.size.bit_length() - 1
        moving.copy(self.bytes.view(bits_type(step.dtype)), shift, *map(np.ascontiguousarray, columns))


@lru_cache(maxsize=1 << 12)
def _in_bytes(block: Block) -> Geometry:
    """With rows that are as long as they can be: what lies end to end is one row."""
    shard, size = block.geometry, block.dtype.size
    matrices, rows, columns, width = shard
    if block.dtype.format.block:
        return Geometry(1, matrices * rows, block.dtype.row_bytes(columns), block.bytes // (matrices * rows))
    if rows == 1 or shard.panels == 1:
        matrices, rows, width = 1, matrices * rows, shard.panels * width
        if columns == width:
            rows, columns, width = 1, rows * columns, rows * width
    return Geometry(matrices, rows, columns * size, width * size)
