"""A move's overlay, expanded into rows of strided runs. Nothing here has an address yet."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, numbered, rank_within, starts_of, sum_by
from tilewright.base.dtypes import WORD
from tilewright.low.program import Receives, Sends, Walk
from tilewright.mid.plan.traffic import Traffic
from tilewright.ops.blocks import slot


class Pieces(NamedTuple):
    """Each row is `repeats` runs of `length` elements, from one shard to another. Walks are in bytes."""

    source: Ints
    target: Ints
    length: Ints
    repeats: Ints
    reads: Walk
    writes: Walk


class Messages(NamedTuple):
    """Senders are still numbered by shard. `unpacking` finishes a staged move, from the staging buffer."""

    sends: Sends
    receives: Receives
    source_offset: Ints
    unpacking: Pieces | None = None


def pieces(traffic: Traffic) -> Pieces:
    segments, inner, outer = traffic.segments, traffic.run_group, traffic.row_group
    if outer is None:
        others = (index for index in range(len(segments)) if index != inner)
        outer = max(others, key=lambda index: segments[index].length.mean(), default=None)

    # Two groups become strides; the others are written out element by element. Each group has an axis of its own,
    # so that only the last operations are on whole columns.
    spans = [np.ones_like(s.length) if i in (inner, outer) else s.length for i, s in enumerate(segments)]
    entries = [np.repeat(np.arange(len(span)), span) for span in spans]
    segment, within = np.ix_(*entries), np.ix_(*map(rank_within, entries))

    def column(values: Any) -> Ints:
        return np.broadcast_to(values, tuple(map(len, entries))).flatten()

    def one_end(end: int) -> tuple[Ints, Walk]:
        layout = (traffic.source, traffic.target)[end]
        cuts, moving = layout.partition.cuts, {}
        shard: Any = 0
        index: list[Any] = [0] * len(cuts)
        extents: list[Any] = [1] * len(cuts)
        for number, group in enumerate(traffic.groups):
            shard = shard + traffic.shard_numbers(number)[end][segment[number]]
            side = (segments[number].source, segments[number].target)[end]
            axes, step = ((group.source, group.step), (group.target, 1))[end]
            for axis, parts, offsets in zip(axes, side.parts, side.offsets, strict=True):
                index[axis], extents[axis] = offsets[segment[number]], cuts[axis].sizes[parts[segment[number]]]
            if axes:
                index[axes[-1]] = index[axes[-1]] + step * within[number]
                moving[number] = (axes[-1], step)

        def byte(axis: int = -1, step: int = 0) -> Any:
            moved = [place + step if at == axis else place for at, place in enumerate(index)]
            stored = slice(layout.stored_rank)
            return slot(extents[stored], moved[stored], layout.panel, traffic.dtype) * traffic.dtype.size

        offset = byte()
        step_by, stride_by = (byte(*moving[g]) - offset if g in moving else 0 for g in (inner, outer))
        return column(shard), Walk(column(offset), column(step_by), column(stride_by))

    (source, reads), (target, writes) = one_end(0), one_end(1)
    length, repeats = (column(1 if g is None else segments[g].length[segment[g]]) for g in (inner, outer))
    return Pieces(source, target, length, repeats, reads, writes)


def messages(traffic: Traffic) -> Messages:
    whole = pieces(traffic)
    reads, count = whole.reads, whole.repeats
    last = reads.offset + reads.step * (whole.length - 1)
    first_word = np.minimum(reads.offset, last) // WORD * WORD
    size = np.maximum(reads.offset, last) // WORD * WORD + WORD - first_word
    offset, target_stride, unpacking = whole.writes.offset, whole.writes.stride, None
    if traffic.staged:
        offset, target_stride = _packed(whole.target, size * count), size
        unpacking = whole._replace(reads=Walk(offset + reads.offset - first_word, reads.step, size))
    joined = (reads.stride == size) & (target_stride == size)
    size, count = np.where(joined, size * count, size), np.where(joined, 1, count)
    sends = Sends(whole.source, whole.target, offset, size, count, reads.stride, target_stride)
    order, receives = _in_rotation(sends)
    return Messages(Sends(*(column[order] for column in sends)), receives, first_word[order], unpacking)


def _packed(shards: Ints, sizes: Ints) -> Ints:
    """Offsets that lay each shard's rows end to end."""
    order = np.argsort(shards, kind="stable")
    offsets = np.empty_like(sizes)
    offsets[order] = starts_of(sizes[order])
    return np.asarray(offsets - starts_of(sum_by(shards, sizes))[shards])


def _in_rotation(sends: Sends) -> tuple[Ints, Receives]:
    """An order in which the senders to one audience each start with a different one of theirs."""
    audiences = int(sends.audience.max()) + 1
    pairs, flow = numbered(sends.sender * audiences + sends.audience)
    sender, audience = np.divmod(pairs, audiences)
    turn = (rank_within(sender) - rank_within(audience)) % np.bincount(sender)[sender]
    order = np.argsort(turn[flow] * len(pairs) + flow, kind="stable")
    return order, Receives(sender, audience, sum_by(flow, sends.size * sends.count))
