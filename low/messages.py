"""Who sends what to whom. Nothing here has an address, so equal moves share it, and all that is worked out from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, sum_by
from tilewright.base.sharing import Shared, once_per_table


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


def flow_starts(sends: Sends) -> Ints:
    """The first row of each run of sends between the same ends."""
    is_first = np.ones(len(sends.sender), bool)
    is_first[1:] = (sends.sender[1:] != sends.sender[:-1]) | (sends.audience[1:] != sends.audience[:-1])
    return np.flatnonzero(is_first)


@once_per_table
def unmatched(messages: Messages) -> tuple[int, int, int, int] | None:
    """A sender, a receiver, and the bytes sent and expected between them, if there is a pair where they differ."""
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
