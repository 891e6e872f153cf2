"""The banks' contents: the bits of each array, in the order of its elements.

Which bank holds a page, or which tile if it is interleaved in SRAM, matters only to time.
 Block floats are held as the plain floats that they equal.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.base.arrays import Array, Shape
from tilewright.base.errors import Error, InvalidProgram
from tilewright.low.program import DramAccess, HostCopy, Passes
from tilewright.machine.dram import Paged
from tilewright.runtime.values.rounding import bits_type, encode
from tilewright.runtime.values.sram import MAX_BYTES, POISON


class Banks:
    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def whole(self, copy: HostCopy, passes: Passes) -> Array:
        """What the host writes or reads."""
        assert copy.array
        at: Any = (*(cursor.at(passes) for cursor, _ in copy.loops), ...)
        return np.asarray(self._flat(copy.array).reshape(copy.array.shape)[at])

    def read(self, part: DramAccess, passes: Passes, indices: Sequence[Array]) -> Array:
        """The bits of the tiles' tensor."""
        source, inside = self._window(part, passes, indices)
        if source.shape == part.shards.shape:
            return source
        dtype = part.asking.array.dtype.plain
        bits = np.full(part.shards.shape, encode(dtype, np.array([part.asking.window.fill], dtype.real))[0])
        bits[inside] = source
        return bits

    def write(self, part: DramAccess, passes: Passes, indices: Sequence[Array], bits: Array) -> None:
        target, inside = self._window(part, passes, indices)
        moving = [(each, places) for each, places in zip(part.indices, indices, strict=True) if each.entries_apart]
        if not (moving and target.size):
            target[...] = bits[inside]
            return
        flat = self._flat(part.asking.array)
        steps = np.tensordot(target.strides, np.indices(target.shape), 1)
        at = (target.ctypes.data - flat.ctypes.data + steps) // flat.itemsize
        shifts = (
            places[at // each.entries_apart % len(places)].astype(np.int64) * each.stride for each, places in moving
        )
        flat[at + sum(shifts)] = bits[inside]

    def lend(self, array: Paged, bits: Array) -> None:
        """The bits of a tensor that lies in the tiles' shards, for a read of its pages."""
        self._arrays[array.name] = bits.ravel()

    def _flat(self, array: Paged) -> Array:
        if array.name not in self._arrays:
            size = math.prod(array.shape) * array.dtype.size
            if size + sum(each.nbytes for each in self._arrays.values()) > MAX_BYTES:
                message = f"this run needs more than the limit of {MAX_BYTES >> 30} GiB of simulated DRAM"
                raise Error(message, help="--timing-only needs none")
            self._arrays[array.name] = np.full(size, POISON, np.uint8).view(bits_type(array.dtype))
        return self._arrays[array.name]

    def _window(self, part: DramAccess, passes: Passes, indices: Sequence[Array]) -> tuple[Array, tuple[slice, ...]]:
        """The part of the block that lies inside its view, and where in the block that is."""
        (start, corner), strides = part.asking.window.at(passes), part.asking.window.strides
        inside = tuple(
            slice(min(own, max(0, -at)), max(0, min(own, whole - at)))
            for own, whole, at in zip(part.shards.shape, part.asking.window.shape, corner, strict=True)
        )
        shape = [max(0, each.stop - each.start) for each in inside]
        start += sum(max(at, 0) * stride for at, stride in zip(corner, strides, strict=True))
        for (_, stride, rule, op, by_row, entries_apart), places in zip(part.indices, indices, strict=True):
            if (wrong := (places < rule.low) | (places > rule.high)).any():
                message = f"`{op}`: the {rule.noun} {places[wrong][0]} is out of range"
                raise Error(message, help=f"it must be {rule.low} to {rule.high}")
            if by_row:
                return self._strided(part.asking.array, start, (rule.high + 1, *shape[1:]), strides)[places], inside
            if not entries_apart:
                start += places.item() % (rule.high + 1) * stride
        return self._strided(part.asking.array, start, tuple(shape), strides), inside

    def _strided(self, array: Paged, start: int, shape: Shape, strides: Shape) -> Array:
        flat, reach = self._flat(array), [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        if 0 in shape:
            return np.empty(shape, flat.dtype)
        if start + sum(min(n, 0) for n in reach) < 0 or start + sum(max(n, 0) for n in reach) >= len(flat):
            raise InvalidProgram(f"a transfer reaches outside `{array.name}` in DRAM")
        return as_strided(flat[start:], shape, [stride * flat.itemsize for stride in strides])
