"""What every program must satisfy: bounds, no overlap of live buffers, a send for every receive, and
no touch of a buffer in flight.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import WORD
from tilewright.base.errors import InvalidProgram
from tilewright.base.progress import tracked
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import InFlight, Start, Wait
from tilewright.low.messages import Messages, unmatched
from tilewright.low.placement import columns_of, occupied
from tilewright.low.program import (
    NO_LOOP,
    Address,
    Buffer,
    Call,
    Copy,
    DramExchange,
    Exchange,
    Form,
    LinkExchange,
    Loop,
    Passes,
    RelayExchange,
    Step,
    TileProgram,
    Transfers,
)
from tilewright.machine.description import Machine


class Access(NamedTuple):
    """On each of `tiles`, a step touches the bytes from `low` up to `high` past `address`."""

    address: Address
    tiles: Ints
    low: Ints | int
    high: Ints
    writes: bool = False


def verify(program: TileProgram) -> None:
    _check_placement(program.machine, list(program.buffers.values()))
    _Walk(program).check(tracked("verifying", program.steps), NO_LOOP, "the program")


class _Walk:
    def __init__(self, program: TileProgram) -> None:
        self._buffers = program.buffers
        self._flights = InFlight[list[Access]]()
        self._latest = -1

    def check(self, steps: Iterable[Step | Wait | Loop], last_passes: Passes, block: str) -> None:
        before = self._flights.tokens
        for step in steps:
            if isinstance(step, Loop):
                self.check(step.body, {**last_passes, step.index: step.count - 1}, f"the loop over {step.index}")
            elif isinstance(step, Wait):
                for name in {access.address.buffer for access in self._flights.wait(step)}:
                    if self._buffers[name].last < self._latest:
                        raise InvalidProgram(f"`{name}` is no longer live when the tiles {step}")
            else:
                self._step(step, last_passes)
        self._flights.require_same(before, block)

    def _step(self, step: Step, last_passes: Passes) -> None:
        where, touched = f"step {step.label.number} ({step.label.name})", list(accesses(step))
        self._latest = step.label.number
        self._flights.enter(isinstance(step, Call) and (step.kernel.streamed or step.pieces > 1), where)
        for access in touched:
            self._check_bounds(access, last_passes, where)
            for lacking, busy in self._flights.barred(access.writes):
                for other in (other for other in busy if other.address.buffer == access.address.buffer):
                    for tile in np.intersect1d(access.tiles, other.tiles):
                        what = f"{'writes' if access.writes else 'reads'} `{access.address.buffer}` on tile {tile}"
                        raise InvalidProgram(f"{where} {what}, and does not {lacking}")
        if isinstance(step, Start):
            sources, targets = ([access for access in touched if access.writes == side] for side in (False, True))
            self._flights.start(step.token, sources, targets, where)
        for part in step.parts if isinstance(step, Exchange) else ():
            _check_messages(part, where)

    def _check_bounds(self, access: Access, last_passes: Passes, where: str) -> None:
        (address, tiles, low, high, _), buffer = access, self._buffers[access.address.buffer]
        if not buffer.first <= self._latest <= buffer.last:
            raise InvalidProgram(f"{where} uses `{buffer.name}`, which is not live")
        columns = (buffer.rows(tiles), buffer.addresses, buffer.sizes, address.start, address.at(last_passes))
        if (tile := _first_outside(tiles, *columns, low, high)) is not None:
            raise InvalidProgram(f"{where} reaches outside `{buffer.name}` on tile {tile}")


@once_per_table
def _first_outside(
    tiles: Ints, rows: Ints, addresses: Ints, sizes: Ints, first: Ints, last: Ints, low: Ints | int, high: Ints
) -> int | None:
    """Finds a tile that reaches out of its row of a buffer, from its address in the `first` pass or in the `last`."""
    start = addresses[rows]
    outside = (first + low < start) | (last + high > start + sizes[rows])
    return int(tiles[outside][0]) if outside.any() else None


def accesses(step: Step) -> Iterator[Access]:
    if isinstance(step, Call):
        reaches = _call_reach(step.forms, step.form)
        for index, address in enumerate((*step.operands, *step.results)):
            yield Access(address, step.tiles, 0, reaches[index], writes=index >= len(step.operands))
    elif isinstance(step, Copy):
        for address, walk, writes in ((step.source, step.reads, False), (step.target, step.writes, True)):
            reach = _copy_reach(len(step.tiles), step.dtype.size, step.group, step.length, step.count, *walk)
            yield Access(address, step.tiles, *reach, writes)
    elif isinstance(step, DramExchange):
        for own in step.parts:
            held = (*(each.held for each in own.indices), own.held, own.offsets)
            for copy, writes in ((own.shards, not own.asking.writes), *((each, False) for each in held)):
                if copy and not copy.array:
                    yield Access(copy.address, copy.tiles, 0, copy.shard_bytes[:, None], writes)
    elif isinstance(step, LinkExchange):
        for end, writes in ((end, end is own.target) for own in step.parts for end in (own.source, own.target)):
            if not end.array:
                yield Access(end.address, end.tiles, 0, end.shard_bytes[:, None], writes)
    elif isinstance(step, RelayExchange):
        tiles = step.tiles.ravel()
        for leg in step.legs:
            yield Access(leg.source, tiles, 0, np.full(len(tiles), leg.size))
            yield Access(leg.target, tiles, 0, np.full(len(tiles), leg.size), writes=True)
    elif isinstance(step, Exchange):
        for part in step.parts:
            read, written = _message_reach(part.messages)
            yield Access(part.source, part.messages.senders, *read)
            yield Access(part.target, part.receivers, *written, True)


@once_per_table
def _call_reach(forms: tuple[Form, ...], form: Ints) -> list[Ints]:
    sizes = np.array([[b.bytes for b in (*f.signature.operands, *f.signature.results)] for f in forms])
    return list(sizes.T[:, form])


@once_per_table
def _copy_reach(groups: int, size: int, group: Ints, length: Ints, count: Ints, *walk: Ints) -> tuple[Ints, Ints]:
    offset, step, stride = walk
    run = _stretched(offset, offset + size, step, length)
    low, high = _by_group(group, groups, *_stretched(*run, stride, count))
    return low[:, None], high[:, None]


@once_per_table
def _message_reach(messages: Messages) -> tuple[tuple[Ints, Ints], tuple[Ints, Ints]]:
    """Gives the bounds of what the messages touch, on the senders and on the receivers."""
    sends, first = messages.sends, messages.source_offset
    read = _stretched(first, first + sends.size, sends.source_stride, sends.count)
    written = _stretched(sends.offset, sends.offset + sends.size, sends.target_stride, sends.count)
    low, high = _by_group(sends.audience, len(messages.receivers), *written)
    return _by_group(messages.shard, len(messages.senders), *read), (low[:, None], high[:, None])


def _stretched(low: Ints, high: Ints, stride: Ints, count: Ints) -> tuple[Ints, Ints]:
    """Gives the bounds of `count` repeats of a range."""
    if (count == 1).all():
        return low, high
    distance = stride * (count - 1)
    return low + np.minimum(distance, 0), high + np.maximum(distance, 0)


def _by_group(group: Ints, groups: int, low: Ints, high: Ints) -> tuple[Ints, Ints]:
    lowest, highest = np.zeros((2, groups), np.int64)
    np.minimum.at(lowest, group, low)
    np.maximum.at(highest, group, high)
    return lowest, highest


@once_per_table
def _is_whole_words(messages: Messages) -> bool:
    sends = messages.sends
    strides = (stride[sends.count > 1] for stride in (sends.source_stride, sends.target_stride))
    return all(map(_is_aligned, (messages.source_offset, sends.offset, sends.size, *strides)))


def _is_aligned(column: Ints) -> bool:
    return not np.bitwise_or.reduce(column) % WORD


@once_per_table
def _reads_own_shards(messages: Messages) -> bool:
    return np.array_equal(messages.senders[messages.shard], messages.sends.sender)


def _check_messages(part: Transfers, where: str) -> None:
    if not (_is_aligned(part.source.start) and _is_whole_words(part.messages)):
        raise InvalidProgram(f"{where} has a message that is not whole, aligned words")
    if not _reads_own_shards(part.messages):
        raise InvalidProgram(f"{where} has a tile send what another tile holds")
    if mismatch := unmatched(part.messages):
        sender, receiver, sent, expected = mismatch
        raise InvalidProgram(
            f"{where}: tile {receiver} expects {expected} bytes from tile {sender}, which sends {sent}"
        )


def _check_placement(machine: Machine, buffers: Sequence[Buffer]) -> None:
    # Permanent buffers lie below all others, so each need only start above those before it.
    floor = np.full(machine.tile_count, machine.reserved_bytes)
    live: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda b: (not b.is_permanent, b.first)):
        start, end = buffer.addresses, buffer.addresses + buffer.sizes
        if (beyond := end > machine.sram_bytes).any():
            raise InvalidProgram(f"`{buffer.name}` ends beyond the SRAM of tile {buffer.tiles[beyond][0]}")
        if (under := start < floor[buffer.tiles]).any():
            raise InvalidProgram(f"`{buffer.name}` overlaps code or constants on tile {buffer.tiles[under][0]}")
        if buffer.is_permanent:
            floor[buffer.tiles] = end
            continue
        live = [other for other in live if other.last >= buffer.first]
        if clash := _first_clash(machine.tile_count, *columns_of([buffer, *live])):
            other, tile = clash
            raise InvalidProgram(f"`{buffer.name}` overlaps `{live[other].name}` on tile {tile} while both are live")
        live.append(buffer)


@once_per_table
def _first_clash(tile_count: int, tiles: Ints, addresses: Ints, sizes: Ints, *others: Ints) -> tuple[int, int] | None:
    """Finds which of the other buffers overlaps this one, and on which tile."""
    starts, ends = occupied(tile_count, tiles, others)
    for other, row in np.argwhere(np.maximum(starts, addresses) < np.minimum(ends, addresses + sizes)):
        return int(other), int(tiles[row])
    return None
