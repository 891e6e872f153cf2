"""Expands the ops that ONNX itself defines as functions of simpler ops."""

from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs

from tilewright.frontend.onnx.site import unsupported

FUNCTIONS = {
    *("Attention", "RotaryEmbedding", "GroupNormalization", "MeanVarianceNormalization", "GeGLU", "SwiGLU", "Swish"),
    *("Elu", "Selu", "Celu", "LeakyRelu", "PRelu", "ThresholdedRelu", "HardSigmoid", "HardSwish", "Softsign"),
}


def _definition(node: NodeProto, opset: int, types: Sequence[TypeProto]) -> FunctionProto:
    schema: Any = defs.get_schema(node.op_type, opset)
    if schema.has_context_dependent_function:
        version = min(schema.context_dependent_function_opset_versions)
        operands = [type.SerializeToString() for type in types]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), operands)
    else:  # an older version of these ops differs from the first that has a body only in its types
        schema = schema if schema.has_function else defs.get_schema(node.op_type)
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    if not body:
        raise unsupported("this combination of operands and attributes")
    return FunctionProto.FromString(body)


def expand(node: NodeProto, opset: int, types: Sequence[TypeProto]) -> tuple[list[NodeProto], int]:
    """The nodes that stand for this one, and their opset."""
    function = _definition(node, opset, types)
    attributes = {name: entry.default_value for name, entry in defs.get_schema(node.op_type, opset).attributes.items()}
    attributes |= {attribute.name: attribute for attribute in node.attribute}
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, node.input, strict=False))
    names |= {inner: outer for inner, outer in zip(function.output, node.output, strict=False) if outer}
    scope = node.output[0].removesuffix("_output_0")
    nodes = []
    for inner in function.node:
        inputs, outputs = ([names.get(n, f"{scope}/{n}") for n in listed] for listed in (inner.input, inner.output))
        nodes.append(NodeProto(op_type=inner.op_type, input=inputs, output=outputs))
        for attribute in inner.attribute:
            given = attributes[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            if given.type != AttributeProto.UNDEFINED:
                nodes[-1].attribute.append(given)
                nodes[-1].attribute[-1].name = attribute.name
    return nodes, next(entry.version for entry in function.opset_import if not entry.domain)
