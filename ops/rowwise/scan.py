"""`cumsum`: the running totals along one axis, which a tile holds whole."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, numbers
from tilewright.ops.rowwise.rows import along_rows, same_as_operand
from tilewright.ops.rules import wide
from tilewright.ops.tolerance import UNIT, Specimen


def _cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(wide(x), axis)


def _tile_cumsum(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    return Computed((np.add.accumulate(args[0], stage["axis"] + 1, args[0].dtype),))


def _parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    """Without a law of its own, it is a reduction's sweep up and another down, which writes the totals."""
    width = result.shape[stage["axis"]]
    return [Part(("cumsum", "reduce"), {"R": result.elements // width, "W": width}, result.elements, passes=2)]


def _tolerance(trial: Specimen) -> Array:
    """Each addition rounds a running total, and those are the results."""
    return 2 * UNIT * _cumsum(trial.size, **trial.attrs)


OPS = (
    Op(
        "cumsum",
        "rowwise",
        ("x",),
        numbers,
        same_as_operand,
        _cumsum,
        parameters=(Parameter("axis", "axis"),),
        index_map=along_rows,
        routines={"cumsum": Routine(_tile_cumsum, _parts)},
        tolerance=_tolerance,
    ),
)
