"""Lowers Pow and Reciprocal."""

import math

from tilewright.base.dtypes import F32, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, NodeSite

_LONGEST_PRODUCT = 3  # a constant whole exponent up to this becomes multiplications, which patterns look for
_EXACT_ROOTS = (2, 4, 8, 16)  # a float holds their reciprocals
_DOUBT = 8 * F32.format.unit  # of a power in f32
_LARGEST_TRUSTED = 1024  # up to this, a power that an f32 cannot tell from a whole number is taken to be that


def _reciprocal(emit: Emitter, x: Value) -> Value:
    node = emit.maker[x]
    return emit("rsqrt", *node.operands) if node.op == "sqrt" else emit("div", 1, x)


def _whole_power(emit: Emitter, x: Value, exponent: int) -> Value:
    if exponent <= 1:
        return x if exponent else emit.full(1, x.dtype, x.shape)
    half = _whole_power(emit, x, exponent // 2)
    square = emit("mul", half, half)
    return emit("mul", square, x) if exponent % 2 else square


def integer_root(emit: Emitter, x: Value, degree: int = 2) -> Value:
    """Rounded down. An f32 finds the nearest integer, and integers tell whether that is too large."""
    root = emit.cast(x, F32)
    for _ in range(degree.bit_length() - 1):
        root = emit("sqrt", root)
    nearest = emit.cast(emit("add", root, 0.5), I32)
    is_above = emit("lt", emit("floordiv", x, _whole_power(emit, emit("maximum", nearest, 1), degree - 1)), nearest)
    return emit("sub", nearest, emit.cast(is_above, I32))


def _truncated_power(emit: Emitter, x: Value, y: Value) -> Value:
    """Of integers, to floats. A way that is not taken gets a harmless operand, or the check would see it overflow."""
    is_whole = emit("eq", emit("floor", y), y)
    power, is_exact = emit("pow", x, emit.cast(emit("where", is_whole, y, 0), I32)), is_whole
    for degree in _EXACT_ROOTS:
        is_root = emit("eq", y, 1 / degree)
        power = emit("where", is_root, integer_root(emit, emit("where", is_root, x, 0), degree), power)
        is_exact = emit("or", is_exact, is_root)
    rounded = emit("pow", emit.cast(x, F32), emit("where", is_exact, 0, y))
    low, high = (emit("floor", emit("mul", rounded, 1 + sign * _DOUBT)) for sign in (-1, 1))
    is_unsure = emit("and", emit("lt", low, high), emit("gt", rounded, _LARGEST_TRUSTED))
    return emit("where", is_exact, power, emit("add", emit.cast(rounded, I32), _zeros_unless(emit, is_unsure)))


def _zeros_unless(emit: Emitter, is_unsure: Value) -> Value:
    """A look-up that stops the run, at a line whose name says why, where an f32 cannot tell the whole part."""
    stem, emit.stem = emit.stem, f"{emit.stem}.too_near_a_whole_number_for_f32"
    zeros = emit.value("gather", emit.value("arange", n=1), emit.cast(is_unsure, I32))
    emit.stem = stem
    return zeros


def _pow(emit: Emitter, site: NodeSite) -> Value:
    x, y = site.operands()
    exponent = emit.numbers.get(y, math.nan) if y.type.elements == 1 and len(y.shape) <= len(x.shape) else math.nan
    if exponent.is_integer() and 0 <= exponent <= _LONGEST_PRODUCT:
        return _whole_power(emit, x, int(exponent))
    if not x.dtype.is_float:
        if exponent > 0 and 1 / exponent in _EXACT_ROOTS:
            return integer_root(emit, x, int(1 / exponent))
        return _truncated_power(emit, x, emit.cast(y, F32)) if y.dtype.is_float else emit("pow", x, y)
    if exponent in (0.5, -0.5, -1):
        return _reciprocal(emit, x) if exponent == -1 else emit("sqrt" if exponent > 0 else "rsqrt", x)
    dtype = x.dtype if x.dtype == y.dtype else F32
    return emit.cast(emit("pow", emit.cast(x, dtype), emit.cast(y, dtype)), x.dtype)


POWERS: dict[str, Lowering] = {"Pow": _pow, "Reciprocal": lambda emit, site: _reciprocal(emit, site[0])}
