"""Ops on one, two and three tensors."""

import numpy as np
from scipy import special

from . import configs as tt
from .configs import require
from .device import FLOATS, Tensor, api, launch, tiled


def _gelu(x, by_table):
    if not by_table:
        return x * special.ndtr(x)
    lines = (
        (0.5, 0.1928, -1e-4),
        (1, 0.4939, -0.1605),
        (1.5, 0.6189, -0.2797),
        (2, 0.6099, -0.2635),
        (3, 0.5402, -0.1194),
    )
    even = np.select([abs(x) < end for end, _, _ in lines], [a * abs(x) + b for _, a, b in lines], abs(x) / 2)
    return x / 2 + even


_UNARY = {
    "RELU": lambda x: np.maximum(x, 0),
    "ABS": np.abs,
    "NEG": np.negative,
    "FLOOR": np.floor,
    "SILU": lambda x: x * special.expit(x),
    "SIN": np.sin,
    "COS": np.cos,
    "LOG": np.log,
    "EXP": lambda x, is_fast=0: np.exp(x),
    "SQRT": lambda x, is_fast=0: np.sqrt(x),
    "RSQRT": lambda x, is_fast=0: 1 / np.sqrt(x),
    "TANH": lambda x, is_fast=0: np.tanh(x),
    "ERF": lambda x, is_fast=0: special.erf(x),
    "SIGMOID": lambda x, faces=4, is_fast=0: special.expit(x),
    "SOFTPLUS": lambda x, beta=1, limit=20: np.where(beta * x > limit, x, np.log1p(np.exp(beta * x)) / beta),
    "GELU": _gelu,
    "GELU_TANH": lambda x: x * special.expit(2 * 0.7978845608 * (x + 0.044715 * x**3)),
    "SQUARE": np.square,
    "HARDTANH": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "ADD_UNARY_SFPU": np.add,
    "SUB_UNARY_SFPU": np.subtract,
    "MUL_UNARY_SFPU": np.multiply,
    "DIV_UNARY_SFPU": np.divide,
    "POWER": np.power,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "RSUB": lambda x, n: n - x,
    "RDIV": lambda x, n: n / x,
    "RPOW": lambda x, n: np.power(np.float32(n), x),
    "TYPECAST": lambda x, old, new: x,
}
_BINARY = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide, "pow": np.power}
_BINARY |= {"remainder": np.mod, "maximum": np.maximum, "minimum": np.minimum, "lt": np.less, "le": np.less_equal}
_BINARY |= {"gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal}
_BINARY |= {"logical_and": np.logical_and, "logical_or": np.logical_or}
_CHAINED = (tt.float32, tt.bfloat16, tt.bfloat8_b)


def applied(functions, x):
    for own in functions:
        x = _UNARY[own.op_type.name](x, *(n for n in (own.first, own.second) if n is not None))
    return x


def _elementwise(program, operands, compute, dtype, memory):
    """Operands may be numbers, and tensors broadcast."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    tiled(*tensors)
    kinds = {"float" if each.dtype in FLOATS else each.dtype for each in tensors}
    require(len(kinds) == 1, "operands are all floats, or of one type")

    def on_arrays(*arrays):
        given = iter(arrays)
        return compute(*(next(given) if isinstance(each, Tensor) else each for each in operands))

    shape = np.broadcast_shapes(*(each.shape for each in tensors))
    return launch(program, tensors, on_arrays, shape, dtype or tensors[0].dtype, memory)


def _unary(name, compute, types=_CHAINED):
    @api(name)
    def function(x, *, memory_config):
        require(x.dtype in types, "a function takes this type")
        return _elementwise("Unary", [x], compute, None, memory_config)

    return function


@api("gelu")
def gelu(x, *, variant, memory_config):
    name, *given = {"Accurate": ("GELU", 0), "FastLut": ("GELU", 1), "Tanh": ("GELU_TANH",)}[variant.name]
    return unary_chain(x, [tt.UnaryWithParam(tt.UnaryOpType[name], *given)], memory_config=memory_config)


@api("unary_chain")
def unary_chain(x, chain, *, memory_config):
    casts = [own for own in chain if own.op_type == tt.UnaryOpType.TYPECAST]
    require(casts in ([], chain[-1:]), "a cast ends its chain")
    require(all(own.first == x.dtype.value for own in casts), "a cast names its operand's type")
    dtype = tt.DataType(casts[0].second) if casts else x.dtype
    require(x.dtype in _CHAINED and dtype in _CHAINED, "a function takes this type")
    return _elementwise("Unary", [x], lambda x: applied(chain, x), dtype, memory_config)


def _binary(name, compute):
    @api(name)
    def function(a, b, *, memory_config, dtype=None, activations=(), **before):
        require(isinstance(a, Tensor) or name in ("add", "subtract", "multiply", "divide"), "a tensor comes first")
        chains = [before.pop(f"input_tensor_{side}_activations", ()) for side in "ab"]
        require(not before, "there is such a keyword")
        is_float = (a if isinstance(a, Tensor) else b).dtype in FLOATS
        require(is_float or not (activations or any(chains) or name in ("divide", "pow")), "integers take this op")
        require(dtype is None or (dtype in FLOATS) == is_float, "floats give floats")

        def on_arrays(a, b):
            return applied(activations, compute(applied(chains[0], a), applied(chains[1], b)))

        return _elementwise("BinaryNg", [a, b], on_arrays, dtype, memory_config)

    return function


@api("pow")
def _pow(a, b, *, memory_config, **fused):
    require(isinstance(b, Tensor) or not fused, "a power of a number fuses nothing")
    return _binary("pow", np.power).__wrapped__(a, b, memory_config=memory_config, **fused)


@api("floor_div")
def floor_div(a, b, *, memory_config):
    require(isinstance(a, Tensor) and a.dtype in FLOATS, "integers take this op")
    return _elementwise("BinaryNg", [a, b], np.floor_divide, None, memory_config)


@api("where")
def where(condition, a, b, *, memory_config):
    require(all(each.dtype == condition.dtype for each in (a, b) if isinstance(each, Tensor)), "one type for `where`")
    return _elementwise("Ternary", [condition, a, b], np.where, None, memory_config)


@api("clamp")
def clamp(x, low, high, *, memory_config):
    require(isinstance(x, Tensor) and isinstance(low, Tensor) == isinstance(high, Tensor), "bounds are of one kind")
    return _elementwise("Ternary", [x, low, high], _UNARY["HARDTANH"], None, memory_config)


_PLAIN = "floor silu sin cos log exp sqrt rsqrt tanh erf sigmoid softplus"
FUNCTIONS = {name: _unary(name, _UNARY[name.upper()]) for name in _PLAIN.split()}
FUNCTIONS |= {name: _unary(name, _UNARY[name.upper()], (*_CHAINED, tt.int32)) for name in ("relu", "abs", "neg")}
FUNCTIONS |= {"nez": _unary("nez", lambda x: x != 0, (*_CHAINED, tt.int32))}
FUNCTIONS |= {"logical_not": _unary("logical_not", np.logical_not)}
FUNCTIONS |= {name: _binary(name, compute) for name, compute in _BINARY.items()} | {"pow": _pow}
FUNCTIONS |= {function.__name__: function for function in (gelu, unary_chain, floor_div, where, clamp)}
