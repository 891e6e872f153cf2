"""A transfer on a torus is a list of batches, each of flows that may start together."""

from dataclasses import dataclass

import numpy as np

from tilewright.base.arrays import Ints, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.sharing import once_per_table
from tilewright.low.messages import Messages, bank_bytes, flow_starts
from tilewright.machine.fabrics.protocol import BankAccess
from tilewright.machine.fabrics.torus_networks import Crossings, Networks
from tilewright.runtime.timing.torus.engine import Uses, ends_from_rest


@dataclass(frozen=True, eq=False)
class Batch:
    """The first of a flow's `starters` sends it or asks for it. The others receive it, and signal that they are ready.

    A batch that `forwards` also waits for what the batch before it brings to each sender. `flows` has the engine's
    columns. `received` is in bytes by tile, `load` and `words` are by resource, and `banks` as `bank_bytes` gives it.
    """

    starters: Ints
    forwards: bool
    flows: Ints
    uses: Uses
    received: Ints
    load: Ints
    words: Ints
    banks: Ints | int


@once_per_table
def batch_of_messages(networks: Networks, messages: Messages, network: int) -> Batch:
    sends, first = messages.sends, flow_starts(messages.sends)
    senders, receivers = sends.sender[first], messages.receivers[sends.audience[first]]
    size, count = (np.add.reduceat(amount, first) for amount in (sends.size * sends.count, sends.count))
    crossings = networks.writes(senders, receivers, size, count, network)
    return batch_of(networks, crossings, np.column_stack([senders, receivers]), receivers)


def batches_of_access(networks: Networks, access: BankAccess) -> tuple[Batch, ...]:
    (first, *second), shard = networks.access(access)
    own = access.tiles[shard, :1]
    banks = bank_bytes([access]) if access.holders is None else 0
    return (
        batch_of(networks, first, own, own[:, : not access.writes], banks=banks),
        *(batch_of(networks, each, access.tiles, access.tiles[:, 1:], forwards=True) for each in second),
    )


def last_reply(networks: Networks, crossings: Crossings) -> int:
    """Says when the senders know that all these flows have arrived, if nothing else is under way."""
    return int((ends_from_rest(_uses(crossings), networks.count) + crossings.reply).max())


def batch_of(
    networks: Networks,
    crossings: Crossings,
    starters: Ints,
    filled: Ints,
    forwards: bool = False,
    banks: Ints | int = 0,
) -> Batch:
    _, cycles, signal, arrival, reply, size = crossings
    flows, uses = np.column_stack([signal, arrival, reply, cycles.max(axis=1, initial=0)]), _uses(crossings)
    received = sum_by(filled.ravel(), size.repeat(filled.shape[1]), networks.tiles)
    resources, words = uses.resources.astype(np.int64), (size // WORD).repeat(np.diff(uses.bounds))
    load, words = (sum_by(resources, amounts, networks.count) for amounts in (uses.cycles, words))
    return Batch(starters, forwards, flows, uses, received, load, words, banks)


def _uses(crossings: Crossings) -> Uses:
    used = crossings.cycles > 0
    bounds = np.append(0, np.count_nonzero(used, axis=1).cumsum())
    return Uses(bounds, crossings.resources[used].astype(np.uint16), crossings.cycles[used])
