"""The block of an image that a tile's windows read: its own share, and a halo that its neighbours read too."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, sum_by
from tilewright.mid.ir.layout import Cuts
from tilewright.ops.dense.sliding import Slide
from tilewright.ops.views import Windows


class Halos(NamedTuple):
    """`cuts` part the stretches of `windows` among the tiles, and `padding` is what each puts before its block."""

    windows: Windows
    cuts: Cuts
    padding: Ints


@lru_cache(maxsize=1 << 10)
def halos(axis: int, length: int, slide: Slide, results: Cuts) -> Halos:
    """For an axis whose results are cut as given. Padding never travels."""
    if slide.stride > slide.span:  # there are gaps, so each window is a stretch of its own
        first, counts = np.arange(results.extent), np.ones(results.extent, np.int64)
    else:
        first, counts = results.array[:-1], results.sizes
    part = results.array.searchsorted(first, "right") - 1
    wanted, reach = first * slide.stride - slide.before, slide.reach(counts)
    starts, lengths = wanted.clip(0, length - 1), (wanted + reach).clip(0, length) - wanted.clip(0, length)
    padding = sum_by(part, (-wanted).clip(0, reach))
    # No shard may be empty. A tile that reads only padding gets one element, which it places beyond its windows.
    idle = np.flatnonzero(sum_by(part, lengths) == 0)
    lengths[part.searchsorted(idle)], padding[idle] = 1, sum_by(part, reach)[idle]
    windows = Windows(axis, tuple(starts[lengths > 0].tolist()), tuple(lengths[lengths > 0].tolist()))
    return Halos(windows, Cuts.of_sizes(sum_by(part, lengths)), padding)
