"""The commands that repeat a run, or change one thing in it, worked out from its profile."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.base.files import as_argument
from tilewright.base.loading import Loading, is_imported
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN, changed, load_machine, parameters, to_fields
from tilewright.runtime.profile.manifest import Manifest, Settings
from tilewright.runtime.profile.profile import Profile

MACHINE_FILE = "machine.toml"
MODEL_FILES = {"<string>": "model.tw", "<ModelProto>": "model.onnx"}  # for a model that came from no file
MOST_SETTINGS = 16  # a machine that is further than this from a built-in one reads better as a file


class Command(NamedTuple):
    """`model` is the words that name the model and the machine, and `file` is where the profile is.

    `dims` and `settings` are those that were changed. `machine_file` is the text to save as `machine_name`, and
    `model_file` the name to save the model under, where those are needed.
    """

    manifest: Manifest
    file: str
    model: list[str]
    dims: Mapping[str, int]
    settings: Mapping[str, str]
    machine_file: str
    machine_name: str
    model_file: str

    @property
    def text(self) -> str:
        """Repeats the run."""
        settings, words = self.manifest.settings, list(_pairs("--pin", self.manifest.settings.pins))
        if any(decision.origin in ("recipe", "held") for decision in self.manifest.decisions):
            words += ["--recipe", self.file]
        words += _changed(settings, "effort")
        return self._line("run", *words, *_data_options(settings), *["--timing-only"] * settings.timing_only)

    def estimating(self, pins: Mapping[str, str]) -> str:
        """Prints the estimate of this plan with those pins."""
        return self._line("compile", *_data_options(self.manifest.settings), *self._holding(pins))

    def simulating(self, pins: Mapping[str, str]) -> str:
        """Prints its cycles with no data."""
        return self._line("run", "--timing-only", *self._holding(pins))

    def _holding(self, pins: Mapping[str, str]) -> list[str]:
        """The recipe has what the run's own pins chose."""
        return ["--recipe", self.file, "--effort", "0", *_pairs("--pin", pins)]

    def _line(self, verb: str, *options: str) -> str:
        return shlex.join(["tilewright", verb, *self.model, *options])


def command_for(profile: Profile, file: str, machine_name: str = MACHINE_FILE) -> Command:
    manifest, machine = profile.manifest, profile.machine
    loading = manifest.model.loading or Loading(manifest.model.dims)  # an older profile has only all of them
    settings, model_file = _changes(machine), _file_for(manifest.model.name)
    words = [model_file or as_argument(manifest.model.name)]
    words += ["--machine", machine_name if settings is None else machine.name]
    if settings is not None and machine.tiles != load_machine(machine.name, None, settings).tiles:
        words += ["--tiles", str(machine.tiles)]
    words += [
        *(word for path in manifest.model.plugins for word in ("--plugin", path)),
        *_pairs("--set", settings or {}),
        *_pairs("--dim", loading.dims),
        *_pairs("--type", loading.types),
        *["--float16"] * loading.float16,
        *_pairs("--state", loading.state),
    ]
    machine_file = "\n".join(_toml_lines(to_fields(machine))) if settings is None else ""
    return Command(
        manifest, as_argument(file), words, loading.dims, settings or {}, machine_file, machine_name, model_file
    )


def _file_for(name: str) -> str:
    """Any other object in memory is of PyTorch."""
    return MODEL_FILES.get(name, "model.pt2" if is_imported(name) and name.endswith(">") else "")


def _data_options(settings: Settings) -> Iterator[str]:
    for path in settings.data:
        yield from ("--data", path)
    yield from ("--seed", str(settings.seed)) if settings.seed_given else _changed(settings, "seed")
    yield from _changed(settings, "keys")


def _changed(settings: Settings, name: str) -> list[str]:
    value = getattr(settings, name)
    return [] if value == getattr(Settings(), name) else [f"--{name}", str(value).removesuffix(".0")]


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
