"""What the tiles ask of an array, wherever its pages lie: in the banks of DRAM, or in the SRAM of other tiles."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.machine.description import Machine
from tilewright.machine.dram import Paged, Requests, Window, page_requests, requests
from tilewright.machine.fabrics.protocol import BankAccess, Waiting
from tilewright.machine.trims import Trim


class Pace(NamedTuple):
    """How a library's reader or writer goes through its block: in whole pages, with so many `in_flight`, or all.

    Each page is asked for so many `times` on average. Tiles that want the same block each read it, unless it is
    `shared`.
    """

    in_flight: int = 0
    times: float = 1
    shared: bool = False


HANDED_ON = Pace(times=0)  # the tensor only takes another's place, so nothing moves


class Asking(NamedTuple):
    """All that the time of a read or a write depends on, but for the tiles that make it."""

    array: Paged
    window: Window
    writes: bool
    network: int
    scattered: bool
    pace: Pace | None
    trim: Trim | None = None


def bank_accesses(
    machine: Machine,
    asking: Asking,
    tiles: Ints,
    origins: Ints,
    extents: Ints,
    passes: Mapping[str, int],
    offsets: Ints | None = None,
) -> list[BankAccess]:
    """Of the shards with these `origins` and `extents`, each of which a row of `tiles` wants.

    `offsets` are those that a trimmed read met in a run.
    """
    (array, window, writes, network, scattered, pace, trim), dram, runtime = asking, machine.dram, machine.runtime
    assert dram

    def trimmed(whole: Requests) -> Requests:
        return whole.in_part(trim.shares(origins, extents, passes, offsets, dram.page[0])) if trim else whole

    if pace is None and not array.in_sram:
        asked = trimmed(requests(dram, array, window, origins, extents, passes, scattered))
        return [
            BankAccess(
                tiles, asked, writes, network, None, Waiting(opens=len(tiles) > 1 and array.banking != "sharded")
            )
        ]
    if pace == HANDED_ON:
        return []
    assert runtime
    pace, holders = pace or Pace(shared=True), None
    if array.in_sram:
        holders = np.array(array.sharding.tiles) if array.sharding else np.arange(machine.tile_count)
    places = dram.banks if holders is None else len(holders)
    if not pace.shared and (copies := tiles.shape[1]) > 1:
        tiles, origins, extents = tiles.reshape(-1, 1), origins.repeat(copies, 0), extents.repeat(copies, 0)
    count = page_requests(dram, array, window, origins, extents, passes, scattered, places, pace.times)
    if holders is not None and array.sharding and tiles.shape[1] > 1 and (np.count_nonzero(count, axis=1) <= 1).all():
        tiles = _led_by(tiles, holders[count.argmax(axis=1)])
    waiting = Waiting(
        pace.in_flight, runtime.wait_cycles, runtime.request_cycles, len(tiles) > 1, runtime.multicast_bytes_per_cycle
    )
    return [
        BankAccess(tiles, trimmed(Requests(count, count * array.page_bytes(dram))), writes, network, holders, waiting)
    ]


def _led_by(tiles: Ints, senders: Ints) -> Ints:
    """A tile that holds a block itself multicasts it from where it lies."""
    others = tiles != senders[:, None]
    if (others.sum(axis=1) == tiles.shape[1] - 1).all():
        tiles = tiles[others].reshape(len(tiles), -1)
    return np.column_stack([senders, tiles])
