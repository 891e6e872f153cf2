"""What the rest of Tilewright may ask of a fabric. A new kind is a `FabricTable` that answers it, in one file."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Ints
from tilewright.machine.dram import Dram, Requests
from tilewright.machine.fabrics.patterns import Pattern
from tilewright.machine.fabrics.queues import Load
from tilewright.machine.fabrics.topology import Flows, Topology
from tilewright.machine.fields import Basis, Rate, Section

Extent: TypeAlias = tuple[int, int]  # the width and the height of the tiles in use


def network_of(part: int, relayed: bool = False) -> int:
    """The network that a part of a move takes, on a fabric that has two.

    The parts take them in turn. A relay shares its passes with reads from DRAM, so it begins with the second.
    """
    return (part + relayed) % 2


class MoveCost(NamedTuple):
    """The `cycles` of a transfer by itself, and its `code_bytes` of SRAM on the busiest tile.

    `switched` flows are too many for a colour each. A fabric that `lists_loads` also gives what keeps it busy.
    """

    cycles: int
    code_bytes: int = 0
    switched: bool = False
    loads: tuple[Load, ...] = ()


class PortLoad(NamedTuple):
    """The most that any one port has to do, among those that send or those that receive.

    The load `is_even` if all of those that take part have the same number of flows.
    """

    cycles: int
    messages: int
    flows: int
    is_even: bool


class Traffic(Hashable, Protocol):
    """What a move carries of one tensor."""

    def port_loads(self, per_word: float, per_message: int) -> tuple[PortLoad, PortLoad]:
        """Those of the busiest sender and receiver, where a message costs the larger of these two prices."""

    def flows(self) -> Flows:
        """Who sends how many words to whom."""


class Hops(NamedTuple):
    """A chain: each of `senders` passes `size` bytes to its one of `receivers`, with a call between two hops.

    Each hop has the number of its lane, and its sender's position in that, which counts down to 1.
    """

    senders: Ints
    receivers: Ints
    lanes: Ints
    positions: Ints
    size: int
    call_cycles: int
    launch: int

    @property
    def longest(self) -> int:
        """The hops of the longest lane."""
        return int(self.positions.max())


class Shuffle(NamedTuple):
    """The outline of a move, in bytes. Each figure is a number, or an array with an entry for each of many moves.

    The busiest ports carry `sent` and `received`, and the busiest link of a mesh `crossing`. A `flow` goes from one
    tile to an `audience` of so many, in contiguous pieces of `message` bytes. Up to `routes` routes share a router.
    It `is_uneven` if the cuts of one end fall between those of the other.
    """

    sent: Any
    received: Any
    flow: Any
    message: Any
    audience: Any = 1
    crossing: Any = 0
    hops: Any = 1
    routes: Any = 1
    is_uneven: Any = False


class Waiting(NamedTuple):
    """A core spends `request_cycles` on each request, and `wait_cycles` on a barrier after so many `in_flight`.

    A bank that serves several tiles `opens` a row of its own memory for each request.
    """

    in_flight: int = 0
    wait_cycles: int = 0
    request_cycles: int = 0
    opens: bool = False
    multicast_bytes_per_cycle: float = math.inf  # at which it passes a block on, if that is less than its port allows


class BankAccess(NamedTuple):
    """Tiles that read from the banks, or write to them. Each row of `tiles` shares the `requests` of one shard.

    For an array in SRAM, the tiles that are its `holders` take the place of the banks.
    """

    tiles: Ints
    requests: Requests
    writes: bool
    network: int
    holders: Ints | None = None
    waiting: Waiting = Waiting()


class Colours(NamedTuple):
    """The static routes that can pass through one router."""

    free: int
    hosts: int


@runtime_checkable
class Fabric(Protocol):
    """Its estimates price each transfer by itself, as if every tile came to it at the same time."""

    @property
    def bytes_per_cycle(self) -> float: ...

    @property
    def basis(self) -> Basis: ...

    @property
    def engine(self) -> Literal["exchange", "mesh", "torus"]:
        """The module of `runtime/timing` that times it."""

    @property
    def overlaps(self) -> bool:
        """Whether a tile computes while its transfers go on, and waits for no tile that it does not talk to."""

    @property
    def lists_loads(self) -> bool:
        """Whether its costs say which resources they keep busy, so that transfers under way at once can share them."""

    @property
    def message_cycles(self) -> int:
        """The least that a message takes."""

    @property
    def message_code_bytes(self) -> int:
        """Of SRAM, at each end of each message."""

    @property
    def palette(self) -> Colours | None: ...

    def at_rate(self, bytes_per_cycle: float) -> Self: ...

    def topology(self, extent: Extent) -> Topology | None:
        """None where it makes no difference which tile is which."""

    def move_cost(self, extent: Extent, parts: Sequence[Traffic]) -> MoveCost: ...

    def rough_cycles(self, shuffle: Shuffle) -> Any:
        """A closed form, for ranking many options at once."""

    def relay_cost(self, extent: Extent, tiles: Ints, legs: Sequence[tuple[Pattern, int]]) -> MoveCost:
        """Of a typical pass, on a grid of `tiles`. Each leg has the bytes of its messages."""

    def chain_cost(self, extent: Extent, hops: Hops) -> MoveCost:
        """Up to the start of the last call, which is a step of its own."""

    def check(self, extent: Extent, dram: Dram | None) -> None:
        """Raises for a machine that cannot be."""

    def tiles_at_banks(self, extent: Extent, dram: Dram) -> Ints:
        """The tile that is nearest to each bank."""

    def dram_cost(self, extent: Extent, dram: Dram, accesses: Sequence[BankAccess]) -> MoveCost:
        """The cost in the fabric, with the banks' latency. It may leave out their rate."""


class FabricTable(Section, frozen=True, kw_only=True, tag_field="kind"):
    """The `[fabric]` of a machine file. A subclass with a `tag` is the kind of that name."""

    bytes_per_cycle: Rate
    basis: Basis

    lists_loads: ClassVar[bool] = False

    def at_rate(self, bytes_per_cycle: float) -> Self:
        return replace(self, bytes_per_cycle=bytes_per_cycle)

    def check(self, extent: Extent, dram: Dram | None) -> None:
        pass

    def tiles_at_banks(self, extent: Extent, dram: Dram) -> Ints:
        """Unless a fabric has places of its own for them, banks use the ports of the tiles at their places."""
        x, y = np.minimum(dram.places, np.array(extent) - 1).T
        return np.asarray(y * extent[0] + x)

    def dram_cost(self, extent: Extent, dram: Dram, accesses: Sequence[BankAccess]) -> MoveCost:
        ports, size = self.tiles_at_banks(extent, dram), 0
        for each in accesses:
            size += max(
                np.bincount(ports, each.requests.bytes.sum(axis=0)).max(), each.requests.bytes.sum(axis=1).max()
            )
        size = max(size, 1)
        shuffle = Shuffle(size, size, size, size, hops=math.sqrt(math.prod(extent)))
        return MoveCost(dram.latency_cycles + int(self.rough_cycles(shuffle)))

    def rough_cycles(self, shuffle: Shuffle) -> Any:
        raise NotImplementedError

    @classmethod
    def kinds(cls) -> Iterator[tuple[str, type["FabricTable"]]]:
        for kind in cls.__subclasses__():
            if (tag := kind.__struct_config__.tag) != kind.__qualname__:
                yield str(tag), kind
            yield from kind.kinds()
