"""The steps that each tile can expect a selection to take."""

from functools import lru_cache

import numpy as np

from tilewright.base.arrays import Ints, distinct_rows
from tilewright.mid.ir.layout import Partition
from tilewright.mid.ir.view import View
from tilewright.mid.sites.facts import Sample
from tilewright.ops.irregular.sorting_counts import METHODS
from tilewright.ops.views import rearranged


@lru_cache(maxsize=2)
def _shards(domain: Partition) -> tuple[Ints, Ints, Ints, Ints]:
    """Their origins and extents, one of each shape, and the shape of each. Every method needs the same."""
    extents = domain.extents()
    return domain.origins(), extents, *distinct_rows(extents)


@lru_cache(maxsize=1 << 8)
def selection_work(
    domain: Partition, view: View, axis: int, k: int, method: str, largest: bool, sample: Sample | None
) -> Ints:
    """By shard: its first index, its comparisons and its moves. With no sample, any tile may be the slowest."""
    origins, extents, examples, kind = _shards(domain)
    if sample is None:
        lengths, elements = extents[examples, axis], extents[examples].prod(axis=1)
        counts = METHODS[method].slowest(lengths, k, elements // lengths, np.bincount(kind))
        by_kind = np.column_stack([0 * lengths, *np.round(counts).astype(np.int64)])
        table: Ints = by_kind.take(kind, axis=0)
        table[:, 0] = origins[:, axis]
        return table
    from tilewright.ops.irregular.compiled import sorting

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
