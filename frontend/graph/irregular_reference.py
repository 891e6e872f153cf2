"""What the irregular ops and the factorizations mean. Indices arrive valid, and floats are summed in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error


def _wide(x: Array) -> Array:
    return np.array(x, np.float64 if x.dtype.kind == "f" else np.int64)


def _scatter(base: Array, indices: Array, updates: Array, reduce: str) -> Array:
    rows = indices.reshape(-1).astype(np.int64) % max(len(base), 1)
    updates = updates.reshape(len(rows), *base.shape[1:])
    if reduce == "add":
        return np.asarray(base + _reduce_by_key(updates, rows, num_keys=len(base)))
    result = base.copy()
    if reduce == "max":
        np.maximum.at(result, rows, updates)
    else:
        written, from_end = np.unique(rows[::-1], return_index=True)
        result[written] = updates[len(rows) - 1 - from_end]
    return result


def _csr_matvec(rowptr: Array, columns: Array, values: Array, x: Array) -> Array:
    from scipy.sparse import csr_array

    used, shape = slice(rowptr[0], rowptr[-1]), (len(rowptr) - 1, len(x))
    matrix = csr_array((_wide(values[used]), columns[used], rowptr - rowptr[0]), shape=shape)
    return np.asarray(matrix @ _wide(x.reshape(len(x), math.prod(x.shape[1:])))).reshape(shape[0], *x.shape[1:])


def _reduce_by_key(x: Array, keys: Array, weights: Array | None = None, *, num_keys: int) -> Array:
    order = np.argsort(keys, kind="stable")
    rowptr = np.searchsorted(keys[order], np.arange(num_keys + 1))
    return _csr_matvec(rowptr, order, np.ones(len(x), x.dtype) if weights is None else weights[order], x)


def _segment_sum(x: Array, offsets: Array) -> Array:
    return _csr_matvec(offsets, np.arange(len(x)), np.ones(len(x), x.dtype), x)


def _dispatch(x: Array, experts: Array, num_experts: int, capacity: int) -> tuple[Array, Array]:
    buffers = np.zeros((num_experts, capacity, x.shape[1]), x.dtype)
    slots = np.full(experts.shape, -1, np.int32)
    for expert in np.unique(experts):
        tokens, choices = (found[:capacity] for found in np.nonzero(experts == expert))
        buffers[expert, : len(tokens)] = x[tokens]
        slots[tokens, choices] = expert * capacity + np.arange(len(tokens))
    return buffers, slots


def _combine(buffers: Array, slots: Array, weights: Array) -> Array:
    kept = slots >= 0
    rowptr = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    rows = buffers.reshape(buffers.shape[0] * buffers.shape[1], buffers.shape[2])
    return _csr_matvec(rowptr, slots[kept], weights[kept], rows)


def _eliminate(a: Array, first: int) -> None:
    """LU in place, by halves, so that most of the work is matrix products. `a` starts at pivot `first`."""
    from scipy.linalg import solve_triangular

    if min(a.shape) == 1:
        if np.float32(a[0, 0]) == 0:
            help = "use `f, perm = lu(a)`, which exchanges rows"
            raise Error(f"`lu` without pivoting meets a zero pivot at position [{first}, {first}]", help=help)
        a[1:, 0] /= a[0, 0]
        return
    half = min(a.shape) // 2
    _eliminate(a[:, :half], first)
    a[:half, half:] = solve_triangular(
        a[:half, :half], a[:half, half:], lower=True, unit_diagonal=True, check_finite=False
    )
    a[half:, half:] -= a[half:, :half] @ a[:half, half:]
    _eliminate(a[half:, half:], first + half)


def _lu(a: Array, pivot: bool) -> Array | tuple[Array, Array]:
    from scipy.linalg.lapack import dgetrf

    factors, perm = _wide(a), np.arange(len(a))
    if a.size and pivot:
        factors, exchanges, _ = dgetrf(factors)
        for row, other in enumerate(exchanges):
            perm[[row, other]] = perm[[other, row]]
    elif a.size:
        _eliminate(factors, 0)
    return (factors, perm) if pivot else factors


def _qr(a: Array, mode: str) -> Array | tuple[Array, Array]:
    q, r = (None, np.linalg.qr(_wide(a), "r")) if mode == "r" else np.linalg.qr(_wide(a))
    signs = np.where(np.diagonal(r) < 0, -1.0, 1.0)
    r = np.triu(r * signs[:, None])
    return r if q is None else (q * signs, r)


IRREGULAR: dict[str, Callable[..., Any]] = {
    "gather": lambda table, indices: table[indices],
    "scatter": _scatter,
    "reduce_by_key": _reduce_by_key,
    "segment_sum": _segment_sum,
    "csr_matvec": _csr_matvec,
    "dispatch": _dispatch,
    "combine": _combine,
    "lu": _lu,
    "qr": _qr,
}
