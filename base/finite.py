"""The range of f32 values, for compiled loops. Sizes are in the order of their bits, with NaN last."""

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.jit import inlined

_LARGEST = float(np.finfo(np.float32).max)


@inlined
def is_within(values: Array, first: int, count: int, largest: float) -> bool:
    """Integers are compared many at once."""
    most = np.int32(0)
    for index in range(count):
        most = max(most, np.int32(np.float32(values[np.uint64(first + index)]).view(np.int32) & 0x7FFFFFFF))
    return bool(most <= np.float32(largest).view(np.int32))


@inlined
def is_finite(values: Array, first: int, count: int) -> bool:
    return is_within(values, first, count, _LARGEST)
