"""Checks a sweep's options against its model and machine, before any worker starts."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.loading import load_machine, parameters, to_fields
from tilewright.mid.chips.partition import chips_keys
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.planner.keys import valid_keys
from tilewright.studies.sweep.axes import Axis, Target, Vocabulary, resolve, typed
from tilewright.studies.sweep.point import load_graph
from tilewright.studies.sweep.study import Options


def find_targets(model: Path, machine: str, options: Options, axes: Sequence[Axis]) -> dict[str, Target]:
    whole = load_machine(machine, None, options.sets)
    known = dict(parameters(to_fields(whole)))
    graph = _some_graph(model, options, axes, [*known, "tiles"])
    decisions = [*valid_keys(graph), *chips_keys(graph, whole)]
    Constraints(options.pins, options.recipe).by_key(decisions)
    targets = resolve(axes, Vocabulary(graph.dims, dict.fromkeys(decisions), known))
    if varied := {key: target.name for key, target in targets.items() if target.kind == "type"}:
        first = {key: value for axis in axes for key, value in zip(axis.keys, axis.steps[0], strict=True)}
        types = options.types | {name: first[key] for key, name in varied.items()}
        _some_graph(model, replace(options, types=types), axes, [*known, "tiles"])
    if not any(target.name == "tiles" for target in targets.values()):
        load_machine(machine, options.tiles, options.sets)
    return targets


def _some_graph(model: Path, options: Options, axes: Sequence[Axis], not_dims: Sequence[str]) -> Graph:
    """A model may load only with the dimensions that are varied: an ONNX model has no defaults for them."""
    try:
        return load_graph(model, options)
    except Error:
        first = {key: typed(value) for axis in axes for key, value in zip(axis.keys, axis.steps[0], strict=True)}
        named = {key.removeprefix("dim."): value for key, value in first.items() if key not in not_dims}
        dims = {name: value for name, value in named.items() if isinstance(value, int) and "." not in name}
        with suppress(Error):
            return load_graph(model, replace(options, dims=options.dims | dims))
        raise
