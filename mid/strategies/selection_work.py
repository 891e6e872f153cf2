"""The steps that each tile can expect a selection to take."""

from functools import lru_cache

import numpy as np

from tilewright.base.arrays import Ints, distinct_rows
from tilewright.mid.drafting.facts import Sample
from tilewright.mid.plan.layout import Partition
from tilewright.mid.plan.view import View
from tilewright.ops.sorting_counts import METHODS
from tilewright.ops.views import rearranged


@lru_cache(maxsize=1 << 8)
def selection_work(
    domain: Partition, view: View, axis: int, k: int, method: str, largest: bool, sample: Sample | None
) -> Ints:
    """By shard: its first index, its comparisons and its moves. With no sample, any tile may be the slowest."""
    origins, extents = domain.origins(), domain.extents()
    if sample is None:
        examples, kind = distinct_rows(extents)
        lengths, elements = extents[examples, axis], extents[examples].prod(axis=1)
        counts = METHODS[method].slowest(lengths, k, elements // lengths, np.bincount(kind))
        return np.column_stack([origins[:, axis], *np.round(counts).astype(np.int64)[:, kind]])
    from tilewright.ops.compiled import sorting

    inverse = view.inverse(view.shape)
    assert inverse
    values = rearranged(sample.arrays[0].reshape(view.shape), inverse.as_ops).reshape(domain.shape)
    places = np.indices(values.shape)[axis]
    keys, work = sorting.order_keys(np.ascontiguousarray(values), places, largest), []
    for origin, extent in zip(origins, extents, strict=True):
        own = np.moveaxis(keys[tuple(map(slice, origin, origin + extent))], axis, -1)
        _, comparisons, moves = sorting.select(method, own.reshape(-1, extent[axis]), k)
        work.append((origin[axis], comparisons.sum(), moves.sum()))
    return np.array(work, np.int64)
