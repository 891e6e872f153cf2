"""Which part of each tensor one tile holds. A tile program has only addresses, so this comes from its plan."""

import math
from itertools import starmap

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.cursors import Cursor
from tilewright.low.program import DramAccess
from tilewright.machine.description import Machine
from tilewright.mid.ir.steps import Plan, Tensor, each_step


class Slices:
    def __init__(self, plan: Plan, whole: Machine, tile: int) -> None:
        y, x = divmod(tile, whole.grid[0])
        # A plan for a corner of a machine numbers its tiles within that corner.
        self._tile = y * plan.machine.grid[0] + x if x < plan.machine.grid[0] else -1
        self._steps = [step for step, _ in each_step(plan.steps)]

    def read(self, step: int, buffer: str) -> str:
        return self._held(buffer, self._steps[step].reads + self._steps[step].writes)

    def written(self, step: int, buffer: str) -> str:
        return self._held(buffer, self._steps[step].writes)

    def _held(self, buffer: str, tensors: tuple[Tensor, ...]) -> str:
        for tensor in (each for each in tensors if each.name == buffer and not each.banking):
            partition = tensor.partition
            for shard in np.flatnonzero((partition.tiles == self._tile).any(axis=1)):
                passes = [str(cursor) for cursor, _ in tensor.stack]
                return _sliced(buffer, passes + _ranges(partition.origins()[shard], partition.extents()[shard]))
        return f"`{buffer}`"


def paged_slice(access: DramAccess, shard: int) -> str:
    """The part of an array of pages that one shard is read from, or written to."""
    array, window = access.asking.array, access.asking.window
    if access.indices:
        return f"what `{access.indices[0].held.name}` picks of `{array.name}`"
    start, corner = window.at(dict.fromkeys(window.loops, 0))
    axes = _ranges(access.shards.origins[shard] + corner, access.extents[shard])
    for cursor, axis, step in window.moves:
        axes[axis] += _onward(cursor, step)
    offset = str(start) + "".join(starmap(_onward, window.slices))
    is_dense = all(
        size == 1 or stride == math.prod(window.shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(window.shape, window.strides, strict=True))
    )
    if is_dense and window.shape == array.shape and offset == "0":
        return _sliced(array.name, axes)
    view = f"{list(window.shape)}" + f" with strides {list(window.strides)}" * (not is_dense)
    return f"[{', '.join(axes)}] of `{array.name}` as {view}" + f" from {offset}" * (offset != "0")


def _onward(cursor: Cursor, step: int) -> str:
    """How far the passes of a loop move an index from where the first has it."""
    if not cursor.loop:
        return ""
    first = cursor.at({cursor.loop: 0})
    return f" + {step}*({cursor} - {first})" if first else f" + {step}*{cursor}"


def _ranges(starts: Ints, extents: Ints) -> list[str]:
    return [f"{start}:{start + extent}" for start, extent in zip(starts.tolist(), extents.tolist(), strict=True)]


def _sliced(name: str, axes: list[str]) -> str:
    return f"`{name}`[{', '.join(axes)}]" if axes else f"`{name}`"
