"""What other types and phases gain, and what they add to the error of the outputs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.formats import FORMATS
from tilewright.base.grouping import grouped
from tilewright.check.in_f32 import outputs_in_f32
from tilewright.check.outputs import agreement
from tilewright.frontend.graph.ir import Graph
from tilewright.frontend.graph.weights import product_weights
from tilewright.runtime.profile.naming import Place, pattern
from tilewright.studies.sides import reread
from tilewright.studies.whatif.trials import Baseline, Proposal


def proposals(baseline: Baseline) -> Iterator[Proposal]:
    yield from _types(baseline)
    for choice in ("phases", "partials"):
        for alike in baseline.decisions(choice):
            yield from (alike.taking(option) for option in alike.options if option != alike.chosen)


def error_against_f32(baseline: Baseline) -> Callable[[Mapping[str, Array]], float] | None:
    """Gives the relative error of the output that is furthest off. A timing-only run has none."""
    graph = baseline.program.order.graph
    if (values := baseline.bind(graph)) is None:
        return None
    expected = outputs_in_f32(graph, values.in_f32)
    return lambda outputs: max(agreement(array, expected[name]).relative_error for name, array in outputs.items())


def _types(baseline: Baseline) -> Iterator[Proposal]:
    """Of each type that the model names, and of the weights of equal products that have none of those."""
    graph, named = baseline.program.order.graph, set[str]()
    for name, own in graph.types.items():
        for kind, other in _retyped(baseline, [name], own):
            named |= {param for param, _ in _params(graph).items() - _params(other).items()}
            yield Proposal({f"type.{name}": kind}, f"{own} -> {kind}", Place(f"type {name}"), are_pins=False)
    weights = {param: product for param, product in product_weights(graph).items() if param.name not in named}
    for same in grouped(weights, lambda param: (pattern(weights[param].result.name), param.type)).values():
        names, own = [param.name for param in same], str(same[0].dtype)
        place = baseline.place([weights[param].result.name for param in same])
        for kind, _ in _retyped(baseline, names, own):
            yield Proposal(
                {f"type.{name}": kind for name in names}, f"weights {own} -> {kind}", place, len(same), are_pins=False
            )


def _params(graph: Graph) -> dict[str, str]:
    return {node.result.name: str(node.result.dtype) for node in graph.declared("param")}


def _retyped(baseline: Baseline, names: list[str], own: str) -> Iterator[tuple[str, Graph]]:
    """The model with each other width of float that the machine has, and that its ops take there."""
    graph, machine = baseline.program.order.graph, baseline.program.order.machine
    widths = {FORMATS[own].packed_bits} if own in FORMATS else set()
    for kind in sorted(machine.types, key=lambda kind: kind != "bf16"):  # it has the range of f32, which f16 lacks
        if FORMATS[kind].is_float and not FORMATS[kind].scaled and FORMATS[kind].packed_bits not in widths:
            with suppress(Error):
                other = reread(graph, {}, dict.fromkeys(names, kind))
                widths.add(FORMATS[kind].packed_bits)
                yield kind, other
