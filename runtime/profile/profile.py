"""A profile: all that one run recorded, and all that is needed to explain it without the model or its data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import IO

from msgspec.structs import asdict

from tilewright.base.arguments import require, require_path
from tilewright.base.arrays import Ints, sum_by
from tilewright.base.files import PathLike
from tilewright.base.saving import Saving
from tilewright.machine.description import Machine
from tilewright.machine.loading import from_fields
from tilewright.runtime.profile import cards, queries, twp
from tilewright.runtime.profile.manifest import Manifest
from tilewright.runtime.profile.naming import Naming
from tilewright.runtime.profile.records import Table
from tilewright.runtime.profile.soundness import find_fault
from tilewright.runtime.timing.spans import Columns


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """`cycles`, `seconds`, `kernel_seconds`, `save` and `query` are public."""

    manifest: Manifest
    spans: Columns
    path: Columns
    links: Columns
    tile_bytes: Ints

    @property
    def cycles(self) -> int | None:
        """Simulated device cycles; None for a plan that did not fit."""
        return self.manifest.cycles

    @property
    def seconds(self) -> float | None:
        """Simulated device time, at the machine's clock."""
        return None if self.cycles is None else self.cycles / self.machine.clock_hz

    @property
    def kernel_seconds(self) -> float | None:
        """Without the gaps between its programs, as a vendor's profiler counts it."""
        launches = sum(step.passes for step in self.manifest.steps if step.kind == "launch")
        return (
            None if self.cycles is None else self.machine.kernel_cycles(self.cycles, launches) / self.machine.clock_hz
        )

    @cached_property
    def machine(self) -> Machine:
        return from_fields(self.manifest.machine, "the profile's machine")

    @property
    def naming(self) -> Naming:
        return Naming(self.manifest.model.source, self.manifest.model.name)

    @property
    def title(self) -> str:
        time = "did not fit" if self.cycles is None else cards.timed(self.cycles, self.machine.clock_hz)
        extent = cards.extent(self.machine.chip_count, self.machine.tile_count)
        return f"{self.manifest.model.name} on {self.machine.name}, {extent}: {time}"

    def __repr__(self) -> str:
        return f"<Profile {self.title}>"

    def _repr_html_(self) -> str:
        manifest, path = self.manifest, self.path
        cycles = sum_by(path["step"], path["end"] - path["start"], len(manifest.steps)).tolist()
        steps = [
            asdict(step) | {"cycles": own} for step, own in zip(manifest.steps, cycles, strict=True) if self.cycles
        ]
        facts = {"fullest tile": f"{self.tile_bytes.max():,} of {self.machine.sram_bytes:,} bytes"}
        facts |= cards.check_facts(manifest.check)
        return cards.card(self.title, facts, cards.costliest(self.naming, steps, "cycles"))

    def save(self, path: PathLike) -> None:
        """It replaces a profile, and no other file."""
        require_path("path", path)
        Saving().named(twp.PROFILE, path).save(self.write)

    def write(self, file: IO[bytes]) -> None:
        tables = {"spans": self.spans, "path": self.path, "links": self.links, "tiles": {"bytes": self.tile_bytes}}
        twp.write(file, self.manifest, tables)

    def query(
        self,
        table: str = "spans",
        *,
        by: str | Sequence[str] | None = None,
        kernel: str | None = None,
        step: int | None = None,
        value: str | None = None,
        line: int | None = None,
        kind: str | None = None,
        tile: int | range | None = None,
        cycles: range | None = None,
    ) -> Table:
        """Named NumPy columns of a table, such as `spans`, `path` or `steps`, filtered and grouped."""
        require("table", table, str, "a table's name")
        require("by", by, Iterable | None, "a key, or a list of them")
        keys = None if by is None else list(map(str, by.split(",") if isinstance(by, str) else by))
        for name, text in (("kernel", kernel), ("value", value), ("kind", kind)):
            require(name, text, str | None, "a name")
        require("step", step, Integral | None, "a step's number")
        require("line", line, Integral | None, "a line's number")
        require("tile", tile, Integral | range | None, "a tile's number, or a range")
        require("cycles", cycles, range | None, "a range")
        where = queries.Filter(
            kernel,
            step,
            value,
            kind,
            tile if tile is None or isinstance(tile, range) else range(tile, tile + 1),
            cycles,
            line,
        )
        return queries.query(self, table, keys, where)


def load_profile(path: PathLike) -> Profile:
    require_path("path", path, "the path of a .twp file")
    manifest, tables = twp.load(path)
    profile = Profile(manifest, tables["spans"], tables["path"], tables["links"], tables["tiles"]["bytes"])
    if fault := find_fault(manifest, profile.machine, tables):
        raise twp.damaged(path, fault)
    return profile
