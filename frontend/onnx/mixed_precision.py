"""Runs the f32 products of a graph on f16 operands, and leaves all else as wide as it was.

A narrow product still gives the f32 that it accumulates in; `attention`, which counts as a product here, gives f16.
No constant is rewritten: a product that reads one which f16 cannot hold stays wide.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F16, F32, DType, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.frontend.graph.naming import Names
from tilewright.frontend.graph.reference import evaluate

_FACTORS = 3  # q, k and v. A mask after them stays wide, since it may hide keys with a number that f16 lacks


def with_narrow_products(graph: Graph) -> Graph:
    return _Rewrite(graph, _Choice(graph)).graph()


def holds(dtype: DType, array: Array) -> bool:
    """Whether nothing overflows, and each row and column keeps the type's precision, relative to its largest entry."""
    sizes = np.squeeze(np.abs(array))
    if not np.isfinite(sizes.max(initial=0)):
        sizes = np.nan_to_num(sizes, posinf=0)
    if sizes.ndim > 1 and sizes.size:
        matrix = sizes.reshape(len(sizes), -1)
        peaks = np.concatenate([matrix.max(0), matrix.max(1)])
    else:
        peaks = np.array([sizes.max(initial=0)])
    return bool((peaks <= dtype.largest).all() and (peaks[peaks > 0] >= dtype.format.smallest_normal).all())


def _multiplies(node: Node) -> bool:
    return node.family in ("product", "attention") or "convolves" in node.record.traits


def _moved(node: Node) -> tuple[Value, ...]:
    """The f32 operands of a node that only rearranges or picks their elements."""
    only_moves = node.record.rearranges or node.family == "update" or "picks" in node.record.traits
    return tuple(value for value in node.operands if only_moves and value.dtype == F32)


class _Choice:
    """Which products take f16 operands, and which values are f16."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._maker = {value: node for node in graph.nodes for value in node.results}
        self._readers: dict[Value, list[Node]] = defaultdict(list)
        self._varying: set[Value] = set()
        self._params = LazyArrays({node.result.name: partial(self._param, node) for node in graph.declared("param")})
        for node in graph.nodes:
            if node.family in ("input", "state") or not self._varying.isdisjoint(node.operands):
                self._varying.update(node.results)
            for value in set(node.operands):
                self._readers[value].append(node)
        self.products = {node for node in graph.nodes if _multiplies(node) and self._can_narrow(node)}
        self._as_written = {*graph.outputs.values(), *(v for node in self.products for v in node.operands[_FACTORS:])}
        self._kept = {*self._as_written, *graph.state.values()}
        self.narrow = {node.result for node in self.products if node.family == "attention"}
        self._narrow_states()
        self._narrow_weights()
        self._narrow_early()
        self._widen_late()

    def _sources(self, values: Iterable[Value], through_look_ups: bool = True) -> list[Value]:
        """Where the values' elements were made, before they were moved."""
        seen, pending = set[Value](), list(values)
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                maker = self._maker[value]
                pending.extend(_moved(maker) if through_look_ups or maker.record.rearranges else ())
        return [value for value in seen if not _moved(self._maker[value])]

    def _can_narrow(self, product: Node) -> bool:
        fixed = [value for value in self._sources(product.operands[:_FACTORS]) if value not in self._varying]
        return product.operands[0].dtype == F32 and all(holds(F16, self._array(value)) for value in fixed)

    def _array(self, value: Value) -> Array:
        """Of a value that no input reaches."""
        if value.name in self._params:
            return self._params[value.name]
        return evaluate(replace(self._graph, outputs={"": value}), self._params)[""]

    def _param(self, node: Node) -> Array:
        return np.asarray(self._graph.data[node.attrs["key"]], node.result.dtype.real)

    def _narrow_states(self) -> None:
        """A cache that only narrow products read gives them the same operands if it is stored narrow."""
        for state, last in self._graph.state.items():
            copies, readers = {state}, set[Node]()
            pending = list(self._readers[state])
            while pending:
                readers.add(node := pending.pop())
                if _moved(node) and node.result not in copies:
                    copies.add(node.result)
                    pending += self._readers[node.result]
            others = [*self._as_written, *(v for own, v in self._graph.state.items() if own is not state)]
            is_only_multiplied = copies.isdisjoint(others) and all(_moved(n) or n in self.products for n in readers)
            if state.dtype == F32 and last in copies and is_only_multiplied:
                self.narrow |= copies

    def _narrow_weights(self) -> None:
        """Those that only narrow products read, apart from look-ups: a tied embedding is not worth storing twice."""
        others = [
            v for node in self._graph.nodes if node not in self.products and not _moved(node) for v in node.operands
        ]
        as_written = self._sources([*self._kept, *others], through_look_ups=False)
        multiplied = self._sources(value for node in self.products for value in node.operands)
        self.narrow |= {value for value in multiplied if self._maker[value].family == "param"} - set(as_written)

    def _narrow_early(self) -> None:
        """What is rearranged only for narrow products is narrowed first, unless that would round entries left out."""
        for_products = set(self.products)
        for node in reversed(self._graph.nodes):
            if _moved(node) and node.result not in self._kept and for_products.issuperset(self._readers[node.result]):
                taken = (sum(r.result.type.elements for r in self._readers[v] if _moved(r)) for v in _moved(node))
                if all(count >= value.type.elements for count, value in zip(taken, _moved(node), strict=True)):
                    for_products.add(node)
                    self.narrow.add(node.result)

    def _widen_late(self) -> None:
        for node in self._graph.nodes:
            if _moved(node) and self.narrow.issuperset(_moved(node)):
                self.narrow.add(node.result)

    @property
    def narrowed_params(self) -> list[Node]:
        """Those whose entries a narrow product reads."""
        sources = self._sources(value for node in self.products for value in node.operands[:_FACTORS])
        return [self._maker[value] for value in sources if self._maker[value].family == "param"]

    def output_dtype(self, value: Value) -> DType:
        """An output that is a product's result is narrow, as under autocast."""
        return F16 if all(self._maker[source] in self.products for source in self._sources([value])) else value.dtype


class _NarrowDefaults(LazyArrays):
    """A weight was narrowed because f16 holds it, so data may replace it only with another that f16 holds."""

    def __init__(self, defaults: Mapping[str, Array], params: Sequence[Node]) -> None:
        super().__init__({key: partial(defaults.__getitem__, key) for key in defaults})
        self._defaults = defaults
        self._keys = sorted({key for node in params for key in (node.attrs["key"], node.result.name)})

    def given(self, data: Mapping[str, Any]) -> Mapping[str, Array]:
        for key in filter(data.__contains__, self._keys):
            with suppress(ValueError, TypeError):  # binding says what is wrong with data that is no array
                if not holds(F16, np.asarray(data[key], np.float64)):
                    message = f"`{key}` in the data is too large or too small for f16, in which --float16 multiplies it"
                    raise Error(message, help="put it in the model, whose import then keeps that product in f32")
        return self._defaults.given(data) if isinstance(self._defaults, LazyArrays) else self


class _Rewrite:
    def __init__(self, graph: Graph, choice: _Choice) -> None:
        self._graph = graph
        self._choice = choice
        self._nodes: list[Node] = []
        self._made: dict[Value, Value] = {}
        self._casts: dict[Value, Value] = {}
        self._names = Names()
        for name in {*graph.dims, *graph.outputs, *(value.name for node in graph.nodes for value in node.results)}:
            self._names.reserve(name)

    def graph(self) -> Graph:
        for node in self._graph.nodes:
            self._copy(node)
        outputs = {name: self._as(self._choice.output_dtype(v), v) for name, v in self._graph.outputs.items()}
        state = {self._made[old]: self._as(self._made[old].dtype, last) for old, last in self._graph.state.items()}
        data = _NarrowDefaults(self._graph.data, self._choice.narrowed_params)
        return replace(self._graph, nodes=tuple(self._nodes), outputs=outputs, state=state, data=data)

    def _copy(self, node: Node) -> None:
        is_product, is_narrow = node in self._choice.products, node.result in self._choice.narrow
        narrowed = _FACTORS if is_product else len(node.operands) * is_narrow
        operands = [
            self._as(F16 if v.dtype == F32 and at < narrowed else v.dtype, v) for at, v in enumerate(node.operands)
        ]
        results = [Value(v.name, TensorType(F16, v.shape)) if is_narrow else v for v in node.results]
        self._made.update(zip(node.results, results, strict=True))
        attrs = {**node.attrs, "out": F32} if is_product and not is_narrow else node.attrs
        self._nodes.append(Node(node.op, tuple(operands), tuple(results), attrs))

    def _as(self, dtype: DType, value: Value) -> Value:
        made = self._made[value]
        if made.dtype == dtype:
            return made
        if value not in self._casts:
            self._casts[value] = Value(self._names.reserve(f"{value.name}.{dtype}"), TensorType(dtype, value.shape))
            self._nodes.append(Node("cast", (made,), (self._casts[value],), {"dtype": dtype}))
        return self._casts[value]
