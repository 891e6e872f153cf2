"""Lowers onnxruntime's ops on weights of a few bits, with a scale for each block. The host dequantizes those once."""

from functools import partial

import numpy as np
from onnx import TensorProto

from tilewright.base.arrays import Array, Shape, ceil_div
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.element_types import name_of
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.products import product
from tilewright.frontend.onnx.site import CONTRIB, Lowering, NodeSite, checked_axis, unsupported


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """Each row starts at a byte, whose low bits come first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(packed.reshape(rows, -1, 1) >> shifts & (1 << bits) - 1).reshape(rows, -1)


def _dequantized(shape: Shape, bits: int, block: int, codes: Array, scales: Array, zeros: Array | None = None) -> Array:
    """A matrix, in the scales' type. Only uint8 is packed, and has its zero in the middle by default."""
    (rows, columns), blocks, is_packed = shape, ceil_div(shape[1], block), codes.dtype == np.uint8
    if zeros is None:
        zeros = np.full((rows, blocks), (1 << bits - 1) * is_packed)
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros, rows, bits)[:, :blocks]
    matrix = (_unpacked(codes, rows, bits) if is_packed else codes)[:, :columns].astype(np.float32)
    for apply, table in ((np.subtract, zeros), (np.multiply, scales)):
        apply(matrix, table.reshape(rows, blocks).astype(np.float32).repeat(block, 1)[:, :columns], out=matrix)
    return matrix.astype(scales.dtype, copy=False)


def _matrix(site: NodeSite, positions: tuple[int, int, int], shape: Shape, bits: int, block: int, stored: int) -> Value:
    """`positions` are those of the codes, the scales and the zero points. A row of codes has `stored` elements."""
    if bits not in (2, 4, 8) or block < 1:
        raise unsupported(f"a block of {block} codes of {bits} bits")
    given, (rows, columns) = [at for at in positions if site.has(at)], shape
    blocks = ceil_div(columns, block)
    is_packed = len(given) > 2 and site.code(given[2]) == TensorProto.UINT8
    for at, each in zip(given, (stored, blocks, ceil_div(blocks * bits, 8) if is_packed else blocks), strict=False):
        if np.prod(site.shape(at)) != rows * each:
            message = f"its operand `{site.node.input[at]}` has the shape {list(site.shape(at))}"
            raise Error(message, help=f"it needs {rows} rows of {each}")
    return site.derived(partial(_dequantized, shape, bits, block), given, site.code(positions[1]), shape)


def _matmul_n_bits(emit: Emitter, site: NodeSite) -> Value:
    site.refuse({4: "`g_idx`"})
    site.ignore("accuracy_level")  # the least precision that the model allows
    shape, bits, block = (
        (site.attribute("N"), site.attribute("K")),
        site.attribute("bits", 4),
        site.attribute("block_size"),
    )
    weights = _matrix(site, (1, 2, 3), shape, bits, block, ceil_div(shape[1], max(block, 1)) * block * bits // 8)
    y = product(emit, site[0], emit.transpose(weights, (1, 0)), is_last=not site.has(5))
    return emit.cast(emit("add", y, emit.widened(site[5])), site[0].dtype) if site.has(5) else y


def _gather_block_quantized(emit: Emitter, site: NodeSite) -> Value:
    shape, bits = site.shape(0), site.attribute("bits", 4)
    axes = [checked_axis(site.attribute(*each), len(shape)) for each in (("gather_axis", 0), ("quantize_axis", 1))]
    if len(shape) != 2 or axes != [0, 1]:
        raise unsupported("anything but rows of a matrix, with its blocks along them,")
    if site.code(0) not in (TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4):
        raise unsupported(f"a table of {name_of(site.code(0))}")
    columns = shape[1] * 8 // bits if site.code(0) == TensorProto.UINT8 else shape[1]
    table = _matrix(site, (0, 2, 3), (shape[0], columns), bits, site.attribute("block_size", 128), shape[1])
    return emit.value("gather", table, site[1])


PACKED_WEIGHTS: dict[str, Lowering] = {
    f"{CONTRIB}.MatMulNBits": _matmul_n_bits,
    f"{CONTRIB}.GatherBlockQuantized": _gather_block_quantized,
}
