"""Lowers rotary embeddings, ONNX's and onnxruntime's, to `rotary`."""

from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.attention import by_heads, by_tokens
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import CONTRIB, Lowering, NodeSite, unsupported


def rotated(emit: Emitter, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Of `[batch, heads, tokens, width]`, by tables of `[batch or 1, tokens, pairs]`. What is past the pairs stays."""
    (*rows, width), pairs = x.shape, cos.shape[-1]
    if len(cos.shape) != 3 or cos.type != sin.type or 2 * pairs > width:
        raise Error(f"cannot rotate {x.type} by {cos.type} and {sin.type}", help="check the tables and the dims")

    def dealt(part: Value, *last: int) -> Value:
        return emit.reshape(emit.transpose(emit.reshape(part, (*rows, *last)), (0, 1, 2, 4, 3)), part.shape)

    part = emit.slice(x, {3: range(2 * pairs)})
    tables = (emit.reshape(emit.concat([t, t], 2), (t.shape[0], 1, t.shape[1], 2 * pairs)) for t in (cos, sin))
    turned = emit.value("rotary", dealt(part, pairs, 2) if interleaved else part, *tables)
    return emit.concat(
        [dealt(turned, 2, pairs) if interleaved else turned, emit.slice(x, {3: range(2 * pairs, width)})], 3
    )


def counted_from(emit: Emitter, first: Value, tokens: int) -> Value:
    """The positions `[batch or 1, tokens]`, from the first of each sequence."""
    first = emit.reshape(first, (first.type.elements, 1))
    return first if tokens == 1 else emit("add", first, emit.value("arange", n=tokens))


def rows_at(emit: Emitter, positions: Value, *tables: Value) -> list[Value]:
    return [emit.value("gather", table, positions, wrap=False) for table in tables]


def _embedded(emit: Emitter, site: NodeSite, x: Value, cos: Value, sin: Value) -> Value:
    if (width := site.attribute("rotary_embedding_dim", 0) or x.shape[3]) != 2 * cos.shape[-1]:
        raise Error(f"{cos.type} cannot rotate {width} places of a head", help="it needs an entry for each pair")
    y = rotated(emit, x, cos, sin, site.attribute("interleaved", 0))
    return y if len(site.shape(0)) == 4 else by_tokens(emit, y)


def _standard(emit: Emitter, site: NodeSite) -> Value:
    x, tables = by_heads(emit, site[0], site.attribute("num_heads", None)), (site[1], site[2])
    return _embedded(emit, site, x, *(rows_at(emit, site[3], *tables) if site.has(3) else tables))


def _contrib(emit: Emitter, site: NodeSite) -> Value:
    if site.attribute("scale", 1.0) != 1:
        raise unsupported("a `scale` other than 1")
    x = by_heads(emit, site[0], site.attribute("num_heads", 0) or site.shape(0)[-1] // (2 * site.shape(2)[-1]))
    positions = counted_from(emit, site[1], x.shape[2]) if site[1].type.elements == 1 else site[1]
    return _embedded(emit, site, x, *rows_at(emit, positions, site[2], site[3]))


ROTATIONS: dict[str, Lowering] = {"RotaryEmbedding": _standard, f"{CONTRIB}.RotaryEmbedding": _contrib}
