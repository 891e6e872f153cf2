"""Evaluates the syntax of expressions to terms, building nodes on the way."""

import re
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lark import Token

from tilewright.base.dtypes import BOOL, F8, F16, F32, I32, MAX_SCALE, DType
from tilewright.base.errors import Error, Source, Span, suggest
from tilewright.frontend.graph.builder import Builder, Number, Term, as_integer
from tilewright.frontend.graph.limits import MAX_DEPTH, MAX_INTEGER, MAX_STEPS
from tilewright.frontend.language.operators import apply_operator, apply_subscripts, checked_number
from tilewright.frontend.language.syntax import TYPES_HELP, Syntax, name_of, respelling, span_of

_DTYPES = {dtype.kind: dtype for dtype in (F32, F16, F8, I32, BOOL)}
_LOOKS_LIKE_A_TYPE = re.compile(r"(f|fp|bf|i|u|float|bfloat|int|uint)(8|16|32|64)")


class ExpressionReader(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.builder = Builder(Span(source, 1, 1))
        self.scope: ChainMap[str, Term] = ChainMap()
        self.loop_locals: set[str] = set()  # names that ended with a loop, remembered to explain their absence
        self._depth = 0
        self._steps = 0

    @abstractmethod
    def call(self, name: Token, positional: list[Term], named: dict[str, Term]) -> Term: ...

    def span(self, place: Syntax | Token) -> Span:
        return span_of(self.source, place)

    @contextmanager
    def nested(self, place: Syntax | Token) -> Iterator[None]:
        """Count one step, one level deeper, against the limits."""
        self._depth += 1
        self._steps += 1
        if self._depth > MAX_DEPTH:
            message = f"expressions, calls and loops are nested more than {MAX_DEPTH} deep"
            raise Error(message, self.span(place), "split this into several statements")
        self.check_steps(place)
        yield
        self._depth -= 1

    def check_steps(self, place: Syntax | Token, ahead: int = 0) -> None:
        if self._steps + ahead > MAX_STEPS:
            message = f"the program expands to more than {MAX_STEPS:,} expressions"
            raise Error(message, self.span(place), "use `repeat` in place of repeated calls")

    def integer(self, tree: Syntax, what: str) -> int:
        return as_integer(self.evaluate(tree), what, self.span(tree))

    def evaluate(self, tree: Syntax) -> Term:
        first, *rest = tree.children
        with self.nested(tree):
            match tree.data:
                case "variable":
                    return self.look_up(first)
                case "number":
                    return self.number(first)
                case "truth":
                    return bool(first == "true")
                case "string":
                    return str(first[1:-1])
                case "dtype":
                    return self.dtype(tree)
                case "list":
                    return [self.evaluate(entry) for entry in rest]
                case "unary":
                    return self._operate(first, self.evaluate(rest[0]))
                case "call":
                    return self.call(first, *self._arguments(rest))
                case "subscript":
                    return self._subscript(first, rest[0], rest[1:])
                case "comparison" if len(rest) > 2:
                    help = "put each in parentheses, as in `(a < b) & (b < c)`"
                    raise Error("comparisons cannot be chained", self.span(rest[2]), help)
            result = self.evaluate(first)
            for symbol, operand in zip(rest[::2], rest[1::2], strict=True):
                result = self._operate(symbol, result, self.evaluate(operand))
            return result

    def look_up(self, token: Token) -> Term:
        name = name_of(token)
        if name in self.scope:
            return self.scope[name]
        if name in self.loop_locals:
            help = "it is bound only inside a loop; bind it before the loop to carry it out"
        elif _LOOKS_LIKE_A_TYPE.fullmatch(name):
            help = TYPES_HELP
        else:
            help = respelling(name) or suggest(name, self.scope, "known names")
        raise Error(f"unknown name `{name}`", self.span(token), help)

    def number(self, token: Token) -> Number:
        if not token.isdigit():
            return float(token)
        # One digit more than fits is enough to refuse it, and `int` rejects very long text.
        digits = token.lstrip("0")[: len(str(MAX_INTEGER)) + 1]
        with self.builder.at(self.span(token)):
            return checked_number(int(digits or "0"))

    def dtype(self, tree: Syntax) -> DType:
        kind, *scales = tree.children
        if not scales:
            return _DTYPES[kind.value]
        scale = self.integer(scales[0], "the scale of f8")
        if abs(scale) > MAX_SCALE:
            help = f"use {-MAX_SCALE} to {MAX_SCALE}"
            raise Error(f"the f8 scale {scale} is out of range", self.span(scales[0]), help)
        return DType("f8", scale)

    def _operate(self, symbol: Token, *terms: Term) -> Term:
        with self.builder.at(self.span(symbol)):
            return apply_operator(self.builder, symbol.value, *terms)

    def _arguments(self, trees: Sequence[Syntax]) -> tuple[list[Term], dict[str, Term]]:
        positional: list[Term] = []
        named: dict[str, Term] = {}
        for tree in trees:
            if tree.data == "keyword":
                keyword = name_of(tree.children[0])
                if keyword in named:
                    raise Error(f"the argument `{keyword}` is given twice", self.span(tree), "remove one")
                named[keyword] = self.evaluate(tree.children[1])
            elif named:
                raise Error("a positional argument follows a keyword", self.span(tree), "move it forward")
            else:
                positional.append(self.evaluate(tree))
        return positional, named

    def _subscript(self, tensor: Syntax, bracket: Token, trees: Sequence[Syntax]) -> Term:
        x = self.evaluate(tensor)
        subscripts = [self._slice(tree) if tree.data == "slice" else self.evaluate(tree) for tree in trees]
        with self.builder.at(self.span(bracket)):
            return apply_subscripts(self.builder, x, subscripts)

    def _slice(self, tree: Syntax) -> slice:
        start, _, stop, step = tree.children
        bounds = [None if part is None else self.integer(part, "a slice bound") for part in (start, stop, step)]
        return slice(*bounds)
