"""What the record of an op holds, and what its type rule sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tilewright.base.dtypes import F16, DType, TensorType
from tilewright.base.errors import Error

Family: TypeAlias = Literal[
    "source",
    "elementwise",
    "shape",
    "reduction",
    "rowwise",
    "product",
    "selection",
    "irregular",
    "factorization",
    "control",
]
Types: TypeAlias = tuple[TensorType, ...]

FLOATS = ("f32", "f16")
NUMBERS = (*FLOATS, "i32")
UNPACKED = (*NUMBERS, "bool")
ANY = (*UNPACKED, "f8")


@dataclass(frozen=True)
class Use:
    """What a type rule sees. `stated` is the result type of an op whose operands do not imply it."""

    op: str
    label: str
    operands: Types
    attrs: Mapping[str, Any]
    stated: TensorType | None


@dataclass(frozen=True)
class OpDef:
    family: Family
    arity: int | None  # None where it varies
    kinds: tuple[str, ...]  # the element types that its operands may have
    rule: Callable[[Use], Types]
    symbol: str | None = None


def common_dtype(use: Use, operands: Sequence[TensorType]) -> DType:
    first = operands[0].dtype
    for other in (operand.dtype for operand in operands):
        if other != first:
            target = next((t for t in (first, other) if t.kind in FLOATS), F16 if first.is_float else first)
            help = f"convert one of them, as in `cast(x, {F16 if F16 in (first, other) else target})`"
            raise Error(f"{use.label} mixes {first} and {other}", help=help)
    return first
