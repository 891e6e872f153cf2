"""How much of an irregular op's work each tile can expect, from a sample or from uniform indices."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, ceil_div, distinct
from tilewright.mid.ir.layout import Cuts, Partition, split
from tilewright.mid.sites.facts import Sample
from tilewright.ops.index_map import COLUMNS, ENTRIES, SOURCES, TARGETS, SparseMap
from tilewright.ops.irregular.routines import Pieces
from tilewright.ops.irregular.slowest import most_hits

BANDS = 32
Counts = tuple[Any, Any, Any]  # a share's `scanned`, `hits` and `pieces`


class Measure(NamedTuple):
    """What a method goes by. A `block` is rows x columns, and by default all of a tile's share."""

    pieces: Pieces
    block: tuple[int, int] | None = None


def uniform_counts(space: SparseMap, measure: Measure, origins: Any, sizes: Any, rivals: Any = 1) -> Counts:
    """For shards by `[axis, shard]`, each as the slowest of so many `rivals`."""
    extents, scanned = space.extents, sizes[space.listed] * space.each
    if not space.has_offsets:
        fraction = np.maximum(sizes[space.indexed], space.fills) / extents[space.indexed]
        hits = most_hits(scanned, fraction, rivals)
        if space.fills:
            hits = np.minimum(hits, sizes[space.indexed])
        return _whole(scanned, hits, _pieces(space, measure, sizes, hits, sizes[space.indexed], rivals))
    per_row = extents[ENTRIES] / extents[TARGETS]
    start = np.maximum(origins[ENTRIES], origins[TARGETS] * per_row)
    end = np.minimum(origins[ENTRIES] + sizes[ENTRIES], (origins[TARGETS] + sizes[TARGETS]) * per_row)
    mean = np.maximum(end - start, 0) / extents[ENTRIES]
    scanned, hits = (
        np.minimum(most_hits(extents[ENTRIES], mean * share, rivals), sizes[ENTRIES])
        for share in (1, sizes[SOURCES] / extents[SOURCES])
    )
    rows = np.clip(scanned / per_row, 1, sizes[TARGETS])
    return _whole(scanned, hits, _pieces(space, measure, sizes, hits, rows, rivals))


def _whole(*counts: Any) -> Counts:
    scanned, hits, pieces = (np.ceil(np.round(count, 6)).astype(np.int64) for count in counts)
    return scanned, hits, pieces


def _pieces(space: SparseMap, measure: Measure, sizes: Any, hits: Any, rows: Any, rivals: Any) -> Any:
    """If the hits fall at random on so many rows."""

    def occupied(cells: Any) -> Any:
        return np.minimum(hits, cells * -np.expm1(-hits / cells))

    match measure.pieces:
        case "groups":
            return occupied(rows)
        case "ops on groups":
            return np.minimum(hits, occupied(rows) * sizes[COLUMNS])
        case "longest row":
            return most_hits(hits, 1 / rows, rivals * rows)
        case "blocks" if measure.block:
            return occupied(np.ceil(rows / measure.block[0]) * ceil_div(sizes[SOURCES], measure.block[1]))
        case "blocks":
            return np.minimum(hits, 1)
    return 0 * hits


def slowest_counts(
    space: SparseMap, measure: Measure, parts: Ints, sizes: Ints, grains: Shape, sample: Sample | None
) -> Counts:
    """Roughly, for many grids by `[axis, grid]`. A sample's axes are taken to be independent."""
    rivals = parts[:COLUMNS].prod(axis=0)
    if not sample or not (total := len(_places(space, sample)[space.listed])):
        return uniform_counts(space, measure, 0 * sizes, sizes, rivals)

    def fullest(axis: int) -> Any:
        """The greatest share of the entries that one part has."""
        counts, which = np.unique(parts[axis], return_inverse=True)
        edges = (split(space.extents[axis], int(count), grains[axis]).array for count in counts)
        return np.array([np.diff(_cumulative(space, sample, axis)[each]).max() for each in edges])[which] / total

    scanned, places = sizes[space.listed] * space.each, _places(space, sample)
    if space.has_offsets:
        scanned = np.minimum(scanned, total * fullest(TARGETS))
        fraction = fullest(SOURCES) if SOURCES in places else 1
    else:
        fraction = fullest(space.indexed)
    hits = most_hits(scanned, fraction, parts[space.listed] * parts[TARGETS] ** space.has_offsets)
    lengths = np.diff(_cumulative(space, sample, space.indexed))
    rows = np.clip(np.count_nonzero(lengths) / parts[space.indexed], 1, sizes[space.indexed])
    pieces = _pieces(space, measure, sizes, hits, rows, rivals)
    if measure.pieces == "longest row":
        pieces = np.maximum(pieces, most_hits(np.minimum(lengths.max(), scanned), fraction, parts[SOURCES]))
    elif measure.block:
        pieces = np.minimum(pieces, hits * _blocks_per_entry(space, sample, *measure.block))
    return _whole(scanned, hits, pieces)


def _blocks_per_entry(space: SparseMap, sample: Sample, height: int, width: int) -> float:
    """In a large matrix, by the bands of rows that some evenly spaced entries lie in."""
    places, offsets = _places(space, sample), _cumulative(space, sample, TARGETS)
    step = max(1, len(places[TARGETS]) // BANDS)
    bands, ratios = places[TARGETS][step // 2 :: step] // height * height, {}
    for band in set(bands.tolist()):
        columns = places[SOURCES][offsets[band] : offsets[min(band + height, len(offsets) - 1)]]
        ratios[band] = len(distinct(columns // width)) / len(columns)
    return float(np.mean([ratios[band] for band in bands.tolist()]))


@lru_cache(maxsize=1 << 7)
def shares(space: SparseMap, measure: Measure, partition: Partition, sample: Sample | None) -> Ints:
    """`[shard, field of Share]`. With no sample, one shard has the work that the slowest can expect."""
    origins, sizes = partition.origins().T, partition.extents().T
    if sample:
        counts = _sampled(space, measure, partition, sample)
    else:
        counts = uniform_counts(space, measure, origins, sizes)
        one, rivals = np.argmax(counts[1], keepdims=True), math.prod(partition.parts[:COLUMNS])
        most = uniform_counts(space, measure, origins[:, one], sizes[:, one], rivals)
        for column, count in zip(counts, most, strict=True):
            column[one] = count
    part = partition.along(ENTRIES, np.arange(partition.parts[ENTRIES]))
    return np.column_stack([part, *origins[:COLUMNS], sizes[TARGETS], *counts])


def _sampled(space: SparseMap, measure: Measure, partition: Partition, sample: Sample) -> Counts:
    cuts, parts = partition.cuts[:COLUMNS], partition.parts[:COLUMNS]

    def by_shard(units: dict[int, int], join: np.ufunc, most: int | None = None) -> Ints:
        """Of the entries in each cell, up to `most`. Cells are as the shards, but so many `units` long on some axes."""
        corners, counts = _cells(space, sample, tuple(units.get(axis, own) for axis, own in enumerate(cuts)))
        shard = np.ravel_multi_index([part_of(own)[at] for own, at in zip(cuts, corners, strict=True)], parts)
        totals = np.zeros(math.prod(parts), np.int64)
        join.at(totals, shard, counts.clip(max=most) if most else counts)
        return totals.repeat(partition.parts[COLUMNS])

    hits, rows = by_shard({}, np.add), {space.indexed: 1}
    match measure.pieces:
        case "groups":
            pieces = by_shard(rows, np.add, 1)
        case "ops on groups":
            pieces = by_shard(rows, np.add, partition.cuts[COLUMNS].largest)
        case "longest row":
            pieces = by_shard(rows, np.maximum)
        case "blocks":
            pieces = by_shard(dict(zip((TARGETS, SOURCES), measure.block or (), strict=False)), np.add, 1)
        case _:
            pieces = 0 * hits
    if not space.has_offsets:
        return partition.extents()[:, space.listed] * space.each, hits, pieces
    scanned = hits.reshape(partition.parts).sum(SOURCES, keepdims=True)
    return np.broadcast_to(scanned, partition.parts).ravel(), hits, pieces


@lru_cache(maxsize=1 << 6)
def part_of(cuts: Cuts) -> Ints:
    """For each place on an axis."""
    return np.repeat(np.arange(cuts.parts, dtype=np.int32), cuts.sizes)


def repeats_a_place(space: SparseMap, sample: Sample) -> bool:
    """Whether some row of a matrix has one column twice."""
    return bool(_cells(space, sample, (split(space.extents[ENTRIES]), 1, 1))[1].max(initial=0) > 1)


@lru_cache(maxsize=1 << 4)
def _cells(space: SparseMap, sample: Sample, by: tuple[Cuts | int, ...]) -> tuple[list[Ints], Ints]:
    """The cells that hold entries: where each starts, by axis, and how many it holds.

    An axis is cut at given places, or into pieces of one length.
    """
    places = _places(space, sample)
    counts = [own.parts if isinstance(own, Cuts) else ceil_div(space.extents[axis], own) for axis, own in enumerate(by)]
    keys: Array = np.zeros(len(places[space.listed]), np.int32 if math.prod(counts) < 2**31 else np.int64)
    for axis, (own, count) in enumerate(zip(by, counts, strict=True)):
        if count > 1:
            keys *= count
            keys += part_of(own).take(places[axis]) if isinstance(own, Cuts) else places[axis] // own
    if math.prod(counts) <= len(keys):
        held = np.bincount(keys)
        cells = np.flatnonzero(held)
        held = held[cells]
    else:
        keys.sort()
        starts = np.flatnonzero(np.diff(keys, prepend=np.int32(-1)))
        cells, held = keys[starts], np.diff(starts, append=len(keys))
    numbers = zip(by, np.unravel_index(cells, counts), strict=True)
    return [own.array[number] if isinstance(own, Cuts) else number * own for own, number in numbers], held


@lru_cache(maxsize=1 << 4)
def _cumulative(space: SparseMap, sample: Sample, axis: int) -> Ints:
    """The entries before each place on an axis, and then all."""
    return np.append(0, np.bincount(_places(space, sample)[axis], minlength=space.extents[axis]).cumsum())


@lru_cache(maxsize=1 << 3)
def _places(space: SparseMap, sample: Sample) -> dict[int, Ints]:
    """Where each entry of the sample lies, by axis."""
    indices, *more = (array.ravel().astype(np.int64) for array in sample.arrays)
    if space.has_offsets:
        return places_in_rows(indices, *more)
    kept = np.flatnonzero((indices >= 0) | space.wraps)
    return {space.listed: kept // space.each, space.indexed: indices[kept] % space.extents[space.indexed]}


def places_in_rows(offsets: Ints, columns: Ints | None = None) -> dict[int, Ints]:
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    places = {ENTRIES: np.arange(offsets[0], offsets[-1]), TARGETS: rows}
    return places if columns is None else places | {SOURCES: columns[offsets[0] : offsets[-1]]}
