"""The options that several commands share, and what they turn into."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NamedTuple, Self, TypeAlias

from typer import Argument, Option

from tilewright import api
from tilewright.base.errors import Error
from tilewright.base.progress import Progress
from tilewright.base.saving import Saving
from tilewright.cli.terminal import progress_bar, warn
from tilewright.compiling.compiler import PlanTooBig, Program, refuse_early
from tilewright.compiling.recipes import read_recipe
from tilewright.compiling.sampling import prepare_data
from tilewright.frontend.checkpoints.location import is_checkpoint, locate, short_name
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.data.files import array_files
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN, CHIP_COUNT, load_machine
from tilewright.mid.emit.constraints import Constraints
from tilewright.ops.plugins import read_plugin, run_plugin
from tilewright.running.result import Result
from tilewright.running.runner import run_program
from tilewright.runtime.profile.twp import PROFILE

ARTIFACTS = Path("artifacts")
MACHINES = f"{', '.join(BUILT_IN)}, or a TOML file."
_FLAGS = {"sets": "set", "dims": "dim", "pins": "pin", "types": "type", "plugins": "plugin"}

Model: TypeAlias = Annotated[
    Path,
    Argument(
        metavar="MODEL", help="A .tw, .onnx or .pt2 file, a checkpoint's folder, or hf:ORG/NAME.", show_default=False
    ),
]
Tiles: TypeAlias = Annotated[str | None, Option("--tiles", metavar="N|WxH", help="How much of the machine to use.")]
Chips: TypeAlias = Annotated[int | None, Option("--chips", metavar="N", help="How many chips, joined by links.")]
Sets: TypeAlias = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a machine parameter.")]
Dims: TypeAlias = Annotated[list[str] | None, Option("--dim", metavar="NAME=VALUE", help="Change a dimension.")]
Data: TypeAlias = Annotated[
    list[Path] | None,
    Option("--data", metavar="FILE", help="Arrays: .npy, .npz, .safetensors or its index, .mtx, .onnx, .pt2."),
]
Seed: TypeAlias = Annotated[
    int | None,
    Option("--seed", metavar="N", help="For all that no file gives, even params. [default: 0]"),
]
Plugins: TypeAlias = Annotated[list[str] | None, Option("--plugin", metavar="FILE.py", help="Load ops of your own.")]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]

Verbose: TypeAlias = Annotated[bool, Option("--verbose", "-v", help="Print the detail that is left out by default.")]


class Job(NamedTuple):
    graph: Graph
    machine: Machine
    constraints: Constraints


def pairs(option: str, entries: Sequence[str] | None) -> dict[str, str]:
    result = {}
    for entry in entries or ():
        key, equals, value = (part.strip() for part in entry.partition("="))
        if not (key and equals and value):
            raise Error(f"`{option} {entry}` is not of the form KEY=VALUE", help=f"write `{option} KEY=VALUE`")
        result[key] = value
    return result


def integer(text: str, what: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise Error(f"{what} must be an integer, not `{text}`") from None


def run_plugins(paths: Sequence[str] | None) -> None:
    for path in paths or ():
        run_plugin(path, read_plugin(path))


def require_plot(path: Path | None) -> None:
    if path and not find_spec("matplotlib"):
        raise Error("a plot needs the package matplotlib", help="pip install 'tilewright[sweep]'")
    if path and path.suffix.lower() not in (".png", ".svg"):
        raise Error(f"cannot tell the format of {path}", help="end its name with .png or .svg")


def dimensions(entries: Sequence[str] | None) -> dict[str, int]:
    return {name: integer(value, f"the dimension `{name}`") for name, value in pairs("--dim", entries).items()}


@dataclass(frozen=True, kw_only=True)
class Compiling:
    """The options of every command that plans a model."""

    model: Model
    machine: Annotated[str, Option(metavar="NAME|FILE", help=MACHINES)] = "ipu21"
    tiles: Tiles = None
    chips: Chips = None
    sets: Sets = None
    dims: Dims = None
    types: Annotated[
        list[str] | None, Option("--type", metavar="NAME=TYPE", help="Change a named type, or a param's.")
    ] = None
    pins: Annotated[list[str] | None, Option("--pin", metavar="KEY=VALUE", help="Fix one decision.")] = None
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Fix many decisions: a TOML file or a saved profile.")
    ] = None
    effort: Annotated[float, Option(metavar="X", help="How hard to search; 0 only descends.")] = 1.0
    float16: Annotated[bool, Option("--float16", help="Run the products of an f32 ONNX model in f16.")] = False
    state: Annotated[
        list[str] | None,
        Option(metavar="PAST=PRESENT", help="Keep an ONNX output on the device, as that input of the next run."),
    ] = None
    plugins: Plugins = None
    data: Data = None
    seed: Seed = None
    keys: Annotated[
        str, Option(metavar="uniform|zipf|same", help="How seeded indices and row lengths are distributed.")
    ] = "uniform"

    def __post_init__(self) -> None:
        run_plugins(self.plugins)  # both the model and the machine may name their ops

    @property
    def files(self) -> list[str]:
        return [str(file) for file in self.data or ()]

    @property
    def stem(self) -> Path:
        """Of the files that are saved by default."""
        return ARTIFACTS / short_name(self.model)

    @property
    def settings(self) -> dict[str, str]:
        given, chips = pairs("--set", self.sets), {} if self.chips is None else {CHIP_COUNT: str(self.chips)}
        if any(given.get(key, value) != value for key, value in chips.items()):
            raise Error(f"--chips and --set {CHIP_COUNT} disagree", help="give one of them")
        return given | chips

    def saving(self, imports: Iterable[str], others: Iterable[Path] = ()) -> Saving:
        """For the outputs of a command that reads these options' files, those that the model imports, and `others`."""
        machine = None if self.machine in BUILT_IN else self.machine
        reads = [
            self.model,
            machine,
            self.recipe,
            *(self.plugins or ()),
            *self.files,
            *array_files(self.files),
            *others,
        ]
        name = str(locate(self.model)) if is_checkpoint(self.model) else self.model  # as its profiles have it
        return Saving([*filter(None, reads), *(self.model.parent / path for path in imports)], name, warn)

    @contextmanager
    def saving_misfits(self, graph: Graph) -> Iterator[None]:
        """A plan that does not fit leaves its memory profile behind, and never in place of a real one."""
        try:
            yield
        except PlanTooBig as problem:
            stem = f"{self.stem}-does-not-fit"
            try:
                [path] = self.saving(graph.imports).default(PROFILE, stem, ".twp").save(problem.profile.write)
                saved = f"its memory profile is saved as {path}"
            except Error as failure:
                saved = f"its memory profile was not saved: {failure.message}"
            raise Error(f"{problem.message}\n{saved}", help=problem.help) from None

    @property
    def words(self) -> list[object]:
        """These options again, for a command to suggest."""
        words: list[object] = [self.model]
        for option in fields(self)[1:]:
            value, flag = getattr(self, option.name), "--" + _FLAGS.get(option.name, option.name).replace("_", "-")
            for each in [] if value == option.default else value if isinstance(value, list | tuple) else [value]:
                words += (
                    [flag]
                    if each is True
                    else [flag, str(each).removesuffix(".0") if isinstance(each, float) else each]
                )
        return words

    def holding(self, profile: Path) -> Self:
        """The options that repeat the plan of a run that these gave."""
        return replace(self, recipe=profile, effort=0.0, pins=None)

    def job(self) -> Job:
        with progress_bar("reading the model"):
            graph = api.load(
                self.model,
                dimensions(self.dims),
                float16=self.float16,
                state=pairs("--state", self.state),
                types=pairs("--type", self.types),
            )
        recipe = read_recipe(self.recipe) if self.recipe else {}
        if self.recipe and not recipe:
            warn(f"{self.recipe} holds no decisions")
        return Job(graph, self.machine_named(self.machine), Constraints(pairs("--pin", self.pins), recipe))

    def machine_named(self, name: str) -> Machine:
        return load_machine(name, self.tiles, self.settings)

    def with_data(self, job: Job, timing_only: bool) -> tuple[Job, Bound | None]:
        with self.saving_misfits(job.graph):
            refuse_early(*job, self.effort)
        with progress_bar("preparing the data"):
            values, samples = prepare_data(job.graph, self.files, self.seed, self.keys, timing_only)
        return job._replace(constraints=replace(job.constraints, samples=samples)), values


@dataclass(frozen=True, kw_only=True)
class Running(Compiling):
    """The options of every command that also simulates it."""

    timing_only: Annotated[bool, Option("--timing-only", help="Simulate time, and no values.")] = False

    def run(self, program: Program, values: Bound | None, progress: Progress) -> Result:
        return run_program(
            program, values, check=True, seed=self.seed, keys=self.keys, files=self.files, progress=progress
        )
