"""Computes ONNX nodes whose operands are constants, in ONNX's own types, so that int64 shape arithmetic is exact."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, helper

from tilewright.base.arrays import Array, Shape
from tilewright.base.errors import Error
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.site import unsupported
from tilewright.ops.catalogue import OPS

MAX_FOLDED_ELEMENTS = 2**27

READ_ONLY_SHAPES = frozenset({"Shape", "Size"})
# These have no form in the language, and serve only where no input reaches them.
CONSTANT_ONLY = {
    *("Constant", "ConstantOfShape", "Range", "EyeLike", "NonZero", "OneHot", "Resize"),
    *("Sin", "Cos", "Tan", "BitwiseAnd", "BitwiseOr", "BitwiseNot"),
} - {op.onnx for op in OPS.values()}


def fold_shape(node: NodeProto, shape: Shape) -> Array:
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    found = math.prod(shape) if node.op_type == "Size" else shape[bounds.get("start") : bounds.get("end")]
    return np.array(found, np.int64)


def _check_size(elements: float) -> None:
    if elements > MAX_FOLDED_ELEMENTS:
        message = f"it makes a constant of {int(elements):,} elements, over the limit of {MAX_FOLDED_ELEMENTS:,}"
        raise Error(message, help="use smaller dims")


def _constant(node: NodeProto, file: ModelFile) -> Array:
    (attribute,) = node.attribute
    if attribute.name == "value":
        return file.read(attribute.t)
    if not attribute.name.startswith(("value_int", "value_float")):
        raise unsupported(f"a constant given as `{attribute.name}`")
    return np.array(helper.get_attribute_value(attribute), np.int64 if "int" in attribute.name else np.float32)


def _spread(array: Array, shape: Sequence[int]) -> Array:
    _check_size(math.prod(shape))
    return np.broadcast_to(array, shape)


def fold(node: NodeProto, opset: int, operands: dict[str, Array], file: ModelFile) -> list[Array]:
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
        case "Range":
            start, limit, step = (float(array.item()) for array in arrays)
            _check_size((limit - start) / step)
        case "Tile":
            _check_size(arrays[0].size * math.prod(arrays[1].tolist()))
    from onnx.reference import ReferenceEvaluator  # slow to load, and many models never get here

    inputs = [helper.make_empty_tensor_value_info(name) for name in operands]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", inputs, outputs), opsets={"": opset})
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, operands)]
