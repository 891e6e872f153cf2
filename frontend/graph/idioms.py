"""Finds attention, RMSNorm and LayerNorm where a model spells them out. The graph is not changed."""

from tilewright.frontend.graph.ir import Graph, Idiom, Node, walk
from tilewright.frontend.graph.spellings.attention import attention_ending_at
from tilewright.frontend.graph.spellings.masks import Masks
from tilewright.frontend.graph.spellings.norms import norms_around
from tilewright.frontend.graph.spellings.search import Matcher


def find_idioms(graph: Graph) -> list[Idiom]:
    """They share no member. What the host can compute from params alone is in none."""
    search = Matcher(graph)
    masks, idioms, taken = Masks(search), [], set[Node]()
    for node in walk(graph.nodes):
        if node.result not in search.varying or not node.result.dtype.is_float:
            continue
        readings = (
            attention_ending_at(search, masks, node) if node.family == "product" else norms_around(search, node.result)
        )
        if idiom := next((each for each in readings if each and taken.isdisjoint(each.members)), None):
            idioms.append(idiom)
            taken.update(idiom.members)
    return idioms
