"""Memory off the chip: its banks, and which of them a window on an array touches.

An array is a matrix, with all its leading axes as rows, and is cut into pages. Interleaved, page i is in bank i modulo
their number. Sharded, each bank has a run of the columns. Skewed, each row of pages starts one bank after the one
before, so that a column of pages lies in all the banks too. A library may also keep an array in SRAM, where the tiles
stand in for the banks.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.machine.fields import Positive, Rate, Section, Whole

Place = tuple[Whole, Whole]
Banking = Literal["interleaved", "sharded", "skewed", "sram"]
MOST_BANKS = 64


class Dram(Section, frozen=True, kw_only=True):
    """A bank at each of the `places`, as x and y. Reads and writes share its rate."""

    places: Annotated[tuple[Place, ...], Meta(min_length=1, max_length=MOST_BANKS)]
    bank_bytes: Positive
    bytes_per_cycle: Rate
    latency_cycles: Whole
    page: tuple[Positive, Positive] = (32, 32)  # rows and columns
    read_cycles: Whole = 0  # that a request takes of its bank besides its bytes, where several tiles take turns
    write_cycles: Whole = 0
    opened_bytes: Positive = 512  # for which smaller requests share those cycles

    @property
    def banks(self) -> int:
        return len(self.places)


class Sharding(NamedTuple):
    """A matrix in blocks of one `height` and `width`, which some `tiles` hold in row-major order."""

    height: int
    width: int
    tiles: tuple[int, ...]


class Paged(Struct, frozen=True, cache_hash=True):
    """An array. One in SRAM is interleaved over all the tiles, unless it has a `sharding`."""

    name: str
    dtype: DType
    shape: Shape
    banking: Banking = "interleaved"
    sharding: Sharding | None = None

    @property
    def in_sram(self) -> bool:
        return self.banking == "sram"

    @property
    def columns(self) -> int:
        return max(self.shape[-1], 1) if self.shape else 1

    def pages(self, dram: Dram) -> tuple[int, int]:
        return ceil_div(math.prod(self.shape[:-1]), dram.page[0]), ceil_div(self.columns, dram.page[1])

    def page_bytes(self, dram: Dram) -> int:
        return int(dram.page[0] * self.dtype.row_bytes(dram.page[1]))

    def bytes_on_a_tile(self, dram: Dram, tiles: int) -> int:
        """Of one that is interleaved in SRAM."""
        return ceil_div(math.prod(self.pages(dram)), tiles) * self.page_bytes(dram)

    def bytes_in_a_bank(self, dram: Dram) -> int:
        down, across = self.pages(dram)
        by_rows, by_columns = down * ceil_div(across, dram.banks), across * ceil_div(down, dram.banks)
        most = {"sharded": by_rows, "skewed": min(by_rows, by_columns)}
        return most.get(self.banking, ceil_div(down * across, dram.banks)) * self.page_bytes(dram)


class Window(Struct, frozen=True, cache_hash=True):
    """Element `i` of a view of `shape` is element `start + i . strides` of the array, counted in row-major order.

    A tensor in SRAM is a block of that view, at first from its `corner` on. Each of the `moves` shifts the block along
    an axis by a step for each count of a cursor, and each of the `slices` shifts the whole view. Outside the view, a
    read gives `fill` and a write is lost.
    """

    shape: Shape
    strides: Shape
    start: int = 0
    moves: tuple[tuple[Cursor, int, int], ...] = ()
    slices: tuple[tuple[Cursor, int], ...] = ()
    corner: Shape = ()
    fill: float = 0

    def at(self, passes: Mapping[str, int]) -> tuple[int, list[int]]:
        """Where the view starts in the array, and the block in the view."""
        corner = list(self.corner or [0] * len(self.shape))
        for cursor, axis, step in self.moves:
            corner[axis] = corner[axis] + cursor.at(passes) * step  # not in place, since arrays of passes broadcast
        return self.start + sum(cursor.at(passes) * stride for cursor, stride in self.slices), corner

    @property
    def loops(self) -> set[str]:
        return ({move[0].loop for move in self.moves} | {cursor.loop for cursor, _ in self.slices}) - {""}


class Requests(NamedTuple):
    """`[shard, bank]`: how many there are, and their bytes."""

    count: Ints  # type: ignore[assignment]
    bytes: Ints

    def in_part(self, shares: Array) -> "Requests":
        """A share of each shard's, spread over the banks as all of them are."""
        totals = np.ceil(np.cumsum(self.count * shares[:, None]) - 1e-6).astype(np.int64)
        count = np.diff(totals, prepend=0).reshape(self.count.shape)
        return Requests(count, self.bytes * count // np.maximum(self.count, 1))


class _Blocks(NamedTuple):
    """By shard, the `extents` of its block inside the view, and the box of the matrix that has as many elements."""

    extents: Ints
    top: Ints
    height: Ints
    left: Ints
    width: Ints
    are_boxes: bool


def _blocks(array: Paged, window: Window, origins: Ints, extents: Ints, passes: Mapping[str, int]) -> _Blocks:
    start, corner = window.at(passes)
    origins = origins + np.array(corner, np.int64)
    ends, origins = np.minimum(origins + extents, np.array(window.shape, np.int64)), np.maximum(origins, 0)
    extents = np.maximum(ends - origins, 0)
    strides, columns = np.array(window.strides, np.int64), array.columns
    is_across, is_down = (strides != 0) & (abs(strides) < columns), abs(strides) >= columns
    height, width = (extents[:, axes].prod(axis=1) * extents.all(axis=1) for axes in (is_down, is_across))
    top, left = np.divmod(start + origins @ strides, columns)
    is_box = _is_dense(extents, strides, is_down, columns) and _is_dense(extents, strides, is_across, 1)
    return _Blocks(extents, top, height, left, width, bool(is_box and (left + width <= columns).all()))


def _in_turn(pieces: Ints, places: int) -> Ints:
    """`[shard, place]`: the shards' pieces, one after the other, go round the places."""
    turn = (np.arange(places) - (np.cumsum(pieces) - pieces)[:, None]) % places
    return np.asarray(pieces[:, None] // places + (turn < pieces[:, None] % places))


def requests(
    dram: Dram, array: Paged, window: Window, origins: Ints, extents: Ints, passes: Mapping[str, int], scattered: bool
) -> Requests:
    """Of the shards with these `origins` and `extents`. A box of the matrix takes the whole pages that it touches.

    Rows that are not neighbours, or are `scattered` by data, take a request for each page's width, from any bank alike.
    """
    _, top, height, left, width, are_boxes = _blocks(array, window, origins, extents, passes)
    if are_boxes and not scattered:
        count = _pages_by_bank(dram, array, top, height, left, width)
        return Requests(count, count * array.page_bytes(dram))
    pieces = height * ceil_div(width, dram.page[1]) if 1 in window.strides or array.columns == 1 else height * width
    count, each = _in_turn(pieces, dram.banks), ceil_div(height * array.dtype.row_bytes(width), np.maximum(pieces, 1))
    return Requests(count, count * each[:, None])


def page_requests(
    dram: Dram,
    array: Paged,
    window: Window,
    origins: Ints,
    extents: Ints,
    passes: Mapping[str, int],
    scattered: bool,
    places: int,
    times: float,
) -> Ints:
    """`[shard, place]`: the whole pages that a library asks of each bank or tile, each so many `times`.

    It pads every matrix of a block to whole pages. Its tiles keep no step with each other, so they spread their
    requests over all the places alike, unless they ask for a box of a sharded array.
    """
    extents, *box, are_boxes = _blocks(array, window, origins, extents, passes)
    real = [axis for axis, length in enumerate(window.shape) if length > 1 or axis == len(window.shape) - 1]
    matrices = np.column_stack([np.ones((len(extents), 2), np.int64), extents[:, real]]) * extents.all(
        axis=1, keepdims=True
    )
    pages = matrices[:, :-2].prod(axis=1) * ceil_div(matrices[:, -2:], np.array(dram.page)).prod(axis=1)
    if _has_paged_shards(dram, array) and are_boxes and not scattered and times == 1:
        return _pages_by_holder(dram, array, *box)
    return _in_turn(np.ceil(pages * times).astype(np.int64), places)


def request_keys(
    dram: Dram, array: Paged, window: Window, is_paced: bool, origins: Ints, extents: Ints, passes: Mapping[str, Any]
) -> list[Ints]:
    """Passes whose keys are all equal make the same `requests`. `passes` has arrays, which broadcast.

    The banks come round after a row of pages for each. A block's corner also counts where the view cuts the block off.
    """
    start, corner = window.at(passes)
    offset = start + sum(place * stride for place, stride in zip(corner, window.strides, strict=True))
    if array.in_sram or is_paced:
        keys = [np.asarray(offset * bool(array.sharding))]
    else:
        keys = [np.asarray(offset % (array.columns * dram.page[0] * dram.banks))]
    for axis in {axis for _, axis, _ in window.moves}:
        lowest, highest = -origins[:, axis].min(), window.shape[axis] - (origins + extents)[:, axis].max()
        keys += [np.maximum(lowest - corner[axis], 0), np.maximum(corner[axis] - highest, 0)]
    return keys


def _is_dense(extents: Ints, strides: Ints, axes: Array, unit: int) -> bool:
    """Whether these axes count through neighbours, in every shard."""
    expected = np.full(len(extents), unit)
    for axis in sorted(np.flatnonzero(axes), key=strides.__getitem__):
        if ((extents[:, axis] > 1) & (expected != strides[axis])).any():
            return False
        expected = expected * np.maximum(extents[:, axis], 1)
    return True


def _pages_by_bank(dram: Dram, array: Paged, top: Ints, height: Ints, left: Ints, width: Ints) -> Ints:
    banks, across = np.arange(dram.banks), array.pages(dram)[1]
    (first_row, end_row), (first, end) = (
        ((start // side)[:, None], np.where(length > 0, ceil_div(start + length, side), start // side)[:, None])
        for start, length, side in ((top, height, dram.page[0]), (left, width, dram.page[1]))
    )
    if array.banking == "sharded":
        share = ceil_div(across, dram.banks)
        own = np.maximum(np.minimum(end, (banks + 1) * share) - np.maximum(first, banks * share), 0)
        return np.asarray((end_row - first_row) * own)
    rows, columns = (
        ceil_div(b - banks, dram.banks) - ceil_div(a - banks, dram.banks)
        for a, b in ((first_row, end_row), (first, end))
    )
    pitch = 1 if array.banking == "skewed" else across % dram.banks
    return np.asarray((rows[:, :, None] * columns[:, None]).reshape(len(rows), -1) @ _bank_of(dram.banks, pitch))


def _has_paged_shards(dram: Dram, array: Paged) -> bool:
    """Whether no page is split between two of its holders."""
    sides = zip(array.sharding[:2], dram.page, array.shape, strict=True) if array.sharding else None
    return sides is not None and all(not own % side or own == whole for own, side, whole in sides)


def _pages_by_holder(dram: Dram, array: Paged, top: Ints, height: Ints, left: Ints, width: Ints) -> Ints:
    assert array.sharding
    shares = []
    for first, length, own, side, pages in zip(
        (top, left), (height, width), array.sharding[:2], dram.page, array.pages(dram), strict=True
    ):
        edges, end = np.arange(0, pages, each := ceil_div(own, side)), ceil_div(first + length, side) * (length > 0)
        shares.append(np.maximum(np.minimum(end[:, None], edges + each) - np.maximum(first[:, None] // side, edges), 0))
    return np.asarray((shares[0][:, :, None] * shares[1][:, None]).reshape(len(top), -1))


@lru_cache(maxsize=1 << 6)
def _bank_of(banks: int, pitch: int) -> Ints:
    """`[pair of a page's row and column, both modulo the banks, bank]`: 1 where such a page lies."""
    row, column = np.divmod(np.arange(banks * banks), banks)
    return np.asarray((row * pitch + column)[:, None] % banks == np.arange(banks), np.int64)
