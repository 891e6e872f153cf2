"""Evaluates the syntax of expressions to terms, building nodes on the way."""

import re
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from lark import Token

from tilewright.base.dtypes import MAX_SCALE, DType
from tilewright.base.errors import Error, Span, suggest
from tilewright.base.formats import FORMATS
from tilewright.frontend.graph.builder import Builder, Number, Term, as_integer
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.limits import MAX_DEPTH, MAX_INTEGER, MAX_STEPS, Fatal
from tilewright.frontend.graph.linear import INTEGER
from tilewright.frontend.language.habits import respelling
from tilewright.frontend.language.imports import File
from tilewright.frontend.language.operators import apply_operator, checked_number
from tilewright.frontend.language.subscripts import Subscript, apply_subscripts
from tilewright.frontend.language.syntax import TYPES_HELP, Syntax, name_of, span_of

_LONGEST_JOINED = 1 << 12  # of a list, which could otherwise double in each statement
_LOOKS_LIKE_A_TYPE = re.compile(r"(f|fp|bf|i|u|float|bfloat|int|uint)(8|16|32|64)")


FAILED: Term = ()  # what a wrong statement binds. No call has no results


class FollowsError(Exception):
    """A statement reads what a wrong one should have bound, and so cannot be judged."""


class ExpressionReader(ABC):
    def __init__(self, file: File) -> None:
        self.file = file  # of the syntax being read
        self.caller: Span | None = None  # while that is an imported def
        self.builder = Builder(Span(file.source, 1, 1))
        self.scope: ChainMap[str, Term] = ChainMap()
        self.loop_locals: set[str] = set()  # names that ended with a loop, remembered to explain their absence
        self._depth = 0
        self._steps = 0

    @abstractmethod
    def call(self, name: Token, positional: list[Term], named: dict[str, Term]) -> Term: ...

    @abstractmethod
    def type_arguments(self, name: Token) -> Collection[int | str]:
        """The positions and keywords at which a function takes a type."""

    def span(self, place: Syntax | Token) -> Span:
        return span_of(self.file.source, place, self.caller)

    @contextmanager
    def nested(self, place: Syntax | Token) -> Iterator[None]:
        """Count one step, one level deeper, against the limits."""
        self._depth += 1
        self._steps += 1
        if self._depth > MAX_DEPTH:
            message = f"expressions, calls and loops are nested more than {MAX_DEPTH} deep"
            raise Fatal(message, self.span(place), "split this into several statements")
        self.check_steps(place)
        try:
            yield
        finally:
            self._depth -= 1

    @property
    def is_nested(self) -> bool:
        return self._depth > 0

    def check_steps(self, place: Syntax | Token, ahead: int = 0) -> None:
        if self._steps + ahead > MAX_STEPS:
            message = f"the program expands to more than {MAX_STEPS:,} expressions"
            raise Fatal(message, self.span(place), "use `repeat` in place of repeated calls")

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
                    return self.call(first, *self._arguments(rest, self.type_arguments(first)))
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
        if name in self.file.left_out and not any(name in local for local in self.scope.maps[:-1]):
            help = "only defs, dims and consts are; make it a `const`, or pass it as an argument"
            raise Error(f"`{name}` is not imported", self.span(token), help)
        if self.scope.get(name) is FAILED:
            raise FollowsError
        if name in self.scope:
            return self.scope[name]
        if token in FORMATS:
            return DType(token.value)
        if name == "None":
            help = "`None` stands only in a subscript, where it adds an axis; leave an argument out for its default"
        elif name in self.loop_locals:
            help = "it is bound only inside a loop; bind it before the loop to carry it out"
        elif _LOOKS_LIKE_A_TYPE.fullmatch(name):
            help = respelling(name) or TYPES_HELP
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
        if isinstance(named := self.scope.get(name_of(kind)), DType):
            return named
        if named is FAILED:
            raise FollowsError
        if kind not in FORMATS:
            raise Error(f"unknown type `{kind}`", self.span(kind), respelling(kind) or TYPES_HELP)
        if not scales:
            return DType(kind.value)
        scale = self.integer(scales[0], f"the scale of {kind}")
        if abs(scale) > MAX_SCALE:
            help = f"use {-MAX_SCALE} to {MAX_SCALE}"
            raise Error(f"the {kind} scale {scale} is out of range", self.span(scales[0]), help)
        return DType(kind.value, scale)

    def _operate(self, symbol: Token, *terms: Term) -> Term:
        if symbol in ("==", "!=") and all(isinstance(term, DType) for term in terms):
            return bool((terms[0] == terms[1]) == (symbol == "=="))
        if symbol in ("==", "!=") and [] in terms:  # so that it can be the default of a tensor
            return bool((terms[0] == terms[1]) == (symbol == "=="))
        if len(terms) == 2 and isinstance(left := terms[0], list) and isinstance(right := terms[1], list):
            if symbol == "+" and len(left + right) <= _LONGEST_JOINED:
                return left + right
            if symbol in ("==", "!=") and all(isinstance(entry, int) for entry in left + right):
                return bool((left == right) == (symbol == "=="))
        with self.builder.at(self.span(symbol)):
            return apply_operator(self.builder, symbol.value, *terms)

    def _arguments(self, trees: Sequence[Syntax], types: Collection[int | str]) -> tuple[list[Term], dict[str, Term]]:
        positional: list[Term] = []
        named: dict[str, Term] = {}
        for tree in trees:
            if tree.data == "keyword":
                keyword = name_of(tree.children[0])
                if keyword in named:
                    raise Error(f"the argument `{keyword}` is given twice", self.span(tree), "remove one")
                named[keyword] = self.argument(tree.children[1], keyword in types)
            elif named:
                raise Error("a positional argument follows a keyword", self.span(tree), "move it forward")
            else:
                positional.append(self.argument(tree, len(positional) in types))
        return positional, named

    def argument(self, tree: Syntax, is_type: bool) -> Term:
        """Where only a type can stand, a value that is named like one does not hide it."""
        term = self.evaluate(tree)
        is_hidden = is_type and tree.data == "variable" and tree.children[0] in FORMATS and not isinstance(term, DType)
        return self.dtype(tree) if is_hidden else term

    def _subscript(self, tensor: Syntax, bracket: Token, trees: Sequence[Syntax]) -> Term:
        x = self.evaluate(tensor)
        subscripts = [self._one_subscript(tree) for tree in trees]
        with self.builder.at(self.span(bracket)):
            return apply_subscripts(self.builder, x, subscripts)

    def _one_subscript(self, tree: Syntax) -> Subscript:
        match tree.data:
            case "ellipsis":
                return ...
            case "variable" if tree.children[0] == "None" and "None" not in self.scope:
                return None
            case "slice":
                start, _, stop, step = tree.children
                return slice(self._bound(start), self._bound(stop), step and self.integer(step, "a slice's step"))
        return self.evaluate(tree)

    def _bound(self, tree: Syntax | None) -> Value | int | None:
        if tree is None:
            return None
        term = self.evaluate(tree)
        if isinstance(term, Value) and term.type == INTEGER:
            return term
        return as_integer(term, "a slice bound", self.span(tree))
