"""What a move carries: the overlay of two layouts through a view.

Along each group of the view, the cuts of both sides part the elements into segments that lie in one shard
and one panel of each. The pieces of the move are the product of those segments. The planner prices that
product without forming it, and low expands it into transfers, both from the one `Traffic`.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tilewright.base.arrays import Ints, Shape, ceil_div, distinct, numbered, rank_within, starts_of
from tilewright.base.dtypes import WORD, DType
from tilewright.base.lazy import lazy
from tilewright.machine.fabrics.protocol import PortLoad
from tilewright.machine.fabrics.topology import Flows, Pairs
from tilewright.mid.ir.layout import Cuts, Layout
from tilewright.mid.ir.view import Group, View


class _Axes(NamedTuple):
    """One side of a group. The elements are `extents` from `origin` on, and `panel` cuts the last axis."""

    cuts: tuple[Cuts, ...]
    extents: Shape
    origin: Shape
    panel: int


@dataclass(frozen=True, eq=False)
class Side:
    """Where each segment starts: for each axis of the group, in which part, and how far into it."""

    parts: tuple[Ints, ...]
    offsets: tuple[Ints, ...]
    shard: Ints  # numbered among the group's own axes
    room: Ints  # the length of the part, along the innermost axis

    def heaviest(self, weights: Ints) -> int:
        return int(np.bincount(self.shard, weights).max())


@dataclass(frozen=True, eq=False)
class Segments:
    length: Ints
    source: Side
    target: Side


@lru_cache(maxsize=1 << 13)
def _segments(source: _Axes, target: _Axes, start: int, step: int, windows: tuple[tuple[int, int], ...]) -> Segments:
    count = math.prod(target.extents)
    beyond = _breaks(source) - start
    crossings = ceil_div(beyond, step) if step > 0 else beyond // step + 1
    if windows:
        first, length = np.array(windows).T
        laid, crossings = starts_of(length), distinct(crossings)
        low, high = crossings.searchsorted(np.stack([first, first + length]))
        window = np.repeat(np.arange(len(first)), high - low)
        crossings = np.concatenate([laid, (laid - first)[window] + crossings[low[window] + rank_within(window)]])
    starts = distinct(np.concatenate([[0], _breaks(target), crossings]))
    starts = places = starts[(starts >= 0) & (starts < count)]
    if windows:
        places = starts + (first - laid)[laid.searchsorted(starts, "right") - 1]
    return Segments(np.append(starts[1:], count) - starts, _side(source, start + step * places), _side(target, starts))


@lru_cache(maxsize=1 << 10)
def _breaks(axes: _Axes) -> Ints:
    """The flat positions at which a row, a shard or a panel begins."""
    if not axes.cuts:
        return np.zeros(1, np.int64)
    cuts, extent = axes.cuts[-1], axes.extents[-1]
    starts = cuts.array[:-1]
    if axes.panel:
        within = np.arange(0, cuts.largest, axes.panel)
        starts = (starts[:, None] + within)[within < cuts.sizes[:, None]]
    if extent != cuts.extent:
        starts = distinct(np.clip(starts - axes.origin[-1], 0, extent) % extent)
    return (np.arange(math.prod(axes.extents[:-1]))[:, None] * extent + starts).ravel()


def _side(axes: _Axes, flat: Ints) -> Side:
    parts, offsets, shard = [], [], 0 * flat
    room = shard + 1
    indices = np.unravel_index(flat, axes.extents) if axes.cuts[1:] else [flat] * len(axes.cuts)
    for cuts, origin, index in zip(axes.cuts, axes.origin, indices, strict=True):
        part = cuts.array.searchsorted(index + origin, "right") - 1
        parts.append(part)
        offsets.append(index + origin - cuts.array[part])
        shard, room = shard * cuts.parts + part, cuts.sizes[part]
    return Side(tuple(parts), tuple(offsets), shard, room)


class Traffic(Struct, frozen=True, cache_hash=True, dict=True):
    """`view` of the source lands in the target at `origin`.

    A message is contiguous and made of whole words. Where the pieces are not, they travel `staged`: the words
    that cover them go to a buffer on the receiver, which then puts each element in its place.
    """

    dtype: DType
    source: Layout
    view: View
    target: Layout
    origin: Shape
    staged: bool = False

    @lazy
    def is_local(self) -> bool:
        """Whether every tile has its elements already, and only puts them in another order."""
        return self.view.is_identity and self.source.partition == self.target.partition

    @lazy
    def groups(self) -> tuple[Group, ...]:
        """Those of the view, and one for each axis of the target in which the view fills a single place."""
        shapes = zip(self.view.shape, self.target.partition.shape, strict=True)
        return self.view.groups + tuple(Group((), (axis,)) for axis, (n, m) in enumerate(shapes) if n == 1 < m)

    @property
    def segments(self) -> tuple[Segments, ...]:
        """Not kept here, so that `forget_overlays` frees them."""
        return tuple([_segments(*ends) for ends in self._ends])

    @lazy
    def _ends(self) -> tuple[tuple[_Axes, _Axes, int, int, tuple[tuple[int, int], ...]], ...]:
        def axes(layout: Layout, chosen: Shape, shape: Shape, origin: Shape) -> _Axes:
            panel = layout.panel if _ends_in(chosen, layout.stored_rank - 1) else 0
            cuts = tuple(layout.partition.cuts[axis] for axis in chosen)
            return _Axes(cuts, tuple(shape[a] for a in chosen), tuple(origin[a] for a in chosen), panel)

        shape = self.view.source_shape
        return tuple(
            (
                axes(self.source, group.source, shape, (0,) * len(shape)),
                axes(self.target, group.target, self.view.shape, self.origin),
                group.start,
                group.step,
                group.windows,
            )
            for group in self.groups
        )

    def _group_along(self, from_last: int, on_both_sides: bool) -> int | None:
        for index, group in enumerate(self.groups):
            if _ends_in(group.source, self.source.stored_rank - from_last):
                in_step = group.step == 1 and _ends_in(group.target, self.target.stored_rank - from_last)
                return index if in_step or not on_both_sides else None
        return None

    @lazy
    def keeps_rows(self) -> bool:
        """Whether neighbours in a row of the source are neighbours in the target."""
        return self._group_along(1, on_both_sides=True) is not None

    @lazy
    def run_group(self) -> int | None:
        """The group that runs along a message; without one, a message is a word."""
        return self._group_along(1, on_both_sides=not self.staged)

    @lazy
    def row_group(self) -> int | None:
        """The group along which runs that fill their rows join into one message."""
        return None if self.run_group is None else self._group_along(2, on_both_sides=not self.staged)

    @lazy
    def needs_staging(self) -> bool:
        if self.dtype.size == WORD:
            return False
        along = self._group_along(1, on_both_sides=True)
        return along is None or not _word_aligned(self.segments[along], WORD // self.dtype.size)

    @property
    def reorder_traits(self) -> tuple[str, ...]:
        """How hard it is for a tile to put the elements in their places."""
        if self.keeps_rows or self.source.stored_rank == 0:
            return ("reorder_rows", "reorder")
        along = self._group_along(1, on_both_sides=False)
        transposed = along is not None and self.groups[along].step == 1
        return ("reorder_transposed", "reorder") if transposed else ("reorder",)

    @lazy
    def runs(self) -> "Runs":
        if self.run_group is None:
            return _ONE_WORD
        step = self.groups[self.run_group].step
        target_panel = None if self.staged else self.target.panel
        joinable = self.row_group is not None
        return _runs(self.segments[self.run_group], step, self.dtype, self.source.panel, target_panel, joinable)

    def word_weights(self) -> list[Ints]:
        """For each group, by segment: a piece has the product of its segments' weights in words."""
        return [self.runs.words if i == self.run_group else s.length for i, s in enumerate(self.segments)]

    def port_load(self, per_word: float, per_message: int) -> PortLoad:
        """The cost on the busiest ports, where a message costs the larger of these two prices."""
        sent = received = 1.0
        for index, segments in enumerate(self.segments):
            if index not in (self.run_group, self.row_group):
                load = _element_load(segments)
                sent, received = sent * load.sent, received * load.received
        rows = None if self.row_group is None else self.segments[self.row_group]
        columns = None if self.run_group is None else self.segments[self.run_group]
        load = _matrix_load(rows, columns, self.runs, per_word, per_message)
        return PortLoad(math.ceil(sent * load.sent), math.ceil(received * load.received))

    @lazy
    def most_elements(self) -> int:
        """That one shard of the target takes in."""
        return math.prod(_element_load(segments).received for segments in self.segments)

    def shard_numbers(self, index: int) -> tuple[Ints, Ints]:
        """What the segments of a group add to the numbers of their source and target shards."""
        group, segments = self.groups[index], self.segments[index]

        def numbers(layout: Layout, axes: Shape, side: Side) -> Ints:
            counts = layout.partition.parts
            terms = (part * math.prod(counts[axis + 1 :]) for axis, part in zip(axes, side.parts, strict=True))
            return sum(terms, np.zeros_like(segments.length))

        return numbers(self.source, group.source, segments.source), numbers(self.target, group.target, segments.target)

    def flows(self) -> Flows:
        """With a factor for each group."""
        factors, shards = [], len(self.target.partition.tiles)
        for index, weights in enumerate(self.word_weights()):
            source, target = self.shard_numbers(index)
            pairs, which = numbered(source * shards + target)
            factors.append(Pairs(pairs // shards, pairs % shards, np.bincount(which, weights).astype(np.int64)))
        return Flows(factors or [_ONE_PAIR], self.source.partition.tiles[:, 0], self.target.partition.tiles)

    def staging_words(self) -> Ints:
        """By shard of the target."""
        shards, words = np.zeros(1, np.int64), np.ones(1, np.int64)
        for index, weights in enumerate(self.word_weights()):
            reached, which = numbered(self.shard_numbers(index)[1])
            shards = np.add.outer(shards, reached).ravel()
            words = np.multiply.outer(words, np.bincount(which, weights).astype(np.int64)).ravel()
        return np.bincount(shards, words, len(self.target.partition.tiles)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Runs:
    """By segment of the run group: its words, and whether its rows follow each other without a gap."""

    words: Ints
    joined: Ints


_ONE_WORD = Runs(np.ones(1, np.int64), np.zeros(1, np.int64))
_ONE_PAIR = Pairs(np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1, np.int64))


def _ends_in(axes: Shape, axis: int) -> bool:
    return axes[-1:] == (axis,)


@lru_cache(maxsize=1 << 13)
def _word_aligned(segments: Segments, per_word: int) -> bool:
    source, target = segments.source.offsets[-1], segments.target.offsets[-1]
    spills_into_padding = target + segments.length == segments.target.room
    whole = (segments.length % per_word == 0) | spills_into_padding
    return bool(((source % per_word == 0) & (target % per_word == 0) & whole).all())


@lru_cache(maxsize=1 << 13)
def _runs(
    segments: Segments, step: int, dtype: DType, source_panel: int, target_panel: int | None, joinable: bool
) -> Runs:
    per_word = WORD // dtype.size
    first = segments.source.offsets[-1]
    last = first + step * (segments.length - 1)
    words = np.maximum(first, last) // per_word - np.minimum(first, last) // per_word + 1

    def fills_rows(side: Side, panel: int) -> Ints:
        return np.asarray(words == ceil_div(np.where(panel, panel, side.room), per_word))

    joined = fills_rows(segments.source, source_panel) & joinable
    if target_panel is not None:
        joined &= fills_rows(segments.target, target_panel)
    return Runs(words, joined.astype(np.int64))


@lru_cache(maxsize=1 << 13)
def _element_load(segments: Segments) -> PortLoad:
    return PortLoad(segments.source.heaviest(segments.length), segments.target.heaviest(segments.length))


@lru_cache(maxsize=1 << 14)
def _matrix_load(
    rows: Segments | None, columns: Segments | None, runs: Runs, per_word: float, per_message: int
) -> PortLoad:
    if columns is None:
        return PortLoad(*[math.ceil(max(per_word, per_message))] * 2)

    def heaviest(row_side: Side | None, column_side: Side) -> int:
        height, pieces = 1, 1
        if rows and row_side:
            height, pieces = row_side.heaviest(rows.length), row_side.heaviest(np.ones_like(rows.length))
        messages = np.where(runs.joined, pieces, height)
        return column_side.heaviest(np.maximum(height * runs.words * per_word, messages * per_message))

    return PortLoad(
        heaviest(rows.source if rows else None, columns.source), heaviest(rows.target if rows else None, columns.target)
    )


def forget_overlays() -> None:
    """Those of the options that a search tried on a whole wafer take gigabytes."""
    for cached in (_segments, _breaks, _word_aligned, _runs, _element_load, _matrix_load):
        cached.cache_clear()
