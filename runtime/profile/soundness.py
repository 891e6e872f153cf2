"""What a profile from a file must satisfy, beyond its schema, before anything computes with it."""

from collections.abc import Iterator, Mapping
from itertools import chain

from msgspec import Struct
from msgspec.structs import asdict

from tilewright.machine.description import Machine
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.machine.fields import BASES
from tilewright.runtime.profile.manifest import Manifest
from tilewright.runtime.profile.twp import MAX_ENTRY
from tilewright.runtime.timing.spans import KINDS, Columns

MAX_SPANS = 1 << 52  # merged ones included
MAX_TOTAL = 1 << 100
_TOTALS = ("flops", "bytes", "estimate")  # over all tiles or passes, and never kept in a column


def find_fault(manifest: Manifest, machine: Machine, tables: Mapping[str, Columns]) -> str | None:
    faults = _manifest_faults(manifest), _bank_faults(manifest, machine), _table_faults(manifest, machine, tables)
    return next(chain(*faults), None)


def _manifest_faults(manifest: Manifest) -> Iterator[str]:
    if any(abs(count) > MAX_TOTAL for _, count in _counts(manifest.verdict, "")):
        yield "its verdict has an impossible figure"
    for name, count in _counts(asdict(manifest) | dict.fromkeys(("model", "machine", "settings", "verdict")), ""):
        least = -1 if name in ("first", "last") else 0
        if not least <= count <= (MAX_TOTAL if name in _TOTALS else MAX_ENTRY):
            yield f"its manifest has an impossible size or count in `{name}`"
    if not all(0 <= loop.first <= loop.last < len(manifest.steps) for loop in manifest.loops):
        yield "a loop names a step that does not exist"
    if any(routing.dropped > sum(routing.loads) for routing in manifest.routings):
        yield "a routing drops more choices than it has"


def _bank_faults(manifest: Manifest, machine: Machine) -> Iterator[str]:
    banks = machine.dram.banks if machine.dram else 0
    if any((len(step.dram_read), len(step.dram_written)) not in ((0, 0), (banks, banks)) for step in manifest.steps):
        yield "a step's DRAM traffic does not have an entry for each bank"
    if sum(sum(step.dram_read + step.dram_written) for step in manifest.steps) > MAX_ENTRY:
        yield "its steps move more bytes of DRAM than a run can"


def _counts(value: object, name: str) -> Iterator[tuple[str, int]]:
    """Every integer, with the name of its field."""
    if isinstance(value, int):
        yield name, value
    elif isinstance(value, tuple):
        for entry in value:
            yield from _counts(entry, name)
    elif isinstance(value, Struct | dict):
        for field, entry in (asdict(value) if isinstance(value, Struct) else value).items():
            yield from _counts(entry, field)


def _table_faults(manifest: Manifest, machine: Machine, tables: Mapping[str, Columns]) -> Iterator[str]:
    counts = {"step": len(manifest.steps), "tile": machine.tile_count, "kind": len(KINDS), "basis": len(BASES)}
    for table, columns in tables.items():
        for name, count in (counts | {"direction": len(DIRECTIONS)}).items():
            if name in columns and (columns[name] >= count).any():
                yield f"`{table}` names a {name} that does not exist"
    if len(tables["tiles"]["bytes"]) != machine.tile_count:
        yield "`tiles` does not have a row for each tile"
    if not tables["spans"]["count"].all():
        yield "`spans` has a span that never ran"
    if tables["spans"]["count"].sum(dtype=float) > MAX_SPANS:
        yield "`spans` counts more spans than a run can have"
