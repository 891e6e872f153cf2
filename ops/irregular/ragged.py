"""Ops on rows of unequal length, which a list of offsets marks out."""

import math
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.ops.index_map import (
    COLUMNS,
    ENTRIES,
    SOURCES,
    TARGETS,
    IndexRule,
    Projection,
    SparseMap,
    reshaped,
)
from tilewright.ops.irregular import entries, format_routines, segment_softmax
from tilewright.ops.irregular.routines import DIRECT, EXACT, SEGMENTS, routines
from tilewright.ops.irregular.sparse import exact_if_float, of_terms, require_integers, sparse_map, sparse_product
from tilewright.ops.record import Op, Types, Use, numbers
from tilewright.ops.rules import common_dtype, require, wide
from tilewright.ops.tolerance import UNIT, Specimen, adding
from tilewright.ops.views import Slice


def _is_offsets(operand: TensorType) -> bool:
    return len(operand.shape) == 1 and operand.shape[0] >= 1


def _segment_sum_rule(use: Use) -> Types:
    x, offsets = use.operands
    require_integers(use, offsets=offsets)
    require(use, bool(x.shape) and _is_offsets(offsets), "x of [N, ...], and offsets of [S + 1] for S segments")
    return (TensorType(x.dtype, (offsets.shape[0] - 1, *x.shape[1:])),)


def _mean_rule(use: Use) -> Types:
    if not (dtype := use.operands[0].dtype).is_float:
        raise Error(f"{use.label} needs floats, not {dtype}", help="convert it with `cast(x, f32)`")
    return _segment_sum_rule(use)


def _csr_matvec_rule(use: Use) -> Types:
    rowptr, columns, values, x = use.operands
    require_integers(use, rowptr=rowptr, columns=columns)
    holds = _is_offsets(rowptr) and len(columns.shape) == 1 and values.shape == columns.shape and len(x.shape) in (1, 2)
    require(use, holds, "rowptr of [R + 1], columns and values of [nnz], and x of [C] or [C, M]")
    return (TensorType(common_dtype(use, [values, x]), (rowptr.shape[0] - 1, *x.shape[1:])),)


def _segment_sum(x: Array, offsets: Array) -> Array:
    return sparse_product(offsets, np.arange(len(x)), np.ones(len(x), x.dtype), x)


def _segment_mean(x: Array, offsets: Array) -> Array:
    return _segment_sum(x, offsets) / np.maximum(np.diff(offsets), 1).reshape(-1, *(1,) * (x.ndim - 1))


def _mean_tolerance(trial: Specimen) -> Array:
    x, offsets = trial.operands
    lengths = np.maximum(np.diff(offsets), 1).reshape(-1, *(1,) * (x.ndim - 1))
    return np.asarray(of_terms(_segment_sum, 1)(trial._replace(size=trial.size * lengths)) / lengths)


def _segment_softmax(x: Array, offsets: Array) -> Array:
    segment, inside = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), slice(offsets[0], offsets[-1])
    result, greatest = np.zeros(x.shape), np.full((len(offsets) - 1, *x.shape[1:]), -np.inf)
    np.maximum.at(greatest, segment, wide(x[inside]))
    result[inside] = np.exp(x[inside] - greatest[segment])
    result[inside] /= _segment_sum(result, offsets)[segment]
    return result


def _softmax_rule(use: Use) -> Types:
    _mean_rule(use)
    return use.operands[:1]


def _softmax_tolerance(trial: Specimen) -> Array:
    """As for `softmax`, by the longest segment."""
    return np.asarray((adding(np.diff(trial.operands[1]).max(initial=0)) + 128 * UNIT) * trial.size)


def _bounds(position: int, rows: int) -> list[Projection]:
    """Where each row starts, and where it ends."""
    return [Projection(position, (Slice((start,), (1,), (rows,)),), (TARGETS,)) for start in (0, 1)]


def _segment_sum_map(use: Use) -> SparseMap:
    extents = (use.operands[0].shape[0], 1, use.result.shape[0], math.prod(use.result.shape[1:]))
    return sparse_map(
        extents,
        [reshaped(0, extents, ENTRIES, COLUMNS), *_bounds(1, extents[TARGETS])],
        {"rows": ENTRIES, "segments": TARGETS},
        methods=("nonzeros", "rows", *exact_if_float(use)),
        listed=ENTRIES,
        indexed=TARGETS,
        indices=(1,),
        has_offsets=True,
    )


def _segment_mean_map(use: Use) -> SparseMap:
    return replace(_segment_sum_map(use), methods=("nonzeros", "rows"), averages=True)


def _softmax_map(use: Use) -> SparseMap:
    x, offsets = use.operands
    extents = (x.shape[0], 1, offsets.shape[0] - 1, math.prod(x.shape[1:]))
    reads = (reshaped(0, extents, ENTRIES, COLUMNS), reshaped(1, extents, uncut=offsets.shape))
    space = sparse_map(extents, reads, {"rows": ENTRIES}, methods=(), listed=ENTRIES, indexed=TARGETS, indices=(1,))
    return replace(space, writes=(ENTRIES, COLUMNS), has_offsets=True)


def _offsets_into_x(use: Use) -> dict[int, IndexRule]:
    return {1: IndexRule("offset", 0, use.operands[0].shape[0], is_offsets=True)}


def _csr_matvec_map(use: Use) -> SparseMap:
    _, columns, _, x = use.operands
    extents = (columns.shape[0], x.shape[0], use.result.shape[0], math.prod(use.result.shape[1:]))
    nonzeros = [reshaped(position, extents, ENTRIES) for position in (1, 2)]
    return sparse_map(
        extents,
        [reshaped(3, extents, SOURCES, COLUMNS), *_bounds(0, extents[TARGETS]), *nonzeros],
        {"nonzeros": ENTRIES, "K": SOURCES, "rows": TARGETS},
        methods=("nonzeros", "rows", "dense", "padded", "blocks", *exact_if_float(use)),
        is_weighted=True,
        listed=ENTRIES,
        indexed=TARGETS,
        indices=(0, 1),
        has_offsets=True,
    )


def _csr_indices(use: Use) -> dict[int, IndexRule]:
    _, columns, _, x = use.operands
    return {0: IndexRule("offset", 0, columns.shape[0], is_offsets=True), 1: IndexRule("column", 0, x.shape[0] - 1)}


OPS = (
    Op(
        "segment_sum",
        "irregular",
        ("x", "offsets"),
        numbers,
        _segment_sum_rule,
        _segment_sum,
        selectors=("offsets",),
        index_map=_segment_sum_map,
        index_rules=_offsets_into_x,
        routines=routines("segment_sum", entries.segmented, nonzeros=SEGMENTS, rows=SEGMENTS, exact=EXACT),
        tolerance=of_terms(_segment_sum, 1),
    ),
    Op(
        "segment_mean",
        "irregular",
        ("x", "offsets"),
        numbers,
        _mean_rule,
        _segment_mean,
        selectors=("offsets",),
        index_map=_segment_mean_map,
        index_rules=_offsets_into_x,
        routines=routines("segment_mean", entries.segmented, nonzeros=SEGMENTS, rows=SEGMENTS),
        tolerance=_mean_tolerance,
    ),
    Op(
        "segment_softmax",
        "ragged",
        ("x", "offsets"),
        numbers,
        _softmax_rule,
        _segment_softmax,
        selectors=("offsets",),
        index_map=_softmax_map,
        index_rules=_offsets_into_x,
        routines=segment_softmax.ROUTINES,
        tolerance=_softmax_tolerance,
    ),
    Op(
        "csr_matvec",
        "irregular",
        ("rowptr", "columns", "values", "x"),
        numbers,
        _csr_matvec_rule,
        sparse_product,
        selectors=("rowptr", "columns"),
        index_map=_csr_matvec_map,
        index_rules=_csr_indices,
        routines=routines("csr_matvec", entries.of_csr, nonzeros=DIRECT, rows=DIRECT, exact=EXACT)
        | format_routines.ROUTINES,
        tolerance=of_terms(sparse_product, 0, 1),
    ),
)
