"""Arrays of pages, and the decision of which tensors are such arrays, and where."""

from functools import partial
from typing import Literal

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.machine.dram import Banking
from tilewright.mid.cost.quotes import Stake
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.ir.layout import Layout, Partition, first_tiles, split
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.sites.site import Site

READS, WRITES = 0, 1  # the networks on which data does not run along the banks' own columns
CROWDED = 4  # what is over one such share of all SRAM is first tried in DRAM


BANKINGS: dict[str, Banking | Literal[""]] = {"dram": "interleaved", "sram-interleaved": "sram", "sram": ""}


def new_array(
    name: str,
    dtype: DType,
    shape: Shape,
    stack: tuple[tuple[Cursor, int], ...] = (),
    holds: Content | None = None,
    banking: Banking = "interleaved",
) -> Tensor:
    layout = Layout(Partition(tuple(map(split, shape)), first_tiles(1)), pads_every_row=True)
    return Tensor(name, dtype, layout, stack, holds, banking)


def _bytes_of(site: Site, value: Value) -> float:
    return value.type.elements * value.dtype.format.packed_bits / 8 * site.slices(value)


def prefers_dram(site: Site, machine: Machine, value: Value) -> bool:
    """Only a first guess. When the params crowd SRAM, all but the small ones start outside it."""
    room, stays = machine.tile_count * machine.tensor_bytes // CROWDED, site[value].is_constant or site[value].is_state
    size = _bytes_of(site, value)
    return bool(machine.dram) and (size > room or (stays and site.loaded_bytes > room and size > machine.tensor_bytes))


def expects_dram(site: Site, machine: Machine, chooser: Chooser, value: Value) -> bool:
    """What `choose_memory` has answered, or else is likely to."""
    answer = chooser.expected(f"{site.storage_name(value)}.memory")
    if machine.dispatcher:
        return answer != "sram"
    return bool(machine.dram) and (answer == "dram" if answer else prefers_dram(site, machine, value))


def choose_memory(
    site: Site, machine: Machine, chooser: Chooser, value: Value, only: str = ""
) -> Banking | Literal[""]:
    """The banking of its array, or nothing if it is to lie in shards. `only` is why it cannot."""
    key = f"{site.storage_name(value)}.memory"
    if machine.dispatcher:
        return BANKINGS[_between_programs(site, machine, chooser, key, value, only)]
    if not machine.dram and key not in chooser.constraints:
        return ""
    rejected = {"sram": only} if only else {} if machine.dram else {"dram": f"{machine.name} has none"}
    options = ("dram", "sram") if prefers_dram(site, machine, value) else ("sram", "dram")
    legal, size = [option for option in options if option not in rejected], _bytes_of(site, value)
    # A large value may stream better from DRAM than it could be dealt out. A small one only frees its memory there.
    saved = partial(Stake, 0, size / machine.tile_count * (site[value].is_constant or site[value].is_state), True)
    stake = saved if legal[0] == "sram" and size <= machine.tensor_bytes else None
    # A tied table that has left DRAM would only be put there again as its transpose.
    modes = {"auto": legal[:1]} if site[value].tied_rows and legal[0] == "dram" else {}
    return BANKINGS[chooser.decide(key, legal, rejected=rejected, modes=modes, stake=stake, fault=_no_such_memory)]


def _no_such_memory(text: str) -> str:
    return "only a runtime that starts a program for each op has it" if text in BANKINGS else "there is no such memory"


def _between_programs(site: Site, machine: Machine, chooser: Chooser, key: str, value: Value, only: str) -> str:
    """What the host touches stays in DRAM unless that is pinned, as it must once a model has more than a few layers."""
    if key in chooser.picks:
        return chooser.picks[key]
    role, share = site[value], _bytes_of(site, value) / machine.tile_count / machine.tensor_bytes
    options = [each for each in reversed(BANKINGS) if not (only and each == "sram")]
    if role.is_loaded or role.is_state or "host" in role.readers or chooser.kernels == "stock" or share > 1:
        modes, options = {"auto": ["dram"]}, options[::-1]
    else:
        modes, options = {}, options[:: -1 if share > 1 / CROWDED else 1]
    return chooser.decide(key, options, rejected={"sram": only} if only else {}, modes=modes, fault=_no_such_memory)
