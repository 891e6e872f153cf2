"""One call of an op, as the profiler describes it, and in a line of text.

Matmul 576x1024:bf16:block@6x8 1024x4096:bfp8:dram > 576x4096:bf16:dram math_fidelity=HiFi2 in0_block_w=4
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.base.errors import Error
from tilewright.mid.ir import grids

SHARDINGS = ("height", "width", "block")
_TENSOR = re.compile(
    r"([1-9][0-9]{0,8}(?:x[1-9][0-9]{0,8}){0,7}):(\w+):(dram|dram-sharded|sram-interleaved|height|width|block)"
    r"(?:@([1-9][0-9]{0,3}x[1-9][0-9]{0,3}))?"
)


class Operand(NamedTuple):
    """Its `shape` is without padding. One in shards may name their `grid`."""

    shape: Shape
    dtype: str
    memory: str
    grid: Shape = ()

    def __str__(self) -> str:
        grid = f"@{grids.spell(self.grid)}" if self.grid else ""
        return f"{grids.spell(self.shape)}:{self.dtype}:{self.memory}{grid}"


class Call(NamedTuple):
    """`attrs` go by the names that ttnn's configs have for them."""

    op: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    attrs: Mapping[str, str]

    def __str__(self) -> str:
        attrs = (f"{name}={value}" for name, value in self.attrs.items())
        return " ".join(map(str, (self.op, *self.inputs, ">", *self.outputs, *attrs)))

    def number(self, name: str, default: int = 0) -> int:
        return self.numbers(name, (default,))[0]

    def numbers(self, name: str, default: Shape = ()) -> Shape:
        if (text := self.attrs.get(name)) is None:
            return default
        if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})*", text):
            raise Error(f"`{name}` is `{text}`", help="write a number, or several joined by x")
        return grids.read(text)


def read_call(text: str) -> Call:
    op, *words = text.split() or [""]
    tensors: tuple[list[Operand], list[Operand]] = [], []
    attrs, side = dict[str, str](), 0
    for word in words:
        if word == ">":
            side = 1
        elif found := _TENSOR.fullmatch(word):
            shape, dtype, memory, grid = found.groups()
            tensors[side].append(Operand(grids.read(shape), dtype, memory, grids.read(grid) if grid else ()))
        elif re.fullmatch(r"\w+=[\w.+-]+", word):
            name, _, value = word.partition("=")
            attrs[name] = value
        else:
            raise Error(f"`{word}` is no tensor and no attribute", help="write 576x1024:bf16:dram, or in0_block_w=4")
    return Call(op, tuple(tensors[0]), tuple(tensors[1]), attrs)
