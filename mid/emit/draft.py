"""The steps of one region while a strategy writes them. What it fetches leaves in one move, before its next step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct, structs

from tilewright.base.arrays import Ints, Shape
from tilewright.base.contents import Content
from tilewright.base.cursors import Shift
from tilewright.base.dtypes import I32, DType
from tilewright.base.tokens import Wait
from tilewright.frontend.graph.ir import Idiom, Node, Value
from tilewright.machine.description import Machine
from tilewright.machine.dram import Banking, Window
from tilewright.machine.fabrics.protocol import MoveCost
from tilewright.machine.trims import Trim
from tilewright.mid.cost import costs
from tilewright.mid.cost.quotes import Quote, Tariff
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.homes import Home, choose_home, default_layout, even_layout, home_in_array
from tilewright.mid.emit.names import Names
from tilewright.mid.emit.paging import READS, WRITES, choose_memory, expects_dram, new_array
from tilewright.mid.emit.prologues import Prologue
from tilewright.mid.emit.routes import Router
from tilewright.mid.emit.strides import as_it_lies, direct_window, keeps_blocks, whole_window, window_on
from tilewright.mid.ir.layout import Layout, Owners, Partition, split
from tilewright.mid.ir.steps import (
    Chain,
    Compute,
    Cost,
    Delivery,
    Dma,
    Launch,
    Load,
    Move,
    Paging,
    Probe,
    Relay,
    Reorder,
    Repeat,
    Statement,
    Tensor,
)
from tilewright.mid.ir.view import identity
from tilewright.mid.sites.site import Site
from tilewright.ops.kernel import Kernel, Scalar, StageResult, one_stage, stage
from tilewright.ops.views import Reshape, ShapeOps, swapped


class Placed(Struct, frozen=True):
    """A value is `ops` of `tensor`, with a `prologue` that its readers are left to run."""

    tensor: Tensor
    ops: ShapeOps = ()
    prologue: Prologue | None = None


# Gives one of so many parts of a transfer the pace of a library's reader or writer.
Pacer: TypeAlias = Callable[[Paging, int], Paging]


@dataclass
class _Pending:
    """What must run before the next step, in this order."""

    reads: list[Paging] = field(default_factory=list)
    early: list[Delivery] = field(default_factory=list)  # each by itself, as later ones read what it writes
    together: list[Delivery] = field(default_factory=list)
    prologues: list[Compute] = field(default_factory=list)
    chain: Chain | None = None


class Trimming(NamedTuple):
    """The reads of a `node` take this `trim`, by the `offsets` if only a run knows them."""

    node: Node
    trim: Trim
    offsets: Tensor | None


class Draft:
    def __init__(
        self, site: Site, machine: Machine, chooser: Chooser, placed: Mapping[Value, Placed], names: Names, passes: int
    ) -> None:
        self.site = site
        self.machine = machine
        self.chooser = chooser
        self.placed = dict(placed)
        self.loads: list[Load] = []
        self.idioms: list[Idiom] = []  # that run as one op
        self.code_bytes = 0
        self.names = names
        self.passes = passes  # how often its steps run
        self.buffers = 1  # for each block that comes from DRAM
        self.pacer: Pacer | None = None  # of the library's program that is being drafted
        self.head: Node | None = None  # the op that is being drafted, and those that could be its epilogue
        self.followers: Sequence[Node] = ()
        self._router = Router(machine, chooser, names, self.passes)
        self.tensor = self._router.tensor
        self._steps: list[Statement] = []
        self._pending = _Pending()
        self.fetched: dict[tuple[Value, ShapeOps, Layout], Tensor] = {}
        self._trimming: Trimming | None = None
        self._read_already: dict[tuple[str, Window], Tensor] = {}

    @property
    def steps(self) -> Sequence[Statement]:
        return self._steps

    @property
    def tariff(self) -> Tariff:
        """For the cycles of one pass."""
        return self.chooser.tariff._replace(byte=self.chooser.tariff.byte / max(self.passes, 1))

    def choose(
        self,
        key: str,
        options: Sequence[str] | Callable[[], Sequence[str]],
        quote: Callable[[], Quote] | None,
        **rest: Any,
    ) -> str:
        """As the chooser's `decide`, for options that are quoted by the pass."""
        return self.chooser.decide(key, options, quote=quote, passes=self.passes, **rest)

    def decide_memory(self, value: Value) -> None:
        """Asks now where the host is to put a value, so that the quotes of later decisions know."""
        if (base := self.site.resolve(value)[0]) not in self.placed and value.type.elements:
            choose_memory(self.site, self.machine, self.chooser, base)

    def is_paged(self, base: Value) -> bool:
        """Whether a stored value lies in DRAM, or is likely to be put there."""
        if placed := self.placed.get(base):
            return bool(placed.tensor.banking)
        return expects_dram(self.site, self.machine, self.chooser, base)

    def array(
        self, name: str, dtype: DType, shape: Shape, holds: Content | None = None, banking: Banking = "interleaved"
    ) -> Tensor:
        """A new array, by default in DRAM."""
        return new_array(self.names.fresh(name), dtype, shape, (), holds, banking)

    def scratch(self, name: str, words: int, owners: Owners) -> Tensor:
        """Working memory of a kernel."""
        tiles = len(owners.array)
        return self.tensor(f"{name}, working memory", I32, Layout(Partition((split(words * tiles, tiles),), owners)))

    def holder(self, value: Value) -> tuple["Draft", Value, ShapeOps]:
        """The draft that fetches a value, and the value as ops of one that this draft knows."""
        return self, value, ()

    def locate(self, value: Value, or_array: bool = False) -> Placed | None:
        """None for what the host provides, until someone has fetched it, and by default for what no tile holds."""
        base, ops = self.site.resolve(value)
        if (placed := self.placed.get(base)) is None or (placed.tensor.banking and not or_array):
            return None
        return Placed(placed.tensor, placed.ops + ops, placed.prologue)

    def locate_array(self, value: Value, sharded: bool = False) -> Placed | None:
        """If its pages can be asked for, or it is for the host to load and is to be an array."""
        base = self.site.resolve(value)[0]
        if base not in self.placed and (banking := choose_memory(self.site, self.machine, self.chooser, base)):
            self.settle(home_in_array(self.site, base, banking, sharded, self._may_tie))
        placed = self.locate(value, or_array=True)
        return placed if placed and (placed.tensor.banking or self._is_lent(placed)) else None

    @property
    def _may_tie(self) -> bool:
        return self.chooser.kernels == "custom"

    def _is_lent(self, placed: Placed) -> bool:
        """Whether a library's reader can ask the tiles that hold its shards for their pages."""
        return bool(self.pacer and placed.tensor.sharding and not placed.prologue)

    def tied(self, value: Value) -> Placed | None:
        """A constant as ops of the table that it is the transpose of, if that has its place."""
        placed = self.placed.get(table) if (table := self.site[value].tied) else None
        return placed and Placed(placed.tensor, (*placed.ops, swapped(2)))

    def left_to_reader(self, value: Value) -> Node | None:
        """The `gather` of a value whose matrices are still in their table."""
        base = self.site.resolve(value)[0]
        return None if base in self.placed else self.site[base].lookup

    def fetch(
        self, value: Value, layout: Layout, reader: Value, ops: ShapeOps = (), route: str = "", rearranges: bool = False
    ) -> Tensor:
        """`ops` of `value` in `layout`, for the next step. `route` is the key of the decision of how it travels.

        Block floats come as plain ones, unless they can come whole. If it `rearranges`, the host may load in any order.
        """
        base, leading = self.site.resolve(value)
        request = (base, leading + ops, layout)
        if fetched := self.fetched.get(request):
            return fetched
        may_relay = base in self.placed  # what is loaded here can be stored as a relay would leave it
        placed = self.placed.get(base) or self._load(*request, rearranges)
        holds = Content(self.site.labels.storage.get(base, value.name), "copy")
        name, source, ops = f"{holds.value} for {reader.name}", placed.tensor, placed.ops + leading + ops
        if placed.prologue:
            fetched = self._recomputed(structs.replace(placed, ops=ops), layout, name, route, holds)
        elif self._is_lent(placed) and (window := direct_window(source, ops, layout.partition)):
            is_in_place = source.layout == layout and window == whole_window(source)
            fetched = source if is_in_place else self._read(source, window, layout, name, holds)
        else:
            fetched = self._bring(source, ops, layout, name, route, may_relay, holds)
        self.fetched[request] = fetched
        return fetched

    def _recomputed(self, placed: Placed, layout: Layout, name: str, route: str, holds: Content) -> Tensor:
        """Where the shards of `layout` do not suit the prologue, it runs once on whole rows, and its result moves."""
        prologue, source = placed.prologue, placed.tensor
        assert prologue
        node, ops = prologue.node, placed.ops[prologue.leading :]
        smalls, view = [], None
        if not node.record.converts:
            if (view := prologue.seen_on(layout, ops)) is None:
                shape = node.result.shape
                rows = even_layout(shape, (*[1] * (len(shape) - 1), shape[-1]), self.machine)
                once = structs.replace(placed, ops=placed.ops[: prologue.leading])
                made = self._recomputed(once, rows, node.result.name, "", Content(node.result.name, "copy"))
                self.flush([node])
                return self._bring(made, ops, layout, name, route, may_relay=True, holds=holds)
            smalls = prologue.small_operands(layout, view)
        operands = []
        for at, (tensor, own, wanted) in enumerate([(source, placed.ops, layout), *smalls]):
            wanted = Layout(wanted.partition, wanted.panel and self.machine.panel(tensor.dtype))
            label = f"{name}, to {node.op}" if at == 0 else f"{tensor.name} for {name}"
            operands.append(self._bring(tensor, own, wanted, label, "" if at else route, may_relay=at == 0))
        fetched = self.tensor(name, node.result.dtype, layout, holds)
        probes = [Probe(node.result, StageResult(0), layout.partition, view.as_ops, copy=fetched.name)] if view else []
        kernel = prologue.kernel(len(layout.partition.shape))
        self._pending.prologues.append(self._call(kernel, operands, [fetched], layout, [node], probes=probes))
        return fetched

    @contextmanager
    def trimmed(self, trimming: Trimming | None) -> Iterator[None]:
        """What is fetched inside, straight from an array, comes only in part. So no later reader may share it."""
        fetched, self._trimming = dict(self.fetched), trimming
        yield
        self.fetched, self._trimming = fetched if trimming else self.fetched, None

    def load_plainly(self, value: Value) -> None:
        self._load(value, (), default_layout(value.shape, self.machine))

    def move(self, source: Tensor, layout: Layout, name: str, ops: ShapeOps = ()) -> Tensor:
        return self._bring(source, ops, layout, name)

    def copy_into(self, value: Value, target: Tensor, origin: Shape | None = None) -> None:
        """Has `value` fill a `target` in SRAM from `origin` on, or else all of it, before the next step."""
        (base, ops), shape = self.site.resolve(value), target.partition.shape
        if origin is None and value.shape != shape:
            ops += (Reshape(shape),)
        if (placed := self.placed.get(base)) is None:
            whole = origin is None or value.shape == shape
            placed = self._load(base, ops, target.layout if whole else default_layout(value.shape, self.machine))
        name, source, ops = f"{value.name} for {target.name}", placed.tensor, placed.ops + ops
        if target.dtype.format.block:
            self.converted(self._bring(source, ops, target.layout, name), target)
            return
        early, source, view = self._router.as_one_view(*self._movable(source, ops), name)
        self._queue([*early, self._router.plainly(source, view, target, origin)])

    def overwrite(self, target: Tensor, source: Tensor) -> None:
        if target.dtype.format.block:
            self.converted(source, target)
        else:
            self._queue([self._router.plainly(source, identity(source.partition.shape), target)])

    def write(self, array: Tensor, source: Tensor, nodes: Sequence[Node], onto: ShapeOps = ()) -> None:
        """All of an array in DRAM, or the part that the ops `onto` select, at once."""
        window, source = window_on(array, onto), self.as_type(source, array.dtype)
        assert window
        self.flush(nodes)
        self.finish(self.start_dma([Paging(array, window, source, True, WRITES)], nodes))

    def as_type(self, source: Tensor, dtype: DType) -> Tensor:
        """Packs plain floats that hold a block float, or unpacks one, where they lie."""
        if source.dtype == dtype:
            return source
        name = f"{source.name}, {'packed' if dtype.format.block else 'unpacked'}"
        return self.converted(source, self.tensor(name, dtype, source.layout))

    def start_dma(self, parts: Sequence[Paging], nodes: Sequence[Node]) -> str:
        if self.pacer:
            parts = [part if part.pace else self.pacer(part, len(parts)) for part in parts]
        step = Dma(tuple(parts), nodes=self.site.members(nodes), cost=costs.dram_cost(self.machine, parts))
        self._steps.append(replace(step, token=step.writes[0].name))
        return step.writes[0].name

    def launch(self, name: str, nodes: Sequence[Node], pacer: Pacer | None = None) -> None:
        """What is drafted from here on is another program. `with_programs` finds its tiles."""
        self.flush(nodes)
        self._steps.append(Launch(name, (), nodes=self.site.members(nodes)))
        self.pacer = pacer

    def describe(self, record: Callable[[Any], object]) -> None:
        """Gives the program that is being drafted a new record, which is made of the one that it has."""
        for at in reversed(range(len(self._steps))):
            if isinstance(step := self._steps[at], Launch):
                self._steps[at] = replace(step, record=record(step.record))
                return

    def join_program(self) -> None:
        """Takes back the launch that was just drafted, so that what follows is a part of the program before."""
        assert isinstance(self._steps[-1], Launch)
        del self._steps[-1]

    def chain(self, chain: Chain) -> None:
        """It runs right before the next kernel, which ends it."""
        self._pending.chain = chain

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
        shift: Shift | None = None,
    ) -> None:
        step = self._call(kernel, operands, results, domain, nodes, arguments, scratch, probes)
        if shift:
            cycles = costs.shifted_cycles(self.machine, kernel, operands, results, domain, shift)
            step = replace(step, shift=shift, cost=Cost(compute=cycles))
        self.add(step)

    def clear(self, tensor: Tensor, node: Node, value: float = 0) -> None:
        fill = stage("cast", [Scalar(value, tensor.dtype)], tensor.dtype, name="clear")
        self.compute(Kernel((fill,), (StageResult(0),)), [], [tensor], tensor.layout, [node])

    def converted(self, source: Tensor, target: Tensor, nodes: Sequence[Node] = ()) -> Tensor:
        """Casts a tensor into another of the same layout, and gives that."""
        self.compute(one_stage("cast", 1, target.dtype), [source], [target], target.layout, nodes)
        return target

    def extend(self, steps: Sequence[Statement], code_bytes: int = 0) -> None:
        """With steps that were drafted elsewhere. Nothing may be pending."""
        self._steps += steps
        self.code_bytes += code_bytes

    def add(self, step: Compute) -> None:
        self.flush(step.nodes)
        self._steps.append(step)

    def start(self, step: Move | Chain | Relay, cost: MoveCost) -> str:
        """Gives the token that a `finish` must name. Nothing may be pending."""
        self.code_bytes += cost.code_bytes
        token = step.writes[0].name
        self._steps.append(replace(step, token=token, switched=cost.switched, cost=Cost(fabric=cost.cycles)))
        return token

    def finish(self, token: str, streamed: bool = False) -> None:
        self._steps += (Wait(token, "first word" if streamed else "arrived"), Wait(token, "sent"))

    def flush(self, nodes: Sequence[Node]) -> None:
        """Runs what is pending, on behalf of `nodes`."""
        pending, self._pending, nodes = self._pending, _Pending(), self.site.members(nodes)
        if pending.reads:
            self.finish(self.start_dma(pending.reads, nodes))
        for delivery in pending.early:
            self._deliver([delivery], nodes)
        if pending.together:
            self._deliver(pending.together, nodes)
        self._steps += pending.prologues
        if chain := pending.chain:
            token = self.start(replace(chain, nodes=nodes), costs.chain_cost(self.machine, chain))
            self.finish(token, chain.kernel.streamed)

    @contextmanager
    def loop(self, index: str, count: int, nodes: Sequence[Node]) -> Iterator[None]:
        """What is drafted inside runs `count` times."""
        self.flush(nodes)
        outside, self._steps = self._steps, []
        yield
        self.flush(nodes)
        self._steps = [*outside, Repeat(index, count, tuple(self._steps))] if count else outside

    def _load(self, value: Value, ops: ShapeOps, wanted: Layout, rearranges: bool = False) -> Placed:
        return self.settle(choose_home(self.site, self.machine, self.chooser, value, ops, wanted, rearranges))

    def settle(self, home: Home) -> Placed:
        """Has the host load a value."""
        if self._may_tie and home.load.tensor.banking and (tied := self.tied(home.load.value)) and tied.tensor.banking:
            return self.placed.setdefault(home.load.value, tied)
        tensor = structs.replace(home.load.tensor, name=self.names.fresh(home.load.tensor.name))
        self.loads.append(structs.replace(home.load, tensor=tensor))
        self.placed[home.load.value] = placed = Placed(tensor, home.ops)
        return placed

    def _read(
        self,
        array: Tensor,
        window: Window,
        layout: Layout,
        name: str,
        holds: Content | None = None,
        whole: bool = False,
    ) -> Tensor:
        target = self.tensor(name, array.dtype, layout, holds)
        part = Paging(array, window, target, network=READS)
        if self._trimming and not whole:
            node, trim, offsets = self._trimming
            if offsets and not any(each.trim for each in self._pending.reads):
                self.flush([node])  # the offsets must have arrived
            part = part._replace(trim=trim, offsets=offsets)
        self._pending.reads.append(part)
        return target

    def _movable(self, source: Tensor, ops: ShapeOps) -> tuple[Tensor, ShapeOps]:
        """A move takes plain elements from tiles. Gives those, and the ops that remain."""
        if source.banking:
            window, shape, rest = as_it_lies(source, ops)
            layout = default_layout(shape, self.machine, source.dtype)
            if not keeps_blocks(source, window, layout.partition):
                window, shape, rest = whole_window(source), source.partition.shape, ops
                layout = default_layout(shape, self.machine, source.dtype)
            if (key := (source.name, window)) not in self._read_already:
                self._read_already[key] = self._read(source, window, layout, f"{source.name}, read", whole=True)
            source, ops = self._read_already[key], rest
        return self.as_type(source, source.dtype.plain), ops

    def _bring(
        self,
        source: Tensor,
        ops: ShapeOps,
        layout: Layout,
        name: str,
        route: str = "",
        may_relay: bool = False,
        holds: Content | None = None,
    ) -> Tensor:
        if source.banking or source.dtype.format.block:
            if source.banking and (window := direct_window(source, ops, layout.partition)):
                return self._read(source, window, layout, name, holds)
            if source.banking or window_on(source, ops) != whole_window(source) or source.partition != layout.partition:
                source, ops = self._movable(source, ops)
            else:
                return source
        early, source, view = self._router.as_one_view(source, ops, name)
        if view.is_identity and source.layout == layout:
            self._pending.early += early
            return source
        target = self.tensor(name, source.dtype, layout, holds)
        self._queue(early + self._router.by_choice(source, view, target, route, may_relay))
        return target

    def _queue(self, route: Sequence[Delivery]) -> None:
        self._pending.early += route[:-1]
        self._pending.together.append(route[-1])

    def _deliver(self, deliveries: Sequence[Delivery], nodes: tuple[Node, ...]) -> None:
        """Multicasts on static routes would starve each other of links, so each of them gets a move of its own."""
        moving = tuple(delivery for delivery in deliveries if not delivery.traffic.is_local)
        compete = self.machine.fabric.palette and sum(each.target.partition.replicas > 1 for each in moving) > 1
        for parts in zip(moving) if compete else [moving] * bool(moving):
            cost = costs.move_cost(self.machine, [delivery.traffic for delivery in parts])
            self.finish(self.start(Move(parts, nodes=nodes), cost))
        for delivery in deliveries:
            if delivery.staging or delivery.traffic.is_local:
                cycles = costs.reorder_cycles(self.machine, delivery.traffic)
                self._steps.append(Reorder(delivery, nodes=nodes, cost=Cost(compute=cycles)))

    def _call(
        self,
        kernel: Kernel,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        domain: Layout,
        nodes: Sequence[Node],
        arguments: Ints | None = None,
        scratch: Sequence[Tensor] = (),
        probes: Sequence[Probe] = (),
    ) -> Compute:
        cost = Cost(compute=costs.slowest_call(self.machine, kernel, operands, results, domain, arguments))
        parts = (kernel, tuple(operands), tuple(results), domain, arguments, tuple(scratch), tuple(probes))
        return Compute(*parts, nodes=self.site.members(nodes), cost=cost)
