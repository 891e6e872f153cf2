"""The tiles' memories, as real bytes. No access can leave the tile that it names."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tilewright.base import block_floats
from tilewright.base.arrays import Array, Ints
from tilewright.base.errors import InvalidProgram
from tilewright.base.narrowing import widening
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import Address, Copy, Passes, RelayExchange, TileProgram, Transfers
from tilewright.low.verifier import Access, accesses
from tilewright.ops.blocks import Block, Geometry
from tilewright.runtime.relays import Relay
from tilewright.runtime.values import moving
from tilewright.runtime.values.memory import Memory
from tilewright.runtime.values.rounding import bits_type, decode
from tilewright.runtime.values.sorted_sends import Run, by_sender

MESSAGES_WORTH_THREADS = 20_000
BYTES_WORTH_ALIGNING = 1 << 16

Mover = Callable[[Passes], None]


class Sram:
    """A start is a place in `bytes`, from `locate`."""

    def __init__(self, program: TileProgram, memory: Memory | None = None) -> None:
        memory = memory or Memory(program)
        self._bounds, self.bytes = memory.bounds, memory.poisoned()

    def locate(self, tiles: Ints, addresses: Ints, low: Ints | int, high: Ints | int) -> Ints:
        """Where addresses lie in `bytes`, for an access from `low` up to `high` past them."""
        return self._locator(tiles, low, high)(np.asarray(addresses))

    def places(self, access: Access) -> Callable[[Passes], Ints]:
        """Gives the starts in any pass."""
        return _by_pass(access.address, self._locator(access.tiles, access.low, access.high))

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
        size *= 2 * count if kind else count
        raw = np.empty(size, np.uint8) if size < BYTES_WORTH_ALIGNING else _aligned(size)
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
        sources, targets = _by_pass(part.source, np.ascontiguousarray), _by_pass(part.target, np.ascontiguousarray)

        def send(passes: Passes, piece: Ints = runs) -> None:
            stray = moving.deliver(self.bytes, self._bounds, sources(passes), receivers, targets(passes), piece)
            if stray >= 0:
                run = Run(*piece[stray])
                self._refuse(run, sources(passes)[run.shard], receivers[run.audience], targets(passes)[run.audience])

        def send_in_pieces(passes: Passes) -> None:
            in_parallel(partial(send, passes), np.array_split(runs, thread_count()))

        return send_in_pieces if part.sends.count.sum() * receivers.shape[1] > MESSAGES_WORTH_THREADS else send

    def _refuse(self, run: Run, source: Ints, receivers: Ints, targets: Ints) -> None:
        for message in (0, run.messages - 1):  # to name the tile
            self.locate(np.array(run.sender), source + run.source_offset + message * run.source_stride, 0, run.size)
            self.locate(receivers, targets + run.offset + message * run.target_stride, 0, run.size)
        raise InvalidProgram(f"tile {run.sender} sends {run.size} bytes")

    def relayer(self, step: RelayExchange) -> Mover:
        places, ends = list(map(self.places, accesses(step))), Relay(step)

        def relay(passes: Passes) -> None:
            members, _, by_leg = ends.at(passes.get(step.loop, 0))
            for leg, flows, sources, targets in zip(step.legs, by_leg, places[::2], places[1::2], strict=True):
                moving.relay(self.bytes, sources(passes), targets(passes), members, flows, leg.size)

        return relay

    def copier(self, step: Copy) -> Mover:
        (sources, targets), memory = map(self.places, accesses(step)), self.bytes.view(bits_type(step.dtype))
        group, *rest = map(np.ascontiguousarray, (step.group, step.count, step.length, *step.reads, *step.writes))
        shift = step.dtype.size.bit_length() - 1
        return lambda passes: moving.copy(memory, shift, group, sources(passes), targets(passes), *rest)


class StoredRows:
    """Matrices in SRAM, as `[tile, row, column]`. Only the rows that are indexed are read."""

    def __init__(self, sram: Sram, block: Block, starts: Ints) -> None:
        self._sram, self._block, self._starts = sram, block, starts
        self.shape, self.dtype = (len(starts), *block.shape), block.dtype.real

    @staticmethod
    def can_hold(block: Block) -> bool:
        return len(block.shape) == 2 and block.geometry.rows == block.shape[0] > 0 and block.geometry.panels == 1

    def __getitem__(self, index: tuple[Ints, Ints]) -> Array:
        (tiles, rows), (dtype, (count, columns), *_) = index, self._block
        if ((rows < 0) | (rows >= count)).any():
            raise InvalidProgram("a kernel reads a row that its operand lacks")
        return self._sram.values(Block(dtype, (columns,)), self._starts[tiles] + rows * (self._block.bytes // count))

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self._sram.values(self._block, self._starts)


def _by_pass(address: Address, convert: Callable[[Ints], Ints]) -> Callable[[Passes], Ints]:
    """An address that no loop moves is converted once."""
    if address.strides:
        return lambda passes: convert(address.at(passes))
    fixed = convert(address.start)
    return lambda passes: fixed


def _aligned(size: int) -> Array:
    """A vector that straddles two lines of the cache takes twice as long to write."""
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
