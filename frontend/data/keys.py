"""Which keys of the data a graph reads, and what to make of those that it does not."""

import re
from collections.abc import Mapping
from typing import Any

from tilewright.base.errors import Error, listing
from tilewright.frontend.data.files import DataFiles
from tilewright.frontend.graph.ir import Graph, Node


def unread_keys(graph: Graph, data: Mapping[str, Any]) -> list[str]:
    wanted = {key for node in graph.declared("input", "param", "state") for key in _keys_of(node)}
    stacks = re.compile("|".join(re.escape(key).replace(r"\{\}", "[0-9]+") for key in wanted if "{}" in key))
    return [key for key in map(str, data) if key not in wanted and not stacks.fullmatch(key)]


def stand_ins(graph: Graph, data: Mapping[str, Any]) -> dict[str, str]:
    """By declared name, the key of a `.npy` file that is named otherwise, and suits that declaration alone."""
    lacking = [node for node in graph.declared("input", "param") if not _is_given(node, data)]
    blank = [node for node in graph.declared("state") if not _is_given(node, data)]
    names = {key.casefold(): (key, node) for node in (*lacking, *blank) for key in _keys_of(node)}
    found: dict[str, str] = {}
    for key in unread_keys(graph, data):
        if isinstance(data, DataFiles) and data.is_nameless(key):
            name = _only_match(key, data, [node for node in lacking if node.attrs.get("key") not in graph.data])
            if found.setdefault(name, key) != key:
                raise Error(f"both {found[name]}.npy and {key}.npy could be `{name}`", help=f"name one {name}.npy")
        elif key.strip().casefold() in names:
            meant, node = names[key.strip().casefold()]
            raise Error(f"the data has `{key}`, but the {node.family} is `{meant}`", node.span, f"name it `{meant}`")
    return found


def _only_match(key: str, data: DataFiles, lacking: list[Node]) -> str:
    shape = data.header(key).shape
    names = [node.result.name for node in lacking if node.result.shape == shape]
    if len(names) != 1:
        raise Error(
            f"cannot tell which input or param {key}.npy, of shape {list(shape)}, is for",
            help=f"name the file after one of {listing(f'{n.result.name}: {n.result.type}' for n in lacking)}",
        )
    return names[0]


def _keys_of(node: Node) -> tuple[str, str]:
    return node.result.name, node.attrs.get("key", node.result.name)


def _is_given(node: Node, data: Mapping[str, Any]) -> bool:
    return any(key in data or key.replace("{}", "0") in data for key in _keys_of(node))
