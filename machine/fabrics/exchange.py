"""An all-to-all fabric that runs a static schedule after every tile has met."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import WORD
from tilewright.machine.fabrics.patterns import Pattern, messages_coded
from tilewright.machine.fabrics.protocol import Extent, FabricTable, Hops, MoveCost, Shuffle, Traffic
from tilewright.machine.fields import Whole

# Of its time, what a port loses in the simulator's schedule where all are about as busy, and uneven at both ends.
OUT_OF_STEP = 0.1


class ExchangeFabric(FabricTable, frozen=True, kw_only=True, tag="exchange"):
    efficiency: Annotated[float, Meta(ge=0.001, le=1)]
    message_cycles: Whole
    message_code_bytes: Whole
    sync_cycles: Whole

    engine: ClassVar[Literal["exchange"]] = "exchange"
    overlaps: ClassVar[bool] = False
    palette: ClassVar[None] = None

    def topology(self, extent: Extent) -> None:
        return None

    def move_cost(self, extent: Extent, parts: Sequence[Traffic]) -> MoveCost:
        cycles, messages = map(sum, zip(*(_busiest_tile(self, traffic) for traffic in parts), strict=True))
        return MoveCost(self._phase(cycles), messages * self.message_code_bytes)

    def rough_cycles(self, shuffle: Shuffle) -> Any:
        pace = np.maximum(1 / self.bytes_per_cycle, self.message_cycles / shuffle.message) / self.efficiency
        return self.sync_cycles + np.maximum(shuffle.sent, shuffle.received) * pace * (
            1 + OUT_OF_STEP * shuffle.is_uneven
        )

    def relay_cost(self, extent: Extent, tiles: Ints, legs: Sequence[tuple[Pattern, int]]) -> MoveCost:
        cycles = sum(math.ceil(size / self.bytes_per_cycle) for _, size in legs)
        return MoveCost(self._phase(cycles), messages_coded(tiles, [leg for leg, _ in legs]) * self.message_code_bytes)

    def chain_cost(self, extent: Extent, hops: Hops) -> MoveCost:
        hop = self._phase(math.ceil(hops.size / self.bytes_per_cycle)) + hops.call_cycles
        return MoveCost(hops.longest * hop, 2 * self.message_code_bytes)

    def _phase(self, port_cycles: int) -> int:
        return self.sync_cycles + math.ceil(port_cycles / self.efficiency)


@lru_cache(maxsize=1 << 15)
def _busiest_tile(fabric: ExchangeFabric, traffic: Traffic) -> tuple[int, int]:
    """The cycles until the last port is done, and the messages of the busiest tile."""
    sent, received = traffic.port_loads(WORD / fabric.bytes_per_cycle, fabric.message_cycles)
    lighter, busier = sorted((sent.cycles, received.cycles))
    if not (sent.is_even and received.is_even):
        flows, utilization = min(sent.flows, received.flows), lighter / busier
        clashes = OUT_OF_STEP * (flows - 1) * utilization**16 * (not sent.is_even and not received.is_even)
        busier += round(busier / flows * (_idle_turns(flows, utilization) + clashes))
    return busier, sent.messages + received.messages


def _idle_turns(flows: int, utilization: float) -> float:
    """For how many flows' time a port expects to stand idle, where uneven loads keep the ports out of step.

    With k partners left, all are busy with the probability `utilization` ** k, and then the first of them comes free
    after 1 / (k + 1) of a flow.
    """
    left = np.arange(1.0, flows)
    return float(utilization**left @ (1 / (left + 1)))
