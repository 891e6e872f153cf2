"""The command that repeats a run, worked out from its profile."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.base.files import as_argument
from tilewright.base.loading import Loading
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN, changed, load_machine, parameters, to_fields
from tilewright.runtime.profile.manifest import Manifest, Settings
from tilewright.runtime.profile.profile import Profile

MACHINE_FILE = "machine.toml"
MOST_SETTINGS = 16  # a machine that is further than this from a built-in one reads better as a file


class Command(NamedTuple):
    """`dims` and `settings` are those that were changed. `machine_file` is the text of MACHINE_FILE, if needed."""

    text: str
    dims: Mapping[str, int]
    settings: Mapping[str, str]
    machine_file: str


def command_for(profile: Profile, file: str) -> Command:
    """`file` is where the profile is, which serves as the recipe."""
    manifest, machine = profile.manifest, profile.machine
    loading = manifest.model.loading or Loading(manifest.model.dims)  # an older profile has only all of them
    settings = _changes(machine)
    words = ["tilewright", "run", as_argument(manifest.model.name)]
    words += ["--machine", MACHINE_FILE if settings is None else machine.name]
    if settings is not None and machine.tiles != load_machine(machine.name, None, settings).tiles:
        words += ["--tiles", str(machine.tiles)]
    words += [
        *_pairs("--set", settings or {}),
        *_pairs("--dim", loading.dims),
        *_pairs("--type", loading.types),
        *["--float16"] * loading.float16,
    ]
    words += [*_pairs("--state", loading.state), *_run_options(manifest, file)]
    machine_file = "\n".join(_toml_lines(to_fields(machine))) if settings is None else ""
    return Command(shlex.join(words), loading.dims, settings or {}, machine_file)


def _run_options(manifest: Manifest, file: str) -> Iterator[str]:
    settings, usual = manifest.settings, Settings()
    yield from _pairs("--pin", settings.pins)
    if any(decision.origin in ("recipe", "held") for decision in manifest.decisions):
        yield from ("--recipe", file)
    for path in settings.data:
        yield from ("--data", path)
    for name in ("effort", "seed", "keys"):
        if getattr(settings, name) != getattr(usual, name) or (name == "seed" and settings.seed_given):
            yield from (f"--{name}", str(getattr(settings, name)).removesuffix(".0"))
    if settings.timing_only:
        yield "--timing-only"


def _pairs(option: str, entries: Mapping[str, object]) -> Iterator[str]:
    for key, value in entries.items():
        yield from (option, f"{key}={value}")


def _changes(machine: Machine) -> dict[str, str] | None:
    """What `--set` must change in the built-in machine of this name. None if it cannot make this one."""
    if machine.name not in BUILT_IN:
        return None
    built_in = load_machine(machine.name)
    own = dict(parameters(to_fields(machine)))
    # Another clock brings its own figures for what is off the chip.
    usual = dict(parameters(to_fields(changed(built_in, None, {"clock_hz": machine.clock_hz}))))
    usual["clock_hz"] = built_in.clock_hz
    changes = {
        key: value if isinstance(value, str) else _toml(value) for key, value in own.items() if value != usual.get(key)
    }
    # `--tiles` can only cut a machine down.
    for settings in ({key: value for key, value in changes.items() if key != "tiles"}, changes):
        try:
            made = load_machine(machine.name, machine.tiles, settings)
        except Error:
            continue
        if len(settings) <= MOST_SETTINGS and to_fields(made) == to_fields(machine):
            return settings
    return None


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)


def _toml_lines(fields: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in fields.items():
        key = prefix + (name if name.isascii() and name.isidentifier() else _toml(name))
        if isinstance(value, Mapping) and value:
            yield from _toml_lines(value, f"{key}.")
        elif value is not None:
            yield f"{key} = {_toml(value)}"
