"""Lowers Cast. No machine has ONNX's 8-bit floats, so a tensor of one is an f32 that holds only that type's values."""

import math

import ml_dtypes
from onnx import TensorProto, helper

from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.element_types import SMALL_FLOATS, dtype_of, name_of
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, NodeSite


def emulated_float(emit: Emitter, x: Value, code: int, saturate: bool, opset: int) -> Value:
    format = ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(code))  # type: ignore[no-untyped-call]
    has_one_zero = name_of(code).endswith("uz")
    largest, dropped = float(format.max), F32.format.mantissa - format.nmant
    size = emit("minimum", emit("abs", x), largest if saturate else 2 * largest)
    # Veltkamp's splitting rounds to fewer bits, and adding a large number rounds to a fixed step. Both tie to even.
    spread = emit("mul", size, 2.0**dropped + 1)
    normal = emit("sub", spread, emit("sub", spread, size))
    large = float(format.smallest_subnormal) * 2.0**F32.format.mantissa
    is_subnormal = emit("lt", size, float(format.smallest_normal))
    size = emit("where", is_subnormal, emit("sub", emit("add", size, large), large), normal)
    if not saturate:
        size = emit("where", emit("gt", size, largest), math.inf if code == TensorProto.FLOAT8E5M2 else math.nan, size)
    elif has_one_zero and opset < 24:
        size = emit("where", emit("eq", emit("abs", x), math.inf), math.nan, size)
    if has_one_zero:
        return emit("where", emit("lt", x, 0), emit("sub", 0, size), size)
    return emit("where", emit("lt", x, 0), emit("neg", size), emit("where", emit("eq", x, 0), x, size))


def _cast(emit: Emitter, site: NodeSite) -> Value:
    site.ignore("round_mode")  # it concerns float8e8m0 alone
    code, saturate = site.attribute("to"), bool(site.attribute("saturate", 1))
    if code in SMALL_FLOATS:
        return emulated_float(emit, emit.cast(site[0], F32), code, saturate, site.opset)
    return emit.cast(site[0], dtype_of(code))


CASTS: dict[str, Lowering] = {"Cast": _cast, "CastLike": _cast}
