"""Lowers linear quantization. No machine has its types, so a tensor of one is an f32 that holds only its values."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from tilewright.base.arrays import ceil_div
from tilewright.base.dtypes import F32
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.casts import emulated_float
from tilewright.frontend.onnx.element_types import DTYPES, SMALL_FLOATS, SMALL_INTEGERS, dtype_of, unsupported_type
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, NodeSite, checked_axis

_WITHOUT_FRACTION = 1.5 * 2**23  # an f32 near this holds no fraction, so adding it rounds, with ties to even


def as_f32(emit: Emitter, site: NodeSite, position: int) -> Value:
    if site.code(position) not in DTYPES and site.is_constant(position):
        return emit.array(site.fixed(position).astype(np.float32))
    return emit.cast(site[position], F32)


def to_whole(emit: Emitter, x: Value) -> Value:
    return emit("sub", emit("add", x, _WITHOUT_FRACTION), _WITHOUT_FRACTION)


def _spread(emit: Emitter, site: NodeSite, table: Value, x: Value) -> Value:
    """A scale or a zero point, such that it broadcasts to `x`."""
    axis, block = site.attribute("axis", 1), site.attribute("block_size", 0)
    if table.type.elements == 1:
        return emit.reshape(table, ())
    axis = checked_axis(axis, len(x.shape))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = ceil_div(length, block or 1)
    if table.shape != (wanted := (*before, count, *after) if block else (length,)):
        message = f"a scale or zero point of shape {list(table.shape)} does not suit {list(x.shape)}"
        raise Error(message, help=f"it must be a scalar, or of shape {list(wanted)}")
    if not block:
        return emit.reshape(table, (length, *[1] * len(after)))
    copies = emit.broadcast(emit.reshape(table, (*before, count, 1, *after)), (*before, count, block, *after))
    return emit.slice(emit.reshape(copies, (*before, count * block, *after)), {axis: range(length)})


def _zero_point(emit: Emitter, site: NodeSite, x: Value) -> Value | None:
    if not site.has(2) or emit.numbers.get(zero := as_f32(emit, site, 2)) == 0:
        return None
    return _spread(emit, site, zero, x)


def _dequantize(emit: Emitter, site: NodeSite) -> Value:
    x, dtype = as_f32(emit, site, 0), dtype_of(site.attribute("output_dtype", 0) or site.code(1))
    x = emit("sub", x, zero) if (zero := _zero_point(emit, site, x)) else x
    return emit.cast(emit("mul", x, _spread(emit, site, as_f32(emit, site, 1), x)), dtype)


def _quantize(emit: Emitter, site: NodeSite) -> Value:
    code = site.attribute("output_dtype", 0) or (site.code(2) if site.has(2) else TensorProto.UINT8)
    precision, saturate = dtype_of(site.attribute("precision", 0) or site.code(1)), site.attribute("saturate", 1)
    precision = precision if precision.is_float else F32
    x, scale = (emit.cast(site[position], precision) for position in (0, 1))
    x, zero = emit.cast(emit("div", x, _spread(emit, site, scale, x)), F32), _zero_point(emit, site, x)
    if code in SMALL_FLOATS:
        return emulated_float(emit, emit("add", x, zero) if zero else x, code, bool(saturate), site.opset)
    if code not in SMALL_INTEGERS:
        raise unsupported_type(code)
    limits = ml_dtypes.iinfo(helper.tensor_dtype_to_np_dtype(code))  # type: ignore[no-untyped-call]
    whole = to_whole(emit, x)
    return emit("clip", emit("add", whole, zero) if zero else whole, limits.min, limits.max)


QUANTIZATION: dict[str, Lowering] = {"QuantizeLinear": _quantize, "DequantizeLinear": _dequantize}
