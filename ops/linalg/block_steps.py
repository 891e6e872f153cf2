"""What LU and QR share: routines on one tile's block, whose arguments say which rows and columns a pass touches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import F32
from tilewright.base.formats import Format
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.tolerance import UNIT

TINY = F32.format.smallest_normal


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
    arguments: Callable[..., Any], compute: Callable[..., Any], parts: Callable[[Any, int, int], list[Part]]
) -> Routine:
    """`compute` takes the arguments as columns, and the operands; `parts` takes them and the block's shape."""

    def run(stage: Stage, args: Sequence[Array], table: Ints) -> Computed:
        first = args[0].reshape(len(table), *stage["block"]) if stage["on_block"] else args[0]
        results = compute(arguments(*table.T), first, *args[1:])
        return Computed(results if isinstance(results, tuple) else (results,))

    def price(stage: Stage, args: Sequence[Block], result: Block, values: Sequence[int]) -> list[Part]:
        return parts(arguments(*values), *stage["block"])

    return Routine(run, price, mixes_work=True, priced_arguments=slice(None))


def each_tile(block: Array) -> Ints:
    return np.arange(len(block))
