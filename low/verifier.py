"""What every program must satisfy: bounds, no overlap of live buffers, a send for every receive, and
no touch of a buffer in flight.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.errors import InvalidProgram
from tilewright.base.tokens import InFlight, Start, Wait
from tilewright.low.placement import occupied
from tilewright.low.program import (
    NO_LOOP,
    Address,
    Buffer,
    Call,
    Copy,
    Exchange,
    Loop,
    Passes,
    Program,
    Relay,
    Step,
    Transfers,
)
from tilewright.machine.description import Machine


class Access(NamedTuple):
    """On each of `tiles`, the bytes from `low` up to `high` past `address`."""

    address: Address
    tiles: Ints
    low: Ints | int
    high: Ints
    writes: bool = False


def verify(program: Program) -> None:
    _check_placement(program.machine, list(program.buffers.values()))
    _Walk(program).check(program.steps, NO_LOOP, "the program")


class _Walk:
    def __init__(self, program: Program) -> None:
        self._buffers = program.buffers
        self._flights = InFlight[list[Access]]()
        self._latest = -1

    def check(self, steps: Sequence[Step | Wait | Loop], last_passes: Passes, block: str) -> None:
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
        self._flights.enter(isinstance(step, Call) and step.kernel.streamed, where)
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
        rows = buffer.rows(tiles)
        start, end = buffer.addresses[rows], buffer.addresses[rows] + buffer.sizes[rows]
        if (outside := (address.start + low < start) | (address.at(last_passes) + high > end)).any():
            raise InvalidProgram(f"{where} reaches outside `{buffer.name}` on tile {tiles[outside][0]}")


def accesses(step: Step) -> Iterator[Access]:
    if isinstance(step, Call):
        sizes = np.array([[b.bytes for b in (*f.signature.operands, *f.signature.results)] for f in step.forms])
        for index, address in enumerate((*step.operands, *step.results)):
            yield Access(address, step.tiles, 0, sizes[step.form, index], writes=index >= len(step.operands))
    elif isinstance(step, Copy):
        for address, walk, writes in ((step.source, step.reads, False), (step.target, step.writes, True)):
            run = _stretched(walk.offset, walk.offset + step.dtype.size, walk.step, step.length)
            reach = _stretched(*run, walk.stride, step.count)
            yield Access(address, step.tiles, *_by_group(step.group, len(step.tiles), *reach), writes)
    elif isinstance(step, Relay):
        tiles = step.tiles.ravel()
        for leg in step.legs:
            yield Access(leg.source, tiles, 0, np.full(len(tiles), leg.size))
            yield Access(leg.target, tiles, 0, np.full(len(tiles), leg.size), writes=True)
    else:
        for part in step.parts:
            sends = part.sends
            yield Access(part.source, sends.sender, *_stretched(0, sends.size, sends.source_stride, sends.count))
            reach = _stretched(sends.offset, sends.offset + sends.size, sends.target_stride, sends.count)
            yield Access(part.target, part.receivers, *_by_group(sends.audience, len(part.receivers), *reach), True)


def unmatched(part: Transfers, sender: Ints, audience: Ints, amounts: Ints) -> tuple[int, int, int, int] | None:
    """A sender, a receiver, and the bytes sent and expected between them, if there is a pair where they differ.

    The columns say what is sent, in rows of any size.
    """
    receives, audiences = part.receives, len(part.receivers)
    pairs = [sender * audiences + audience, receives.sender * audiences + receives.audience]
    distinct, which = numbered(np.concatenate(pairs))
    sent = sum_by(which[: len(pairs[0])], amounts, len(distinct))
    expected = sum_by(which[len(pairs[0]) :], receives.bytes, len(distinct))
    for pair in np.flatnonzero(sent != expected):
        tile, group = divmod(int(distinct[pair]), audiences)
        return tile, int(part.receivers[group, 0]), int(sent[pair]), int(expected[pair])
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
    if mismatch := unmatched(part, sends.sender, sends.audience, sends.size * sends.count):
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
