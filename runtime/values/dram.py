"""The banks' contents: the bits of each array, in the order of its elements.

Which bank holds a page, or which tile if it is interleaved in SRAM, matters only to time.
Block floats are held as the plain floats that they equal.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.base.arrays import Array, Ints, Shape
from tilewright.base.errors import Error, InvalidProgram
from tilewright.low.program import Call, DramAccess, DramExchange, HostCopy, Indices, Passes
from tilewright.machine.dram import Paged, Window
from tilewright.runtime.values.memory import MAX_BYTES, POISON
from tilewright.runtime.values.rounding import bits_type, decode, encode
from tilewright.runtime.values.shards import Shards, View, view_of
from tilewright.runtime.values.sram import Sram


class Banks:
    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def whole(self, copy: HostCopy, passes: Passes) -> Array:
        """What the host writes or reads."""
        assert copy.array
        at: Any = (*(cursor.at(passes) for cursor, _ in copy.loops), ...)
        return np.asarray(self._flat(copy.array).reshape(copy.array.shape)[at])

    def holder(self, sram: Sram, copy: HostCopy) -> "Shards | Whole":
        return Whole(self, copy) if copy.array else Shards(sram, copy)

    def pager(self, sram: Sram, part: DramAccess) -> Callable[[Passes, Ints | None], None]:
        """It takes the offsets by which a read is trimmed."""
        asking, shape = part.asking, part.shards.shape
        array, window, writes, trim = asking.array, asking.window, asking.writes, asking.trim
        shards, held = self.holder(sram, part.shards), Shards(sram, part.held) if part.held and not writes else None
        indices = [(each, self.holder(sram, each.held).bits) for each in part.indices]

        def page(passes: Passes, offsets: Ints | None) -> None:
            if held:  # a tensor that lies in the tiles' shards, and is read by its pages
                self._arrays[array.name] = held.bits(passes).ravel()
            start, corner = window.at(passes)
            skipped, inside, lengths = _clipped(window, shape, *corner)
            rows, by_entry = None, []
            for each, read in indices:
                places = _checked(each, decode(each.held.dtype, read(passes)))
                if each.by_row:
                    rows, lengths = places, (each.rule.high + 1, *lengths[1:])
                    break
                if each.entries_apart:
                    by_entry.append((each, places))
                else:
                    start += places.item() % (each.rule.high + 1) * each.stride
            view = self._view(array, start + skipped, lengths, window.strides)
            if writes and by_entry:
                _write_by_entry(view, shards.bits(passes)[inside], by_entry)
            elif rows is None and lengths == shape and not trim:
                (shards.drain if writes else shards.fill)(view, passes)
            elif writes:
                _as_array(view, lengths)[...] = shards.bits(passes)[inside]
            else:
                bits = _padded(part, _as_array(view, lengths)[... if rows is None else rows], inside)
                shards.fill(view_of(bits * trim.kept(shape, passes, offsets) if trim else bits), passes)

        return page

    def _flat(self, array: Paged) -> Array:
        if array.name not in self._arrays:
            size = math.prod(array.shape) * array.dtype.size
            if size + sum(each.nbytes for each in self._arrays.values()) > MAX_BYTES:
                message = f"this run needs more than the limit of {MAX_BYTES >> 30} GiB of simulated DRAM"
                raise Error(message, help="--timing-only needs none")
            self._arrays[array.name] = np.full(size, POISON, np.uint8).view(bits_type(array.dtype))
        return self._arrays[array.name]

    def _view(self, array: Paged, start: int, shape: Shape, strides: Shape) -> View:
        flat, (before, after) = self._flat(array), _reach(shape, strides)
        if 0 not in shape and (start + before < 0 or start + after >= len(flat)):
            raise InvalidProgram(f"a transfer reaches outside `{array.name}` in DRAM")
        return View(flat, start, strides)


class Pager:
    """Runs one exchange with the banks, in any pass."""

    def __init__(self, banks: Banks, sram: Sram, step: DramExchange) -> None:
        self._step, self._parts = step, [(banks.pager(sram, part), bool(part.offsets)) for part in step.parts]
        held = next((part.offsets for part in step.parts if part.offsets), None)
        self._offsets = (held.dtype, banks.holder(sram, held)) if held else None

    def run(self, passes: Passes, counted: Mapping[Call | DramExchange, list[Ints]]) -> None:
        """Notes the offsets that it meets, on which its time depends."""
        offsets = None
        if self._offsets:
            dtype, holder = self._offsets
            counted[self._step].append(offsets := decode(dtype, holder.bits(passes)))
        for page, is_trimmed in self._parts:
            page(passes, offsets if is_trimmed else None)


class Whole(NamedTuple):
    """As `Shards`, for a tensor that lies in pages."""

    banks: Banks
    copy: HostCopy

    def fill(self, view: View, passes: Passes) -> None:
        self.banks.whole(self.copy, passes)[...] = _as_array(view, self.copy.shape)

    def drain(self, view: View, passes: Passes) -> None:
        _as_array(view, self.copy.shape)[...] = self.banks.whole(self.copy, passes)

    def bits(self, passes: Passes) -> Array:
        return self.banks.whole(self.copy, passes).copy()


@lru_cache(maxsize=1 << 12)
def _clipped(window: Window, shape: Shape, *corner: int) -> tuple[int, tuple[slice, ...], Shape]:
    """Of the part of a block that lies inside its view: its start in that, its place in the block, and its shape."""
    inside = tuple(
        slice(min(own, max(0, -at)), max(0, min(own, whole - at)))
        for own, whole, at in zip(shape, window.shape, corner, strict=True)
    )
    start = sum(max(at, 0) * stride for at, stride in zip(corner, window.strides, strict=True))
    return start, inside, tuple(max(0, each.stop - each.start) for each in inside)


@lru_cache(maxsize=1 << 12)
def _reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)


def _checked(indices: Indices, places: Array) -> Array:
    rule = indices.rule
    if (wrong := (places < rule.low) | (places > rule.high)).any():
        message = f"`{indices.op}`: the {rule.noun} {places[wrong][0]} is out of range"
        raise Error(message, help=f"it must be {rule.low} to {rule.high}")
    return places


def _write_by_entry(view: View, bits: Array, moves: Sequence[tuple[Indices, Array]]) -> None:
    """Each entry of an axis of the array, such as each user of a cache, has places of its own."""
    at = view.start + np.tensordot(view.strides, np.indices(bits.shape), 1)
    shifts = (places[at // each.entries_apart % len(places)].astype(np.int64) * each.stride for each, places in moves)
    view.flat[at + sum(shifts)] = bits


def _as_array(view: View, shape: Shape) -> Array:
    flat, start, strides = view
    if 0 in shape:
        return np.empty(shape, flat.dtype)
    return as_strided(flat[start:], shape, [stride * flat.itemsize for stride in strides])


def _padded(part: DramAccess, source: Array, inside: tuple[slice, ...]) -> Array:
    if source.shape == part.shards.shape:
        return source
    dtype = part.asking.array.dtype.plain
    bits = np.full(part.shards.shape, encode(dtype, np.array([part.asking.window.fill], dtype.real))[0])
    bits[inside] = source
    return bits
