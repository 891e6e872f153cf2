"""Lowers onnxruntime's fused norms and activations to their parts, which a plan may fuse again."""

from functools import partial, reduce

from tilewright.base.dtypes import F32, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.normalizations import epsilon, moments
from tilewright.frontend.onnx.site import CONTRIB, Lowering, NodeSite

_EPSILON = 1e-12  # their default, unlike that of ONNX's own norms


def _skip_norm(centres: bool, emit: Emitter, site: NodeSite) -> list[Value]:
    x, skip, scale, bias, eps = site[0], site[1], site[2], 3 + centres, epsilon(site, default=_EPSILON)
    if site.has(bias):  # first, since it belongs to the product that made x
        total = emit.cast(
            emit("add", emit("add", emit.widened(x), emit.widened(site[bias])), emit.widened(skip)), x.dtype
        )
    else:
        total = emit("add", x, skip)
    if centres:
        y = emit.value(
            "layernorm", total, scale, site[3] if site.has(3) else emit.full(0, x.dtype, scale.shape), eps=eps
        )
    else:
        y = emit.value("rmsnorm", total, scale, eps=eps)
    return [y, *moments(emit, emit.cast(total, F32), [len(total.shape) - 1], eps, centres), total]


def _embedding_norm(emit: Emitter, site: NodeSite) -> list[Value]:
    """BERT's embeddings of words, positions and segments, with their norm; the sequences' lengths; and their sum."""
    site.ignore("mask_index_type")
    batch, tokens = site.shape(0)
    positions = site[8] if site.has(8) else emit.value("arange", n=tokens)
    lookups = [(site[2], site[0]), (site[3], positions), *([(site[4], site[1])] if site.has(1) else [])]
    rows = (emit.widened(emit.value("gather", table, indices, wrap=False)) for table, indices in lookups)
    total = emit.cast(reduce(partial(emit, "add"), rows), site[2].dtype)
    y = emit.value("layernorm", total, site[5], site[6], eps=epsilon(site, default=_EPSILON))
    return [y, emit.reduce("sum", site[7], [1], keepdims=False) if site.has(7) else emit.full(0, I32, [batch]), total]


def _gelu(approximate: str, emit: Emitter, site: NodeSite) -> Value:
    x = emit("add", emit.widened(site[0]), emit.widened(site[1])) if site.has(1) else site[0]
    return emit.cast(emit("gelu", x, approximate=approximate), site[0].dtype)


def _quick_gelu(emit: Emitter, site: NodeSite) -> Value:
    if (alpha := site.attribute("alpha", 1.702)) == 1:
        return emit("silu", site[0])
    x = emit.widened(site[0])
    return emit.cast(emit("mul", x, emit("sigmoid", emit("mul", x, alpha))), site[0].dtype)


CONTRIB_FUSIONS: dict[str, Lowering] = {
    f"{CONTRIB}.SkipLayerNormalization": partial(_skip_norm, True),
    f"{CONTRIB}.SkipSimplifiedLayerNormalization": partial(_skip_norm, False),
    f"{CONTRIB}.EmbedLayerNormalization": _embedding_norm,
    f"{CONTRIB}.Gelu": partial(_gelu, "none"),
    f"{CONTRIB}.BiasGelu": partial(_gelu, "none"),
    f"{CONTRIB}.FastGelu": partial(_gelu, "tanh"),
    f"{CONTRIB}.QuickGelu": _quick_gelu,
}
