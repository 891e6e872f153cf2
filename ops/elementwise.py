"""Ops that make each element from the elements at the same place."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Op, Outcome, Part, Stage


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.reciprocal(1 + np.exp(-x)))


def _erf(x: Array) -> Array:
    from scipy.special import erf

    return np.asarray(erf(x))


def _gelu_tanh(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    return x * _sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))


def _gelu_exact(x: Array) -> Array:
    from scipy.special import ndtr

    return np.asarray(x * ndtr(x))


_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "relu": lambda x: np.maximum(x, 0),
}
_DIVISIONS: dict[str, Callable[..., Array]] = {"div": np.divide, "floordiv": np.floor_divide, "mod": np.mod}
_ROOTS: dict[str, Callable[..., Array]] = {"sqrt": np.sqrt, "rsqrt": lambda x: np.reciprocal(np.sqrt(x))}
_TRANSCENDENTAL: dict[str, Callable[..., Array]] = {
    "gelu": _gelu_tanh,
    "gelu_exact": _gelu_exact,
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "erf": _erf,
    "exp": np.exp,
    "log": np.log,
}


def _op(function: Callable[..., Array], *traits: str) -> Op:
    def compute(stage: Stage, args: Sequence[Array], arguments: Ints) -> Outcome:
        return Outcome((function(*args),))

    def parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
        tensors = [arg for arg in args if arg.shape]
        adds_row = any((arg.rows, arg.columns) == (1, result.columns) for arg in tensors)
        is_bias = stage.op == "add" and len(tensors) == 2 and adds_row
        dense = stage.op != "cast" and all(arg.elements == result.elements for arg in tensors)
        sizes = {"R": 1, "W": result.elements} if dense else {}
        return [Part(("bias", *traits) if is_bias else traits, sizes, result.elements)]

    return Op(compute, parts)


OPS = {
    "cast": _op(lambda x: x, "cast"),  # the rounding of every stage's result is the cast
    **{name: _op(function, name, "arithmetic") for name, function in _ARITHMETIC.items()},
    **{name: _op(function, name, "divide", "transcendental") for name, function in _DIVISIONS.items()},
    **{name: _op(function, name, "square_root", "transcendental") for name, function in _ROOTS.items()},
    **{name: _op(function, name, "transcendental") for name, function in _TRANSCENDENTAL.items()},
}
