"""What a model's irregular ops and selections meet in sample data, for the planner to price them by."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from tilewright.base.arrays import Array
from tilewright.base.files import PathLike
from tilewright.frontend.data.binding import Bound, bind, load_data
from tilewright.frontend.graph.ir import Graph, Node, walk
from tilewright.frontend.graph.reference import apply, evaluate
from tilewright.frontend.graph.structure import validate
from tilewright.mid.sites.facts import Sample
from tilewright.ops.index_map import SparseMap

# Each way to select is priced by running it on the sample. Over many lists, the counts even out.
MOST_SELECTED = 1 << 16
MOST_LISTS = 16


class _AllSeen(Exception):
    """The rest of the graph need not be evaluated."""


def prepare_data(
    graph: Graph, files: Sequence[PathLike], seed: int | None, keys: str, timing_only: bool
) -> tuple[Bound | None, dict[Node, Sample]]:
    """The values to run with. Data that the user chose is also the sample that irregular ops are priced by."""
    chosen = bool(files) or keys != "uniform"
    if timing_only and not chosen:
        return None, {}
    bound = bind(graph, load_data(files) if files else None, seed, keys)
    return None if timing_only else bound, sample_indices(graph, bound.values) if chosen else {}


def _deciding(node: Node) -> tuple[int, ...]:
    """The positions of the values that decide a node's work."""
    if node.family == "selection" and node.attrs.get("k", 1) > 1:
        x = node.operands[0]
        return (0,) if x.type.elements <= min(MOST_SELECTED, MOST_LISTS * x.shape[node.attrs["axis"]]) else ()
    return (
        space.indices
        if node.index_rules and node.record.index_map and isinstance(space := node.index_map, SparseMap)
        else ()
    )


def sample_indices(graph: Graph, data: Mapping[str, Array]) -> dict[Node, Sample]:
    """By the reference. In a loop, the first pass stands for all."""
    wanted = {node: positions for node in walk(graph.nodes) if (positions := _deciding(node))}
    samples: dict[Node, Sample] = {}

    def step(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
        if node in wanted and node not in samples:
            validate(node, operands)
            values = operands if max(wanted[node]) < len(operands) else (*operands, *apply(node, operands))
            samples[node] = Sample(tuple(values[position] for position in wanted[node]))
            if len(samples) == len(wanted):
                raise _AllSeen
        return apply(node, operands)

    if wanted:
        with suppress(_AllSeen):
            evaluate(graph, data, step)
    return samples
