"""The tiles' memories, as real bytes. No access can leave the tile that it names."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.base import block_floats
from tilewright.base.arrays import Array, Ints, starts_of
from tilewright.base.errors import Error, InvalidProgram
from tilewright.base.narrowing import widening
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import NO_LOOP, Copy, Passes, RelayExchange, TileProgram, Transfers, high_water
from tilewright.low.verifier import Access, accesses
from tilewright.ops.blocks import Block, Geometry
from tilewright.runtime.values import moving
from tilewright.runtime.values.rounding import bits_type, decode
from tilewright.runtime.values.sorted_sends import Run, by_sender

POISON = 0xFF  # NaN in every float that has an infinity
MAX_BYTES = 16 << 30
MESSAGES_WORTH_THREADS = 20_000
BYTES_WORTH_ALIGNING = 1 << 16

Mover = Callable[[Passes], None]


class Sram:
    """Only the addresses that the program's tensors use are backed. A start is a place in `bytes`, from `locate`."""

    def __init__(self, program: TileProgram) -> None:
        lowest = high_water(program.machine, [b for b in program.buffers.values() if b.role == "code"])
        limit = program.tile_bytes
        sizes = limit - lowest
        if sizes.sum() > MAX_BYTES:
            raise Error(
                f"this run needs {sizes.sum():,} bytes of simulated SRAM, above the limit of {MAX_BYTES >> 30} GiB",
                help="--timing-only needs none",
            )
        self._bounds = np.column_stack([starts_of(sizes) - lowest, lowest, limit])
        self.bytes = np.empty(sizes.sum(), np.uint8)
        in_parallel(lambda part: part.fill(POISON), np.array_split(self.bytes, thread_count()))

    def locate(self, tiles: Ints, addresses: Ints, low: Ints | int, high: Ints | int) -> Ints:
        """Where addresses lie in `bytes`, for an access from `low` up to `high` past them."""
        return self._locator(tiles, low, high)(np.asarray(addresses))

    def places(self, access: Access) -> Callable[[Passes], Ints]:
        """Gives the starts in any pass. Those that no loop moves are looked up once."""
        address, locate = access.address, self._locator(access.tiles, access.low, access.high)
        if address.strides:
            return lambda passes: locate(address.at(passes))
        starts = locate(address.at(NO_LOOP))
        return lambda passes: starts

    def _locator(self, tiles: Ints, low: Ints | int, high: Ints | int) -> Callable[[Ints], Ints]:
        bounds, shape, table = self._bounds, np.shape(tiles), np.empty((3, *np.shape(tiles)), np.int64)
        table[0], table[1], table[2] = tiles, low, high
        tiles, low, high = table.reshape(3, -1)

        def locate(addresses: Ints) -> Ints:
            starts, flat = np.empty(len(tiles), np.int64), addresses.reshape(len(tiles))
            if (row := moving.locate(bounds, tiles, np.ascontiguousarray(flat), low, high, starts)) >= 0:
                raise InvalidProgram(f"tile {tiles[row]} reaches outside its SRAM, at {flat[row]:#x}")
            return starts.reshape(shape)

        return locate

    def values(self, block: Block, starts: Ints) -> Array:
        """The real values of the shard at each start."""
        (geometry, size, kind), dtype, count = _in_bytes(block), block.dtype, len(starts)
        raw = _empty(count * size * (2 if kind else 1))
        moving.load(self.bytes, starts, *geometry, kind, raw)
        if dtype.format.block:
            rows = raw.reshape(count, geometry.rows, geometry.columns)
            return block_floats.unpacked(dtype.format, rows, block.geometry.columns).reshape(count, *block.shape)
        if kind:
            return np.ndarray((count, *block.shape), np.float32, raw)
        return decode(dtype, np.ndarray((count, *block.shape), bits_type(dtype), raw))

    def store(self, block: Block, starts: Ints, bits: Array) -> None:
        """A shard goes to one start, or to a row of them."""
        if bits.size and block.dtype.format.block:
            rows = decode(block.dtype, bits).reshape(len(bits), -1, block.geometry.columns)
            bits = block_floats.packed(block.dtype.format, rows)
        if bits.size:
            shards = bits.ravel().view(np.uint8)
            moving.store(self.bytes, starts.reshape(len(bits), -1), *_in_bytes(block).geometry, shards)

    def deliverer(self, part: Transfers) -> Mover:
        runs, receivers = by_sender(part.messages), np.ascontiguousarray(part.receivers)
        is_large = part.sends.count.sum() * receivers.shape[1] > MESSAGES_WORTH_THREADS
        pieces = np.array_split(runs, thread_count()) if is_large else [runs]

        def deliver(passes: Passes) -> None:
            sources = np.ascontiguousarray(part.source.at(passes))
            targets = np.ascontiguousarray(part.target.at(passes))

            def send(piece: Ints) -> None:
                if (stray := moving.deliver(self.bytes, self._bounds, sources, receivers, targets, piece)) >= 0:
                    run = Run(*piece[stray])
                    self._refuse(run, sources[run.shard], receivers[run.audience], targets[run.audience])

            in_parallel(send, pieces)

        return deliver

    def _refuse(self, run: Run, source: Ints, receivers: Ints, targets: Ints) -> None:
        for message in (0, run.messages - 1):  # to name the tile
            self.locate(np.array(run.sender), source + run.source_offset + message * run.source_stride, 0, run.size)
            self.locate(receivers, targets + run.offset + message * run.target_stride, 0, run.size)
        raise InvalidProgram(f"tile {run.sender} sends {run.size} bytes")

    def relayer(self, step: RelayExchange) -> Mover:
        places = list(map(self.places, accesses(step)))

        def relay(passes: Passes) -> None:
            for leg, sources, targets in zip(step.legs, places[::2], places[1::2], strict=True):
                for senders, receivers in leg.pattern.groups(passes.get(step.loop, 0)):
                    moving.relay(self.bytes, sources(passes), targets(passes), senders, receivers, leg.size)

        return relay

    def copier(self, step: Copy) -> Mover:
        (sources, targets), memory = map(self.places, accesses(step)), self.bytes.view(bits_type(step.dtype))
        group, *rest = map(np.ascontiguousarray, (step.group, step.count, step.length, *step.reads, *step.writes))
        shift = step.dtype.size.bit_length() - 1
        return lambda passes: moving.copy(memory, shift, group, sources(passes), targets(passes), *rest)


def _empty(size: int) -> Array:
    """A vector that straddles two lines of the cache takes twice as long to write."""
    if size < BYTES_WORTH_ALIGNING:
        return np.empty(size, np.uint8)
    roomy = np.empty(size + moving.CACHE_LINE, np.uint8)
    return roomy[-roomy.__array_interface__["data"][0] % moving.CACHE_LINE :][:size]


class _Stored(NamedTuple):
    """A shard in bytes. Its `size` leaves out the padding, and `kind` is that of `instructions.widen`."""

    geometry: Geometry
    size: int
    kind: int


@lru_cache(maxsize=1 << 12)
def _in_bytes(block: Block) -> _Stored:
    """With rows that are as long as they can be: what lies end to end is one row."""
    shard, size = block.geometry, block.dtype.size
    matrices, rows, columns, width = map(int, shard)
    if block.dtype.format.block:
        rows, length = matrices * rows, block.dtype.row_bytes(columns)
        return _Stored(Geometry(1, rows, length, block.bytes // rows), rows * length, 0)
    if rows == 1 or shard.panels == 1:
        matrices, rows, width = 1, matrices * rows, shard.panels * width
        if columns == width:
            rows, columns, width = 1, rows * columns, rows * width
    geometry = Geometry(matrices, rows, columns * size, max(width, 1) * size)
    return _Stored(geometry, block.elements * size, widening(block.dtype.format))
