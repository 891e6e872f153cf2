"""An irregular op as a space of work, and how much of that work each tile can expect."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, distinct
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.drafting.facts import Sample
from tilewright.mid.plan.layout import Partition
from tilewright.mid.plan.view import Reshape, ShapeOps, Slice
from tilewright.ops.irregular import Share

ENTRIES, SOURCES, TARGETS, COLUMNS = range(4)


class Operand(NamedTuple):
    """`ops` of a value have these axes of the space, and then any axes that are never cut."""

    value: Value
    ops: ShapeOps
    axes: tuple[int, ...]
    whole: Shape = ()


@dataclass(frozen=True)
class Space:
    """`extents` are of the entries, the dense operand's rows, the result's rows, and the columns.

    An op has only the axes in `named`. The entries lie along `listed`, `each` to a place, and the data says
    where on `indexed` each one falls.
    """

    op: str
    extents: Shape
    named: tuple[tuple[int, str], ...]
    operands: tuple[Operand, ...]
    by: str
    listed: int
    indexed: int
    each: int = 1

    @property
    def has_offsets(self) -> bool:
        return self.op in ("segment_sum", "csr_matvec")


def space_of(node: Node) -> Space:
    values, result = node.operands, node.result

    def flat(value: Value, *axes: int, whole: Shape = ()) -> Operand:
        return Operand(value, (Reshape((*(extents[axis] for axis in axes), *whole)),), axes, whole)

    def bounds(offsets: Value) -> tuple[Operand, ...]:
        return tuple(Operand(offsets, (Slice((start,), (1,), result.shape[:1]),), (TARGETS,)) for start in (0, 1))

    def named(**names: int) -> tuple[tuple[int, str], ...]:
        return (*((axis, name) for name, axis in names.items()), (COLUMNS, "columns"))

    first, columns = values[0].shape, math.prod(result.shape[1:])
    match node.op:
        case "gather":
            extents = (1, first[0], values[1].type.elements, math.prod(first[1:]))
            operands = (flat(values[0], SOURCES, COLUMNS), flat(values[1], TARGETS))
            return Space("gather", extents, named(table=SOURCES, indices=TARGETS), operands, "pick", TARGETS, SOURCES)
        case "scatter":
            extents = (values[1].type.elements, 1, first[0], columns)
            three = (flat(values[2], ENTRIES, COLUMNS), flat(values[1], ENTRIES), flat(values[0], TARGETS, COLUMNS))
            by = {"none": "pick", "add": "sum", "max": "max"}[node.attrs["reduce"]]
            return Space("scatter", extents, named(updates=ENTRIES, rows=TARGETS), three, by, ENTRIES, TARGETS)
        case "reduce_by_key":
            extents = (first[0], 1, result.shape[0], columns)
            keyed = (flat(values[0], ENTRIES, COLUMNS), *(flat(value, ENTRIES) for value in values[1:]))
            return Space(node.op, extents, named(rows=ENTRIES, keys=TARGETS), keyed, "sum", ENTRIES, TARGETS)
        case "segment_sum":
            extents = (first[0], 1, result.shape[0], columns)
            ragged = (flat(values[0], ENTRIES, COLUMNS), *bounds(values[1]))
            return Space(node.op, extents, named(rows=ENTRIES, segments=TARGETS), ragged, "sum", ENTRIES, TARGETS)
        case "csr_matvec":
            extents = (values[1].shape[0], values[3].shape[0], result.shape[0], columns)
            sparse = (flat(values[3], SOURCES, COLUMNS), *bounds(values[0]), *(flat(v, ENTRIES) for v in values[1:3]))
            axes = named(nonzeros=ENTRIES, K=SOURCES, rows=TARGETS)
            return Space(node.op, extents, axes, sparse, "sum", ENTRIES, TARGETS)
        case "dispatch":
            tokens, choices = values[1].shape
            extents = (1, tokens, math.prod(result.shape[:2]), first[1])
            operands = (flat(values[0], SOURCES, COLUMNS), flat(node.results[1], SOURCES, whole=(choices,)))
            return Space(
                node.op, extents, named(tokens=SOURCES, slots=TARGETS), operands, "pick", SOURCES, TARGETS, choices
            )
    tokens, choices = values[1].shape
    extents = (1, first[0] * first[1], tokens, first[2])
    mixed = (flat(values[0], SOURCES, COLUMNS), *(flat(value, TARGETS, whole=(choices,)) for value in values[1:]))
    axes = named(slots=SOURCES, tokens=TARGETS)
    return Space("combine_experts", extents, axes, mixed, "sum", TARGETS, SOURCES, choices)


def uniform_share(space: Space, origins: Any, sizes: Any) -> Share:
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
def shares(space: Space, partition: Partition, sample: Sample | None) -> Ints:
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
def _places(space: Space, sample: Sample) -> dict[int, Ints]:
    """Where each entry of the sample lies, by axis."""
    indices, *more = (array.ravel().astype(np.int64) for array in sample.arrays)
    if space.has_offsets:
        entries = np.arange(indices[0], indices[-1])
        places = {ENTRIES: entries, TARGETS: np.repeat(np.arange(len(indices) - 1), np.diff(indices))}
        return places | ({SOURCES: more[0][entries]} if more else {})
    kept = np.flatnonzero((indices >= 0) | (space.op in ("gather", "scatter")))
    return {space.listed: kept // space.each, space.indexed: indices[kept] % space.extents[space.indexed]}
