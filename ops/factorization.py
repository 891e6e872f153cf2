"""The steps of LU and of Givens QR on one tile's block. Which rows and columns they touch changes with each pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Op, Outcome, Part, Stage

ROTATION_STEPS = 8  # two loads, a comparison of sizes, a multiply-add, a multiply, a negation and two stores


class Pivot(NamedTuple):
    """The arguments of LU. The block's row i is row `origin + i * stride` of the matrix.

    `below` and `right` are the first local row and column past the pivot's.
    """

    number: Any
    origin: Any
    stride: Any
    below: Any
    right: Any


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


def _counts(flops: Any = 0, **counts: Any) -> list[Part]:
    """Scalar `steps`, `divides` and `roots`; vector `ops`, and their elements, plain or as multiply-adds."""
    zeros = dict.fromkeys(("steps", "divides", "roots", "ops", "elements", "multiply_adds"), 0)
    return [Part(("factorization",), zeros | counts, flops)]


def _op(arguments: Callable[..., Any], compute: Callable[..., Any], parts: Callable[[Any, int, int], list[Part]]) -> Op:
    """`compute` takes the arguments as columns, and the operands; `parts` takes them and the block's shape."""

    def run(stage: Stage, args: Sequence[Array], table: Ints) -> Outcome:
        first = args[0].reshape(len(table), *stage["block"]) if stage["on_block"] else args[0]
        results = compute(arguments(*table.T), first, *args[1:])
        return Outcome(results if isinstance(results, tuple) else (results,))

    def price(stage: Stage, args: Sequence[Block], result: Block, values: Sequence[int]) -> list[Part]:
        return parts(arguments(*values), *stage["block"])

    return Op(run, price, priced_arguments=slice(None))


def _each(block: Array) -> Ints:
    return np.arange(len(block))


def _row_numbers(at: Pivot, block: Array) -> Ints:
    return np.asarray(at.origin[:, None] + at.stride[:, None] * np.arange(block.shape[1]))


def _take_pivot_row(at: Pivot, block: Array) -> Array:
    return np.asarray(block[_each(block), at.below - 1])


def _divide(at: Pivot, block: Array, pivot_row: Array, winner: Array | None = None) -> tuple[Array, Array]:
    """With pivoting, a zero pivot means a column of zeros, which is left as it is."""
    column, pivot = block[_each(block), :, at.right - 1], pivot_row[_each(block), at.right - 1, None]
    if winner is None and (pivot == 0).any():
        where = f"[{at.number[0]}, {at.number[0]}]"
        raise Error(f"`lu` without pivoting meets a zero pivot at position {where}", help="use `f, perm = lu(a)`")
    divided = (np.arange(block.shape[1]) >= at.below[:, None]) & (pivot != 0)
    block[_each(block), :, at.right - 1] = multipliers = np.where(divided, column / pivot, column)
    return block, multipliers


def _eliminate(at: Pivot, block: Array, pivot_row: Array, multipliers: Array) -> Array:
    rows, columns = (
        np.arange(size) >= first[:, None] for size, first in zip(block.shape[1:], (at.below, at.right), strict=True)
    )
    products = multipliers[:, :, None] * pivot_row[:, None, : block.shape[2]]
    np.subtract(block, products, out=block, where=rows[:, :, None] & columns[:, None, :])
    return block


def _eliminate_parts(at: Pivot, rows: int, columns: int) -> list[Part]:
    updated, length = (rows - at.below) * (at.right < columns), columns - at.right
    return _counts(2 * updated * length, steps=updated, ops=updated, multiply_adds=updated * length)


def _nominate(at: Pivot, block: Array) -> Array:
    """The size and the row of this tile's largest candidate. Row numbers are exact in f32 below 2**24."""
    numbers = _row_numbers(at, block)
    sizes = np.where(numbers >= at.number[:, None], np.abs(block[_each(block), :, at.right - 1]), -1)
    best = sizes.argmax(axis=1)
    return np.column_stack([sizes[_each(block), best], numbers[_each(block), best]])


def _better(at: Pivot, own: Array, other: Array) -> Array:
    wins = (other[:, 0] > own[:, 0]) | ((other[:, 0] == own[:, 0]) & (other[:, 1] < own[:, 1])) | (own[:, 0] < 0)
    return np.where(wins[:, None], other, own)


def _with_origins(block: Array, perm: Array) -> Array:
    return np.concatenate([block, perm.reshape(len(block), -1, 1).astype(np.float32)], axis=2)


def _offer(at: Pivot, block: Array, perm: Array, winner: Array) -> Array:
    """The two rows to be exchanged, each with its entry of the permutation; zeros where they are not here."""
    rows, numbers = _with_origins(block, perm), _row_numbers(at, block)
    here = [numbers == wanted[:, None] for wanted in (winner[:, 1], at.number)]
    return np.stack([np.where(own.any(axis=1)[:, None], rows[_each(rows), own.argmax(axis=1)], 0) for own in here], 1)


def _either(at: Pivot, own: Array, other: Array) -> Array:
    return np.asarray(own.view(np.int32) | other.view(np.int32)).view(np.float32)


def _swap(at: Pivot, block: Array, perm: Array, winner: Array, pair: Array) -> tuple[Array, Array]:
    rows, numbers, pair = _with_origins(block, perm), _row_numbers(at, block), pair.reshape(len(block), 2, 1, -1)
    rows = np.where((numbers == winner[:, 1:])[:, :, None], pair[:, 1], rows)
    rows = np.where((numbers == at.number[:, None])[:, :, None], pair[:, 0], rows)
    return rows[:, :, :-1], rows[:, :, -1]


def _givens(upper: Array, lower: Array) -> Array:
    """The cosine and sine that clear `lower`, and leave `upper` at or above zero."""
    length = np.hypot(upper, lower)
    return np.where(length == 0, np.array([[1], [0]], np.float32), np.stack([upper, lower]) / length).T


def _rotate(
    at: Wave, block: Array, above: Array, below: Array, rotation: Callable[[int, Array, Array], Array]
) -> Array:
    """Rotation i joins the local rows i - 1 and i. The first and the last reach the neighbours' rows."""
    count = block.shape[1]
    rows = np.concatenate([above[:, None], block, np.where(at.has_below[:, None], below, 0)[:, None]], axis=1)
    for index in (0, *range(count, 0, -1)):
        upper, lower = rows[:, index], rows[:, index + 1]
        cosine, sine = rotation(index, upper, lower).T[:, :, None]
        wanted = (at.has_above > 0 if index == 0 else index > at.top)[:, None]
        rotated = cosine * upper + sine * lower, cosine * lower - sine * upper
        np.copyto(upper, rotated[0], where=wanted)
        np.copyto(lower, rotated[1], where=wanted)
    return rows[:, 1:-1]


def _generate(at: Wave, block: Array, above: Array, below: Array, corner: Array, left: Array) -> tuple[Array, Array]:
    """The rotation with the tile above is of the column before, which may lie on the tiles to the left."""
    made = np.empty((len(block), block.shape[1] + 1, 2), np.float32)

    def rotation(index: int, upper: Array, lower: Array) -> Array:
        pair = [row[_each(block), at.column - (index == 0)] for row in (upper, lower)]
        if index == 0:
            pair = [np.where(at.column > 0, own, sent[:, 0]) for own, sent in zip(pair, (corner, left), strict=True)]
        made[:, index] = _givens(*pair)
        return made[:, index]

    return _rotate(at, block, above, below, rotation), made


def _apply(at: Wave, block: Array, above: Array, below: Array, made: Array) -> Array:
    return _rotate(at, block, above, below, lambda index, upper, lower: made.reshape(len(made), -1, 2)[:, index])


def _rotation_parts(at: Wave, rows: int, length: Any, generates: bool) -> list[Part]:
    """Six vector ops turn a pair of rows: two copies, two multiplies and two multiply-adds. Three turn one."""
    halves = 2 * (rows - 1 - at.top) + 1 + at.has_above
    rotations = rows - at.top + at.has_above
    made = rotations * generates
    vector = {"ops": 3 * halves, "elements": 2 * halves * length, "multiply_adds": halves * length}
    return _counts(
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


def _divide_parts(at: Pivot, rows: int, columns: int) -> list[Part]:
    # Each multiplier is loaded, divided, stored in the block and in the message, in a scalar loop.
    return _counts(rows - at.below, steps=4 * (rows - at.below), divides=rows - at.below)


OPS = {
    "lu_pivot_row": _op(Pivot, _take_pivot_row, lambda at, rows, columns: _counts(ops=1, elements=columns)),
    "lu_divide": _op(Pivot, _divide, _divide_parts),
    "lu_eliminate": _op(Pivot, _eliminate, _eliminate_parts),
    "lu_number_rows": _op(Pivot, _row_numbers, lambda at, rows, columns: _counts(steps=rows)),
    "lu_nominate": _op(Pivot, _nominate, lambda at, rows, columns: _counts(steps=2 * (rows - at.below + 1))),
    "lu_better": _op(Pivot, _better, lambda at, rows, columns: _counts(steps=3)),
    "lu_offer": _op(Pivot, _offer, lambda at, rows, columns: _counts(steps=2, ops=2, elements=2 * columns)),
    "lu_either": _op(Pivot, _either, lambda at, rows, columns: _counts(ops=1, multiply_adds=2 * columns)),
    "lu_swap": _op(Pivot, _swap, lambda at, rows, columns: _counts(steps=2, ops=2, elements=2 * columns)),
    "qr_generate": _op(Wave, _generate, lambda at, rows, columns: _rotation_parts(at, rows, columns - at.column, True)),
    "qr_apply": _op(Wave, _apply, lambda at, rows, columns: _rotation_parts(at, rows, columns, False)),
    "qr_identity": _op(
        Corner, _identity_beside, lambda at, rows, columns: _counts(steps=rows, ops=1, elements=rows * columns)
    ),
    "qr_upper": _op(Corner, _upper, lambda at, rows, columns: _counts(ops=rows, elements=rows * columns)),
}
