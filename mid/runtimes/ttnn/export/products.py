"""Products, with their bias and their activation."""

from tilewright.base.arrays import Shape, ceil_div
from tilewright.machine.description import Machine
from tilewright.mid.emit.draft import Placed
from tilewright.mid.runtimes.ttnn.export import conversions, literals, views
from tilewright.mid.runtimes.ttnn.export.calls import Held
from tilewright.mid.runtimes.ttnn.export.tensors import Tensors
from tilewright.mid.runtimes.ttnn.export.text import Apply
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules import products as rules
from tilewright.mid.runtimes.ttnn.rules.fusions import adds_bias
from tilewright.mid.runtimes.ttnn.rules.ops import PICKED_MATRICES
from tilewright.mid.runtimes.ttnn.rules.products import BATCHED, BY_BANKS, TWO_D, Config
from tilewright.mid.runtimes.ttnn.rules.tensors import BLOCK_FLOATS, Memory, Shards, Spec, extent_of
from tilewright.ops.views import Broadcast, Reshape, swapped

WRONG_SUMS = "ttnn warns that Wormhole now and then errs with f32 sums at 4 phases; the pin `phases=3` is safer"


def write(tensors: Tensors, op: Op) -> None:
    calls, config, head = tensors.calls, op.config, op.stages[0].node
    if not isinstance(config, Config):
        raise calls.refuse(PICKED_MATRICES, "pin the `method` of that `gather` to `copy`")
    machine, product, (own, other, whole) = calls.machine, config.product, config.shapes
    by_banks = config.method == BY_BANKS
    is_batched = config.method == BATCHED or max(other[:-2], default=1) > 1
    left, turns_left = _operand(tensors, op.operands[0][0], own, whole[:-2], None)
    banks = _in_banks(machine, other) if by_banks else None
    right, turns_right = _operand(tensors, op.operands[0][1], other, whole[:-2] if is_batched else other[:-2], banks)
    bias, activation = None, None
    for stage, operands in zip(op.stages[1:], op.operands[1:], strict=True):
        if adds_bias(head, stage):
            shape = (1, whole[-1])
            memory = _in_banks(machine, shape) if by_banks else None
            bias = tensors.read(operands[stage.is_made.index(False)], (Reshape(shape),), memory=memory)
            bias = bias if by_banks else conversions.interleaved(calls, bias)
        elif stage.function:
            activation = literals.function(stage.function)
    right = right if by_banks else conversions.interleaved(calls, right)
    spec = tensors.result_spec(op)
    calls.require(rules.product_fault(machine, config, left.spec, right.spec, bias and bias.spec, spec))
    buffers = product.buffers(*config.block)
    if spec.memory.shards and not by_banks:
        del buffers[rules.RESULT_BLOCK]  # that is the shard
    phases, in_f32 = product.phases.count if product.phases else 4, product.partials.size > 2
    if phases == 4 and in_f32 and machine.name.startswith("wormhole"):
        calls.notices[WRONG_SUMS] = None
    result = calls.call(
        op.stages[-1].node.result.name,
        spec,
        "linear" if bias else "matmul",
        left,
        right,
        bias=bias,
        transpose_a=turns_left or None,
        transpose_b=turns_right or None,
        program_config=_program_config(machine, config, left.spec, spec, activation),
        compute_kernel_config=calls.constants.kernel(phases, in_f32, not product.reloads),
        dtype=literals.dtype(spec.dtype),
        planned=True,
        buffers=buffers,
    )
    tensors.define_result(op, result)


def _operand(
    tensors: Tensors, placed: Placed | None, shape: Shape, batch: Shape, memory: Memory | None
) -> tuple[Held, bool]:
    """And whether it lies transposed, as block floats must whose blocks run the other way."""
    ops = (Reshape(shape), Broadcast((*batch, *shape[-2:])))
    if placed and placed.tensor.dtype.kind in BLOCK_FLOATS and tensors.can_lay_out(placed) and not memory:
        stored, block, turned = placed.tensor.partition.shape, placed.tensor.dtype.format.block, swapped(len(shape))
        as_is, as_turned = (views.keeps_blocks(stored, (*placed.ops, *ops, *last), block) for last in ((), (turned,)))
        if as_turned and not as_is and placed.tensor.banking:
            return tensors.read(placed, (*ops, turned)), True
    return tensors.read(placed, ops, memory=memory), False


def _in_banks(machine: Machine, shape: Shape) -> Memory:
    """Each bank has a run of a matrix's columns."""
    assert machine.dram
    banks, (rows, columns) = machine.dram.banks, (ceil_div(n, PAGE) for n in shape)
    return Memory(False, Shards(1, banks, rows, ceil_div(columns, banks), tuple(range(banks))))


def _program_config(machine: Machine, config: Config, left: Spec, result: Spec, activation: Apply | None) -> Apply:
    """A 2D grid with one row or one column is ttnn's 1D config, which takes the shards that such a line has."""
    (height, width, depth), (rows, columns) = config.block, config.shares
    if config.method == BY_BANKS:
        assert result.memory.shards
        fields = {"in0_block_w": depth, "per_core_M": rows, "per_core_N": result.memory.shards.width}
        name = "ttnn.MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig"
        return Apply(name, (), {**fields, "fused_activation": activation})
    tiles = (*config.tiles.ravel().tolist(), *(left.memory.shards.tiles if left.memory.shards else ()))
    own: dict[str, object] = {
        "compute_with_storage_grid_size": literals.core(*extent_of(machine, tiles)),
        "in0_block_w": depth,
        "out_subblock_h": config.subblock[0],
        "out_subblock_w": config.subblock[1],
        "per_core_M": rows,
        "per_core_N": columns,
    }
    if config.method == BATCHED:
        return Apply("ttnn.MatmulMultiCoreReuseProgramConfig", (), own)
    own |= {"out_block_h": height, "out_block_w": width, "fuse_batch": config.product.batch == 1}
    own["fused_activation"] = activation
    if config.method == TWO_D and 1 not in config.tiles.shape:
        own["transpose_mcast"] = bool(config.tiles[0, 1] - config.tiles[0, 0] > 1)
        return Apply("ttnn.MatmulMultiCoreReuseMultiCastProgramConfig", (), own)
    own["mcast_in0"] = len(config.tiles) == 1
    return Apply("ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig", (), own)
