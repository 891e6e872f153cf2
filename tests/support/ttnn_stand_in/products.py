"""Products, under each of the four configs."""

import math

from . import configs as tt
from .configs import require
from .device import BLOCK, FLOATS, HEIGHT, TILE_BYTES, WIDTH, api, interleaved, launch, on_device, tiled, tiles
from .elementwise import applied

_ACTIVATIONS = ("RELU", "GELU", "GELU_TANH", "TANH", "SILU", "SIGMOID", "HARDTANH", "SOFTPLUS")
ROW_MAJOR, COL_MAJOR = tt.ShardOrientation


def _first_cores(count, width):
    return [(at % width, at // width) for at in range(count)]


def _require_shards(memory, kind, shape, cores, orientation=ROW_MAJOR):
    """The result's shards follow from the config. ttnn would ignore any others."""
    spec = memory.shard_spec
    require(memory.memory_layout == kind, "the result has the config's kind of shards")
    own = list(spec.shape), sorted(spec.grid.cores()), spec.orientation
    require(own == ([32 * n for n in shape], sorted(cores), orientation), "the result has the config's own shards")


def _check_blocks(config, kernel, is_sharded):
    shares, sub = (config.per_core_M, config.per_core_N), (config.out_subblock_h, config.out_subblock_w)
    block = (config.out_block_h, config.out_block_w) if hasattr(config, "out_block_h") else shares
    require(not any(n % own for n, own in zip(shares, block, strict=True)), "a block divides a core's share")
    require(not any(n % own for n, own in zip(block, sub, strict=True)), "a sub-block divides its block")
    require(math.prod(sub) <= (4 if kernel.fp32_dest_acc_en else 8), "a sub-block fits the registers")
    in_order = all(height == 1 or width == shares[1] for height, width in (sub, block))
    require(in_order or not is_sharded, "a sharded result is made row by row")
    return block


def _check_multicast(a, config, counts, memory):
    """`counts` are the cores with work, down and across the result."""
    grid, shares = config.compute_with_storage_grid_size, (config.per_core_M, config.per_core_N)
    if isinstance(config, tt.MatmulMultiCoreReuseMultiCastProgramConfig):
        across, down = counts if config.transpose_mcast else counts[::-1]
        require(across <= grid.x and down <= grid.y, "the shares fit the grid")
        kind, cores = BLOCK, _first_cores(across * down, across)
    else:
        require(counts[not config.mcast_in0] == 1, "a 1D config cuts one axis")
        require(math.prod(counts) <= grid.x * grid.y, "the shares fit the grid")
        kind, cores = WIDTH if config.mcast_in0 else HEIGHT, _first_cores(math.prod(counts), grid.x)
    orientation = COL_MAJOR if getattr(config, "transpose_mcast", False) else ROW_MAJOR
    if memory.shard_spec:
        _require_shards(memory, kind, shares, cores, orientation)
    if a.shards:
        require(config.fuse_batch and (a.kind, a.shards.orientation) == (kind, orientation), "A has the config's kind")
        require(tiles(a.shards.shape[0]) == shares[0], "A's shard is as high as a share")
        require(tiles(a.shards.shape[1]) % config.in0_block_w == 0, "a step divides A's shard")
        own = a.shards.grid.cores()
        require(own == (_first_cores(len(own), grid.x) if kind == WIDTH else cores), "A lies on the config's cores")
        require(max(y for _, y in own) < grid.y, "A lies on the config's cores")


def _check_by_banks(a, weights, config, sizes, memory):
    rows, columns, depth = sizes
    require(rows == config.per_core_M == 1, "a DRAM-sharded product has one row of tiles")
    require(a.kind == WIDTH and a.memory.buffer_type == tt.BufferType.L1, "A is sharded by width")
    for own in weights:
        require(
            own.kind == WIDTH and own.memory.buffer_type == tt.BufferType.DRAM, "the weights are sharded over banks"
        )
    width = tiles(a.shards.shape[1])
    require(width % config.in0_block_w == 0, "a step divides A's shard")
    require(depth % width == 0, "A's shards are even")
    require(memory.shard_spec, "a DRAM-sharded product writes shards")
    cores = _first_cores(-(-columns // config.per_core_N), a.device.card.grid[0])
    _require_shards(memory, WIDTH, (1, config.per_core_N), cores)
    return 1, tiles(weights[0].shards.shape[1])


@api("matmul")
def matmul(a, b, **keywords):
    return linear.__wrapped__(a, b, bias=None, **keywords)


@api("linear")
def linear(
    a, b, *, bias, program_config, compute_kernel_config, dtype, memory_config, transpose_a=False, transpose_b=False
):
    config, kernel, weights = program_config, compute_kernel_config, [b, *[bias] * bool(bias)]
    device = on_device([a, *weights])
    tiled(a, *weights)
    require(all(each in FLOATS for each in (a.dtype, b.dtype, dtype)), "a product is of floats")
    (*batch, m, k), (*other, k2, n) = (
        (*own.shape[:-2], *own.shape[-2:][:: -1 if turns else 1]) for own, turns in ((a, transpose_a), (b, transpose_b))
    )
    is_batched, is_plain = math.prod(other) > 1, type(config) is tt.MatmulMultiCoreReuseProgramConfig
    require(k == k2 and (batch == other or not (is_batched or is_plain)), "the operands' shapes agree")
    require(not bias or (bias.shape == (1, n) and not is_batched), "a bias is one row, for one matrix")
    fuses = getattr(config, "fuse_batch", False)
    require(not (fuses and is_batched), "a batch counts as rows only if B has none")
    rows, columns, depth = sizes = tiles(m) * (math.prod(batch) if fuses else 1), tiles(n), tiles(k)
    require(depth % config.in0_block_w == 0, "a step divides K")
    activation = getattr(config, "fused_activation", None)
    require(not activation or activation.op_type.name in _ACTIVATIONS, "a product takes this activation")
    keeps_block = bool(memory_config.shard_spec)
    if isinstance(config, tt.MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig):
        block, keeps_block = _check_by_banks(a, weights, config, sizes, memory_config), False
    else:
        interleaved(*weights)
        device.require_grid(config.compute_with_storage_grid_size)
        block = _check_blocks(config, kernel, keeps_block)
        if is_plain:
            interleaved(a)
            require(config.per_core_N == columns and rows % config.per_core_M == 0, "a share is whole rows of a matrix")
        else:
            _check_multicast(
                a, config, (-(-rows // config.per_core_M), -(-columns // config.per_core_N)), memory_config
            )
    sums = tt.float32 if kernel.fp32_dest_acc_en else tt.bfloat16 if kernel.packer_l1_acc else dtype
    buffers = (1 + (depth > config.in0_block_w)) * config.in0_block_w * (
        block[0] * TILE_BYTES[a.dtype] + block[1] * TILE_BYTES[b.dtype]
    ) + math.prod(block) * (TILE_BYTES[dtype] * (not keeps_block) + TILE_BYTES[sums] * (sums != dtype))
    buffers += block[1] * TILE_BYTES[bias.dtype] if bias else 0

    def compute(a, b, bias=0):
        a, b = (x.swapaxes(-1, -2) if turns else x for x, turns in ((a, transpose_a), (b, transpose_b)))
        return applied([activation] * bool(activation), a @ b + bias)

    return launch("Matmul", [a, *weights], compute, (*batch, m, n), dtype, memory_config, buffers)
