"""Squared distances. The space has the queries, the points and the features, which a tile has whole."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexMap, reshaped
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, Types, Use, floats
from tilewright.ops.rules import common_dtype, wide
from tilewright.ops.tolerance import Specimen, adding

_CHUNK_ELEMENTS = 1 << 22  # bounds the reference's float64 temporaries


def _rule(use: Use) -> Types:
    points, queries, *norms = use.operands
    if len(points.shape) != 2 or len(queries.shape) not in (1, 2) or queries.shape[-1] != points.shape[1]:
        help = "points must be [N, D], and queries [D] or [Q, D]"
        raise Error(f"`sqdist` cannot compare {points} with {queries}", help=help)
    if [norm.shape for norm in norms] != ([points.shape[:1]] if use.attrs["expand"] else []):
        raise Error("`norms` needs `expand=true` and one entry for each point", help="leave `norms` out")
    return (TensorType(common_dtype(use, use.operands), (*queries.shape[:-1], points.shape[0])),)


def _index_map(use: Use) -> IndexMap:
    extents = (math.prod(use.result.shape[:-1]), *use.operands[0].shape)
    reads = (reshaped(0, extents, 1, 2), reshaped(1, extents, 0, 2), reshaped(2, extents, 1))
    return IndexMap(extents, reads[: len(use.operands)], (0, 1), whole=(2,))


def _reference(points: Array, queries: Array, norms: Array | None = None, *, expand: bool) -> Array:
    rows = np.atleast_2d(wide(queries))
    distances = np.empty((len(rows), len(points)))
    chunk_rows = max(1, _CHUNK_ELEMENTS // max(1, points.shape[1]))
    for start in range(0, len(points), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        block = wide(points[chunk])
        if norms is not None:
            distances[:, chunk] = norms[chunk] - 2 * rows @ block.T + (rows * rows).sum(1, keepdims=True)
            continue
        for row, query in enumerate(rows):
            differences = block - query
            distances[row, chunk] = np.einsum("nd,nd->n", differences, differences)
    return distances.reshape(*queries.shape[:-1], len(points))


def _on_tile(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """Points [N, D] and queries [Q, D], and for the expanded form the points' norms [N], give [Q, N]."""
    points, queries, *norms = args
    distances = []
    for index in range(queries.shape[1]):
        query = queries[:, index, None]
        if norms:
            distances.append(norms[0] + np.square(query).sum(axis=-1) - 2 * (points * query).sum(axis=-1))
        else:
            distances.append(np.square(points - query).sum(axis=-1))
    return Computed((np.stack(distances, axis=1),))


def _parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    points, queries, *norms = args
    sizes = {"Q": queries.rows, "R": points.rows, "W": points.columns, "block": points.panel or 1}
    flops = (2 if norms else 3) * queries.rows * points.elements
    return [Part(("sqdist_expanded",) if norms else ("sqdist",), sizes, flops)]


def _tolerance(trial: Specimen) -> Array:
    lengths = np.add.outer(*(np.linalg.norm(rows, axis=-1) for rows in trial.operands[1::-1]))
    return np.asarray(adding(trial.operands[0].shape[-1]) * (lengths**2 if trial.attrs["expand"] else trial.size))


OPS = (
    Op(
        "sqdist",
        "distance",
        ("points", "queries"),
        floats,
        _rule,
        _reference,
        optional=("norms",),
        parameters=(Parameter("expand", "flag", False),),
        index_map=_index_map,
        routines={"sqdist": Routine(_on_tile, _parts)},
        tolerance=_tolerance,
    ),
)
