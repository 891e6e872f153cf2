"""A profile: all that one run recorded, and all that is needed to explain it without the model or its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.base.arrays import Ints
from tilewright.base.files import PathLike
from tilewright.machine.description import BASES, Machine
from tilewright.machine.fabrics.routes import DIRECTIONS
from tilewright.machine.loading import from_fields
from tilewright.runtime.profile import queries, twp
from tilewright.runtime.profile.manifest import Manifest
from tilewright.runtime.timing.spans import KINDS, Columns

MAX_SPANS = 1 << 52  # merged ones included


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """`cycles`, `seconds`, `save` and `query` are public."""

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

    @cached_property
    def machine(self) -> Machine:
        return from_fields(self.manifest.machine, "the profile's machine")

    def save(self, path: PathLike) -> None:
        tables = {"spans": self.spans, "path": self.path, "links": self.links, "tiles": {"bytes": self.tile_bytes}}
        twp.save(path, self.manifest, tables)

    def query(
        self,
        table: str = "spans",
        *,
        by: str | Sequence[str] | None = None,
        kernel: str | None = None,
        step: int | None = None,
        value: str | None = None,
        kind: str | None = None,
        tile: int | range | None = None,
        cycles: range | None = None,
    ) -> queries.Table:
        """Named NumPy columns of `spans`, `exchanges`, `links` or `path`, filtered, and grouped `by` some keys."""
        keys = by.split(",") if isinstance(by, str) else by
        where = queries.Filter(
            kernel, step, value, kind, range(tile, tile + 1) if isinstance(tile, int) else tile, cycles
        )
        return queries.query(self, table, keys, where)


def load_profile(path: PathLike) -> Profile:
    manifest, tables = twp.load(path)
    profile = Profile(manifest, tables["spans"], tables["path"], tables["links"], tables["tiles"]["bytes"])
    tiles = profile.machine.tile_count
    counts = {"step": len(manifest.steps), "tile": tiles, "kind": len(KINDS), "basis": len(BASES)}
    for table, columns in tables.items():
        for name, count in (counts | {"direction": len(DIRECTIONS)}).items():
            if name in columns and ((columns[name] < 0) | (columns[name] >= count)).any():
                raise twp.damaged(path, f"`{table}` names a {name} that does not exist")
    if len(profile.tile_bytes) != tiles:
        raise twp.damaged(path, "`tiles` does not have a row for each tile")
    if not profile.spans["count"].all():
        raise twp.damaged(path, "`spans` has a span that never ran")
    if profile.spans["count"].sum(dtype=float) > MAX_SPANS:
        raise twp.damaged(path, "`spans` counts more spans than a run can have")
    if not all(0 <= buffer.on_fullest_tile <= twp.MAX_ENTRY for buffer in manifest.buffers):
        raise twp.damaged(path, "a buffer has an impossible size")
    return profile
