"""The bodies of functions: the model's own, and those by which ONNX defines some of its ops."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, defs, parser

from tilewright.frontend.onnx.scopes import STANDARD_DOMAINS
from tilewright.frontend.onnx.site import unsupported

FunctionId: TypeAlias = tuple[str, str, str]

# The bodies of these round several times, so on f16 and bf16 they run in f32.
RUN_IN_F32 = {
    *("GeGLU", "SwiGLU", "Swish", "Mish", "Elu", "Selu", "Celu", "LeakyRelu", "ThresholdedRelu"),
    *("HardSigmoid", "HardSwish", "Softsign", "Shrink", "GroupedMatMul"),
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
}
FUNCTIONS = RUN_IN_F32 | {
    *("PRelu", "DepthToSpace", "SpaceToDepth", "CenterCropPad", "CausalConvWithState", "LinearAttention"),
}
# onnxruntime's optimizer writes this op into the standard domain, which does not have it.
_SIMPLIFIED_LAYER_NORMALIZATION = """
    <domain: "", opset_import: ["" : 23]>
    SimplifiedLayerNormalization <axis, epsilon, stash_type> (x, scale) => (y) {
        y = RMSNormalization <axis: int = @axis, epsilon: float = @epsilon, stash_type: int = @stash_type> (x, scale)
    }"""


def function_id(entry: NodeProto | FunctionProto) -> FunctionId:
    name = entry.op_type if isinstance(entry, NodeProto) else entry.name
    return "" if entry.domain in STANDARD_DOMAINS else entry.domain, name, entry.overload


def own_functions(model: ModelProto) -> dict[FunctionId, FunctionProto]:
    functions = (parser.parse_function(_SIMPLIFIED_LAYER_NORMALIZATION), *model.functions)
    return {function_id(function): function for function in functions}


def standard_function(node: NodeProto, opset: int, types: Sequence[TypeProto]) -> FunctionProto:
    """With the defaults of the node's own opset."""
    own: Any = defs.get_schema(node.op_type, opset)
    # An older version of these ops differs from the first that has a body only in its types and in what it lacks.
    schema: Any = own if own.has_function or own.has_context_dependent_function else defs.get_schema(node.op_type)
    if schema.has_context_dependent_function:
        version = min(schema.context_dependent_function_opset_versions)
        operands = [type.SerializeToString() for type in types]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), operands)
    else:
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    if not body:
        raise unsupported("this combination of operands and attributes")
    function = FunctionProto.FromString(body)
    function.attribute_proto.extend(entry.default_value for entry in own.attributes.values())
    return function
