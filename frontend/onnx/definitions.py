"""A model rewritten to what the standard defines, where evaluators are known to stray from that."""

from onnx import ModelProto, NodeProto, TensorProto, helper, inliner, shape_inference

from tilewright.frontend.onnx.element_types import NARROW_FLOATS

# What these make depends on the type of an operand, or they state a type themselves.
_TYPED = ("Cast", "CastLike", "BitCast", "Clip", "QuantizeLinear", "DequantizeLinear", "EyeLike", "If", "Scan", "Range")


def as_defined(model: ModelProto) -> ModelProto:
    """Each op of f16 or bf16 computes in f32 and rounds once, and Attention is the function that defines it."""
    model = shape_inference.infer_shapes(inliner.inline_local_functions(model), data_prop=True)
    graph = model.graph
    graph.value_info.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer)
    codes = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info, *graph.output)}
    nodes = [new for position, node in enumerate(graph.node) for new in _in_f32(node, codes, f"/f32/{position}")]
    del graph.node[:]
    graph.node.extend(nodes)
    model = shape_inference.infer_shapes(model, data_prop=True)
    return inliner.inline_selected_functions(model, [("", "Attention")], inline_schema_functions=True)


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
