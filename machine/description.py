"""What a machine file says. docs/machines.md explains each field."""

import math
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, field, structs

from tilewright.base.dtypes import DType
from tilewright.base.formats import Kind
from tilewright.machine.chips import Chips
from tilewright.machine.dram import Dram
from tilewright.machine.fabrics.protocol import Fabric
from tilewright.machine.fabrics.topology import Topology
from tilewright.machine.fields import Basis, Positive, Rate, Section, Spread, Whole, check_spreads
from tilewright.machine.runtime import Runtime

MAX_TILES = 1 << 21
LARGE_MACHINE = 5_000  # tiles, from which drafting takes longer in proportion


class Law(Section, frozen=True, kw_only=True):
    """The cycles of one call on one tile: `launch + work`."""

    ops: Annotated[tuple[str, ...], Meta(min_length=1)]
    types: tuple[Kind, ...] = ()
    out: Kind | None = None
    when: str = "1"
    launch: Whole | str
    work: str
    basis: Basis
    holds: str = "1"
    error: Spread | None = None
    note: str = ""

    def __post_init__(self) -> None:
        check_spreads({"error": self.error})


class HostLink(Section, frozen=True, kw_only=True):
    bytes_per_cycle: Rate
    copy_cycles: Whole

    def cycles(self, copies: list[int]) -> int:
        """For one copy of each of these sizes in bytes."""
        return sum(self.copy_cycles + math.ceil(size / self.bytes_per_cycle) for size in copies)


class Host(Section, frozen=True, kw_only=True):
    write: HostLink
    read: HostLink


class Multiplier(Section, frozen=True, kw_only=True):
    """One that is narrower than its operands. It takes the first bits of each, or the next, in each of four phases."""

    left_bits: tuple[Positive, Positive]
    right_bits: tuple[Positive, Positive]


class Fidelity(Section, frozen=True, kw_only=True):
    """The errors to expect, as rows that were left out of the fit show them. Where none applies, it is unknown.

    Each op may take `op_cycles` to start, which are not simulated. `fitted` names the rates that were fitted.
    """

    measured: Spread | None = None
    derived: Spread | None = None
    assumed: Spread | None = None
    extrapolated: Spread | None = None
    fused: Spread | None = None
    launch: Spread | None = None
    fabric: Spread | None = None
    schedule: Spread | None = None
    sync: Spread | None = None
    host: Spread | None = None
    methods: dict[str, Spread] = field(default_factory=dict)
    programs: dict[str, Spread] = field(default_factory=dict)
    op_cycles: Whole = 0
    fitted: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_spreads(self.figures)

    @property
    def figures(self) -> dict[str, Spread]:
        """Those that are stated, by their dotted keys."""
        others = ("methods", "programs", "op_cycles", "fitted")
        every = {name: error for name, error in structs.asdict(self).items() if name not in others}
        every |= {f"methods.{name}": error for name, error in self.methods.items()}
        every |= {f"programs.{name}": error for name, error in self.programs.items()}
        return {name: error for name, error in every.items() if error is not None}


class Machine(Section, frozen=True, kw_only=True, eq=False, dict=True):
    """A tile machine, or the part of it that is in use. Tile (x, y) of a grid is tile `y * width + x`."""

    format: Literal[1] = 1
    name: str
    description: str = ""
    credit: str = ""
    measurements: tuple[str, ...] = ()
    tiles: Positive | str
    clock_hz: Rate
    sram_bytes: Positive
    reserved_bytes: Whole
    call_cycles: Whole
    launch_cycles: Whole = 0
    types: tuple[Kind, ...]
    computes_as: dict[Kind, Kind] = field(default_factory=dict)
    cast_ties: Literal["even", "away"] = "even"
    peak_flop_per_cycle: dict[Kind, Rate]
    lanes: dict[Kind, Positive] = field(default_factory=dict)
    panel_columns: dict[Kind, Annotated[int, Meta(gt=0, le=4096, multiple_of=4)]] = field(default_factory=dict)
    fabric: Fabric
    dram: Dram | None = None
    multiplier: Multiplier | None = None
    runtime: Runtime | None = None
    chips: Chips | None = None
    host: Host
    fidelity: Fidelity | None = None
    rates: dict[str, Annotated[float, Meta(ge=0, le=1e12)]] = field(default_factory=dict)
    laws: dict[str, Law]

    def __repr__(self) -> str:
        return f"<Machine {self.name}: {self.tiles} tiles of {self.sram_bytes:,} bytes, {self.clock_hz / 1e6:,g} MHz>"

    @property
    def whole(self) -> "Machine":
        """The machine that `--tiles` cut this one from. That is no field, since no file or profile holds it."""
        whole: Machine = vars(self).get("_whole", self)
        return whole

    def as_part_of(self, whole: "Machine") -> "Machine":
        vars(self)["_whole"] = whole
        return self

    @cached_property
    def grid(self) -> tuple[int, int]:
        """Width and height."""
        width, _, height = str(self.tiles).partition("x")
        return int(width), int(height or 1)

    @cached_property
    def topology(self) -> Topology | None:
        return self.fabric.topology(self.grid)

    @cached_property
    def tile_count(self) -> int:
        return math.prod(self.grid)

    @property
    def chip_count(self) -> int:
        return self.chips.count if self.chips else 1

    @property
    def links_carry_pages(self) -> bool:
        """Whether a collective streams from array to array. Elsewhere its tensors lie in shards."""
        return bool(self.dram) and self.fabric.engine == "torus"

    @property
    def dispatcher(self) -> Runtime | None:
        """The runtime, if it starts a program for each op."""
        return self.runtime if self.runtime and self.runtime.dispatch == "each" else None

    @property
    def resident_launch_cycles(self) -> int:
        """What it takes to start a model that is one program."""
        return 0 if self.dispatcher else self.launch_cycles

    def kernel_cycles(self, cycles: int, programs: int) -> int:
        """Of a run, without the gaps between its programs."""
        return cycles - max(programs - 1, 0) * (self.runtime.gap_cycles if self.runtime else 0)

    @property
    def first_address(self) -> int:
        """The first whole word above code and stack."""
        return -(-self.reserved_bytes // 4) * 4

    @property
    def tensor_bytes(self) -> int:
        """The SRAM of one tile that code and stack leave free."""
        return self.sram_bytes - self.first_address

    @property
    def dram_bytes(self) -> int:
        return self.dram.banks * self.dram.bank_bytes if self.dram else 0

    def computed(self, dtype: DType) -> DType:
        """The type whose units work on this one, which the machine may only be able to store."""
        return DType(self.computes_as[dtype.kind]) if dtype.kind in self.computes_as else dtype

    def rounds_away(self, dtype: DType, is_cast: bool) -> bool:
        """Whether a tile rounds such a result as Tenstorrent's packer does. Only that packer makes block floats."""
        return bool(dtype.format.block) or (is_cast and dtype.is_narrow and self.cast_ties == "away")

    def panel(self, dtype: DType) -> int:
        """Columns per panel where the matrix unit reads this type; 0 where it reads rows."""
        return self.panel_columns.get(self.computed(dtype).kind, 0)
