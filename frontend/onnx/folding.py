"""Computes ONNX nodes whose operands are constants, in ONNX's own types, so that int64 shape arithmetic is exact."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper

from tilewright.base.arrays import Array, Shape
from tilewright.frontend.onnx.element_types import DTYPES, code_of
from tilewright.frontend.onnx.elementwise import ELEMENTWISE
from tilewright.frontend.onnx.emitter import check_size
from tilewright.frontend.onnx.lowered_folding import by_lowering, by_positions, only_moves
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.quantization import QUANTIZATION
from tilewright.frontend.onnx.resizing import RESIZING
from tilewright.frontend.onnx.site import is_contrib, unsupported

READ_ONLY_SHAPES = frozenset({"Shape", "Size"})
# These have no form in the language, and serve only where no input reaches them.
CONSTANT_ONLY = {"Constant", "ConstantOfShape", "EyeLike", "NonZero", "BitwiseAnd", "BitwiseOr", "BitwiseNot"}
# What these make of weights is a weight: the host computes it once, where the device would in every run.
ON_HOST = CONSTANT_ONLY | QUANTIZATION.keys() | RESIZING.keys()


def fold_shape(node: NodeProto, shape: Shape) -> Array:
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    found = math.prod(shape) if node.op_type == "Size" else shape[bounds.get("start") : bounds.get("end")]
    return np.array(found, np.int64)


def _constant(node: NodeProto, file: ModelFile) -> Array:
    (attribute,) = node.attribute
    if attribute.name == "value":
        return file.read(attribute.t)
    if not attribute.name.startswith(("value_int", "value_float")):
        raise unsupported(f"a constant given as `{attribute.name}`")
    return np.array(helper.get_attribute_value(attribute), np.int64 if "int" in attribute.name else np.float32)


def _spread(array: Array, shape: Sequence[int]) -> Array:
    check_size(math.prod(shape))
    return np.broadcast_to(array, shape)


def _by_reference(node: NodeProto, opset: int, operands: dict[str, Array]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to load, and many models never get here

    inputs = [helper.make_empty_tensor_value_info(name) for name in operands]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", inputs, outputs), opsets={"": opset})
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, operands)]


def _flat_softmax(node: NodeProto, x: Array) -> list[Array]:
    """The meaning before opset 13, which onnx's evaluator lacks."""
    axis = next((attribute.i for attribute in node.attribute), 1)
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return [_by_reference(helper.make_node(node.op_type, ["x"], ["y"]), 13, {"x": rows})[0].reshape(x.shape)]


def _in_own_types(node: NodeProto, opset: int, operands: dict[str, Array], file: ModelFile) -> list[Array]:
    arrays = [operands[name] for name in node.input if name]
    match node.op_type:
        case "Constant":
            return [_constant(node, file)]
        case "Identity":
            return arrays
        case "ConstantOfShape":
            filler = _constant(node, file).reshape(()) if node.attribute else np.zeros((), np.float32)
            return [_spread(filler, arrays[0].tolist())]
        case "Expand":
            return [_spread(arrays[0], np.broadcast_shapes(arrays[0].shape, arrays[1].tolist()))]
        case "Softmax" | "LogSoftmax" if opset < 13:
            return _flat_softmax(node, arrays[0])
        case "Pow" if all(array.dtype.kind == "i" for array in arrays):  # NumPy refuses negative exponents
            x, y = arrays
            return [np.where((y < 0) & (np.abs(x) > 1), 0, x ** np.where(y < 0, y % 2, y)).astype(x.dtype)]
        case "OneHot":  # the evaluator forgets to truncate indices that are floats
            operands = operands | {node.input[0]: arrays[0].astype(np.int64)}
        case "TopK" if not arrays[1].item():  # which the evaluator refuses, and onnxruntime runs
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), -1)
            nothing = arrays[0].take([], axis)
            return [nothing, nothing.astype(np.int64)]
        case "Range":
            start, limit, step = (float(array.item()) for array in arrays)
            check_size((limit - start) / step)
        case op if op in ELEMENTWISE:
            check_size(math.prod(np.broadcast_shapes(*(array.shape for array in arrays))))
    return _by_reference(node, opset, operands)


def _is_exact_when_lowered(node: NodeProto, arrays: Sequence[Array]) -> bool:
    """Whether the graph has the types of what it computes with. Axes and indices come after that, as integers."""
    if node.op_type in CONSTANT_ONLY or node.op_type in ("Cast", "Identity", "Expand", "Range", "OneHot"):
        return False
    if node.op_type in QUANTIZATION or is_contrib(node.op_type):
        return True
    codes = [code_of(array) for array in arrays]
    computed = codes if node.op_type in ELEMENTWISE or node.op_type == "Pow" else codes[:1]
    return set(codes) <= DTYPES.keys() and {TensorProto.INT32, TensorProto.INT64}.isdisjoint(computed)


def fold(node: NodeProto, opset: int, known: Mapping[str, Array], file: ModelFile) -> dict[str, Array]:
    """The node's results by name. onnx's own evaluator is the last resort, since it mistakes several older ops."""
    operands = {name: known[name] for name in node.input if name}
    if _is_exact_when_lowered(node, list(operands.values())):
        return by_lowering(node, opset, operands)
    if only_moves(node):
        return by_positions(node, opset, operands)
    return dict(zip(filter(None, node.output), _in_own_types(node, opset, operands, file), strict=True))
