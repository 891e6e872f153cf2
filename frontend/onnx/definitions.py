"""A model rewritten to what the standard defines, where evaluators are known to stray from that."""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, inliner, shape_inference

from tilewright.frontend.onnx.element_types import NARROW_FLOATS

# What these make depends on the type of an operand, or they state a type themselves.
_TYPED = ("Cast", "CastLike", "BitCast", "Clip", "QuantizeLinear", "DequantizeLinear", "EyeLike", "If", "Scan", "Range")


def as_defined(model: ModelProto) -> ModelProto:
    """Each op of f16 or bf16 rounds once, pools state their padding, and Attention is the function that defines it."""
    model = inliner.inline_local_functions(model)
    for pool in filter(_is_padded_by_rule, model.graph.node):
        _drop(pool, "ceil_mode")  # the formulas for `auto_pad` give the same lengths with it as without
    for node in model.graph.node:
        _drop(node, "accuracy_level")  # with which onnxruntime may quantize the other operand of MatMulNBits too
    model = shape_inference.infer_shapes(model, data_prop=True)
    graph = model.graph
    graph.value_info.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer)
    types = {info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)}
    codes = {name: type.elem_type for name, type in types.items()}
    for pool in filter(_is_padded_by_rule, graph.node):
        _state_padding(pool, [dim.dim_value for dim in types[pool.input[0]].shape.dim[2:]])
    nodes = [new for position, node in enumerate(graph.node) for new in _in_f32(node, codes, f"/f32/{position}")]
    del graph.node[:]
    graph.node.extend(nodes)
    model = shape_inference.infer_shapes(model, data_prop=True)
    return inliner.inline_selected_functions(model, [("", "Attention")], inline_schema_functions=True)


def _is_padded_by_rule(node: NodeProto) -> bool:
    return node.op_type.endswith("Pool") and any(a.name == "auto_pad" and a.s != b"NOTSET" for a in node.attribute)


def _drop(node: NodeProto, name: str) -> None:
    for attribute in [attribute for attribute in node.attribute if attribute.name == name]:
        node.attribute.remove(attribute)


def _state_padding(pool: NodeProto, lengths: list[int]) -> None:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in pool.attribute}
    kernel, strides, dilations = (np.array(given.get(name, 1)) for name in ("kernel_shape", "strides", "dilations"))
    reach = (np.array(lengths) - 1) // strides * strides + (kernel - 1) * dilations + 1
    total = np.zeros_like(reach) if given["auto_pad"] == b"VALID" else np.maximum(reach - lengths, 0)
    before = total // 2 if given["auto_pad"] == b"SAME_UPPER" else total - total // 2
    _drop(pool, "auto_pad")
    _drop(pool, "pads")
    pool.attribute.append(helper.make_attribute("pads", [*before.tolist(), *(total - before).tolist()]))


def _in_f32(written: NodeProto, codes: dict[str, int], suffix: str) -> list[NodeProto]:
    node = NodeProto.FromString(written.SerializeToString())
    is_narrow = any(codes.get(name) in NARROW_FLOATS for name in node.input)
    if not is_narrow or node.op_type in _TYPED or not all(codes.get(name) for name in node.output if name):
        return [node]
    narrow = {name for name in (*node.input, *node.output) if codes.get(name) in NARROW_FLOATS}
    read, made = ({name: name + suffix for name in names if name in narrow} for names in (node.input, node.output))
    node.input[:] = [read.get(name, name) for name in node.input]
    node.output[:] = [made.get(name, name) for name in node.output]
    return [
        *(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT) for name, wide in read.items()),
        node,
        *(helper.make_node("Cast", [wide], [name], to=codes[name]) for name, wide in made.items()),
    ]
