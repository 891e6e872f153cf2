"""What a drafter chose for a program, as its launch carries that for the export."""

from typing import NamedTuple, TypeAlias

from tilewright.base.arrays import Shape
from tilewright.mid.emit.draft import Placed
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.runtimes.ttnn.rules import attention, products, rows
from tilewright.mid.runtimes.ttnn.rules.fusions import Stage
from tilewright.ops.views import ShapeOps

Config: TypeAlias = products.Config | attention.Config | rows.Config | None


class Op(NamedTuple):
    """An op with what is fused into it. By stage, `operands` has where each tensor lies that the program reads.

    It works on a tensor of the shape `frame`, and each stage's result is its entry in `spaces` of that.
    """

    stages: tuple[Stage, ...]
    operands: tuple[tuple[Placed | None, ...], ...]
    result: Placed | None
    frame: Shape
    spaces: tuple[ShapeOps, ...]
    config: Config = None


class Copy(NamedTuple):
    source: Placed
    target: Tensor


class Copies(NamedTuple):
    """Each reads what was there before the program. With an `axis`, their one target is the sources joined along it."""

    parts: tuple[Copy, ...]
    axis: int | None = None
