"""The mid IR: whole-device steps on tensors that have a layout."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tilewright.base.arrays import Ints, Shape
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor, Shift
from tilewright.base.dtypes import DType
from tilewright.base.tokens import Start, Wait
from tilewright.frontend.graph.ir import Graph, Idiom, Node, Value
from tilewright.machine.chips import Carriage, Pair
from tilewright.machine.description import Machine
from tilewright.machine.dram import Banking, Paged, Sharding, Window
from tilewright.machine.fabrics.patterns import Pattern, Turns
from tilewright.machine.fabrics.topology import Topology
from tilewright.machine.paging import Asking, Pace
from tilewright.machine.trims import Trim
from tilewright.mid.ir.layout import Layout, Partition, bytes_by_tile, largest_shard, sharding_of
from tilewright.mid.ir.traffic import Traffic
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexRule
from tilewright.ops.kernel import Kernel, StageResult
from tilewright.ops.tolerance import NONE_STORED, Roundings
from tilewright.ops.views import Cutout, ShapeOps


class Tensor(Struct, frozen=True):
    """Tensors of one name share their memory.

    With a `stack` of (cursor, count) there is a slice like this for each pass of those loops, side by
    side, and a step sees the slice of the current pass.
    """

    name: str
    dtype: DType
    layout: Layout
    stack: tuple[tuple[Cursor, int], ...] = ()
    holds: Content | None = None
    banking: Banking | Literal[""] = ""  # of an array of pages, whose layout has only its shape

    @property
    def paged(self) -> Paged:
        shape = (*(count for _, count in self.stack), *self.partition.shape)
        return Paged(self.name, self.dtype, shape, self.banking or "sram", self.sharding)

    @property
    def sharding(self) -> Sharding | None:
        """If it is a matrix in equal shards, whose pages other tiles can find."""
        return None if self.banking or self.stack else sharding_of(self.partition)

    @property
    def partition(self) -> Partition:
        return self.layout.partition

    @property
    def slices(self) -> int:
        return math.prod(count for _, count in self.stack)

    @property
    def largest(self) -> Block:
        return largest_shard(self.layout, self.dtype)[0]

    def most_bytes_on(self, machine: Machine) -> int:
        """Of SRAM, on one tile."""
        if self.banking == "sram" and machine.dram:
            return self.paged.bytes_on_a_tile(machine.dram, machine.tile_count)
        return self.most_bytes

    @property
    def most_bytes(self) -> int:
        """Of its largest shard, in all its slices."""
        size = 0 if self.banking else largest_shard(self.layout, self.dtype)[1]
        return size * self.slices if self.stack else size

    def slice_at(self, cursor: Cursor) -> "Tensor":
        """Of the first axis, which must not be cut. Every row must be padded."""
        first, *rest = self.partition.cuts
        layout = replace(self.layout, partition=Partition(tuple(rest), self.partition.owners))
        return replace(self, layout=layout, stack=(*self.stack, (cursor, first.extent)))

    def slice_bytes(self) -> Ints:
        """By shard."""
        sizes: Ints = self.layout.geometry(self.dtype).bytes(self.dtype)
        return sizes

    def bytes_by_tile(self, machine: Machine) -> Ints:
        if self.banking:
            return np.full(machine.tile_count, self.most_bytes_on(machine))
        return bytes_by_tile(self.layout, self.dtype, machine.tile_count) * self.slices


class Delivery(Struct, frozen=True):
    """One tensor's share of a move. A staged one arrives in `staging`, and a `Reorder` finishes it."""

    source: Tensor
    target: Tensor
    traffic: Traffic
    staging: Tensor | None = None


class Assembly(NamedTuple):
    """A value is `ops` of a tensor of this `shape`, of which each of so many passes makes a `block`."""

    shape: Shape
    block: Cutout
    passes: int
    ops: ShapeOps


class Probe(Struct, frozen=True):
    """A graph value that a stage computes: `ops` of the tensor that `partition` describes."""

    value: Value
    result: StageResult
    partition: Partition
    ops: ShapeOps
    roundings: Roundings = NONE_STORED
    assemblies: tuple[Assembly, ...] = ()  # of the loops that make it, from the inside. The `ops` then give one block
    copy: str = ""  # tells apart the calls that each compute all of the value

    @property
    def name(self) -> str:
        return self.copy or self.value.name


class Cost(NamedTuple):
    """The cycles for which a step keeps each resource busy. Different resources can be busy at once."""

    compute: int = 0
    fabric: int = 0
    dram: int = 0


FREE = Cost()


@dataclass(frozen=True, kw_only=True)
class _Step:
    nodes: tuple[Node, ...] = ()  # that it works for
    cost: Cost = FREE


@dataclass(frozen=True)
class Move(_Step, Start):
    """Changes the layouts of some tensors."""

    kind: ClassVar[Literal["move"]] = "move"
    deliveries: tuple[Delivery, ...]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(delivery.source for delivery in self.deliveries)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(delivery.staging or delivery.target for delivery in self.deliveries)


@dataclass(frozen=True)
class Reorder(_Step):
    """Each tile puts elements that it already has in their places."""

    kind: ClassVar[Literal["copy"]] = "copy"
    delivery: Delivery

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.delivery.staging or self.delivery.source,)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.delivery.target,)


@dataclass(frozen=True)
class Compute(_Step):
    """One call on every owner of `domain`, with the integer `arguments` of its shard.

    With `turns`, which owners call and with what arguments depends on the pass of a loop. With a `shift`, only the
    arguments do. In several `pieces`, it takes its operands as they arrive, and its results can leave as it goes.
    """

    kind: ClassVar[Literal["compute"]] = "compute"
    kernel: Kernel
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    domain: Layout
    arguments: Ints | None = field(default=None, compare=False)
    scratch: tuple[Tensor, ...] = ()
    probes: tuple[Probe, ...] = ()
    turns: Turns | None = None
    shift: Shift | None = field(default=None, compare=False)
    pieces: int = 1

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.operands

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return self.results + self.scratch


@dataclass(frozen=True)
class Chain(_Step, Start):
    """A pipelined reduction, in lanes of shards that `previous` links.

    From the end of its lane, each tile combines its `own` shard with what is `incoming`, and passes the
    `outgoing` shard on. The first tile of a lane only receives: its call is the step that follows.
    """

    kind: ClassVar[Literal["chain"]] = "chain"
    kernel: Kernel
    own: Tensor
    incoming: Tensor
    outgoing: Tensor
    position: Ints = field(compare=False)  # by shard, from 0 at the start of its lane
    previous: Ints = field(compare=False)  # by shard
    arguments: Ints = field(compare=False)

    @property
    def ends(self) -> tuple[Ints, Ints]:
        """The tiles that send, and those that they send to."""
        tiles, senders = self.own.partition.tiles[:, 0], np.flatnonzero(self.position)
        return tiles[senders], tiles[self.previous[senders]]

    def colours(self, topology: Topology) -> Ints:
        """By shard, for its send. All the hops stream at once, so they are coloured together."""
        (senders, receivers), colours = self.ends, np.zeros(len(self.position), np.int64)
        colours[self.position > 0] = topology.colours(senders, np.arange(len(senders)), receivers[:, None])
        return colours

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.own, self.outgoing)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.incoming, self.outgoing)


class Leg(NamedTuple):
    """Each sender fills its receivers' shards of `target`, from `offset` bytes into its shard of `source`."""

    pattern: Pattern
    source: Tensor
    target: Tensor
    offset: int = 0


@dataclass(frozen=True)
class Relay(_Step, Start):
    """Messages on a grid of `tiles`, between ends that depend on the pass of a loop. Outside it, that is 0."""

    kind: ClassVar[Literal["move"]] = "move"
    loop: str
    tiles: Ints = field(compare=False)
    legs: tuple[Leg, ...]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(leg.source for leg in self.legs)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(leg.target for leg in self.legs)


class Indexing(NamedTuple):
    """Integers on the tiles that move a window, by `stride` for each: one for all of it, or one for each row.

    Or there is one for each entry of an axis of the array, whose elements are `entries_apart`.
    """

    tensor: Tensor
    stride: int
    rule: IndexRule
    op: str
    by_row: bool = False
    entries_apart: int = 0


class Paging(NamedTuple):
    """The tiles of `tensor` read it from a window on an `array`, or write it there.

    Its `indexings` scatter the window's rows over pages. A `pick` moves the window by whole pages. With a `pace` it is
    a library's, which can also read a tensor that has a `sharding`. With a `trim` it leaves out what no query sees,
    which the `offsets` on the tiles decide if there are any.
    """

    array: Tensor
    window: Window
    tensor: Tensor
    writes: bool = False
    network: int = 0
    indexings: tuple[Indexing, ...] = ()
    pick: Indexing | None = None
    pace: Pace | None = None
    trim: Trim | None = None
    offsets: Tensor | None = None

    @property
    def asking(self) -> Asking:
        scattered = bool(self.indexings)
        return Asking(self.array.paged, self.window, self.writes, self.network, scattered, self.pace, self.trim)

    @property
    def indices(self) -> tuple[Indexing, ...]:
        return (*self.indexings, self.pick) if self.pick else self.indexings

    @property
    def guides(self) -> tuple[Tensor, ...]:
        """What the tiles must hold before they can ask."""
        return (*(each.tensor for each in self.indices), *([self.offsets] if self.offsets else []))


@dataclass(frozen=True)
class Dma(_Step, Start):
    """A write in several `pieces` begins with the first piece of the call before it."""

    kind: ClassVar[Literal["move"]] = "move"
    parts: tuple[Paging, ...]
    pieces: int = 1

    @property
    def reads(self) -> tuple[Tensor, ...]:
        guides = (guide for part in self.parts for guide in part.guides)
        return (*(part.tensor if part.writes else part.array for part in self.parts), *guides)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(part.array if part.writes else part.tensor for part in self.parts)


class Crossing(NamedTuple):
    """For each of the `pairs` of chips, the sender's `source`, in this `shape`, fills the receiver's `target`.

    Along an axis that is `scattered`, the source has a part for each receiver, and along one that is `gathered`, the
    target has a place for each sender. A chip that no one sends to clears its target.
    """

    source: Tensor
    target: Tensor
    pairs: tuple[Pair, ...]
    shape: Shape
    scattered: int | None = None
    gathered: int | None = None


@dataclass(frozen=True)
class Link(_Step, Start):
    """A transfer between chips, for which these `tiles` wait. The links meet the chip's network at the first of them.

    One with no parts only signals. If it `is_early`, it may start with the program before it. One that `lingers`
    goes on beside later steps, until one of them touches its tensors.
    """

    kind: ClassVar[Literal["move"]] = "move"
    parts: tuple[Crossing, ...]
    carriage: Carriage
    tiles: tuple[int, ...]
    is_early: bool = False
    lingers: bool = False

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(part.source for part in self.parts)

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(part.target for part in self.parts)


@dataclass(frozen=True)
class Launch(_Step):
    """The runtime starts a program on some `tiles`, once every tile has finished the one before.

    The `record` is its library's own account of what was chosen for it.
    """

    kind: ClassVar[Literal["launch"]] = "launch"
    reads: ClassVar[tuple[Tensor, ...]] = ()
    writes: ClassVar[tuple[Tensor, ...]] = ()
    name: str
    tiles: tuple[int, ...]
    record: object = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Repeat:
    index: str
    count: int
    body: tuple["Statement", ...]


Step: TypeAlias = Move | Reorder | Compute | Chain | Relay | Dma | Link | Launch
Statement: TypeAlias = Step | Wait | Repeat


class Load(Struct, frozen=True):
    """The host writes `ops` of a value, reshaped, into a tensor: an input before each run, the others once."""

    value: Value
    tensor: Tensor
    role: Literal["constant", "state", "input"]
    ops: ShapeOps = ()


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    machine: Machine
    loads: tuple[Load, ...]
    steps: tuple[Statement, ...]
    outputs: Mapping[str, Tensor]
    estimate: int
    idioms: tuple[Idiom, ...] = ()  # that run as one op


def step_name(step: Step) -> str:
    """A few words for a step, wherever steps are listed."""
    match step:
        case Move():
            return "move " + " and ".join(dict.fromkeys(d.source.name for d in step.deliveries))
        case Relay():
            return "relay " + " and ".join(dict.fromkeys(tensor.name for tensor in step.writes))
        case Dma():
            return " and ".join(dict.fromkeys(f"{'write' if p.writes else 'read'} {p.array.name}" for p in step.parts))
        case Link():
            return (
                "link " + " and ".join(dict.fromkeys(t.name for t in step.writes)) if step.parts else "meet the chips"
            )
        case Launch():
            return f"launch {step.name}"
        case Reorder():
            return f"reorder {step.delivery.target.name}"
        case Chain():
            return f"chain of {step.kernel.name}"
        case Compute():
            return step.kernel.name


def each_step(steps: Sequence[Statement], passes: int = 1) -> Iterator[tuple[Step, int]]:
    """Every step once, with the number of times that it runs."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from each_step(step.body, passes * step.count)
        elif not isinstance(step, Wait):
            yield step, passes
