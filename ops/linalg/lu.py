"""LU, with partial pivoting or none."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.kernel import Part
from tilewright.ops.linalg.block_steps import TINY, block_step, counted, each_tile, only_f32, rounding_of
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
            help = "use `f, perm = lu(a)`, which exchanges rows"
            raise Error(f"`lu` without pivoting meets a zero pivot at position [{first}, {first}]", help=help)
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
    yield Residual("L U", lower @ upper, matrix, rounding_of(matrix) * (np.abs(lower) @ np.abs(upper)) + TINY)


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


def _take_pivot_row(at: Pivot, block: Array) -> Array:
    return np.asarray(block[each_tile(block), at.below - 1])


def _divide(at: Pivot, block: Array, pivot_row: Array, winner: Array | None = None) -> tuple[Array, Array]:
    """With pivoting, a zero pivot means a column of zeros, which is left as it is."""
    column, pivot = block[each_tile(block), :, at.right - 1], pivot_row[each_tile(block), at.right - 1, None]
    if winner is None and (pivot == 0).any():
        where = f"[{at.number[0]}, {at.number[0]}]"
        raise Error(f"`lu` without pivoting meets a zero pivot at position {where}", help="use `f, perm = lu(a)`")
    divided = (np.arange(block.shape[1]) >= at.below[:, None]) & (pivot != 0)
    block[each_tile(block), :, at.right - 1] = multipliers = np.where(divided, column / pivot, column)
    return block, multipliers


def _eliminate(at: Pivot, block: Array, pivot_row: Array, multipliers: Array) -> Array:
    from tilewright.ops.linalg.compiled.updates import eliminate

    eliminate(block, pivot_row, multipliers, at.below.copy(), at.right.copy())
    return block


def _eliminate_parts(at: Pivot, rows: int, columns: int) -> list[Part]:
    updated, length = (rows - at.below) * (at.right < columns), columns - at.right
    return counted(2 * updated * length, steps=updated, ops=updated, multiply_adds=updated * length)


def _nominate(at: Pivot, block: Array) -> Array:
    """The size and the row of this tile's largest candidate. Row numbers are exact in f32 below 2**24."""
    numbers = _row_numbers(at, block)
    sizes = np.where(numbers >= at.number[:, None], np.abs(block[each_tile(block), :, at.right - 1]), -1)
    best = sizes.argmax(axis=1)
    return np.column_stack([sizes[each_tile(block), best], numbers[each_tile(block), best]])


def _better(at: Pivot, own: Array, other: Array) -> Array:
    wins = (other[:, 0] > own[:, 0]) | ((other[:, 0] == own[:, 0]) & (other[:, 1] < own[:, 1])) | (own[:, 0] < 0)
    return np.where(wins[:, None], other, own)


def _with_origins(block: Array, perm: Array) -> Array:
    return np.concatenate([block, perm.reshape(len(block), -1, 1).astype(np.float32)], axis=2)


def _offer(at: Pivot, block: Array, perm: Array, winner: Array) -> Array:
    """The two rows to be exchanged, each with its entry of the permutation; zeros where they are not here."""
    rows, numbers = _with_origins(block, perm), _row_numbers(at, block)
    here = [numbers == wanted[:, None] for wanted in (winner[:, 1], at.number)]
    return np.stack(
        [np.where(own.any(axis=1)[:, None], rows[each_tile(rows), own.argmax(axis=1)], 0) for own in here], 1
    )


def _either(at: Pivot, own: Array, other: Array) -> Array:
    return np.asarray(own.view(np.int32) | other.view(np.int32)).view(np.float32)


def _swap(at: Pivot, block: Array, perm: Array, winner: Array, pair: Array) -> tuple[Array, Array]:
    rows, numbers, pair = _with_origins(block, perm), _row_numbers(at, block), pair.reshape(len(block), 2, 1, -1)
    rows = np.where((numbers == winner[:, 1:])[:, :, None], pair[:, 1], rows)
    rows = np.where((numbers == at.number[:, None])[:, :, None], pair[:, 0], rows)
    return rows[:, :, :-1], rows[:, :, -1]


def _divide_parts(at: Pivot, rows: int, columns: int) -> list[Part]:
    # Each multiplier is loaded, divided, stored in the block and in the message, in a scalar loop.
    return counted(rows - at.below, steps=4 * (rows - at.below), divides=rows - at.below)


_ROUTINES = {
    "lu_pivot_row": block_step(Pivot, _take_pivot_row, lambda at, rows, columns: counted(ops=1, elements=columns)),
    "lu_divide": block_step(Pivot, _divide, _divide_parts),
    "lu_eliminate": block_step(Pivot, _eliminate, _eliminate_parts),
    "lu_number_rows": block_step(Pivot, _row_numbers, lambda at, rows, columns: counted(steps=rows)),
    "lu_nominate": block_step(Pivot, _nominate, lambda at, rows, columns: counted(steps=2 * (rows - at.below + 1))),
    "lu_better": block_step(Pivot, _better, lambda at, rows, columns: counted(steps=3)),
    "lu_offer": block_step(Pivot, _offer, lambda at, rows, columns: counted(steps=2, ops=2, elements=2 * columns)),
    "lu_either": block_step(Pivot, _either, lambda at, rows, columns: counted(ops=1, multiply_adds=2 * columns)),
    "lu_swap": block_step(Pivot, _swap, lambda at, rows, columns: counted(steps=2, ops=2, elements=2 * columns)),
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
