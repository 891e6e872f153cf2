"""An index map in the notation of NumPy's generalized ufuncs, such as `(n),(n)->()`.

It names the last axes of each operand and of the result, their core. The axes before those broadcast, and may be cut.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.errors import Error
from tilewright.ops.index_map import IndexMap, Monoid, reshaped
from tilewright.ops.record import Family, Use
from tilewright.ops.rules import broadcast_shapes, require

Core: TypeAlias = tuple[str | int, ...]

MOST_OPERANDS = 3
_ELEMENTS_AT_ONCE = 1 << 18  # bounds a function's temporaries, where its operands broadcast against one another
_AXIS = r"(?:[A-Za-z]\w*|[1-9]\d*)"
_CORE = rf"\((?:{_AXIS}(?:,{_AXIS})*)?\)"


@dataclass(frozen=True)
class CoreAxes:
    operands: tuple[Core, ...]
    result: Core

    @classmethod
    def parse(cls, text: str) -> Self:
        tight = "".join(text.split())
        if not re.fullmatch(rf"{_CORE}(?:,{_CORE})*->{_CORE}", tight, re.ASCII):
            help = "give each operand and the one result its last axes, as in `(),()->()` or `(n),(n)->(n)`"
            raise Error(f"`{text}` is not a signature", help=help)
        cores = (re.findall(r"\w+", core) for core in re.findall(_CORE, tight))
        *operands, result = (tuple(int(axis) if axis.isdecimal() else axis for axis in core) for core in cores)
        if len(operands) > MOST_OPERANDS:
            raise Error(f"`{text}` has more than {MOST_OPERANDS} operands", help="make it two ops, which may fuse")
        for core in (*operands, result):
            for name in (axis for axis in core if isinstance(axis, str)):
                if core.count(name) > 1 or not any(name in own for own in operands):
                    help = "a name stands once in a core, and in some operand's; a fixed length is a number"
                    raise Error(f"`{text}` cannot have `{name}` there", help=help)
        return cls(tuple(operands), result)

    def __str__(self) -> str:
        *operands, result = (f"({','.join(map(str, core))})" for core in (*self.operands, self.result))
        return f"{','.join(operands)}->{result}"

    @property
    def family(self) -> Family:
        if len(self.result) > 1 or any(core != self.result for core in self.operands):
            return "mapped"
        return "rowwise" if self.result else "elementwise"

    @property
    def reduced(self) -> set[str]:
        return {axis for core in self.operands for axis in core if isinstance(axis, str)}.difference(self.result)

    @property
    def _every(self) -> list[str]:
        """A length stands for one axis wherever it is written, as a name does, unless a core has it twice."""
        return list(dict.fromkeys(key for core in (self.result, *self.operands) for key in _keys(core)))

    def lengths(self, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
        pairs = zip(self.operands, shapes, strict=True)
        each = (pair for core, shape in pairs for pair in zip(core[::-1], shape[::-1], strict=False))
        return {axis: length for axis, length in each if isinstance(axis, str)}

    @staticmethod
    def shape_of(core: Core, lengths: Mapping[str, Any]) -> Shape:
        return tuple(lengths.get(axis, 0) if isinstance(axis, str) else axis for axis in core)

    def space(self, result: Sequence[Any], lengths: Mapping[str, Any]) -> tuple[Any, Any]:
        """How many cores make a result of this shape, and the places in the axes of one."""
        fixed = max(math.prod(axis for axis in core if isinstance(axis, int)) for core in (*self.operands, self.result))
        return math.prod(_outer(result, self.result)), math.prod(lengths.values()) * fixed

    def result_shape(self, use: Use) -> Shape:
        shapes = [operand.shape for operand in use.operands]
        lengths, pairs = self.lengths(shapes), list(zip(self.operands, shapes, strict=True))
        fits = all(shape[len(_outer(shape, core)) :] == self.shape_of(core, lengths) for core, shape in pairs)
        require(use, fits and all(lengths.values()), f"last axes as in `{self}`, none of them empty")
        shape = (
            *broadcast_shapes(use, [_outer(shape, core) for core, shape in pairs]),
            *self.shape_of(self.result, lengths),
        )
        require(use, self.family != "rowwise" or shape == shapes[0], "its other operands to broadcast to the first")
        return shape

    def index_map(self, use: Use, join: Monoid | None) -> IndexMap:
        """With a `join`, the named axes that the result lacks may be cut."""
        outer, every = _outer(use.result.shape, self.result), self._every
        lengths = self.lengths([operand.shape for operand in use.operands])
        extents = (*outer, *(lengths.get(key) or int(key.partition("#")[0]) for key in every))

        def axes_of(core: Core, shape: Shape) -> list[int | None]:
            own = (1,) * (len(outer) + len(core) - len(shape)) + _outer(shape, core)
            leading = [axis if length == outer[axis] else None for axis, length in enumerate(own)]
            return [*leading, *(len(outer) + every.index(key) for key in _keys(core))]

        pairs = enumerate(zip(self.operands, use.operands, strict=True))
        reads = tuple(reshaped(position, extents, *axes_of(core, x.shape)) for position, (core, x) in pairs)
        whole = tuple(len(outer) + at for at, key in enumerate(every) if not (join and key in self.reduced))
        return IndexMap(extents, reads, tuple(range(len(use.result.shape))), whole=whole, monoid=join or "sum")

    def apply(self, function: Callable[..., Any], operands: Sequence[Array]) -> Array:
        """The function gets its own copy of some cores of each operand, stacked along one first axis.

        So it sees the same arrays however a plan lays them out.
        """
        operands, lengths = list(map(np.asarray, operands)), self.lengths(list(map(np.shape, operands)))
        outer = np.broadcast_shapes(*(_outer(x.shape, core) for x, core in zip(operands, self.operands, strict=True)))
        count, made = math.prod(outer), self.shape_of(self.result, lengths)
        step = max(_ELEMENTS_AT_ONCE // self.space((), lengths)[1], 1)
        stacks = [
            _stack(x, self.shape_of(core, lengths), outer) for x, core in zip(operands, self.operands, strict=True)
        ]
        results = []
        for start in range(0, count, step):
            stop = min(start + step, count)
            results.append(result := np.asarray(function(*(stack(start, stop) for stack in stacks))))
            if result.shape != (stop - start, *made) or result.dtype.kind not in "biuf":
                message = f"it gave {result.dtype}{list(result.shape)}, and `{self}` needs {[stop - start, *made]}"
                raise Error(message, help="each operand has one axis before its core, and so must the result")
        return np.concatenate(results or [np.empty(0)]).reshape((*outer, *made))


def _keys(core: Core) -> list[str]:
    return [axis if isinstance(axis, str) else f"{axis}#{core[:at].count(axis)}" for at, axis in enumerate(core)]


def _outer(shape: Sequence[Any], core: Core) -> Shape:
    return tuple(shape[: max(len(shape) - len(core), 0)])


def _stack(x: Array, core: Shape, outer: Shape) -> Callable[[int, int], Array]:
    spread = np.broadcast_to(x, (*outer, *core))
    if x.size == spread.size or not core:
        flat = spread.reshape(-1, *core)
        return lambda start, stop: flat[start:stop].copy()
    return lambda start, stop: np.ascontiguousarray(spread[np.unravel_index(np.arange(start, stop), outer)])
