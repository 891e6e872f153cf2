"""Computes a node of constants by its lowering, so that it means what it would mean on an input, in its own opset."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import NodeProto, helper

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import TensorType
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.reference import apply
from tilewright.frontend.onnx.element_types import code_of, dtype_of, result_codes
from tilewright.frontend.onnx.emitter import Emitter, check_fits, check_size, needed
from tilewright.frontend.onnx.lowerings import lower
from tilewright.frontend.onnx.site import NodeSite

# The ops that only move elements, with the positions of the operands that they move.
_MOVED = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Tile", "Slice", "Split"), slice(1)),
    **dict.fromkeys(("Trilu", "Gather", "GatherElements", "GatherND"), slice(1)),
    **dict.fromkeys(("Pad", "Scatter", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
}


def only_moves(node: NodeProto) -> bool:
    return node.op_type in _MOVED and all(a.s == b"none" for a in node.attribute if a.name == "reduction")


class _Operands:
    def __init__(self, emit: Emitter, arrays: Mapping[str, Array]) -> None:
        self._emit = emit
        self._values: dict[str, Value] = {}
        self._arrays = arrays

    def known(self, name: str) -> Array:
        return self._arrays[name]

    fixed = known

    def is_constant(self, name: str) -> bool:
        return True

    def code(self, name: str) -> int:
        return code_of(self._arrays[name])

    def shape(self, name: str) -> Shape:
        return self._arrays[name].shape

    def value(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = self._param(self.known(name))
        return self._values[name]

    def derived(self, function: Callable[..., Array], names: Sequence[str], code: int, shape: Shape) -> Value:
        return self._param(function(*map(self.known, names)))

    def declared(self, name: str) -> Shape:
        return ()

    def _param(self, array: Array) -> Value:
        value = self._emit.value("param", stated=TensorType(dtype_of(code_of(array)), array.shape))
        self._emit.folded[value] = check_fits(array, value.dtype)
        return value


def by_lowering(node: NodeProto, opset: int, operands: Mapping[str, Array]) -> dict[str, Array]:
    emit = Emitter()
    results = lower(emit, NodeSite(node, opset, _Operands(emit, operands)))
    arrays = {value: np.asarray(array, value.dtype.real) for value, array in emit.folded.items()}
    for step in needed(emit.nodes, results.values()):
        check_size(step.result.type.elements)
        if step.op != "param":
            arrays.update(zip(step.results, apply(step, [arrays[value] for value in step.operands]), strict=True))
    codes = result_codes(node, opset, [code_of(operands[name]) if name else 0 for name in node.input], results)
    return {n: np.asarray(arrays[v], helper.tensor_dtype_to_np_dtype(codes[n])) for n, v in results.items()}


def by_positions(node: NodeProto, opset: int, operands: Mapping[str, Array]) -> dict[str, Array]:
    """Moves the elements' positions in their stead, which serves for any type. Position 0 holds a zero, to pad with."""
    moved = range(len(node.input))[_MOVED[node.op_type]]
    arrays = {str(at): operands[name] for at, name in enumerate(node.input) if name}
    pool = [np.zeros(1, arrays["0"].dtype)]
    for name in (str(at) for at in moved if node.input[at]):
        start = sum(map(len, pool))
        pool.append(arrays[name].reshape(-1))
        arrays[name] = np.arange(start, start + arrays[name].size, dtype=np.int32).reshape(arrays[name].shape)
    inputs = [name and str(at) for at, name in enumerate(node.input)]
    stand_in = NodeProto(op_type=node.op_type, input=inputs, output=node.output, attribute=node.attribute)
    elements = np.concatenate(pool, casting="no")
    return {name: np.asarray(elements[found]) for name, found in by_lowering(stand_in, opset, arrays).items()}
