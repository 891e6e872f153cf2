"""What a graph means, in plain NumPy. Simulated results are checked against it.

It shares no code with the kernels, so that a mistake in one cannot hide in the other.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.frontend.graph.irregular_reference import IRREGULAR
from tilewright.frontend.graph.ops import OPS
from tilewright.frontend.graph.structure import validate

Step: TypeAlias = Callable[[Node, Sequence[Array]], tuple[Array, ...]]

_CHUNK_ELEMENTS = 1 << 22  # bounds the float64 temporaries of `sqdist`


def _wide(x: Array) -> Array:
    return np.asarray(x, np.float64 if x.dtype.kind == "f" else np.int64)


def _erf(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "none":
        from scipy.special import erfc

        return 0.5 * x * erfc(-x / math.sqrt(2))
    # This is x * (1 + tanh(inner)) / 2, in a form that keeps the small results of negative x.
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return x / (1 + np.exp(-2 * inner))


_IN_FLOAT64: dict[str, Callable[..., Any]] = {
    "gelu": _gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "erf": _erf,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "neg": np.negative,
    "abs": np.abs,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "relu": lambda x: np.maximum(x, 0),
    "cast": lambda x, dtype: x,
    **_IN_FLOAT64,
}


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return x.sum(axes, np.float64, keepdims=keepdims) / math.prod(x.shape[axis] for axis in axes)


def _sum(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else np.int32, keepdims=keepdims)


def _argmin(x: Array, axis: int, keepdims: bool) -> Any:
    # NaN is greatest, so it wins only where there is nothing else.
    return np.argmax(x == np.fmin.reduce(x, axis, keepdims=True), axis, keepdims=keepdims)


def _softmax(x: Array, axis: int) -> Any:
    powers = np.exp(_wide(x) - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _layernorm(x: Array, scale: Array, bias: Array, eps: float) -> Any:
    centred = x - _mean(x, (-1,), keepdims=True)
    return centred / np.sqrt(_mean(centred * centred, (-1,), keepdims=True) + eps) * scale + bias


def _topk(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    if largest:
        # A stable sort of the reversed axis, read backwards, leads with NaN and with a tie's lower index.
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _sqdist(points: Array, queries: Array, norms: Array | None = None, *, expand: bool) -> Array:
    rows = np.atleast_2d(_wide(queries))
    distances = np.empty((len(rows), len(points)))
    chunk_rows = max(1, _CHUNK_ELEMENTS // max(1, points.shape[1]))
    for start in range(0, len(points), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        block = _wide(points[chunk])
        if norms is not None:
            distances[:, chunk] = norms[chunk] - 2 * rows @ block.T + (rows * rows).sum(1, keepdims=True)
            continue
        for row, query in enumerate(rows):
            differences = block - query
            distances[row, chunk] = np.einsum("nd,nd->n", differences, differences)
    return distances.reshape(*queries.shape[:-1], len(points))


_COMPUTE: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **IRREGULAR,
    "constant": lambda value: value,
    "sum": _sum,
    "mean": _mean,
    "max": lambda x, axes, keepdims: x.max(axes, keepdims=keepdims),
    "min": lambda x, axes, keepdims: x.min(axes, keepdims=keepdims),
    "argmax": np.argmax,
    "argmin": _argmin,
    "softmax": _softmax,
    "layernorm": _layernorm,
    "matmul": np.matmul,
    "topk": _topk,
    "sqdist": _sqdist,
}


def _rearrange(node: Node, operands: Sequence[Array]) -> Array:
    x, shape = operands[0], node.result.shape
    match node.op:
        case "reshape":
            return x.reshape(shape)
        case "transpose":
            return x.transpose(node.attrs["axes"])
        case "concat":
            return np.concatenate(operands, node.attrs["axis"])
        case "broadcast":
            return np.broadcast_to(x, shape)
        case "index":
            return x[int(operands[1]), ...]
    strides = zip(node.attrs["starts"], node.attrs["steps"], strict=True)
    return x[tuple(slice(start, None, step) for start, step in strides)][tuple(map(slice, shape))]


def apply(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
    """The real values of a node's results, from those of its operands. Not for inputs, params or loops."""
    operands = [np.asarray(operand) for operand in operands]
    if OPS[node.op].family == "shape":
        return (_rearrange(node, operands),)
    if node.op in _IN_FLOAT64:
        operands = [_wide(operand) for operand in operands]
    validate(node, operands)
    with np.errstate(all="ignore"):
        try:
            computed = _COMPUTE[node.op](*operands, **node.attrs)
        except Error as error:
            raise Error(error.message, node.span, error.help) from None
        results = computed if isinstance(computed, tuple) else (computed,)
        return tuple(value.dtype.round(result) for value, result in zip(node.results, results, strict=True))


@dataclass(frozen=True)
class _Task:
    node: Node
    body: "list[_Task]"
    last_uses: set[Value]


def _schedule(nodes: Sequence[Node], wanted: Iterable[Value]) -> tuple[list[_Task], set[Value]]:
    """The nodes that `wanted` needs, and the values that they read from outside."""
    live, tasks = set(wanted), []
    own = {value for node in nodes for value in node.results}
    for node in reversed(nodes):
        if live.isdisjoint(node.results):
            continue
        reads, body = set(node.operands), list[_Task]()
        if node.body:
            body, outer = _schedule(node.body.nodes, node.body.yields)
            reads |= outer - {node.body.index, *node.body.carried}
        # A value from outside is freed by the block that made it: the next pass may read it again.
        tasks.append(_Task(node, body, (reads.union(node.results) - live) & own))
        live |= reads
    return tasks[::-1], live - own


class _Evaluation:
    def __init__(self, data: Mapping[str, Array], step: Step) -> None:
        self._data = data
        self._step = step
        self._arrays: dict[Value, Array] = {}

    def read(self, value: Value) -> Array:
        if value not in self._arrays:  # an input or a param, fetched as late as possible
            self._arrays[value] = self._data[value.name]
        return self._arrays[value]

    def run(self, tasks: Sequence[_Task]) -> None:
        for task in tasks:
            if task.node.op not in ("input", "param"):
                self._arrays.update(zip(task.node.results, self._results(task), strict=True))
            for value in task.last_uses:
                self._arrays.pop(value, None)

    def _results(self, task: _Task) -> Sequence[Array]:
        operands, body = [self.read(value) for value in task.node.operands], task.node.body
        if body is None:
            return self._step(task.node, operands)
        for index in range(body.count):
            self._arrays[body.index] = np.asarray(index, np.int32)
            self._arrays.update(zip(body.carried, operands, strict=True))
            self.run(task.body)
            operands = [self.read(value) for value in body.yields]
        for value in (*body.carried, *(value for node in body.nodes for value in node.results)):
            self._arrays.pop(value, None)
        return operands


def evaluate(graph: Graph, data: Mapping[str, Array], step: Step = apply) -> dict[str, Array]:
    """The outputs, from bound data. `step` computes each node that is not an input, a param or a loop."""
    evaluation = _Evaluation(data, step)
    evaluation.run(_schedule(graph.nodes, graph.outputs.values())[0])
    return {name: evaluation.read(value) for name, value in graph.outputs.items()}
