"""The reference walks the graph beside the simulator, and takes over each value that the simulator made.

So errors do not pile up, and a move that loses data shows in the next op, or in the outputs. The same walk can also
evaluate the graph whole, from its own results. The two share a value until they first differ, so that parameters are
read and folded once.
"""

from collections import defaultdict, deque
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import DType
from tilewright.base.grouping import grouped
from tilewright.check.op_by_op import OpByOp
from tilewright.check.overflows import Overflows
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.frontend.graph.reference import apply, evaluate, evaluate_with_state
from tilewright.mid.ir.steps import Assembly, Compute, Plan, Probe, each_step
from tilewright.ops.views import rearranged


class _Diverged(NamedTuple):
    simulated: Array
    whole: Array


def _sides(held: Array | _Diverged) -> tuple[Array, Array]:
    return held if isinstance(held, _Diverged) else (held, held)


class Walked(NamedTuple):
    """The outputs and the state as the kernels made them, and, if asked for, the outputs evaluated whole."""

    outputs: dict[str, Array]
    state: dict[str, Array]
    whole: dict[str, Array]


def _as_run(plan: Plan) -> Graph:
    """With the one op in the place of each idiom that ran as one. Its other members are then read by nothing."""
    instead = {idiom.members[-1]: (*idiom.views, idiom.whole) for idiom in plan.idioms}

    def changed(nodes: Sequence[Node]) -> Iterator[Node]:
        for node in nodes:
            if node.body:
                yield replace(node, body=replace(node.body, nodes=tuple(changed(node.body.nodes))))
            else:
                yield from instead.get(node, [node])

    return replace(plan.graph, nodes=tuple(changed(plan.graph.nodes))) if instead else plan.graph


class Walk:
    def __init__(
        self, plan: Plan, constants: Container[Value], simulation: Iterator[tuple[str, Array]], whole: bool
    ) -> None:
        """The host computes the `constants`."""
        self._machine, self._constants = plan.machine, constants
        self._written = plan.graph.written or plan.graph
        self._graph = _as_run(plan)
        self._simulation = simulation
        self._whole = whole and self._graph is self._written
        self._whole_apart = whole and not self._whole
        calls = (step for step, _ in each_step(plan.steps) if isinstance(step, Compute))
        named = {probe.name: probe for call in calls for probe in call.probes}
        self._probes = grouped(named.values(), lambda probe: probe.value)
        self._early: dict[str, deque[Array]] = defaultdict(deque)
        self.ops = OpByOp()
        self.overflows = Overflows()
        self.whole_overflows = Overflows()

    def run(self, data: Mapping[str, Array]) -> Walked:
        outputs, state = evaluate_with_state(self._graph, data, self.step)
        deque(self._simulation, maxlen=0)
        made, whole = ({name: _sides(held)[side] for name, held in outputs.items()} for side in (0, 1))
        if self._whole_apart:
            whole = evaluate(self._written, data, self._noted)
        return Walked(made, {name: _sides(held)[0] for name, held in state.items()}, whole)

    def _apply(self, node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
        """A type means what the machine makes of it, so the reference rounds as the host or a tile would."""
        on_tiles = node.result not in self._constants
        is_away = on_tiles and self._machine.rounds_away(node.result.dtype, node.record.converts)
        return apply(node, operands, DType.round_away if is_away else DType.round)

    def _noted(self, node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
        results = self._apply(node, operands)
        self.whole_overflows.note(node, operands, results[0])
        return results

    def step(self, node: Node, held: Sequence[Any]) -> tuple[Any, ...]:
        operands, own = ([_sides(one)[side] for one in held] for side in (0, 1))
        results, expected = self._judged(node, operands)
        self.overflows.note(node, operands, results[0])
        if not self._whole:
            return results
        if expected is None or any(isinstance(one, _Diverged) for one in held):
            expected = self._apply(node, own)
        self.whole_overflows.note(node, own, expected[0])
        return tuple(a if a is b else _Diverged(a, b) for a, b in zip(results, expected, strict=True))

    def _judged(self, node: Node, operands: Sequence[Array]) -> tuple[tuple[Array, ...], tuple[Array, ...] | None]:
        """The simulator's results, and the reference's if it took them to judge those."""
        if node.record.residuals and node.result in self._probes:
            factors = tuple(self._simulated(self._probes[value][0]) for value in node.results)
            self.ops.factors(f"`{node.result.name}` ({node.op})", node, operands[0], factors)
            return factors, None
        expected = self._apply(node, operands)
        results = list(expected)
        probes = ((at, value, probe) for at, value in enumerate(node.results) for probe in self._probes.get(value, ()))
        for position, value, probe in probes:
            if _same_bits(found := self._simulated(probe), expected[position]):
                continue
            what, results[position] = f"`{value.name}` ({node.op})", found
            if position:
                self.ops.exact(what, found, expected[position])
                continue
            roundings, aim = probe.roundings, expected[0]
            if roundings.phases and node.record.in_phases:
                store = value.dtype.round_away if value.dtype.format.block else value.dtype.round
                aim = store(node.record.in_phases(roundings.phases, *operands, **node.attrs))
            self.ops.result(what, node, operands, found, aim, roundings)
        return tuple(results), expected

    def _simulated(self, probe: Probe) -> Array:
        return self._assembled(probe, probe.assemblies).reshape(probe.value.shape)

    def assembled(self, value: Value) -> Array:
        """What the kernels make of a value next, in the shape in which they make it."""
        probe = self._probes[value][0]
        return self._assembled(probe, probe.assemblies)

    def _assembled(self, probe: Probe, assemblies: Sequence[Assembly]) -> Array:
        if not assemblies:
            while not self._early[probe.name]:
                name, array = next(self._simulation)
                self._early[name].append(array)
            return rearranged(self._early[probe.name].popleft(), probe.ops)
        shape, block, passes, ops = assemblies[-1]
        whole = np.empty(shape, probe.value.dtype.real)
        for number in range(passes):
            corner = {each.axis: each.cursor.at({each.cursor.loop: number}) * each.step for each in block.sweeps}
            place = whole[tuple(slice(corner.get(a, 0), corner.get(a, 0) + n) for a, n in enumerate(block.shape))]
            place[...] = self._assembled(probe, assemblies[:-1]).reshape(block.shape)[tuple(map(slice, place.shape))]
        return rearranged(whole, ops)


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))
