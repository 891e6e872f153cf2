"""Lowers ONNX's elementwise ops."""

import math
from functools import partial, reduce

from tilewright.base.dtypes import BOOL, F32, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, Site, unsupported
from tilewright.ops.catalogue import OPS

_LONGEST_PRODUCT = 64  # a constant whole exponent up to this becomes multiplications


def _direct(op: str, emit: Emitter, site: Site) -> Value:
    return emit(op, *site.operands())


def _chain(op: str, emit: Emitter, site: Site) -> Value:
    return reduce(partial(emit, op), site.operands())


def divide(emit: Emitter, a: Value, b: Value) -> Value:
    """ONNX truncates an integer quotient, where the language rounds it down."""
    if a.dtype.is_float:
        return emit("div", a, b)
    signs_differ = emit("ne", emit("lt", a, 0), emit("lt", b, 0))
    went_down = emit("and", signs_differ, emit("ne", emit("mod", a, b), 0))
    return emit("add", emit("floordiv", a, b), emit.cast(went_down, I32))


def _mod(emit: Emitter, site: Site) -> Value:
    a, b = site.operands()
    if not site.attribute("fmod", 0):
        return emit("mod", a, b)
    size = emit("abs", b)
    return emit("mod", a, emit("where", emit("lt", a, 0), emit("neg", size), size))


def _floor(emit: Emitter, x: Value) -> Value:
    return emit("where", emit("lt", emit("abs", x), math.inf), emit("floordiv", x, 1), x)


def _round(emit: Emitter, site: Site) -> Value:
    low = _floor(emit, site[0])
    rest, is_odd = emit("sub", site[0], low), emit("eq", emit("mod", low, 2), 1)
    goes_up = emit("or", emit("gt", rest, 0.5), emit("and", emit("eq", rest, 0.5), is_odd))
    return emit("where", goes_up, emit("add", low, 1), low)


def _sign(emit: Emitter, site: Site) -> Value:
    x = site[0]
    return emit("where", emit("gt", x, 0), 1, emit("where", emit("lt", x, 0), -1, x))


def _reciprocal(emit: Emitter, x: Value) -> Value:
    node = emit.maker[x]
    return emit("rsqrt", *node.operands) if node.op == "sqrt" else emit("div", 1, x)


def _whole_power(emit: Emitter, x: Value, exponent: int) -> Value:
    if exponent <= 1:
        return x if exponent else emit.full(1, x.dtype, x.shape)
    half = _whole_power(emit, x, exponent // 2)
    square = emit("mul", half, half)
    return emit("mul", square, x) if exponent % 2 else square


def _float_power(emit: Emitter, x: Value, y: Value) -> Value:
    size = emit("abs", x)
    is_one = emit("or", emit("eq", y, 0), emit("eq", size, 1))
    power = emit("where", is_one, 1, emit("exp", emit("mul", y, emit("log", size))))
    parity = emit("mod", y, 2)
    if_not_even = emit("where", emit("eq", parity, 1), emit("neg", power), math.nan)
    return emit("where", emit("and", emit("lt", x, 0), emit("gt", parity, 0)), if_not_even, power)


def _integer_power(emit: Emitter, x: Value, y: Value) -> Value:
    # Beyond 31 only the powers of -1, 0 and 1 fit, and those depend on the parity alone.
    is_small = emit("and", emit("ge", y, 0), emit("lt", y, 32))
    rest, square = emit("where", is_small, y, emit("add", emit("mod", y, 2), 30)), x
    power = emit.full(1, I32)
    for _ in range(5):
        power = emit("where", emit("eq", emit("mod", rest, 2), 1), emit("mul", power, square), power)
        rest, square = emit("floordiv", rest, 2), emit("mul", square, square)
    return emit("where", emit("and", emit("lt", y, 0), emit("gt", emit("abs", x), 1)), 0, power)


def _pow(emit: Emitter, site: Site) -> Value:
    x, y = site.operands()
    exponent = emit.numbers.get(y, math.nan) if y.type.elements == 1 and len(y.shape) <= len(x.shape) else math.nan
    if exponent.is_integer() and 0 <= exponent <= _LONGEST_PRODUCT:
        return _whole_power(emit, x, int(exponent))
    if x.dtype.is_float and exponent in (0.5, -0.5, -1):
        return _reciprocal(emit, x) if exponent == -1 else emit("sqrt" if exponent > 0 else "rsqrt", x)
    if x.dtype == y.dtype == I32:
        return _integer_power(emit, x, y)
    power = _float_power(emit, emit.cast(x, F32), emit.cast(y, F32))
    if x.dtype.is_float:
        return emit.cast(power, x.dtype)
    # A root that is whole must not be truncated to the integer below.
    truncated = emit.cast(emit("mul", power, 1 + 2.0**-20), I32)
    return emit("where", emit("eq", emit("mod", y, 1), 0), _integer_power(emit, x, emit.cast(y, I32)), truncated)


def _clip(emit: Emitter, site: Site) -> Value:
    x = site[0]
    for position, op in ((1, "maximum"), (2, "minimum")):
        x = emit(op, x, site[position]) if site.has(position) else x
    return x


def _is_inf(emit: Emitter, site: Site) -> Value:
    signs = {"detect_negative": -math.inf, "detect_positive": math.inf}
    found = [emit("eq", site[0], infinity) for name, infinity in signs.items() if site.attribute(name, 1)]
    return reduce(partial(emit, "or"), found) if found else emit.full(False, BOOL, site[0].shape)


def _cast(emit: Emitter, site: Site) -> Value:
    site.ignore("saturate", "round_mode")  # they concern 8-bit floats only
    return emit.cast(site[0], site[1].dtype if site.has(1) else emit.dtype(site.attribute("to")))


def _dropout(emit: Emitter, site: Site) -> list[Value]:
    site.ignore("seed", "ratio")
    if site.has(2) and site.fixed(2).any() and not (site.has(1) and not site.fixed(1).any()):
        raise unsupported("dropout in training mode")
    return [site[0], emit.full(True, BOOL, site[0].shape)]


def _gelu(emit: Emitter, site: Site) -> Value:
    if (approximate := site.attribute("approximate", "none")) not in ("none", "tanh"):
        raise unsupported(f"the approximation `{approximate}`")
    return emit("gelu", site[0], approximate=approximate)


_SAME_NAME = ("Add", "Sub", "Mul", "Neg", "Abs", "Relu")
_DIRECT = {
    **{op.onnx: op.name for op in OPS.values() if op.onnx},
    **{op: op.lower() for op in (*_SAME_NAME, "And", "Or", "Not", "Where")},
    **{"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge", "Xor": "ne"},
}

ELEMENTWISE: dict[str, Lowering] = {
    **{name: partial(_direct, op) for name, op in _DIRECT.items()},
    "Sum": partial(_chain, "add"),
    "Max": partial(_chain, "maximum"),
    "Min": partial(_chain, "minimum"),
    "Mean": lambda emit, site: emit("div", _chain("add", emit, site), len(site.node.input)),
    "Div": lambda emit, site: divide(emit, site[0], site[1]),
    "Reciprocal": lambda emit, site: _reciprocal(emit, site[0]),
    "Floor": lambda emit, site: _floor(emit, site[0]),
    "Ceil": lambda emit, site: emit("neg", _floor(emit, emit("neg", site[0]))),
    "IsNaN": lambda emit, site: emit("ne", site[0], site[0]),
    "Identity": lambda emit, site: site[0],
    "IsInf": _is_inf,
    "Round": _round,
    "Sign": _sign,
    "Mod": _mod,
    "Pow": _pow,
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": _cast,
    "Dropout": _dropout,
    "Gelu": _gelu,
}
