"""What a move carries: the overlay of two layouts through a view.

Along each group of the view, the cuts of both sides part the elements into segments that lie in one shard
and one panel of each. The pieces of the move are the product of those segments. The planner prices that
product without forming it, and low expands it into transfers, both from the one `Traffic`.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from tilewright.base.arrays import (
    Array,
    Ints,
    Shape,
    ceil_div,
    distinct,
    distinct_rows,
    most,
    numbered,
    rank_within,
    starts_of,
)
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


class Side(NamedTuple):
    """Where each segment starts: for each axis of the group, in which part, and how far into it."""

    parts: tuple[Ints, ...]
    offsets: tuple[Ints, ...]
    shard: Ints  # numbered among the group's own axes
    room: Ints  # the length of the part, along the innermost axis


NEARLY_AS_BUSY = 15 / 16  # as the busiest port: one with less to do can fall out of step and still end in time


class _Share(NamedTuple):
    """The most that one shard has of a group's elements, segments and flows.

    It `is_even` if all shards have as many flows, and those of each busy shard are equally long.
    """

    elements: int
    segments: int
    flows: int
    is_even: bool


@dataclass(eq=False)
class Segments:
    """Those of one group. If they are `in_order`, those between one pair of shards are neighbours."""

    length: Ints
    source: Side
    target: Side
    in_order: bool

    @lazy
    def by_pair(self) -> tuple[Ints, Ints]:
        """A segment for each pair of shards that talks, and the pair of each segment."""
        source, target = self.source.shard, self.target.shard
        if not self.in_order:
            return distinct_rows(np.column_stack([source, target]))
        is_first = np.empty(len(source), bool)
        is_first[0], is_first[1:] = True, (source[1:] != source[:-1]) | (target[1:] != target[:-1])
        return is_first.nonzero()[0], is_first.cumsum() - 1

    @lazy
    def shares(self) -> tuple[_Share, _Share]:
        """That of the source, and that of the target."""
        return self._share(self.source.shard), self._share(self.target.shard)

    def _share(self, shard: Ints) -> _Share:
        pairs, by_shard = self.by_pair[0], np.bincount(shard)
        flows = by_shard if len(pairs) == len(shard) else np.bincount(shard[pairs])
        elements, is_even = np.bincount(shard, self.length), most(flows) * len(flows.nonzero()[0]) == len(pairs)
        if is_even and most(flows) > 1 and len(pairs) == len(shard):
            is_busy = elements[shard] > NEARLY_AS_BUSY * most(elements)
            is_even = bool((self.length * most(flows) == elements[shard])[is_busy].all())
        return _Share(most(elements), most(by_shard), most(flows), is_even)


@lru_cache(maxsize=1 << 13)
def _segments(source: _Axes, target: _Axes, start: int, step: int, windows: tuple[tuple[int, int], ...]) -> Segments:
    count = math.prod(target.extents)
    if (start, step, windows, math.prod(source.extents)) == (0, 1, (), count):
        starts = distinct(np.concatenate([_breaks(source), _breaks(target)]))
        starts = places = starts[: starts.searchsorted(count)]
    else:
        starts, places = _starts_in_a_slice(source, target, start, step, windows)
    length = np.empty_like(starts)
    length[:-1], length[-1:] = starts[1:], count
    length -= starts
    in_order = not (source.cuts[1:] or target.cuts[1:] or windows)
    return Segments(length, _side(source, places), _side(target, starts), in_order)


def _starts_in_a_slice(
    source: _Axes, target: _Axes, start: int, step: int, windows: tuple[tuple[int, int], ...]
) -> tuple[Ints, Ints]:
    """Where the segments start in the target, and in the source."""
    beyond = _breaks(source) - start
    crossings = ceil_div(beyond, step) if step > 0 else beyond // step + 1
    if windows:
        first, length = np.array(windows).T
        laid, crossings = starts_of(length), distinct(crossings)
        low, high = crossings.searchsorted(np.stack([first, first + length]))
        window = np.repeat(np.arange(len(first)), high - low)
        crossings = np.concatenate([laid, (laid - first)[window] + crossings[low[window] + rank_within(window)]])
    starts = distinct(np.concatenate([[0], _breaks(target), crossings]))
    starts = places = starts[(starts >= 0) & (starts < math.prod(target.extents))]
    if windows:
        places = starts + (first - laid)[laid.searchsorted(starts, "right") - 1]
    return starts, start + step * places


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
    if not axes.cuts[1:]:
        return starts
    return (np.arange(math.prod(axes.extents[:-1]))[:, None] * extent + starts).ravel()


def _side(axes: _Axes, flat: Ints) -> Side:
    if not axes.cuts:
        return Side((), (), 0 * flat, 0 * flat + 1)
    parts, offsets = list[Ints](), []
    indices = np.unravel_index(flat, axes.extents) if axes.cuts[1:] else [flat]
    for cuts, origin, index in zip(axes.cuts, axes.origin, indices, strict=True):
        place = index + origin if origin else index
        parts.append(cuts.array[1:].searchsorted(place, "right"))
        offsets.append(place - cuts.array[parts[-1]])
    shard = np.ravel_multi_index(parts, [cuts.parts for cuts in axes.cuts]) if parts[1:] else parts[0]
    return Side(tuple(parts), tuple(offsets), np.asarray(shard), axes.cuts[-1].sizes[parts[-1]])


@lru_cache(maxsize=1 << 14)
def _axes(layout: Layout, chosen: Shape, shape: Shape, origin: Shape) -> _Axes:
    panel = layout.panel if _ends_in(chosen, layout.stored_rank - 1) else 0
    cuts = tuple([layout.partition.cuts[axis] for axis in chosen])
    return _Axes(cuts, tuple([shape[axis] for axis in chosen]), tuple([origin[axis] for axis in chosen]), panel)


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
        if 1 not in self.view.shape:
            return self.view.groups
        shapes = zip(self.view.shape, self.target.partition.shape, strict=True)
        return self.view.groups + tuple(Group((), (axis,)) for axis, (n, m) in enumerate(shapes) if n == 1 < m)

    @property
    def segments(self) -> tuple[Segments, ...]:
        """Not kept here, so that `forget_overlays` frees them."""
        return tuple([_segments(*ends) for ends in self._ends])

    @lazy
    def _ends(self) -> list[tuple[Any, ...]]:
        shape, zeros = self.view.source_shape, (0,) * len(self.view.source_shape)
        return [
            (_axes(self.source, source, shape, zeros), _axes(self.target, target, self.view.shape, self.origin), *rest)
            for source, target, *rest in self.groups
        ]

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
        return along is None or not _word_aligned(_segments(*self._ends[along]), WORD // self.dtype.size)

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
        return _runs(
            _segments(*self._ends[self.run_group]), step, self.dtype, self.source.panel, target_panel, joinable
        )

    def word_weights(self) -> list[Ints]:
        """For each group, by segment: a piece has the product of its segments' weights in words."""
        return [self.runs.words if i == self.run_group else s.length for i, s in enumerate(self.segments)]

    def port_loads(self, per_word: float, per_message: int) -> tuple[PortLoad, PortLoad]:
        """Those of the busiest sender and receiver, where a message costs the larger of these two prices."""
        segments, along, down = self.segments, self.run_group, self.row_group

        def load(end: int) -> PortLoad:
            copies, flows, is_even = 1, 1, True
            for index, group in enumerate(segments):
                share = group.shares[end]
                copies *= 1 if index in (along, down) else share.elements
                flows, is_even = flows * share.flows, is_even and share.is_even
            height, pieces = (1, 1) if down is None else segments[down].shares[end][:2]
            cycles, messages = self.runs.load(end, height, pieces, per_word, per_message)
            return PortLoad(copies * cycles, copies * messages, flows, is_even)

        return load(0), load(1)

    @lazy
    def most_elements(self) -> int:
        """That one shard of the target takes in."""
        return math.prod(segments.shares[1].elements for segments in self.segments)

    def shard_numbers(self, index: int) -> tuple[Ints, Ints]:
        """What the segments of a group add to the numbers of their source and target shards."""
        group, segments = self.groups[index], _segments(*self._ends[index])

        def numbers(layout: Layout, axes: Shape, side: Side) -> Ints:
            counts = layout.partition.parts
            terms = [part * math.prod(counts[axis + 1 :]) for axis, part in zip(axes, side.parts, strict=True)]
            return sum(terms[1:], terms[0]) if terms else side.shard

        return numbers(self.source, group.source, segments.source), numbers(self.target, group.target, segments.target)

    def flows(self) -> Flows:
        """With a factor for each group."""
        factors = [self._pairs(index, words) for index, words in enumerate(self.word_weights())]
        return Flows(factors or [_ONE_PAIR], self.source.partition.tiles[:, 0], self.target.partition.tiles)

    def _pairs(self, index: int, words: Ints) -> Pairs:
        (sources, targets), (examples, pair) = self.shard_numbers(index), _segments(*self._ends[index]).by_pair
        if len(examples) == len(pair):
            return Pairs(sources, targets, words)
        return Pairs(sources[examples], targets[examples], np.bincount(pair, words).astype(np.int64))

    def staging_words(self) -> Ints:
        """By shard of the target."""
        shards, words = np.zeros(1, np.int64), np.ones(1, np.int64)
        for index, weights in enumerate(self.word_weights()):
            reached, which = numbered(self.shard_numbers(index)[1])
            shards = np.add.outer(shards, reached).ravel()
            words = np.multiply.outer(words, np.bincount(which, weights).astype(np.int64)).ravel()
        return np.bincount(shards, words, len(self.target.partition.tiles)).astype(np.int64)


@dataclass(eq=False)
class Runs:
    """By segment of the run group: its words, whether its rows follow each other without a gap, and its two shards."""

    words: Ints
    joined: Array
    shards: tuple[Ints, Ints]

    def load(self, end: int, height: int, pieces: int, per_word: float, per_message: int) -> tuple[int, int]:
        """The cycles and messages of the busiest source or target, which has `height` rows in so many `pieces`."""
        fewest_words, most_words, most_runs, joins = self._extremes
        if not joins and per_message <= per_word * fewest_words:
            return math.floor(height * most_words[end] * per_word), height * most_runs[end]
        messages = np.where(self.joined, pieces, height)
        cycles = np.maximum(self.words * (height * per_word), messages * per_message)
        return most(np.bincount(self.shards[end], cycles)), most(np.bincount(self.shards[end], messages))

    @lazy
    def _extremes(self) -> tuple[int, list[int], list[int], int]:
        most_words, most_runs = (
            [most(np.bincount(own, weights)) for own in self.shards] for weights in (self.words, None)
        )
        return -most(-self.words), most_words, most_runs, most(self.joined)


_ONE_WORD = Runs(np.ones(1, np.int64), np.zeros(1, bool), (np.zeros(1, np.int64),) * 2)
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

    def fills_rows(side: Side, panel: int) -> Array:
        return np.asarray(words == (ceil_div(panel, per_word) if panel else ceil_div(side.room, per_word)))

    joined = fills_rows(segments.source, source_panel) & joinable
    if target_panel is not None:
        joined &= fills_rows(segments.target, target_panel)
    return Runs(words, joined, (segments.source.shard, segments.target.shard))


def forget_overlays() -> None:
    """Those of the options that a search tried on a whole wafer take gigabytes."""
    for cached in (_segments, _breaks, _word_aligned, _runs):
        cached.cache_clear()
