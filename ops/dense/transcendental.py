"""Functions of one float. The reference computes each in float64, and a tile in f32."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32
from tilewright.ops.dense.elementwise import UNARY, each_element, elementwise
from tilewright.ops.record import Op, Parameter, floats
from tilewright.ops.rules import wide
from tilewright.ops.tolerance import UNIT, Specimen

# GELU less x / 2 is even. Tenstorrent's vector unit has it as a slope and an offset for each stretch of |x|, and as
# |x| / 2 past the last (tt-metal, ckernel_sfpu_gelu.h).
_GELU_KNOTS = (0.5, 1, 1.5, 2, 3)
_GELU_TABLE = ((0.1928, -1e-4), (0.4939, -0.1605), (0.6189, -0.2797), (0.6099, -0.2635), (0.5402, -0.1194), (0.5, 0))


def _special(name: str, x: Array) -> Array:
    import scipy.special  # slow to import

    return np.asarray(getattr(scipy.special, name)(x))


def _of_result(trial: Specimen) -> Array:
    return np.asarray(16 * UNIT * trial.size)


def _of_gate(trial: Specimen) -> Array:
    """Below zero a gate is an exponential, which magnifies its argument's rounding, and underflows before x does."""
    stretch = 1 + np.square(np.clip(trial.operands[0], -10, 0))
    return np.asarray(16 * UNIT * stretch * trial.size + 128 * F32.format.smallest_normal)


def _of_gelu(trial: Specimen) -> Array:
    """A table's terms cancel for negative x."""
    is_table = trial.attrs["approximate"] == "table"
    return np.asarray(_of_gate(trial) + 8 * UNIT * np.minimum(np.abs(trial.operands[0]), 3) * is_table)


def _function(name: str, reference: Callable[..., Any], on_tile: Callable[[Array], Array], **rest: Any) -> Op:
    def in_float64(x: Array, **attrs: Any) -> Any:
        return reference(wide(x), **attrs)

    defaults: dict[str, Any] = {"priced_as": ("transcendental",), "tolerance": _of_result}
    return elementwise(name, UNARY, floats, in_float64, on_tile, **defaults | rest)


def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "none":
        return 0.5 * x * _special("erfc", -x / math.sqrt(2))
    if approximate == "table":
        slope, offset = np.array(_GELU_TABLE)[np.digitize(np.abs(x), _GELU_KNOTS)].transpose(-1, *range(x.ndim))
        return np.where(np.abs(x) < _GELU_KNOTS[-1], x / 2 + slope * np.abs(x) + offset, np.maximum(x, 0))
    # This is x * (1 + tanh(inner)) / 2, in a form that keeps the small results of negative x.
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return x / (1 + np.exp(-2 * inner))


def _tile_sigmoid(x: Array) -> Array:
    return np.asarray(np.reciprocal(1 + np.exp(-x)))


def _tile_gelu(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    return x * _tile_sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))


def _tile_gelu_table(x: Array) -> Array:
    size, result = np.abs(x), np.maximum(x, 0)
    for knot, (slope, offset) in reversed(list(zip(_GELU_KNOTS, _GELU_TABLE, strict=False))):
        np.copyto(result, x / 2 + slope * size + offset, where=size < knot)
    return np.asarray(result)


def _tile_softplus(x: Array) -> Array:
    # The exponent is never positive, so nothing overflows.
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


_ROOT = ("square_root", "transcendental")

OPS = (
    _function("exp", np.exp, np.exp, onnx="Exp"),
    _function("log", np.log, np.log, onnx="Log"),
    _function("sin", np.sin, np.sin, onnx="Sin"),
    _function("cos", np.cos, np.cos, onnx="Cos"),
    _function("tanh", np.tanh, np.tanh, onnx="Tanh"),
    _function("erf", lambda x: _special("erf", x), lambda x: _special("erf", x), onnx="Erf"),
    _function("sqrt", np.sqrt, np.sqrt, priced_as=_ROOT, onnx="Sqrt"),
    _function("rsqrt", lambda x: 1 / np.sqrt(x), lambda x: np.reciprocal(np.sqrt(x)), priced_as=_ROOT),
    _function("sigmoid", lambda x: 1 / (1 + np.exp(-x)), _tile_sigmoid, onnx="Sigmoid"),
    _function("softplus", lambda x: np.logaddexp(0, x), _tile_softplus, passes=2, onnx="Softplus"),
    _function("silu", lambda x: x / (1 + np.exp(-x)), lambda x: x * _tile_sigmoid(x), tolerance=_of_gate),
    _function(
        "gelu",
        _gelu,
        _tile_gelu,
        parameters=(Parameter("approximate", "choice", "tanh", ("tanh", "none", "table")),),
        routines={
            "gelu_exact": each_element(lambda x: x * _special("ndtr", x), "gelu_exact", "transcendental"),
            "gelu_table": each_element(_tile_gelu_table, "gelu_table", "transcendental"),
        },
        routine_for=lambda attrs: {"none": "gelu_exact", "table": "gelu_table"}.get(attrs["approximate"], "gelu"),
        tolerance=_of_gelu,
    ),
)
