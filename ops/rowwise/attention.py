"""`attention`: what it means. Its routines are in `attention_routines.py`."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import BOOL, F32, I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.record import Op, Parameter, Types, Use, any_format, floats
from tilewright.ops.rowwise.attention_routines import ROUTINES
from tilewright.ops.rules import broadcast_shapes, common_dtype, require, wide
from tilewright.ops.tolerance import UNIT, Specimen, adding

SCORES_AT_ONCE = 1 << 22
_LARGEST_SLIP = 50  # of a score, so that a masked one's cannot overflow


def _rule(use: Use) -> Types:
    """With `causal`, the fourth operand is the offset. The mask, if there is one, comes last."""
    q, k, v, *rest = use.operands
    is_narrower = k.dtype.is_float and k.dtype.format.packed_bits < q.dtype.format.packed_bits
    common_dtype(use, [k, v] if is_narrower else [q, k, v])
    dtype, causal = q.dtype, use.attrs["causal"]
    if not floats(dtype.format):
        raise Error(
            f"`attention` needs f32, f16 or bf16 for its queries, not {dtype}", help="convert with `cast(x, f16)`"
        )
    require(
        use,
        len(q.shape) == len(k.shape) >= 2
        and (q.shape[:-3], q.shape[-1], k.shape[:-1]) == (k.shape[:-3], k.shape[-1], v.shape[:-1])
        and 0 not in k.shape[-3:]
        and _heads(q.shape) % _heads(k.shape) == 0
        and causal <= len(rest) <= causal + 1,
        "q as [..., Hq, Tq, E] and k and v as [..., Hk, Tk, E], with at least one key, and Hq a multiple of Hk",
    )
    if causal and rest[0] not in (TensorType(I32, ()), TensorType(I32, q.shape[:-3][:1])):
        each = f"or i32[{q.shape[0]}]" if q.shape[:-3] else "or else give q, k and v an axis before their heads"
        help = f"use an integer or an i32 scalar, {each}, with one for each entry of that first axis"
        raise Error(f"the offset of `attention` cannot be {rest[0]}", help=help)
    if "window" in use.attrs and not causal:
        raise Error("`window` says which keys a causal attention sees", help="add `causal=true`")
    if not 0 < use.attrs.get("window", 1) <= I32.largest:
        raise Error(f"a window cannot hold {use.attrs['window']} keys", help="use 1 or more, within i32")
    if "softcap" in use.attrs and not F32.format.smallest_normal <= use.attrs["softcap"] <= F32.largest:
        raise Error(f"`softcap` cannot be {use.attrs['softcap']:g}", help="use a positive f32, or leave it out")
    for mask in rest[causal:]:
        scores = (*q.shape[:-1], k.shape[-2])
        if mask.dtype not in (BOOL, dtype, F32) or broadcast_shapes(use, [mask.shape, scores]) != scores:
            help = f"use bool to keep keys where true, or f32 or q's type to add; it must broadcast to {list(scores)}"
            raise Error(f"the mask of `attention` cannot be {mask}", help=help)
    return (TensorType(dtype, (*q.shape[:-1], v.shape[-1])),)


def _heads(shape: Shape) -> int:
    return shape[-3] if len(shape) > 2 else 1


class _Rows(NamedTuple):
    """Some queries of one head, in 64 bits, with the keys and the values that any of them sees."""

    at: tuple[Any, ...]
    q: Array
    k: Array
    v: Array
    scores: Array
    weights: Array


def _in_rows(
    q: Array, k: Array, v: Array, *rest: Array, scale: float, causal: bool, window: int = 0, softcap: float = 0
) -> Iterator[_Rows]:
    keys, group = k.shape[-2], _heads(q.shape) // _heads(k.shape)
    masks = [np.broadcast_to(mask, (*q.shape[:-1], keys)) for mask in rest[causal:]]
    step = max(1, SCORES_AT_ONCE // keys)
    for head in np.ndindex(q.shape[:-2]):
        shared = (*head[:-1], head[-1] // group) if head else ()
        offset = int(rest[0][head[: np.ndim(rest[0])]]) if causal else keys
        for first in range(0, q.shape[-2], step):
            at = (*head, slice(first, first + step))
            last_seen = np.arange(first, first + len(q[at])) + offset
            end = min(max(last_seen[-1] + 1, 0), keys)
            start = min(max(last_seen[0] - window + 1, 0), end) if window else 0
            own = wide(q[at]), wide(k[shared][start:end]), wide(v[shared][start:end])
            scores = own[0] @ own[1].T * scale
            scores = softcap * np.tanh(scores / softcap) if softcap else scores
            for mask in (mask[at][:, start:end] for mask in masks):
                scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
            behind = last_seen[:, None] - np.arange(start, end)
            scores[(behind < 0) | (behind >= (window or np.inf))] = -np.inf
            top = scores.max(axis=1, keepdims=True, initial=-np.inf)
            powers = np.exp(scores - np.where(top == -np.inf, 0, top))
            yield _Rows(at, *own, scores, powers / np.maximum(powers.sum(axis=1, keepdims=True), 1))


def _attention(q: Array, k: Array, v: Array, *rest: Array, **attrs: Any) -> Any:
    """A query that sees no key gives zeros."""
    result = np.zeros((*q.shape[:-1], v.shape[-1]))
    for rows in _in_rows(q, k, v, *rest, **attrs):
        result[rows.at] = rows.weights @ rows.v
    return result


def _tolerance(trial: Specimen) -> Array:
    """An error in a score is a factor on its weight. Weights are rounded as the result is, and the rest as partials."""
    allowed, scale = np.zeros(trial.size.shape), abs(trial.attrs["scale"])
    format, partial_unit = trial.dtype.format, trial.roundings.dtype.format.unit
    lost = phases.loss(format, format) if (phases := trial.roundings.phases) else 0
    for at, q, k, v, scores, weights in _in_rows(*trial.operands, **trial.attrs):
        slip = scale * (partial_unit * np.abs(q @ k.T) + (adding(q.shape[1]) + lost) * (np.abs(q) @ np.abs(k).T))
        slip = np.minimum(slip + 4 * UNIT * (np.abs(scores) + 32) + format.unit, _LARGEST_SLIP)
        moved, least = weights * np.expm1(slip), (weights * np.exp(-slip)).sum(axis=1, keepdims=True)
        by_weights = (moved @ np.abs(v) + moved.sum(axis=1, keepdims=True) * trial.size[at]) / np.where(least, least, 1)
        by_totals = format.unit + math.sqrt(trial.roundings.times) * partial_unit + adding(len(v)) + lost
        allowed[at] = by_weights + by_totals * (weights @ np.abs(v)) + format.smallest * np.abs(v).sum(axis=0)
    return allowed


def default_scale(q: TensorType) -> float:
    return 1 / math.sqrt(max((*q.shape[-1:], 1)))


OPS = (
    Op(
        "attention",
        "attention",
        ("q", "k", "v"),
        any_format,
        _rule,
        _attention,
        optional=("offset", "mask"),
        selectors=("offset", "mask"),
        parameters=(
            Parameter("scale", "amount", None),
            Parameter("causal", "flag", False),
            Parameter("window", "integer", None),
            Parameter("softcap", "amount", None),
        ),
        routines=ROUTINES,
        tolerance=_tolerance,
    ),
)
