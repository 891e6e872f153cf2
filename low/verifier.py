"""What every program must satisfy: bounds, no overlap of live buffers, and a send for every receive."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.errors import InvalidProgram
from tilewright.low.placement import occupied
from tilewright.low.program import Address, Buffer, Call, Copy, Program, Relay, Step, Transfers, written
from tilewright.low.program import Exchange as ExchangeStep
from tilewright.machine.description import Machine


class Access(NamedTuple):
    """On each of `tiles`, the bytes from `low` up to `high` past `address`."""

    address: Address
    tiles: Ints
    low: Ints | int
    high: Ints


def verify(program: Program) -> None:
    _check_placement(program.machine, list(program.buffers.values()))
    for step, last_passes in written(program.steps):
        where = f"step {step.label.number} ({step.label.name})"
        for address, tiles, low, high in accesses(step):
            buffer = program.buffers[address.buffer]
            if not buffer.first <= step.label.number <= buffer.last:
                raise InvalidProgram(f"{where} uses `{buffer.name}`, which is not live")
            rows = buffer.rows(tiles)
            start, end = buffer.addresses[rows], buffer.addresses[rows] + buffer.sizes[rows]
            if (outside := (address.start + low < start) | (address.at(last_passes) + high > end)).any():
                raise InvalidProgram(f"{where} reaches outside `{buffer.name}` on tile {tiles[outside][0]}")
        for part in step.parts if isinstance(step, ExchangeStep) else ():
            _check_messages(part, where)


def accesses(step: Step) -> Iterator[Access]:
    if isinstance(step, Call):
        sizes = np.array([[b.bytes for b in (*f.signature.operands, *f.signature.results)] for f in step.forms])
        for address, by_form in zip((*step.operands, *step.results), sizes.T, strict=True):
            yield Access(address, step.tiles, 0, by_form[step.form])
    elif isinstance(step, Copy):
        for address, walk in ((step.source, step.reads), (step.target, step.writes)):
            run = _stretched(walk.offset, walk.offset + step.dtype.size, walk.step, step.length)
            reach = _stretched(*run, walk.stride, step.count)
            yield Access(address, step.tiles, *_by_group(step.group, len(step.tiles), *reach))
    elif isinstance(step, Relay):
        tiles = step.tiles.ravel()
        for leg in step.legs:
            yield from (Access(end, tiles, 0, np.full(len(tiles), leg.size)) for end in (leg.source, leg.target))
    else:
        for part in step.parts:
            sends = part.sends
            yield Access(part.source, sends.sender, *_stretched(0, sends.size, sends.source_stride, sends.count))
            reach = _stretched(sends.offset, sends.offset + sends.size, sends.target_stride, sends.count)
            yield Access(part.target, part.receivers, *_by_group(sends.audience, len(part.receivers), *reach))


def unmatched(part: Transfers) -> tuple[int, int, int, int] | None:
    """A sender, a receiver, and the bytes sent and expected between them, if there is a pair where they differ."""
    sends, receives, audiences = part.sends, part.receives, len(part.receivers)
    pairs = [table.sender * audiences + table.audience for table in (sends, receives)]
    distinct, which = numbered(np.concatenate(pairs))
    sent = sum_by(which[: len(pairs[0])], sends.size * sends.count, len(distinct))
    expected = sum_by(which[len(pairs[0]) :], receives.bytes, len(distinct))
    for pair in np.flatnonzero(sent != expected):
        sender, audience = divmod(int(distinct[pair]), audiences)
        return sender, int(part.receivers[audience, 0]), int(sent[pair]), int(expected[pair])
    return None


def _stretched(low: Ints | int, high: Ints, stride: Ints, count: Ints) -> tuple[Ints, Ints]:
    """The bounds of `count` repeats of a range."""
    distance = stride * (count - 1)
    return low + np.minimum(distance, 0), high + np.maximum(distance, 0)


def _by_group(group: Ints, groups: int, low: Ints, high: Ints) -> tuple[Ints, Ints]:
    lowest, highest = np.zeros((2, groups), np.int64)
    np.minimum.at(lowest, group, low)
    np.maximum.at(highest, group, high)
    return lowest[:, None], highest[:, None]


def _check_messages(part: Transfers, where: str) -> None:
    sends = part.sends
    strides = (sends.source_stride | sends.target_stride) * (sends.count > 1)
    if ((part.source.start | sends.offset | sends.size | strides) % WORD).any():
        raise InvalidProgram(f"{where} has a message that is not whole, aligned words")
    if mismatch := unmatched(part):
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
        starts, ends = occupied(machine, buffer, live)
        for other, row in np.argwhere(np.maximum(starts, start) < np.minimum(ends, end)):
            raise InvalidProgram(
                f"`{buffer.name}` overlaps `{live[other].name}` on tile {buffer.tiles[row]} while both are live"
            )
        live.append(buffer)
