"""Lowers dynamic int8: activations that are quantized in each run, and products of 8-bit integers.

The machines' fast products are of floats, which add whole numbers exactly as long as the sums stay small.
"""

from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from tilewright.base.arrays import Array, ceil_div
from tilewright.base.dtypes import F32, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.products import product
from tilewright.frontend.onnx.quantization import as_f32, to_whole
from tilewright.frontend.onnx.site import CONTRIB, Lowering, NodeSite

_LARGEST = 255  # of a code less its zero point
_EXACT = 1 << 24  # the whole numbers up to this are all f32s


def _quantized(emit: Emitter, x: Value) -> list[Value]:
    """The codes, the scale and the zero point. A tensor of zeros has the scale 1, as in onnxruntime."""
    axes = range(len(x.shape))
    low, high = (emit(f"{end}imum", emit.reduce(end, x, axes, keepdims=False), 0) for end in ("min", "max"))
    scale = emit("where", emit("eq", low, high), 1, emit("div", emit("sub", high, low), _LARGEST))
    zero = to_whole(emit, emit("clip", emit("div", emit("neg", low), scale), 0, _LARGEST))
    return [emit("clip", emit("add", to_whole(emit, emit("div", x, scale)), zero), 0, _LARGEST), scale, zero]


def _less(codes: Array, zero: Array | int = 0) -> Array:
    return np.asarray(codes.astype(np.float32) - zero, np.float32)


def _left(emit: Emitter, site: NodeSite, zero: int) -> Value:
    codes = as_f32(emit, site, 0)
    return emit("sub", codes, _by_row(emit, as_f32(emit, site, zero))) if site.has(zero) else codes


def _by_row(emit: Emitter, table: Value) -> Value:
    return emit.reshape(table, (*table.shape, 1)) if len(table.shape) == 1 and table.shape[0] > 1 else table


def _sums(emit: Emitter, site: NodeSite, a: Value, zero: int) -> Value:
    """Of `a` times operand 1 less its zero point: exact f32s, or i32s where that takes several products."""
    given, depth = [at for at in (1, zero) if site.has(at)], a.shape[-1]
    axis, run = max(len(site.shape(1)) - 2, 0), _EXACT // _LARGEST**2
    if all(site.known(at) is not None for at in given):
        b, sizes = site.derived(_less, given, TensorProto.FLOAT, site.shape(1)), np.abs(_less(*map(site.fixed, given)))
        runs = (ceil_div(depth, count) for count in range(1, depth + 1))
        fits = (n for n in runs if np.add.reduceat(sizes, range(0, depth, n), axis).max(initial=0) * _LARGEST <= _EXACT)
        run = next(fits, run)
    else:
        b = reduce(partial(emit, "sub"), (as_f32(emit, site, at) for at in given))
    if depth <= run:
        return product(emit, a, b)
    cuts = (range(start, min(start + run, depth)) for start in range(0, depth, run))
    parts = (product(emit, emit.slice(a, {len(a.shape) - 1: cut}), emit.slice(b, {axis: cut})) for cut in cuts)
    return reduce(partial(emit, "add"), (emit.cast(part, I32) for part in parts))


def _scaled(emit: Emitter, site: NodeSite, sums: Value, scale: Value, bias: int) -> Value:
    y = emit("mul", emit.cast(sums, F32), scale)
    return emit("add", y, emit.widened(site[bias])) if site.has(bias) else y


def _dynamic_quantize_matmul(emit: Emitter, site: NodeSite) -> Value:
    codes, scale, zero = _quantized(emit, site[0])
    return _scaled(emit, site, _sums(emit, site, emit("sub", codes, zero), 3), emit("mul", scale, site[2]), 4)


def _matmul_integer_to_float(emit: Emitter, site: NodeSite) -> Value:
    scale = emit("mul", _by_row(emit, emit.widened(site[2])), emit.widened(site[3]))
    return emit.cast(_scaled(emit, site, _sums(emit, site, _left(emit, site, 4), 5), scale, 6), site[2].dtype)


INTEGER_PRODUCTS: dict[str, Lowering] = {
    "DynamicQuantizeLinear": lambda emit, site: _quantized(emit, site[0]),
    "MatMulInteger": lambda emit, site: emit.cast(_sums(emit, site, _left(emit, site, 2), 3), I32),
    f"{CONTRIB}.DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    f"{CONTRIB}.MatMulIntegerToFloat": _matmul_integer_to_float,
}
