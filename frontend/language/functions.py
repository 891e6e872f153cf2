"""The built-in functions: one for each op, spelled as its record says, and a few that are sugar."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.base.dtypes import I32
from tilewright.base.errors import Error, suggest
from tilewright.frontend.graph.builder import Builder, Term, as_integer, describe, natural_dtype
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.language.arguments import as_flag, as_type
from tilewright.frontend.language.habits import own_keyword
from tilewright.frontend.language.operators import multiply
from tilewright.frontend.language.sliding import SLIDING
from tilewright.ops.catalogue import OPS
from tilewright.ops.plugins import is_plugin, plugin_names
from tilewright.ops.record import REQUIRED, Op, Parameter
from tilewright.ops.rowwise.attention import default_scale
from tilewright.ops.views import with_rank


def is_builtin(name: str) -> bool:
    """A user's op counts as one."""
    if name in SUGAR and name in plugin_names():
        raise Error(f"a plug-in defines `{name}`, which the language has already", help="rename its op")
    return name in FUNCTIONS or is_plugin(name)


def call_builtin(builder: Builder, name: str, positional: Sequence[Term], named: Mapping[str, Term]) -> Term:
    arguments = match_arguments(name, *_signature(name), positional, named)
    return SUGAR[name](builder, **arguments) if name in SUGAR else _apply(OPS[name], builder, arguments)


def match_arguments(
    name: str,
    required: Sequence[str],
    optional: Sequence[str],
    positional: Sequence[Term],
    named: Mapping[str, Term],
    all_by_position: bool = False,
) -> dict[str, Term]:
    usage = f"call it as `{name}({', '.join([*required, *(f'{option}=...' for option in optional)])})`"
    by_position = [*required, *optional] if all_by_position else required
    if len(positional) > len(by_position):
        raise Error(f"too many positional arguments for `{name}`", help=usage)
    arguments = dict(zip(by_position, positional, strict=False))
    for keyword in named:
        if keyword in arguments:
            raise Error(f"the argument `{keyword}` is given twice", help=usage)
        if keyword not in required and keyword not in optional:
            known = [*required, *optional]
            help = own_keyword(keyword, known) or suggest(keyword, known, "its arguments")
            raise Error(f"`{name}` has no argument `{keyword}`", help=help)
    arguments.update(named)
    for parameter in required:
        if parameter not in arguments:
            raise Error(f"`{name}` needs the argument `{parameter}`", help=usage)
    return arguments


def type_arguments(name: str) -> set[int | str]:
    """The keywords and the positions at which a built-in function takes a type."""
    own = () if name in SUGAR else OPS[name].parameters
    keywords = {"type", "out"} | {each.name for each in own if each.kind == "type"}
    return {*keywords, *(position for position, keyword in enumerate(_signature(name)[0]) if keyword in keywords)}


def _signature(name: str) -> tuple[list[str], list[str]]:
    return _arguments_of(SUGAR[name] if name in SUGAR else OPS[name])


@cache
def _arguments_of(op: Op | Callable[..., Term]) -> tuple[list[str], list[str]]:
    """The required arguments and the optional ones. Those of sugar are its Python function's, less the builder."""
    if not isinstance(op, Op):
        _, *parameters = inspect.signature(op).parameters.values()
        needed = {parameter.name: parameter.default is parameter.empty for parameter in parameters}
    else:
        needed = dict.fromkeys(op.operands or (), True) | {
            each.name: each.default is REQUIRED for each in op.parameters
        }
        needed |= dict.fromkeys(op.optional, False)
    return [key for key in needed if needed[key]], [key for key in needed if not needed[key]]


def _apply(op: Op, builder: Builder, arguments: Mapping[str, Term]) -> Term:
    terms = {name: arguments[name] for name in (*(op.operands or ()), *op.optional) if name in arguments}
    given = {each: arguments.get(each.name, each.default) for each in op.parameters}

    def attributes(*operands: Value) -> dict[str, Any]:
        return {each.name: _attribute(each, term, *operands[:1]) for each, term in given.items() if term is not None}

    if op.family == "elementwise" and not op.selectors and all(type(term) in (int, float) for term in terms.values()):
        return _on_literals(op, list(terms.values()), attributes())
    alike = iter(builder.tensors([term for name, term in terms.items() if name not in op.selectors]))
    operands = [builder.tensor(term) if name in op.selectors else next(alike) for name, term in terms.items()]
    results = builder.node(op.name, *operands, **attributes(*operands)).results
    return results if results[1:] else results[0]


def _on_literals(op: Op, numbers: Sequence[Term], attrs: Mapping[str, Any]) -> Term:
    """A function of literals is a literal, so `x / sqrt(D)` works for any float type of x."""
    assert op.reference
    stays_integer = op.accepts(I32.format) and all(isinstance(number, int) for number in numbers)
    with np.errstate(all="ignore"):
        result = op.reference(*np.array(numbers, np.int64 if stays_integer else np.float64), **attrs)
    return int(result) if stays_integer else float(result)


def _attribute(parameter: Parameter, term: Term, x: Value | None = None) -> Any:
    """An axis is one of `x`."""
    name = parameter.name
    match parameter.kind:
        case "axis":
            assert x
            return _axis(term, x)
        case "flag":
            return as_flag(term, name)
        case "integer":
            return as_integer(term, f"`{name}`")
        case "integers":
            return _integers(term, name)
        case "choice":
            return _choice(term, name, parameter.choices)
        case "type":
            return as_type(term, name)
        case "number":
            if isinstance(term, bool) or not isinstance(term, int | float):
                raise Error(f"`{name}` cannot be {describe(term)}", help="use a number that is known at compile time")
            return float(term)
        case "amount":
            if isinstance(term, bool) or not isinstance(term, int | float) or not 0 <= term < math.inf:
                raise Error(f"`{name}` cannot be {describe(term)}", help="use a finite number, 0 or more, such as 1e-5")
            return float(term)


def _choice(term: Term, what: str, options: Sequence[str]) -> str:
    if not isinstance(term, str) or term not in options:
        raise Error(f"`{what}` cannot be {describe(term)}", help="use " + " or ".join(f'"{o}"' for o in options))
    return term


def _integers(term: Term, what: str) -> tuple[int, ...]:
    if not isinstance(term, list):
        raise Error(f"`{what}` must be a list, not {describe(term)}", help="write it in brackets, as `[1, 0]`")
    return tuple(as_integer(entry, f"each entry of `{what}`") for entry in term)


def _axis(term: Term, x: Value) -> int:
    axis, rank = as_integer(term, "`axis`"), len(x.shape)
    if not -rank <= axis < rank:
        help = f"use {-rank} to {rank - 1}" if rank else "give it one with `reshape(x, [1])`"
        raise Error(f"{x.type} has no axis {axis}", help=help)
    return axis % rank


def _cast(builder: Builder, x: Term, type: Term) -> Term:
    type = as_type(type, "cast")
    if isinstance(x, int | float):
        return builder.constant(x, type)
    return builder.value("cast", builder.tensor(x), dtype=type)


def _shape(builder: Builder, x: Term) -> Term:
    return [] if isinstance(x, int | float) else [*builder.tensor(x).shape]


def _dtype(builder: Builder, x: Term) -> Term:
    return natural_dtype([x]) if isinstance(x, int | float) else builder.tensor(x).dtype


def _len(builder: Builder, x: Term) -> Term:
    if isinstance(x, list):
        return len(x)
    if not (isinstance(x, Value) and x.shape):
        raise Error(f"`len` needs a list or a tensor with an axis, not {describe(x)}", help="a rank is `len(shape(x))`")
    return x.shape[0]


def _matmul(builder: Builder, a: Term, b: Term, out: "Term | None" = None) -> Term:
    a, b = builder.tensors([a, b])
    return multiply(builder, a, b, **({} if out is None else {"out": as_type(out, "out")}))


def _reshape(builder: Builder, x: Term, shape: Term) -> Term:
    x, lengths = builder.tensor(x), _integers(shape, "shape")
    known = math.prod(length for length in lengths if length != -1)
    if lengths.count(-1) == 1 and known > 0 and x.type.elements % known == 0:
        lengths = tuple(x.type.elements // known if length == -1 else length for length in lengths)
    return builder.value("reshape", x, shape=lengths)


def _transpose(builder: Builder, x: Term, axes: "Term | None" = None) -> Term:
    x = builder.tensor(x)
    order = range(len(x.shape))[::-1] if axes is None else _integers(axes, "axes")
    return builder.value("transpose", x, axes=tuple(_axis(axis, x) for axis in order))


def _concat(builder: Builder, tensors: Term, axis: Term = 0) -> Term:
    if not isinstance(tensors, list) or not tensors:
        raise Error("`concat` needs a list of one or more tensors", help="write `concat([a, b], axis=0)`")
    operands = builder.tensors(tensors)
    return builder.value("concat", *operands, axis=_axis(axis, operands[0]))


def _reduce(op: str, builder: Builder, x: Term, axis: "Term | None" = None, keepdims: Term = False) -> Term:
    x, keepdims = builder.tensor(x), as_flag(keepdims, "keepdims")
    listed: Sequence[Term] = range(len(x.shape)) if axis is None else axis if isinstance(axis, list) else [axis]
    axes = tuple(sorted(_axis(entry, x) for entry in listed))
    return builder.value(op, x, axes=axes, keepdims=keepdims) if axes else x


def _locate(op: str, builder: Builder, x: Term, axis: "Term | None" = None, keepdims: Term = False) -> Term:
    x, keepdims = builder.tensor(x), as_flag(keepdims, "keepdims")
    if axis is not None or len(x.shape) == 1:
        return builder.value(op, x, axis=0 if axis is None else _axis(axis, x), keepdims=keepdims)
    flat = builder.value("reshape", x, shape=(x.type.elements,))
    position = builder.value(op, flat, axis=0, keepdims=False)
    return builder.value("reshape", position, shape=(1,) * len(x.shape)) if keepdims else position


def _cumsum(builder: Builder, x: Term, axis: "Term | None" = None) -> Term:
    x = builder.tensor(x)
    if axis is None and len(x.shape) != 1:
        x = builder.value("reshape", x, shape=(x.type.elements,))
    return builder.value("cumsum", x, axis=0 if axis is None else _axis(axis, x))


def _tril(builder: Builder, x: Term, k: Term = 0) -> Term:
    """A choice by a mask, which the host makes. As in NumPy, a vector stands for each row of a square."""
    x, k = builder.tensor(x), as_integer(k, "`k`")
    if not x.shape or not OPS["where"].accepts(x.dtype.format):
        help = "convert it with `cast(x, f16)`" if x.shape else "it needs a matrix, or a stack of them"
        raise Error(f"`tril` cannot take {x.type}", help=help)
    rows, columns = (x.shape * 2)[-2:]
    row = builder.value("reshape", builder.value("arange", n=rows), shape=(rows, 1))
    last = builder.value("add", row, builder.constant(min(max(k, -rows), columns), I32))
    kept = builder.value("le", builder.value("arange", n=columns), last)
    return builder.value("where", kept, x, builder.constant(0, x.dtype))


def _sqdist(builder: Builder, points: Term, queries: Term, expand: Term = False, norms: "Term | None" = None) -> Term:
    operands, expand = builder.tensors([points, queries]), as_flag(expand, "expand")
    points = operands[0]
    if norms is not None:
        operands.append(builder.tensor(norms))
    elif expand and len(points.shape) == 2 and OPS["sqdist"].accepts(points.dtype.format):
        squares = builder.value("mul", points, points)
        operands.append(builder.value("sum", squares, axes=(1,), keepdims=False))
    return builder.value("sqdist", *operands, expand=expand)


def _update(builder: Builder, x: Term, block: Term, at: "Term | None" = None) -> Term:
    if not isinstance(at, list):
        raise Error("`update` needs a list of starts", help="write `update(cache, new, at=[position])`")
    x, block = builder.tensors([x, block])
    return builder.value("update", *_update_operands(builder, x, block, at))


def _update_each(builder: Builder, x: Term, block: Term, at: "Term | None" = None, axis: "Term | None" = None) -> Term:
    """By default the entries are those of the block's first axis, and one `at` is for the axis after it."""
    if at is None:
        raise Error("`update_each` needs starts", help="write `update_each(cache, new, at=positions)`")
    x, block = builder.tensors([x, block])
    axis = _axis(max(len(x.shape) - max(len(block.shape), 1), 0) if axis is None else axis, x)
    starts: list[Term] = at if isinstance(at, list) else [*[0] * (axis + 1), at]
    return builder.value("update_each", *_update_operands(builder, x, block, starts), axis=axis)


def _update_operands(builder: Builder, x: Value, block: Value, starts: Sequence[Term]) -> list[Value]:
    if len(block.shape) < len(x.shape):
        block = builder.value("reshape", block, shape=with_rank(block.shape, len(x.shape)).shape)
    return [x, block, *(builder.tensor(start, I32) for start in starts)]


def _attention(
    builder: Builder,
    q: Term,
    k: Term,
    v: Term,
    scale: "Term | None" = None,
    causal: Term = False,
    offset: "Term | None" = None,
    mask: "Term | None" = None,
    window: "Term | None" = None,
    softcap: "Term | None" = None,
) -> Term:
    operands, causal = builder.tensors([q, k, v]), as_flag(causal, "causal")
    q, k = operands[:2]
    if causal:
        last = sum(k.shape[-2:-1]) - sum(q.shape[-2:-1])
        operands.append(builder.tensor(last if offset is None else offset, I32))
    elif offset is not None:
        raise Error("`offset` says which keys a causal attention sees", help="add `causal=true`")
    if mask is not None:
        operands.append(builder.tensor(mask))
    given = {"scale": default_scale(q.type) if scale is None else scale, "causal": causal}
    given |= {name: term for name, term in (("window", window), ("softcap", softcap)) if term is not None}
    attrs = {
        each.name: _attribute(each, given[each.name]) for each in OPS["attention"].parameters if each.name in given
    }
    return builder.value("attention", *operands, **attrs)


SUGAR: dict[str, Callable[..., Term]] = {
    **{op.name: partial(_reduce, op.name) for op in OPS.values() if op.family == "reduction"},
    **{name: partial(_locate, name) for name in ("argmin", "argmax")},
    **SLIDING,
    "attention": _attention,
    "cast": _cast,
    "concat": _concat,
    "cumsum": _cumsum,
    "dtype": _dtype,
    "len": _len,
    "matmul": _matmul,
    "reshape": _reshape,
    "shape": _shape,
    "sqdist": _sqdist,
    "transpose": _transpose,
    "tril": _tril,
    "update": _update,
    "update_each": _update_each,
}
# The others are operators, subscripts, declarations, literals and loops, and collectives, which the planner adds.
FUNCTIONS = SUGAR.keys() | {
    op.name
    for op in OPS.values()
    if not op.symbol and "states_type" not in op.traits and op.family not in ("index", "loop", "collective")
}
