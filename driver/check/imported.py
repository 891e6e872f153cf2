"""An imported model as it was written, and whether the import kept its meaning."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import le
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, last_entries
from tilewright.base.dtypes import F32
from tilewright.check.measures import is_finite, norm
from tilewright.check.op_by_op import described
from tilewright.check.outputs import agreement
from tilewright.frontend.data.binding import bind
from tilewright.frontend.graph.ir import Graph, Node, Opinion, Value
from tilewright.frontend.graph.reference import apply, evaluate

OWN_EVALUATOR = "tilewright"
_ROUNDINGS = 16  # by how many roundings of each result two honest evaluators may differ
_LEAST_FAULT = 1e-4  # relative
_ABSOLUTE = 1e-6  # evaluators approximate functions such as the sigmoid to about this, however small the result


class Imported:
    """Evaluators have faults too, so the outputs are held against the first that agrees, or else the first of all."""

    def __init__(
        self,
        graph: Graph,
        data: Mapping[str, Array],
        given: Mapping[str, Any],
        found: Mapping[str, Array],
        may_trap: bool,
    ) -> None:
        """`found` are the device's outputs. An integer division that `may_trap` would crash another evaluator."""
        assert graph.original
        self._graph, self._original, self._given = graph, graph.original, given
        declared = self._original.graph.declared("input", "state")
        self._inputs = {node.result.name: data[node.result.name] for node in declared}
        self._dtypes = {value.name: value.dtype for node in self._original.graph.nodes for value in node.results}
        first: tuple[Opinion, list[str]] | None = None
        for opinion in () if may_trap else self._original.opinions(self._inputs, given):
            self.evaluator, self._outputs, _ = opinion
            self.faults = list(self._faults(found))
            if not self.faults:
                return
            if opinion.can_refute and not first:
                first = opinion, self.faults
        (self.evaluator, self._outputs, _), self.faults = first or (Opinion(OWN_EVALUATOR, self._as_imported), [])

    def output(self, name: str, ours: Array) -> Array:
        theirs = self._outputs[name]
        is_shorter = theirs.ndim == ours.ndim and theirs.size < ours.size and all(map(le, theirs.shape, ours.shape))
        if self._graph.state and is_shorter:  # it has no entries for the unfilled slots of a window
            whole = np.array(ours, theirs.dtype)
            last_entries(whole, theirs.shape)[...] = theirs
            theirs = whole
        # onnxruntime masks with the least f32 where the specification, and so `ours`, has minus infinity.
        if theirs.dtype != np.float32 or theirs.shape != ours.shape or is_finite(ours):
            return theirs
        return np.where((theirs == -F32.largest) & (ours == -np.inf), ours, theirs)

    def is_narrowed(self, value: Value) -> bool:
        """Whether the model has more range for it than the device."""
        if value.dtype.is_float:
            return self._dtypes.get(value.name) != value.dtype
        return value.name not in self._original.int32

    def _faults(self, found: Mapping[str, Array]) -> Iterator[str]:
        """Where the device's outputs are near the evaluator's, the import needs no look of its own."""
        floats = (node.result.dtype for node in self._graph.nodes if node.result.dtype.is_float)
        allowed = max(_LEAST_FAULT, 4 * max((dtype.format.unit for dtype in floats), default=0))
        for name, value in self._graph.outputs.items():
            error = agreement(found[name], self.output(name, found[name])).relative_error
            if error > allowed * value.dtype.is_float and (fault := self._fault(name)):
                yield f"output {name} is not what {self.evaluator} makes of the model, even unsimulated: {fault}"

    def _fault(self, name: str) -> str | None:
        ours, theirs = np.asarray(self._as_imported[name]), self.output(name, self._as_imported[name])
        if ours.shape != theirs.shape:
            return f"its shape is {list(ours.shape)}, and should be {list(theirs.shape)}"
        error, is_float = agreement(ours, theirs).relative_error, ours.dtype.kind == "f"
        if error <= _LEAST_FAULT * is_float or error <= 2 * agreement(self._shaken[name], ours).relative_error:
            return None
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.abs(ours.astype(np.float64) - theirs), posinf=0)
        if is_float and norm(gaps) <= _ABSOLUTE * math.sqrt(gaps.size):
            return None
        return described(gaps > (gaps.max() / 16 if is_float else 0), ours, theirs)

    @cached_property
    def _data(self) -> Mapping[str, Array]:
        return ChainMap(self._inputs, bind(self._original.graph, self._given, seed=0).values)  # type: ignore[arg-type]

    @cached_property
    def _as_imported(self) -> dict[str, Array]:
        return evaluate(self._original.graph, self._data)

    @cached_property
    def _shaken(self) -> dict[str, Array]:
        """With noise wherever evaluators may round differently, which shows how much rounding can explain."""
        generator = np.random.default_rng(0)

        def shaken(array: Array, unit: float) -> Array:
            return np.asarray(array * (1 + unit * generator.standard_normal(array.shape, np.float32)))

        def step(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
            dtype, noise = node.result.dtype, _ROUNDINGS * F32.format.unit
            is_inexact = dtype.is_float and node.record.tolerance
            if is_inexact and node.family != "elementwise":  # a sum errs by a share of its terms, which may cancel
                operands = [
                    shaken(operands[0], noise) if node.operands[0].dtype.is_float else operands[0],
                    *operands[1:],
                ]
            first, *rest = apply(node, operands)
            # An evaluator may keep a narrow result wide for the next op. A rounding that only we make excuses nothing.
            if dtype.is_narrow and node.result.name in self._original.rounded:
                if is_inexact or node.family == "elementwise":
                    first = shaken(first, 2 * dtype.format.unit)
            elif is_inexact:
                first = shaken(first, noise)
            return first, *rest

        with np.errstate(all="ignore"):
            return evaluate(self._original.graph, self._data, step)
