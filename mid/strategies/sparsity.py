"""How much of an irregular op's work each tile can expect."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, distinct
from tilewright.mid.drafting.facts import Sample
from tilewright.mid.plan.layout import Partition
from tilewright.ops.index_map import COLUMNS, ENTRIES, SOURCES, TARGETS, SparseMap
from tilewright.ops.irregular_routines import Share


def uniform_share(space: SparseMap, origins: Any, sizes: Any) -> Share:
    """For shards by `[axis, shard]`, if indices are uniform and rows are equally long."""
    scanned = sizes[space.listed] * space.each
    if space.has_offsets:
        per_row = space.extents[ENTRIES] / space.extents[TARGETS]
        start = np.maximum(origins[ENTRIES], origins[TARGETS] * per_row)
        end = np.minimum(origins[ENTRIES] + sizes[ENTRIES], (origins[TARGETS] + sizes[TARGETS]) * per_row)
        scanned = np.maximum(end - start, 0)
        hits = scanned * sizes[SOURCES] / space.extents[SOURCES]
        different = np.minimum(hits, scanned / per_row)
    else:
        rows = sizes[space.indexed]
        hits = scanned * rows / space.extents[space.indexed]
        different = np.minimum(hits, rows * -np.expm1(-hits / rows))
    counts = (np.ceil(np.round(count, 6)).astype(np.int64) for count in (scanned, hits, different))
    return Share(origins[ENTRIES], origins[SOURCES], origins[TARGETS], sizes[TARGETS], *counts)


@lru_cache(maxsize=1 << 7)
def shares(space: SparseMap, partition: Partition, sample: Sample | None) -> Ints:
    """`[shard, argument]`, with the work that the sample gives each shard, if there is one."""
    share = uniform_share(space, partition.origins().T, partition.extents().T)
    if sample:
        places = _places(space, sample)
        part = {
            axis: np.repeat(np.arange(partition.parts[axis]), partition.cuts[axis].sizes)[at]
            for axis, at in places.items()
        }
        shard = np.ravel_multi_index([part.get(axis, 0) for axis in range(COLUMNS)], partition.parts[:COLUMNS])

        def per_shard(shards: Ints) -> Ints:
            counts = np.bincount(shards, minlength=math.prod(partition.parts[:COLUMNS]))
            return np.broadcast_to(counts.reshape(*partition.parts[:COLUMNS], 1), partition.parts)

        rows, hits = space.extents[space.indexed], per_shard(shard)
        different = per_shard(distinct(shard * rows + places[space.indexed]) // rows)
        share = share._replace(hits=hits.ravel(), distinct=different.ravel())
        if space.has_offsets:
            share = share._replace(scanned=np.broadcast_to(hits.sum(SOURCES, keepdims=True), hits.shape).ravel())
    return np.column_stack(share)


@lru_cache(maxsize=1 << 3)
def _places(space: SparseMap, sample: Sample) -> dict[int, Ints]:
    """Where each entry of the sample lies, by axis."""
    indices, *more = (array.ravel().astype(np.int64) for array in sample.arrays)
    if space.has_offsets:
        entries = np.arange(indices[0], indices[-1])
        places = {ENTRIES: entries, TARGETS: np.repeat(np.arange(len(indices) - 1), np.diff(indices))}
        return places | ({SOURCES: more[0][entries]} if more else {})
    kept = np.flatnonzero((indices >= 0) | space.wraps)
    return {space.listed: kept // space.each, space.indexed: indices[kept] % space.extents[space.indexed]}
