"""The built-in functions. Each Python signature below, less the builder, is the one that users see."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error, suggest
from tilewright.frontend.graph.builder import Builder, Term, as_integer, describe
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.irregular_ops import QR_MODES, REDUCERS
from tilewright.frontend.graph.opdef import NUMBERS
from tilewright.frontend.graph.ops import OPS
from tilewright.frontend.graph.reference import ELEMENTWISE
from tilewright.frontend.language.syntax import TYPES_HELP


def call_builtin(builder: Builder, name: str, positional: Sequence[Term], named: Mapping[str, Term]) -> Term:
    required, optional = _parameters(name)
    return FUNCTIONS[name](builder, **match_arguments(name, required, optional, positional, named))


def match_arguments(
    name: str, required: Sequence[str], optional: Sequence[str], positional: Sequence[Term], named: Mapping[str, Term]
) -> dict[str, Term]:
    usage = f"call it as `{name}({', '.join([*required, *(f'{option}=...' for option in optional)])})`"
    if len(positional) > len(required):
        raise Error(f"too many positional arguments for `{name}`", help=usage)
    arguments = dict(zip(required, positional, strict=False))
    for keyword in named:
        if keyword in arguments:
            raise Error(f"the argument `{keyword}` is given twice", help=usage)
        if keyword not in required and keyword not in optional:
            help = suggest(keyword, [*required, *optional], "its arguments")
            raise Error(f"`{name}` has no argument `{keyword}`", help=help)
    arguments.update(named)
    for parameter in required:
        if parameter not in arguments:
            raise Error(f"`{name}` needs the argument `{parameter}`", help=usage)
    return arguments


@cache
def _parameters(name: str) -> tuple[list[str], list[str]]:
    _, *parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return required, [parameter.name for parameter in parameters if parameter.name not in required]


def _flag(term: Term, what: str) -> bool:
    if not isinstance(term, bool):
        raise Error(f"`{what}` must be true or false, not {describe(term)}", help=f"write `{what}=true`")
    return term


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


def _elementwise(op: str, builder: Builder, terms: Sequence[Term], **attrs: str) -> Term:
    """A function of literals is a literal, so `x / sqrt(D)` works for any float type of x."""
    if not all(type(term) in (int, float) for term in terms):
        return builder.value(op, *builder.tensors(terms), **attrs)
    stays_integer = OPS[op].kinds == NUMBERS and all(isinstance(term, int) for term in terms)
    with np.errstate(all="ignore"):
        result = ELEMENTWISE[op](*np.array(terms, np.int64 if stays_integer else np.float64), **attrs)
    return int(result) if stays_integer else float(result)


def _unary(op: str, builder: Builder, x: Term) -> Term:
    return _elementwise(op, builder, [x])


def _binary(op: str, builder: Builder, a: Term, b: Term) -> Term:
    return _elementwise(op, builder, [a, b])


def _gelu(builder: Builder, x: Term, approximate: Term = "tanh") -> Term:
    return _elementwise("gelu", builder, [x], approximate=_choice(approximate, "approximate", ("tanh", "none")))


def _where(builder: Builder, condition: Term, a: Term, b: Term) -> Term:
    return builder.value("where", builder.tensor(condition), *builder.tensors([a, b]))


def _cast(builder: Builder, x: Term, type: Term) -> Term:
    if not isinstance(type, DType):
        raise Error(f"`cast` needs a type, not {describe(type)}", help=TYPES_HELP)
    if isinstance(x, int | float):
        return builder.constant(x, type)
    return builder.value("cast", builder.tensor(x), dtype=type)


def _reshape(builder: Builder, x: Term, shape: Term) -> Term:
    x, lengths = builder.tensor(x), _integers(shape, "shape")
    known = math.prod(length for length in lengths if length != -1)
    if lengths.count(-1) == 1 and known > 0 and x.type.elements % known == 0:
        lengths = tuple(x.type.elements // known if length == -1 else length for length in lengths)
    return builder.value("reshape", x, shape=lengths)


def _broadcast(builder: Builder, x: Term, shape: Term) -> Term:
    return builder.value("broadcast", builder.tensor(x), shape=_integers(shape, "shape"))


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
    x, keepdims = builder.tensor(x), _flag(keepdims, "keepdims")
    listed: Sequence[Term] = range(len(x.shape)) if axis is None else axis if isinstance(axis, list) else [axis]
    axes = tuple(sorted(_axis(entry, x) for entry in listed))
    return builder.value(op, x, axes=axes, keepdims=keepdims) if axes else x


def _locate(op: str, builder: Builder, x: Term, axis: "Term | None" = None, keepdims: Term = False) -> Term:
    x, keepdims = builder.tensor(x), _flag(keepdims, "keepdims")
    if axis is not None or len(x.shape) == 1:
        return builder.value(op, x, axis=0 if axis is None else _axis(axis, x), keepdims=keepdims)
    flat = builder.value("reshape", x, shape=(x.type.elements,))
    position = builder.value(op, flat, axis=0, keepdims=False)
    return builder.value("reshape", position, shape=(1,) * len(x.shape)) if keepdims else position


def _softmax(builder: Builder, x: Term, axis: Term = -1) -> Term:
    x = builder.tensor(x)
    return builder.value("softmax", x, axis=_axis(axis, x))


def _layernorm(builder: Builder, x: Term, scale: Term, bias: Term, eps: Term = 1e-5) -> Term:
    if isinstance(eps, bool) or not isinstance(eps, int | float) or not 0 <= eps < math.inf:
        raise Error(f"`eps` cannot be {describe(eps)}", help="use a finite number, 0 or more, such as 1e-5")
    return builder.value("layernorm", *builder.tensors([x, scale, bias]), eps=float(eps))


def _topk(builder: Builder, x: Term, k: Term, axis: Term = -1, largest: Term = True) -> Term:
    x, k, largest = builder.tensor(x), as_integer(k, "`k`"), _flag(largest, "largest")
    return builder.node("topk", x, k=k, axis=_axis(axis, x), largest=largest).results


def _sqdist(builder: Builder, points: Term, queries: Term, expand: Term = False, norms: "Term | None" = None) -> Term:
    operands, expand = builder.tensors([points, queries]), _flag(expand, "expand")
    points = operands[0]
    if norms is not None:
        operands.append(builder.tensor(norms))
    elif expand and len(points.shape) == 2 and points.dtype.kind in OPS["sqdist"].kinds:
        squares = builder.value("mul", points, points)
        operands.append(builder.value("sum", squares, axes=(1,), keepdims=False))
    return builder.value("sqdist", *operands, expand=expand)


def _gather(builder: Builder, table: Term, indices: Term) -> Term:
    return builder.value("gather", builder.tensor(table), builder.tensor(indices))


def _scatter(builder: Builder, base: Term, indices: Term, updates: Term, reduce: Term = "none") -> Term:
    base, updates = builder.tensors([base, updates])
    return builder.value("scatter", base, builder.tensor(indices), updates, reduce=_choice(reduce, "reduce", REDUCERS))


def _reduce_by_key(builder: Builder, x: Term, keys: Term, num_keys: Term, weights: "Term | None" = None) -> Term:
    operands = [x, keys] if weights is None else [x, keys, weights]
    return builder.value("reduce_by_key", *map(builder.tensor, operands), num_keys=as_integer(num_keys, "`num_keys`"))


def _segment_sum(builder: Builder, x: Term, offsets: Term) -> Term:
    return builder.value("segment_sum", builder.tensor(x), builder.tensor(offsets))


def _csr_matvec(builder: Builder, rowptr: Term, columns: Term, values: Term, x: Term) -> Term:
    return builder.value("csr_matvec", *map(builder.tensor, [rowptr, columns, values, x]))


def _dispatch(builder: Builder, x: Term, experts: Term, num_experts: Term, capacity: Term) -> Term:
    count, capacity = as_integer(num_experts, "`num_experts`"), as_integer(capacity, "`capacity`")
    return builder.node("dispatch", *map(builder.tensor, [x, experts]), num_experts=count, capacity=capacity).results


def _combine(builder: Builder, buffers: Term, slots: Term, weights: Term) -> Term:
    return builder.value("combine", *map(builder.tensor, [buffers, slots, weights]))


def _lu(builder: Builder, a: Term, pivot: Term = True) -> Term:
    node = builder.node("lu", builder.tensor(a), pivot=_flag(pivot, "pivot"))
    return node.results if pivot else node.result


def _qr(builder: Builder, a: Term, mode: Term = "reduced") -> Term:
    node = builder.node("qr", builder.tensor(a), mode=_choice(mode, "mode", QR_MODES))
    return node.result if mode == "r" else node.results


_UNARY = ("abs", "relu", "silu", "sigmoid", "tanh", "erf", "exp", "log", "sqrt", "rsqrt")

FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{op: partial(_unary, op) for op in _UNARY},
    **{op: partial(_binary, op) for op in ("maximum", "minimum")},
    **{op: partial(_reduce, op) for op in ("sum", "mean", "max", "min")},
    **{op: partial(_locate, op) for op in ("argmin", "argmax")},
    "gelu": _gelu,
    "where": _where,
    "cast": _cast,
    "reshape": _reshape,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "concat": _concat,
    "softmax": _softmax,
    "layernorm": _layernorm,
    "topk": _topk,
    "sqdist": _sqdist,
    "gather": _gather,
    "scatter": _scatter,
    "reduce_by_key": _reduce_by_key,
    "segment_sum": _segment_sum,
    "csr_matvec": _csr_matvec,
    "dispatch": _dispatch,
    "combine": _combine,
    "lu": _lu,
    "qr": _qr,
}
