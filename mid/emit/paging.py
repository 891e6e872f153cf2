"""Tensors in DRAM, and the decision of which ones live there."""

from typing import Literal

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.ir.layout import Layout, Partition, first_tiles, split
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.sites.facts import Facts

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
    if not machine.dram and key not in chooser.constraints:
        return False
    rejected = {"sram": only} if only else {} if machine.dram else {"dram": f"{machine.name} has none"}
    options = ("dram", "sram") if prefers_dram(facts, machine, value) else ("sram", "dram")
    return chooser.decide(key, [option for option in options if option not in rejected], rejected=rejected) == "dram"
