"""What LU and QR share: routines on one tile's block, whose arguments say which rows and columns a pass touches."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import F32
from tilewright.base.formats import Format
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.tolerance import UNIT

TINY = F32.format.smallest_normal

Parts: TypeAlias = Callable[[Any, int, int], list[Part]]  # of a tile's arguments, and its block's rows and columns


def only_f32(format: Format) -> bool:
    return format == F32.format


def rounding_of(matrix: Array) -> float:
    """A factorization is judged by what its factors multiply to: their own errors grow with the condition."""
    return float(8 + 2 * max(matrix.shape)) * UNIT


def counted(flops: Any = 0, **counts: Any) -> list[Part]:
    """Scalar `steps`, `divides` and `roots`; vector `ops`, and their elements, plain or as multiply-adds."""
    zeros = dict.fromkeys(("steps", "divides", "roots", "ops", "elements", "multiply_adds"), 0)
    return [Part(("factorization",), zeros | counts, flops)]


def block_step(
    arguments: Callable[..., Any], compute: Callable[[Any, Array], Array], parts: Callable[[int, int], list[Part]]
) -> Routine:
    """`compute` takes the arguments as columns, and the blocks. Its `parts` depend only on the block's sides."""

    def run(stage: Stage, args: Sequence[Array], table: Ints) -> Computed:
        return Computed((compute(arguments(*table.T), args[0].reshape(len(table), *stage["block"])),))

    return Routine(run, lambda stage, args, result, values: parts(*stage["block"]))


def pass_step(module: str, arguments: Callable[..., Any], parts: Parts) -> Routine:
    """It works in place, by the function of its name in a `module` of `compiled`."""
    compiled = cache(lambda name: getattr(import_module(f"{__package__}.compiled.{module}"), name))

    def run(stage: Stage, args: Sequence[Array], table: Ints) -> Computed:
        return Computed((), left_range=not compiled(stage.routine)(*args, table, *stage["block"]))

    def price(stage: Stage, args: Sequence[Block], result: Block, values: Sequence[int]) -> list[Part]:
        return parts(arguments(*values), *stage["block"])

    return Routine(run, price, in_place=True, priced_arguments=slice(None))
