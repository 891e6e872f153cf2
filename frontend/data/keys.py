"""Which keys of the data a graph reads, and what to make of those that it does not."""

import difflib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.base.arrays import Shape
from tilewright.base.errors import Error, listing
from tilewright.frontend.data.files import DataFiles
from tilewright.frontend.graph.ir import Graph, Node

_SEED_IT = "seed what the data lacks with `--seed 0`, or in Python `seed=0`"


def unread_keys(graph: Graph, data: Mapping[str, Any]) -> list[str]:
    return _other_keys(graph.declared("input", "param", "state"), data)


def _other_keys(nodes: Iterable[Node], data: Mapping[str, Any]) -> list[str]:
    wanted = {key for node in nodes for key in _keys_of(node)}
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


class Gaps:
    """The declarations that the data lacks. One that a key seems to be meant for is refused, and not filled."""

    def __init__(self, graph: Graph, data: Mapping[str, Any], renamed: Mapping[str, str], seed: int | None) -> None:
        self._data, self._renamed, self._seed = data, renamed, seed
        self.unread = dict.fromkeys(key for key in unread_keys(graph, data) if key not in renamed.values())
        self._seeded: dict[str, list[str]] = {"input": [], "param": []}

    def admits(self, node: Node) -> bool:
        """Whether the data has nothing for it, so that it is seeded or, if it is a state, zeros."""
        name, family, data = node.result.name, node.family, self._data
        if name in self._renamed or _is_given(node, data) or len(_other_keys([node], data)) < len(data):
            return False
        missing = f"the data has no key `{_keys_of(node)[1].replace('{}', '0')}` for the {family} `{name}`"
        if (family != "input" or self._seed is None) and (likely := self._likely_keys(node)):
            otherwise = _SEED_IT if family == "input" else "leave it out of the data"
            help = f"nothing reads {_quoted(likely)}; if it is meant, rename it, and otherwise {otherwise}"
            raise Error(missing, node.span, help)
        if family == "param" and self._seed is None:
            raise Error(missing, node.span, f"its keys: {listing(map(str, data), most=10)}; add it, or {_SEED_IT}")
        self._seeded.get(family, []).append(name)
        return True

    def notices(self) -> list[str]:
        unread = f"; nothing reads its {_quoted(self.unread)}" if self.unread else ""
        return [
            f"the data has no {family} {_quoted(names)}, so {'they are' if names[1:] else 'it is'} random "
            f"(seed {self._seed or 0}){unread}"
            for family, names in self._seeded.items()
            if names
        ]

    def _likely_keys(self, node: Node) -> list[str]:
        """Those with a like name, then those with its shape. A dotted key is a checkpoint's, so it suits a param."""
        name, key = _keys_of(node)
        shape = node.result.shape[1:] if "{}" in key else node.result.shape
        others = [other for other in self.unread if node.family == "param" or "." in key or "." not in other]
        alike = [near for own in (key.replace("{}", "0"), name) for near in difflib.get_close_matches(own, others)]
        fitting = [other for other in others if node.family != "state" and self._shapes.get(other) == shape]
        return list(dict.fromkeys(alike + fitting))

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        shapes, data = {}, self._data
        for key in self.unread:
            with suppress(Error, KeyError, ValueError, TypeError):  # what nothing reads need not be an array
                shapes[key] = data.header(key).shape if isinstance(data, DataFiles) else np.shape(data[key])
        return shapes


def _quoted(names: Iterable[str]) -> str:
    return listing((f"`{name}`" for name in names), most=3)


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
