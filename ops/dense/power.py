"""`**`. A few exponents have a short way, which a tile takes whether they are literals or data, so the bits agree."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.blocks import Block
from tilewright.ops.dense.elementwise import BINARY, each_element, same_type
from tilewright.ops.kernel import Computed, Part, Routine, Scalar, Stage
from tilewright.ops.record import Op, numbers
from tilewright.ops.rules import wide
from tilewright.ops.tolerance import UNIT

_MULTIPLY, _ROOT = ("mul", "arithmetic"), ("square_root", "transcendental")
# An exponent of more than five bits overflows. Each bit takes a test, a product, a choice and a square.
_INTEGER_PASSES = 5 * 4


class _Shortcut(NamedTuple):
    function: Callable[[Array], Array]
    priced_as: tuple[str, ...]
    passes: int = 1


_SHORTCUTS = {
    2: _Shortcut(np.square, _MULTIPLY),
    3: _Shortcut(lambda x: x * x * x, _MULTIPLY, passes=2),
    0.5: _Shortcut(np.sqrt, ("sqrt", *_ROOT)),
    -0.5: _Shortcut(lambda x: np.reciprocal(np.sqrt(x)), ("rsqrt", *_ROOT)),
    -1: _Shortcut(np.reciprocal, ("div", "divide", "transcendental")),
}


def _power(a: Array, b: Array) -> Array:
    a, b = wide(a), wide(b)
    if a.dtype.kind == "f":
        # A root has the sign of -0 and is NaN at -inf, as in NumPy's `x ** 0.5`.
        return np.where(np.abs(b) == 0.5, np.power(np.sqrt(a), 2 * b), np.power(a, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))


def _tile_float_power(a: Array, b: Array) -> Array:
    power = np.power(a, b)
    for exponent, shortcut in _SHORTCUTS.items():
        if (applies := b == exponent).any():
            power = np.where(applies, shortcut.function(a), power)
    return np.asarray(power)


def _tile_integer_power(a: Array, b: Array) -> Array:
    """By squaring. A negative exponent leaves the whole part of the fraction."""
    square, bits = np.where((b >= 0) | (a == 1) | (a == -1), a, 0), np.where(b < 0, 2 + b % 2, b)
    power = np.ones_like(square)
    while bits.any():
        power = np.where(bits & 1, power * square, power)
        square, bits = square * square, bits >> 1
    return power


def _compute(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    return Computed(((_tile_float_power if stage.dtypes[0].is_float else _tile_integer_power)(*args),))


def _work(stage: Stage) -> tuple[tuple[str, ...], int]:
    """What a call is priced as, and in how many passes. Only a literal exponent makes it cheaper."""
    exponent = stage.args[1].value if isinstance(stage.args[1], Scalar) else None
    if stage.dtypes[0].is_float:
        return _SHORTCUTS[exponent][1:] if exponent in _SHORTCUTS else (("pow", "transcendental"), 2)
    if isinstance(exponent, int) and exponent >= 0:
        return _MULTIPLY, max(1, exponent.bit_length() + exponent.bit_count() - 2)
    return _MULTIPLY, _INTEGER_PASSES


def _parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    priced_as, passes = _work(stage)
    # A product in several passes is no single `mul`, so a law of that name must not take it for one.
    names = ("repeated_mul", *priced_as) if priced_as is _MULTIPLY and passes > 1 else priced_as
    return each_element(np.power, *names, passes=passes).parts(stage, args, result, arguments)


OPS = (
    Op(
        "pow",
        "elementwise",
        BINARY,
        numbers,
        same_type,
        _power,
        symbol="**",
        routines={"pow": Routine(_compute, _parts)},
        tolerance=lambda trial: np.asarray(16 * UNIT * trial.size),
    ),
)
