"""Several chips of one machine, joined by links in a line or a ring, and what a transfer takes of those."""

import math
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from tilewright.base.arrays import Array
from tilewright.machine.fields import Basis, Rate, Section, Whole

MAX_CHIPS = 64

Pair: TypeAlias = tuple[int, int]  # a sender and a receiver
Sending: TypeAlias = Literal["all_gather", "reduce_scatter", "all_to_all"]
Share: TypeAlias = Annotated[float, Meta(ge=1e-3, le=2)]


class LinkProgram(Section, frozen=True, kw_only=True):
    """What one kind of program loses on the links. `feed` and `duplex` are multiples of their rate."""

    start_cycles: Whole = 0  # to open its connections
    peer_cycles: Whole = 0  # for each other chip that it meets at its barrier
    ramp_bytes: Whole = 0  # the first on a link, which take twice as long while its stream builds up
    feed: Share = 2.0  # at which a chip can put its own data on a link
    duplex: Share = 2.0  # of both directions of a link together


class Carriage(NamedTuple):
    """`size` bytes go between each of the `pairs`, in so many `rounds`. Those of an `all_gather` are multicast.

    One with no pairs is the barrier with which its program starts.
    """

    kind: Sending
    pairs: tuple[Pair, ...] = ()
    size: int = 0
    round_the_ring: bool = False
    rounds: int = 1


class Chips(Section, frozen=True, kw_only=True):
    """The `[chips]` of a machine file. Chip i is joined to chip i + 1, and in a ring the last to the first."""

    count: Annotated[int, Meta(gt=0, le=MAX_CHIPS)] = 1
    topology: Literal["line", "ring"] = "line"
    links: Annotated[int, Meta(gt=0, le=16)] = 1  # between two neighbours, each with both directions
    bytes_per_cycle: Rate  # of payload, on one link in one direction
    hop_cycles: Whole
    basis: Basis = "assumed"
    splits_opposite: bool = False  # whether data for the far side of a ring goes half each way
    direct_bytes: Whole = 0  # up to which the stock kernels reduce on a ring by sending each part straight to its chip
    all_gather: LinkProgram = LinkProgram()
    reduce_scatter: LinkProgram = LinkProgram()
    all_to_all: LinkProgram = LinkProgram()

    @property
    def is_ring(self) -> bool:
        return self.topology == "ring" and self.count > 2

    @property
    def gateways(self) -> int:
        """So many tiles stand for the cores at which a chip's links meet its network."""
        return 2 * self.links

    def loads(self, carriage: Carriage) -> Array:
        """`[direction, chip]`: the bytes of one round that leave a chip for the next one, and for the one before."""
        return np.asarray(_routed(self, carriage._replace(size=1))[0] * carriage.size / carriage.rounds)

    def busy_cycles(self, carriage: Carriage) -> int:
        """Of the busiest link in one round. Rounds overlap packet by packet, so each has an equal share of its work."""
        program: LinkProgram = getattr(self, carriage.kind)
        if not carriage.pairs:
            return program.start_cycles + program.peer_cycles * (self.count - 1)
        loads, fed, _ = _routed(self, carriage._replace(size=1))
        both_ways = loads[0] + np.roll(loads[1], -1)
        size = carriage.size / self.links
        carried = size * max(loads.max(), both_ways.max() / program.duplex)
        most = max(carried + min(carried, program.ramp_bytes), size * fed.max() / program.feed)
        return math.ceil(float(most) / carriage.rounds / self.bytes_per_cycle)

    def latency(self, carriage: Carriage) -> int:
        """From when the busiest link is done until the farthest chip knows that it has everything."""
        return _routed(self, carriage._replace(size=1))[2] * self.hop_cycles

    def cycles(self, carriage: Carriage) -> int:
        return self.busy_cycles(carriage) + self.latency(carriage)


@lru_cache(maxsize=1 << 8)
def _routed(chips: Chips, carriage: Carriage) -> tuple[Array, Array, int]:
    """By direction and chip, the parts that leave it and those of them that are its own. Then the most hops."""
    count, farthest = chips.count, 0
    by_sender = np.zeros((count, 2, count))
    join = np.maximum if carriage.kind == "all_gather" else np.add
    for sender, receiver in carriage.pairs:
        ways = [receiver - sender, sender - receiver]
        if carriage.round_the_ring:
            ways = [hops % count for hops in ways]
        shortest = [direction for direction, hops in enumerate(ways) if hops == min(n for n in ways if n >= 0)]
        for direction in (taken := shortest if chips.splits_opposite else shortest[:1]):
            passed = (sender + (1 - 2 * direction) * np.arange(ways[direction])) % count
            by_sender[sender, direction, passed] = join(by_sender[sender, direction, passed], 1 / len(taken))
            farthest = max(farthest, ways[direction])
    return by_sender.sum(axis=0), by_sender.diagonal(axis1=0, axis2=2), farthest
