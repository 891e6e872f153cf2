"""Attention, and the writes into its caches."""

import numpy as np
from scipy import special

from . import configs as tt
from .configs import require
from .device import HEIGHT, TILE_BYTES, api, interleaved, launch, launch_into, on_device, tiled, tiles

_TYPES = (tt.bfloat16, tt.bfloat8_b, tt.bfloat4_b)


def _attended(q, k, v, scale, added):
    batch, heads, queries, features = q.shape
    scores = q.reshape(batch, k.shape[1], -1, features) @ k.swapaxes(2, 3)
    weights = special.softmax(scores.reshape(batch, heads, queries, -1) * np.float32(scale) + added, -1)
    return (weights.reshape(scores.shape) @ v).reshape(q.shape)


def _check(q, k, v, batch, heads, config, kernel, has_mask):
    """Gives the bytes of its buffers."""
    tiled(q, k, v), interleaved(k, v)
    on_device([q, k, v]).require_grid(config.compute_with_storage_grid_size)
    require(all(each.dtype in _TYPES for each in (q, k, v)), "attention takes this type")
    require(k.shape == v.shape and (k.shape[0], k.shape[3]) == (batch, q.shape[3]), "attention's shapes agree")
    require(heads % k.shape[1] == 0, "attention's shapes agree")
    require(q.shape[3] % 32 == 0, "heads are whole tiles")
    require(config.q_chunk_size % 32 == config.k_chunk_size % 32 == 0, "chunks are whole tiles")
    queries, keys, features = map(tiles, (config.q_chunk_size, config.k_chunk_size, q.shape[3]))
    scores = queries * keys * (4096 if kernel.fp32_dest_acc_en else 2048) + 4096 * queries * keys * has_mask
    return scores + 4 * keys * features * TILE_BYTES[k.dtype] + queries * features * (TILE_BYTES[k.dtype] + 3 * 2048)


@api("transformer.scaled_dot_product_attention")
def scaled_dot_product_attention(
    q, k, v, *, is_causal, scale, program_config, compute_kernel_config, memory_config, attn_mask=None
):
    interleaved(q)
    (batch, heads, queries, _), keys, masks = q.shape, k.shape[2], [attn_mask] * bool(attn_mask)
    buffers = _check(q, k, v, batch, heads, program_config, compute_kernel_config, bool(masks))
    require(not is_causal or (queries == keys and not masks), "causal attention is square, and has no mask")
    for mask in masks:
        require(mask.in_dram and mask.dtype in _TYPES, "a mask is narrow, and lies in DRAM")
        fits = mask.shape[0] in (1, batch) and mask.shape[1] in (1, heads) and mask.shape[2:] == (queries, keys)
        require(fits, "a mask has every query and key")
    causal = np.triu(np.full((queries, keys), -np.inf, np.float32), 1) if is_causal else 0

    def compute(q, k, v, added=causal):
        return _attended(q, k, v, scale, added)

    return launch("SDPA", [q, k, v, *masks], compute, q.shape, q.dtype, memory_config, buffers)


def _check_positions(listed, tensor, users):
    require((listed is None) != (tensor is None), "positions come as a list or as a tensor")
    own = tensor and (tensor.dtype, tensor.layout, tensor.shape, tensor.in_dram)
    is_right = own == (tt.int32, tt.ROW_MAJOR_LAYOUT, (users,), True) if tensor else len(listed) == users
    require(is_right, "there is a position for each user, in a row of int32 in DRAM")
    return [tensor] * bool(tensor)


@api("transformer.scaled_dot_product_attention_decode")
def scaled_dot_product_attention_decode(
    q,
    k,
    v,
    *,
    is_causal,
    scale,
    program_config,
    compute_kernel_config,
    memory_config,
    cur_pos=None,
    cur_pos_tensor=None,
):
    (one, users, heads, _), keys, chunk = q.shape, k.shape[2], program_config.k_chunk_size
    buffers = _check(q, k, v, users, heads, program_config, compute_kernel_config, False)
    require(one == 1 and is_causal, "decoding has one query")
    require(k.in_dram and v.in_dram and (q.in_dram or q.kind == HEIGHT), "decoding reads from DRAM")
    require(q.in_dram or len(q.shards.grid.cores()) == users, "a sharded query has a core for each user")
    require(q.dtype == tt.bfloat16 or k.shape[1] == 1, "grouped heads have queries in bfloat16")
    require(
        chunk & (chunk - 1) == 0 and 32 * tiles(keys) % chunk == 0, "a chunk of keys is a power of two that divides"
    )
    require(users <= np.prod(q.device.card.grid), "each user has a core")

    def compute(q, k, v, positions=cur_pos):
        require(0 <= min(positions) <= max(positions) < keys, "a position lies in the cache")
        hidden = np.arange(keys) > np.reshape(positions, (-1, 1, 1, 1))
        return _attended(q[0, :, :, None], k, v, scale, np.where(hidden, -np.inf, 0)).reshape(q.shape)

    operands = [q, k, v, *_check_positions(cur_pos, cur_pos_tensor, users)]
    return launch("SdpaDecode", operands, compute, q.shape, q.dtype, memory_config, buffers)


@api("experimental.paged_update_cache")
def paged_update_cache(cache, new, *, update_idxs=None, update_idxs_tensor=None):
    tiled(cache, new), interleaved(cache)
    users, heads, slots, features = cache.shape
    require(new.shape == (1, users, heads, features), "a cache takes one entry for each user and head")
    require(new.kind == HEIGHT and len(new.shards.grid.cores()) == users, "each user's entry is a shard by height")
    require(new.dtype in (tt.bfloat16, tt.float32), "a cache's entry is plain floats")

    def compute(cache, new, positions=update_idxs):
        require(0 <= min(positions) <= max(positions) < slots, "a position lies in the cache")
        cache = cache.copy()
        cache[np.arange(users), :, positions] = new[0]
        return [cache]

    operands = [cache, new, *_check_positions(update_idxs, update_idxs_tensor, users)]
    launch_into("PagedUpdateCache", operands, compute, [cache])


@api("fill_cache")
def fill_cache(cache, new, batch_idx, *, update_idx):
    tiled(cache, new), interleaved(cache, new)
    (_, heads, slots, features), count = cache.shape, new.shape[2]
    require(
        new.shape == (1, heads, count, features) and new.dtype == cache.dtype != tt.bfloat4_b,
        "a cache is filled with its like",
    )
    require(update_idx % 32 == 0 and update_idx + count <= slots, "a cache is filled from the start of a tile")

    def compute(cache, new):
        cache = cache.copy()
        cache[batch_idx, :, update_idx : update_idx + 32 * tiles(count)] = np.nan  # it writes whole tiles
        cache[batch_idx, :, update_idx : update_idx + count] = new[0]
        return [cache]

    launch_into("UpdateKVCache", [cache, new], compute, [cache])
