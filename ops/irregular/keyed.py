"""Ops that take rows to or from the places that a list of indices names."""

import math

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
    Monoid,
    SparseMap,
    reshaped,
)
from tilewright.ops.irregular import coded_partials, entries
from tilewright.ops.irregular.routines import DIRECT, EXACT, GROUPED, MASKED, routines
from tilewright.ops.irregular.sparse import (
    count_of,
    exact_if_float,
    of_terms,
    require_integers,
    sparse_map,
    sparse_product,
)
from tilewright.ops.record import Op, Parameter, Types, Use, any_format, numbers
from tilewright.ops.rules import common_dtype, require
from tilewright.ops.tolerance import Specimen

_MONOIDS: dict[str, Monoid] = {"none": "pick", "add": "sum", "max": "max"}


def _gather_rule(use: Use) -> Types:
    table, indices = use.operands
    require_integers(use, indices=indices)
    require(use, bool(table.shape), "a table with at least one axis")
    return (TensorType(table.dtype, indices.shape + table.shape[1:]),)


def _scatter_rule(use: Use) -> Types:
    base, indices, updates = use.operands
    require_integers(use, indices=indices)
    require(use, bool(base.shape), "a base with at least one axis")
    shape = indices.shape + base.shape[1:]
    require(use, updates.shape == shape, f"updates of shape {list(shape)}: one entry of the base for each index")
    dtype, reduce = common_dtype(use, [base, updates]), use.attrs["reduce"]
    if reduce not in _MONOIDS or (reduce != "none" and not numbers(dtype.format)):
        raise Error(f'`scatter` cannot reduce {dtype} by "{reduce}"', help="convert it with `cast(x, f32)`")
    return (base,)


def _reduce_by_key_rule(use: Use) -> Types:
    x, keys, *weights = use.operands
    require_integers(use, keys=keys)
    one_each = len(weights) <= 1 and all(operand.shape == x.shape[:1] for operand in (keys, *weights))
    require(use, bool(x.shape) and one_each, "x of [N, ...], and keys and weights of [N]")
    return (TensorType(common_dtype(use, [x, *weights]), (count_of(use, "num_keys"), *x.shape[1:])),)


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


def _reduce_by_key(x: Array, keys: Array, weights: Array | None = None, *, num_keys: int) -> Array:
    order = np.argsort(keys, kind="stable")
    rowptr = np.searchsorted(keys[order], np.arange(num_keys + 1))
    return sparse_product(rowptr, order, np.ones(len(x), x.dtype) if weights is None else weights[order], x)


def _from_either_end(use: Use) -> dict[int, IndexRule]:
    rows = use.operands[0].shape[0]
    return {1: IndexRule("index", -rows if use.attrs.get("wrap", True) else 0, rows - 1)}


def _gather_map(use: Use) -> SparseMap:
    table, indices = use.operands
    extents = (1, table.shape[0], indices.elements, math.prod(table.shape[1:]))
    return sparse_map(
        extents,
        [reshaped(0, extents, SOURCES, COLUMNS), reshaped(1, extents, TARGETS)],
        {"table": SOURCES, "indices": TARGETS},
        monoid="pick",
        methods=("direct", "grouped"),
        listed=TARGETS,
        indexed=SOURCES,
        indices=(1,),
        wraps=True,
    )


def _scatter_map(use: Use) -> SparseMap:
    base, indices, _ = use.operands
    extents = (indices.elements, 1, base.shape[0], math.prod(base.shape[1:]))
    return sparse_map(
        extents,
        [reshaped(2, extents, ENTRIES, COLUMNS), reshaped(1, extents, ENTRIES), reshaped(0, extents, TARGETS, COLUMNS)],
        {"updates": ENTRIES, "rows": TARGETS},
        monoid=_MONOIDS[use.attrs["reduce"]],
        methods=("direct", "grouped", *exact_if_float(use) * (use.attrs["reduce"] == "add")),
        listed=ENTRIES,
        indexed=TARGETS,
        indices=(1,),
        wraps=True,
        base=0,
    )


def _scatter_tolerance(trial: Specimen) -> Array | None:
    return of_terms(_scatter, 1)(trial) if trial.attrs["reduce"] == "add" else None


def _reduce_by_key_map(use: Use) -> SparseMap:
    extents = (use.operands[0].shape[0], 1, use.result.shape[0], math.prod(use.result.shape[1:]))
    return sparse_map(
        extents,
        [
            reshaped(0, extents, ENTRIES, COLUMNS),
            *(reshaped(at, extents, ENTRIES) for at in range(1, len(use.operands))),
        ],
        {"rows": ENTRIES, "keys": TARGETS},
        methods=("accumulate", "running", "sort", *exact_if_float(use)),
        is_weighted=len(use.operands) > 2,
        listed=ENTRIES,
        indexed=TARGETS,
        indices=(1,),
    )


OPS = (
    Op(
        "gather",
        "irregular",
        ("table", "indices"),
        any_format,
        _gather_rule,
        lambda table, indices, wrap=True: table[indices],
        parameters=(Parameter("wrap", "flag", None),),
        selectors=("indices",),
        traits=("picks",),
        index_map=_gather_map,
        index_rules=_from_either_end,
        routines=routines("gather", entries.gathered, direct=DIRECT, grouped=GROUPED),
    ),
    Op(
        "scatter",
        "irregular",
        ("base", "indices", "updates"),
        any_format,
        _scatter_rule,
        _scatter,
        selectors=("indices",),
        parameters=(Parameter("reduce", "choice", "none", tuple(_MONOIDS)),),
        index_map=_scatter_map,
        index_rules=_from_either_end,
        routines=routines("scatter", entries.keyed, direct=DIRECT, grouped=GROUPED, exact=EXACT)
        | {"decode": coded_partials.DECODE},
        tolerance=_scatter_tolerance,
    ),
    Op(
        "reduce_by_key",
        "irregular",
        ("x", "keys"),
        numbers,
        _reduce_by_key_rule,
        _reduce_by_key,
        optional=("weights",),
        selectors=("keys",),
        parameters=(Parameter("num_keys", "integer"),),
        index_map=_reduce_by_key_map,
        index_rules=lambda use: {1: IndexRule("key", 0, use.attrs["num_keys"] - 1)},
        routines=routines("reduce_by_key", entries.keyed, accumulate=DIRECT, running=MASKED, sort=GROUPED, exact=EXACT),
        tolerance=of_terms(_reduce_by_key, 1),
    ),
)
