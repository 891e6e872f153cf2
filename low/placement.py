"""Addresses for buffers: each tile gives a buffer the lowest gap that is free for its whole life."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import Error
from tilewright.low.program import Buffer, Label, high_water
from tilewright.machine.description import Machine

LISTED_BUFFERS = 5


class DoesNotFit(Error):
    """`buffers` are placed as if SRAM had no end."""

    def __init__(self, machine: Machine, buffers: Sequence[Buffer], labels: Sequence[Label]) -> None:
        needed = high_water(machine, buffers)
        tile = int(needed.argmax())
        step = int(live_bytes(((b.first, b.last, b.size_on(tile)) for b in buffers), len(labels)).argmax())
        live = sorted((b for b in buffers if b.first <= step <= b.last), key=lambda b: -b.size_on(tile))
        lines = [f"  {b.size_on(tile):>13,}  {b.name}" for b in live[:LISTED_BUFFERS] if b.size_on(tile)]
        lines.append(f"  {machine.reserved_bytes:>13,}  kernel code and stack")
        when = f" in step {step} ({labels[step].name})" if labels else ""
        super().__init__(
            f"the plan does not fit: tile {tile} needs {needed[tile]:,} bytes of SRAM{when}, and "
            f"{machine.sram_bytes:,} are available\nthe largest buffers live there:\n" + "\n".join(lines),
        )
        self.machine = machine
        self.buffers = buffers
        self.labels = labels
        self.excess = int(needed[tile]) - machine.sram_bytes


def live_bytes(lives: Iterable[tuple[int, int, int]], steps: int) -> Ints:
    """Adds up what is live during each step, from each buffer's first step, last step and bytes."""
    live = np.zeros(max(steps, 1), np.int64)
    for first, last, size in lives:
        live[max(first, 0) : last + 1] += size
    return live


def place(machine: Machine, buffers: Sequence[Buffer]) -> list[Buffer]:
    """What is permanent goes first, and then the largest."""
    floor = np.full(machine.tile_count, machine.first_address)
    permanent = []
    for buffer in buffers:
        if buffer.is_permanent:
            permanent.append(replace(buffer, addresses=floor[buffer.tiles]))
            floor[buffer.tiles] += buffer.sizes

    pending = sorted((b for b in buffers if not b.is_permanent), key=lambda b: -b.sizes.max())
    first, last = np.array([(b.first, b.last) for b in pending], np.int64).reshape(-1, 2).T
    placed: list[Buffer] = []
    # Equal addresses become one table, so that equal layers meet the very same rivals, and are placed once.
    tables: dict[bytes, Ints] = {}

    answers: dict[tuple[int, ...], Ints] = {}
    for index, buffer in enumerate(pending):
        rivals = np.flatnonzero((first[:index] <= buffer.last) & (buffer.first <= last[:index])).tolist()
        columns = columns_of([placed[rival] for rival in rivals])
        if (question := tuple(map(id, (buffer.tiles, buffer.sizes, *columns)))) not in answers:
            taken = occupied(machine.tile_count, buffer.tiles, columns)
            found = _lowest_gap(floor[buffer.tiles], buffer.sizes, *taken)
            answers[question] = tables.setdefault(found.tobytes(), found)
        placed.append(replace(buffer, addresses=answers[question]))
    return permanent + placed


def columns_of(buffers: Sequence[Buffer]) -> list[Ints]:
    return [column for buffer in buffers for column in (buffer.tiles, buffer.addresses, buffer.sizes)]


def occupied(tile_count: int, tiles: Ints, others: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Gives where the buffers with these columns start and end, as `[other, tile]`, or 0 where they are absent."""
    column = np.full(tile_count, len(tiles))
    column[tiles] = np.arange(len(tiles))
    starts, ends = np.zeros((2, len(others) // 3, len(tiles) + 1), np.int64)
    for row in range(len(starts)):
        owners, addresses, sizes = others[3 * row : 3 * row + 3]
        starts[row, column[owners]] = addresses
        ends[row, column[owners]] = addresses + sizes
    return starts[:, :-1], ends[:, :-1]


def _lowest_gap(floor: Ints, sizes: Ints, starts: Ints, ends: Ints) -> Ints:
    order = np.argsort(starts, axis=0)
    address = floor
    for start, end in zip(*(np.take_along_axis(edge, order, 0) for edge in (starts, ends)), strict=True):
        address = np.where(address + sizes > start, np.maximum(address, end), address)
    return address
