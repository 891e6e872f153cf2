"""The arithmetic that machine files write their laws in."""

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from tilewright.base.errors import Error

MAX_LENGTH = 400

_FUNCTIONS = {"cl": (np.ceil, 1), "log2": (np.log2, 1), "min": (np.minimum, 2), "max": (np.maximum, 2)}
_GLOBALS = {"__builtins__": {}, "And": np.logical_and, "Or": np.logical_or, "Not": np.logical_not} | {
    name: function for name, (function, _) in _FUNCTIONS.items()
}
_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Name, ast.Load),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.USub, ast.And, ast.Or, ast.Not),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_HELP = "a formula has numbers, names, + - * / // %, comparisons, and, or, not, cl, log2, min and max"


@dataclass(frozen=True)
class Formula:
    text: str
    names: frozenset[str]
    code: CodeType

    def __call__(self, variables: Mapping[str, Any]) -> Any:
        """The value for these numbers, or arrays of numbers."""
        try:
            return eval(self.code, _GLOBALS, variables)  # `formula` let nothing but arithmetic through
        except NameError as problem:
            known = ", ".join(sorted(variables))
            raise Error(f"`{self.text}` uses the unknown name `{problem.name}`", help=f"it has {known}") from None
        except (ArithmeticError, ValueError) as problem:
            raise Error(f"`{self.text}` cannot be computed: {problem}") from None


@functools.cache
def formula(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise Error(f"a formula is longer than the limit of {MAX_LENGTH} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, MemoryError):
        raise Error(f"`{text}` is not a formula", help=_HELP) from None
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    if not all(map(_allowed, nodes)) or names & _GLOBALS.keys():
        raise Error(f"`{text}` is not a formula", help=_HELP)
    try:
        code = compile(ast.fix_missing_locations(_InFloats().visit(tree)), "<formula>", "eval")
    except RecursionError:
        raise Error(f"`{text}` is nested too deeply") from None
    except OverflowError:
        raise Error(f"`{text}` has a number that is too large") from None
    return Formula(text, frozenset(names), code)


class _InFloats(ast.NodeTransformer):
    """Makes every value a float, so that numbers and arrays act alike.

    NumPy's integers wrap round, its booleans add as `or` does, and Python's `and`, `or` and `not` refuse arrays.
    """

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        assert isinstance(node.value, int | float)
        return ast.Constant(float(node.value))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in _FUNCTIONS else _as_float(node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        return _as_float(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operands: list[ast.expr] = [self.visit(value) for value in node.values]
        return functools.reduce(lambda left, right: _call(node.op, left, right), operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _call(node.op, self.visit(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)


def _call(op: ast.AST, *args: ast.expr) -> ast.expr:
    return _as_float(ast.Call(ast.Name(type(op).__name__, ast.Load()), list(args), []))


def _as_float(node: ast.expr) -> ast.expr:
    return ast.BinOp(ast.Constant(1.0), ast.Mult(), node)


def _allowed(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Call(ast.Name(name), args, []):
            return name in _FUNCTIONS and len(args) == _FUNCTIONS[name][1]
        case ast.Compare(ops=ops):
            return len(ops) == 1
    return isinstance(node, _SYNTAX)
