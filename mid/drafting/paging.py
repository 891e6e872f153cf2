"""Tensors in DRAM, and block floats: what can be read from either as it lies."""

import math
from itertools import pairwise
from typing import Literal

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.machine.dram import Window
from tilewright.mid.drafting.choices import Chooser
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.plan.layout import Layout, Partition, first_tiles, split
from tilewright.mid.plan.steps import Tensor
from tilewright.mid.plan.view import compose
from tilewright.ops.views import ShapeOps

READS, WRITES = 0, 1  # the networks on which data does not run along the banks' own columns
CROWDED = 4  # what is over one such share of all SRAM is first tried in DRAM


def in_dram(
    name: str,
    dtype: DType,
    shape: Shape,
    stack: tuple[tuple[Cursor, int], ...] = (),
    holds: Content | None = None,
    how: Literal["interleaved", "sharded"] = "interleaved",
) -> Tensor:
    layout = Layout(Partition(tuple(map(split, shape)), first_tiles(1)), pads_every_row=True)
    return Tensor(name, dtype, layout, stack, holds, how)


def prefers_dram(facts: Facts, machine: Machine, value: Value) -> bool:
    """Only a first guess. When the params crowd SRAM, all but the small ones start outside it."""
    room, size = machine.tile_count * machine.tensor_bytes // CROWDED, facts.bytes_of(value)
    stays = value in facts.constants or value in facts.graph.state
    return bool(machine.dram) and (size > room or (stays and facts.all_loaded > room and size > machine.tensor_bytes))


def choose_memory(facts: Facts, machine: Machine, chooser: Chooser, value: Value, only: str = "") -> bool:
    """Whether it is to live in DRAM. `only` is why it must."""
    key = f"{facts.storage_names.get(value, value.name)}.memory"
    if not machine.dram and key not in chooser.wishes:
        return False
    rejected = {"sram": only} if only else {} if machine.dram else {"dram": f"{machine.name} has none"}
    options = ("dram", "sram") if prefers_dram(facts, machine, value) else ("sram", "dram")
    return chooser.decide(key, [option for option in options if option not in rejected], rejected=rejected) == "dram"


def window_on(tensor: Tensor, ops: ShapeOps) -> Window | None:
    """`ops` of a tensor by strides, unless they mix its axes too much for that."""
    shape = tensor.partition.shape
    view, remaining = compose(shape, ops)
    own, strides, start = _strides(shape), [0] * len(view.shape), 0
    for source, target, first, step, windows in view.groups:
        if remaining or windows or any(own[a] != own[b] * shape[b] for a, b in pairwise(source)):
            return None
        unit = own[source[-1]] if source else 0
        start += first * unit
        for axis, stride in zip(target, _strides([view.shape[axis] for axis in target]), strict=True):
            strides[axis] = stride * step * unit
    slices = zip((cursor for cursor, _ in tensor.stack), _strides(tensor.paged.shape), strict=False)
    return None if remaining else Window(view.shape, tuple(strides), start, slices=tuple(slices))


def whole_window(tensor: Tensor) -> Window:
    window = window_on(tensor, ())
    assert window
    return window


def keeps_blocks(tensor: Tensor, window: Window, partition: Partition) -> bool:
    """Whether each shard of the window is made of whole blocks of the tensor, as a packed one must be."""
    if not (block := tensor.dtype.format.block):
        return True
    if not (window.shape and tensor.partition.shape) or (window.strides[-1] != 1 and window.shape[-1] > 1):
        return False
    columns = tensor.partition.shape[-1]
    unit = columns if columns % block else block
    ends_well = window.shape[-1] == columns or not (window.shape[-1] % block or columns % block)
    is_cut_well = not (partition.cuts[-1].array[:-1] % block).any()
    return ends_well and is_cut_well and not any(step % unit for step in (window.start, *window.strides[:-1]))


def _strides(shape: Shape | list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
