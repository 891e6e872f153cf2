"""One exchange, as rows of the routed engine's tables, numbered from 0."""

from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, distinct, distinct_rows, starts_of, sum_by
from tilewright.base.dtypes import WORD
from tilewright.low.program import Exchange
from tilewright.machine.description import Machine
from tilewright.runtime.timing.charges import flows_of

Id = np.int32  # halves the tables


class Amounts(NamedTuple):
    """By task: the cycles and bytes that it takes in, and that it puts out."""

    receiving: Ints
    received: Ints
    sending: Ints
    sent: Ints


class ExchangeRows(NamedTuple):
    """`first_flows` and `last_flows` are those of the `senders`."""

    tiles: Ints
    columns: dict[str, Array]
    amounts: Amounts
    senders: Ints
    receivers: Ints
    first_flows: Ints
    last_flows: Ints


def exchange_rows(step: Exchange, machine: Machine) -> ExchangeRows:
    sent = [flows_of(part.messages, machine.fabric) for part in step.parts]
    reached = [
        distinct(np.append(part.receives.audience, flows.audience))
        for part, flows in zip(step.parts, sent, strict=True)
    ]
    audiences = [part.receivers[rows] for part, rows in zip(step.parts, reached, strict=True)]
    takes_part = np.zeros(machine.tile_count, bool)
    for tiles in (*(flows.sender for flows in sent), *audiences):
        takes_part[tiles] = True
    tiles, first, tables = np.flatnonzero(takes_part), 0, []
    for part, flows, rows, members in zip(step.parts, sent, reached, audiences, strict=True):
        expected = np.bincount(np.searchsorted(rows, part.receives.audience), minlength=len(rows))
        audience, sizes = first + np.searchsorted(rows, flows.audience), np.full(len(rows), members.shape[1])
        completes = matched(flows[:3], part.receives)
        tables.append((flows.sender, audience, flows.cycles, flows.bytes, completes, sizes, expected, members.ravel()))
        first += len(rows)
    sender, audience, cycles, size, completes, sizes, expected, members = map(np.concatenate, zip(*tables, strict=True))
    task, member_task, count = np.searchsorted(tiles, sender), np.searchsorted(tiles, members), len(tiles)
    member_of, order = np.repeat(np.arange(first), sizes), np.argsort(task, kind="stable")

    def by_receiver(by_audience: Ints) -> Ints:
        return sum_by(member_task, by_audience[member_of], count)

    numbers = {
        "receives": by_receiver(expected),
        "sends": np.bincount(task, minlength=count),
        "joins": np.bincount(member_task, minlength=count),
        "joined": member_of[np.argsort(member_task, kind="stable")],
        "task": task[order],
        "audience": audience[order],
        "members": sizes,
        "member_task": member_task,
        "inbound": np.bincount(audience, minlength=first),
        "inbound_flow": np.argsort(audience[order], kind="stable"),
    }
    columns: dict[str, Array] = {name: column.astype(Id) for name, column in numbers.items()}
    columns |= {"duration": cycles[order], "words": size[order] // WORD, "completes": completes[order]}
    columns["switched"] = np.broadcast_to(step.switched, len(task))
    amounts = [by_receiver(sum_by(audience, amount, first)) for amount in (cycles, size)]
    amounts += [sum_by(task, amount, count) for amount in (cycles, size)]
    narrow = Amounts(*(amount.astype(np.min_scalar_type(-amount.max() - 1)) for amount in amounts))
    columns["cycles"] = narrow.receiving
    sends, receivers = numbers["sends"][numbers["sends"] > 0], tiles[numbers["receives"] > 0]
    return ExchangeRows(
        tiles, columns, narrow, tiles[numbers["sends"] > 0], receivers, starts_of(sends), sends.cumsum() - 1
    )


def matched(rows: tuple[Ints, ...], others: tuple[Ints, ...]) -> Array:
    """Which (sender, audience, bytes) rows have an equal among the others."""
    if all(map(np.array_equal, rows, others)):
        return np.ones(len(rows[0]), bool)
    kinds = distinct_rows(np.concatenate([np.column_stack(rows), np.column_stack(others)]))[1]
    return np.isin(kinds[: len(rows[0])], kinds[len(rows[0]) :])
