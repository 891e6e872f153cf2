"""The options that several commands share, and what they turn into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

from typer import Argument, Option

from tilewright import api
from tilewright.base.errors import Error
from tilewright.compiling.compiler import PlanTooBig
from tilewright.compiling.recipes import read_recipe
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.machine.loading import load_machine
from tilewright.mid.planner.planner import Wishes

ARTIFACTS = Path("artifacts")

Model: TypeAlias = Annotated[Path, Argument(metavar="MODEL", help="A .tw or .onnx file.", show_default=False)]
MachineName: TypeAlias = Annotated[str, Option("--machine", metavar="NAME|FILE", help="ipu21, wse2, or a TOML file.")]
Tiles: TypeAlias = Annotated[str | None, Option("--tiles", metavar="N|WxH", help="How much of the machine to use.")]
Sets: TypeAlias = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a machine parameter.")]
Dims: TypeAlias = Annotated[list[str] | None, Option("--dim", metavar="NAME=VALUE", help="Change a dimension.")]
Pins: TypeAlias = Annotated[list[str] | None, Option("--pin", metavar="KEY=VALUE", help="Fix one decision.")]
Recipe: TypeAlias = Annotated[
    Path | None, Option("--recipe", metavar="FILE", help="Fix many decisions: a TOML file or a saved profile.")
]
Effort: TypeAlias = Annotated[float, Option("--effort", metavar="X", help="How hard to search; 0 only descends.")]
Data: TypeAlias = Annotated[
    list[Path] | None, Option("--data", metavar="FILE", help="Arrays: .npz, .safetensors, .mtx or .onnx.")
]
Seed: TypeAlias = Annotated[int, Option("--seed", metavar="N", help="For the values that no file gives.")]
Keys: TypeAlias = Annotated[
    str, Option("--keys", metavar="uniform|zipf|same", help="How seeded indices and row lengths are distributed.")
]
TimingOnly: TypeAlias = Annotated[bool, Option("--timing-only", help="Simulate time, and no values.")]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Float16: TypeAlias = Annotated[bool, Option("--float16", help="Run an f32 ONNX model in f16.")]


class Job(NamedTuple):
    graph: Graph
    machine: Machine
    wishes: Wishes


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


def dimensions(entries: Sequence[str] | None) -> dict[str, int]:
    return {name: integer(value, f"the dimension `{name}`") for name, value in pairs("--dim", entries).items()}


def job(
    model: Path,
    machine: str,
    tiles: str | None,
    sets: Sequence[str] | None,
    dims: Sequence[str] | None,
    pins: Sequence[str] | None,
    recipe: Path | None,
    float16: bool,
) -> Job:
    return Job(
        api.load(model, dimensions(dims), float16=float16),
        load_machine(machine, tiles, pairs("--set", sets)),
        Wishes(pairs("--pin", pins), read_recipe(recipe) if recipe else {}),
    )


def protect(read: Sequence[Path | None], written: Sequence[Path | None]) -> None:
    for path in filter(None, written):
        if path.resolve() in {other.resolve() for other in read if other}:
            raise Error(f"{path} is an input of this command, and would be overwritten", help="name another file")


@contextmanager
def saving_misfits(model: Path) -> Iterator[None]:
    """A plan that does not fit leaves its memory profile behind, and never in place of a real one."""
    try:
        yield
    except PlanTooBig as problem:
        path = ARTIFACTS / f"{model.stem}-does-not-fit.twp"
        try:
            problem.profile.save(path)
            saved = f"its memory profile is saved as {path}"
        except Error as failure:
            saved = f"its memory profile was not saved: {failure.message}"
        raise Error(f"{problem.message}\n{saved}", help=problem.help) from None
