"""The programs that only move tensors: copies, joins, and the splitting and joining of heads."""

import math
from collections.abc import Sequence

from tilewright.base.arrays import Shape
from tilewright.mid.emit.draft import Placed
from tilewright.mid.runtimes.ttnn.export import conversions, views
from tilewright.mid.runtimes.ttnn.export.calls import Held
from tilewright.mid.runtimes.ttnn.export.conversions import at_least_matrix
from tilewright.mid.runtimes.ttnn.export.tensors import Stored, Tensors
from tilewright.mid.runtimes.ttnn.export.text import Code
from tilewright.mid.runtimes.ttnn.records import Copies, Copy
from tilewright.mid.runtimes.ttnn.rules.ops import has_ops_for_heads
from tilewright.mid.runtimes.ttnn.rules.tensors import Spec
from tilewright.ops.views import Reshape, ShapeOps, Slice, Transpose

_HEADS_FIRST = Transpose((0, 2, 1, 3))


def write(tensors: Tensors, record: Copies) -> None:
    parts = record.parts
    if record.axis is not None:
        tensors.define(parts[0].target, _joined(tensors, parts, record.axis))
        return
    made = _split_heads(tensors, parts) or [
        (_split_heads(tensors, [part]) or _joined_heads(tensors, part) or [_copied(tensors, part)])[0] for part in parts
    ]
    for part, held in zip(parts, made, strict=True):
        tensors.define(part.target, held)


def _copied(tensors: Tensors, part: Copy) -> Held:
    spec = tensors.spec_of(part.target)
    if tensors.is_hosts(part.source):  # the plan keeps it where it was loaded, and moves it in each run
        held = tensors.read(part.source, (Reshape(spec.shape),))
        return conversions.converted(tensors.calls, held, spec.dtype, spec.memory)
    return tensors.read(part.source, (Reshape(spec.shape),), spec.dtype, spec.memory)


def _joined(tensors: Tensors, parts: Sequence[Copy], axis: int) -> Held:
    calls, target = tensors.calls, parts[0].target
    spec = tensors.spec_of(target)
    held = [conversions.interleaved(calls, tensors.read(part.source, dtype=spec.dtype)) for part in parts]
    if not held[1:]:
        return held[0]
    return calls.call(target.name, spec, "concat", held, axis - len(target.partition.shape), planned=True)


def _whole(tensors: Tensors, source: Placed, shape: Shape) -> Held:
    return conversions.interleaved(tensors.calls, tensors.read(Placed(source.tensor), (Reshape(shape),)))


def _suits_heads(tensors: Tensors, part: Copy, features: int) -> bool:
    spec, source = tensors.spec_of(part.target), part.source
    is_kept = has_ops_for_heads(spec.dtype, features) and source.tensor.dtype == part.target.dtype
    is_laid_out = tensors.can_lay_out(source) or isinstance(tensors.sources[source.tensor.name].origin, Stored)
    return is_kept and not (spec.memory.shards or source.prologue or is_laid_out)


def _heads(width: int, start: int, shape: Shape) -> ShapeOps:
    """Of some columns of a matrix, as `[batch, heads, rows, features]`."""
    batch, heads, rows, features = shape
    columns = Slice((0, 0, start), (1, 1, 1), (batch, rows, heads * features))
    return Reshape((batch, rows, width)), columns, Reshape((batch, rows, heads, features)), _HEADS_FIRST


def _split_heads(tensors: Tensors, parts: Sequence[Copy]) -> list[Held] | None:
    """If they are the heads of all a tensor's columns: of the queries alone, or of the queries, keys and values."""
    source = parts[0].source
    whole, shapes = source.tensor.partition.shape, [_as_heads(part) for part in parts]
    if len(parts) not in (1, 3) or any(part.source.tensor != source.tensor for part in parts):
        return None
    walks = [views.walk_of(whole, part.source.ops) for part in parts]
    order = sorted(range(len(parts)), key=lambda at: (walks[at] or (0,))[0])
    (batch, heads, rows, features), shared = shapes[order[0]], shapes[order[-1]][1] * (len(parts) > 1)
    width = (heads + 2 * shared) * features
    if batch * rows * width != math.prod(whole) or 1 in (rows, width // features):
        return None
    for at, first, count in zip(order, (0, heads, heads + shared), (heads, shared, shared), strict=False):
        expected = views.walk_of(whole, _heads(width, first * features, (batch, count, rows, features)))
        if walks[at] != expected or not _suits_heads(tensors, parts[at], features):
            return None
    calls, memory = tensors.calls, tensors.memory_of(parts[0].target)
    held = _whole(tensors, source, (batch, 1, rows, width))
    names = ("queries", "keys", "values") if parts[1:] else (f"{source.tensor.name} heads",)
    specs = (Spec(shapes[at], held.spec.dtype, memory) for at in order)
    made = dict(zip(order, map(calls.variable, names, specs), strict=True))
    results = (*made.values(), *[Held(Code("_"), held.spec, "")] * (3 - len(made)))
    keywords = {"num_heads": heads, "num_kv_heads": shared, "transpose_k_heads": False}
    function = "experimental.nlp_create_qkv_heads"
    calls.add(results, function, [held], {**keywords, "memory_config": calls.memory(memory)}, planned=True)
    return [made[at] for at in range(len(parts))]


def _as_heads(part: Copy) -> Shape:
    *batch, heads, rows, features = (1, *at_least_matrix(part.target.partition.shape))
    return math.prod(batch), heads, rows, features


def _joined_heads(tensors: Tensors, part: Copy) -> list[Held] | None:
    whole = part.source.tensor.partition.shape
    walk, width = views.walk_of(whole, part.source.ops), at_least_matrix(part.target.partition.shape)[-1]
    if not walk or len(walk.runs) not in (3, 4):
        return None
    batch, rows, heads, features = (1, *(run.length for run in walk.runs))[-4:]
    shape = (batch, heads, rows, features)
    if not _suits_heads(tensors, part, features) or heads * features != width or math.prod(shape) != math.prod(whole):
        return None
    if walk != views.walk_of(whole, (Reshape(shape), _HEADS_FIRST)):
        return None
    spec = tensors.spec_of(part.target, (batch, 1, rows, width))
    held = _whole(tensors, part.source, shape)
    return [tensors.calls.call(f"{held.name} joined", spec, "experimental.nlp_concat_heads", held, planned=True)]
