"""ONNX models from their text form, and onnxruntime as the oracle."""

import numpy as np
import onnx
import onnxruntime

import tilewright as tw

onnxruntime.set_default_logger_severity(3)


def model_of(text, opset=13, ir_version=10, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "own" : 1]>\n{text}')
    for name, array in initializers.items():
        array = np.asarray(array, np.float32 if isinstance(array, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def one_node(op, operands, opset=13, inputs=(0,), **attributes):
    """A model of one node, and its data. The operands at the positions `inputs` are inputs, and the rest constants."""
    helper, arrays = onnx.helper, {f"x{at}": np.asarray(operand) for at, operand in enumerate(operands)}
    data = {f"x{at}": arrays[f"x{at}"] for at in inputs}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in data.items()
    ]
    nodes = [
        helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
        for name, array in arrays.items()
        if name not in data
    ]
    nodes.append(helper.make_node(op, list(arrays), ["y"], **attributes))
    graph = helper.make_graph(nodes, op, declared, [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), data


def f32(*entries):
    return np.array(entries, np.float32)


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def oracle(model, data):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, data)[0]


def evaluated(model, data, **options):
    return tw.evaluate(tw.load(model, **options), data)["y"]


def simulated(model, data, **options):
    program = tw.compile(tw.load(model, **options), tw.load_machine("ipu21", tiles=4), effort=0)
    result = tw.run(program, data, check=True)
    assert result.check.passed
    return result.outputs["y"]
