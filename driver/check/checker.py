"""The check of a run, op by op.

The reference walks the graph beside the simulator. Each op is given the operands that the simulator had, so
errors do not pile up and the tolerances can be those of a single op. A move that loses data shows in the
next op, or in the outputs, which must equal what the kernels made.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.graph.reference import apply, evaluate
from tilewright.mid.plan.steps import Compute, Plan, each_step
from tilewright.ops.tolerance import Roundings, Trial
from tilewright.ops.views import rearranged
from tilewright.runtime.profile.manifest import Check

LISTED_FAILURES = 10


class Checker:
    def __init__(self, plan: Plan, simulation: Iterator[tuple[str, Array]]) -> None:
        self._plan = plan
        self._simulation = simulation
        calls = (step for step, _ in each_step(plan.steps) if isinstance(step, Compute))
        self._probes = {probe.value: probe for call in calls for probe in call.probes}
        self._early: dict[str, deque[Array]] = defaultdict(deque)
        self._worst = (0.0, "")
        self._failures: dict[str, str] = {}

    def run(self, data: Mapping[str, Array], read_outputs: Callable[[], Mapping[str, Array]]) -> Check:
        expected = evaluate(self._plan.graph, data, self._step)
        deque(self._simulation, maxlen=0)
        for name, array in read_outputs().items():
            self._compare(f"output {name}", array, expected[name], None)
        return Check(not self._failures, *self._worst, tuple(self._failures.values())[:LISTED_FAILURES])

    def _step(self, node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
        what, kind = f"`{node.result.name}` ({node.op})", node.result.dtype.kind
        if (residuals := node.record.residuals) and node.result in self._probes:
            factors, matrix = tuple(map(self._simulated, node.results)), operands[0].astype(np.float64)
            for part, found, expected, allowed in (
                residuals(node.attrs, matrix, factors) if np.isfinite(matrix).all() else ()
            ):
                self._compare(f"{what}, {part}", found, expected, allowed)
            return factors
        results = list(apply(node, operands))
        for position, value in enumerate(node.results):
            if probe := self._probes.get(value):
                simulated = self._simulated(value)
                with np.errstate(all="ignore"):
                    allowed = None if position else _tolerance(node, operands, results[0], probe.roundings)
                self._compare(f"`{value.name}` ({node.op})", simulated, results[position], allowed, kind)
                results[position] = simulated
        return tuple(results)

    def _simulated(self, value: Value) -> Array:
        while not self._early[value.name]:
            name, array = next(self._simulation)
            self._early[name].append(array)
        return rearranged(self._early[value.name].popleft(), self._probes[value].ops).reshape(value.shape)

    def _compare(self, what: str, found: Array, expected: Array, allowed: Array | None, kind: str = "") -> None:
        wrong = np.asarray((found != expected) & ((found == found) | (expected == expected)))
        if allowed is not None and wrong.any():
            # A result that rounds to infinity is only one step from the largest number.
            beyond = 65536.0 if kind == "f16" else 2.0**128
            a, b = (
                np.clip(np.asarray(array)[wrong].astype(np.float64), -beyond, beyond) for array in (found, expected)
            )
            with np.errstate(all="ignore"):
                room = np.minimum(np.broadcast_to(allowed, wrong.shape)[wrong], np.float64(beyond / 16))
                share = np.abs(a - b) / room
            # Once a sum has overflowed, the order of its terms decides between infinity and NaN.
            share[~(np.abs(a) < beyond) & ~(np.abs(b) < beyond) & (np.isnan(a) | np.isnan(b))] = 0
            wrong[wrong.copy()] = ~(share <= 1)
            self._worst = max(self._worst, (float(np.nan_to_num(share, nan=0).max()), what))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            self._failures.setdefault(
                what,
                f"{what}: {np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong; "
                f"at {list(at)} it is {found[at]:.7g}, and should be {expected[at]:.7g}",
            )


def _tolerance(node: Node, operands: Sequence[Array], expected: Array, roundings: Roundings) -> Array | None:
    """None where the result must be exact."""
    format, size, own = node.result.dtype.format, np.abs(expected), node.record.tolerance
    inner = own(Trial(operands, node.attrs, size, roundings)) if own and format.is_float else None
    floor = max(format.smallest, F32.format.smallest_normal)
    return None if inner is None else np.asarray(inner + 2 * format.unit * size + floor)
