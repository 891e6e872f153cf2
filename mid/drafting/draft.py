"""The steps of one region while a strategy writes them: moves are queued, and leave with the next kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tilewright.base.arrays import Ints, Shape
from tilewright.base.contents import Content
from tilewright.base.dtypes import I32, DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.choices import Chooser
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.plan import costs
from tilewright.mid.plan.layout import Cuts, Layout, Owners, Partition, even, first_replica, split, spread
from tilewright.mid.plan.steps import Chain, Compute, Delivery, Load, Move, Probe, Reorder, Repeat, Step, Tensor
from tilewright.mid.plan.traffic import Traffic
from tilewright.mid.plan.view import View, compose, identity
from tilewright.ops.kernel import Kernel, one_stage
from tilewright.ops.views import Reshape, ShapeOps

COLUMN_GRAIN = 4  # elements: a word of the narrowest type, so that a cast keeps the cuts aligned
SHORTEST_RUN = 32  # bytes of a row that a spread tensor keeps together, to bound the number of messages


@dataclass(frozen=True)
class Placed:
    """A value is `ops` of `tensor`, followed by a `cast` that its one reader is left to run."""

    tensor: Tensor
    ops: ShapeOps = ()
    cast: Node | None = None


def row_grains(rank: int, column_grain: int = COLUMN_GRAIN, row_grain: int = 1) -> Shape:
    return ((1,) * rank + (row_grain, column_grain))[2:]


def default_layout(shape: Shape, machine: Machine) -> Layout:
    grains = row_grains(len(shape))
    parts = grids.read(grids.even_grids(shape, grains, machine.tile_count)[0])
    return Layout(even(shape, parts[: len(shape)], grains))


_traffic = lru_cache(maxsize=1 << 15)(Traffic)  # each remembers what it has worked out


@lru_cache(maxsize=1 << 10)
def _staging_layout(traffic: Traffic) -> Layout:
    return Layout(Partition((Cuts.of_sizes(traffic.staging_words()),), traffic.target.partition.owners))


class Draft:
    def __init__(self, facts: Facts, machine: Machine, chooser: Chooser, placed: Mapping[Value, Placed]) -> None:
        self.facts = facts
        self.machine = machine
        self.chooser = chooser
        self.placed = dict(placed)
        self.steps: list[Step | Repeat] = []
        self.loads: list[Load] = []
        self.code_bytes = 0
        self._queued: list[Delivery] = []
        self._after_queued: list[Step] = []
        self._fetched: dict[tuple[Value, ShapeOps, Layout], Tensor] = {}
        self._names: dict[str, int] = {}

    def tensor(self, name: str, dtype: DType, layout: Layout, holds: Content | None = None) -> Tensor:
        self._names[name] = count = self._names.get(name, 0) + 1
        return Tensor(name if count == 1 else f"{name} ({count})", dtype, layout, holds=holds)

    def scratch(self, name: str, words: int, owners: Owners) -> Tensor:
        """Working memory of a kernel."""
        tiles = len(owners.array)
        return self.tensor(f"{name}, working memory", I32, Layout(Partition((split(words * tiles, tiles),), owners)))

    def locate(self, value: Value) -> Placed | None:
        """None for what the host provides, until someone has fetched it."""
        base, ops = self.facts.resolve(value)
        placed = self.placed.get(base)
        return placed and replace(placed, ops=placed.ops + ops)

    def fetch(self, value: Value, layout: Layout, reader: Value, ops: ShapeOps = (), route: str = "") -> Tensor:
        """`ops` of `value` in `layout`, once the queued moves have run. `route` is the key for how it travels."""
        base, leading = self.facts.resolve(value)
        request = (base, leading + ops, layout)
        if request not in self._fetched:
            loaded_here = base not in self.placed
            if loaded_here:
                self._load(*request)
            placed = self.placed[base]
            placed = replace(placed, ops=placed.ops + leading + ops)
            holds = Content(self.facts.storage_names.get(base, value.name), "copy")
            name = f"{holds.value} for {reader.name}"
            self._fetched[request] = self._bring(placed, layout, name, route, relayable=not loaded_here, holds=holds)
        return self._fetched[request]

    def move(self, source: Tensor, layout: Layout, name: str, ops: ShapeOps = ()) -> Tensor:
        return self._bring(Placed(source, ops), layout, name, route="", relayable=False)

    def copy_into(self, value: Value, target: Tensor, origin: Shape) -> None:
        """Queues `value` to fill `target` from `origin` on."""
        base, ops = self.facts.resolve(value)
        if base not in self.placed:
            whole = value.shape == target.partition.shape
            self._load(base, ops, target.layout if whole else default_layout(value.shape, self.machine))
        placed = self.placed[base]
        source, view = self._as_one_view(placed.tensor, placed.ops + ops, f"{value.name} for {target.name}")
        self._deliver(source, view, target, origin, route="", relayable=False)

    def overwrite(self, target: Tensor, source: Tensor) -> None:
        shape = source.partition.shape
        self._deliver(source, identity(shape), target, (0,) * len(shape), route="", relayable=False)

    def compute(
        self,
        kernel: Kernel,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        domain: Layout,
        nodes: Sequence[Node],
        *,
        arguments: Ints | None = None,
        scratch: Sequence[Tensor] = (),
        probes: Sequence[Probe] = (),
    ) -> None:
        self.flush(nodes)
        most = () if arguments is None else costs.heaviest_arguments(kernel, arguments)
        price = costs.call_price(self.machine, kernel, operands, results, domain, most)
        parts = (kernel, tuple(operands), tuple(results), domain, arguments, tuple(scratch), tuple(probes))
        self.steps.append(Compute(*parts, nodes=tuple(nodes), estimate=price.cycles))

    def chain(self, chain: Chain) -> None:
        """Queues `chain` to run after the queued moves, right before the next kernel, which ends it."""
        cost = costs.chain_cost(self.machine, chain)
        self.code_bytes += cost.code_bytes
        self._after_queued.append(replace(chain, estimate=cost.cycles, switched=cost.switched))

    def flush(self, nodes: Sequence[Node]) -> None:
        """Runs the queued moves as one, on behalf of `nodes`."""
        if self._queued:
            cost = costs.move_cost(self.machine, [delivery.traffic for delivery in self._queued])
            self.code_bytes += cost.code_bytes
            self.steps.append(Move(tuple(self._queued), cost.switched, estimate=cost.cycles))
        self.steps += sorted(self._after_queued, key=lambda step: isinstance(step, Chain))
        self._queued, self._after_queued = [], []
        if nodes:
            self.steps = [s if isinstance(s, Repeat) or s.nodes else replace(s, nodes=tuple(nodes)) for s in self.steps]

    def _load(self, value: Value, ops: ShapeOps, wanted: Layout) -> None:
        """Chooses where the host puts an input or a constant that is first wanted as `ops` of it in `wanted`."""
        constant = value in self.facts.constants
        name = self.facts.storage_names.get(value, value.name)
        view, remaining = compose(value.shape, ops)
        if remaining or not view.is_reshape:
            home = default_layout(value.shape, self.machine)
        else:
            shared = wanted.partition.replicas > 1
            options = ["resident", "once", "single"] if constant else ["once", "single"]
            rejected = {} if constant else {"resident": "an input arrives once, and is not replicated by the host"}
            storage = self.chooser.decide(
                f"{name}.storage",
                options if shared else options[:1],
                rejected=rejected,
                fault=lambda text: None if text in options else "there is no such way to store it",
            )
            if storage == "resident" or not shared:
                home = wanted
            elif storage == "once":
                home = Layout(spread(wanted.partition, wanted.panel or SHORTEST_RUN // value.dtype.size), wanted.panel)
            else:
                home = Layout(first_replica(wanted.partition), wanted.panel)
        loops = tuple((index.name, self.facts.passes[index]) for index in self.facts.constants.get(value, ()))
        tensor = Tensor(name, value.dtype, home, loops, Content(name, "stored"))
        self.loads.append(Load(value, tensor, constant))
        self.placed[value] = Placed(tensor, (Reshape(value.shape),))

    def _bring(
        self, placed: Placed, layout: Layout, name: str, route: str, relayable: bool, holds: Content | None = None
    ) -> Tensor:
        if placed.cast:
            return self._bring_and_cast(placed, layout, name, route, holds)
        source, view = self._as_one_view(placed.tensor, placed.ops, name)
        if view.is_identity and source.layout == layout:
            return source
        target = self.tensor(name, source.dtype, layout, holds)
        self._deliver(source, view, target, (0,) * len(view.shape), route, relayable)
        return target

    def _bring_and_cast(self, placed: Placed, layout: Layout, name: str, route: str, holds: Content | None) -> Tensor:
        assert placed.cast
        wide = Layout(layout.partition, layout.panel and self.machine.panel(placed.tensor.dtype))
        operand = self._bring(replace(placed, cast=None), wide, f"{name}, to cast", route, relayable=True)
        result = self.tensor(name, placed.cast.result.dtype, layout, holds)
        kernel = one_stage("cast", 1, result.dtype)
        cycles = costs.call_price(self.machine, kernel, [operand], [result], layout).cycles
        self._after_queued.append(Compute(kernel, (operand,), (result,), layout, nodes=(placed.cast,), estimate=cycles))
        return result

    def _as_one_view(self, source: Tensor, ops: ShapeOps, name: str) -> tuple[Tensor, View]:
        """Stores as much of `ops` as one view cannot express."""
        view, remaining = compose(source.partition.shape, ops)
        while remaining:
            stored = self.tensor(f"{name}, rearranged", source.dtype, default_layout(view.shape, self.machine))
            self._deliver_now(source, view, stored)
            source = stored
            view, remaining = compose(view.shape, remaining)
        return source, view

    def _deliver_now(self, source: Tensor, view: View, target: Tensor) -> None:
        waiting = self._queued, self._after_queued
        self._queued, self._after_queued = [], []
        self._deliver(source, view, target, (0,) * len(view.shape), route="", relayable=False)
        self.flush(())
        self._queued, self._after_queued = waiting

    def _deliver(self, source: Tensor, view: View, target: Tensor, origin: Shape, route: str, relayable: bool) -> None:
        traffic = _traffic(source.dtype, source.layout, view, target.layout, origin)
        if view.is_identity and source.partition == target.partition:
            self._reorder(Delivery(source, target, traffic))
            return
        ways = ["direct"] if traffic.keeps_rows else ["staged", "direct"]
        rejected = {}
        if traffic.needs_staging:
            ways, rejected = ["staged"], {"direct": "its pieces are not whole, aligned words"}
        if relayable and target.partition.replicas > 1:
            ways.append("relayed")
        way = self.chooser.decide(route, ways, rejected=rejected) if route and ways[1:] else ways[0]
        if way == "relayed":
            panel = target.layout.panel
            layout = Layout(spread(target.partition, panel or SHORTEST_RUN // source.dtype.size), panel)
            relay = self.tensor(f"{target.name}, relayed", source.dtype, layout)
            self._deliver_now(source, view, relay)
            self._deliver(relay, identity(view.shape), target, origin, route="", relayable=False)
        elif way == "staged":
            traffic = _traffic(source.dtype, source.layout, view, target.layout, origin, True)
            staging = self.tensor(f"{target.name}, staged", I32, _staging_layout(traffic))
            self._queued.append(Delivery(source, target, traffic, staging))
            self._reorder(self._queued[-1])
        else:
            self._queued.append(Delivery(source, target, traffic))

    def _reorder(self, delivery: Delivery) -> None:
        self._after_queued.append(Reorder(delivery, estimate=costs.reorder_cycles(self.machine, delivery.traffic)))
