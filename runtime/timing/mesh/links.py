"""A transfer between chips, as the exchanges that the one mesh which is timed makes of it.

The tiles send along their rows to the gateways, which report to the first of them. That one answers when the
busiest link is done, and the gateways then hand out what has arrived.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Ints, distinct
from tilewright.base.dtypes import WORD
from tilewright.base.tokens import Wait
from tilewright.low.messages import Messages, Receives, Sends
from tilewright.low.program import Address, Exchange, LinkExchange, Loop, Step, TileProgram, Transfers
from tilewright.machine.description import Machine
from tilewright.machine.gateways import gateway_cycles, gateways_of

_NOWHERE = Address("", np.zeros(0, np.int64))


def without_links(program: TileProgram) -> TileProgram:
    def block(steps: Sequence[Step | Wait | Loop]) -> Iterator[Step | Wait | Loop]:
        for step in steps:
            if isinstance(step, LinkExchange):
                yield from _exchanges(program.machine, step)
            else:
                yield replace(step, body=tuple(block(step.body))) if isinstance(step, Loop) else step

    return replace(program, steps=tuple(block(program.steps))) if program.machine.chip_count > 1 else program


def _exchanges(machine: Machine, step: LinkExchange) -> Iterator[Exchange | Wait]:
    """The data streams, so the links are busy during its ways to them and from them too."""
    assert machine.chips
    (leaving, arriving), gateways = step.bytes_by_tile(machine.tile_count), distinct(gateways_of(machine, step.tiles))
    senders, receivers, first = np.flatnonzero(leaving), np.flatnonzero(arriving), gateways[:1]
    streaming = gateway_cycles(machine, leaving) + gateway_cycles(machine, arriving)
    held = max(machine.chips.busy_cycles(step.carriage) - streaming, 0) + machine.chips.latency(step.carriage)
    legs = (
        _messages(senders, gateways_of(machine, senders)[:, None], leaving[senders]),
        _messages(gateways, 0 * gateways[:, None] + first, 0 * gateways + WORD),
        replace(_messages(first, gateways[None], np.array([WORD])), held_cycles=held),
        _messages(gateways_of(machine, receivers), receivers[:, None], arriving[receivers]),
    )
    for number, leg in enumerate(leg for leg in legs if len(leg.senders)):
        yield from (Wait(step.token, "arrived"), Wait(step.token, "sent")) * bool(number)
        yield Exchange(step.label, (Transfers(leg, _NOWHERE, _NOWHERE),), token=step.token)


def _messages(senders: Ints, receivers: Ints, sizes: Ints) -> Messages:
    """One for each sender, to its row of receivers."""
    audiences, audience = np.unique(receivers, axis=0, return_inverse=True)
    zeros = np.zeros_like(senders)
    sends = Sends(senders, audience.ravel(), zeros, sizes, zeros + 1, zeros, zeros)
    return Messages(sends, Receives(senders, sends.audience, sizes), senders, audiences, np.arange(len(senders)), zeros)
