"""The routes and the resources of two one-way tori, and what a flow takes of each."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from tilewright.base.arrays import Array, Ints
from tilewright.machine.dram import Dram
from tilewright.machine.fabrics.protocol import BankAccess, Extent, FabricTable
from tilewright.machine.fields import Positive, Rate, Whole

Side = Annotated[int, Meta(gt=0, le=24)]


class TorusFigures(FabricTable, frozen=True, kw_only=True):
    """`bytes_per_cycle` is a link's, and a flit. A tile's ports keep up the rate of a write, or of a read."""

    routers: tuple[Side, Side]
    columns: tuple[Whole, ...]  # of routers, that hold tiles
    rows: tuple[Whole, ...]
    hop_cycles: Whole
    end_cycles: Whole  # of a transfer and its barrier, besides its hops and its bytes
    packet_bytes: Positive
    write_bytes_per_cycle: Rate
    read_bytes_per_cycle: Rate
    write_issue_cycles: Whole
    read_issue_cycles: Whole
    acknowledge_cycles: Annotated[float, Meta(ge=0, le=1e6)]  # for each receiver of each packet of a multicast


class Crossings(NamedTuple):
    """Some flows: `[flow, k]` has each resource that one uses, and for how long. Unused entries take 0 cycles.

    A flow may begin `signal` cycles after its audience is ready for it. After its last resource it takes `arrival` more
    cycles to arrive, and `reply` until its sender knows that.
    """

    resources: Ints
    cycles: Ints
    signal: Ints
    arrival: Ints
    reply: Ints
    bytes: Ints


class Load(NamedTuple):
    by_resource: Ints
    latency: int


def cycles_of(loads: Sequence[Load]) -> int:
    return int(np.sum([load.by_resource for load in loads], axis=0).max()) + max(load.latency for load in loads)


class Networks:
    """The ends are the tiles, and then the banks. The resources are numbered: by network, two links for each router,
    and for each end a port out, a port in and the core that issues requests; then the banks, which both share.
    """

    def __init__(self, fabric: TorusFigures, extent: Extent, dram: Dram | None) -> None:
        self._fabric, self._dram, self.tiles = fabric, dram, math.prod(extent)
        places = [(x, y) for y in fabric.rows[: extent[1]] for x in fabric.columns[: extent[0]]]
        self.places = np.array(places + list(dram.places if dram else ()))
        self.links, ends = 2 * math.prod(fabric.routers), len(self.places)
        self.per_network = self.links + 3 * ends
        self.first_bank = 2 * self.per_network
        self.count = self.first_bank + ends - self.tiles
        self._out, self._in, self._issue = (self.links + turn * ends for turn in range(3))
        self.routes = np.stack([self._routes(network) for network in (0, 1)])  # [network, from, to, hop], or -1
        self.hops = (self.routes >= 0).sum(axis=-1)

    def _routes(self, network: int) -> Ints:
        """A link is named by the router that it leaves, and by whether it runs along a column."""
        sides, way = np.array(self._fabric.routers), 1 - 2 * network
        first, second = (1, 0) if network else (0, 1)
        source, target = self.places[:, None, None], self.places[None, :, None]
        apart, hop = (target - source) * way % sides, np.arange(sides.sum() - 2 or 1)
        turned = hop >= apart[..., first]
        gone = {first: np.minimum(hop, apart[..., first]), second: np.maximum(hop - apart[..., first], 0)}
        x, y = ((source[..., axis] + way * gone[axis]) % sides[axis] for axis in (0, 1))
        link = 2 * (y * sides[0] + x) + np.where(turned, second, first)
        return np.where(hop < apart.sum(axis=-1), link, -1).astype(np.int16)

    def link(self, network: int, along_column: int) -> Ints:
        """That leaves each tile."""
        x, y = self.places[: self.tiles].T
        return np.asarray(network * self.per_network + 2 * (y * self._fabric.routers[0] + x) + along_column)

    def load(self, flows: Crossings) -> Load:
        by_resource = np.bincount(flows.resources.ravel(), flows.cycles.ravel(), self.count).astype(np.int64)
        return Load(by_resource, int((flows.signal + flows.arrival).max(initial=0)))

    def writes(
        self, senders: Ints, receivers: Ints, size: Ints, count: Ints, network: int, linked: bool = True
    ) -> Crossings:
        """`count` requests of `size` bytes in all, from each sender to its row of `receivers`.

        A multicast reserves its tree by a round trip to the far corner: once if it is `linked`, else for each packet.
        """
        fabric, packets = self._fabric, self._packets(size, count)
        there, back = self.hops[network, senders[:, None], receivers], self.hops[network, receivers, senders[:, None]]
        port, links = size / fabric.write_bytes_per_cycle, self.routes[network, senders[:, None], receivers]
        if receivers.shape[1] > 1:
            reserving, acknowledging = (
                2 * fabric.hop_cycles * there.max(axis=1),
                fabric.acknowledge_cycles * receivers.shape[1],
            )
            port = port + (reserving + packets * acknowledging if linked else packets * reserving)
            links = self._trees(links)
        half, is_bank = fabric.end_cycles // 2, receivers[:, 0] >= self.tiles
        signal = np.where(is_bank, 0, half + fabric.hop_cycles * back.max(axis=1))
        arrival = half + fabric.hop_cycles * there.max(axis=1)
        reply = fabric.end_cycles + fabric.hop_cycles * (there + back).max(axis=1)
        uses = [
            (self._issue + senders[:, None], count * fabric.write_issue_cycles),
            (self._out + senders[:, None], port),
        ]
        uses += [(self._in + receivers, size / fabric.write_bytes_per_cycle), self._on_links(links, size, packets)]
        if self._dram and is_bank.any():
            arrival = reply = reply + self._dram.latency_cycles
        return Crossings(*self._joined(uses, network, receivers[:, 0], size), signal, arrival, reply, size)

    def reads(self, sources: Ints, readers: Ints, size: Ints, count: Ints, network: int) -> Crossings:
        """A request and its reply go the same way round. Requests are too small to load the links."""
        fabric, port = self._fabric, size / self._fabric.read_bytes_per_cycle
        round_trip = self.hops[network, sources, readers] + self.hops[network, readers, sources]
        arrival = fabric.end_cycles + fabric.hop_cycles * round_trip
        arrival += (sources >= self.tiles) * (self._dram.latency_cycles if self._dram else 0)
        uses = [
            (self._issue + readers[:, None], count * fabric.read_issue_cycles),
            (self._out + sources[:, None], port),
        ]
        links = self._on_links(self.routes[network, sources, readers], size, self._packets(size, count))
        uses += [(self._in + readers[:, None], port), links]
        return Crossings(*self._joined(uses, network, sources, size), 0 * size, arrival, arrival, size)

    def access(self, access: BankAccess) -> tuple[list[Crossings], Ints]:
        """The flows to or from the banks, with the shard of each. Of the tiles that share a shard to read, the first
        reads it and then multicasts it, which is a second stage.
        """
        tiles, (count, size), writes, network = access
        shard, bank = np.nonzero(count)
        amounts = size[shard, bank], count[shard, bank], network
        if writes:
            return [self.writes(tiles[shard, 0], self.tiles + bank[:, None], *amounts)], shard
        stages = [self.reads(self.tiles + bank, tiles[shard, 0], *amounts)]
        if tiles.shape[1] > 1:
            stages.append(self.writes(tiles[:, 0], tiles[:, 1:], size.sum(axis=1), np.sign(count.sum(axis=1)), network))
        return stages, shard

    def _packets(self, size: Ints, count: Ints) -> Ints:
        return np.asarray(count * -(-size // (np.maximum(count, 1) * self._fabric.packet_bytes)))

    def _on_links(self, links: Ints, size: Ints, packets: Ints) -> tuple[Ints, Array]:
        """Each packet has a flit for its header."""
        return links.reshape(len(size), math.prod(links.shape[1:])), size / self._fabric.bytes_per_cycle + packets

    def _trees(self, routes: Ints) -> Ints:
        """From `[flow, receiver, hop]`, each link of each flow once."""
        used = np.zeros((len(routes), self.links + 1), bool)
        used[np.arange(len(routes))[:, None, None], routes] = True
        links = np.where(used[:, :-1], np.arange(self.links), -1)
        return -np.sort(-links, axis=1)[:, : used.sum(axis=1).max(initial=0)]

    def _joined(self, uses: Sequence[tuple[Ints, Array]], network: int, ends: Ints, size: Ints) -> tuple[Ints, Ints]:
        """With the bank, for those of `ends` that are one."""
        resources = np.hstack([own for own, _ in uses], dtype=np.int64)
        cycles = np.hstack([np.broadcast_to(time[:, None], own.shape) for own, time in uses]) * (resources >= 0)
        resources = np.maximum(resources, 0) + network * self.per_network
        if self._dram and (is_bank := ends >= self.tiles).any():
            resources = np.column_stack([resources, self.first_bank + (ends - self.tiles) * is_bank])
            cycles = np.column_stack([cycles, size * is_bank / self._dram.bytes_per_cycle])
        return resources, np.ceil(cycles - 1e-9).astype(np.int64)


networks_of = lru_cache(maxsize=1 << 5)(Networks)
