"""A grid of routers, with a link each way between neighbours."""

from functools import lru_cache

from tilewright.machine.fabrics.protocol import Extent
from tilewright.machine.fabrics.routed import RoutedFabric
from tilewright.machine.fabrics.topology import Topology, offsets


class MeshFabric(RoutedFabric, frozen=True, kw_only=True, tag="mesh"):
    def topology(self, extent: Extent) -> Topology:
        return _straight(*extent)


@lru_cache(maxsize=1 << 6)
def _straight(width: int, height: int) -> Topology:
    return Topology(offsets(width), offsets(height))
