"""The two ends of a mixture of experts."""

import math

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.ops.index_map import (
    COLUMNS,
    SOURCES,
    TARGETS,
    IndexRule,
    SparseMap,
    reshaped,
)
from tilewright.ops.irregular import entries
from tilewright.ops.irregular.routines import DIRECT, routines
from tilewright.ops.irregular.slots import ROUTINES as SLOT_ROUTINES
from tilewright.ops.irregular.sparse import count_of, of_terms, require_integers, sparse_map, sparse_product
from tilewright.ops.record import Op, Parameter, Types, Use, any_format, numbers
from tilewright.ops.rules import common_dtype, require


def _dispatch_rule(use: Use) -> Types:
    x, experts = use.operands
    require_integers(use, experts=experts)
    holds = len(x.shape) == len(experts.shape) == 2 and x.shape[0] == experts.shape[0]
    require(use, holds, "x of [T, D], and experts of [T, k]")
    count, capacity = count_of(use, "num_experts"), count_of(use, "capacity")
    if count * capacity > 2**31:
        raise Error(f"the slots of {count} experts of capacity {capacity} do not fit i32", help="lower the capacity")
    return TensorType(x.dtype, (count, capacity, x.shape[1])), experts


def _combine_rule(use: Use) -> Types:
    buffers, slots, weights = use.operands
    require_integers(use, slots=slots)
    holds = len(buffers.shape) == 3 and len(slots.shape) == 2 and weights.shape == slots.shape
    require(use, holds, "buffers of [E, capacity, D], and slots and weights of [T, k]")
    return (TensorType(common_dtype(use, [buffers, weights]), (slots.shape[0], buffers.shape[2])),)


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
    return sparse_product(rowptr, slots[kept], weights[kept], rows)


def _dispatch_map(use: Use) -> SparseMap:
    """It goes by its own second result, the slots."""
    x, experts = use.operands
    (tokens, choices), slots = experts.shape, len(use.operands) + 1
    extents = (1, tokens, math.prod(use.result.shape[:2]), x.shape[1])
    return sparse_map(
        extents,
        [reshaped(0, extents, SOURCES, COLUMNS), reshaped(slots, extents, SOURCES, uncut=(choices,))],
        {"tokens": SOURCES, "slots": TARGETS},
        monoid="pick",
        methods=("direct",),
        listed=SOURCES,
        indexed=TARGETS,
        indices=(slots,),
        fills=use.attrs["capacity"],
        each=choices,
    )


def _combine_map(use: Use) -> SparseMap:
    (count, capacity, width), (tokens, choices) = (operand.shape for operand in use.operands[:2])
    extents = (1, count * capacity, tokens, width)
    return sparse_map(
        extents,
        [reshaped(0, extents, SOURCES, COLUMNS), *(reshaped(at, extents, TARGETS, uncut=(choices,)) for at in (1, 2))],
        {"slots": SOURCES, "tokens": TARGETS},
        methods=("direct",),
        listed=TARGETS,
        indexed=SOURCES,
        indices=(1,),
        fills=capacity,
        is_weighted=True,
        each=choices,
    )


OPS = (
    Op(
        "dispatch",
        "irregular",
        ("x", "experts"),
        any_format,
        _dispatch_rule,
        _dispatch,
        selectors=("experts",),
        parameters=(Parameter("num_experts", "integer"), Parameter("capacity", "integer")),
        traits=("dispatches",),
        index_map=_dispatch_map,
        index_rules=lambda use: {1: IndexRule("expert", 0, use.attrs["num_experts"] - 1)},
        routines=routines("dispatch", entries.dispatched, direct=DIRECT) | SLOT_ROUTINES,
    ),
    Op(
        "combine",
        "irregular",
        ("buffers", "slots", "weights"),
        numbers,
        _combine_rule,
        _combine,
        selectors=("slots",),
        traits=("combines",),
        index_map=_combine_map,
        index_rules=lambda use: {1: IndexRule("slot", -1, math.prod(use.operands[0].shape[:2]) - 1)},
        routines=routines("combine", entries.combined, direct=DIRECT),
        tolerance=of_terms(_combine, 1),
    ),
)
