"""Finding, changing and checking machine files."""

import math
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tilewright.base.arguments import require_named, require_path, spelled
from tilewright.base.errors import Error, listing, plain, suggest
from tilewright.base.files import PathLike, parse_toml, read_toml
from tilewright.machine.chips import Chips
from tilewright.machine.description import MAX_TILES, Machine
from tilewright.machine.fabrics.kinds import read_fabric
from tilewright.machine.formula import formula
from tilewright.machine.vocabulary import slips

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}
# A file counts these in the tiles' cycles, but they have clocks of their own.
_OFF_CHIP_RATES = (
    "dram.bytes_per_cycle",
    "host.write.bytes_per_cycle",
    "host.read.bytes_per_cycle",
    "chips.bytes_per_cycle",
)
_OFF_CHIP_DELAYS = ("dram.latency_cycles", "host.write.copy_cycles", "host.read.copy_cycles", "chips.hop_cycles")
CHIP_COUNT = "chips.count"
_LINK_FIELDS = ("chips.bytes_per_cycle", "chips.hop_cycles")


def machine_path(name: PathLike) -> Path:
    if name in BUILT_IN:
        return BUILT_IN[str(name)]
    if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        raise Error(
            f"there is no machine or machine file `{name}`",
            help=suggest(str(name), BUILT_IN, "give a TOML file, or one of"),
        )
    return Path(name)


def load_machine(
    name: PathLike = "ipu21",
    tiles: int | str | tuple[int, ...] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    chips: int | None = None,
) -> Machine:
    """A built-in machine or a TOML file, with `settings` changed, cut down to `tiles` (N or "WxH"), `chips` times."""
    require_path("name", name, "a built-in machine's name, or the path of a TOML file")
    require_named("settings", settings)
    origin = f"machine {name}"
    machine = from_fields(_read(name), origin)
    _refuse_slips(machine, origin)
    settings = settings if chips is None else {**(settings or {}), CHIP_COUNT: chips}
    return changed(machine, spelled(tiles) if isinstance(tiles, tuple | list) else tiles, settings, origin)


def _read(name: PathLike) -> dict[str, Any]:
    """A file that is `like` a built-in machine has all of that but its measurements, unless it says otherwise."""
    fields = read_toml(machine_path(name))
    if "like" not in fields:
        return fields
    if (base := str(fields.pop("like"))) not in BUILT_IN:
        raise Error(f"machine {name}: like: `{base}` is no built-in machine", help=suggest(base, BUILT_IN, "machines"))
    return dict(_overlaid({**_read(base), "measurements": []}, fields))


def _overlaid(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _overlaid(base.get(key), value) for key, value in own.items()}


def changed(
    machine: Machine, tiles: int | str | None, settings: Mapping[str, object] | None, origin: str = "the machine"
) -> Machine:
    """A part of a machine stays that part, unless `tiles` names another."""
    if tiles is None and machine.whole is not machine:
        tiles = machine.tiles
    machine = machine.whole
    if settings and not machine.chips:
        machine, settings = _given_links(machine, settings)
    if settings:
        origin = f"{origin} with {listing(f'{k}={v}' for k, v in settings.items())}"
        clock_hz = _with(machine, settings, origin).clock_hz
        machine = _with(machine, {**_off_chip(machine, clock_hz), **settings}, origin)
        _refuse_slips(machine, origin, settings)
    return machine if tiles is None else _cut_down(machine, tiles).as_part_of(machine)


def _given_links(machine: Machine, settings: Mapping[str, object]) -> tuple[Machine, Mapping[str, object]]:
    """A machine with no `[chips]` gets that table from settings of the fields that it must have."""
    if all(key in settings for key in _LINK_FIELDS):
        return msgspec.structs.replace(machine, chips=Chips(bytes_per_cycle=1, hop_cycles=0)), settings
    others = {key: value for key, value in settings.items() if (key, str(value)) != (CHIP_COUNT, "1")}
    if any(key.startswith("chips.") for key in others):
        help = f"give its file a table [chips], or set both {' and '.join(_LINK_FIELDS)}"
        raise Error(f"{machine.name} has no links between chips", help=help)
    return machine, others


def _with(machine: Machine, settings: Mapping[str, object], origin: str) -> Machine:
    fields = to_fields(machine)
    for key, value in settings.items():
        _change(fields, key, value)
    return from_fields(fields, origin)


def _off_chip(machine: Machine, clock_hz: float) -> dict[str, float]:
    """The settings with which DRAM and the host link keep their bytes per second, and their delays, at this clock."""
    known, ratio = dict(parameters(to_fields(machine))), clock_hz / machine.clock_hz
    rates = {key: known[key] / ratio for key in _OFF_CHIP_RATES if key in known}
    return rates | {key: round(known[key] * ratio) for key in _OFF_CHIP_DELAYS if key in known}


def _refuse_slips(machine: Machine, origin: str, keys: Collection[str] | None = None) -> None:
    """A setting answers only for its own key: it may well take away a type, or the last use of a rate."""
    for slip in slips(machine):
        if keys is None or any(slip.key in (key, key.rpartition(".")[0]) for key in keys):
            raise Error(f"{origin}: {slip.key}: {slip.message}", help=slip.help)


def to_fields(machine: Machine) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(machine)
    return {name: value for name, value in fields.items() if value is not None or name == "fidelity"}


def from_fields(fields: Mapping[str, Any], origin: str) -> Machine:
    """A profile's machine comes this way, and is a record of a run: a name in it that matches nothing is let be."""
    try:
        machine = msgspec.convert(fields, Machine, dec_hook=read_fabric)
        _check(machine)
    except msgspec.ValidationError as problem:
        raise Error(
            f"{origin}: {str(problem).replace('$.', '')}",
            help="`tilewright machine show ipu21 --toml` prints a whole machine file",
        ) from None
    except Error as problem:
        raise Error(f"{origin}: {problem.message}", help=problem.help) from None
    return machine


def parameters(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key that can be set, with its value."""
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from parameters(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _check(machine: Machine) -> None:
    if math.prod(_tile_counts(machine.tiles)) > MAX_TILES:
        raise Error(f"{machine.tiles} tiles are above the limit of {MAX_TILES:,}")
    if machine.topology and len(_tile_counts(machine.tiles)) == 1:
        raise Error("a mesh needs a width and a height", help='write them as tiles = "16x8"')
    machine.fabric.check(machine.grid, machine.dram)
    if machine.runtime and not (machine.dram and machine.fabric.engine == "torus"):
        raise Error("a runtime needs a torus with DRAM", help="delete the table [runtime]")
    if machine.tensor_bytes <= 0:
        raise Error(
            f"reserved_bytes ({machine.reserved_bytes:,}) leaves none of sram_bytes ({machine.sram_bytes:,})",
            help="raise sram_bytes or lower reserved_bytes",
        )
    for name, law in machine.laws.items():
        try:
            for text in (law.launch, law.work, law.when, law.holds):
                formula(str(text))
        except Error as problem:
            raise Error(f"laws.{name}: {problem.message}", help=problem.help) from None


def _change(fields: dict[str, Any], key: str, value: object) -> None:
    known = dict(parameters(fields))
    if key not in known:
        common = [name for name in known if not name.startswith("laws.") or key.startswith("laws.")]
        raise Error(f"the machine has no parameter `{key}`", help=suggest(key, common, "parameters"))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        value = plain(value)
    if isinstance(known[key], str):
        value = str(value)
    elif isinstance(value, str):
        try:
            value = parse_toml(f"value = {value}", f"the value of `{key}`")["value"]
        except tomllib.TOMLDecodeError:
            value = str(value)  # the schema then says what it expected
    *tables, last = key.split(".")
    for table in tables:
        fields = fields[table]
    fields[last] = value


def _tile_counts(tiles: int | str) -> list[int]:
    if isinstance(tiles, int) and tiles.bit_length() > 64:
        raise Error(f"the tiles are above the limit of {MAX_TILES:,}")
    if not re.fullmatch(r"[1-9][0-9]{0,11}(x[1-9][0-9]{0,11})?", str(tiles)):
        raise Error(f"`{tiles}` is not a number of tiles", help="write a count such as 64, or a grid such as 8x8")
    return [int(count) for count in str(tiles).split("x")]


def _cut_down(machine: Machine, tiles: int | str) -> Machine:
    counts = _tile_counts(tiles)
    total = math.prod(counts)
    width, height = machine.grid
    too_many = Error(f"{tiles} tiles do not fit in {machine.name}, which has {machine.tiles}")
    if total > machine.tile_count:
        raise too_many
    if machine.topology is None:
        return msgspec.structs.replace(machine, tiles=total)
    rectangles = [(w, total // w) for w in (counts[:1] if len(counts) == 2 else range(width, 0, -1))]
    fitting = [(w, h) for w, h in rectangles if w * h == total and w <= width and h <= height]
    if not fitting:
        raise too_many
    width, height = min(fitting, key=sum)
    return msgspec.structs.replace(machine, tiles=f"{width}x{height}")
