"""Ops that make each element from the elements at the same place: how one is defined, and the exact ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints, always
from tilewright.base.dtypes import BOOL, TensorType
from tilewright.base.errors import Error
from tilewright.base.formats import Format
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Types, Use, any_format, floats, numbers, truths, unscaled
from tilewright.ops.rules import broadcast_shapes, common_dtype

UNARY, BINARY = ("x",), ("a", "b")


def each_element(function: Callable[..., Array], *classes: str, by_rows: bool = False, passes: int = 1) -> Routine:
    """`classes` are the names under which a law may price it, the most specific first."""

    def compute(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        return Computed((function(*args),))

    def parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
        tensors = [arg for arg in args if arg.shape]
        adds_row = any(always((arg.rows == 1) & (arg.columns == result.columns)) for arg in tensors)
        is_bias = function is np.add and len(tensors) == 2 and adds_row
        dense = not by_rows and all(always(arg.elements == result.elements) for arg in tensors)
        sizes = {"R": 1, "W": result.elements} if dense else {}
        sizes |= {"operand_tensors": len(tensors), "in_library": stage.in_library}
        return [Part(("bias", *classes) if is_bias else classes, sizes, result.elements, passes)]

    return Routine(compute, parts)


def _repaging_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    return [Part((stage["name"], "reorder"))]


# A library's copy from pages to pages. Its transfers move the elements, and its stage's name says what that takes.
_REPAGING = Routine(lambda stage, args, arguments: Computed((args[0],)), _repaging_parts)


def same_type(use: Use) -> Types:
    dtype = common_dtype(use, use.operands)
    return (TensorType(dtype, broadcast_shapes(use, [operand.shape for operand in use.operands])),)


def elementwise(
    name: str,
    operands: tuple[str, ...],
    accepts: Callable[[Format], bool],
    reference: Callable[..., Any],
    on_tile: Callable[..., Array],
    *,
    rule: Callable[[Use], Types] = same_type,
    priced_as: tuple[str, ...] = ("arithmetic",),
    passes: int = 1,
    **rest: Any,
) -> Op:
    routines = {name: each_element(on_tile, name, *priced_as, passes=passes), **rest.pop("routines", {})}
    return Op(name, "elementwise", operands, accepts, rule, reference, routines=routines, **rest)


def _exact(
    name: str, operands: tuple[str, ...], accepts: Callable[[Format], bool], function: Callable[..., Array], **rest: Any
) -> Op:
    """Of an op that IEEE 754 or the integers fix to the last bit, so that NumPy's serves on both sides."""
    return elementwise(name, operands, accepts, function, function, **rest)


def _comparison(use: Use) -> Types:
    return (TensorType(BOOL, same_type(use)[0].shape),)


def _where(use: Use) -> Types:
    if use.operands[0].dtype != BOOL:
        message = f"the condition of `where` must be bool, not {use.operands[0].dtype}"
        raise Error(message, help="compare it, as in `x != 0`")
    dtype = common_dtype(use, use.operands[1:])
    return (TensorType(dtype, broadcast_shapes(use, [operand.shape for operand in use.operands])),)


def _tile_clip(x: Array, low: Array, high: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(x, low), high))


_DIVISION = ("divide", "transcendental")

OPS = (
    _exact("add", BINARY, numbers, np.add, symbol="+", signs=(1, 1)),
    _exact("sub", BINARY, numbers, np.subtract, symbol="-", signs=(1, -1)),
    _exact("mul", BINARY, numbers, np.multiply, symbol="*", traits=("multiplies",)),
    _exact("div", BINARY, floats, np.divide, symbol="/", priced_as=_DIVISION),
    _exact("floordiv", BINARY, numbers, np.floor_divide, symbol="//", priced_as=_DIVISION, traits=("divides",)),
    _exact("mod", BINARY, numbers, np.mod, symbol="%", priced_as=_DIVISION, traits=("divides",)),
    _exact("neg", UNARY, numbers, np.negative, symbol="-", signs=(-1,)),
    _exact("abs", UNARY, numbers, np.abs),
    _exact("maximum", BINARY, numbers, np.maximum),
    _exact("minimum", BINARY, numbers, np.minimum),
    _exact("floor", UNARY, numbers, np.floor, onnx="Floor"),
    elementwise("clip", ("x", "low", "high"), numbers, np.clip, _tile_clip, passes=2),
    elementwise("relu", UNARY, numbers, lambda x: np.where(x <= 0, x.dtype.type(0), x), lambda x: np.maximum(x, 0)),
    _exact("lt", BINARY, numbers, np.less, symbol="<", rule=_comparison),
    _exact("le", BINARY, numbers, np.less_equal, symbol="<=", rule=_comparison),
    _exact("gt", BINARY, numbers, np.greater, symbol=">", rule=_comparison),
    _exact("ge", BINARY, numbers, np.greater_equal, symbol=">=", rule=_comparison),
    _exact("eq", BINARY, unscaled, np.equal, symbol="==", rule=_comparison),
    _exact("ne", BINARY, unscaled, np.not_equal, symbol="!=", rule=_comparison),
    _exact("and", BINARY, truths, np.logical_and, symbol="&"),
    _exact("or", BINARY, truths, np.logical_or, symbol="|"),
    _exact("not", UNARY, truths, np.logical_not, symbol="~"),
    _exact("where", ("condition", *BINARY), unscaled, np.where, rule=_where, selectors=("condition",)),
    # Every result is rounded to its type, and that is all there is to a cast.
    Op(
        "cast",
        "elementwise",
        UNARY,
        any_format,
        lambda use: (TensorType(use.attrs["dtype"], use.operands[0].shape),),
        lambda x, dtype: x,
        traits=("converts",),
        routines={"cast": each_element(lambda x: x, "cast", by_rows=True), "repage": _REPAGING},
    ),
)
