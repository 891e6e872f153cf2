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


def minilm_like(layers=2, width=384, heads=12, hidden=1536, words=100, tokens=64):
    """MiniLM as its exporter writes it, with norms and GELU spelled out. The weights are seeded."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def node(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"/encoder/{op}_{len(nodes)}_output_0"], **attributes))
        return nodes[-1].output[0]

    def number(value, dtype=np.float32):
        return node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(name, *shape, mean=0):
        array = mean + random.standard_normal(shape) * (shape[0] ** -0.5 if shape[1:] else 0.1)
        weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name

    def linear(x, name, depth, length):
        return node("Add", weight(f"{name}.bias", length), node("MatMul", x, weight(f"onnx::{name}", depth, length)))

    def norm(x, name):
        centred = node("Sub", x, node("ReduceMean", x, axes=[-1]))
        variance = node("ReduceMean", node("Pow", centred, number(2)), axes=[-1])
        scaled = node("Div", centred, node("Sqrt", node("Add", variance, number(1e-12))))
        return node("Add", node("Mul", scaled, weight(f"{name}.weight", width, mean=1)), weight(f"{name}.bias", width))

    def by_head(x, name, order):
        split = node("Reshape", linear(x, name, width, width), number([1, tokens, heads, -1], np.int64))
        return node("Transpose", split, perm=order)

    kept = node("Cast", node("Unsqueeze", "attention_mask", number([1, 2], np.int64)), to=TensorProto.FLOAT)
    mask = node("Mul", node("Sub", number(1), kept), number(np.finfo(np.float32).min))
    x = node("Gather", weight("word_embeddings.weight", words, width), "input_ids")
    places = node("Gather", weight("position_embeddings.weight", 2 * tokens, width), number([range(tokens)], np.int64))
    x = norm(node("Add", x, places), "embeddings.LayerNorm")
    for layer in (f"layer.{number}" for number in range(layers)):
        q, v = (by_head(x, f"{layer}.{part}", [0, 2, 1, 3]) for part in ("query", "value"))
        scores = node(
            "Div", node("MatMul", q, by_head(x, f"{layer}.key", [0, 2, 3, 1])), number((width / heads) ** 0.5)
        )
        mixed = node("MatMul", node("Softmax", node("Add", scores, mask), axis=-1), v)
        joined = node("Reshape", node("Transpose", mixed, perm=[0, 2, 1, 3]), number([1, tokens, width], np.int64))
        x = norm(node("Add", linear(joined, f"{layer}.dense", width, width), x), f"{layer}.LayerNorm")
        up = linear(x, f"{layer}.intermediate", width, hidden)
        gate = node("Add", node("Erf", node("Div", up, number(2**0.5))), number(1))
        down = linear(node("Mul", node("Mul", up, gate), number(0.5)), f"{layer}.output", hidden, width)
        x = norm(node("Add", down, x), f"{layer}.output.LayerNorm")
    nodes.append(helper.make_node("Identity", [x], ["last_hidden_state"]))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, tokens]) for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [1, tokens, width])
    graph = helper.make_graph(nodes, "minilm", inputs, [output], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
