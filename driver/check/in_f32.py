"""What a model's narrow types cost: its outputs against those of the same model with every float an f32."""

from collections.abc import Mapping
from functools import partial

from tilewright.base.arrays import Array
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.check.outputs import agreement
from tilewright.frontend.graph.ir import Graph, walk
from tilewright.frontend.graph.reference import apply, evaluate
from tilewright.runtime.profile.manifest import Agreement


def against_f32(
    graph: Graph, data: Mapping[str, Array], found: Mapping[str, Array], as_written: dict[str, Agreement]
) -> dict[str, Agreement]:
    """`data` is not rounded to the model's types. A model with no narrow type has no such figures."""
    if not _has_narrow_types(graph):
        return {}
    if graph.original and not _has_narrow_types(graph.original.graph):
        return as_written
    try:
        expected = outputs_in_f32(graph, data)
    except Error:  # an index that is computed from floats may be in range only once they are rounded
        return {}
    return {name: agreement(array, expected[name]) for name, array in found.items()}


def outputs_in_f32(graph: Graph, data: Mapping[str, Array]) -> Mapping[str, Array]:
    return evaluate(graph, data, partial(apply, store=_in_f32))


def _has_narrow_types(graph: Graph) -> bool:
    return any(value.dtype.is_narrow for node in walk(graph.nodes) for value in node.results)


def _in_f32(dtype: DType, values: Array) -> Array:
    return dtype.accumulator.round(values)
