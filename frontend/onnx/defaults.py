"""The values of an imported graph's params, and what becomes of them when data replaces an initializer."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.frontend.onnx.constants import Constants
from tilewright.frontend.onnx.element_types import is_float, name_of
from tilewright.frontend.onnx.modelfile import MALFORMED, first_line
from tilewright.frontend.onnx.states import FILLED, Window, filled_slots


class ModelDefaults(LazyArrays):
    def __init__(
        self,
        readers: Mapping[str, Callable[[], Array]],
        constants: Constants,
        derived: Mapping[str, str],
        param_names: Mapping[str, str],
        windows: Mapping[str, Window],
    ) -> None:
        """By key: `derived` has the tensors that the host makes of weights, and `param_names` the params' names.

        `windows` are the states whose filled slots the graph counts.
        """
        super().__init__(readers)
        self._constants = constants
        self._derived = derived
        self._param_names = param_names
        self._windows = windows

    def given(self, data: Mapping[str, Any]) -> Mapping[str, Array]:
        constants = self._constants
        for key, array in self._replaced(data, constants.built_in).items():
            if array.tobytes() != constants.file.read(constants.built_in[key]).tobytes():
                message = f"the data changes `{key}`, whose value was built into the graph on import"
                help = "change it in the model; or, unless it fixes a shape, list it among the model's inputs"
                raise Error(message, help=help)
        sources = {key: constants.weights[key] for name in constants.on_host for key in constants.weights_of(name)}
        readers = dict(self._readers)
        if replaced := self._replaced(data, sources):
            arrays = {name: self._computed(name, replaced) for name in constants.on_host}
            readers |= {key: partial(np.array, arrays[name]) for key, name in self._derived.items()}
        if self._windows and FILLED not in data:
            readers[FILLED] = lambda: np.array(filled_slots(self._windows, data), np.int32)
        return LazyArrays(readers)

    def _replaced(self, data: Mapping[str, Any], initializers: Mapping[str, TensorProto]) -> dict[str, Array]:
        found = {}
        for key, tensor in initializers.items():
            if spelling := next((name for name in (key, self._param_names.get(key, key)) if name in data), None):
                found[key] = _as_initializer(data[spelling], tensor)
        return found

    def _computed(self, name: str, replaced: Mapping[str, Array]) -> Array:
        help = "change the initializers in the model, and import it again"
        try:
            array, shape = self._constants.array(name, replaced), self._constants.on_host[name]
        except MALFORMED as problem:
            raise Error(f"`{name}` cannot be computed from the data: {first_line(problem)}", help=help) from None
        if array.shape != shape:
            raise Error(f"the data changes the shape of `{name}` from {list(shape)} to {list(array.shape)}", help=help)
        return array


def _as_initializer(given: Any, tensor: TensorProto) -> Array:
    wanted = f"{name_of(tensor.data_type)}{list(tensor.dims)}"
    unfit = Error(f"`{tensor.name}` in the data is not a {wanted}, as in the model", help="convert the array")
    try:
        with np.errstate(all="ignore"):
            array = np.asarray(given).astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
    except (ValueError, TypeError, OverflowError):
        raise unfit from None
    if array.shape != tuple(tensor.dims) or not (is_float(tensor.data_type) or np.array_equal(array, given)):
        raise unfit
    return array
