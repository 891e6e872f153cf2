"""QR, which a tile does by Givens rotations."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import TensorType
from tilewright.ops.kernel import Part
from tilewright.ops.linalg.block_steps import TINY, block_step, counted, only_f32, pass_step, rounding_of
from tilewright.ops.record import Attrs, Op, Parameter, Types, Use
from tilewright.ops.rules import require, wide
from tilewright.ops.tolerance import Residual

ROTATION_STEPS = 8  # two loads, a comparison of sizes, a multiply-add, a multiply, a negation and two stores


def _rule(use: Use) -> Types:
    (a,) = use.operands
    require(use, len(a.shape) == 2 and a.shape[0] >= a.shape[1], "a matrix with at least as many rows as columns")
    r = TensorType(a.dtype, (a.shape[1], a.shape[1]))
    return {"r": (r,), "reduced": (a, r)}[use.attrs["mode"]]


def _reference(a: Array, mode: str) -> Array | tuple[Array, Array]:
    q, r = (None, np.linalg.qr(wide(a), "r")) if mode == "r" else np.linalg.qr(wide(a))
    signs = np.where(np.diagonal(r) < 0, -1.0, 1.0)
    r = np.triu(r * signs[:, None])
    return r if q is None else (q * signs, r)


def _residuals(attrs: Attrs, matrix: Array, factors: Sequence[Array]) -> Iterator[Residual]:
    r, lengths, rounding = wide(factors[-1]), np.linalg.norm(matrix, axis=0) + TINY, rounding_of(matrix)
    yield Residual("the triangle of R", r, np.triu(r), None)
    yield Residual("the diagonal of R", np.diagonal(r), np.abs(np.diagonal(r)), None)
    yield Residual("R'R", r.T @ r, matrix.T @ matrix, 4 * rounding * np.outer(lengths, lengths))
    if len(factors) == 2:
        q = wide(factors[0])
        yield Residual("Q'Q", q.T @ q, np.eye(len(r)), np.asarray(4 * rounding))
        yield Residual("Q R", q @ r, matrix, 2 * rounding * lengths)


class Wave(NamedTuple):
    """The arguments of QR: the local row that the rotations end in, and the local column that they clear."""

    top: Any
    column: Any
    has_above: Any
    has_below: Any


class Corner(NamedTuple):
    """Where a block starts, and how many columns of the working matrix are the operand's."""

    row: Any
    column: Any
    columns: Any


def _turning_parts(halves: Any, rotations: Any, length: int) -> list[Part]:
    vector = {"ops": 3 * halves, "elements": 2 * halves * length, "multiply_adds": halves * length}
    return counted(3 * halves * length, steps=rotations, **vector)


def _copying_parts(at: Wave, rows: int, columns: int) -> list[Part]:
    return counted(steps=1, ops=1, elements=2 * rows + 2)


def _rotation_parts(at: Wave, rows: int, length: Any, generates: bool) -> list[Part]:
    """Six vector ops turn a pair of rows: two copies, two multiplies and two multiply-adds. Three turn one."""
    halves = 2 * (rows - 1 - at.top) + 1 + at.has_above
    rotations = rows - at.top + at.has_above
    made = rotations * generates
    vector = {"ops": 3 * halves, "elements": 2 * halves * length, "multiply_adds": halves * length}
    return counted(
        3 * halves * length, steps=rotations + (ROTATION_STEPS - 1) * made, divides=2 * made, roots=made, **vector
    )


def _indices(at: Corner, block: Array) -> tuple[Ints, Ints]:
    rows, columns = np.indices(block.shape[1:])
    return at.row[:, None, None] + rows, at.column[:, None, None] + columns


def _identity_beside(at: Corner, block: Array) -> Array:
    rows, columns = _indices(at, block)
    return np.asarray(rows + at.columns[0] == columns, np.float32)


def _upper(at: Corner, block: Array) -> Array:
    rows, columns = _indices(at, block)
    return np.where((rows > columns) & (columns < at.columns[0]), 0, block)


_in_a_pass = partial(pass_step, "qr", Wave)
_ROUTINES = {
    "qr_generate": _in_a_pass(lambda at, rows, columns: _rotation_parts(at, rows, columns - at.column, True)),
    "qr_apply": _in_a_pass(lambda at, rows, columns: _rotation_parts(at, rows, columns, False)),
    "qr_keep": _in_a_pass(_copying_parts),
    "qr_recall": _in_a_pass(_copying_parts),
    "qr_undo_within": _in_a_pass(
        lambda at, rows, columns: _turning_parts(2 * (rows - 1 - at.top), rows - 1 - at.top, columns)
    ),
    "qr_undo_across": _in_a_pass(lambda at, rows, columns: _turning_parts(1 + at.has_above, 1 + at.has_above, columns)),
    "qr_identity": block_step(
        Corner, _identity_beside, lambda rows, columns: counted(steps=rows, ops=1, elements=rows * columns)
    ),
    "qr_upper": block_step(Corner, _upper, lambda rows, columns: counted(ops=rows, elements=rows * columns)),
}
_MODE = Parameter("mode", "choice", "reduced", ("reduced", "r"))

OPS = (
    Op(
        "qr",
        "rotation",
        ("a",),
        only_f32,
        _rule,
        _reference,
        parameters=(_MODE,),
        routines=_ROUTINES,
        residuals=_residuals,
    ),
)
