"""A move's overlay, expanded into rows of strided runs. Nothing here has an address yet.

The rows are the product of the groups' segments. Until the end each group has an axis of its own, and a column has
only the axes that it depends on, so that few operations are on whole columns.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, numbered, rank_within, stable_order, starts_of, sum_by
from tilewright.base.dtypes import WORD
from tilewright.low.messages import Messages, Receives, Sends
from tilewright.low.program import Strided
from tilewright.mid.ir.traffic import Traffic
from tilewright.ops.blocks import slot


class Pieces(NamedTuple):
    """Each row is `repeats` runs of `length` elements, into the shard `target`. Walks are in bytes."""

    target: Ints
    length: Ints
    repeats: Ints
    reads: Strided
    writes: Strided


@dataclass(frozen=True, eq=False)
class Expansion(Messages):
    """`unpacking` finishes a staged move, from the staging buffer."""

    unpacking: Pieces | None


class _Crossing:
    """Two groups become strides; the others are written out element by element."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._segments = segments = traffic.segments
        inner, outer = traffic.run_group, traffic.row_group
        if outer is None:
            others = (index for index in range(len(segments)) if index != inner)
            outer = max(others, key=lambda index: segments[index].length.mean(), default=None)
        self._strided = (inner, outer)
        spans = [np.ones_like(s.length) if i in self._strided else s.length for i, s in enumerate(segments)]
        entries = [np.repeat(np.arange(len(span)), span) for span in spans]
        self._segment, self._within = np.ix_(*entries), np.ix_(*map(rank_within, entries))
        self.shape: Shape = tuple(map(len, entries))
        # By group: what each of its entries adds to the number of the source's shard, and of the target's.
        self.shards = [[end[own] for end in traffic.shard_numbers(i)] for i, own in enumerate(entries)]
        self.length, self.repeats = (
            1 if g is None else _uniform(segments[g].length[self._segment[g]]) for g in self._strided
        )

    def column(self, values: Any) -> Ints:
        return np.broadcast_to(values, self.shape).flatten()

    def walk(self, end: int) -> tuple[Strided, Any]:
        """Gives the walk through the source or the target, and how far into a word each row starts."""
        traffic = self._traffic
        layout = (traffic.source, traffic.target)[end]
        cuts, moving, rank = layout.partition.cuts, {}, layout.stored_rank
        index: list[Any] = [0] * len(cuts)
        extents: list[Any] = [1] * len(cuts)
        for number, (group, segment) in enumerate(zip(traffic.groups, self._segment, strict=True)):
            side = (self._segments[number].source, self._segments[number].target)[end]
            axes, step = ((group.source, group.step), (group.target, 1))[end]
            for axis, parts, offsets in zip(axes, side.parts, side.offsets, strict=True):
                index[axis], extents[axis] = offsets[segment], _uniform(cuts[axis].sizes[parts[segment]])
            if axes:
                index[axes[-1]] = index[axes[-1]] + step * self._within[number]
                moving[number] = (axes[-1], step)

        def byte(places: list[Any]) -> Any:
            return slot(extents[:rank], places[:rank], layout.panel, traffic.dtype) * traffic.dtype.size

        def alone(axis: int, step: int = 0) -> Any:
            """An element's place is a sum of one such term for each axis."""
            return byte([index[axis] + step if at == axis else 0 for at in range(len(cuts))])

        steps: list[Any] = [
            _uniform(alone(*moving[g]) - alone(moving[g][0])) if g in moving else 0 for g in self._strided
        ]
        terms: Any = sorted((_uniform(alone(axis)) for axis in range(rank)), key=np.size)
        return Strided(np.asarray(sum(terms)), *steps), _uniform(alone(rank - 1) % WORD) if rank else 0

    def pieces(self, reads: Strided, writes: Strided) -> Pieces:
        target = sum(np.ix_(*(targets for _, targets in self.shards)))
        reads, writes = (Strided(*map(self.column, walk)) for walk in (reads, writes))
        return Pieces(self.column(target), self.column(self.length), self.column(self.repeats), reads, writes)


def _uniform(values: Any) -> Any:
    """Gives one number in place of many equal ones."""
    values = np.asarray(values)
    return values.flat[0] if values.min() == values.max() else values


def pieces(traffic: Traffic) -> Pieces:
    product = _Crossing(traffic)
    return product.pieces(product.walk(0)[0], product.walk(1)[0])


_in_use: WeakValueDictionary[Traffic, Expansion] = WeakValueDictionary()


def messages(traffic: Traffic) -> Expansion:
    """Equal traffics get the same object, for as long as any program has it."""
    return _in_use.get(traffic) or _in_use.setdefault(traffic, _expand(traffic))


def _expand(traffic: Traffic) -> Expansion:
    product = _Crossing(traffic)
    (reads, into_word), (writes, _), count = product.walk(0), product.walk(1), product.repeats
    last = into_word + reads.step * (product.length - 1)
    before = np.minimum(into_word, last) // WORD * WORD
    size = _uniform(np.maximum(into_word, last) // WORD * WORD + WORD - before)
    lead = _uniform(into_word - before)  # from the first word that is sent to the first element
    offset, target_stride, unpacking = writes.offset, writes.stride, None
    if traffic.staged:
        unpacking = product.pieces(Strided(lead, reads.step, size), writes)
        packed = _packed(unpacking.target, product.column(size * count))
        unpacking.reads.offset[:] += packed
        offset, target_stride = packed.reshape(product.shape), size
    joined = (reads.stride == size) & (target_stride == size)
    size, count = _uniform(np.where(joined, size * count, size)), _uniform(np.where(joined, 1, count))
    order, shard, audience, rows = _in_rotation(product)

    def in_order(values: Any) -> Ints:
        if np.ndim(values):
            return np.broadcast_to(values, product.shape).ravel().take(order)
        return np.ndarray(len(order), np.int64, np.array([values], np.int64), strides=(0,))

    senders, receivers = traffic.source.partition.tiles[:, 0], traffic.target.partition.tiles
    sender, columns = senders[shard], map(in_order, (offset, size, count, reads.stride, target_stride))
    sends = Sends(np.repeat(sender, rows), np.repeat(audience, rows), *columns)
    receives = Receives(sender, audience, np.add.reduceat(sends.size * sends.count, starts_of(rows)))
    source_offset = in_order(reads.offset - lead if np.any(lead) else reads.offset)
    return Expansion(sends, receives, senders, receivers, np.repeat(shard, rows), source_offset, unpacking)


def _packed(shards: Ints, sizes: Ints) -> Ints:
    """Gives offsets that lay each shard's rows end to end."""
    order = stable_order(shards)
    offsets = np.empty_like(sizes)
    offsets[order] = starts_of(sizes[order])
    return np.asarray(offsets - starts_of(sum_by(shards, sizes))[shards])


def _in_rotation(product: _Crossing) -> tuple[Ints, Ints, Ints, Ints]:
    """Orders the rows so that the senders to one audience each start with a different one of theirs.

    With it come the flows in that order: the source's shard, the target's, and the number of rows. A flow is one
    pair of shards from each group, so that flows are a product too, and a much smaller one than the rows.
    """
    audiences = 1 + sum(int(targets.max()) for _, targets in product.shards)
    by_group = [numbered(sources * audiences + targets) for sources, targets in product.shards]
    counts = [np.bincount(pair) for _, pair in by_group]
    sender, audience = (
        np.ravel(sum(np.ix_(*(end(pairs, audiences) for pairs, _ in by_group)))) for end in (np.floor_divide, np.mod)
    )
    rows = np.ravel(math.prod(np.ix_(*counts)))
    flows = stable_order(audience)
    flows = flows[stable_order(sender[flows])]
    by_sender = sender[flows]
    turn = (rank_within(by_sender) - rank_within(audience[flows])) % np.bincount(sender)[by_sender]
    flows = flows[stable_order(turn)]

    # Within a flow the rows keep their order, in which each group's entry is one digit.
    first = np.empty_like(rows)
    first[flows] = starts_of(rows[flows])
    place: Array = first.reshape([len(count) for count in counts])
    within: Any = 0
    digits = zip(*(np.ix_(*columns) for columns in zip(*map(_digit, by_group), strict=True)), strict=True)
    for axis, ((_, pair), (digit, base)) in enumerate(zip(by_group, digits, strict=True)):
        place, within = place.take(pair, axis), within * _uniform(base) + _uniform(digit)
    order = np.empty(place.size, np.int64)
    order[np.ravel(place + within)] = np.arange(place.size)
    return order, sender[flows], audience[flows], rows[flows]


def _digit(group: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
    """Says of each entry of a group which it is of those between its pair of shards, and of how many."""
    _, pair = group
    return rank_within(pair), np.bincount(pair)[pair]
