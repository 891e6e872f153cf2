"""Ops on rows of unequal length, which a list of offsets marks out."""

import math

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import TensorType
from tilewright.ops import irregular_routines as routines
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
from tilewright.ops.record import Op, Types, Use, numbers
from tilewright.ops.rules import common_dtype, require
from tilewright.ops.sparse import of_terms, require_integers, sparse_map, sparse_product
from tilewright.ops.views import Slice


def _is_offsets(operand: TensorType) -> bool:
    return len(operand.shape) == 1 and operand.shape[0] >= 1


def _segment_sum_rule(use: Use) -> Types:
    x, offsets = use.operands
    require_integers(use, offsets=offsets)
    require(use, bool(x.shape) and _is_offsets(offsets), "x of [N, ...], and offsets of [S + 1] for S segments")
    return (TensorType(x.dtype, (offsets.shape[0] - 1, *x.shape[1:])),)


def _csr_matvec_rule(use: Use) -> Types:
    rowptr, columns, values, x = use.operands
    require_integers(use, rowptr=rowptr, columns=columns)
    holds = _is_offsets(rowptr) and len(columns.shape) == 1 and values.shape == columns.shape and len(x.shape) in (1, 2)
    require(use, holds, "rowptr of [R + 1], columns and values of [nnz], and x of [C] or [C, M]")
    return (TensorType(common_dtype(use, [values, x]), (rowptr.shape[0] - 1, *x.shape[1:])),)


def _segment_sum(x: Array, offsets: Array) -> Array:
    return sparse_product(offsets, np.arange(len(x)), np.ones(len(x), x.dtype), x)


def _bounds(position: int, rows: int) -> list[Projection]:
    """Where each row starts, and where it ends."""
    return [Projection(position, (Slice((start,), (1,), (rows,)),), (TARGETS,)) for start in (0, 1)]


def _segment_sum_map(use: Use) -> SparseMap:
    extents = (use.operands[0].shape[0], 1, use.result.shape[0], math.prod(use.result.shape[1:]))
    return sparse_map(
        extents,
        [reshaped(0, extents, ENTRIES, COLUMNS), *_bounds(1, extents[TARGETS])],
        {"rows": ENTRIES, "segments": TARGETS},
        methods=("nonzeros", "rows"),
        listed=ENTRIES,
        indexed=TARGETS,
        indices=(1,),
        has_offsets=True,
    )


def _csr_matvec_map(use: Use) -> SparseMap:
    _, columns, _, x = use.operands
    extents = (columns.shape[0], x.shape[0], use.result.shape[0], math.prod(use.result.shape[1:]))
    nonzeros = [reshaped(position, extents, ENTRIES) for position in (1, 2)]
    return sparse_map(
        extents,
        [reshaped(3, extents, SOURCES, COLUMNS), *_bounds(0, extents[TARGETS]), *nonzeros],
        {"nonzeros": ENTRIES, "K": SOURCES, "rows": TARGETS},
        methods=("nonzeros", "rows", "dense"),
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
        index_rules=lambda use: {1: IndexRule("offset", 0, use.operands[0].shape[0], is_offsets=True)},
        routines={"segment_sum": routines.SEGMENT_SUM},
        tolerance=of_terms(_segment_sum, 1),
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
        routines={"csr_matvec": routines.CSR_MATVEC},
        tolerance=of_terms(sparse_product, 0, 1),
    ),
)
