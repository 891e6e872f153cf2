"""The verdict on a run: op by op, which finds the place of a fault, and end to end, against the model as written."""

from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import DType
from tilewright.check.imported import OWN_EVALUATOR, Imported
from tilewright.check.in_f32 import against_f32
from tilewright.check.measures import is_finite
from tilewright.check.op_by_op import MEANINGLESS, described
from tilewright.check.outputs import agreement
from tilewright.check.overflows import is_integer_division
from tilewright.check.walk import Walk
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.graph.reference import apply, evaluate_with_state
from tilewright.mid.ir.steps import Plan
from tilewright.ops.record import Family
from tilewright.runtime.profile.manifest import Check

LISTED = 10  # failures, and warnings
MISCUT = 1e-6  # relative
LARGE_ERROR = 0.02  # relative
Reader: TypeAlias = Callable[[], Mapping[str, Array]]


class Checker:
    """`state` is that which the run starts from.

    After `run`, `overflow` says where the plan or narrowing made a value that the model as written has not: an
    infinity, a NaN or a wrapped integer.
    """

    def __init__(self, plan: Plan, constants: Container[Value], bound: Bound, state: dict[str, Array]) -> None:
        self._plan, self._constants, self._graph = plan, constants, plan.graph
        self._data: Mapping[str, Array] = ChainMap(state, bound.values)  # type: ignore[arg-type]
        self._wide_data: Mapping[str, Array] = ChainMap(state, bound.in_f32)  # type: ignore[arg-type]
        self._given = {} if bound.given is None else bound.given
        self.overflow: str | None = None

    def run(self, simulation: Iterator[tuple[str, Array]], read_outputs: Reader, read_state: Reader) -> Check:
        original = self._graph.original
        walk = self._walk(simulation)
        made, kept, whole = walk.run(self._data)
        found = read_outputs()
        for name, array in found.items():
            walk.ops.exact(f"output {name}", array, made[name])
        for name, array in read_state().items():
            walk.ops.exact(f"state {name}", array, kept[name])
        overflows, imported, miscuts = walk.overflows, None, list(self._miscut())
        if original:
            may_trap = any(map(is_integer_division, overflows.nodes.values()))
            imported = Imported(self._graph, self._data, self._given, found, may_trap)
        expected = {name: imported.output(name, array) for name, array in found.items()} if imported else whole
        outputs = {name: agreement(array, expected[name]) for name, array in found.items()}
        errors = {name: figures.relative_error for name, figures in outputs.items()}

        unwritten = [
            name
            for name, node in overflows.nodes.items()
            if (
                imported.is_narrowed(node.result) or is_integer_division(node)
                if imported
                else name not in walk.whole_overflows.counts
            )
        ]
        left_range = [overflows.unwritten(name) for name in unwritten[:1]]
        strays, all_nan = self._non_finite(walk, found, expected)
        self.overflow = next(iter([*walk.ops.overflowed, *left_range, *strays]), None)
        # What follows from a failure would only hide it.
        failures = list(walk.ops.failures.values()) or miscuts or left_range or [*strays, *all_nan]
        if imported and not failures:
            failures = imported.faults
        lost, spoilt = list(walk.ops.lost.values()), [name for name in errors if errors[name] > MEANINGLESS]
        if lost and spoilt and not failures:
            failures, lost = [f"output {spoilt[0]} says nothing: {lost[0]}"], lost[1:]

        warnings = [*(overflows.described(name) for name in overflows.counts if name not in unwritten[:1]), *lost]
        if not failures:
            warnings[:0] = _drifts(found, expected, errors)
        if imported and imported.evaluator == OWN_EVALUATOR:
            warnings.insert(0, "no other evaluator can run this model, so its import is not checked")
        return Check(
            not failures,
            *walk.ops.worst,
            failures=tuple(failures[:LISTED]),
            outputs=outputs,
            overflows=dict(overflows.counts),
            warnings=tuple(warnings[:LISTED]),
            evaluator=imported.evaluator if imported else OWN_EVALUATOR,
            against_f32=against_f32(self._graph, self._wide_data, found, outputs),
        )

    def _walk(self, simulation: Iterator[tuple[str, Array]]) -> Walk:
        return Walk(self._plan, self._constants, simulation, whole=self._graph.original is None)

    def _miscut(self) -> Iterator[str]:
        if written := self._graph.written:
            by_blocks, whole = (evaluate_with_state(own, self._data, exactly) for own in (self._graph, written))
            yield from miscut(by_blocks, whole, "the blocks of a wide fusion")

    def _non_finite(
        self, walk: Walk, found: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> tuple[list[str], list[str]]:
        """The failures of outputs that are not finite where the model's are, and of those that are NaN as written."""
        strays, all_nan = [], []
        node = walk.overflows.first_non_finite
        origin = f"; the first value that is not finite is `{node.result.name}` ({node.op})" if node else ""
        for name, array in found.items():
            if is_finite(array) or array.shape != expected[name].shape:
                continue
            stray = np.asarray(~np.isfinite(array) & np.isfinite(expected[name]))
            if not (stray.any() or np.isnan(array).all()) or self._first_non_finite("input"):
                continue
            # Masks are params with infinities, so such a param excuses only a NaN that no op is to blame for.
            if stray.any():
                param = not origin and self._first_non_finite("param")
                cause = f"; `{param}` is not finite as the device holds it" if param else origin
                strays.append(f"output {name}: {described(stray, array, expected[name])}{cause}")
            elif origin or not self._first_non_finite("param"):
                all_nan.append(f"output {name} is all NaN, from finite inputs{origin}")
        return strays, all_nan

    def _first_non_finite(self, family: Family) -> str | None:
        names = (node.result.name for node in self._graph.declared(family))
        return next((name for name in names if not is_finite(self._data[name])), None)


def exactly(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
    return apply(node, operands, _unrounded)


def _unrounded(dtype: DType, values: Array) -> Array:
    if not dtype.is_float:
        return dtype.round(values)
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def miscut(in_pieces: Sequence[Mapping[str, Array]], whole: Sequence[Mapping[str, Array]], what: str) -> Iterator[str]:
    """Ops are judged as they run, piece by piece. With no rounding, the pieces must also give what the model does."""
    for kind, found, expected in zip(("output", "state"), in_pieces, whole, strict=True):
        for name in (name for name in found if agreement(found[name], expected[name]).relative_error > MISCUT):
            yield f"{kind} {name}: {what} do not add up to the model as written"


def _drifts(found: Mapping[str, Array], expected: Mapping[str, Array], errors: Mapping[str, float]) -> Iterator[str]:
    for name, array in found.items():
        if errors[name] >= 1 and (count := np.count_nonzero(np.isfinite(array) != np.isfinite(expected[name]))):
            yield f"output {name} and the model as written disagree on whether {count:,} elements are finite"
        elif array.dtype.kind == "f" and errors[name] > LARGE_ERROR:
            yield f"output {name} is {errors[name]:.0%} off the model as written, by rounding that builds up"
        elif array.dtype.kind != "f" and errors[name]:
            count = np.count_nonzero(array != expected[name])
            yield f"output {name} differs from the model as written in {count:,} of {array.size:,} places, by rounding"
