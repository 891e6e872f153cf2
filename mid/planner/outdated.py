"""Pins and recipes that name the parts of an ONNX node as an earlier release imported it.

How a node becomes ops is the importer's affair: `Conv`, `Pow` and `Clip`, for three, were once several ops each. A
wish for a part that is gone must not stop a program that used to run, so it is dropped, and listed as such.
"""

import re
from collections.abc import Iterable, Mapping

from tilewright.frontend.graph.ir import Graph, walk
from tilewright.mid.drafting.epilogue import NO_SUCH_EPILOGUE
from tilewright.mid.drafting.wishes import Unmet
from tilewright.mid.strategies import STRATEGIES
from tilewright.ops.catalogue import OPS

_CHOICES = {"storage", *(choice for strategy in STRATEGIES.values() for choice in strategy.choices)}
_OF_A_NUMBERED_PART = re.compile(r".+\.\d+\.\w+")
PART_LENGTHS = (1, 2)  # the names after a node's own, as in `y.3`, `y.QScaled` and `y.Mask.table`


def gone(asked: Iterable[str], graph: Graph, keys: Iterable[str]) -> set[str]:
    """The `asked` keys that match none of the `keys`, provided that one of them names a part of an ONNX node."""
    choices = {key for key in asked if "." in key and key.rpartition(".")[2] in _CHOICES}
    if not (graph.original and choices and (unknown := choices - _endings(keys))):
        return set()
    nodes = _endings(node.result.name for node in walk(graph.nodes))
    # Of an Attention's parts, the last product had the node's own name.
    attentions = _endings(node.result.name for node in walk(graph.nodes) if node.family == "attention")

    def is_of_a_part(key: str) -> bool:
        value, *stems = (".".join(key.split(".")[: -1 - length]) for length in (0, *PART_LENGTHS))
        is_merged = "+" in value and nodes.issuperset(value.split("+"))  # in an order that casts may change
        return is_merged or value in attentions or any(stem in nodes and not stem.isdecimal() for stem in stems)

    return unknown if any(map(is_of_a_part, unknown)) else set()


def may_have_changed(key: str, graph: Graph) -> bool:
    """A number may stand for another part of its node, an epilogue have other ops, and a value another type."""
    is_the_importers = graph.loading.float16 or key.endswith(".fusion") or _OF_A_NUMBERED_PART.fullmatch(key)
    return bool(graph.original and is_the_importers)


def lost_epilogues(unmet: Mapping[str, Unmet], graph: Graph) -> set[str]:
    """The keys of pins that spell out an epilogue of a numbered part, whose ops the importer no longer puts there."""
    return {
        key
        for key, (wish, reason, _) in unmet.items()
        if graph.original and wish.origin == "pin" and reason == NO_SUCH_EPILOGUE
        if _OF_A_NUMBERED_PART.fullmatch(key) and set(wish.value.split("+")) <= OPS.keys()
    }


def _endings(names: Iterable[str]) -> set[str]:
    return {name.split(".", cut)[-1] for name in names for cut in range(name.count(".") + 1)}
