"""A tensor's way between its shards in SRAM and a plain array, of the host or in DRAM."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, equal_rows
from tilewright.base.errors import InvalidProgram
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import HostCopy, Passes
from tilewright.low.verifier import Access
from tilewright.ops.blocks import Block
from tilewright.runtime.values import moving
from tilewright.runtime.values.rounding import bits_type, encode
from tilewright.runtime.values.sram import Sram

BYTES_WORTH_THREADS = 1 << 21


class View(NamedTuple):
    """Element `i` of a tensor is `flat[start + i . strides]`. Whoever makes one has checked that it stays inside."""

    flat: Array
    start: int
    strides: Shape


def view_of(bits: Array) -> View:
    """Of the array itself where it is contiguous in some order of its axes, and otherwise of a copy."""
    if not bits.flags.c_contiguous:
        stored = bits.transpose(np.argsort(bits.strides)[::-1])
        if stored.flags.c_contiguous:
            return View(stored.ravel(), 0, tuple([stride // bits.itemsize for stride in bits.strides]))
    return View(bits.ravel(), 0, _row_major(bits.shape))


@lru_cache(maxsize=1 << 10)
def _row_major(shape: Shape) -> Shape:
    return tuple(np.cumprod((1, *shape[:0:-1]))[::-1].tolist()) if shape else ()


class Shards:
    """The bits of one tensor on the tiles. Block floats come and go as the plain floats that they equal."""

    def __init__(self, sram: Sram, copy: HostCopy) -> None:
        self._shape, self._type, self._groups = copy.shape, bits_type(copy.dtype), list[_Group]()
        for rows in equal_rows(copy.block[:, None]) if copy.blocks[1:] else [np.arange(len(copy.block))]:
            if not len(rows) or not (block := copy.blocks[copy.block[rows[0]]]).elements:
                continue
            if (copy.origins[rows] < 0).any() or (copy.origins[rows] + block.shape > copy.shape).any():
                raise InvalidProgram(f"a shard reaches outside `{copy.name}`")
            is_large = len(rows) * block.bytes * copy.tiles.shape[1] > BYTES_WORTH_THREADS
            for own in np.array_split(rows, min(thread_count(), len(rows))) if is_large else [rows]:
                places = sram.places(Access(copy.address.take(own), copy.tiles[own], 0, np.array(block.bytes)))
                self._groups.append(_Group(sram, block, places, copy.origins[own]))
        self._is_large = copy.tiles.size * max((block.bytes for block in copy.blocks), default=0) > BYTES_WORTH_THREADS

    def fill(self, view: View, passes: Passes) -> None:
        in_parallel(lambda group: group.move(view, passes, True), self._groups, self._is_large)

    def drain(self, view: View, passes: Passes) -> None:
        in_parallel(lambda group: group.move(view, passes, False), self._groups, self._is_large)

    def bits(self, passes: Passes) -> Array:
        bits = np.empty(self._shape, self._type)
        self.drain(view_of(bits), passes)
        return bits


class _Group:
    """Shards of one shape."""

    def __init__(self, sram: Sram, block: Block, places: Callable[[Passes], Ints], origins: Ints) -> None:
        self._sram, self._block, self._places, self._origins = sram, block, places, origins
        self._walks: dict[Shape, tuple[Ints, Ints, Ints]] = {}

    def move(self, view: View, passes: Passes, inwards: bool) -> None:
        (flat, start, strides), block, starts = view, self._block, self._places(passes)
        shape, corners, lines = self._walks.get(strides) or self._walks.setdefault(strides, self._walk(strides))
        outside = (flat.view(np.uint8), start * flat.itemsize, corners, lines, inwards)
        if not block.dtype.format.block:
            moving.cut(self._sram.bytes, starts, shape, *outside)
            return
        if inwards:
            bits = np.empty((len(starts), *block.shape), flat.dtype)
        else:
            bits = encode(block.dtype.plain, self._sram.values(block, starts[:, 0].copy()))
        moving.cut(bits.reshape(-1).view(np.uint8), np.arange(len(bits))[:, None] * bits[0].nbytes, shape, *outside)
        if inwards:
            self._sram.store(block, starts, bits)

    def _walk(self, strides: Shape) -> tuple[Ints, Ints, Ints]:
        """The tables of `moving.cut`, for an array with these strides."""
        block, size = self._block, self._block.dtype.size
        _, rows, columns, width = block.geometry
        lengths, lines = block.shape[: block.stored_rank], np.zeros(1, np.int64)
        for length, stride in zip(lengths[:-1], strides, strict=False):
            lines = np.add.outer(lines, np.arange(length) * stride * size).ravel()
        step, width = strides[len(lengths) - 1] if columns > 1 else 1, columns if block.dtype.format.block else width
        shape = np.array([rows, columns * size, width * size, size, step * size], np.int64)
        return shape, self._origins @ np.array(strides, np.int64) * size, lines
