import weakref

import numpy as np
import pytest
from numpy import inf, nan

from tilewright.frontend.data.binding import bind
from tilewright.frontend.graph.reference import apply, evaluate
from tilewright.frontend.language.parser import parse

pytestmark = pytest.mark.filterwarnings("error")


def run(statement, dtype="f32", **arrays):
    inputs = "".join(f"input {name}: {dtype}{list(np.shape(array))}\n" for name, array in arrays.items())
    graph = parse(f"{inputs}{statement}\noutput y")
    result, value = evaluate(graph, bind(graph, arrays).values)["y"], graph.outputs["y"]
    assert isinstance(result, np.ndarray)
    assert (result.shape, result.dtype) == (value.shape, value.dtype.real)
    return result


@pytest.mark.parametrize(
    ("statement", "x", "expected"),
    [
        ("y = cast(cast(x, f16), f32)", [2049, 65520], [2048, inf]),
        ("y = x*x - x*x", [0.1], [0]),
        ("y = cast(x, f8)", [250, 1e6, nan], [240, 240, nan]),
        ("y = cast(x, f8<-4>)", 100, 15),
        ("y = cast(x, i32)", [-1.9, nan, 1e20], [-1, 0, 2**31 - 1]),
        ("v, y = topk(x, k=4)", [5, 7, 7, 1, 7, 5], [1, 2, 4, 0]),
        ("v, y = topk(x, k=3)", [1, 2, -3, 4, nan, inf], [4, 5, 3]),
        ("v, y = topk(x, k=3, largest=false)", [1, 2, -3, 4, nan, inf], [2, 0, 1]),
        ("v, y = topk(x, k=3)", [-inf, 0, -inf, -inf], [1, 0, 2]),
        ("v, y = topk(x, k=2)", [-0.0, 0.0], [0, 1]),
        ("y, i = topk(x, k=0)", [1, 2], []),
        ("y, i = topk(x, k=1, axis=0)", [[1, 4], [3, 2]], [[3, 4]]),
        ("y = argmax(x)", [1, nan, inf, nan], 1),
        ("y = argmin(x, axis=1)", [[nan, inf, inf], [nan, nan, nan]], [1, 0]),
        ("y = softmax(x)", [1000, 1000, -inf], [0.5, 0.5, 0]),
        ("y = softmax(x[:0])", [1], []),
        ("y = sum(x[:0])", [1], 0),
        ("y = sigmoid(x) + gelu(x)", [-1000, 1000], [0, 1001]),
        ("y = 1 / x + log(x)", [0, -1], [nan, nan]),
        ("y = x[::-2]", [0, 1, 2, 3, 4], [4, 2, 0]),
        ("y = x[-1]", [0, 1], 1),
        ("y = layernorm(x, x[0], x[0], eps=0)", [[1, 3]], [[0, 6]]),
        ("y = sqdist(x, x[0])", [[1e4, 0], [10001, 2]], [0, 5]),
        ("y = sqdist(x, x, expand=true)", [[1, 0], [2, 2]], [[0, 5], [5, 0]]),
    ],
)
def test_floats(statement, x, expected):
    np.testing.assert_array_equal(run(statement, x=x), expected)


@pytest.mark.parametrize(
    ("statement", "x", "expected"),
    [
        ("y = x + 1", 2**31 - 1, -(2**31)),
        ("y = sum(x)", [2**31 - 1, 1], -(2**31)),
        ("y = x @ x", [65536, 3], 9),
        ("y = x // 0 + x % 0", [5], [0]),
        ("y = concat([x // 2, x % 2])", [-7], [-4, 1]),
        ("y = x // -1", [-(2**31)], [-(2**31)]),
        ("v, y = topk(x, k=2)", [-(2**31), 0], [1, 0]),
        ("y = x\nrepeat i in 0 { y = y + 1 }", 3, 3),
        ("y = 0\nrepeat i in 3 { repeat j in 2 { y = y + x[i] * (j + 1) } }", [1, 2, 3], 18),
        ("y, b = x[0], x[1]\nrepeat i in 5 { y, b = b, y + b }", [0, 1], 5),
        ("t = x + 1\ny = x\nrepeat i in 2 { y = t }\ny = y + t", 1, 4),
    ],
)
def test_integers_and_loops(statement, x, expected):
    np.testing.assert_array_equal(run(statement, "i32", x=x), expected)


def test_an_addend_enlarges_a_product():
    y = run("y = c + a @ b", c=[[10, 20, 30, 40]], a=np.eye(3), b=[[1], [2], [3]])
    np.testing.assert_array_equal(y, np.add([[10, 20, 30, 40]], [[1], [2], [3]]))


def test_each_op_rounds_to_its_type():
    assert run("y = x + 1 + 1", "f16", x=2048) == 2048


def test_only_needed_nodes_run_and_intermediates_are_freed():
    graph = parse("input x: f32[2]\nparam w: f32[2]\nunused = -w\na = -x\nb = -a\nc = -b\noutput c")
    made = {}

    def step(node, operands):
        if node.result.name == "c":
            assert made["a"]() is None
        results = apply(node, operands)
        made[node.result.name] = weakref.ref(results[0])
        return results

    evaluate(graph, {"x": np.ones(2, np.float32)}, step)
    assert list(made) == ["a", "b", "c"]
