"""The indices that a model's irregular ops meet in sample data, for the planner to price them by."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from tilewright.base.arrays import Array
from tilewright.base.files import PathLike
from tilewright.frontend.data.binding import Bound, bind, load_data
from tilewright.frontend.graph.ir import Graph, Node, walk
from tilewright.frontend.graph.reference import apply, evaluate
from tilewright.mid.drafting.facts import Sample
from tilewright.ops.index_map import SparseMap


class _AllSeen(Exception):
    """The rest of the graph need not be evaluated."""


def prepare_data(
    graph: Graph, files: Sequence[PathLike], seed: int, keys: str, timing_only: bool
) -> tuple[Bound | None, dict[Node, Sample]]:
    """The values to run with. Data that the user chose is also the sample that irregular ops are priced by."""
    chosen = bool(files) or keys != "uniform"
    if timing_only and not chosen:
        return None, {}
    bound = bind(graph, load_data(files) if files else None, seed, keys)
    return None if timing_only else bound, sample_indices(graph, bound.values) if chosen else {}


def sample_indices(graph: Graph, data: Mapping[str, Array]) -> dict[Node, Sample]:
    """By the reference. In a loop, the first pass stands for all."""
    irregular = [node for node in walk(graph.nodes) if node.index_rules]
    samples: dict[Node, Sample] = {}

    def step(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
        results = apply(node, operands)
        if node.index_rules and node not in samples and isinstance(space := node.index_map, SparseMap):
            samples[node] = Sample(tuple((*operands, *results)[position] for position in space.indices))
            if len(samples) == len(irregular):
                raise _AllSeen
        return results

    if irregular:
        with suppress(_AllSeen):
            evaluate(graph, data, step)
    return samples
