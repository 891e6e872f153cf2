"""Gives each input, param and state of a graph its values: the user's data, or else seeded ones or zeros."""

import os
import sys
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error, listing
from tilewright.base.files import PathLike
from tilewright.frontend.data.files import DataFiles
from tilewright.frontend.data.header import WithHeaders
from tilewright.frontend.data.keys import Gaps, stand_ins
from tilewright.frontend.data.stored import Stored
from tilewright.frontend.data.structured_seeding import Seeder
from tilewright.frontend.graph.ir import Graph, Node, walk
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.frontend.graph.limits import require_holdable
from tilewright.frontend.graph.origins import Origins
from tilewright.frontend.graph.structure import validate


@dataclass(frozen=True)
class Bound:
    """Real values by declared name. A float param is converted, and its range is checked, when it is read.

    `unrounded` has the same values, but a float may still have to be rounded to its type, which saves a copy.
    `in_f32` has the floats as they would be if they were declared f32.
    `suspicions` are the notices that point to a misspelt key.
    """

    values: Mapping[str, Array]
    unrounded: Mapping[str, Array]
    in_f32: Mapping[str, Array]
    notices: list[str]
    suspicions: Sequence[str] = ()
    given: Mapping[str, Any] | None = None  # the data as it came


def load_data(paths: Iterable[PathLike] | PathLike) -> Mapping[str, Array]:
    return DataFiles([paths] if isinstance(paths, str | os.PathLike) else paths)


def bind(
    graph: Graph, data: Mapping[str, Any] | None, seed: int | None = None, keys: str = "uniform", *, inputs: bool = True
) -> Bound:
    """`keys` is the distribution of seeded indices, keys and row lengths: "uniform", "zipf" or "same".

    Only with a `seed` may the data lack params. Without `inputs` it binds the params and the state alone, for
    `bind_inputs` to complete.
    """
    if data is not None and not isinstance(data, Mapping):
        raise Error(f"the data is a {type(data).__name__}", help="pass a mapping from names to arrays")
    readers: dict[str, Callable[[], Array]] = {}
    data = data and _without_tensors(data)
    defaults = graph.data.given(data) if data is not None and isinstance(graph.data, LazyArrays) else graph.data
    if seed is not None and isinstance(defaults, WithHeaders) and not defaults.exist:
        defaults = {}
    unrounded: dict[str, Callable[[], Array]] = {}
    in_f32: dict[str, Callable[[], Array]] = {}
    origins = Origins(graph)
    seeder = Seeder(graph, origins, seed or 0, keys)
    renamed = {} if data is None else stand_ins(graph, data)
    gaps = Gaps(graph, data or {}, renamed, seed)
    for node in graph.declared("input", "param") if inputs else graph.declared("param"):
        value, source = node.result, _source_of(node, data, defaults)
        if node.family == "input" and data is None and seed is None and keys == "uniform" and value.name in defaults:
            source = defaults  # the example that the model was traced with
        read: Callable[[], Array] = partial(_seeded, node, seeder)
        in_f32[value.name] = partial(seeder.values, value)
        if source is not None and not (source is data and gaps.admits(node)):
            stored = Stored(node, source, renamed.get(value.name), gaps.unread if source is data else ())
            read, in_f32[value.name] = stored.read, stored.in_f32
            unrounded[value.name] = partial(stored.read, rounds=False)
            if node.family == "input":
                unrounded[value.name] = cache(unrounded[value.name])
            if node.family == "input" or not value.dtype.is_float:
                unrounded[value.name]()  # a value that does not fit is an error, and errors should come early
        readers[value.name] = cache(read) if node.family == "input" else read
    for node in graph.declared("state"):
        if node.result.name in defaults and node.result.name not in (data or {}):
            readers[node.result.name] = cache(Stored(node, defaults).read)
        elif data is None or gaps.admits(node):
            readers[node.result.name] = partial(_zeros, node)
        else:
            readers[node.result.name] = cache(Stored(node, data).read)
            readers[node.result.name]()
        in_f32[node.result.name] = readers[node.result.name]
    values = LazyArrays(readers)
    _validate_structure(graph, origins, values, values)
    notices = [
        *graph.notices,
        *(f"`{name}` is read from {key}.npy, which has its shape" for name, key in renamed.items()),
    ]
    suspicions = gaps.notices() if gaps.unread else []
    return Bound(
        values, LazyArrays(readers | unrounded), LazyArrays(in_f32), notices + gaps.notices(), suspicions, data
    )


def bind_inputs(graph: Graph, params: Bound, inputs: Mapping[str, Any]) -> Bound:
    """The values of one run among many. No input is seeded, and no param can change."""
    names, inputs = [node.result.name for node in graph.declared("input")], _without_tensors(inputs)
    for node in graph.declared("param"):
        for key in {node.result.name, node.attrs.get("key", "")}.intersection(inputs).difference(names):
            message = f"`{key}` is a param, and a session loads its params once"
            raise Error(message, node.span, "pass only the inputs; other params need another session")
    for node in graph.declared("state"):
        if node.result.name in inputs:
            message = f"`{node.result.name}` is a state, which stays on the device from one run to the next"
            raise Error(
                message, node.span, "pass only the inputs; to set the state, start a session with it in the data"
            )
    given, rounded, in_f32 = {}, {}, {}
    for node in graph.declared("input"):
        name, source = node.result.name, _source_of(node, inputs, graph.data)
        if source is None or (source is inputs and name not in inputs):
            has = f", and this one has {listing(map(str, inputs), most=10)}" if inputs else ""
            raise Error(f"the input `{name}` is missing", node.span, f"each run needs {listing(names, most=10)}{has}")
        stored = Stored(node, source)
        given[name], in_f32[name] = stored.read(rounds=False), stored.in_f32
        rounded[name] = cache(partial(node.result.dtype.round, given[name]))
    values: Mapping[str, Array] = ChainMap(LazyArrays(rounded), params.values)  # type: ignore[arg-type]
    unrounded = ChainMap(given, params.unrounded)  # type: ignore[arg-type]
    _validate_structure(graph, Origins(graph), values, given)
    wide: Mapping[str, Array] = ChainMap(LazyArrays(in_f32), params.in_f32)  # type: ignore[arg-type]
    return Bound(values, unrounded, wide, params.notices, given=ChainMap(dict(inputs), params.given or {}))  # type: ignore[arg-type]


def _without_tensors(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """NumPy cannot read a tensor of PyTorch that is bf16, or has a gradient. Whoever holds one has imported `torch`."""
    if not (torch := sys.modules.get("torch")) or not isinstance(data, dict):
        return data
    tensors = {key: each for key, each in data.items() if isinstance(each, torch.Tensor)}
    return data | {key: (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True) for key, x in tensors.items()}


def _seeded(node: Node, seeder: Seeder) -> Array:
    require_holdable(node.result, node.span)
    return node.result.dtype.round(seeder.values(node.result))


def _zeros(node: Node) -> Array:
    require_holdable(node.result, node.span)
    return np.zeros(node.result.shape, node.result.dtype.real)


def _source_of(node: Node, data: Mapping[str, Any] | None, defaults: Mapping[str, Array]) -> Mapping[str, Any] | None:
    if (key := node.attrs.get("key")) is None:
        return data
    keys = (key, key.replace("{}", "0"))
    is_given = data is not None and any(each in data for each in (*keys, node.result.name))
    return defaults if any(each in defaults for each in keys) and not is_given else data


def _validate_structure(graph: Graph, origins: Origins, values: Mapping[str, Array], new: Container[str]) -> None:
    """Checks the index-like operands that the `new` values make known. Computed ones are checked when they are used."""
    declared = {node.result for node in graph.declared("input", "param") if node.result.name in values}
    for node in walk(graph.nodes):
        for position in node.index_rules:
            origin = origins.of(node.operands[position])
            if declared.issuperset(origin.leaves) and any(leaf.name in new for leaf in origin.leaves):
                for array in origin.arrays(lambda leaf: values[leaf.name]):
                    validate(node, [array if at == position else None for at in range(len(node.operands))])
