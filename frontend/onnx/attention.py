"""Lowers Attention to `attention` where that means the same, and TensorScatter, which writes its cache, to `update`."""

import math
from functools import partial, reduce

from onnx import TensorProto

from tilewright.base.dtypes import BOOL, F32, I32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.element_types import dtype_of
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.reductions import extreme
from tilewright.frontend.onnx.shapes import padded
from tilewright.frontend.onnx.site import Lowering, NodeSite, unsupported
from tilewright.ops.rowwise.attention import default_scale

_MASK, _PAST, _LENGTHS, _SCORES = 3, 4, 6, 3  # positions among the operands, and last among the results


def _is_one_op(site: NodeSite) -> bool:
    code = site.code(0)
    return (
        not any(site.node.output[_SCORES:])
        and 0 <= site.attribute("softcap", 0) < math.inf
        and 0 < site.attribute("scale", 1) < math.inf
        and site.code(2) == code
        and (not site.has(_MASK) or site.code(_MASK) in (code, TensorProto.FLOAT, TensorProto.BOOL))
        and 0 not in site.shape(1)
    )


def _spelled_out(emit: Emitter, site: NodeSite, q: Value, k: Value, v: Value, *masks: Value) -> tuple[Value, Value]:
    """The result, and the scores at the stage that the node outputs. They are f32 up to the second product."""
    (batch, heads, queries, width), (_, shared, keys, _) = q.shape, k.shape
    if not shared or heads % shared:
        raise Error(f"{heads} heads of queries cannot share {shared} of keys", help="check the numbers of heads")
    grouped = (batch, shared, heads // shared * queries)
    rows, columns = emit.reshape(q, (*grouped, width)), emit.transpose(k, (0, 1, 3, 2))
    products = emit.product("matmul", rows, columns, is_last=False)
    scaled = emit("mul", emit.reshape(products, (*q.shape[:3], keys)), site.attribute("scale", default_scale(q.type)))
    cap = site.attribute("softcap", 0)
    masked = capped = emit("mul", emit("tanh", emit("div", scaled, cap)), cap) if cap else scaled
    for mask in masks:
        bias = emit("where", mask, emit.full(0, F32), -math.inf) if mask.dtype == BOOL else emit.cast(mask, F32)
        masked = emit("add", masked, bias)
    weights = emit.value("softmax", masked, axis=3)
    if masks:  # a query that sees no key gives zeros
        weights = emit("where", emit("eq", extreme("max", emit, masked, [3], keepdims=True), -math.inf), 0, weights)
    shares = emit.reshape(emit.cast(weights, v.dtype), (*grouped, keys))
    y = emit.cast(emit.product("matmul", shares, v, is_last=v.dtype == q.dtype), q.dtype)
    stage = (scaled, capped, masked, weights)[site.attribute("qk_matmul_output_mode", 0)]
    return emit.reshape(y, (*q.shape[:3], v.shape[3])), emit.cast(stage, q.dtype)


def by_heads(emit: Emitter, x: Value, heads: int | None) -> Value:
    if len(x.shape) == 4:
        return x
    batch, tokens, width = x.shape
    if not heads or width % heads:
        raise Error(f"cannot split {x.type} into {heads or 0} heads", help="check the numbers of heads")
    return emit.transpose(emit.reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))


def by_tokens(emit: Emitter, y: Value) -> Value:
    batch, heads, tokens, width = y.shape
    return emit.reshape(emit.transpose(y, (0, 2, 1, 3)), (batch, tokens, heads * width))


def for_each(emit: Emitter, numbers: Value) -> Value:
    """A scalar, or one number for each sequence, such that it broadcasts to scores or to a cache."""
    return emit.reshape(numbers, (*numbers.shape, 1, 1, 1)) if numbers.shape else numbers


def written_at(emit: Emitter, cache: Value, new: Value, axis: int, starts: Value) -> Value:
    """`starts` is a scalar, or has an entry for each place on the first axis."""
    zeros = [emit.full(0, I32)] * axis
    if starts.shape:
        return emit.value("update_each", cache, new, *zeros, starts, axis=0)
    return emit.value("update", cache, new, *zeros, starts)


def _mask(emit: Emitter, site: NodeSite, keys: int, limits: list[Value]) -> list[Value]:
    """The node's own mask, if it has one, joined with the `limits` on which keys are seen."""
    if not site.has(_MASK):
        return [reduce(partial(emit, "and"), limits)] if limits else []
    mask = site[_MASK] if site[_MASK].dtype != I32 else emit.cast(site[_MASK], F32)
    hidden = emit.full(False if mask.dtype == BOOL else -math.inf, mask.dtype)
    if mask.shape and mask.shape[-1] < keys and (site.opset > 23 or mask.shape[-1] > 1):  # opset 23 broadcasts
        mask = padded(emit, mask, len(mask.shape) - 1, (0, keys - mask.shape[-1]), hidden)
    for limit in limits:
        mask = emit("and", limit, mask) if mask.dtype == BOOL else emit("where", limit, mask, hidden)
    return [mask]


def _attention(emit: Emitter, site: NodeSite) -> list[Value]:
    site.ignore("softcap", "qk_matmul_output_mode")
    dtype_of(site.attribute("softmax_precision", TensorProto.FLOAT))  # it is f32, so only a wider one is refused
    is_one_op = _is_one_op(site)
    q = by_heads(emit, site[0], site.attribute("q_num_heads", None))
    k, v = (by_heads(emit, site[position], site.attribute("kv_num_heads", None)) for position in (1, 2))
    # ONNX counts the keys before the first query from the cache alone: with none it is 0, however many keys there are.
    offset, (batch, _, queries, _) = emit.full(0, I32), q.shape
    if site.has(_PAST) or site.has(_PAST + 1):
        offset = emit.full(site[_PAST].shape[2], I32)
        k, v = emit.concat([site[_PAST], k], 2), emit.concat([site[_PAST + 1], v], 2)
    columns, limits = emit.value("arange", n=k.shape[2]), []
    causal, right = bool(site.attribute("is_causal", 0)), site.attribute("right_window_size", -1)
    if site.has(_LENGTHS):
        if site.has(_PAST):
            raise Error("it has both past keys and `nonpad_kv_seqlen`", help="use one kind of cache")
        lengths = emit.reshape(site[_LENGTHS], (batch,) if batch != 1 else ())
        offset = emit("sub", lengths, queries)
        limits += [] if causal else [emit("lt", columns, for_each(emit, lengths))]
    if causal and not is_one_op:
        causal, right = False, 0
    ahead = emit(
        "sub", columns, emit("add", emit.reshape(emit.value("arange", n=queries), (queries, 1)), for_each(emit, offset))
    )
    limits += [emit("le", ahead, right)] if right >= 0 else []
    left, cap = site.attribute("left_window_size", -1), site.attribute("softcap", 0)
    limits += [emit("ge", ahead, -left)] if left >= 0 and not causal else []
    own = ({"window": min(left + 1, int(I32.largest))} if left >= 0 and causal else {}) | (
        {"softcap": cap} if cap else {}
    )
    rest, scale = [offset] * causal + _mask(emit, site, k.shape[2], limits), default_scale(q.type)
    scores = list[Value]()
    if is_one_op:
        y = emit.value("attention", q, k, v, *rest, scale=site.attribute("scale", scale), causal=causal, **own)
    else:
        y, *scores = _spelled_out(emit, site, q, k, v, *rest)
    return [by_tokens(emit, y) if len(site[0].shape) == 3 else y, k, v, *scores]


def _tensor_scatter(emit: Emitter, site: NodeSite) -> Value:
    cache, new, axis, mode = site[0], site[1], site.axis(-2), site.attribute("mode", "linear")
    if mode not in ("linear", "circular"):
        raise unsupported(f"the mode `{mode}`")
    if not axis or new.shape[:axis] + new.shape[axis + 1 :] != cache.shape[:axis] + cache.shape[axis + 1 :]:
        raise Error(f"cannot write {new.type} along axis {axis} of {cache.type}", help="check `axis` and the dims")
    if not site.has(2):
        return emit.value("update", cache, new)
    starts, slots = emit.reshape(site[2], cache.shape[:1] if cache.shape[0] != 1 else ()), cache.shape[axis]
    if mode == "linear":
        return written_at(emit, cache, new, axis, starts)
    for at in range(new.shape[axis]):  # a block could pass the end, so each entry goes by itself
        entry = emit.slice(new, {axis: range(at, at + 1)})
        cache = written_at(emit, cache, entry, axis, emit("mod", emit("add", starts, at), slots))
    return cache


ATTENTION: dict[str, Lowering] = {"Attention": _attention, "TensorScatter": _tensor_scatter}
