"""The whole file: its notes, its declarations, the functions that were written for the model, and the harness."""

import ast
import base64
import textwrap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from tilewright.base.errors import Error
from tilewright.frontend.data.seeding import deviations
from tilewright.frontend.data.structured_seeding import Seeder
from tilewright.frontend.graph.ir import Graph, Node, Value, walk
from tilewright.frontend.graph.origins import Origins
from tilewright.mid.ir.steps import Plan
from tilewright.mid.runtimes import SCRIPT_HEAD, Script, Simulated
from tilewright.mid.runtimes.ttnn.export.calls import Calls, Held, each_call
from tilewright.mid.runtimes.ttnn.export.forward import Forward, require_writers
from tilewright.mid.runtimes.ttnn.export.host import Host, makers_of
from tilewright.mid.runtimes.ttnn.export.lifetimes import Lifetimes
from tilewright.mid.runtimes.ttnn.export.loads import FUNCTIONS, Loads
from tilewright.mid.runtimes.ttnn.export.tensors import Tensors
from tilewright.mid.runtimes.ttnn.export.text import INDENT, WIDTH, Apply, Identifiers, comment, lines_of, spell
from tilewright.mid.runtimes.ttnn.rules import VERSION

LARGEST_BUILT_IN = 1 << 20  # bytes, compressed, of a constant that no file has
TRACE_BYTES_PER_CALL, LEAST_TRACE_BYTES = 64 << 10, 8 << 20  # generous guesses: ttnn says so if it needs more
_FOLDED = "folded:"  # starts the key of what an importer computed

_HEAD = f'''{SCRIPT_HEAD} for ttnn {VERSION}. No card has run it.

Its calls were checked against rules that were read from ttnn's source.

    python THIS.py --data WEIGHTS INPUTS    runs it under a trace, and compares the outputs with the reference's
    python -m tracy -r THIS.py              also writes the card's profile, for `tilewright profile diff`

Without --data, all values are random. As a module, it has `Model(device, Data(files)).run(inputs)`.
"""
'''
_IMPORTS = "argparse base64 collections functools importlib.metadata json math pathlib sys time zlib"


@cache
def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


@cache
def _helpers() -> dict[str, tuple[str, set[str]]]:
    """The reference's functions, each with its text and the names in it."""
    text = _asset("reference.txt")
    return {
        node.name: (ast.get_source_segment(text, node) or "", {n.id for n in ast.walk(node) if isinstance(n, ast.Name)})
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef)
    }


def _identifiers() -> Identifiers:
    return Identifiers(("np", "ttnn", "data", *FUNCTIONS.values(), *_helpers()))


def write_script(plan: Plan, simulated: Sequence[Simulated]) -> Script:
    require_writers(plan)
    calls, makers = Calls(plan.machine, _identifiers()), makers_of(plan)
    loads = Loads(plan, makers, calls.constants)
    outputs = Forward(plan, Tensors(calls, loads), simulated).outputs
    functions = [_forward(calls, loads, outputs)]
    for role, name in FUNCTIONS.items():
        functions.append("\n".join([f"def {name}_of(data):", *loads.statements(role, _identifiers())]))
    reference, helpers = _reference(plan.graph, makers)
    declared = list(_declarations(plan.graph, helpers))
    counts = [(call.planned, passes) for call, passes in each_call(calls.statements)]
    total, unplanned = sum(n for _, n in counts), sum(n for is_planned, n in counts if not is_planned)
    notices = [*_notices(plan.graph, unplanned, total), *calls.notices]
    parts = [
        "\n".join([_HEAD, *_notes(plan, simulated, notices), "", *_settings(plan, total), *calls.constants.lines()]),
        "\n".join(declared),
        *functions,
        reference,
        *_definitions(helpers | loads.helpers),
        _asset("harness.txt"),
    ]
    return Script("\n\n\n".join(parts), f"ttnn {VERSION}", total, unplanned, tuple(notices))


def _notices(graph: Graph, unplanned: int, total: int) -> Iterator[str]:
    if any(value.dtype.kind == "f16" for node in walk(graph.nodes) for value in node.results):
        yield "ttnn has no f16, so the script stores that as bf16, which has the same size and three bits less"
    if unplanned:
        yield f"{unplanned:,} of the {total:,} calls of a run are `not in the plan`, nor in its simulated time"


def _notes(plan: Plan, simulated: Sequence[Simulated], notices: Sequence[str]) -> Iterator[str]:
    graph, machine = plan.graph, plan.machine
    time = sum(each.cycles * each.passes for each in simulated) / machine.clock_hz * 1e6
    dims = "".join(f" {name}={value}" for name, value in (*graph.dims.items(), *graph.types.items()))
    texts = [
        f"Model: {graph.source.name}{', with' * bool(dims)}{dims}",
        f"Simulated on {machine.name}: {time:,.1f} us in {sum(each.passes for each in simulated):,} programs.",
        *(f"Note: {notice}." for notice in notices),
    ]
    for text in texts:
        yield from map(comment, textwrap.wrap(text, WIDTH - 2, subsequent_indent="  "))


def _settings(plan: Plan, calls: int) -> Iterator[str]:
    machine = plan.machine
    yield from (f"import {name}" for name in _IMPORTS.split())
    yield "\nimport numpy as np\nimport ttnn\n"
    yield f"TTNN_VERSION = {spell(VERSION)}"
    yield f"CHIP = {spell(machine.name)}"
    yield f"GRID = {spell(machine.grid)}  # columns and rows of tiles"
    yield f"BANKS = {machine.dram.banks if machine.dram else 0}"
    yield f"TRACE_BYTES = {max(calls * TRACE_BYTES_PER_CALL, LEAST_TRACE_BYTES) >> 20} << 20"
    yield "\nDRAM, L1 = ttnn.DRAM_MEMORY_CONFIG, ttnn.L1_MEMORY_CONFIG"
    yield "TILED, ROWS = ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT"


def _forward(calls: Calls, loads: Loads, outputs: Mapping[str, Held]) -> str:
    sizes = ((key, form.spec.sram_bytes(calls.machine) * loads.count(form)) for form, key in loads.keys.items())
    lines = Lifetimes(calls, list(outputs.values()), {f"the stored `{key}`": size for key, size in sizes}).lines()
    returned = ", ".join(f"{spell(name)}: {spell(held.code)}" for name, held in outputs.items())
    return "\n".join([f"def forward({', '.join(FUNCTIONS.values())}):", *lines, f"{INDENT}return {{{returned}}}"])


def _reference(graph: Graph, makers: Mapping[Value, Node]) -> tuple[str, set[str]]:
    """And the helpers that it calls."""
    host = Host(makers, [*graph.outputs.values(), *graph.state.values()], _identifiers())
    lines = ["def reference(data):", f'{INDENT}"""The model as it is written: its outputs, and its next state."""']
    lines += host.statements(graph.nodes, 1)
    results = (graph.outputs, {old.name: new for old, new in graph.state.items()})
    spelled = (", ".join(f"{spell(name)}: {host.code(value)}" for name, value in own.items()) for own in results)
    return "\n".join([*lines, f"{INDENT}return " + ", ".join(f"{{{each}}}" for each in spelled)]), host.helpers


def _declarations(graph: Graph, helpers: set[str]) -> Iterator[str]:
    """Adds the functions that round them to the `helpers`."""
    spreads = deviations(graph)
    seeder = Seeder(graph, origins := Origins(graph), 0, "uniform")
    starts = (node.operands[at] for node in walk(graph.nodes) if node.op == "update" for at in node.index_rules)
    positions = {leaf for start in starts for leaf in origins.of(start).leaves}
    yield "# What the data may hold. A float that it lacks is drawn with a deviation, and an integer from a range."
    yield "Declared = collections.namedtuple("
    yield f'{INDENT}"Declared", "role key shape dtype random built_in is_position", defaults=[None, None, False]'
    yield ")"
    yield "DECLARED = {"
    for node in graph.declared("input", "param", "state"):
        value, key = node.result, node.attrs.get("key", node.result.name)
        if value.dtype.format.scaled:
            raise Error(f"ttnn has no type {value.dtype.kind}", node.span, "use bf16 or bfp8")
        helpers.add(kind := "boolean" if value.dtype.kind == "bool" else value.dtype.kind)
        more: dict[str, object] = {}
        if key.startswith(_FOLDED) and key in graph.data:
            more["built_in"] = _packed(node, graph.data[key])
        elif node.family != "state" and value.dtype.is_float:
            more["random"] = float(f"{spreads[value]:.3g}")
        elif node.family != "state":
            sample = seeder.values(value)
            more["random"] = (int(sample.min()), int(sample.max())) if sample.size else (0, 0)
            more |= {"is_position": True} if value in positions and node.family == "input" else {}
        yield from lines_of(
            f"{spell(value.name)}: ", Apply("Declared", (node.family, key, value.shape, kind), more), ",", 1
        )
    yield "}"
    shapes = ", ".join(f"{spell(name)}: {spell(value.shape)}" for name, value in graph.outputs.items())
    yield f"OUTPUT_SHAPES = {{{shapes}}}"


def _packed(node: Node, array: object) -> str:
    packed = zlib.compress(np.asarray(array, "<f4" if node.result.dtype.is_float else "<i4").tobytes())
    if len(packed) > LARGEST_BUILT_IN:
        message = f"`{node.result.name}` was computed on import, and is too large to write into the script"
        raise Error(message, node.span, "fold the model's constants into initializers first")
    return base64.b64encode(packed).decode()


def _definitions(names: set[str]) -> list[str]:
    """Of those that the script has, and of what they call."""
    helpers, needed = _helpers(), names & _helpers().keys()
    while more := set[str]().union(*(helpers[name][1] for name in needed)).intersection(helpers) - needed:
        needed |= more
    return [text for name, (text, _) in helpers.items() if name in needed]
