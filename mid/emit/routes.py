"""How a tensor gets from one layout into another: a list of deliveries, of which each needs the one before."""

from dataclasses import dataclass
from functools import lru_cache, partial

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.dtypes import I32, DType
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.protocol import MoveCost
from tilewright.mid.cost import costs, rough
from tilewright.mid.cost.quotes import Quote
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
    passes: int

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
        way, quote = ways[0], partial(self._quote, traffic, ways)
        if key and ways[1:]:
            way = self.chooser.decide(key, ways, rejected=rejected, quote=quote, passes=self.passes, is_exact=True)
        if way != "relayed":
            return [self._delivery(source, target, traffic, way)]
        relay = self.tensor(f"{target.name}, relayed", source.dtype, stored_once(target.layout, source.dtype))
        return [self.plainly(source, view, relay), self.plainly(relay, identity(view.shape), target)]

    def _quote(self, traffic: Traffic, ways: tuple[str, ...]) -> Quote:
        """Exactly, but for a relay that two waits and the receivers' ports alone rule out."""
        machine, dtype, size = self.machine, traffic.dtype, traffic.most_elements * traffic.dtype.size
        prices = [self._price(traffic, way) for way in ways if way != "relayed"]
        if "relayed" in ways:
            least = rough.from_nearby(machine, size) + rough.latency(machine)
            prices.append(Quote(least + 1, prices[0].permanent, size / traffic.target.partition.replicas))
            if least < min(price.cycles for price in prices[:-1]):
                relay = stored_once(traffic.target, dtype)
                legs = ((traffic.source, traffic.view, relay), (relay, identity(traffic.view.shape), traffic.target))
                traffics = (_traffic(dtype, *leg, traffic.origin) for leg in legs)
                prices[-1] = sum((self._price(leg, _ways(leg)[0]) for leg in traffics), Quote(0, 0, prices[-1].working))
        return Quote.of_each(*prices, doubt=0)

    def _price(self, traffic: Traffic, way: str) -> Quote:
        own = _staged(traffic) if way == "staged" else traffic
        cycles, code_bytes, *_ = MoveCost(0) if own.is_local else costs.move_cost(self.machine, [own])
        if own.staged or own.is_local:
            return Quote(
                cycles + costs.reorder_cycles(self.machine, own), code_bytes, own.most_elements * own.dtype.size
            )
        return Quote(cycles, code_bytes)

    def _delivery(self, source: Tensor, target: Tensor, traffic: Traffic, way: str) -> Delivery:
        if way != "staged":
            return Delivery(source, target, traffic)
        staged = _staged(traffic)
        return Delivery(source, target, staged, self.tensor(f"{target.name}, staged", I32, _staging_layout(staged)))


def _staged(traffic: Traffic) -> Traffic:
    return _traffic(traffic.dtype, traffic.source, traffic.view, traffic.target, traffic.origin, True)


def _ways(traffic: Traffic) -> tuple[str, ...]:
    if traffic.is_local:
        return ("direct",)
    if traffic.needs_staging:
        return ("staged",)
    return ("direct",) if traffic.keeps_rows else ("staged", "direct")
