"""A declaration's arrays in the user's data: checked, and converted to its type with nothing lost but rounding."""

import difflib
import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error, listing
from tilewright.base.formats import FORMATS
from tilewright.frontend.data.header import Header, WithHeaders
from tilewright.frontend.graph.ir import Node

_SCALE_ENDINGS = ("_scale", "_scale_inv")  # of the keys in which a quantized checkpoint keeps a weight's factors


class Stored:
    """One array, or one for each entry of a stacked first axis. `unread` are the keys that no declaration reads."""

    def __init__(
        self, node: Node, data: Mapping[str, Any], stand_in: str | None = None, unread: Container[str] = ()
    ) -> None:
        self._node, self._value, self._data, self._unread = node, node.result, data, unread
        key, name, shape = node.attrs.get("key", node.result.name), node.result.name, node.result.shape
        if key.replace("{}", "0") not in data and (stand_in or name) in data:
            key = stand_in or name
        self._is_stacked = "{}" in key and key not in (name, stand_in)
        self._keys: list[str] = []
        for position in range(shape[0] if self._is_stacked else 1):
            self._keys.append(key.replace("{}", str(position)) if self._is_stacked else key)
            self._check(self._keys[-1], shape[1:] if self._is_stacked else shape)

    def read(self, rounds: bool = True) -> Array:
        if not self._is_stacked:
            return self._convert(self._keys[0], rounds)
        result = np.empty(self._value.shape, self._value.dtype.real)
        for position, key in enumerate(self._keys):
            result[position] = self._convert(key, rounds)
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
        found = self._data.header(key) if isinstance(self._data, WithHeaders) else _header(self._array(key))
        if found.shape != shape:
            message = f"`{key}` in the data has shape {list(found.shape)}, but `{name}` needs {list(shape)}"
            is_transposed = found.shape == shape[::-1]
            help = "declare it as stored, and use `transpose`" if is_transposed else "change the dims or the data"
            raise self._error(message, help)
        if found.dtype.kind not in "biu" and not (dtype.is_float and _is_float(found.dtype)):
            message = f"`{key}` in the data is {found.dtype}, but `{name}` is {dtype}"
            raise self._error(message, "convert the array, or change the declared type")
        for scale in (key + ending for ending in _SCALE_ENDINGS if found.dtype.itemsize == 1):
            if scale in self._unread:
                message = f"`{key}` in the data is quantized, and nothing reads its `{scale}`"
                raise self._error(message, "declare that as a param and multiply by it, or save dequantized weights")

    def _convert(self, key: str, rounds: bool) -> Array:
        array, dtype = self._array(key), self._value.dtype
        if not dtype.is_float:
            low, high = (-int(dtype.largest) - 1, int(dtype.largest)) if dtype.format.is_integer else (0, 1)
            for extreme in (int(array.min()), int(array.max())) if array.size else ():
                if not low <= extreme <= high:
                    message = f"`{key}` in the data holds {extreme}, which does not fit {dtype}"
                    raise self._error(message, f"its values must be {low} to {high}")
            return np.asarray(array, dtype.real, order="C")
        is_wide = array.dtype.kind in "iu" or array.dtype.itemsize > 4
        array = np.asarray(array, np.float64, order="C") if is_wide else _as_float32(array)
        if not is_wide and (not dtype.is_narrow or dtype.spans(array)):
            return dtype.round(array) if rounds else array
        rounded = dtype.round(array)
        self._require_range(key, array, rounded)
        return rounded

    def _require_range(self, key: str, array: Array, rounded: Array) -> None:
        dtype = self._value.dtype
        if dtype.format.saturates:
            # Up to half a step above the largest value, saturating is rounding.
            half_step = 2.0 ** (math.floor(math.log2(dtype.largest)) - dtype.format.mantissa - 1)
            lost = array[np.abs(array) > dtype.largest + half_step]
            help = "raise its scale, as `tilewright scales` proposes; to clip, declare it wider and `cast` it"
        else:
            lost = array[np.isinf(rounded) & np.isfinite(array)]
            help = "use a wider type, or scale the data; where an infinity is meant, as in a mask, give one"
        if lost.size:
            extreme, limit = lost[np.abs(lost).argmax()], f"{dtype}, which ends at {dtype.largest:g}"
            raise self._error(f"`{key}` in the data holds {extreme:g}, which does not fit {limit}", help)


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
