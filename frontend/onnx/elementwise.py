"""Lowers ONNX's elementwise ops."""

import math
import operator
from functools import partial, reduce

import numpy as np

from tilewright.base.dtypes import BOOL, F32, I32
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.element_types import is_float
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, NodeSite, unsupported
from tilewright.ops.catalogue import OPS

_I32 = np.iinfo(np.int32)


def _direct(op: str, emit: Emitter, site: NodeSite) -> Value:
    return emit(op, *site.operands())


def _sum(emit: Emitter, site: NodeSite) -> Value:
    terms = site.operands()
    if len(terms) > 2:
        terms = [emit.widened(term) for term in terms]
    return emit.cast(reduce(partial(emit, "add"), terms), site[0].dtype)


def _mean(emit: Emitter, site: NodeSite) -> Value:
    terms = [emit.widened(term) for term in site.operands()]
    return emit.cast(emit("div", reduce(partial(emit, "add"), terms), len(terms)), site[0].dtype)


def _went_down(emit: Emitter, a: Value, b: Value) -> Value:
    """Where `a // b` is below the truncated quotient."""
    return emit("and", emit("ne", emit("lt", a, 0), emit("lt", b, 0)), emit("ne", emit("mod", a, b), 0))


def divide(emit: Emitter, a: Value, b: Value) -> Value:
    """ONNX truncates an integer quotient, where the language rounds it down."""
    if a.dtype.is_float:
        return emit("div", a, b)
    return emit("add", emit("floordiv", a, b), emit.cast(_went_down(emit, a, b), I32))


def _mod(emit: Emitter, site: NodeSite) -> Value:
    a, b = site.operands()
    if not site.attribute("fmod", 0):
        return emit("mod", a, b)
    if not a.dtype.is_float:  # the least integer has no `abs`
        return emit("sub", emit("mod", a, b), emit("where", _went_down(emit, a, b), b, 0))
    size = emit("abs", b)
    return emit("mod", a, emit("where", emit("lt", a, 0), emit("neg", size), size))


def _tan(emit: Emitter, site: NodeSite) -> Value:
    x = emit.cast(site[0], F32)
    return emit.cast(emit("div", emit("sin", x), emit("cos", x)), site[0].dtype)


def _log1p(emit: Emitter, site: NodeSite) -> Value:
    """Kahan's way: the logarithm of 1 + x as it was rounded, times the share of x that the rounding lost."""
    x = emit.cast(site[0], F32)
    kept = emit("sub", total := emit("add", x, 1), 1)
    is_tiny = emit("eq", kept, 0)
    is_settled = emit("or", is_tiny, emit("eq", kept, x))  # where the quotient could be 0 / 0 or inf / inf
    share = emit("div", emit("where", is_settled, 1, x), emit("where", is_settled, 1, kept))
    return emit.cast(emit("where", is_tiny, x, emit("mul", emit("log", total), share)), site[0].dtype)


def _expm1(emit: Emitter, site: NodeSite) -> Value:
    """As tanh(x / 2) * (exp(x) + 1), in which nothing cancels."""
    x = emit.cast(site[0], F32)
    power = emit("exp", x)
    product = emit("mul", emit("tanh", emit("mul", x, 0.5)), emit("add", power, 1))
    return emit.cast(emit("where", emit("eq", power, 1), x, product), site[0].dtype)


def _round(emit: Emitter, site: NodeSite) -> Value:
    low = emit("floor", site[0])
    rest, is_odd = emit("sub", site[0], low), emit("eq", emit("mod", low, 2), 1)
    goes_up = emit("or", emit("gt", rest, 0.5), emit("and", emit("eq", rest, 0.5), is_odd))
    return emit("where", goes_up, emit("add", low, 1), low)


def _sign(emit: Emitter, site: NodeSite) -> Value:
    x = site[0]
    return emit("where", emit("gt", x, 0), 1, emit("where", emit("lt", x, 0), -1, x))


def _bound(op: str, emit: Emitter, site: NodeSite, position: int) -> Value:
    """An operand of `maximum` or `minimum`. An int64 that lies past i32 on the side that never wins need not fit."""
    known = site.known(position)
    if known is None or known.dtype != np.int64:
        return site[position]
    return emit.array(np.asarray(np.maximum(known, _I32.min) if op == "maximum" else np.minimum(known, _I32.max)))


def _extreme(op: str, emit: Emitter, site: NodeSite) -> Value:
    return reduce(partial(emit, op), [_bound(op, emit, site, position) for position in range(len(site.node.input))])


def _clip(emit: Emitter, site: NodeSite) -> Value:
    x = site[0]
    bounds = {op: _bound(op, emit, site, at) for at, op in ((1, "maximum"), (2, "minimum")) if site.has(at)}
    if is_float(site.code(0)):  # a bound that is left out is the type's last finite number, which an infinity passes
        return emit("clip", x, bounds.get("maximum", -x.dtype.largest), bounds.get("minimum", x.dtype.largest))
    return emit("clip" if len(bounds) == 2 else min(bounds), x, *bounds.values()) if bounds else x


def _compare(op: str, emit: Emitter, site: NodeSite) -> Value:
    """An int64 past i32 compares with every i32 as it does with 0."""
    for position in (0, 1):
        known = site.known(position)
        if known is not None and known.dtype == np.int64:
            fitted = np.asarray(np.clip(known, _I32.min, _I32.max))
            if (is_past := np.asarray(fitted != known)).any():
                order = -1 if position else 1
                outcome = getattr(operator, op)(*(known, 0)[::order])
                found = emit(op, *(emit.array(fitted), site[1 - position])[::order])
                return emit("where", emit.array(is_past), emit.array(np.asarray(outcome)), found)
    return emit(op, site[0], site[1])


def _is_inf(emit: Emitter, site: NodeSite) -> Value:
    signs = {"detect_negative": -math.inf, "detect_positive": math.inf}
    found = [emit("eq", site[0], infinity) for name, infinity in signs.items() if site.attribute(name, 1)]
    return reduce(partial(emit, "or"), found) if found else emit.full(False, BOOL, site[0].shape)


def _dropout(emit: Emitter, site: NodeSite) -> list[Value]:
    site.ignore("seed", "ratio")
    if site.has(2) and site.fixed(2).any() and not (site.has(1) and not site.fixed(1).any()):
        raise unsupported("dropout in training mode")
    return [site[0], emit.full(True, BOOL, site[0].shape)]


def _gelu(emit: Emitter, site: NodeSite) -> Value:
    if (approximate := site.attribute("approximate", "none")) not in ("none", "tanh"):
        raise unsupported(f"the approximation `{approximate}`")
    return emit("gelu", site[0], approximate=approximate)


_SAME_NAME = ("Add", "Sub", "Mul", "Neg", "Abs", "Relu")
_DIRECT = {
    **{op.onnx: op.name for op in OPS.values() if op.onnx},
    **{op: op.lower() for op in (*_SAME_NAME, "And", "Or", "Not", "Where")},
    "Xor": "ne",
}
_COMPARISONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}

ELEMENTWISE: dict[str, Lowering] = {
    **{name: partial(_direct, op) for name, op in _DIRECT.items()},
    **{name: partial(_compare, op) for name, op in _COMPARISONS.items()},
    "Sum": _sum,
    "Max": partial(_extreme, "maximum"),
    "Min": partial(_extreme, "minimum"),
    "Mean": _mean,
    "Div": lambda emit, site: divide(emit, site[0], site[1]),
    "Ceil": lambda emit, site: emit("neg", emit("floor", emit("neg", site[0]))),
    "IsNaN": lambda emit, site: emit("ne", site[0], site[0]),
    "Identity": lambda emit, site: site[0],
    "IsInf": _is_inf,
    "Tan": _tan,
    "Log1p": _log1p,
    "Expm1": _expm1,
    "Round": _round,
    "Sign": _sign,
    "Mod": _mod,
    "Clip": _clip,
    "Dropout": _dropout,
    "Gelu": _gelu,
}
