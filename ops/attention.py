"""`attention`: what it means. Its routines are in `attention_routines.py`."""

import math
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import BOOL, F32, I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.record import Op, Parameter, Types, Use, floats
from tilewright.ops.rules import broadcast_shapes, common_dtype, require, wide

SCORES_AT_ONCE = 1 << 22


def _rule(use: Use) -> Types:
    """With `causal`, the fourth operand is the offset. The mask, if there is one, comes last."""
    q, k, v, *rest = use.operands
    dtype, causal = common_dtype(use, [q, k, v]), use.attrs["causal"]
    if not floats(dtype.format):
        raise Error(f"`attention` needs f32, f16 or bf16, not {dtype}", help="convert with `cast(x, f16)`")
    require(
        use,
        len(q.shape) == len(k.shape) >= 2
        and (q.shape[:-3], q.shape[-1], k.shape[:-1]) == (k.shape[:-3], k.shape[-1], v.shape[:-1])
        and 0 not in k.shape[-3:]
        and _heads(q.shape) % _heads(k.shape) == 0
        and causal <= len(rest) <= causal + 1,
        "q as [..., Hq, Tq, E] and k and v as [..., Hk, Tk, E], with at least one key, and Hq a multiple of Hk",
    )
    if causal and rest[0] != TensorType(I32, ()):
        raise Error(f"the offset of `attention` cannot be {rest[0]}", help="use an integer, or an i32 scalar")
    for mask in rest[causal:]:
        scores = (*q.shape[:-1], k.shape[-2])
        if mask.dtype not in (BOOL, dtype, F32) or broadcast_shapes(use, [mask.shape, scores]) != scores:
            help = f"use bool to keep keys where true, or f32 or q's type to add; it must broadcast to {list(scores)}"
            raise Error(f"the mask of `attention` cannot be {mask}", help=help)
    return (TensorType(dtype, (*q.shape[:-1], v.shape[-1])),)


def _heads(shape: Shape) -> int:
    return shape[-3] if len(shape) > 2 else 1


def _attention(q: Array, k: Array, v: Array, *rest: Array, scale: float, causal: bool) -> Any:
    """A query that sees no key gives zeros."""
    result, keys, group = np.zeros((*q.shape[:-1], v.shape[-1])), k.shape[-2], _heads(q.shape) // _heads(k.shape)
    masks = [np.broadcast_to(mask, (*q.shape[:-1], keys)) for mask in rest[causal:]]
    step = max(1, SCORES_AT_ONCE // keys)
    for head in np.ndindex(q.shape[:-2]):
        shared = (*head[:-1], head[-1] // group) if head else ()
        for first in range(0, q.shape[-2], step):
            rows = (*head, slice(first, first + step))
            last_seen = np.arange(first, first + len(q[rows])) + (int(rest[0]) if causal else keys)
            end = min(max(last_seen[-1] + 1, 0), keys)
            scores = wide(q[rows]) @ wide(k[shared][:end]).T * scale
            for mask in (mask[rows][:, :end] for mask in masks):
                scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
            scores[np.arange(end) > last_seen[:, None]] = -np.inf
            top = scores.max(axis=1, keepdims=True, initial=-np.inf)
            weights = np.exp(scores - np.where(top == -np.inf, 0, top))
            result[rows] = weights @ wide(v[shared][:end]) / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return result


def default_scale(q: TensorType) -> float:
    return 1 / math.sqrt(max((*q.shape[-1:], 1)))


OPS = (
    Op(
        "attention",
        "attention",
        ("q", "k", "v"),
        lambda format: not format.scaled,
        _rule,
        _attention,
        optional=("offset", "mask"),
        selectors=("offset", "mask"),
        parameters=(Parameter("scale", "amount", None), Parameter("causal", "flag", False)),
    ),
)
