"""ONNX's element types, by their codes in TensorProto. The graph forgets some: int32 and int64 are both `i32` there."""

import re
from collections.abc import Mapping, Sequence

from onnx import NodeProto, TensorProto, defs, helper

from tilewright.base.arrays import Array
from tilewright.base.dtypes import BOOL, F16, F32, I32, DType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value

DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: F32,
    TensorProto.FLOAT16: F16,
    TensorProto.BFLOAT16: DType("bf16"),
    TensorProto.INT32: I32,
    TensorProto.INT64: I32,
    TensorProto.BOOL: BOOL,
}
NARROW_FLOATS = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
SMALL_FLOATS = {
    TensorProto.FLOAT8E4M3FN,
    TensorProto.FLOAT8E4M3FNUZ,
    TensorProto.FLOAT8E5M2,
    TensorProto.FLOAT8E5M2FNUZ,
}
SMALL_INTEGERS = {code for name, code in TensorProto.DataType.items() if re.fullmatch("U?INT(2|4|8|16)", name)}


def name_of(code: int) -> str:
    return TensorProto.DataType.Name(code).lower()


def code_of(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def is_float(code: int) -> bool:
    return "float" in name_of(code) or code == TensorProto.DOUBLE


def unsupported_type(code: int) -> Error:
    help = "the machines have float, float16, bfloat16, int32 and bool, and int64 runs as int32; convert the model"
    return Error(f"the type {name_of(code)} is not supported", help=help)


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise unsupported_type(code)
    return DTYPES[code]


def result_codes(node: NodeProto, opset: int, operands: Sequence[int], made: Mapping[str, Value]) -> dict[str, int]:
    """For an op that has a lowering, by the type variables of its schema. An absent operand has the code 0."""
    if stated := next((entry.i for entry in node.attribute if entry.name in ("to", "output_dtype")), 0):
        return {node.output[0]: stated}
    if node.op_type == "DequantizeLinear":
        return {node.output[0]: operands[1]}
    if node.op_type == "QuantizeLinear":
        return {node.output[0]: sum(operands[2:]) or TensorProto.UINT8}
    if not defs.has(node.op_type):  # one of onnxruntime's, whose integers are int32
        return {name: next(code for code in DTYPES if DTYPES[code] == value.dtype) for name, value in made.items()}
    schema = defs.get_schema(node.op_type, opset)
    variables = {formal.type_str: code for formal, code in zip(schema.inputs, operands, strict=False) if code}
    codes = {}
    for position, name in enumerate(node.output):
        formal = schema.outputs[min(position, len(schema.outputs) - 1)]
        only = min(formal.types)[len("tensor(") : -1].upper() if len(formal.types) == 1 else "FLOAT"
        codes[name] = variables.get(formal.type_str) or TensorProto.DataType.Value(only)
    return codes
