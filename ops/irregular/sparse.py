"""What the records of the irregular ops share. Indices reach a reference valid, and it sums floats in float64."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.index_map import COLUMNS, TARGETS, Projection, SparseMap
from tilewright.ops.record import Use
from tilewright.ops.rules import wide
from tilewright.ops.tolerance import UNIT, Specimen


def require_integers(use: Use, **operands: TensorType) -> None:
    for name, operand in operands.items():
        if operand.dtype != I32:
            message = f"the {name} of {use.label} must be i32, not {operand.dtype}"
            raise Error(message, help="declare them as i32, or convert them with `cast(x, i32)`")


def count_of(use: Use, name: str) -> int:
    count: int = use.attrs[name]
    if not 0 <= count < 2**31:
        raise Error(f"{name}={count} is out of range for {use.label}", help=f"use 0 to {2**31 - 1}")
    return count


def exact_if_float(use: Use) -> tuple[str, ...]:
    """The method whose bits depend on no order. Integers add that way by every method."""
    return ("exact",) * use.result.dtype.is_float


def sparse_map(extents: Shape, reads: Sequence[Projection], named: dict[str, int], **rest: Any) -> SparseMap:
    axes = (*((axis, name) for name, axis in named.items()), (COLUMNS, "columns"))
    return SparseMap(extents, tuple(reads), (TARGETS, COLUMNS), named=axes, **rest)


def sparse_product(rowptr: Array, columns: Array, values: Array, x: Array) -> Array:
    from scipy.sparse import csr_array

    used, shape = slice(rowptr[0], rowptr[-1]), (len(rowptr) - 1, len(x))
    matrix = csr_array((wide(values[used]), columns[used], rowptr - rowptr[0]), shape=shape)
    return np.asarray(matrix @ wide(x.reshape(len(x), math.prod(x.shape[1:])))).reshape(shape[0], *x.shape[1:])


def of_terms(reference: Callable[..., Any], *indices: int) -> Callable[[Specimen], Array]:
    """The tolerance of sums that are as long as the operands at `indices` make them."""

    def tolerance(trial: Specimen) -> Array:
        def total(of: Callable[[Array], Array]) -> Any:
            return reference(*(x if at in indices else of(x) for at, x in enumerate(trial.operands)), **trial.attrs)

        counts, terms = total(np.ones_like), total(np.abs)
        counts = np.minimum(counts, trial.roundings.on_one_tile(int(counts.max(initial=0))))
        on_tiles = (8 + 8 * np.sqrt(counts) + counts / 16) * UNIT * terms
        return np.asarray(on_tiles + trial.roundings.joining(terms, trial.size))

    return tolerance
