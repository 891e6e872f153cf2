"""An imported model as it was written, and whether the import kept its meaning."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32
from tilewright.check.measures import is_finite, norm
from tilewright.check.op_by_op import described
from tilewright.check.outputs import agreement
from tilewright.frontend.data.binding import bind
from tilewright.frontend.graph.ir import Graph, Node, Original, Value
from tilewright.frontend.graph.reference import apply, evaluate

OWN_EVALUATOR = "tilewright"
_ROUNDINGS = 16  # by how many roundings of each result two honest evaluators may differ
_LEAST_FAULT = 1e-4  # relative
_ABSOLUTE = 1e-6  # evaluators approximate functions such as the sigmoid to about this, however small the result


class Imported:
    def __init__(self, original: Original, data: Mapping[str, Array], given: Mapping[str, Any], may_trap: bool) -> None:
        """An integer division that `may_trap` would end the process in another evaluator."""
        self._original = original
        self._given = given
        self._inputs = {node.result.name: data[node.result.name] for node in original.graph.declared("input", "state")}
        self._dtypes = {value.name: value.dtype for node in original.graph.nodes for value in node.results}
        independent = None if may_trap else original.evaluate(self._inputs, given)
        self.evaluator, self._outputs = independent or (OWN_EVALUATOR, self._as_imported)

    def output(self, name: str, ours: Array) -> Array:
        """onnxruntime masks with the least f32 where the specification, and so `ours`, has minus infinity."""
        theirs = self._outputs[name]
        if theirs.dtype != np.float32 or theirs.shape != ours.shape or is_finite(ours):
            return theirs
        return np.where((theirs == -F32.largest) & (ours == -np.inf), ours, theirs)

    def is_narrowed(self, value: Value) -> bool:
        """Whether the model has more range for it than the device."""
        if value.dtype.is_float:
            return self._dtypes.get(value.name) != value.dtype
        return value.name not in self._original.int32

    def overflowed_params(self, graph: Graph, data: Mapping[str, Array]) -> Iterator[tuple[Node, int]]:
        """The model's own weights are narrowed only if they fit, but the user's may not."""
        for node in graph.declared("param"):
            name = node.result.name
            is_given = name in self._given or node.attrs["key"] in self._given
            if is_given and node.result.dtype.is_float and self.is_narrowed(node.result) and not is_finite(data[name]):
                yield node, int(np.count_nonzero(np.isinf(data[name]) & np.isfinite(self._data[name])))

    def faults(self, graph: Graph, errors: Mapping[str, float]) -> Iterator[str]:
        """`errors` are those of the device's outputs. Where they are small, the import needs no look of its own."""
        unit = max((node.result.dtype.format.unit for node in graph.nodes if node.result.dtype.is_float), default=0)
        for name, value in graph.outputs.items():
            if errors[name] > (max(_LEAST_FAULT, 4 * unit) if value.dtype.is_float else 0) and (
                fault := self._fault(name)
            ):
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
            # An evaluator may keep a narrow result wide for the next op.
            if is_inexact or (dtype.is_narrow and node.family == "elementwise"):
                first = shaken(first, max(noise, 2 * dtype.format.unit))
            return first, *rest

        with np.errstate(all="ignore"):
            return evaluate(self._original.graph, self._data, step)
