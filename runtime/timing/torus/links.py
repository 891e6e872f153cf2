"""A transfer between chips, as the one chip that is timed sees it.

All chips come to it at the same time, since they run one program. None goes on before the busiest link is done.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.low.program import HostCopy, LinkExchange
from tilewright.machine.description import Machine
from tilewright.machine.dram import Requests
from tilewright.machine.fabrics.protocol import BankAccess
from tilewright.machine.fabrics.torus_networks import Crossings, Networks
from tilewright.runtime.timing.torus.batches import Batch, batch_of, batches_of_access


def batches_of_link(networks: Networks, machine: Machine, step: LinkExchange) -> tuple[Batch, ...]:
    """The data streams, so its ways to the links, over them and from them are all busy at once."""
    chips, nothing = machine.chips, np.zeros(1, np.int64)
    assert chips
    busy, latency = np.array([[chips.busy_cycles(step.carriage)]]), nothing + chips.latency(step.carriage)
    flow = Crossings(np.array([[networks.chip_link]]), busy, nothing, latency, latency, nothing)
    batches = [batch_of(networks, flow, np.append(step.tiles[0], step.tiles)[None], step.tiles[None])]
    for number, part in enumerate(step.parts):
        gateways = np.roll(step.tiles[: chips.gateways], -number * chips.links)
        is_kept = part.scattered is not None and part.gathered is None
        batches += _on_chip(networks, machine, part.source, gateways, False, chips.count if is_kept else 1)
        batches += _on_chip(networks, machine, part.target, gateways, True, 1)
    return tuple(batches)


def _on_chip(
    networks: Networks, machine: Machine, end: HostCopy, gateways: Ints, arrives: bool, parts: int
) -> Iterator[Batch]:
    """Between the gateways and one of so many `parts` of a tensor, whose pages they take in turn."""
    if end.array and (dram := machine.dram):
        holders = np.arange(machine.tile_count) if end.array.in_sram else None
        places, (down, across) = dram.banks if holders is None else len(holders), end.array.pages(dram)
        pages, cells = -(-down * across // parts), places * len(gateways)
        count = (pages // cells + (np.arange(cells) < pages % cells)).reshape(len(gateways), places)
        requests = Requests(count, count * end.array.page_bytes(dram))
        yield from batches_of_access(networks, BankAccess(gateways[:, None], requests, arrives, int(arrives), holders))
        return
    tiles, size = end.tiles[:, 0], end.shard_bytes
    own = np.resize(gateways, len(tiles))
    if (moves := own != tiles).any():
        senders, receivers = (own[moves], tiles[moves, None]) if arrives else (tiles[moves], own[moves, None])
        flows = networks.writes(senders, receivers, size[moves], np.ones_like(senders), int(arrives))
        yield batch_of(networks, flows, np.column_stack([senders, receivers]), receivers)
