"""The check of a run on several chips. Each chip's ops are judged on its share, and each collective on all of them."""

from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.check.checker import Checker, exactly, miscut
from tilewright.check.walk import Walk, Walked
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Graph, Node, Value, walk
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.frontend.graph.reference import Step, apply, evaluate, evaluate_with_state
from tilewright.mid.chips.partition import Partitioned
from tilewright.mid.cost.links import even_axis
from tilewright.mid.ir.steps import Plan
from tilewright.ops.tolerance import NONE_STORED

ByChip = list[dict[str, Array]]


def on_all_chips(
    shared: Partitioned,
    graph: Graph,
    data: Sequence[Mapping[str, Array]],
    steps: Sequence[Step],
    collective: Callable[[Node, Sequence[Array]], Sequence[Array]],
) -> tuple[ByChip, ByChip]:
    """The outputs and the state of the graph that each chip runs, with its own data and its own way to take a step."""

    def on(chip: int, held: Any) -> Array:
        return held[chip] if isinstance(held, list) else held  # type: ignore[no-any-return]  # a loop's index is one for all

    def step(node: Node, held: Sequence[Any]) -> tuple[Any, ...]:
        if node.family == "collective":
            return (list(collective(node, held[0])),)
        results = [own(node, [on(chip, each) for each in held]) for chip, own in enumerate(steps)]
        return tuple(map(list, zip(*results, strict=True)))

    def read(name: str) -> Any:
        return [own[name] for own in data]

    found = evaluate_with_state(graph, LazyArrays({name: partial(read, name) for name in data[0]}), step)
    outputs, state = ([{name: on(chip, own[name]) for name in own} for chip in range(shared.chips)] for own in found)
    return outputs, state


def _exchanged(node: Node, parts: Sequence[Array]) -> Sequence[Array]:
    assert node.record.reference
    results: Sequence[Array] = node.record.reference(parts, **node.attrs)
    return results


def _in_64_bits(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
    """A product's reference adds in its operands' type, and the order of that would show where terms cancel."""
    is_product = node.family == "product" and node.result.dtype.is_float
    return exactly(node, [np.asarray(each, np.float64) for each in operands] if is_product else operands)


class ChipsChecker(Checker):
    """`by_chip` reads every chip's outputs and state, so that each copy of a whole value is checked."""

    def __init__(
        self,
        shared: Partitioned,
        by_chip: Callable[[], tuple[ByChip, ByChip]],
        plan: Plan,
        constants: Container[Value],
        bound: Bound,
        state: dict[str, Array],
    ) -> None:
        super().__init__(plan, constants, bound, state)
        self._shared, self._by_chip, self._graph = shared, by_chip, shared.written

    def _walk(self, simulation: Iterator[Any]) -> Walk:
        return _ChipsWalk(self._shared, self._by_chip, self._plan, self._constants, simulation)

    def _miscut(self) -> Iterator[str]:
        shared = self._shared
        data = [shared.data_of(chip, self._data, _in_64_bits) for chip in range(shared.chips)]
        outputs, state = on_all_chips(shared, self._plan.graph, data, [_in_64_bits] * shared.chips, _exchanged)
        found = shared.joined_outputs(outputs), shared.joined_state(state)
        return miscut(found, evaluate_with_state(shared.written, self._data, _in_64_bits), "the chips' shares")


class _ChipsWalk(Walk):
    """Has a walk for each chip, whose findings are its own."""

    def __init__(
        self,
        shared: Partitioned,
        by_chip: Callable[[], tuple[ByChip, ByChip]],
        plan: Plan,
        constants: Container[Value],
        simulation: Iterator[tuple[int, str, Array]],
    ) -> None:
        names = {value.name for node in walk(shared.graph.nodes) for value in node.results if value in constants}
        as_written = {value for node in walk(shared.written.nodes) for value in node.results if value.name in names}
        super().__init__(plan, as_written, iter(()), whole=False)
        self._shared, self._by_chip, self._lockstep = shared, by_chip, simulation
        self._made = [deque[tuple[str, Array]]() for _ in range(shared.chips)]
        self._walks = [Walk(plan, constants, self._made_on(chip), whole=False) for chip in range(shared.chips)]
        for own in self._walks:
            own.ops, own.overflows = self.ops, self.overflows

    def _made_on(self, chip: int) -> Iterator[tuple[str, Array]]:
        while True:
            while not self._made[chip]:
                maker, name, array = next(self._lockstep)
                self._made[maker].append((name, array))
            yield self._made[chip].popleft()

    def run(self, data: Mapping[str, Array]) -> Walked:
        shared = self._shared
        own = [shared.data_of(chip, data, apply) for chip in range(shared.chips)]
        made = on_all_chips(shared, self._graph, own, [each.step for each in self._walks], self._collective)
        deque(self._lockstep, maxlen=0)
        for kind, found, expected in zip(("output", "state"), self._by_chip(), made, strict=True):
            for chip, name in ((chip, name) for chip, arrays in enumerate(found) for name in arrays):
                self.ops.exact(f"{kind} {name} on chip {chip}", found[chip][name], expected[chip][name])
        whole = {} if shared.written.original else evaluate(shared.written, data, self._noted)
        return Walked(shared.joined_outputs(made[0]), shared.joined_state(made[1]), whole)

    def _collective(self, node: Node, parts: Sequence[Array]) -> Sequence[Array]:
        """What only moves shows in the next op. Sums are judged where they are made."""
        if "sums" not in node.record.traits:
            return _exchanged(node, parts)
        dtype, count, shape = node.result.dtype, len(parts), parts[0].shape
        found = [own.assembled(node.result) for own in self._walks]
        is_whole = found[0].size == parts[0].size
        axis = None if is_whole else node.attrs.get("scattered", even_axis(shape, count))
        for chip, expected in enumerate(_exchanged(node, parts)):
            terms = [x if axis is None else np.split(x, count, axis)[chip] for x in parts]
            if axis is not None and expected.shape == shape:
                expected = np.split(expected, count, axis)[chip]
            found[chip] = found[chip].reshape(expected.shape)
            what = f"`{node.result.name}` ({node.op}) on chip {chip}"
            self.ops.result(what, node, terms, found[chip], dtype.round(expected), NONE_STORED)
            self.overflows.note(node, terms, found[chip])
        return found if found[0].shape == node.result.shape else [np.concatenate(found, axis)] * count
