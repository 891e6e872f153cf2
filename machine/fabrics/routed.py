"""What fabrics of routers and links share. One kind differs from another by its topology alone."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import WORD
from tilewright.machine.fabrics.patterns import Pattern
from tilewright.machine.fabrics.protocol import Colours, Extent, FabricTable, Hops, MoveCost, Shuffle, Traffic
from tilewright.machine.fabrics.topology import Load, Routes, Topology, one_to_each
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

    def move_cost(self, extent: Extent, parts: Sequence[Traffic]) -> MoveCost:
        """Each sender sends the parts in turn, and so they are taken to follow one another."""
        topology, free = self.topology(extent), self.palette.free
        switched = any(count > free for count in accumulate(_colour_count(topology, part, free) for part in parts))
        pace = WORD / self.bytes_per_cycle, self.reroute_cycles * switched, self.hop_cycles
        busy, latency, _, longest = zip(*(_load(topology, part, *pace) for part in parts), strict=True)
        return MoveCost(max(sum(busy) + max(latency), *longest) + self.end_latency, 0, switched)

    def rough_cycles(self, shuffle: Shuffle) -> Any:
        pace = 1 / self.bytes_per_cycle + (shuffle.routes > self.palette.free) * self.reroute_cycles / shuffle.flow
        busiest = np.maximum(np.maximum(shuffle.sent, shuffle.received), shuffle.crossing)
        return busiest * pace + self.end_latency + self.hop_cycles * shuffle.hops

    def relay_cost(self, extent: Extent, tiles: Ints, legs: Sequence[tuple[Pattern, int]]) -> MoveCost:
        topology, flat, hops = self.topology(extent), tiles.ravel(), 0
        for pattern, _ in legs:
            for senders, receivers in pattern.typical(len(pattern.senders.first) // 2):
                hops = max(hops, topology.hops(flat[senders], flat[receivers]).max())
        switched = bool(sum(pattern.colour_count(tiles, topology) for pattern, _ in legs) > self.palette.free)
        busy = sum(math.ceil(size / self.bytes_per_cycle) + self.reroute_cycles * switched for _, size in legs)
        return MoveCost(int(busy + self.end_latency + self.hop_cycles * hops), 0, switched)

    def chain_cost(self, extent: Extent, hops: Hops) -> MoveCost:
        """The first word runs down the slowest lane, behind the streams of the other lanes that share its links."""
        topology, receivers = self.topology(extent), hops.receivers[:, None]
        routes = topology.routes(one_to_each(hops.senders, receivers))
        switched = routes.colour_count(self.palette.free) > self.palette.free
        setup, words = self.reroute_cycles * switched, math.ceil(hops.size / self.bytes_per_cycle)
        latencies = self.hop_cycles * topology.hops(hops.senders, receivers) + (self.end_latency + hops.launch + setup)
        held = max(setup + words, hops.call_cycles - hops.launch)  # a send lasts until the call that feeds it ends
        behind = (topology.load(routes, 1.0).link - 1) * held
        first_word = int(np.bincount(hops.lanes, latencies).max()) - hops.launch
        return MoveCost(first_word + behind + max(hops.launch, words - hops.call_cycles), 0, switched)


@lru_cache(maxsize=4)
def _routes(topology: Topology, traffic: Traffic) -> Routes:
    return topology.routes(traffic.flows())


@lru_cache(maxsize=1 << 14)
def _colour_count(topology: Topology, traffic: Traffic, limit: int) -> int:
    return _routes(topology, traffic).colour_count(limit)


@lru_cache(maxsize=1 << 14)
def _load(topology: Topology, traffic: Traffic, word_cycles: float, setup_cycles: int, hop_cycles: int) -> Load:
    return topology.load(_routes(topology, traffic), word_cycles, setup_cycles, hop_cycles)
