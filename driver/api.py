"""The Python API. docs/commands.md lists what its results promise."""

from collections.abc import Mapping
from typing import Any

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.files import PathLike, read_text
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.compiling.recipes import read_recipe
from tilewright.compiling.sampling import sample_indices
from tilewright.frontend.data.binding import bind
from tilewright.frontend.graph import reference
from tilewright.frontend.graph.ir import Graph
from tilewright.frontend.language import parser
from tilewright.machine.description import Machine
from tilewright.machine.loading import load_machine
from tilewright.mid.planner.planner import Wishes
from tilewright.running.runner import Result, as_declared, run_program


def load(path: PathLike, dims: Mapping[str, int] | None = None, *, float16: bool = False) -> Graph:
    """The graph in a `.tw` or `.onnx` file, with the given dimensions. `float16` runs an f32 ONNX model in f16."""
    if str(path).lower().endswith(".onnx"):
        from tilewright.frontend.onnx.importer import import_onnx

        return import_onnx(path, dims, float16)
    if float16:
        raise Error(f"float16 applies to ONNX models, and {path} is not one", help="declare its tensors as f16")
    return parser.parse(read_text(path), str(path), dims)


def parse(text: str, dims: Mapping[str, int] | None = None) -> Graph:
    return parser.parse(text, dims=dims)


def compile(
    graph: Graph,
    machine: Machine | None = None,
    pins: Mapping[str, object] | None = None,
    *,
    recipe: PathLike | Mapping[str, str] | None = None,
    effort: float = 1.0,
    data: Mapping[str, Any] | None = None,
) -> Program:
    """Plans the graph and writes its tile programs.

    A recipe is a TOML file, a profile, or `program.recipe`. Irregular ops are priced by the indices in `data`.
    """
    samples = {} if data is None else sample_indices(graph, bind(graph, data).values)
    entries = recipe or {} if recipe is None or isinstance(recipe, Mapping) else read_recipe(recipe)
    wishes = Wishes({key: str(value) for key, value in (pins or {}).items()}, entries, samples=samples)
    return compile_graph(graph, machine or load_machine(), wishes, effort)


def run(
    program: Program,
    data: Mapping[str, Any] | None = None,
    *,
    timing_only: bool = False,
    seed: int = 0,
    check: bool = False,
) -> Result:
    """Simulates the program. Without `data` the values are seeded; `check` compares them with the reference."""
    return run_program(program, None if timing_only else bind(program.graph, data, seed), check=check, seed=seed)


def evaluate(graph: Graph, data: Mapping[str, Any] | None = None, *, seed: int = 0) -> dict[str, Array]:
    """The outputs by the NumPy reference, with no machine involved."""
    return as_declared(graph, reference.evaluate(graph, bind(graph, data, seed).values))
