"""The routes and the resources of two one-way tori, and what a flow takes of each."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from tilewright.base.arrays import Ints, most
from tilewright.base.lazy import lazy
from tilewright.machine.dram import MOST_BANKS, Dram
from tilewright.machine.fabrics.protocol import BankAccess, Extent, FabricTable, Waiting
from tilewright.machine.fabrics.queues import Load
from tilewright.machine.fields import Positive, Rate, Whole

if TYPE_CHECKING:
    from tilewright.machine.torus_crossings import Network

Side = Annotated[int, Meta(gt=0, le=24)]
AT_ONCE = Waiting()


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


class Networks:
    """The ends are the tiles, and then the banks. The resources are numbered: by network, two links for each router,
    and for each end a port out, a port in and the core that issues requests; then the banks, which both share;
    and last the busiest link between chips.
    """

    def __init__(self, fabric: TorusFigures, extent: Extent, dram: Dram | None) -> None:
        self._fabric, self._dram, self.tiles = fabric, dram, math.prod(extent)
        places = [(x, y) for y in fabric.rows[: extent[1]] for x in fabric.columns[: extent[0]]]
        self.places = np.array(places + list(dram.places if dram else ()))
        # With room for any banks, a resource has the same number whether or not there are some.
        self.links, ends = 2 * math.prod(fabric.routers), self.tiles + MOST_BANKS
        self.per_network = self.links + 3 * ends
        self.first_bank = 2 * self.per_network
        self.chip_link = self.first_bank + len(self.places) - self.tiles
        self.count = self.chip_link + 1
        self._out, self._in, self._issue = (self.links + turn * ends for turn in range(3))
        firsts = np.add.outer([0, self.per_network], [self._out, self._in, self._issue])
        self._of_tiles = np.add.outer(firsts, np.arange(self.tiles)).ravel()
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

    def load(self, flows: Crossings, between_tiles: bool = True, forwards: bool = False) -> Load:
        """Flows that forward others find their receivers ready, and wait for no signal."""
        ready = flows.signal * (not forwards)
        loads, ends, longest = _compiled().add_up(*flows[:2], ready, ready.argsort(kind="stable"), self.count)
        resources, own, busiest = loads.nonzero()[0], max(longest, most(loads[self._of_tiles])), most(loads)
        arrived, replied = (most(ends + delay) if len(ends) else 0 for delay in (flows.arrival, flows.reply))
        return Load(resources, loads[resources], own, arrived - busiest, replied - arrived, between_tiles, forwards)

    def writes(
        self,
        senders: Ints,
        receivers: Ints,
        size: Ints,
        count: Ints,
        network: int,
        waiting: Waiting = AT_ONCE,
        linked: bool = True,
    ) -> Crossings:
        """`count` requests of `size` bytes in all, from each sender to its row of `receivers`.

        A multicast reserves its tree by a round trip to the far corner: once if it is `linked`, else for each packet.
        """
        return self._crossings(network, (senders, receivers, size, count), False, linked, waiting)

    def reads(
        self, sources: Ints, readers: Ints, size: Ints, count: Ints, network: int, waiting: Waiting = AT_ONCE
    ) -> Crossings:
        """A request and its reply go the same way round. Requests are too small to load the links."""
        return self._crossings(network, (sources, readers[:, None], size, count), True, True, waiting)

    def access(self, access: BankAccess) -> tuple[list[Crossings], Ints]:
        """The flows to or from the banks, with the shard of each. Of the tiles that share a shard to read, the first
        reads it and then multicasts it, which is a second stage.
        """
        tiles, (count, size), writes, network, holders, waiting = access
        ends = self.tiles + np.arange(count.shape[1]) if holders is None else holders
        shard, bank = np.nonzero((count > 0) & (ends != tiles[:, :1]))  # what a tile holds itself does not travel
        amounts = size[shard, bank], count[shard, bank], network, waiting
        if writes:
            return [self.writes(tiles[shard, 0], ends[bank, None], *amounts)], shard
        stages = [self.reads(ends[bank], tiles[shard, 0], *amounts)]
        if tiles.shape[1] > 1:
            whole = size.sum(axis=1), np.sign(count.sum(axis=1)), network
            stages.append(self.writes(tiles[:, 0], tiles[:, 1:], *whole, waiting._replace(in_flight=0)))
        return stages, shard

    def _crossings(self, network: int, flows: Sequence[Ints], reads: bool, linked: bool, waiting: Waiting) -> Crossings:
        columns = [np.ascontiguousarray(column, np.int64) for column in flows]
        resources, cycles, delays = _compiled().crossings(
            self._tables[network], *columns, reads, linked, np.array(waiting, float)
        )
        return Crossings(resources, cycles, delays[0], delays[1], delays[2], columns[2])

    @lazy
    def _tables(self) -> list["Network"]:
        fabric, dram = self._fabric, self._dram
        delays = [fabric.hop_cycles, fabric.end_cycles, fabric.packet_bytes, fabric.write_issue_cycles]
        delays += [
            fabric.read_issue_cycles,
            *((dram.latency_cycles, dram.read_cycles, dram.write_cycles, dram.opened_bytes) if dram else (0, 0, 0, 1)),
        ]
        rates = [fabric.bytes_per_cycle, fabric.write_bytes_per_cycle, fabric.read_bytes_per_cycle]
        rates += [dram.bytes_per_cycle if dram else 0, fabric.acknowledge_cycles]
        tables = []
        for network in (0, 1):
            firsts = (network * self.per_network + first for first in (0, self._out, self._in, self._issue))
            places = (self.routes[network], self.hops[network], self.tiles, self.links, *firsts, self.first_bank)
            tables.append(_compiled().Network(*places, *delays, *map(float, rates)))
        return tables


@cache
def _compiled() -> ModuleType:
    return import_module("tilewright.machine.torus_crossings")  # and with it Numba, which is slow to import


networks_of = lru_cache(maxsize=1 << 5)(Networks)
