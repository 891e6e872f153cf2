"""Recipes from when ONNX's Conv, Attention and RMSNormalization were imported as several plainer ops each.

Their keys name values that are gone, and their other entries may count on where those values lay.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from tilewright.frontend.graph.ir import Graph
from tilewright.mid.drafting.wishes import GENERAL, Wishes

_ONCE_SPELLED_OUT = ("conv", "attention", "rmsnorm")
_GRID_OF_AN_INNER_PRODUCT = re.compile(r".+\.\d+\.grid")


def carried_over(wishes: Wishes, graph: Graph, keys: Collection[str]) -> tuple[Wishes, Mapping[str, str]]:
    """Such a recipe's entries are only held, so they yield where they no longer apply. Also gives those entries."""
    grids = (key for key in wishes.recipe if _GRID_OF_AN_INNER_PRODUCT.fullmatch(key))
    has_such = graph.original and any(node.op in _ONCE_SPELLED_OUT for node in graph.nodes)
    if not has_such or all(any(f".{known}".endswith(f".{key}") for known in keys) for key in grids):
        return wishes, {}
    general = {key: value for key, value in wishes.recipe.items() if key in GENERAL}
    held = {key: value for key, value in wishes.recipe.items() if key not in general and key not in wishes.pins}
    return replace(wishes, recipe=general, held={**wishes.held, **held}), held
