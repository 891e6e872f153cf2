"""What an op's tolerance is worked out from. docs/accuracy.md has the reasons."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32, DType

UNIT = F32.format.unit  # of a tile's arithmetic


class Roundings(NamedTuple):
    """How often a partial result was stored on the way to the result, and as what."""

    times: int = 0
    dtype: DType = F32

    @property
    def error(self) -> float:
        return self.times * self.dtype.format.unit


NONE_STORED = Roundings()


class Trial(NamedTuple):
    """One op on the simulator's own operands. A tolerance leaves out the last rounding, to the result's type."""

    operands: Sequence[Array]
    attrs: Mapping[str, Any]
    size: Array  # of the reference's result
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
