"""Who sends what to whom. Nothing here has an address, so equal moves share it, and all that is worked out from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, sum_by
from tilewright.base.sharing import Shared, once_per_table
from tilewright.machine.dram import Dram
from tilewright.machine.fabrics.protocol import BankAccess


class Sends(NamedTuple):
    """Each row is `count` messages of `size` bytes, a stride apart at either end."""

    sender: Ints
    audience: Ints
    offset: Ints  # from the start of the audience's target
    size: Ints
    count: Ints  # type: ignore[assignment]
    source_stride: Ints
    target_stride: Ints


class Receives(NamedTuple):
    """Every tile of the audience waits for `bytes` from the sender."""

    sender: Ints
    audience: Ints
    bytes: Ints


@dataclass(frozen=True, eq=False)
class Messages(Shared):
    """An audience is a row of `receivers`, which one multicast reaches.

    Each send reads the `shard` of one of `senders`, from `source_offset` bytes into it.
    """

    sends: Sends
    receives: Receives
    senders: Ints
    receivers: Ints
    shard: Ints
    source_offset: Ints
    dram: Dram | None = field(default=None, kw_only=True)  # whose banks are at one end, and set the pace
    held_cycles: int = field(default=0, kw_only=True)  # for which each waits for something off the chip


def flow_starts(sends: Sends) -> Ints:
    """Gives the first row of each run of sends between the same ends."""
    is_first = np.ones(len(sends.sender), bool)
    is_first[1:] = (sends.sender[1:] != sends.sender[:-1]) | (sends.audience[1:] != sends.audience[:-1])
    return np.flatnonzero(is_first)


@once_per_table
def unmatched(messages: Messages) -> tuple[int, int, int, int] | None:
    """Finds a sender and a receiver that disagree, and gives them with the bytes sent and expected."""
    sends, receives, audiences = messages.sends, messages.receives, len(messages.receivers)
    first = flow_starts(sends)
    flows = Receives(sends.sender[first], sends.audience[first], np.add.reduceat(sends.size * sends.count, first))
    if all(map(np.array_equal, flows, receives)):
        return None
    distinct, which = numbered(np.concatenate([side.sender * audiences + side.audience for side in (flows, receives)]))
    sent = sum_by(which[: len(first)], flows.bytes, len(distinct))
    expected = sum_by(which[len(first) :], receives.bytes, len(distinct))
    for pair in np.flatnonzero(sent != expected):
        sender, audience = divmod(int(distinct[pair]), audiences)
        return sender, int(messages.receivers[audience, 0]), int(sent[pair]), int(expected[pair])
    return None


def through_ports(access: BankAccess, ports: Ints, dram: Dram) -> Messages:
    """Turns an access into messages, one for all that a shard has of the banks at one port."""
    ports, which = numbered(ports)
    size = access.requests.bytes @ (which[:, None] == np.arange(len(ports)))
    shard, port = np.nonzero(size)
    senders, receivers = (access.tiles[:, 0], ports[:, None]) if access.writes else (ports, access.tiles)
    source, audience, zeros = *((shard, port) if access.writes else (port, shard)), 0 * shard
    sends = Sends(senders[source], audience, zeros, size[shard, port], zeros + 1, zeros, zeros)
    return Messages(sends, Receives(sends.sender, audience, sends.size), senders, receivers, source, zeros, dram=dram)


def bank_bytes(accesses: Sequence[BankAccess]) -> Ints:
    """Adds up the bytes of these accesses, as `[read or written, bank]`."""
    sizes = np.zeros((2, accesses[0].requests.bytes.shape[1]), np.int64)
    for access in accesses:
        sizes[int(access.writes)] += access.requests.bytes.sum(axis=0)
    return sizes
