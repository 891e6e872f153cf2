"""How an op is cut into passes, and the decision of how many."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.paging import CROWDED
from tilewright.mid.emit.tiling.body import Body
from tilewright.mid.ir import grids
from tilewright.ops.views import Cutout, ShapeOps, Sweep


class Along(NamedTuple):
    """Block i of a value has `length` places of this axis, from `start + i * step` on."""

    axis: int
    step: int
    length: int
    start: int = 0


class Cut(NamedTuple):
    """`along` has the values that it cuts, by their position among the op's operands and then its results."""

    count: int  # type: ignore[assignment]
    along: Mapping[int, Along]


Started: TypeAlias = "OpenKernel | Tiling | None"


@dataclass(frozen=True)
class Tiling:
    """An op as the same op on one block after another. `start` drafts that, as a strategy's `start` does.

    Operands are cut after their `views`, by position. With a `frame`, the result is cut in that shape, and is those ops
    of it. Past its ends, an operand reads as `fill`.
    """

    cuts: Sequence[Cut]
    start: Callable[[Body, Node], Started] = lambda body, node: None
    views: Mapping[int, ShapeOps] = field(default_factory=dict)
    frame: tuple[Shape, ShapeOps] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)  # that differ for a block
    fill: float = 0
    overlaps: bool = True


def cut(extent: int, block: int, axes: Mapping[int, int]) -> Cut:
    """Of one axis of each of some values, by their positions."""
    return Cut(ceil_div(extent, block), {position: Along(axis, block, block) for position, axis in axes.items()})


def cuts_by_broadcasting(node: Node, block: Shape) -> list[Cut]:
    """Of the first axes of the result into such blocks. An operand has those axes where they broadcast to it."""
    shape, cuts = node.result.shape, []
    for axis, length in enumerate(block):
        if length < shape[axis]:
            values = enumerate((*node.operands, node.result))
            own = ((position, value.shape, axis - len(shape) + len(value.shape)) for position, value in values)
            cuts.append(cut(shape[axis], length, {p: at for p, lengths, at in own if at >= 0 and lengths[at] > 1}))
    return cuts


def cuts_of_kept_axes(node: Node, block: Shape) -> list[Cut]:
    """Of an op's one operand into such blocks, along the axes that it does not reduce."""
    shape, kept, cuts = node.operands[0].shape, node.index_map.writes, []
    for place, axis in enumerate(kept):
        if block[axis] < shape[axis]:
            in_result = axis if len(node.result.shape) == len(shape) else place
            axes = {0: axis} | dict.fromkeys(range(1, 1 + len(node.results)), in_result)
            cuts.append(cut(shape[axis], block[axis], axes))
    return cuts


def cutout(shape: Shape, sweeps: Sequence[tuple[Cursor, int, Along]], fill: float = 0) -> Cutout:
    """`sweeps` has the cursor and the count of each cut of the value."""
    lengths = {along.axis: along.length for _, _, along in sweeps}
    own = (Sweep(along.axis, cursor, count, along.step, along.start) for cursor, count, along in sweeps)
    return Cutout(tuple(lengths.get(axis, extent) for axis, extent in enumerate(shape)), tuple(own), fill)


def block_of(extents: Shape, grains: Shape, passes: int) -> Shape:
    """For at least about that many passes. An axis is cut only once those before it are down to their grains."""
    block = []
    for extent, grain in zip(extents, grains, strict=True):
        units = ceil_div(extent, grain)
        count = next((n for n in grids.divisors(units) if passes <= n < 2 * passes), min(passes, units))
        block.append(min(extent, ceil_div(units, count) * grain))
        passes = ceil_div(passes, ceil_div(extent, block[-1]))
    return tuple(block)


def crowding(machine: Machine, values: Sequence[Value]) -> float:
    """Their bytes, as a multiple of those that crowd SRAM."""
    size = sum(value.type.elements * value.dtype.size for value in values)
    return size * CROWDED / (machine.tile_count * machine.tensor_bytes)


def choose_block(draft: Draft, node: Node, extents: Shape, grains: Shape, streamed: Sequence[Value] = ()) -> Shape:
    """Of the axes that may be cut. The search starts with the fewest passes that leave SRAM uncrowded.

    What goes through SRAM is all the operands and results, or else the `streamed` ones.
    """
    machine, key = draft.machine, f"{node.result.name}.passes"
    most = math.prod(map(ceil_div, extents, grains)) if machine.dram else 1
    share = crowding(machine, streamed or (*node.operands, *node.results))
    if (most == 1 or share * CROWDED < 1) and key not in draft.chooser.constraints:
        return extents

    def count(passes: float) -> int:
        return math.prod(map(ceil_div, extents, block_of(extents, grains, min(math.ceil(passes), most))))

    def fault(text: str) -> str | None:
        limit = f"it can be cut into at most {most:,} passes" if machine.dram else f"{machine.name} has no DRAM"
        return grids.count_fault(text) or (limit if int(text) > most else None)

    options = dict.fromkeys(str(count(max(share, 1) * factor)) for factor in (1, 2, 4, 16, 1 / 2, 1 / 4))
    return block_of(extents, grains, int(draft.chooser.decide(key, list(options), fault=fault, rounding=True)))
