"""What each name of an ONNX graph stands for: a value of the graph, a constant, or both."""

import re
from collections.abc import Callable, Sequence

from onnx import TypeProto, helper

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import TensorType
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.constants import Constants
from tilewright.frontend.onnx.element_types import SMALL_INTEGERS, code_of, dtype_of
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.naming import dotted

_MEANINGLESS = re.compile(r"onnx::.*|(val_)?\d+")


def _equal(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


class TensorTable:
    """Weights stay params under their own keys, so that data can replace them."""

    def __init__(self, constants: Constants, emit: Emitter) -> None:
        self.constants = constants
        self.values: dict[str, Value] = {}
        self.codes: dict[str, int] = {}  # the ONNX types of inputs and of lowered results
        self.varying: set[str] = set()  # the names that an input reaches
        self.inner: set[str] = set()  # the names inside the body of a standard op, which the model does not have
        self.made_on_host: dict[Value, str] = {}  # the params that the host makes of weights
        self.never_wrap: set[str] = set()  # the results that fit their type, even if a total on the way does not
        self.reads_shapes = False
        self._emit = emit

    def shape(self, name: str) -> Shape:
        if name in self.constants.weights:
            return tuple(self.constants.weights[name].dims)
        return self.values[name].shape if name in self.values else self.constants.array(name).shape

    def code(self, name: str) -> int:
        if name in self.constants.weights:
            return self.constants.weights[name].data_type
        return self.codes[name] if name in self.codes else code_of(self.constants.array(name))

    def type(self, name: str) -> TypeProto:
        return helper.make_tensor_type_proto(self.code(name), self.shape(name)) if name else TypeProto()

    def value(self, name: str) -> Value:
        if name not in self.values:
            array = self.known(name)
            if array is not None and code_of(array) in SMALL_INTEGERS:  # such as a quantized table that is looked up
                array = array.astype("float32")
            self.values[name] = self._param(name) if array is None else self._emit.array(array)
        return self.values[name]

    def _param(self, name: str) -> Value:
        emit, stated = self._emit, TensorType(dtype_of(self.code(name)), self.shape(name))
        if name in self.constants.weights:
            value = emit.value("param", stated=stated, key=name)
            emit.stems[value] = f"{emit.stem}.weight" if _MEANINGLESS.fullmatch(name) else dotted(name)
        else:
            value = emit.value("param", stated=stated)
            emit.stems[value], self.made_on_host[value] = f"{emit.stem}.table", name
        return value

    def derived(self, function: Callable[..., Array], names: Sequence[str], code: int, shape: Shape) -> Value:
        name = f"{names[0]}/derived/{len(self.constants.on_host)}"
        self.constants.derive(name, shape, function, names)
        value = self._emit.value("param", stated=TensorType(dtype_of(code), shape))
        self._emit.stems[value], self.made_on_host[value] = f"{self._emit.stem}.weight", name
        return value

    def declared(self, name: str) -> list[int | str | None]:
        graph = self.constants.file.model.graph
        dims = next((one.type.tensor_type.shape.dim for one in (*graph.input, *graph.output) if one.name == name), ())
        return [dim.dim_value or dim.dim_param or None for dim in dims]

    def first_unlike(self, other: "TensorTable") -> str | None:
        """A float that no input reaches, and that the graph uses, which has the same shape there and other values."""
        ours, theirs = self.constants, other.constants
        unlike = {n for n in ours.arrays.keys() & theirs.arrays.keys() if not _equal(ours.arrays[n], theirs.arrays[n])}
        for name, value in self.values.items():
            is_comparable = name not in self.varying and name in other.values and other.values[name].type == value.type
            may_differ = is_comparable and value.dtype.is_float and ours.depends_on(name, unlike)
            if may_differ and not _equal(ours.array(name), theirs.array(name)):
                return name
        return None

    def known(self, name: str) -> Array | None:
        return self.constants.arrays.get(name)

    def is_constant(self, name: str) -> bool:
        return name not in self.varying

    def fixed(self, name: str) -> Array | None:
        return None if name in self.varying else self.constants.build_in(name)
