"""The check of a factorization. Its factors are judged by what they multiply to: their own errors grow with the
matrix's condition, and a near tie between pivots may fall either way.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.check.tolerance import SMALLEST, UNIT
from tilewright.frontend.graph.ir import Node


def residuals(node: Node, matrix: Array, factors: Sequence[Array]) -> Iterator[tuple[str, Array, Array, Array | None]]:
    """What is compared, what it is, what it should be, and by how much it may differ."""
    matrix, rounding = matrix.astype(np.float64), (8 + 2 * max(matrix.shape)) * UNIT["f32"]
    if not np.isfinite(matrix).all():
        return
    if node.op == "lu":
        packed, inner = factors[0].astype(np.float64), min(matrix.shape)
        lower, upper = np.tril(packed, -1)[:, :inner] + np.eye(len(packed), inner), np.triu(packed)[:inner]
        if node.attrs["pivot"]:
            yield "its permutation, sorted", np.sort(factors[1]), np.arange(len(matrix)), None
            yield "its multipliers", np.clip(lower, -1, 1), lower, None
            matrix = matrix[factors[1] % len(matrix)]
        yield "L U", lower @ upper, matrix, rounding * (np.abs(lower) @ np.abs(upper)) + SMALLEST["f32"]
        return
    r, lengths = factors[-1].astype(np.float64), np.linalg.norm(matrix, axis=0) + SMALLEST["f32"]
    yield "the triangle of R", r, np.triu(r), None
    yield "R'R", r.T @ r, matrix.T @ matrix, 4 * rounding * np.outer(lengths, lengths)
    if len(factors) == 2:
        q = factors[0].astype(np.float64)
        yield "Q'Q", q.T @ q, np.eye(len(r)), np.asarray(4 * rounding)
        yield "Q R", q @ r, matrix, 2 * rounding * lengths
