"""Ops that rearrange, move or convert a tensor."""

import math

import numpy as np

from . import configs as tt
from .configs import require
from .device import FLOATS, Tensor, api, interleaved, launch, launch_into, on_device, stored, tiled

__all__ = ["clone", "concat", "copy", "embedding", "permute", "repeat", "reshape", "slice", "to_layout"]
__all__ += ["to_memory_config", "typecast"]


def _rearranged(program, operands, compute, memory):
    interleaved(*operands)
    require(not memory.shard_spec, "this result is interleaved")
    shape = compute(*(np.broadcast_to(False, each.shape) for each in operands)).shape
    return launch(program, operands, compute, shape, operands[0].dtype, memory, layout=operands[0].layout)


@api("to_memory_config")
def to_memory_config(x, *, memory_config):
    """Like the real one, it gives back an operand that needs no move."""
    names = {(0, 0): "Copy", (0, 1): "InterleavedToSharded", (1, 0): "ShardedToInterleaved", (1, 1): "Reshard"}
    name = names[bool(x.shards), bool(memory_config.shard_spec)]
    return x if x.memory == memory_config else launch(name, [x], np.copy, x.shape, x.dtype, memory_config, 0, x.layout)


@api("to_layout")
def to_layout(x, layout, *, memory_config):
    interleaved(x)
    name = "Tilize" if layout == tt.TILE_LAYOUT else "Untilize"
    return x if x.layout == layout else launch(name, [x], np.copy, x.shape, x.dtype, memory_config, 0, layout)


@api("typecast")
def typecast(x, dtype, *, memory_config=None):
    if not x.device:
        return Tensor(stored(x.buffer.cell[0].reshape(x.shape), dtype), dtype, layout=x.layout)
    tiled(x)
    require(x.kind == memory_config.memory_layout, "a cast keeps the memory's layout")
    saturates = x.dtype in FLOATS and dtype == tt.int32
    compute = (lambda x: np.nan_to_num(x.astype(float)).clip(-(2**31), 2**31 - 1)) if saturates else np.copy
    return launch("Typecast", [x], compute, x.shape, dtype, memory_config)


@api("clone")
def clone(x, *, memory_config):
    require(x.kind == memory_config.memory_layout, "a clone keeps the memory's layout")
    return launch("Clone", [x], np.copy, x.shape, x.dtype, memory_config, layout=x.layout)


@api("copy")
def copy(source, target):
    require((source.shape, source.layout, source.kind) == (target.shape, target.layout, target.kind), "equal specs")
    launch_into("Copy", [source], lambda x: [x], [target])


@api("reshape")
def reshape(x, shape, padded=None, *, memory_config=None):
    """One that leaves the pages as they are is a view of the same memory."""
    require(math.prod(padded.lengths if padded else shape) == math.prod(x.shape), "a reshape keeps its elements")
    if padded:
        return x.viewed(shape.lengths, drops_padding=True)
    (rows, columns), (new_rows, new_columns) = ((1, *each)[-2:] for each in (x.shape, shape))
    keeps_rows = x.layout != tt.TILE_LAYOUT or rows == new_rows or rows % 32 == new_rows % 32 == 0
    if columns == new_columns and keeps_rows:
        return x.viewed(shape)
    require(memory_config, "a reshape that the script takes for a view is one")
    return _rearranged("ReshapeView", [x], lambda x: x.reshape(shape), memory_config)


@api("permute")
def permute(x, dims, *, memory_config):
    return _rearranged("Permute", [x], lambda x: x.transpose(dims), memory_config)


@api("repeat")
def repeat(x, counts, *, memory_config):
    require(len(counts) == len(x.shape), "a count for each axis")
    return _rearranged("Repeat", [x], lambda x: np.tile(x, counts), memory_config)


@api("slice")
def slice(x, starts, ends, steps, *, memory_config):
    ranges = list(zip(starts, ends, steps, x.shape, strict=True))
    require(all(0 <= start < end <= n and step > 0 for start, end, step, n in ranges), "a slice runs forwards, within")
    return _rearranged("Slice", [x], lambda x: x[tuple(np.s_[a:b:c] for a, b, c, _ in ranges)], memory_config)


@api("concat")
def concat(parts, dim, *, memory_config):
    require(len({(each.dtype, each.layout, len(each.shape)) for each in parts}) == 1, "joined tensors are alike")
    return _rearranged("Concat", parts, lambda *arrays: np.concatenate(arrays, dim), memory_config)


@api("embedding")
def embedding(indices, weight, *, layout, memory_config):
    interleaved(indices, weight)
    require(indices.dtype == tt.uint32 and len(indices.shape) == 2, "indices are rows of uint32")
    require((weight.dtype, weight.layout) == (tt.bfloat16, tt.ROW_MAJOR_LAYOUT), "a table is rows of bfloat16")
    shape = (*indices.shape, weight.shape[1])
    return launch(
        "Embeddings", [indices, weight], lambda at, rows: rows[at], shape, weight.dtype, memory_config, 0, layout
    )


@api("experimental.nlp_create_qkv_heads")
def nlp_create_qkv_heads(x, *, num_heads, num_kv_heads, transpose_k_heads, memory_config):
    tiled(x), interleaved(x)
    (batch, one, rows, width), counts = x.shape, [num_heads, num_kv_heads, num_kv_heads][: 3 if num_kv_heads else 1]
    require(one == 1 and not transpose_k_heads and width % (32 * sum(counts)) == 0, "heads are whole tiles")
    shapes = [(batch, count, rows, width // sum(counts)) for count in counts]
    results = [Tensor.empty(on_device([x]), shape, x.dtype, x.layout, memory_config) for shape in shapes]

    def compute(x):
        return np.split(x.reshape(batch, rows, sum(counts), -1).swapaxes(1, 2), np.cumsum(counts)[:-1], axis=1)

    launch_into("NlpCreateHeads", [x], compute, results)
    return (*results, None, None)[:3]


@api("experimental.nlp_concat_heads")
def nlp_concat_heads(x, *, memory_config):
    tiled(x)
    batch, _, rows, features = x.shape
    require(features % 32 == 0, "heads are whole tiles")
    return _rearranged("NLPConcatHeads", [x], lambda x: x.swapaxes(1, 2).reshape(batch, 1, rows, -1), memory_config)
