"""Gives each input, param and state of a graph its values: the user's data, or else seeded ones or zeros."""

import difflib
import os
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error, listing
from tilewright.base.files import PathLike
from tilewright.base.formats import FORMATS
from tilewright.frontend.data.files import DataFiles
from tilewright.frontend.data.header import Header
from tilewright.frontend.data.keys import stand_ins, unread_keys
from tilewright.frontend.data.structured_seeding import Seeder
from tilewright.frontend.graph.ir import Graph, Node, walk
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.frontend.graph.limits import require_holdable
from tilewright.frontend.graph.origins import Origins
from tilewright.frontend.graph.structure import validate


@dataclass(frozen=True)
class Bound:
    """Real values by declared name. A float param is converted, and adds its notices, when it is read.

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
    graph: Graph, data: Mapping[str, Any] | None, seed: int = 0, keys: str = "uniform", *, inputs: bool = True
) -> Bound:
    """`keys` is the distribution of seeded indices, keys and row lengths: "uniform", "zipf" or "same".

    Without `inputs` it binds the params and the state alone, for `bind_inputs` to complete.
    """
    if data is not None and not isinstance(data, Mapping):
        raise Error(f"the data is a {type(data).__name__}", help="pass a mapping from names to arrays")
    notices = list(graph.notices)
    readers: dict[str, Callable[[], Array]] = {}
    defaults = graph.data.given(data) if data is not None and isinstance(graph.data, LazyArrays) else graph.data
    unrounded: dict[str, Callable[[], Array]] = {}
    in_f32: dict[str, Callable[[], Array]] = {}
    origins = Origins(graph)
    seeder = Seeder(graph, origins, seed, keys)
    renamed = {} if data is None else stand_ins(graph, data)
    unread = [key for key in unread_keys(graph, data or {}) if key not in renamed.values()]
    suspicions = []
    for node in graph.declared("input", "param") if inputs else graph.declared("param"):
        value, source = node.result, _source_of(node, data, defaults)
        read: Callable[[], Array] = partial(_seeded, node, seeder)
        in_f32[value.name] = partial(seeder.values, value)
        if source is not None and node.family == "input" and renamed.get(value.name, value.name) not in source:
            notices.append(f"the data has no input `{value.name}`, so it is random (seed {seed})")
            if unread:
                nearest = difflib.get_close_matches(value.name, unread, n=len(unread), cutoff=0)
                notices[-1] += f"; nothing reads its {listing((f'`{key}`' for key in nearest), most=3)}"
                suspicions.append(notices[-1])
        elif source is not None:
            stored = _Stored(node, source, notices, renamed.get(value.name))
            read, in_f32[value.name] = stored.read, stored.in_f32
            if node.family == "input":
                read = cache(read)
            else:
                unrounded[value.name] = partial(stored.read, rounds=False)
            if node.family == "input" or not value.dtype.is_float:
                read()  # an integer that does not fit is an error, and errors should come early
        readers[value.name] = cache(read) if node.family == "input" else read
    for node in graph.declared("state"):
        name = node.result.name
        if data is not None and name in data:
            readers[name] = cache(_Stored(node, data, notices, None).read)
            readers[name]()
        else:
            readers[name] = partial(_zeros, node)
            for key in difflib.get_close_matches(name, unread, n=1):
                notices.append(f"the data has no state `{name}`, so it is zeros; nothing reads its `{key}`")
                suspicions.append(notices[-1])
    values = LazyArrays(readers)
    _validate_structure(graph, origins, values, values)
    return Bound(values, LazyArrays(readers | unrounded), LazyArrays(in_f32), notices, suspicions, data)


def bind_inputs(graph: Graph, params: Bound, inputs: Mapping[str, Any]) -> Bound:
    """The values of one run among many. No input is seeded, and no param can change."""
    names = [node.result.name for node in graph.declared("input")]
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
    given, in_f32, notices = {}, {}, list[str]()
    for node in graph.declared("input"):
        name, source = node.result.name, _source_of(node, inputs, graph.data)
        if source is None or (source is inputs and name not in inputs):
            has = f", and this one has {listing(map(str, inputs), most=10)}" if inputs else ""
            raise Error(f"the input `{name}` is missing", node.span, f"each run needs {listing(names, most=10)}{has}")
        stored = _Stored(node, source, notices, None)
        given[name], in_f32[name] = stored.read(), stored.in_f32
    values, unrounded = (ChainMap(given, rest) for rest in (params.values, params.unrounded))  # type: ignore[arg-type]
    _validate_structure(graph, Origins(graph), values, given)
    wide: Mapping[str, Array] = ChainMap(LazyArrays(in_f32), params.in_f32)  # type: ignore[arg-type]
    return Bound(values, unrounded, wide, [*params.notices, *notices], given=ChainMap(dict(inputs), params.given or {}))  # type: ignore[arg-type]


def _seeded(node: Node, seeder: Seeder) -> Array:
    require_holdable(node.result, node.span)
    return node.result.dtype.round(seeder.values(node.result))


def _zeros(node: Node) -> Array:
    require_holdable(node.result, node.span)
    return np.zeros(node.result.shape, node.result.dtype.real)


def _source_of(node: Node, data: Mapping[str, Any] | None, defaults: Mapping[str, Array]) -> Mapping[str, Any] | None:
    key = node.attrs.get("key")
    is_given = data is not None and (key in data or node.result.name in data)
    return defaults if key is not None and key in defaults and not is_given else data


def _validate_structure(graph: Graph, origins: Origins, values: Mapping[str, Array], new: Container[str]) -> None:
    """Checks the index-like operands that the `new` values make known. Computed ones are checked when they are used."""
    declared = {node.result for node in graph.declared("input", "param") if node.result.name in values}
    for node in walk(graph.nodes):
        for position in node.index_rules:
            origin = origins.of(node.operands[position])
            if declared.issuperset(origin.leaves) and any(leaf.name in new for leaf in origin.leaves):
                for array in origin.arrays(lambda leaf: values[leaf.name]):
                    validate(node, [array if at == position else None for at in range(len(node.operands))])


class _Stored:
    """A declaration's arrays in the data: one, or one for each entry of a stacked first axis."""

    def __init__(self, node: Node, data: Mapping[str, Any], notices: list[str], stand_in: str | None) -> None:
        self._node = node
        self._value = node.result
        self._data = data
        self._notices = notices
        key, name, shape = node.attrs.get("key", node.result.name), node.result.name, node.result.shape
        if key.replace("{}", "0") not in data and (stand_in or name) in data:
            key = stand_in or name
        if stand_in:
            notices.append(f"`{name}` is read from {stand_in}.npy, which has its shape")
        self._is_stacked = "{}" in key and key not in (name, stand_in)
        self._keys: list[str] = []
        for position in range(shape[0] if self._is_stacked else 1):
            self._keys.append(key.replace("{}", str(position)) if self._is_stacked else key)
            self._check(self._keys[-1], shape[1:] if self._is_stacked else shape)

    def read(self, rounds: bool = True) -> Array:
        value = self._value
        if self._is_stacked:
            result, lost = np.empty(value.shape, value.dtype.real), 0
            for position, key in enumerate(self._keys):
                result[position], count = self._convert(key, rounds)
                lost += count
        else:
            result, lost = self._convert(self._keys[0], rounds)
        effect = "clipped to the range of" if value.dtype.format.saturates else "became infinite in"
        notice = f"{lost:,} of the {value.type.elements:,} values of `{value.name}` {effect} {value.dtype}"
        if lost and notice not in self._notices:
            self._notices.append(notice)
        return result

    def in_f32(self) -> Array:
        if not self._value.dtype.is_narrow:
            return self.read()
        with np.errstate(over="ignore"):
            arrays = [_as_float32(self._array(key)) for key in self._keys]
        return np.array(arrays, np.float32).reshape(self._value.shape) if self._is_stacked else arrays[0]

    def _error(self, message: str, help: str) -> Error:
        return Error(message, self._node.span, help)

    def _array(self, key: str) -> Array:
        try:
            return np.asarray(self._data[key])
        except (ValueError, TypeError) as problem:
            raise self._error(f"`{key}` in the data is not an array: {problem}", "pass a NumPy array") from None

    def _check(self, key: str, shape: Shape) -> None:
        name, dtype = self._value.name, self._value.dtype
        if key not in self._data:
            keys = list(map(str, self._data))
            near = difflib.get_close_matches(key, keys)
            help = f"the nearest keys: {listing(near)}" if near else f"its keys: {listing(keys, most=10)}"
            raise self._error(f"the data has no key `{key}` for the param `{name}`", help)
        found = self._data.header(key) if isinstance(self._data, DataFiles) else _header(self._array(key))
        if found.shape != shape:
            message = f"`{key}` in the data has shape {list(found.shape)}, but `{name}` needs {list(shape)}"
            is_transposed = found.shape == shape[::-1]
            help = "declare it as stored, and use `transpose`" if is_transposed else "change the dims or the data"
            raise self._error(message, help)
        if found.dtype.kind not in "biu" and not (dtype.is_float and _is_float(found.dtype)):
            message = f"`{key}` in the data is {found.dtype}, but `{name}` is {dtype}"
            raise self._error(message, "convert the array, or change the declared type")
        if found.doubt and (notice := f"`{name}` is saved as raw bytes: {found.doubt}") not in self._notices:
            self._notices.append(notice)

    def _convert(self, key: str, rounds: bool) -> tuple[Array, int]:
        """The array in the declared type, and how many of its values were beyond that type's range."""
        array, dtype = self._array(key), self._value.dtype
        if not dtype.is_float:
            low, high = (-int(dtype.largest) - 1, int(dtype.largest)) if dtype.format.is_integer else (0, 1)
            for extreme in (int(array.min()), int(array.max())) if array.size else ():
                if not low <= extreme <= high:
                    message = f"`{key}` in the data holds {extreme}, which does not fit {dtype}"
                    raise self._error(message, f"its values must be {low} to {high}")
            return np.asarray(array, dtype.real, order="C"), 0
        is_wide = array.dtype.kind in "iu" or array.dtype.itemsize > 4
        array = np.asarray(array, np.float64, order="C") if is_wide else _as_float32(array)
        if not is_wide and (not dtype.is_narrow or dtype.spans(array)):
            return dtype.round(array) if rounds else array, 0
        rounded = dtype.round(array)
        if dtype.format.saturates:
            return rounded, dtype.clipped(array)
        return rounded, int(np.count_nonzero(np.isinf(rounded)) - np.count_nonzero(np.isinf(array)))


def _as_float32(array: Array) -> Array:
    for format in FORMATS.values():
        if format.stored_as == array.dtype.name and array.dtype.isnative:
            array = DType(format.name).decode(array)  # quicker than NumPy's cast
    return np.asarray(array, np.float32, order="C")


def _header(array: Array) -> Header:
    return Header(array.shape, array.dtype)


def _is_float(dtype: np.dtype[Any]) -> bool:
    """True for the float types of ml_dtypes too, which NumPy classes as raw bytes."""
    return dtype.kind == "f" or (dtype.type.__module__ == "ml_dtypes" and "float" in dtype.name)
