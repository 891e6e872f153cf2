"""What an op's tolerance is worked out from. docs/accuracy.md has the reasons."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32, DType
from tilewright.ops.phases import Phases

UNIT = F32.format.unit  # of a tile's arithmetic


class Joining(NamedTuple):
    """One stage of a Sum: how many neighbouring partials each of its totals takes.

    A chain starts from the last, and stores every running total. Otherwise they are added in f32, from the first.
    """

    counts: tuple[int, ...]
    chained: bool = False


class Roundings(NamedTuple):
    """How partial results were stored on the way to the result. `name` starts the keys of the Sum's decisions."""

    dtype: DType = F32
    lengths: tuple[tuple[int, ...], ...] = ()  # of the parts of each reduced axis
    stages: tuple[Joining, ...] = ()
    name: str = ""
    phases: Phases | None = None

    @property
    def times(self) -> int:
        """How often a term was part of something stored."""
        return sum(max(stage.counts) if stage.chained else 1 for stage in self.stages)

    def on_one_tile(self, terms: int) -> int:
        return min(terms, math.prod(map(max, self.lengths))) if self.lengths else terms

    def joining(self, terms: Array, total: Array) -> Array:
        """The error of the Sum's additions in f32, from the sum of the terms' sizes and the size of their total.

        Errors add up in step only while the running total keeps growing, and then the total shows it.
        """
        additions = sum(max(stage.counts) for stage in self.stages)
        return np.asarray(2 * math.sqrt(additions) * UNIT * terms + additions * UNIT * total)

    def replayed(self, partials: Iterable[Array]) -> Array:
        """What the Sum makes of these partials, short of the last rounding. It never falls where a partial rises."""
        totals = iter(partials)
        for stage in self.stages:
            totals = self._joined(stage, totals)
        return next(totals)

    def _joined(self, stage: Joining, partials: Iterator[Array]) -> Iterator[Array]:
        for count in stage.counts:
            stored = map(self.dtype.round, itertools.islice(partials, count))
            if stage.chained:
                yield functools.reduce(lambda total, own: own + self.dtype.round(total), reversed(list(stored)))
            else:
                yield functools.reduce(np.add, stored)


NONE_STORED = Roundings()


class Specimen(NamedTuple):
    """One op on the simulator's own operands. A tolerance leaves out the last rounding, to the result's type."""

    operands: Sequence[Array]
    attrs: Mapping[str, Any]
    size: Array  # of the reference's result
    dtype: DType  # of the result
    roundings: Roundings


class Residual(NamedTuple):
    """What is compared, what it is, what it should be, and by how much it may differ."""

    what: str
    found: Array
    expected: Array
    allowed: Array | None


def adding(terms: int) -> float:
    """The error of a sum in f32, in whatever order, as a share of the sum of the terms' sizes."""
    return 8 * (1 + math.sqrt(terms)) * UNIT


def adding_in_pairs(terms: int) -> float:
    """The same in NumPy's order: runs of 16, then pairs. Some releases join blocks of 8,192 one after another."""
    return min(adding(terms), (16 + math.log2(max(terms, 1)) + math.sqrt(terms) / 64) * UNIT)
