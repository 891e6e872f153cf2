"""ttnn's tensors: their types, their shards, and the SRAM that they take."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.machine.description import Machine
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, sharding_of
from tilewright.mid.runtimes.ttnn.pages import PAGE, tiles_of

PAGE_BYTES = {"f32": 4096, "bf16": 2048, "bfp8": 1088, "bfp4": 576, "i32": 4096, "u32": 4096}
BLOCK_FLOATS = ("bfp8", "bfp4")
FLOATS = ("f32", "bf16", *BLOCK_FLOATS)
# ttnn has neither, and these take their place.
_STAND_INS = {"f16": "bf16", "bool": "bf16"}


def stored_as(dtype: DType) -> str:
    return _STAND_INS.get(dtype.kind, dtype.kind)


class Shards(NamedTuple):
    """So many `down` and `across` a matrix, each `height` x `width` pages, on `tiles` in their order.

    A single shard counts as one by width, unless it is `by_height`.
    """

    down: int
    across: int
    height: int
    width: int
    tiles: tuple[int, ...]
    by_height: bool = False

    @property
    def kind(self) -> str:
        return "width" if self.down == 1 and not self.by_height else "height" if self.across == 1 else "block"

    @property
    def is_turned(self) -> bool:
        """Whether the shards of one row lie down a column of tiles."""
        return self.kind == "block" and self.tiles[1] - self.tiles[0] > 1


def shards_in(layout: Layout) -> Shards | None:
    """None unless it is a matrix in equal shards of whole pages."""
    partition, own = layout.partition, sharding_of(layout.partition)
    if not own or any(n % PAGE and n != whole for n, whole in zip(own[:2], partition.shape, strict=True)):
        return None
    (down, across), (height, width) = partition.parts, (ceil_div(n, PAGE) for n in own[:2])
    return Shards(down, across, height, width, own.tiles)


class Memory(NamedTuple):
    """Without `shards` a tensor is interleaved. In DRAM, their tiles are banks."""

    in_sram: bool
    shards: Shards | None = None


DRAM, SRAM = Memory(False), Memory(True)


class Spec(NamedTuple):
    """Unless it `is_tiled`, a tensor lies row by row."""

    shape: Shape
    dtype: str
    memory: Memory = DRAM
    is_tiled: bool = True

    @property
    def pages(self) -> Shape:
        """Down and across. Each matrix of a stack is padded by itself."""
        *stack, rows, columns = (1, 1, *self.shape)
        return math.prod(stack) * ceil_div(rows, PAGE), ceil_div(columns, PAGE)

    def sram_bytes(self, machine: Machine) -> int:
        """The allocator takes the same addresses on every tile, whether or not that has a shard."""
        if not self.memory.in_sram:
            return 0
        if shards := self.memory.shards:
            return shards.height * shards.width * PAGE_BYTES[self.dtype]
        if self.is_tiled:
            return ceil_div(math.prod(self.pages), machine.tile_count) * PAGE_BYTES[self.dtype]
        rows = ceil_div(math.prod(self.shape[:-1]), machine.tile_count)
        return rows * self.shape[-1] * PAGE_BYTES[self.dtype] // PAGE**2

    def can_view_as(self, shape: Shape) -> bool:
        """Whether a reshape leaves every page as it is, and so takes no program."""
        old, new = ((1, 1, *each)[-2:] for each in (self.shape, shape))
        return old[1] == new[1] and (not self.is_tiled or old[0] == new[0] or not (old[0] % PAGE or new[0] % PAGE))


def grid_fault(machine: Machine, shape: Shape, text: str) -> str | None:
    """Why a matrix cannot be sharded on this grid."""
    if problem := grids.fault(text, (1 << 40,) * 2, (1, 1), machine.tile_count, "rows x columns"):
        return problem
    for parts, extent in zip(grids.read(text), shape, strict=True):
        if parts > ceil_div(extent, PAGE):
            return f"ttnn's shards are whole tiles of {PAGE} x {PAGE}, and a length of {extent} has no {parts} of those"
    rows, columns = grids.read(text)
    if tiles_of(machine, rows, columns) is None:
        return f"ttnn's blocks of shards are rectangles, and the tiles are {machine.grid[1]} rows of {machine.grid[0]}"
    return None


def spec_fault(machine: Machine, spec: Spec) -> str | None:
    if spec.dtype not in PAGE_BYTES:
        return f"ttnn has no type {spec.dtype}"
    if not math.prod(spec.shape):
        return "ttnn's ops take no empty tensor"
    if not (shards := spec.memory.shards) or not spec.memory.in_sram:
        return None
    if tuple(map(ceil_div, spec.pages, shards[2:4])) != shards[:2]:
        return f"ttnn's shards must cover a tensor, and {grids.spell(shards[:2])} of these do not"
    if shards.kind != "block":
        return None if list(shards.tiles) == sorted(shards.tiles) else "ttnn deals a line of shards out row by row"
    strides = (1, machine.grid[0]) if shards.is_turned else (machine.grid[0], 1)
    rectangle = np.add.outer(np.arange(shards.down) * strides[0], np.arange(shards.across) * strides[1])
    return None if tuple(rectangle.ravel()) == shards.tiles else "ttnn's blocks of shards are rectangles"


def extent_of(machine: Machine, tiles: tuple[int, ...]) -> Shape:
    """The width and the height of the least grid that has them."""
    rows, columns = np.divmod(tiles, machine.grid[0])
    return int(columns.max()) + 1, int(rows.max()) + 1


def sram_fault(machine: Machine, buffers: Mapping[str, int]) -> str | None:
    """Lists what a program has in a tile's SRAM at once, if that is too much."""
    if (total := sum(buffers.values())) <= machine.tensor_bytes:
        return None
    head = f"it does not fit: its buffers need {total:,} bytes of a tile's SRAM, of {machine.tensor_bytes:,}"
    return "\n".join([head, *(f"  {size:>13,}  {name}" for name, size in buffers.items() if size)])
