"""The record of an op. Passes ask it questions, and never ask for an op by its name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from tilewright.base.arrays import Array
from tilewright.base.dtypes import TensorType
from tilewright.base.formats import Format
from tilewright.ops.index_map import IndexMap, IndexRule
from tilewright.ops.kernel import Routine
from tilewright.ops.tolerance import Residual, Specimen
from tilewright.ops.views import ShapeOps

# An op's family picks the strategy that plans it.
Family: TypeAlias = Literal[
    "input",
    "param",
    "state",  # stays on the device, where the next run finds its last binding
    "constant",  # has no operands, so the host makes it
    "loop",
    "view",  # rearranges one operand, and moves nothing until it is read
    "concat",
    "index",  # the slice of a loop's current pass
    "update",  # its first operand, with one block overwritten
    "elementwise",
    "rowwise",  # keeps its operand's shape, and needs one axis whole
    "reduction",
    "product",
    "window",  # slides over an image, so its tiles read halos
    "attention",
    "distance",
    "mapped",  # any other whose index map says all that there is to plan
    "selection",
    "irregular",
    "ragged",  # keeps its operand's shape, and needs each segment of its rows whole
    "elimination",
    "rotation",
    "collective",  # takes its operand from every chip
]
Trait: TypeAlias = Literal[
    "converts",  # changes the type and nothing else
    "states_type",  # its operands do not imply its result's type, so its reference is told it as `type`
    "picks",  # every element of its result is an element of its first operand, at a place that data chooses
    "divides",  # has no result for an integer divisor of 0
    "literal",  # a number that the model spells out, in its attribute `value`
    "multiplies",  # its result is the product of its two operands
    "convolves",  # each result is a sum over a window of its first operand, weighted by its second
    "dispatches",  # starts a mixture of experts
    "combines",  # ends one
    "sums",  # adds up the operands of all the chips
    "lingers",  # its result is still on its way while the ops after it run, up to the first that reads it
]
Types: TypeAlias = tuple[TensorType, ...]
Attrs: TypeAlias = Mapping[str, Any]

REQUIRED: Any = object()


class Parameter(NamedTuple):
    """An attribute, as a call in the language gives it. One whose default is None is left out unless it is given."""

    name: str
    kind: Literal["axis", "flag", "integer", "integers", "number", "amount", "choice", "type"]
    default: Any = REQUIRED
    choices: tuple[str, ...] = ()


class Moments(NamedTuple):
    """The routines that measure a part of a row as some `words` of f32, join such measures, and apply the last."""

    words: int
    measure: str
    join: str
    apply: str


@dataclass(frozen=True)
class Use:
    """An op, applied to operands of some types. `stated` is the first result's type, where it is known."""

    op: "Op"
    operands: Types
    attrs: Attrs
    stated: TensorType | None

    @property
    def label(self) -> str:
        return f"`{self.op.symbol or self.op.name}`"

    @property
    def result(self) -> TensorType:
        assert self.stated
        return self.stated


@dataclass(frozen=True, eq=False)
class Op:
    """`reference` takes arrays, and the attributes by keyword. It shares no arithmetic with the `routines`."""

    name: str
    family: Family
    operands: tuple[str, ...] | None  # as a call names them; None for any number
    accepts: Callable[[Format], bool]
    rule: Callable[[Use], Types]
    reference: Callable[..., Any] | None = None
    _: KW_ONLY
    optional: tuple[str, ...] = ()  # further operands, given by keyword
    selectors: tuple[str, ...] = ()  # the operands that are conditions or indices, and share no type with the rest
    parameters: tuple[Parameter, ...] = ()
    symbol: str = ""
    onnx: str = ""  # the ONNX op that means exactly this
    traits: tuple[Trait, ...] = ()
    signs: tuple[int, ...] = ()  # if its result is the sum of its operands, each times its sign

    index_map: Callable[[Use], IndexMap] | None = None
    index_rules: Callable[[Use], Mapping[int, IndexRule]] = lambda use: {}
    view: Callable[[Use], ShapeOps] | None = None

    routines: Mapping[str, Routine] = field(default_factory=dict)
    routine_for: Callable[[Attrs], str] | None = None  # where a family's strategy has more than one to pick from

    moments: Moments | None = None  # of an op on rows, if a row can be split

    tolerance: Callable[[Specimen], Array | None] | None = None  # without one, the result must be exact
    residuals: Callable[[Attrs, Array, Sequence[Array]], Iterator[Residual]] | None = None  # in its place
    # The least and greatest results that narrow partials can honestly give, at least where the mask is set.
    reach: Callable[[Specimen, Array], tuple[Array, Array]] | None = None
    in_phases: Callable[..., Array] | None = None  # its reference on a narrow multiplier, given the phases first

    carrier: object = None  # of a user's op: what a pickle holds, so that the op is defined where that is read

    @property
    def rearranges(self) -> bool:
        """Whether every element of its result is an element of an operand, at a place known in advance."""
        return self.family in ("view", "concat", "index")

    @property
    def is_declared(self) -> bool:
        return self.family in ("input", "param", "state")

    @property
    def converts(self) -> bool:
        return "converts" in self.traits

    def routine(self, attrs: Attrs) -> str:
        return self.routine_for(attrs) if self.routine_for else next(iter(self.routines))


def any_format(format: Format) -> bool:
    return True


def unscaled(format: Format) -> bool:
    return not format.is_for_products


def numbers(format: Format) -> bool:
    return format.is_number and not format.is_for_products


def floats(format: Format) -> bool:
    return format.is_float and not format.is_for_products


def truths(format: Format) -> bool:
    return not format.is_number
