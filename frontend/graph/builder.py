"""Appends type-checked nodes to a graph, and turns number literals into constants."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.base.dtypes import BOOL, F32, I32, DType, TensorType
from tilewright.base.errors import Error, Span
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.graph.limits import MAX_NODES, Fatal
from tilewright.frontend.graph.linear import LinearForms
from tilewright.frontend.graph.naming import Names
from tilewright.ops.catalogue import result_types

Number: TypeAlias = bool | int | float
# What an expression stands for. A tuple holds the several results of a call.
Term: TypeAlias = "Value | Number | str | DType | list[Term] | tuple[Term, ...]"


def describe(term: Term) -> str:
    match term:
        case Value():
            return f"a tensor {term.type}"
        case bool():
            return f"`{str(term).lower()}`"
        case str():
            return f'the string "{term}"'
        case DType():
            return f"the type {term}"
        case list():
            return "a list"
        case tuple():
            return f"{len(term)} results"
    return f"the number {term}"


def natural_dtype(numbers: Sequence[Term]) -> DType:
    """The type of literals that have no tensor to take one from."""
    if all(isinstance(number, bool) for number in numbers):
        return BOOL
    return F32 if any(isinstance(number, float) for number in numbers) else I32


def as_integer(term: Term, what: str, span: Span | None = None) -> int:
    if isinstance(term, bool) or not isinstance(term, int):
        help = (
            "use `//` to divide integers, and `dim` to name one" if isinstance(term, float) else "use integers and dims"
        )
        raise Error(f"{what} must be an integer, not {describe(term)}", span, help)
    return term


def lost_in(dtype: DType, number: Number) -> float | None:
    """The 0 or the infinity that the type makes of a number that is neither."""
    held = float(dtype.round(np.asarray(number, np.float64)))
    return held if number and math.isfinite(number) and (math.isinf(held) or not held) else None


def _fits(number: Number, integer: DType) -> bool:
    return -integer.largest - 1 <= number <= integer.largest


@dataclass
class Unnamed:
    """A node of the current statement, and the path of the def whose `return` made it, if one did."""

    node: Node
    call_path: str | None = None


class Builder:
    def __init__(self, span: Span) -> None:
        self.span = span
        self.nodes: list[Node] = []
        self.names = Names()
        self.unnamed: list[Unnamed] = []
        self.loop_counts: dict[Value, int] = {}  # of the loops being built, by their index
        self.linear = LinearForms()
        self.notices: list[str] = []  # of literals that their type turns into 0 or an infinity
        self._node_count = 0

    @contextmanager
    def at(self, span: Span) -> Iterator[None]:
        """Give this span to the nodes made inside, and to errors that have none."""
        outer, self.span = self.span, span
        try:
            yield
        except Error as error:
            if error.span:
                raise
            raise Error(error.message, span, error.help) from None
        finally:
            self.span = outer

    def append(self, node: Node) -> None:
        self._node_count += 1
        if self._node_count > MAX_NODES:
            help = "use `repeat` in place of repeated calls"
            raise Fatal(f"the program expands to more than {MAX_NODES:,} nodes", node.span, help)
        self.nodes.append(node)

    def node(self, op: str, *operands: Value, stated: TensorType | None = None, **attrs: Any) -> Node:
        types = result_types(op, tuple(operand.type for operand in operands), attrs, stated)
        node = Node(op, operands, tuple(Value("", type) for type in types), attrs, self.span)
        self.append(node)
        self.unnamed.append(Unnamed(node))
        self.linear.note(node)
        return node

    def value(self, op: str, *operands: Value, **attrs: Any) -> Value:
        return self.node(op, *operands, **attrs).result

    def constant(self, number: Number, dtype: DType) -> Value:
        """The number, converted as `cast` would."""
        if dtype.format.is_integer and isinstance(number, int) and not _fits(number, dtype):
            raise Error(f"{number} does not fit {dtype}", help="compute in floats, with `cast(x, f32)`")
        rounded = np.asarray(dtype.round(np.asarray(number, np.float64)))
        return self.value("constant", stated=TensorType(dtype, ()), value=rounded)

    def tensor(self, term: Term, dtype: DType | None = None) -> Value:
        """A term as an operand. A literal takes `dtype`."""
        if isinstance(term, Value):
            return term
        if isinstance(term, tuple):
            help = "assign them first, as in `values, indices = topk(x, k=4)`"
            raise Error(f"expected one tensor, not {describe(term)}", help=help)
        if not isinstance(term, int | float):
            raise Error(f"expected a tensor, not {describe(term)}", help="tensors come from `input` and `param`")
        dtype = dtype or natural_dtype([term])
        is_fraction = isinstance(term, float) and not (term.is_integer() and _fits(term, dtype))
        if isinstance(term, bool) == dtype.format.is_number or (dtype.format.is_integer and is_fraction):
            help = f"convert the other operand, as in `cast(x, {natural_dtype([term])})`"
            raise Error(f"{describe(term)} cannot be {dtype}", help=help)
        constant = self.constant(term, dtype)
        if (held := lost_in(dtype, term)) is not None:
            self.notices.append(f"{self.span}: the number {term:g} is {held:g} in {dtype}")
        return constant

    def tensors(self, terms: Sequence[Term]) -> list[Value]:
        """Operands whose literals take the type of the first tensor among them."""
        dtype = next((term.dtype for term in terms if isinstance(term, Value)), natural_dtype(terms))
        return [self.tensor(term, dtype) for term in terms]

    def name_intermediates(self, variable: str) -> None:
        """End a statement: number the values that no variable has named."""
        for entry in self.unnamed:
            stem = f"{entry.call_path or variable}.{'c' if 'literal' in entry.node.record.traits else ''}"
            for value in entry.node.results:
                if not self.names.is_named(value):
                    self.names.number(value, stem)
        self.unnamed = []
