"""Norms, softmax, rotations and reductions."""

import numpy as np
from scipy import special

from . import configs as tt
from .configs import require
from .device import BLOCK, HEIGHT, api, interleaved, launch, on_device, tiled, tiles

_TYPES = (tt.float32, tt.bfloat16, tt.bfloat8_b)


def _check_shards(x, config, kernel, memory):
    """Gives the bytes of its buffers."""
    require(x.kind != HEIGHT, "a norm is not sharded by height")
    require(memory == x.memory, "a sharded norm keeps its shards")
    require(config, "a sharded norm has its config")
    (down, across), box, grid = x.tiles, x.shards.grid.box(), config.compute_with_storage_grid_size
    on_device([x]).require_grid(grid)
    require(box[0] <= grid.x and box[1] <= grid.y, "the shards lie on the config's grid")
    parts = box[:: 1 if x.shards.orientation == tt.ShardOrientation.COL_MAJOR else -1]
    parts = parts if x.kind == BLOCK else (1, len(x.shards.grid.cores()))
    block = [config.block_h, config.block_w]
    require(block == list(map(tiles, x.shards.shape)), "a norm's block is its shard")
    require(block == [-(-down // parts[0]), -(-across // parts[1])], "a norm's cores share its rows evenly")
    require(config.block_w % config.subblock_w == 0, "a norm's sub-block divides its block")
    require(config.subblock_w <= (4 if kernel.fp32_dest_acc_en else 8), "a sub-block fits the registers")
    return 2 * config.block_h * config.block_w * (4096 if kernel.fp32_dest_acc_en else 2048)


def _norm(name, centres):
    @api(name)
    def function(x, *, epsilon, compute_kernel_config, memory_config, weight=None, bias=None, program_config=None):
        weights = [each for each in (weight, bias) if each]
        tiled(x, *weights), interleaved(*weights)
        require(x.dtype in _TYPES, "a norm takes this type")
        require(
            all(each.shape == (1, x.shape[-1]) and each.dtype in _TYPES[:2] for each in weights), "a scale is a row"
        )
        require(x.shards or not (memory_config.shard_spec or program_config), "an interleaved norm stays so")
        buffers = _check_shards(x, program_config, compute_kernel_config, memory_config) if x.shards else 0

        def compute(x, scale=1, shift=0):
            x = x - centres * x.mean(-1, keepdims=True, dtype=float)
            return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon) * scale + shift

        return launch("LayerNorm", [x, *weights], compute, x.shape, x.dtype, memory_config, buffers)

    return function


layer_norm, rms_norm = _norm("layer_norm", True), _norm("rms_norm", False)


@api("softmax")
def softmax(x, dim, *, compute_kernel_config, memory_config):
    tiled(x), interleaved(x)
    require(x.dtype in _TYPES and not memory_config.shard_spec, "softmax takes this type, and is interleaved")
    return launch("Softmax", [x], lambda x: special.softmax(x, dim), x.shape, x.dtype, memory_config)


@api("experimental.rotary_embedding")
def rotary_embedding(x, cos, sin, token_index=None, *, compute_kernel_config, memory_config):
    tiled(x, cos, sin), interleaved(cos, sin)
    first, _, rows, width = x.shape
    require(width == 32 or width % 64 == 0, "a row's halves are whole tiles")
    require(cos.shape == sin.shape and (*cos.shape[:2], cos.shape[3]) == (1, 1, width), "the tables are matrices")
    picked = np.s_[:rows] if token_index is None else np.s_[token_index : token_index + 1]
    require(cos.shape[2] >= picked.stop and (token_index is None or first == 1), "the tables cover the rows")

    padding = [(0, 0), (0, 0), (0, -rows % 32), (0, 0)]  # which its result counts as rows

    def compute(x, cos, sin):
        turned = np.roll(x, width // 2, -1) * np.where(np.arange(width) < width // 2, -1, 1)
        return np.pad(x * cos[0, 0, picked] + turned * sin[0, 0, picked], padding, constant_values=np.nan)

    return launch(
        "RotaryEmbedding", [x, cos, sin], compute, (*x.shape[:2], 32 * tiles(rows), width), x.dtype, memory_config
    )


def _reduction(name):
    @api(name)
    def function(x, dims, keepdim, *, compute_kernel_config, memory_config):
        tiled(x), interleaved(x)
        require(x.dtype in _TYPES and keepdim, "a reduction takes this type")
        shape = [1 if axis - len(x.shape) in dims else n for axis, n in enumerate(x.shape)]

        def compute(x):
            return getattr(np, name)(x.astype(float), tuple(dims), keepdims=True)

        return launch("Reduce", [x], compute, shape, x.dtype, memory_config)

    return function


REDUCTIONS = {name: _reduction(name) for name in ("sum", "mean", "max", "min")}
