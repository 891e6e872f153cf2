"""Operators and subscripts: computed at once on numbers, built as nodes on tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.builder import Builder, Number, Term, as_integer, describe
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.limits import MAX_INTEGER
from tilewright.ops.catalogue import OPS


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        # A 64th power is enough to be refused, and a far higher one would take long.
        return int(base ** (exponent if abs(base) < 2 else min(exponent, 64)))
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    with np.errstate(all="ignore"):
        return float(np.float64(base) ** exponent)


_BY_SYMBOL = {(op.symbol, len(op.operands or ())): name for name, op in OPS.items() if op.symbol}
_LOGICAL: dict[str, Callable[..., Any]] = {"and": operator.and_, "or": operator.or_, "not": operator.not_}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": _power,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
}


def apply_operator(builder: Builder, symbol: str, *terms: Term) -> Term:
    op = _BY_SYMBOL[symbol, len(terms)]
    if symbol == "@":
        return multiply(builder, *builder.tensors(terms))
    if op in _LOGICAL:
        if all(isinstance(term, bool) for term in terms):
            return bool(_LOGICAL[op](*terms))
        return builder.value(op, *map(builder.tensor, terms))
    if all(type(term) in (int, float) for term in terms):
        try:
            return checked_number(_ON_NUMBERS[op](*terms))
        except ZeroDivisionError:
            raise Error("division by zero", help="check the dims in the divisor") from None
    return builder.value(op, *builder.tensors(terms))


def checked_number(number: Number) -> Number:
    if isinstance(number, int) and abs(number) > MAX_INTEGER:
        raise Error("this integer does not fit 64 bits", help="write it as a float, such as 1e20")
    return number


def multiply(builder: Builder, a: Value, b: Value, /, **attrs: Any) -> Value:
    """A product of matrices or of vectors."""
    a_is_vector, b_is_vector = len(a.shape) == 1, len(b.shape) == 1
    if a_is_vector and b.shape:
        a = builder.value("reshape", a, shape=(1, *a.shape))
    if b_is_vector and a.shape:
        b = builder.value("reshape", b, shape=(*b.shape, 1))
    product = builder.value("matmul", a, b, **attrs)
    if not (a_is_vector or b_is_vector):
        return product
    *shape, rows, columns = product.shape
    shape += ([] if a_is_vector else [rows]) + ([] if b_is_vector else [columns])
    return builder.value("reshape", product, shape=tuple(shape))


def apply_subscripts(builder: Builder, x: Term, subscripts: Sequence["Term | slice"]) -> Value:
    if not isinstance(x, Value):
        help = "assign them first, as in `a, b = ...`" if isinstance(x, tuple) else "only tensors have axes"
        raise Error(f"cannot subscript {describe(x)}", help=help)
    if len(subscripts) > len(x.shape):
        raise Error(f"too many subscripts for {x.type}", help=f"give at most {len(x.shape)}")
    first, *rest = subscripts
    if not (isinstance(first, Value) and first in builder.loop_counts):
        return _slice(builder, x, subscripts)
    count = builder.loop_counts[first]
    if x.shape[0] < count:
        message = f"the loop runs {count} times, but the first axis of {x.type} has length {x.shape[0]}"
        raise Error(message, help="lower the count, or lengthen the axis")
    entry = builder.value("index", x, first)
    return _slice(builder, entry, rest) if rest else entry


def _slice(builder: Builder, x: Value, subscripts: Sequence["Term | slice"]) -> Value:
    padded = [*subscripts, *[slice(None)] * (len(x.shape) - len(subscripts))]
    picked = [_positions(subscript, length) for subscript, length in zip(padded, x.shape, strict=True)]
    result = builder.value(
        "slice",
        x,
        stated=TensorType(x.dtype, tuple(map(len, picked))),
        starts=tuple(positions.start if positions else 0 for positions in picked),
        steps=tuple(positions.step if len(positions) > 1 else 1 for positions in picked),
    )
    kept = tuple(n for n, subscript in zip(result.shape, padded, strict=True) if isinstance(subscript, slice))
    return result if kept == result.shape else builder.value("reshape", result, shape=kept)


def _positions(subscript: "Term | slice", length: int) -> range:
    if isinstance(subscript, slice):
        if subscript.step == 0:
            raise Error("the step of a slice cannot be 0", help="leave it out for a step of 1")
        return range(length)[subscript]
    if isinstance(subscript, Value):
        help = "a subscript is an integer, a slice, or, on the first axis only, the loop index itself"
        raise Error(f"cannot use {describe(subscript)} as a subscript", help=help)
    position = as_integer(subscript, "a subscript")
    if not -length <= position < length:
        help = f"use {-length} to {length - 1}" if length else "the axis is empty"
        raise Error(f"subscript {position} is out of range for an axis of length {length}", help=help)
    return range(position % length, position % length + 1)
