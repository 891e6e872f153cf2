"""What a graph means: each op's reference, in order. Simulated results are checked against it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.frontend.graph.structure import validate

Step: TypeAlias = Callable[[Node, Sequence[Array]], tuple[Array, ...]]
Rounding: TypeAlias = Callable[[DType, Array], Array]


def apply(node: Node, operands: Sequence[Array], store: Rounding = DType.round) -> tuple[Array, ...]:
    """The real values of a node's results, from those of its operands. Not for inputs, params or loops."""
    operands = [np.asarray(operand) for operand in operands]
    op, attrs = node.record, node.attrs
    assert op.reference
    if "states_type" in op.traits:
        attrs = {**attrs, "type": node.result.type}
    if op.rearranges:
        return (op.reference(*operands, **attrs),)
    validate(node, operands)
    with np.errstate(all="ignore"):
        try:
            computed = op.reference(*operands, **attrs)
        except Error as error:
            raise Error(error.message, node.span, error.help) from None
        results = computed if isinstance(computed, tuple) else (computed,)
        return tuple(store(value.dtype, result) for value, result in zip(node.results, results, strict=True))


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
        if value not in self._arrays:  # a declared value, fetched as late as possible
            self._arrays[value] = self._data[value.name]
        return self._arrays[value]

    def run(self, tasks: Sequence[_Task]) -> None:
        for task in tasks:
            if not task.node.record.is_declared:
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


def _evaluated(graph: Graph, data: Mapping[str, Array], step: Step, wanted: Iterable[Value]) -> _Evaluation:
    evaluation = _Evaluation(data, step)
    evaluation.run(_schedule(graph.nodes, wanted)[0])
    return evaluation


def evaluate(graph: Graph, data: Mapping[str, Array], step: Step = apply) -> dict[str, Array]:
    """The outputs, from bound data. `step` computes each node that is neither declared nor a loop."""
    evaluation = _evaluated(graph, data, step, graph.outputs.values())
    return {name: evaluation.read(value) for name, value in graph.outputs.items()}


def evaluate_with_state(
    graph: Graph, data: Mapping[str, Array], step: Step = apply
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The outputs, and the state that the next run starts from."""
    evaluation = _evaluated(graph, data, step, [*graph.outputs.values(), *graph.state.values()])
    outputs = {name: evaluation.read(value) for name, value in graph.outputs.items()}
    return outputs, {state.name: evaluation.read(last) for state, last in graph.state.items()}
