"""The Python API. docs/commands.md lists what its results promise."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, cast

from tilewright.base.arguments import require, require_named, require_path, spelled
from tilewright.base.arrays import Array
from tilewright.base.collecting import without_collections
from tilewright.base.errors import Error
from tilewright.base.files import PathLike
from tilewright.base.loading import IMPORTED_FILES
from tilewright.base.saving import Saving
from tilewright.compiling.compiler import Program, compile_graph, refuse_early
from tilewright.compiling.recipes import read_recipe
from tilewright.compiling.sampling import sample_indices
from tilewright.frontend.checkpoints.checkpoint import Checkpoint
from tilewright.frontend.checkpoints.location import is_checkpoint
from tilewright.frontend.data.binding import Bound, bind, bind_inputs
from tilewright.frontend.graph import reference
from tilewright.frontend.graph.ir import Graph
from tilewright.frontend.language import parser
from tilewright.frontend.language.source_files import read_model
from tilewright.machine.description import Machine
from tilewright.machine.loading import load_machine
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.runtimes import Script
from tilewright.running.exporting import SCRIPT, export_program, require_exportable
from tilewright.running.result import Result
from tilewright.running.runner import Runner, as_declared, run_program

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch.nn import Module

    from tilewright.frontend.onnx.modelfile import ModelFile

_A_GRAPH = "what tw.load or tw.parse returns"
_A_PROGRAM = "what tw.compile(graph) returns"
MAX_SEED_BITS = 4096


def load(
    path: "PathLike | ModelProto | Module | ExportedProgram",
    dims: Mapping[str, int] | None = None,
    *,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    float16: bool = False,
    state: Mapping[str, str] | None = None,
    types: Mapping[str, str] | None = None,
) -> Graph:
    """The graph of a file, a checkpoint, an `onnx.ModelProto`, or a PyTorch module or exported program.

    A module is traced on `args` and `kwargs`. `float16` gives the products of an imported f32 model f16 operands.
    `state` pairs its inputs with its outputs, as in `{"past_key_values.*": "present.*"}`; each pair stays on the device
    from one run to the next.
    """
    require_named("dims", dims)
    require_named("kwargs", kwargs)
    require_named("state", state)
    require_named("types", types)
    if (args is not None or kwargs is not None) and not _is_a(path, "torch.nn", "Module"):
        raise Error("`args` and `kwargs` are for a PyTorch module", help="drop them: this model has its inputs' shapes")
    is_torch = _is_a(path, "torch.nn", "Module") or _is_a(path, "torch.export", "ExportedProgram")
    if not is_torch and not _is_a(path, "onnx", "ModelProto"):
        require_path("path", path, "the path of a model, an onnx.ModelProto, or a PyTorch module or exported program")
        path = os.fspath(cast(PathLike, path))
        if is_checkpoint(path):
            if float16 or state:
                message = f"{'float16' if float16 else 'state'} applies to ONNX models, and {path} is a checkpoint"
                raise Error(message, help="use `--type W=f16`" if float16 else "its caches are state already")
            return Checkpoint(path, meanwhile=_import_compiled_code).graph(dims, types)
        if not path.lower().endswith(IMPORTED_FILES):
            if float16:
                message = f"float16 applies to ONNX models, and {path} is not one"
                raise Error(message, help="declare its tensors as f16")
            if state:
                message = f"state applies to ONNX models, and {path} is not one"
                raise Error(message, help="declare it in the model, as in `state cache: f16[S, E]`")
            return _parsed(read_model(path), path, None, dims, types)
        is_torch = path.lower().endswith(".pt2")
    file = _exported(path, args, kwargs) if is_torch else _onnx_file(path)
    from tilewright.frontend.onnx.importer import import_model

    return import_model(file, dims, float16=float16, state=state, types=types)


@without_collections()
def _import_compiled_code() -> None:
    """Whatever is done with a model of that size will need it."""
    import_module("tilewright.runtime.timing.torus")


def _exported(source: object, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> "ModelFile":
    from tilewright.frontend.pytorch import export_to_onnx

    return export_to_onnx(source, args, kwargs)


@without_collections()
def _onnx_file(source: Any) -> "ModelFile":
    from tilewright.frontend.onnx.modelfile import ModelFile

    return ModelFile(source)


def _parsed(
    text: str,
    name: str,
    imports: Mapping[str, str] | None,
    dims: Mapping[str, int] | None,
    types: Mapping[str, str] | None = None,
) -> Graph:
    graph = parser.parse(text, name, dims, imports, types)
    return replace(graph, reread=partial(_parsed, text, name, dict(graph.imports)))


def _is_a(source: object, module: str, name: str) -> bool:
    """Whoever holds one has imported its module, which is an extra."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def parse(
    text: str,
    dims: Mapping[str, int] | None = None,
    *,
    imports: Mapping[str, str] | None = None,
    types: Mapping[str, str] | None = None,
) -> Graph:
    """Imported files are read from the working folder, or else taken from `imports`, as a profile holds them."""
    require("text", text, str, "a model's source as a string; tw.load takes a path")
    require_named("dims", dims)
    require_named("imports", imports)
    for path, imported in (imports or {}).items():
        require(f"imports[{path!r}]", imported, str, "the file's text")
    require_named("types", types)
    return _parsed(text, "<string>", imports, dims, types)


def compile(
    graph: Graph,
    machine: Machine | PathLike | None = None,
    pins: Mapping[str, object] | None = None,
    *,
    recipe: PathLike | Mapping[str, str] | None = None,
    effort: float = 1.0,
    data: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Program:
    """Plans the graph and writes its tile programs.

    The machine may be a name or a path. A recipe is a TOML file, a profile, or `program.recipe`.
    Irregular ops and Top-K are priced by what they meet in `data`.
    """
    target, constraints = planning_inputs(graph, machine, pins, recipe, effort)
    return compile_graph(graph, target, sampled(graph, target, constraints, effort, data, seed), effort)


def export(
    model: Graph | Program,
    machine: Machine | PathLike | None = None,
    pins: Mapping[str, object] | None = None,
    *,
    output: PathLike | None = None,
    **options: Any,
) -> Script:
    """The plan as a Python script for the machine's library, which is saved as `output` if that is given.

    A graph is planned first, with the machine, the pins and any other options of `compile`.
    """
    require("model", model, Graph | Program, f"{_A_GRAPH}, or {_A_PROGRAM}")
    if output is not None:
        require_path("output", output)
    destination = None if output is None else Saving().named(SCRIPT, output)
    if unknown := options.keys() - {"recipe", "effort", "data", "seed"}:
        raise Error(f"there is no option `{min(unknown)}`", help="it takes those of `compile`, and `output`")
    if isinstance(model, Graph):
        require_exportable(target := _machine(machine), as_text(pins if isinstance(pins, Mapping) else {}))
        model = compile(model, target, pins, **options)
    elif machine or pins or options:
        raise Error(
            "a program has been planned already", help="pass the graph with these options, or the program alone"
        )
    script = export_program(model)[0]
    if destination:
        destination.save(lambda file: file.write(script.text.encode()))
    return script


def run(
    program: Program,
    data: Mapping[str, Any] | None = None,
    *,
    timing_only: bool = False,
    seed: int | None = None,
    check: bool = False,
) -> Result:
    """Simulates the program. `check` compares the values with the reference.

    Without `data` the values are seeded. With it and a `seed`, so are the params that it lacks.
    """
    require("program", program, Program, _A_PROGRAM)
    seed = _seed(seed)
    return run_program(program, None if timing_only else _bind(program.graph, data, seed), check=check, seed=seed)


class Session:
    """A device that keeps a program's params and state from run to run. Without `data` the params are seeded."""

    def __init__(self, program: Program, data: Mapping[str, Any] | None = None, *, seed: int | None = None) -> None:
        require("program", program, Program, _A_PROGRAM)
        self._graph, self._title, self._seed = program.graph, program.title, _seed(seed)
        self._params = _bind(self._graph, data, self._seed, inputs=False)
        self._runner = Runner(program, self._params)

    def __repr__(self) -> str:
        return f"<Session of {self._title}>"

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state as it is now, which can be data for another session."""
        return self._runner.state()

    def run(self, inputs: Mapping[str, Any] | None = None, *, check: bool = False) -> Result:
        """As `tw.run`, with an array for every input."""
        require_named("inputs", inputs)
        values = bind_inputs(self._graph, self._params, inputs or {})
        return self._runner.run(values, check, {"seed": self._seed or 0})


def evaluate(graph: Graph, data: Mapping[str, Any] | None = None, *, seed: int | None = None) -> dict[str, Array]:
    """The outputs by the NumPy reference, with no machine involved."""
    require("graph", graph, Graph, _A_GRAPH)
    return as_declared(graph.outputs, reference.evaluate(graph, _bind(graph, data, _seed(seed)).values))


def planning_inputs(
    graph: Graph,
    machine: Machine | PathLike | None,
    pins: Mapping[str, object] | None,
    recipe: PathLike | Mapping[str, str] | None,
    effort: float,
) -> tuple[Machine, Constraints]:
    """Checks the arguments of `compile`."""
    require("graph", graph, Graph, _A_GRAPH)
    require("effort", effort, Real, "a number from 0 up")
    return _machine(machine), _wishes(pins, recipe)


def sampled(
    graph: Graph,
    machine: Machine,
    constraints: Constraints,
    effort: float,
    data: Mapping[str, Any] | None,
    seed: int | None,
) -> Constraints:
    if data is None:
        return constraints
    refuse_early(graph, machine, constraints, effort)
    return replace(constraints, samples=sample_indices(graph, _bind(graph, data, _seed(seed), depth=2).values))


def _machine(machine: Machine | PathLike | None) -> Machine:
    if machine is None or isinstance(machine, Machine):
        return machine or load_machine()
    require_path("machine", machine, "a machine's name or path, or what tw.load_machine returns")
    return load_machine(machine)


def _wishes(pins: Mapping[str, object] | None, recipe: PathLike | Mapping[str, str] | None) -> Constraints:
    if recipe is not None and not isinstance(recipe, Mapping):
        require_path("recipe", recipe, "the path of a recipe or a profile, or program.recipe")
        recipe = read_recipe(recipe)
    require_named("pins", pins)
    require_named("recipe", recipe)
    return Constraints(as_text(pins), as_text(recipe))


def as_text(entries: Mapping[str, object] | None) -> dict[str, str]:
    return {key: spelled(value) for key, value in (entries or {}).items()}


def _seed(seed: int | None) -> int | None:
    if seed is None:
        return None
    require("seed", seed, Integral, "an integer")
    if int(seed).bit_length() > MAX_SEED_BITS:
        raise Error(f"the seed has more than {MAX_SEED_BITS:,} bits", help="pass a smaller one")
    return int(seed)


def bound(graph: Graph, data: Mapping[str, Any] | None, seed: int | None) -> Bound:
    """For another run with data of which `run` has already warned."""
    return bind(graph, data, _seed(seed))


def _bind(graph: Graph, data: Mapping[str, Any] | None, seed: int | None, depth: int = 1, inputs: bool = True) -> Bound:
    """A caller sees no notices unless it asks, so those that point to a mistake are warnings too."""
    values = bind(graph, data, seed, inputs=inputs)
    for suspicion in values.suspicions:
        warnings.warn(suspicion, stacklevel=2 + depth)
    return values
