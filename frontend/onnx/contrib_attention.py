"""Lowers onnxruntime's attention ops, each to one `attention`."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise

from tilewright.base.dtypes import F32, I32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.attention import by_heads, by_tokens, for_each, written_at
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.normalizations import epsilon
from tilewright.frontend.onnx.rotations import counted_from, rotated, rows_at
from tilewright.frontend.onnx.shapes import padded
from tilewright.frontend.onnx.site import CONTRIB, Lowering, NodeSite, unsupported
from tilewright.ops.rowwise.attention import default_scale


def _cut(emit: Emitter, x: Value, widths: Sequence[int]) -> list[Value]:
    if sum(widths) != x.shape[-1]:
        raise Error(f"cannot cut {x.type} into {list(widths)}", help="check the numbers of heads")
    return [emit.slice(x, {len(x.shape) - 1: range(*ends)}) for ends in pairwise(accumulate(widths, initial=0))]


def _padding(emit: Emitter, site: NodeSite, position: int, batch: int, keys: int) -> Value:
    """What is added to the scores, from a length for each sequence, or a mask of its keys."""
    mask = site[position]
    if mask.shape == (batch,):
        is_kept = emit("lt", emit.value("arange", n=keys), emit.reshape(mask, (batch, 1, 1, 1)))
    elif len(mask.shape) in (2, 3):
        is_kept = emit("gt", emit.reshape(mask, (mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])), 0)
    else:
        raise unsupported(f"a mask of shape {list(mask.shape)}")
    return emit("where", is_kept, emit.full(0, F32), site.attribute("mask_filter_value", -10000.0))


def _attended(emit: Emitter, site: NodeSite, q: Value, k: Value, v: Value, past: int, mask: int, bias: int) -> Value:
    """`mask` and `bias` are positions among the operands."""
    site.ignore("mask_filter_value")
    added = [_padding(emit, site, mask, q.shape[0], k.shape[2])] if site.has(mask) else []
    added += [emit.widened(site[bias]) if added else site[bias]] if site.has(bias) else []
    causal, scale = bool(site.attribute("unidirectional", 0)), site.attribute("scale", 0) or default_scale(q.type)
    causal = causal and q.shape[2] > 1  # one query sees every key, even with no cache before it
    rest = [emit.full(past, I32)] * causal + ([reduce(partial(emit, "add"), added)] if added else [])
    return by_tokens(emit, emit.value("attention", q, k, v, *rest, scale=scale, causal=causal))


def _multi_head(emit: Emitter, site: NodeSite) -> list[Value]:
    site.refuse({8: "a shared cache buffer", 9: "beam search"})
    heads, given = site.attribute("num_heads"), [site[at] for at in range(3) if site.has(at)]
    if len(packed := given[-1].shape) == 5:  # [batch, tokens, heads, 2 or 3, width]
        parts = (emit.slice(given[-1], {3: range(at, at + 1)}) for at in range(packed[3]))
        given[-1:] = [emit.reshape(part, (*packed[:2], packed[2] * packed[4])) for part in parts]
    if site.has(3):  # keys and values that come by heads have had their bias
        widths = [x.shape[2] if len(x.shape) == 3 else x.shape[1] * x.shape[3] for x in given]
        pairs = zip(given, _cut(emit, site[3], widths), strict=True)
        given = [emit("add", x, bias) if len(x.shape) == 3 else x for x, bias in pairs]
    q, k, v = (by_heads(emit, x, heads) for x in given)
    if site.has(6):
        k, v = emit.concat([site[6], k], 2), emit.concat([site[7], v], 2)
    return [_attended(emit, site, q, k, v, site.shape(6)[2] if site.has(6) else 0, 4, 5), k, v]


def _projecting(emit: Emitter, site: NodeSite) -> Value:
    """`Attention`, which has the product that makes q, k and v in it."""
    site.refuse({4: "a cache", 6: "a shared cache buffer"})
    qkv = emit.product("matmul", site[0], site[1], is_last=not site.has(2))
    qkv = emit.cast(emit("add", qkv, emit.widened(site[2])), site[0].dtype) if site.has(2) else qkv
    parts = _cut(emit, qkv, site.attribute("qkv_hidden_sizes", [qkv.shape[-1] // 3] * 3))
    q, k, v = (by_heads(emit, part, site.attribute("num_heads")) for part in parts)
    return _attended(emit, site, q, k, v, 0, 3, 5)


def _slots(site: NodeSite, tokens: int, total: int | None) -> int:
    """Of the cache that comes out. Where only a run gives the total length, the model's declared shapes tell."""
    past = site.shape(3)[2] if site.has(3) else 0
    if total is not None:
        return max(total, past)
    before, after = (
        site.declared(names[at : at + 1], 2) for names, at in ((site.node.input, 3), (site.node.output, 1))
    )
    return after if isinstance(after, int) else past if after and after == before else past + tokens


def _cached(emit: Emitter, past: Value | None, new: Value, offset: Value, slots: int) -> tuple[Value, Value]:
    """The cache with the new entries, and the same with zeros after those, as onnxruntime returns it."""
    if (tokens := new.shape[2]) > slots:
        raise Error(f"{tokens} tokens do not fit a cache of {slots}", help="check the dims")
    if tokens == slots:
        return new, new
    if past is None:
        cache = padded(emit, new, 2, (0, slots - tokens), emit.full(0, new.dtype))
        return cache, cache
    cache = written_at(
        emit, padded(emit, past, 2, (0, slots - past.shape[2]), emit.full(0, past.dtype)), new, 2, offset
    )
    places = emit.reshape(emit.value("arange", n=slots), (slots, 1))
    cleared = emit("where", emit("lt", places, emit("add", for_each(emit, offset), tokens)), cache, 0)
    emit.uncleared[cleared] = cache
    return cache, cleared


def _group_query(emit: Emitter, site: NodeSite) -> list[Value]:
    site.refuse({11: "a head sink", 12: "a quantized cache", 13: "a quantized cache", 16: "`query_seqlens`"})
    site.ignore("rotary_interleaved", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")
    if site.attribute("smooth_softmax", 0) == 1:
        raise unsupported("a smooth softmax")
    counts = (site.attribute("num_heads"), *[site.attribute("kv_num_heads")] * 2)
    widths = [count * (site.shape(0)[-1] // sum(counts)) for count in counts]
    given = [site[0], site[1], site[2]] if site.has(1) else _cut(emit, site[0], widths)
    q, k, v = (by_heads(emit, x, count) for x, count in zip(given, counts, strict=True))
    if site.has(14):
        shared = site.attribute("qk_norm_epsilon", 1e-6)
        q = emit.value("rmsnorm", q, site[14], eps=epsilon(site, "q_norm_epsilon", shared))
        k = emit.value("rmsnorm", k, site[15], eps=epsilon(site, "k_norm_epsilon", shared))
    total = int(site.fixed(6).item()) if site.is_constant(6) else None
    (batch, _, tokens, _), slots = q.shape, _slots(site, q.shape[2], total)
    # Sequences start at slot 0. A first prompt is padded on the right, and so may be shorter than its tokens.
    last = emit.reshape(site[5], (batch,) if batch > 1 else ())
    offset = last if tokens == 1 else emit("maximum", emit("sub", last, tokens - 1), 0)
    offset = emit.full(0, I32) if tokens == slots else offset
    if site.attribute("do_rotary", 0):
        positions = site[9] if site.has(9) else counted_from(emit, offset, tokens)
        if site.has(9) and total == tokens:  # of a first prompt's positions, the op reads only the very first
            positions = counted_from(emit, emit.slice(positions, {0: range(1), 1: range(1)}), tokens)
        cos, sin = rows_at(emit, positions, site[7], site[8])
        q, k = (rotated(emit, x, cos, sin, site.attribute("rotary_interleaved", 0)) for x in (q, k))
    (keys, present_keys), (values, present_values) = (
        _cached(emit, site[at] if site.has(at) else None, new, offset, slots) for at, new in ((3, k), (4, v))
    )
    causal, window, cap = (
        bool(site.attribute("causal", 1)),
        site.attribute("local_window_size", -1),
        site.attribute("softcap", 0),
    )
    masks = [site[10]] if site.has(10) else []
    if masks and masks[0].shape[-1] < slots:
        masks = [padded(emit, masks[0], 3, (0, slots - masks[0].shape[-1]), emit.full(0, q.dtype))]
    may_be_padded = tokens > 1 and total in (None, tokens)
    if may_be_padded or not causal:
        is_filled = emit("le", emit.value("arange", n=slots), for_each(emit, last))
        masks = [emit("where", is_filled, masks[0], -float("inf")) if masks else is_filled]
    attrs = {"scale": site.attribute("scale", 0) or default_scale(q.type), "causal": causal}
    attrs |= {name: number for name, number in (("window", window), ("softcap", cap)) if number > 0}
    y = emit.value("attention", q, keys, values, *[offset] * causal, *masks, **attrs)
    return [by_tokens(emit, y), present_keys, present_values]


CONTRIB_ATTENTION: dict[str, Lowering] = {
    f"{CONTRIB}.Attention": _projecting,
    f"{CONTRIB}.GroupQueryAttention": _group_query,
    f"{CONTRIB}.MultiHeadAttention": _multi_head,
}
