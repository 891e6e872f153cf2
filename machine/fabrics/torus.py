"""Two networks on one grid of routers, each a torus that runs one way. Tiles and banks have their real places on it.

Network 0 goes to the east and then to the south, and network 1 to the north and then to the west.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Ints, most
from tilewright.base.dtypes import WORD
from tilewright.base.errors import Error
from tilewright.machine.dram import Dram
from tilewright.machine.fabrics.patterns import Pattern
from tilewright.machine.fabrics.protocol import BankAccess, Extent, Hops, MoveCost, Shuffle, Traffic, network_of
from tilewright.machine.fabrics.queues import Clocks, Load, Queues
from tilewright.machine.fabrics.topology import Topology, offsets
from tilewright.machine.fabrics.torus_networks import TorusFigures, networks_of


class TorusFabric(TorusFigures, frozen=True, kw_only=True, tag="torus"):
    engine: ClassVar[Literal["torus"]] = "torus"
    overlaps: ClassVar[bool] = True
    lists_loads: ClassVar[bool] = True
    message_cycles: ClassVar[int] = 0
    message_code_bytes: ClassVar[int] = 0
    palette: ClassVar[None] = None

    def check(self, extent: Extent, dram: Dram | None) -> None:
        places = [(x, y) for x in self.columns for y in self.rows] + list(dram.places if dram else ())
        if len(self.columns) < extent[0] or len(self.rows) < extent[1]:
            raise Error("fabric.columns and fabric.rows have too few places for the tiles", help="list one for each")
        if len(set(places)) < len(places) or (np.array(places) >= self.routers).any():
            help = f"x must be below {self.routers[0]} and y below {self.routers[1]}"
            raise Error("each tile and each bank needs a router of its own", help=help)

    def at_rate(self, bytes_per_cycle: float) -> "TorusFabric":
        rates = ("bytes_per_cycle", "write_bytes_per_cycle", "read_bytes_per_cycle")
        return replace(self, **{name: getattr(self, name) * bytes_per_cycle / self.bytes_per_cycle for name in rates})

    def topology(self, extent: Extent) -> Topology:
        return _rings(*extent)

    def tiles_at_banks(self, extent: Extent, dram: Dram) -> Ints:
        """Each bank in turn takes the free tile that its replies reach first."""
        networks, taken = networks_of(self, extent, dram), list[int]()
        for hops in networks.hops[0, networks.tiles :, : networks.tiles]:
            order = np.argsort(hops, kind="stable").tolist()
            taken.append(next((tile for tile in order if tile not in taken), order[0]))
        return np.array(taken)

    def move_cost(self, extent: Extent, parts: Sequence[Traffic]) -> MoveCost:
        return _queued([_load(self, extent, traffic, network_of(part)) for part, traffic in enumerate(parts)])

    def rough_cycles(self, shuffle: Shuffle) -> Any:
        """A ring runs one way, so twice as much crosses a link as on a mesh. A round trip goes all the way round."""
        round_trip, audience = self.hop_cycles * sum(self.routers), shuffle.audience
        reserving = (audience > 1) * (round_trip + self.acknowledge_cycles * audience) / shuffle.flow
        pace = np.maximum(1 / self.write_bytes_per_cycle + reserving, self.write_issue_cycles / shuffle.message)
        ports = np.maximum(shuffle.sent * pace, shuffle.received / self.write_bytes_per_cycle)
        links = 2 * shuffle.crossing * (1 / self.bytes_per_cycle + 1 / shuffle.message)
        return self.end_cycles + round_trip + np.maximum(ports, links)

    def relay_cost(self, extent: Extent, tiles: Ints, legs: Sequence[tuple[Pattern, int]]) -> MoveCost:
        networks, flat, loads = networks_of(self, extent, None), tiles.ravel(), list[Load]()
        for pattern, size in legs:
            for senders, receivers in pattern.groups(len(pattern.senders.first) // 2):
                ones, network = np.ones_like(senders), network_of(len(loads), relayed=True)
                loads.append(networks.load(networks.writes(flat[senders], flat[receivers], size * ones, ones, network)))
        return _queued(loads)

    def chain_cost(self, extent: Extent, hops: Hops) -> MoveCost:
        """The slowest lane is held up once by those that share its links. Only its first hop waits for a signal."""
        networks, ones = networks_of(self, extent, None), np.ones_like(hops.senders)
        flows = networks.writes(hops.senders, hops.receivers[:, None], hops.size * ones, ones, 0)
        alone = flows.cycles.max(axis=1)
        lane = np.bincount(hops.lanes, alone + flows.arrival + flows.signal * (hops.positions == hops.longest)).max()
        at_once = hops.positions[:, None] * networks.count + flows.resources
        behind = np.bincount(at_once.ravel(), flows.cycles.ravel()).max() - alone.max()
        cycles, load = int(lane + behind) + (hops.longest - 1) * hops.call_cycles, networks.load(flows)
        return MoveCost(cycles, loads=(load._replace(own=0, latency=cycles - most(load.cycles)),))

    def dram_cost(self, extent: Extent, dram: Dram, accesses: Sequence[BankAccess]) -> MoveCost:
        networks = networks_of(self, extent, dram)
        stages = [(stage, turn > 0) for each in accesses for turn, stage in enumerate(networks.access(each)[0])]
        loads = list[Load]()
        for flows, is_second in stages:
            loads.append(networks.load(flows, is_second, is_second and len(loads[-1].resources) > 0))
        return _queued(loads)


def _queued(loads: Sequence[Load]) -> MoveCost:
    used = tuple(load for load in loads if len(load.resources))
    return MoveCost(Queues().serve(used, Clocks(0, 0))[0].last, loads=used)


@lru_cache(maxsize=1 << 12)
def _load(fabric: TorusFabric, extent: Extent, traffic: Traffic, network: int) -> Load:
    """Each flow is taken to have as many messages as those of the busiest sender have."""
    networks, flows = networks_of(fabric, extent, None), traffic.flows()
    (sources, audiences, words), receivers = flows.listed(), flows.receivers
    senders = flows.senders[sources]
    per_word = traffic.port_loads(0, 1)[0].messages / np.bincount(senders, words).max()
    count = np.maximum(np.rint(words * per_word), 1).astype(np.int64)
    return networks.load(networks.writes(senders, receivers[audiences], words * WORD, count, network))


@lru_cache(maxsize=1 << 6)
def _rings(width: int, height: int) -> Topology:
    """As the tiles alone lie on network 0."""
    return Topology(offsets(width) % width, offsets(height) % height)
