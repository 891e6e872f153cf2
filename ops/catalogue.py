"""The registry of every op, and of every routine that a kernel's stage can name.

A file of this folder, or of a family's folder in it, adds its own by defining `OPS`. Users' ops are registered later.
"""

import math
from importlib import import_module
from pkgutil import iter_modules

from tilewright import ops
from tilewright.base.arrays import Ints
from tilewright.base.dtypes import I32, DType, TensorType
from tilewright.base.errors import Error
from tilewright.base.formats import FORMATS
from tilewright.ops.kernel import Kernel, Routine
from tilewright.ops.record import Attrs, Op, Types, Use

MAX_RANK = 8
MAX_ELEMENTS = 2**40

_ABOVE = f"{ops.__name__}.plugins"  # which adds to this registry
_TOP = [import_module(each.name) for each in iter_modules(ops.__path__, f"{ops.__name__}.") if each.name != _ABOVE]
# The folders below a family's hold compiled loops, whose import would load Numba.
_FILES = _TOP + [
    import_module(each.name)
    for family in _TOP
    for each in iter_modules(getattr(family, "__path__", ()), f"{family.__name__}.")
]
OPS: dict[str, Op] = {op.name: op for file in _FILES for op in vars(file).get("OPS", ())}
ROUTINES: dict[str, Routine] = {name: routine for op in OPS.values() for name, routine in op.routines.items()}


def register(op: Op) -> None:
    OPS[op.name] = op
    ROUTINES.update(op.routines)


def priced_arguments(kernel: Kernel, arguments: Ints) -> Ints:
    """The columns of `arguments` that a call's price depends on."""
    columns = (arguments[:, ROUTINES[stage.routine].priced_arguments] for stage in kernel.stages)
    return max(columns, key=lambda each: each.size)


def result_types(name: str, operands: Types, attrs: Attrs, stated: TensorType | None) -> Types:
    """Applies an op's type rule. The errors have no span: the caller knows the place."""
    op = OPS[name]
    use = Use(op, operands, attrs, stated)
    if op.operands is not None and not 0 <= len(operands) - len(op.operands) <= len(op.optional):
        raise Error(f"{use.label} takes {len(op.operands)} operands, not {len(operands)}")
    for operand in operands:
        if not op.accepts(operand.dtype.format):
            raise _wrong_format(use, operand.dtype)
    results = op.rule(use)
    for result in results:
        _check_size(result)
    return results


def _wrong_format(use: Use, dtype: DType) -> Error:
    accepted = [format for format in FORMATS.values() if use.op.accepts(format)]
    help = f"convert it with `cast(x, {accepted[0].name})`"
    if dtype.format.is_for_products:
        help = f"{dtype.kind} can only be cast, rearranged or multiplied with `@`; convert it with `cast(x, f16)`"
    elif use.op.symbol == "/" and dtype == I32:
        help = f"use `//`, or {help}"
    elif not accepted[0].is_number:
        help = "put each comparison in parentheses, as in `(a < b) & (c < d)`"
    return Error(f"{use.label} needs {' or '.join(format.name for format in accepted)}, not {dtype}", help=help)


def _check_size(result: TensorType) -> None:
    if len(result.shape) > MAX_RANK:
        raise Error(f"{len(result.shape)} axes are over the limit of {MAX_RANK}", help="merge some axes")
    if any(length < 0 for length in result.shape):
        raise Error(f"{result} has a negative length", help="lengths must be 0 or more")
    if math.prod(max(length, 1) for length in result.shape) > MAX_ELEMENTS:
        raise Error(f"{result} is over the limit of {MAX_ELEMENTS:,} elements", help="use smaller dimensions")
