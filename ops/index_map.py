"""Which elements of its operands each element of an op's result is made from.

An op's work is a box, its space. For `mk,kn->mn` that has the axes m, n and k. Cut the space into a grid, and the
map says what each tile reads and makes; an axis that the result lacks leaves partial results, which a monoid joins.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, TypeAlias

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import DType
from tilewright.ops.views import Reshape, ShapeOps

Monoid: TypeAlias = Literal["sum", "max", "min", "pick"]  # of what `pick` joins, all but one are zero


def neutral_of(monoid: Monoid, dtype: DType) -> float:
    """The value that changes no other when the two are joined."""
    if monoid in ("sum", "pick"):
        return 0
    if dtype.is_float:
        return -math.inf if monoid == "max" else math.inf
    return -int(dtype.largest) - 1 if monoid == "max" else int(dtype.largest)


class Projection(NamedTuple):
    """`ops` of a value have these axes of the space, None being one of length 1, and then any that are never cut.

    `position` counts the op's operands, and goes on through its results.
    """

    position: int
    ops: ShapeOps
    axes: tuple[int | None, ...]
    uncut: Shape = ()


def reshaped(position: int, extents: Shape, *axes: int | None, uncut: Shape = ()) -> Projection:
    shape = (*(1 if axis is None else extents[axis] for axis in axes), *uncut)
    return Projection(position, (Reshape(shape),), axes, uncut)


@dataclass(frozen=True)
class IndexMap:
    """A tile must have all of each `whole` axis. The joined result is divided by `divisor`."""

    extents: Shape
    reads: tuple[Projection, ...]
    writes: tuple[int, ...]
    _: KW_ONLY
    whole: tuple[int, ...] = ()
    monoid: Monoid = "sum"
    divisor: int = 1
    to_result: ShapeOps = ()  # from the axes that it `writes`, where a reshape is not enough

    @property
    def reduced(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.extents)) if axis not in self.writes)


ENTRIES, SOURCES, TARGETS, COLUMNS = range(4)


@dataclass(frozen=True, kw_only=True)
class SparseMap(IndexMap):
    """Of a list of entries, each of which takes one row of a dense operand, a source, to one row of the result.

    An op has only the axes in `named`. The entries lie along `listed`, `each` to a place, and the values at the
    positions `indices` say where on `indexed` each one falls.
    """

    named: tuple[tuple[int, str], ...]
    methods: tuple[str, ...]
    listed: int
    indexed: int
    indices: tuple[int, ...]
    each: int = 1
    fills: int = 0  # the length of the runs of `indexed` that the entries fill in their order, if they do
    has_offsets: bool = False
    is_weighted: bool = False
    averages: bool = False  # each row of the result is divided by its number of entries
    wraps: bool = False  # a negative index counts from the end; otherwise it is no entry
    base: int | None = None  # the operand that the result starts as, in place of zeros


@dataclass(frozen=True)
class IndexRule:
    """Each entry of an operand lies in `low` to `high`, both included. Offsets also never decrease."""

    noun: str
    low: int
    high: int
    is_offsets: bool = False
