"""How a tensor gets from one layout into another: a list of deliveries, of which each needs the one before."""

from dataclasses import dataclass
from functools import lru_cache

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.dtypes import I32, DType
from tilewright.machine.description import Machine
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.homes import default_layout, stored_once
from tilewright.mid.emit.names import Names
from tilewright.mid.ir.layout import Cuts, Layout, Partition
from tilewright.mid.ir.steps import Delivery, Tensor
from tilewright.mid.ir.traffic import Traffic
from tilewright.mid.ir.view import View, compose, identity
from tilewright.ops.views import ShapeOps

_traffic = lru_cache(maxsize=1 << 15)(Traffic)  # each remembers what it has worked out


@lru_cache(maxsize=1 << 10)
def _staging_layout(traffic: Traffic) -> Layout:
    return Layout(Partition((Cuts.of_sizes(traffic.staging_words()),), traffic.target.partition.owners))


@dataclass
class Router:
    machine: Machine
    chooser: Chooser
    names: Names

    def tensor(self, name: str, dtype: DType, layout: Layout, holds: Content | None = None) -> Tensor:
        return Tensor(self.names.fresh(name), dtype, layout, holds=holds)

    def as_one_view(self, source: Tensor, ops: ShapeOps, name: str) -> tuple[list[Delivery], Tensor, View]:
        """Stores as much of `ops` as one view cannot express. Gives those deliveries, their end, and its view."""
        deliveries = []
        view, remaining = compose(source.partition.shape, ops)
        while remaining:
            stored = self.tensor(f"{name}, rearranged", source.dtype, default_layout(view.shape, self.machine))
            deliveries.append(self.plainly(source, view, stored))
            source, (view, remaining) = stored, compose(view.shape, remaining)
        return deliveries, source, view

    def plainly(self, source: Tensor, view: View, target: Tensor, origin: Shape | None = None) -> Delivery:
        """In the first way that `by_choice` would offer."""
        traffic = _traffic(source.dtype, source.layout, view, target.layout, origin or (0,) * len(view.shape))
        return self._delivery(source, target, traffic, _ways(traffic)[0])

    def by_choice(self, source: Tensor, view: View, target: Tensor, key: str, may_relay: bool) -> list[Delivery]:
        traffic = _traffic(source.dtype, source.layout, view, target.layout, (0,) * len(view.shape))
        ways = _ways(traffic)
        if may_relay and target.partition.replicas > 1 and not traffic.is_local:
            ways = (*ways, "relayed")
        rejected = {} if "direct" in ways else {"direct": "its pieces are not whole, aligned words"}
        way = self.chooser.decide(key, ways, rejected=rejected) if key and ways[1:] else ways[0]
        if way != "relayed":
            return [self._delivery(source, target, traffic, way)]
        relay = self.tensor(f"{target.name}, relayed", source.dtype, stored_once(target.layout, source.dtype))
        return [self.plainly(source, view, relay), self.plainly(relay, identity(view.shape), target)]

    def _delivery(self, source: Tensor, target: Tensor, traffic: Traffic, way: str) -> Delivery:
        if way != "staged":
            return Delivery(source, target, traffic)
        staged = _traffic(traffic.dtype, traffic.source, traffic.view, traffic.target, traffic.origin, True)
        return Delivery(source, target, staged, self.tensor(f"{target.name}, staged", I32, _staging_layout(staged)))


def _ways(traffic: Traffic) -> tuple[str, ...]:
    if traffic.is_local:
        return ("direct",)
    if traffic.needs_staging:
        return ("staged",)
    return ("direct",) if traffic.keeps_rows else ("staged", "direct")
