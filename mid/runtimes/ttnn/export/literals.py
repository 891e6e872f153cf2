"""Types, memories and kernel configs, as a script spells them."""

from collections.abc import Iterator
from itertools import groupby

from tilewright.machine.description import Machine
from tilewright.mid.runtimes.ttnn.export.text import Apply, Code, lines_of, spell
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.rules.fusions import Function
from tilewright.mid.runtimes.ttnn.rules.tensors import Memory

_TYPES = {
    "f32": "float32",
    "bf16": "bfloat16",
    "bfp8": "bfloat8_b",
    "bfp4": "bfloat4_b",
    "i32": "int32",
    "u32": "uint32",
}
_FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")


def dtype(kind: str) -> Code:
    return Code(f"ttnn.{_TYPES[kind]}")


def layout(is_tiled: bool) -> Code:
    return Code("TILED" if is_tiled else "ROWS")


def core(x: int, y: int) -> Apply:
    return Apply("ttnn.CoreCoord", (x, y))


def function(own: Function) -> Apply:
    return Apply("ttnn.UnaryWithParam", (Code(f"ttnn.UnaryOpType.{own.name}"), *own.parameters))


def conversion(old: str, new: str) -> Apply:
    """The function that ends a chain whose result has another type."""
    return Apply(
        "ttnn.UnaryWithParam", (Code("ttnn.UnaryOpType.TYPECAST"), *(Code(f"{dtype(t)}.value") for t in (old, new)))
    )


class Constants:
    """The configs that several calls may share, each under a name that says what it is."""

    def __init__(self, machine: Machine) -> None:
        self._width = machine.grid[0]
        self._defined: dict[str, Apply] = {}

    def lines(self) -> Iterator[str]:
        for name, value in sorted(self._defined.items()):
            yield from lines_of(f"{name} = ", value)

    def _named(self, stem: str, value: Apply) -> Code:
        name, number = stem, 1
        while spell(self._defined.setdefault(name, value)) != spell(value):
            number += 1
            name = f"{stem}_{number}"
        return Code(name)

    def kernel(self, phases: int = 4, in_f32: bool = True, packer_adds: bool = False) -> Code:
        fidelity = _FIDELITIES[phases - 1]
        fields = {"math_fidelity": Code(f"ttnn.MathFidelity.{fidelity}"), "math_approx_mode": False}
        fields |= {"fp32_dest_acc_en": in_f32, "packer_l1_acc": packer_adds}
        name = fidelity.upper() + "_F32" * in_f32 + "_PACKER" * packer_adds
        return self._named(name, Apply("ttnn.WormholeComputeKernelConfig", (), fields))

    def memory(self, memory: Memory) -> Code:
        if not (shards := memory.shards):
            return Code("L1" if memory.in_sram else "DRAM")
        order = Code(f"ttnn.ShardOrientation.{'COL' if shards.is_turned else 'ROW'}_MAJOR")
        cores = self._cores(shards.tiles, self._width if memory.in_sram else len(shards.tiles))
        height, width, kind = shards.height * PAGE, shards.width * PAGE, shards.kind.upper()
        arguments = (
            Code(f"ttnn.TensorMemoryLayout.{kind}_SHARDED"),
            Code(f"ttnn.BufferType.{'L1' if memory.in_sram else 'DRAM'}"),
            Apply("ttnn.ShardSpec", (cores, [height, width], order)),
        )
        name = f"{kind if memory.in_sram else 'BANKS'}_{shards.down}X{shards.across}_OF_{height}X{width}"
        return self._named(name, Apply("ttnn.MemoryConfig", arguments))

    def _cores(self, tiles: tuple[int, ...], width: int) -> Apply:
        """As rectangles, from the top down."""
        rectangles: list[list[int]] = []
        places = [divmod(tile, width) for tile in sorted(tiles)]
        for (y, _), run in groupby(enumerate(places), lambda each: (each[1][0], each[1][1] - each[0])):
            columns = [x for _, (_, x) in run]
            if rectangles and (rectangles[-1][0], *rectangles[-1][2:]) == (columns[0], columns[-1], y - 1):
                rectangles[-1][3] = y
            else:
                rectangles.append([columns[0], y, columns[-1], y])
        ranges = [Apply("ttnn.CoreRange", (core(*each[:2]), core(*each[2:]))) for each in rectangles]
        return Apply("ttnn.CoreRangeSet", (ranges,))
