"""What fabrics of routers and links share. One kind differs from another by its topology alone."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import WORD
from tilewright.machine.fabrics.patterns import Pattern
from tilewright.machine.fabrics.protocol import Cargo, Colours, Extent, FabricTable, Hops, MoveCost
from tilewright.machine.fabrics.topology import Flows, Topology, box_colours
from tilewright.machine.fields import Whole


class RoutedFabric(FabricTable, frozen=True, kw_only=True):
    hop_cycles: Whole
    ramp_cycles: Whole
    store_cycles: Whole
    colours: Annotated[int, Meta(ge=0, le=4096)]
    host_colours: Whole
    reroute_cycles: Whole
    queues_multicasts: bool = False

    engine: ClassVar[Literal["mesh"]] = "mesh"
    overlaps: ClassVar[bool] = True
    message_cycles: ClassVar[int] = 0
    message_code_bytes: ClassVar[int] = 0

    def topology(self, extent: Extent) -> Topology:
        raise NotImplementedError

    @property
    def palette(self) -> Colours:
        return Colours(max(0, self.colours - self.host_colours), self.host_colours)

    @property
    def end_latency(self) -> int:
        """The cycles that a word spends outside the links."""
        return 2 * self.ramp_cycles + self.store_cycles

    def move_cost(self, extent: Extent, cargoes: Sequence[Cargo]) -> MoveCost:
        topology = self.topology(extent)
        reaches = [_reach(topology, cargo) for cargo in cargoes]
        switched = sum(reach.colours for reach in reaches) > self.palette.free
        cycles = sum(_busiest(topology, each, self.bytes_per_cycle, self.reroute_cycles * switched) for each in cargoes)
        return MoveCost(cycles + self.end_latency + self.hop_cycles * max(each.hops for each in reaches), 0, switched)

    def rough_cycles(self, size: Ints | int, tiles: Ints) -> Array:
        return np.asarray(np.sqrt(tiles) + size / self.bytes_per_cycle)

    def relay_cost(self, extent: Extent, tiles: Ints, legs: Sequence[tuple[Pattern, int]]) -> MoveCost:
        topology, flat, hops = self.topology(extent), tiles.ravel(), 0
        for pattern, _ in legs:
            for senders, receivers in pattern.typical(len(pattern.senders.first) // 2):
                hops = max(hops, topology.routes(flat[senders], topology.boxes(flat[receivers])).hops.max())
        switched = bool(sum(pattern.colour_count(tiles, topology) for pattern, _ in legs) > self.palette.free)
        busy = sum(math.ceil(size / self.bytes_per_cycle) + self.reroute_cycles * switched for _, size in legs)
        return MoveCost(int(busy + self.end_latency + self.hop_cycles * hops), 0, switched)

    def chain_cost(self, extent: Extent, hops: Hops) -> MoveCost:
        topology = self.topology(extent)
        flows = topology.flows(hops.senders, np.arange(len(hops.senders)), hops.receivers[:, None])
        routes = topology.routes(hops.senders, flows.boxes)
        sharing = topology.busiest_link(flows, np.ones_like(hops.senders))
        switched = bool(box_colours(topology.reach(flows)[1]).max() >= self.palette.free)
        hop = self.end_latency + self.hop_cycles * routes.hops.mean() + hops.launch + self.reroute_cycles * switched
        uncovered = max(0, math.ceil(hops.size / self.bytes_per_cycle) * sharing - hops.call_cycles)
        return MoveCost(math.ceil(hops.longest * hop) + uncovered, 0, switched)


class _Reach(NamedTuple):
    hops: int
    colours: int


@lru_cache(maxsize=2)
def _flows(topology: Topology, cargo: Cargo) -> tuple[Flows, Ints]:
    """And their words."""
    senders, audiences, words, receivers = cargo.flows()
    return topology.flows(senders, audiences, receivers), words


@lru_cache(maxsize=1 << 13)
def _reach(topology: Topology, cargo: Cargo) -> _Reach:
    hops, boxes = topology.reach(_flows(topology, cargo)[0])
    return _Reach(hops, int(box_colours(boxes).max()) + 1)


@lru_cache(maxsize=1 << 13)
def _busiest(topology: Topology, cargo: Cargo, bytes_per_cycle: float, setup: int) -> int:
    """The cycles of the busiest link or port."""
    flows, words = _flows(topology, cargo)
    loads = np.ceil(words * WORD / bytes_per_cycle).astype(np.int64) + setup
    return max(topology.busiest_link(flows, loads), *(int(np.bincount(ends, loads).max()) for ends in flows[:2]))
