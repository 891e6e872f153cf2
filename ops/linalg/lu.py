"""LU, with partial pivoting or none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.kernel import Computed, Part, Stage
from tilewright.ops.linalg.block_steps import TINY, block_step, counted, only_f32, pass_step, rounding_of
from tilewright.ops.record import Attrs, Op, Parameter, Types, Use
from tilewright.ops.rules import require, wide
from tilewright.ops.tolerance import Residual


def _rule(use: Use) -> Types:
    (a,) = use.operands
    require(use, len(a.shape) == 2, "a matrix")
    return (a, TensorType(I32, a.shape[:1])) if use.attrs["pivot"] else (a,)


def _by_halves(a: Array, first: int) -> None:
    """LU in place, by halves, so that most of the work is matrix products. `a` starts at pivot `first`."""
    from scipy.linalg import solve_triangular

    if min(a.shape) == 1:
        if np.float32(a[0, 0]) == 0:
            raise _zero_pivot(first)
        a[1:, 0] /= a[0, 0]
        return
    half = min(a.shape) // 2
    _by_halves(a[:, :half], first)
    a[:half, half:] = solve_triangular(
        a[:half, :half], a[:half, half:], lower=True, unit_diagonal=True, check_finite=False
    )
    a[half:, half:] -= a[half:, :half] @ a[:half, half:]
    _by_halves(a[half:, half:], first + half)


def _reference(a: Array, pivot: bool) -> Array | tuple[Array, Array]:
    from scipy.linalg.lapack import dgetrf

    factors, perm = np.array(a, np.float64), np.arange(len(a))
    if a.size and pivot:
        factors, exchanges, _ = dgetrf(factors)
        for row, other in enumerate(exchanges):
            perm[[row, other]] = perm[[other, row]]
    elif a.size:
        _by_halves(factors, 0)
    return (factors, perm) if pivot else factors


def _residuals(attrs: Attrs, matrix: Array, factors: Sequence[Array]) -> Iterator[Residual]:
    """A near tie between pivots may fall either way."""
    packed, inner = wide(factors[0]), min(matrix.shape)
    lower, upper = np.tril(packed, -1)[:, :inner] + np.eye(len(packed), inner), np.triu(packed)[:inner]
    if attrs["pivot"]:
        yield Residual("its permutation, sorted", np.sort(factors[1]), np.arange(len(matrix)), None)
        yield Residual("its multipliers", np.clip(lower, -1, 1), lower, None)
        matrix = matrix[factors[1] % len(matrix)]
    with np.errstate(invalid="ignore"):  # the factors may have overflowed
        product, sizes = lower @ upper, np.abs(lower) @ np.abs(upper)
    yield Residual("L U", product, matrix, rounding_of(matrix) * sizes + TINY)


class Pivot(NamedTuple):
    """The arguments of LU. The block's row i is row `origin + i * stride` of the matrix.

    `below` and `right` are the first local row and column past the pivot's.
    """

    number: Any
    origin: Any
    stride: Any
    below: Any
    right: Any


def _row_numbers(at: Pivot, block: Array) -> Ints:
    return np.asarray(at.origin[:, None] + at.stride[:, None] * np.arange(block.shape[1]))


def _eliminate_parts(at: Pivot, rows: int, columns: int) -> list[Part]:
    updated, length = (rows - at.below) * (at.right < columns), columns - at.right
    return counted(2 * updated * length, steps=updated, ops=updated, multiply_adds=updated * length)


def _divide_parts(at: Pivot, rows: int, columns: int) -> list[Part]:
    # Each multiplier is loaded, divided, stored in the block and in the message, in a scalar loop.
    return counted(rows - at.below, steps=4 * (rows - at.below), divides=rows - at.below)


def _zero_pivot(position: int) -> Error:
    message = f"`lu` without pivoting meets a zero pivot at position [{position}, {position}]"
    return Error(message, help="use `f, perm = lu(a)`, which exchanges rows")


def _divide(stage: Stage, args: Sequence[Array], table: Ints) -> Computed:
    try:
        return _DIVISION.compute(stage, args, table)
    except ZeroDivisionError:
        raise _zero_pivot(Pivot(*table[0]).number) from None


_in_a_pass = partial(pass_step, "lu", Pivot)
_DIVISION = _in_a_pass(_divide_parts)
_ROUTINES = {
    "lu_pivot_row": _in_a_pass(lambda at, rows, columns: counted(ops=1, elements=columns)),
    "lu_divide": replace(_DIVISION, compute=_divide),
    "lu_eliminate": _in_a_pass(_eliminate_parts),
    "lu_number_rows": block_step(Pivot, _row_numbers, lambda rows, columns: counted(steps=rows)),
    "lu_nominate": _in_a_pass(lambda at, rows, columns: counted(steps=2 * (rows - at.below + 1))),
    "lu_better": _in_a_pass(lambda at, rows, columns: counted(steps=3)),
    "lu_offer": _in_a_pass(lambda at, rows, columns: counted(steps=2, ops=2, elements=2 * columns)),
    "lu_either": _in_a_pass(lambda at, rows, columns: counted(ops=1, multiply_adds=2 * columns)),
    "lu_swap": _in_a_pass(lambda at, rows, columns: counted(steps=2, ops=2, elements=2 * columns)),
}
_PIVOT = Parameter("pivot", "flag", True)

OPS = (
    Op(
        "lu",
        "elimination",
        ("a",),
        only_f32,
        _rule,
        _reference,
        parameters=(_PIVOT,),
        routines=_ROUTINES,
        residuals=_residuals,
    ),
)
