"""Stand-ins for the models that users bring."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LAYER = "dim T = 8\ninput x: f16[T, 64]\nparam w: f16[64, 32]\nup = x @ w\ny = gelu(up)\noutput y\n"


def bert_like(layers=3):
    """With the names that an exporter gives MiniLM's nodes."""
    nodes, weights, last = [], [], "x"
    for layer in range(layers):
        for part in ("attention/self/query", "attention/output/dense", "intermediate/dense"):
            path = f"/bert/encoder/layer.{layer}/{part}"
            weights.append(numpy_helper.from_array(np.eye(16, dtype=np.float32), f"w{len(weights)}"))
            nodes.append(helper.make_node("MatMul", [last, weights[-1].name], [f"{path}/MatMul_output_0"]))
            nodes.append(helper.make_node("Relu", nodes[-1].output, [last := f"{path}/Relu_output_0"]))
    nodes.append(helper.make_node("Identity", [last], ["y"]))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["tokens", 16]) for name in "xy")
    graph = helper.make_graph(nodes, "bert", [x], [y], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
