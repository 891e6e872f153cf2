"""Norms, softmax, rotations and reductions."""

import math

from tilewright.base.arrays import ceil_div
from tilewright.mid.runtimes.ttnn.export import conversions, elementwise, literals
from tilewright.mid.runtimes.ttnn.export.calls import Calls, Held
from tilewright.mid.runtimes.ttnn.export.tensors import Tensors
from tilewright.mid.runtimes.ttnn.export.text import Apply, spell
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules import rows as rules
from tilewright.mid.runtimes.ttnn.rules.tensors import DRAM, Spec, extent_of, stored_as
from tilewright.ops.views import Broadcast, Reshape, Slice


def write_norm(tensors: Tensors, op: Op) -> None:
    calls, node, spec = tensors.calls, op.stages[0].node, tensors.result_spec(op)
    x = tensors.read(op.operands[0][0], (Reshape(spec.shape),), spec.dtype)
    calls.require(rules.rows_fault(node, x.spec, spec))
    row = (Reshape((1, spec.shape[-1])),)
    weights = [tensors.read(placed, row, spec.dtype) for placed in op.operands[0][1:]]
    keywords = dict(zip(("weight", "bias"), (conversions.interleaved(calls, each) for each in weights), strict=False))
    config, buffers = None, {}
    if (shards := x.spec.memory.shards) and isinstance(op.config, rules.Config):
        fields = {"compute_with_storage_grid_size": literals.core(*extent_of(calls.machine, shards.tiles))}
        sizes = {"subblock_w": op.config.subblock, "block_h": shards.height, "block_w": shards.width, "inplace": False}
        config, buffers = (
            Apply("ttnn.LayerNormShardedMultiCoreProgramConfig", (), fields | sizes),
            rules.buffers(shards),
        )
    result = calls.call(
        node.result.name,
        spec,
        {"layernorm": "layer_norm", "rmsnorm": "rms_norm"}[node.op],
        x,
        epsilon=float(node.attrs["eps"]),
        **keywords,
        program_config=config,
        compute_kernel_config=calls.constants.kernel(),
        planned=True,
        buffers=buffers,
    )
    tensors.define_result(op, result)


def write_softmax(tensors: Tensors, op: Op) -> None:
    calls, node, spec = tensors.calls, op.stages[0].node, tensors.result_spec(op)
    x = conversions.interleaved(calls, tensors.read(op.operands[0][0], (Reshape(spec.shape),), spec.dtype))
    calls.require(rules.rows_fault(node, x.spec, spec))
    rank, kernel = len(node.result.shape), calls.constants.kernel()
    axis = node.attrs["axis"] % rank - rank
    result = calls.call(node.result.name, spec, "softmax", x, axis, compute_kernel_config=kernel, planned=True)
    tensors.define_result(op, result)


def write_reduction(tensors: Tensors, op: Op) -> None:
    calls, node = tensors.calls, op.stages[0].node
    shape, axes = node.operands[0].shape, node.attrs["axes"]
    result = x = tensors.read(op.operands[0][0], dtype=stored_as(node.result.dtype))
    if dims := [axis - len(shape) for axis in axes if shape[axis] > 1]:
        spec = tensors.result_spec(op, tuple(1 if axis in axes else n for axis, n in enumerate(shape)))
        x, kernel = conversions.interleaved(calls, x), calls.constants.kernel()
        result = calls.call(node.result.name, spec, node.op, x, dims, True, compute_kernel_config=kernel, planned=True)
    tensors.define_result(op, result)


def write_rotation(tensors: Tensors, op: Op) -> None:
    """ttnn's tables have a row for each row of a matrix, or else one row is picked for all."""
    calls, node, frame = tensors.calls, op.stages[0].node, op.frame
    dtype, (rows, features) = stored_as(node.result.dtype), frame[-2:]
    x, *tables = (each for each in elementwise.operands_of(tensors, op, 0, dtype) if isinstance(each, Held))
    x, *tables = (conversions.interleaved(calls, each) for each in (x, *tables))
    if frame[-1] != node.result.shape[-1]:
        raise calls.refuse("ttnn rotates along the axis that is stored last")
    if not rules.can_rotate(features):
        tensors.define_result(op, _spelled_out(calls, x, *tables))
        return
    shapes = {each.spec.shape for each in tables}
    is_one_row = all(math.prod(each[:-1]) == 1 for each in shapes)
    is_shared = is_one_row or all(math.prod(each[:-1]) == each[-2] == rows for each in shapes)
    shape = (1, math.prod(frame[:-2]), rows, features) if is_shared else (1, 1, math.prod(frame[:-1]), features)
    ops = (Reshape((1, 1, 1 if is_one_row else rows, features)),) if is_shared else (Broadcast(frame), Reshape(shape))
    operands = [conversions.rearranged(calls, x, (Reshape(shape),))]
    operands += [conversions.rearranged(calls, each, ops) for each in tables]
    spec = tensors.result_spec(op, shape)
    result = calls.call(
        node.result.name,
        spec._replace(memory=DRAM) if spec.memory.shards else spec,
        "experimental.rotary_embedding",
        *operands,
        *[0] * is_one_row,
        compute_kernel_config=calls.constants.kernel(),
        planned=True,
    )
    if shape[2] % PAGE:  # its result counts the padding as rows
        heights = shape[2], ceil_div(shape[2], PAGE) * PAGE
        own, padded = (Apply("ttnn.Shape", ([*shape[:2], n, features],)) for n in heights)
        result = result._replace(code=spell(Apply("ttnn.reshape", (result.code, own, padded))))
    tensors.define_result(op, result)


def _spelled_out(calls: Calls, x: Held, cosines: Held, sines: Held) -> Held:
    *rest, features = x.spec.shape
    half, dtype = (*rest, features // 2), x.spec.dtype
    first, second = (
        conversions.rearranged(calls, x, (Slice((*(0 for _ in rest), start), (1,) * len(half), half),))
        for start in (0, features // 2)
    )
    parts = [elementwise.arithmetic(calls, "multiply", second, -1.0, dtype), first]
    turned = calls.call(f"{x.name} turned", Spec(x.spec.shape, dtype), "concat", parts, -1)
    terms = (elementwise.arithmetic(calls, "multiply", *each, dtype) for each in ((x, cosines), (turned, sines)))
    return elementwise.arithmetic(calls, "add", next(terms), next(terms), dtype)
