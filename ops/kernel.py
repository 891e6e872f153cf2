"""A kernel is a short list of stages, each the call of one routine: a producer, then its epilogue."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import DType
from tilewright.base.lazy import lazy
from tilewright.ops.blocks import Block


class Input(Struct, frozen=True):
    """An operand of the call, read from SRAM."""

    index: int


class StageResult(Struct, frozen=True):
    stage: int
    index: int = 0


class Scalar(Struct, frozen=True):
    """A literal in the kernel's code."""

    value: float | int | bool
    dtype: DType


Ref: TypeAlias = Input | StageResult | Scalar


class Stage(Struct, frozen=True, cache_hash=True, dict=True):
    routine: str
    args: tuple[Ref, ...]
    dtypes: tuple[DType, ...]
    attrs: tuple[tuple[str, Any], ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    @lazy
    def _by_name(self) -> dict[str, Any]:
        return dict(self.attrs)

    @property
    def follows_data(self) -> bool:
        """Whether this use of a routine is charged by the data, though others are not."""
        return bool(dict(self.attrs).get("follows_data"))

    @property
    def in_library(self) -> bool:
        """Whether it is a library's way to do this, which a kernel of one's own need not follow."""
        return bool(dict(self.attrs).get("in_library"))

    @property
    def name(self) -> str:
        attrs, routine = dict(self.attrs), self.routine.partition("~")[0]  # an op that was defined again has a number
        return str(attrs.get("name") or attrs.get("method", routine))


def stage(routine: str, args: Sequence[Ref], *dtypes: DType, **attrs: Any) -> Stage:
    return Stage(routine, tuple(args), dtypes, tuple(attrs.items()))


class Kernel(Struct, frozen=True, cache_hash=True):
    """Every stage rounds its results to their types; those in `stored` are also written to SRAM."""

    stages: tuple[Stage, ...]
    stored: tuple[StageResult, ...]

    @property
    def streamed(self) -> bool:
        """Whether it was set up in advance, and works on an operand while that arrives."""
        return bool(dict(self.stages[0].attrs).get("streamed"))

    @property
    def name(self) -> str:
        return "+".join(stage.name for stage in self.stages)


def one_stage(routine: str, operands: int, *dtypes: DType, **attrs: Any) -> Kernel:
    only = stage(routine, [Input(index) for index in range(operands)], *dtypes, **attrs)
    return Kernel((only,), tuple(StageResult(0, index) for index in range(len(dtypes))))


class Signature(NamedTuple):
    """The shards of one call. Values that never leave the kernel have the shape and order of `domain`."""

    operands: tuple[Block, ...]
    results: tuple[Block, ...]
    domain: Block


class Part(NamedTuple):
    """Work that one law can price. `traits` name it, the most specific first.

    A law of the first name is for the whole of it. The work of any other is charged `passes` times.
    A routine that is a loop over other kernels has a part for each: it `calls` that one so often, each time with
    a launch, on operands of the type `reads`, to make the block `makes`.
    Where a machine has no law for it, it is the parts in `otherwise`, or takes the cycles of the formula `work`.
    """

    traits: tuple[str, ...]
    sizes: Mapping[str, Any] = {}
    flops: int = 0
    passes: float = 1
    calls: Any = None
    reads: DType | None = None
    makes: Block | None = None
    otherwise: tuple["Part", ...] = ()
    work: str = ""


class Computed(NamedTuple):
    """What a stage made for a batch of tiles, and, where the data decides its cost, the work it counted."""

    results: tuple[Array, ...]
    counts: Mapping[str, Ints] = {}
    tallies: Ints | None = None  # for the profile: the loads of experts, or the useful and all products of a format
    arguments: Ints | None = None  # by tile, to be priced by in place of the call's own
    left_range: bool = False  # of a routine that works in place: whether it wrote an infinity or a NaN


@dataclass(frozen=True)
class Routine:
    """What a tile computes, and what it is charged for.

    `compute` takes real values with one leading axis for the tiles, and each tile's integer arguments.
    `parts` takes the shards of the stage's arguments and first result, and one tile's `priced_arguments`.
    If the first of those `counts_blocks`, among which the others are shared, then more of it can mean less work.
    One that `picks_rows` only indexes its first operand, by `[tiles, rows]`, so the other rows need not be read.
    One that works `in_place` takes all of SRAM as f32, and `[tile, operand or result]`: where each starts in that.
    """

    compute: Callable[[Stage, Sequence[Array], Ints], Computed]
    parts: Callable[[Stage, Sequence[Block], Block, Sequence[int]], list[Part]]
    data_dependent: bool = field(default=False, kw_only=True)
    counts_blocks: bool = field(default=False, kw_only=True)
    picks_rows: bool = field(default=False, kw_only=True)
    in_place: bool = field(default=False, kw_only=True)
    priced_arguments: slice = field(default_factory=lambda: slice(0), kw_only=True)
