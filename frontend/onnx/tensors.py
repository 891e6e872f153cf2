"""What each name of an ONNX graph stands for: a value of the graph, a constant, or both."""

import math
import re
from collections.abc import Callable
from functools import partial

from onnx import NodeProto, TensorProto, TypeProto, helper

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter, has_huge
from tilewright.frontend.onnx.folding import fold
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.naming import dotted

_CODES = {"f32": TensorProto.FLOAT, "f16": TensorProto.FLOAT16, "i32": TensorProto.INT64, "bool": TensorProto.BOOL}
_MEANINGLESS = re.compile(r"onnx::.*|(val_)?\d+")
_UNFIT_FOR_A_KEY = re.compile(r'["\r\n]|\{\}')


class TensorTable:
    """Weights, which are the float initializers, stay params under their own keys so that data can replace them."""

    def __init__(self, file: ModelFile, emit: Emitter) -> None:
        self.values: dict[str, Value] = {}
        self.arrays: dict[str, Array] = {}
        self.varying: set[str] = set()  # the names that an input reaches
        self.readers: dict[str, Callable[[], Array]] = {}  # of the weights that became params, by key
        self.deferred: dict[str, tuple[NodeProto, int]] = {}  # nodes of weights alone, folded only if need be
        self._weights: dict[str, TensorProto] = {}
        self.file = file
        self._emit = emit

    def __contains__(self, name: str) -> bool:
        return name in self.values or name in self.arrays or name in self._weights

    def add_initializer(self, tensor: TensorProto) -> None:
        is_float = tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
        is_weight = is_float and math.prod(tensor.dims) > 1 and not _UNFIT_FOR_A_KEY.search(tensor.name)
        if is_weight and not (self._emit.float16 and has_huge(self.file.read(tensor))):
            self._weights[tensor.name] = tensor
        else:
            self.arrays[tensor.name] = self.file.read(tensor)

    def alias(self, name: str, other: str) -> None:
        if other in self.arrays:
            self.arrays[name] = self.arrays[other]
        else:
            self.values[name] = self.value(other)
            if other in self.varying:
                self.varying.add(name)
            else:
                self.deferred[name] = helper.make_node("Identity", [other], [name]), 1

    def shape(self, name: str) -> Shape:
        return self.arrays[name].shape if name in self.arrays else self.value(name).shape

    def type(self, name: str) -> TypeProto:
        if not name:
            return TypeProto()
        if name in self.arrays:
            code = helper.np_dtype_to_tensor_dtype(self.arrays[name].dtype)
        else:
            kind = self.value(name).dtype.kind
            code = _CODES["f32" if kind == "f16" and self._emit.float16 else kind]
        return helper.make_tensor_type_proto(code, self.shape(name))

    def value(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = self._param(name) if name in self._weights else self._emit.array(self.arrays[name])
        return self.values[name]

    def _param(self, name: str) -> Value:
        tensor, emit = self._weights[name], self._emit
        value = emit.value("param", stated=TensorType(emit.dtype(tensor.data_type), tuple(tensor.dims)), key=name)
        emit.stems[value] = f"{emit.stem}.weight" if _MEANINGLESS.fullmatch(name) else dotted(name)
        self.readers[name] = partial(self.file.read, tensor)
        return value

    def constant(self, name: str) -> Array | None:
        if name in self.varying:
            return None
        if name in self._weights:
            return self.file.read(self._weights[name])
        if name not in self.arrays:
            node, opset = self.deferred[name]
            return self.computed(node, opset)[name]
        return self.arrays[name]

    def computed(self, node: NodeProto, opset: int) -> dict[str, Array]:
        operands = {}
        for name in filter(None, node.input):
            if (array := self.constant(name)) is None:
                message = f"its operand `{name}` must be a constant, but depends on an input"
                raise Error(message, help="make that operand an initializer")
            operands[name] = array
        return dict(zip(filter(None, node.output), fold(node, opset, operands, self.file), strict=True))
