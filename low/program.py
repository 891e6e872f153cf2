"""The low IR: an ordered list of steps, each a table with a row per tile or transfer.

One tile's program is the rows that name it. Addresses and sizes are in bytes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Ints, Shape, sum_by
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor, Shift
from tilewright.base.dtypes import DType
from tilewright.base.errors import InvalidProgram
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import Start, Wait
from tilewright.low.messages import Messages, Receives, Sends, bank_bytes, through_ports
from tilewright.machine.chips import Carriage, Pair
from tilewright.machine.description import Machine
from tilewright.machine.dram import Paged
from tilewright.machine.fabrics.patterns import Pattern, Turns
from tilewright.machine.fabrics.protocol import BankAccess, network_of
from tilewright.machine.paging import Asking, bank_accesses
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexRule
from tilewright.ops.kernel import Kernel, Signature, StageResult
from tilewright.ops.views import ShapeOps

Passes: TypeAlias = Mapping[str, int]  # the pass that each enclosing loop is in
NO_LOOP: Passes = {}
REMEMBERED_PLACES = 1 << 21  # of one relay's grid, over its recent passes
Role: TypeAlias = Literal["code", "constant", "state", "input", "output", "temporary"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A buffer is SRAM on some tiles, in ascending order. It is live from the step `first` to the step `last`."""

    name: str
    role: Role
    tiles: Ints
    sizes: Ints
    addresses: Ints
    first: int
    last: int
    holds: Content | None = None

    @property
    def is_permanent(self) -> bool:
        return self.role in ("code", "constant", "state")

    def rows(self, tiles: Ints) -> Ints:
        rows, stranger = _rows(self.tiles, tiles)
        if stranger is not None:
            raise InvalidProgram(f"tile {stranger} has no buffer `{self.name}`")
        return rows

    def size_on(self, tile: int) -> int:
        return int(self.sizes[self.tiles == tile].sum())


@once_per_table
def _rows(owners: Ints, tiles: Ints) -> tuple[Ints, int | None]:
    rows = np.minimum(np.searchsorted(owners, tiles), len(owners) - 1)
    return rows, next(map(int, tiles[owners[rows] != tiles]), None)


@once_per_table
def picked(column: Ints, rows: Ints) -> Ints:
    return column[rows]


class Address(NamedTuple):
    """It has a column of addresses inside one buffer, and how far each pass of a loop moves them."""

    buffer: str
    start: Ints
    strides: tuple[tuple[Cursor, Ints], ...] = ()

    def at(self, passes: Passes) -> Ints:
        return sum((stride * cursor.at(passes) for cursor, stride in self.strides), self.start)

    def take(self, rows: Ints) -> "Address":
        return Address(self.buffer, self.start[rows], tuple((cursor, by[rows]) for cursor, by in self.strides))


class Label(NamedTuple):
    """A label names the step of the plan that a step comes from. `values` and `lines` are those of the source."""

    number: int
    kind: Literal["compute", "move", "copy", "chain", "launch"]
    name: str
    values: tuple[str, ...]
    lines: tuple[int, ...]
    estimate: int
    passes: int
    within: str = ""  # the line of an imported def
    merged: tuple[str, ...] = ()  # the products that run as one


class Form(NamedTuple):
    """A form is what calls of one price have in common."""

    signature: Signature
    arguments: tuple[int, ...] = ()


class Watch(NamedTuple):
    """A watch names a source value that a stage computes, with the place of each row's shard in it.

    Only checks use it.
    """

    name: str
    result: StageResult
    shape: Shape
    origins: Ints


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel is called on each of `tiles`. Runs of `replicas` rows do the same work.

    With `turns`, each pass of a loop has its own rows and arguments, which `at` looks up. With a `shift`, it has its
    own arguments and one of the `shifted_forms`, and the call of a pass names this one as its `whole`. In several
    `pieces`, it works on its operands while they arrive.
    """

    label: Label
    kernel: Kernel
    tiles: Ints
    forms: tuple[Form, ...]
    form: Ints
    arguments: Ints
    operands: tuple[Address, ...]
    results: tuple[Address, ...]
    watches: tuple[Watch, ...] = ()
    replicas: int = 1
    turns: Turns | None = None
    priced_by_row: bool = False
    shift: Shift | None = None
    shifted_forms: Sequence[tuple[tuple[Form, ...], Ints]] = ()
    whole: "Call | None" = None
    pieces: int = 1
    _shifted: dict[int, "Call"] = field(default_factory=dict, init=False, repr=False)

    def take(self, rows: Ints) -> "Call":
        used, form = np.unique(self.form[rows], return_inverse=True) if self.forms[1:] else ([0], 0 * rows)
        return replace(
            self,
            tiles=self.tiles[rows],
            forms=tuple(self.forms[index] for index in used),
            form=form,
            arguments=self.arguments[rows],
            operands=tuple(where.take(rows) for where in self.operands),
            results=tuple(where.take(rows) for where in self.results),
        )

    @property
    def loops(self) -> tuple[str, ...]:
        """Those whose passes decide which tiles call, or with what arguments."""
        if self.shift:
            return tuple(dict.fromkeys(cursor.loop for cursor, _ in self.shift.terms if cursor.loop))
        return (self.turns.loop,) if self.turns else ()

    def at(self, passes: Passes) -> "Call | None":
        if self.shift:
            if (row := self.shift.row(passes)) not in self._shifted:
                (forms, form), arguments = self.shifted_forms[row], self.shift.arguments[row]
                self._shifted[row] = replace(self, forms=forms, form=form, arguments=arguments, shift=None, whole=self)
            return self._shifted[row]
        if self.turns is None:
            return self
        rows, arguments = self.turns.at(passes[self.turns.loop])
        return replace(self.take(rows), arguments=arguments, turns=None, priced_by_row=True) if len(rows) else None


@dataclass(frozen=True, eq=False)
class Transfers:
    """These messages fill one buffer, at their addresses.

    `source` is shaped like their senders, and `target` like their receivers. On a mesh each audience has a colour,
    and on a torus all the messages take one `network`.
    """

    messages: Messages
    source: Address
    target: Address
    colours: Ints | None = None
    network: int = 0

    @property
    def sends(self) -> Sends:
        return self.messages.sends

    @property
    def receives(self) -> Receives:
        return self.messages.receives

    @property
    def receivers(self) -> Ints:
        return self.messages.receivers


@dataclass(frozen=True, eq=False)
class Exchange(Start):
    """A `stream` is sent while the streamed call before it makes it."""

    label: Label
    parts: tuple[Transfers, ...]
    stream: bool = False
    banks: Ints | None = None  # `[read or written, bank]`: the bytes, where it stands for a `DramExchange`

    def at(self, passes: Passes) -> "Exchange":
        return self


class LegMessages(NamedTuple):
    """A leg's messages have `size` bytes. The addresses and the colours have an entry for each place on the grid."""

    pattern: Pattern
    source: Address
    target: Address
    size: int
    colours: Ints | None = None


@dataclass(frozen=True, eq=False)
class RelayExchange(Start):
    """The ends of this exchange, on a grid of `tiles`, depend on the pass of a loop."""

    label: Label
    loop: str
    tiles: Ints
    legs: tuple[LegMessages, ...]
    _recent: dict[bytes, Exchange | None] = field(default_factory=dict, init=False, repr=False)

    def at(self, passes: Passes) -> Exchange | None:
        """Passes that are alike get the same object, so that its schedule can be kept."""
        number = passes.get(self.loop, 0)
        key = b"".join(leg.pattern.key(number) for leg in self.legs)
        if key not in self._recent:
            if len(self._recent) > min(max(self.tiles.shape), REMEMBERED_PLACES // self.tiles.size):
                del self._recent[next(iter(self._recent))]
            groups = ((ends, leg) for leg in self.legs for ends in leg.pattern.groups(number))
            parts = tuple(
                whole_shards(
                    self.tiles.ravel(),
                    *ends,
                    leg.source,
                    leg.target,
                    leg.size,
                    leg.colours,
                    network_of(part, relayed=True),
                )
                for part, (ends, leg) in enumerate(groups)
            )
            exchange = Exchange(self.label, parts, token=self.token, switched=self.switched)
            self._recent[key] = exchange if parts else None
        return self._recent[key]


def whole_shards(
    tiles: Ints,
    senders: Ints,
    receivers: Ints,
    source: Address,
    target: Address,
    size: Ints | int,
    colours: Ints | None,
    network: int,
) -> Transfers:
    """Each of `senders` has one message for its row of `receivers`. Both index the tiles, addresses and colours."""
    audience, zeros = np.arange(len(senders)), np.zeros_like(senders)
    sends = Sends(tiles[senders], audience, zeros, zeros + size, zeros + 1, zeros, zeros)
    receives, own = Receives(sends.sender, audience, sends.size), None if colours is None else colours[senders]
    messages = Messages(sends, receives, sends.sender, tiles[receivers], audience, zeros)
    return Transfers(messages, source.take(senders), target.take(receivers), own, network)


class Strided(NamedTuple):
    """Element j of run i lies at `offset + i * stride + j * step`."""

    offset: Ints
    step: Ints
    stride: Ints


@dataclass(frozen=True, eq=False)
class Copy:
    """Each row moves `count` runs of `length` elements within every tile of one row of `tiles`."""

    label: Label
    dtype: DType
    traits: tuple[str, ...]
    tiles: Ints
    source: Address
    target: Address
    group: Ints
    length: Ints
    count: Ints
    reads: Strided
    writes: Strided

    def at(self, passes: Passes) -> "Copy":
        return self

    @property
    def elements(self) -> Ints:
        """Counts the elements that each row of `tiles` moves."""
        return _elements(self.group, self.length, self.count, len(self.tiles))


@once_per_table
def _elements(group: Ints, length: Ints, count: Ints, groups: int) -> Ints:
    return sum_by(group, length * count, groups)


@dataclass(frozen=True, eq=False)
class Loop:
    index: str
    count: int
    body: tuple["Step | Wait | Loop", ...]


@dataclass(frozen=True, eq=False)
class HostCopy:
    """The host writes or reads this tensor: shard i starts at `origins[i]` and lies on `tiles[i]`.

    With `loops` there is one such tensor for each of their passes. It is `ops` of what the host has. One in DRAM is
    an `array`, and has no shards.
    """

    name: str
    dtype: DType
    shape: Shape
    origins: Ints
    blocks: tuple[Block, ...]
    block: Ints
    tiles: Ints
    address: Address
    loops: tuple[tuple[Cursor, int], ...] = ()
    ops: ShapeOps = ()
    array: Paged | None = None

    @property
    def shard_bytes(self) -> Ints:
        return np.array([block.bytes for block in self.blocks], np.int64)[self.block]


class Indices(NamedTuple):
    """The tiles hold these integers, which move a window by `stride` for each: all of it, or each row by itself.

    Or there is one for each entry of an axis of the array, whose elements are `entries_apart`.
    """

    held: HostCopy
    stride: int
    rule: IndexRule
    op: str
    by_row: bool
    entries_apart: int


class DramAccess(NamedTuple):
    """The `shards` are read from a window on an array, or written there. One with a sharding is `held` by tiles.

    The tiles may hold the `offsets` by which a read is trimmed.
    """

    asking: Asking
    shards: HostCopy
    extents: Ints
    indices: tuple[Indices, ...]
    held: HostCopy | None = None
    offsets: HostCopy | None = None


class Met(NamedTuple):
    """The `offsets` that a step met in a run, with an axis for each of the `loops` around it, and last the users."""

    loops: tuple[str, ...]
    offsets: Ints

    def at(self, passes: Mapping[str, Any]) -> Ints:
        return np.asarray(self.offsets[tuple(passes[loop] for loop in self.loops)])


@dataclass(frozen=True, eq=False)
class DramExchange(Start):
    """Data moves between the tiles and the banks. Which banks depends on the passes of the loops around it.

    A write in several `pieces` begins with the first piece of the call before it.
    """

    label: Label
    machine: Machine
    parts: tuple[DramAccess, ...]
    pieces: int = 1
    met: Met | None = None
    _known: dict[bytes, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def tiles(self) -> Ints:
        return np.unique(np.concatenate([part.shards.tiles.ravel() for part in self.parts]))

    def access(self, part: DramAccess, passes: Passes) -> list[BankAccess]:
        shards, offsets = part.shards, self.met.at(passes) if self.met and part.offsets else None
        return bank_accesses(self.machine, part.asking, shards.tiles, shards.origins, part.extents, passes, offsets)

    def accesses(self, passes: Passes) -> tuple[BankAccess, ...]:
        """Passes that are alike get the same object."""
        own = tuple(access for part in self.parts for access in self.access(part, passes))
        known: tuple[BankAccess, ...] = self._known.setdefault(b"".join(a.requests.bytes.tobytes() for a in own), own)
        return known

    def at(self, passes: Passes) -> Exchange | None:
        """Gives the exchange that times it on a fabric whose banks use the ports of tiles."""
        accesses, machine = self.accesses(passes), self.machine
        assert machine.dram
        if (key := id(accesses).to_bytes(8)) not in self._known:
            ports = machine.fabric.tiles_at_banks(machine.grid, machine.dram)
            tables = (through_ports(each, ports, machine.dram) for each in accesses if each.requests.count.any())
            nowhere = Address("", np.zeros(0, np.int64))
            parts = tuple(Transfers(table, nowhere, nowhere) for table in tables)
            self._known[key] = (
                Exchange(self.label, parts, banks=bank_bytes(accesses), token=self.token) if parts else None
            )
        exchange: Exchange | None = self._known[key]
        return exchange


class LinkPart(NamedTuple):
    """For each of the `pairs` of chips, the sender's `source`, in this `shape`, fills the receiver's `target`.

    The source may have a part for each receiver, along the axis `scattered`, and the target a place for each sender.
    """

    source: HostCopy
    target: HostCopy
    pairs: tuple[Pair, ...]
    shape: Shape
    scattered: int | None
    gathered: int | None


@dataclass(frozen=True, eq=False)
class LinkExchange(Start):
    """Data streams over this chip's network to the first of the `tiles`, over the links, and on to its place."""

    label: Label
    parts: tuple[LinkPart, ...]
    carriage: Carriage
    tiles: Ints

    def at(self, passes: Passes) -> "LinkExchange":
        return self

    def bytes_by_tile(self, tile_count: int) -> Ints:
        """Of tensors in shards: those that leave each tile, and those that arrive there."""
        sizes = np.zeros((2, tile_count), np.int64)
        for part in self.parts:
            for own, end in zip(sizes, (part.source, part.target), strict=True):
                own[end.tiles[:, 0]] += end.shard_bytes
        return sizes


@dataclass(frozen=True, eq=False)
class Launch:
    """The runtime starts a program on these `tiles`, in their order, once every tile has finished the one before."""

    label: Label
    tiles: Ints

    def at(self, passes: Passes) -> "Launch":
        return self


Step: TypeAlias = Call | Exchange | Copy | RelayExchange | DramExchange | LinkExchange | Launch


@dataclass(frozen=True, eq=False)
class TileProgram:
    machine: Machine
    buffers: Mapping[str, Buffer]
    constants: tuple[HostCopy, ...]
    inputs: tuple[HostCopy, ...]
    steps: tuple[Step | Wait | Loop, ...]
    outputs: tuple[HostCopy, ...]
    labels: tuple[Label, ...]
    state: tuple[HostCopy, ...] = ()

    @cached_property
    def tile_bytes(self) -> Ints:
        return high_water(self.machine, list(self.buffers.values()))


def high_water(machine: Machine, buffers: Sequence[Buffer]) -> Ints:
    """Gives the SRAM that each tile needs, its code included."""
    top = np.full(machine.tile_count, machine.first_address)
    for buffer in {(id(b.tiles), id(b.addresses), id(b.sizes)): b for b in buffers}.values():
        top[buffer.tiles] = np.maximum(top[buffer.tiles], buffer.addresses + buffer.sizes)
    return top


def written(steps: Sequence[Step | Wait | Loop], last: Passes = NO_LOOP) -> Iterator[tuple[Step, Passes]]:
    """Gives every step once, with the last pass of the loops around it."""
    for step in steps:
        if isinstance(step, Loop):
            yield from written(step.body, {**last, step.index: step.count - 1})
        elif not isinstance(step, Wait):
            yield step, last


def executed(steps: Sequence[Step | Wait | Loop], passes: Passes = NO_LOOP) -> Iterator[tuple[Step | Wait, Passes]]:
    """Gives the steps and the waits as they run."""
    for step in steps:
        if isinstance(step, Loop):
            for number in range(step.count):
                yield from executed(step.body, {**passes, step.index: number})
        else:
            yield step, passes
