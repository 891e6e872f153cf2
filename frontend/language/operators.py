"""Operators and subscripts: computed at once on numbers, built as nodes on tensors."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.base.dtypes import F32
from tilewright.base.errors import Error
from tilewright.frontend.graph.builder import Builder, Number, Term, lost_in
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
_SCALING = ("mul", "div", "floordiv", "mod")  # a number beyond the type's range may still give a result within it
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
    operands = builder.tensors(terms)
    for term, operand in zip(terms, operands, strict=True) if op in _SCALING else ():
        if isinstance(term, int | float) and (held := lost_in(operand.dtype, term)) is not None:
            help = f"compute in a wider type, as in `cast(cast(x, f32) {symbol} {term:g}, {operand.dtype})`"
            help = help if operand.dtype != F32 else "apply it in two smaller steps"
            raise Error(f"the number {term:g} is {held:g} in {operand.dtype}", help=help)
    return builder.value(op, *operands)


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
