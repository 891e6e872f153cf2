"""What depends on parameters alone is computed by the host, when the parameters are loaded."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from tilewright.base.arrays import Array
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.reference import apply
from tilewright.frontend.graph.structure import validate
from tilewright.low.program import Passes
from tilewright.mid.emit.converted import Converted
from tilewright.mid.sites.facts import Facts


class Folder:
    """Of one constant, so that its parameters are in memory only while it is loaded. `data` may be unrounded."""

    def __init__(self, facts: Facts, data: Mapping[str, Array]) -> None:
        self._facts = facts
        self._data = data
        self.clipped: Counter[str] = Counter()

    def slices(self, value: Value) -> Iterator[tuple[Passes, Array]]:
        """The value in each pass of the loops that it depends on. The last rounding is left to the store into SRAM."""
        if isinstance(value, Converted):
            yield {}, value.convert(self.operands(value))
            return
        facts = self._facts
        indices, node = facts.constants[value], facts.maker.get(value)
        is_plain = not value.dtype.format.block  # whose rounding depends on the order of the elements
        source = node.operands[0] if node and node.record.converts and value.type.elements and is_plain else value
        known: dict[Value, Array] = {}
        rounds = not (is_plain and self._only_rearranges(value))
        for numbers in itertools.product(*(range(facts.passes[index]) for index in indices)):
            known = {v: array for v, array in known.items() if not facts.constants[v]}
            known |= {index: np.asarray(number, np.int32) for index, number in zip(indices, numbers, strict=True)}
            array = self._compute(source, known, rounds)
            if source is not value:
                self.clipped[value.name] += value.dtype.clipped(array)
            yield {index.name: number for index, number in zip(indices, numbers, strict=True)}, array

    def operands(self, value: Converted) -> list[Array]:
        known: dict[Value, Array] = {}
        arrays = [self._compute(operand, known, rounds=True) for operand in value.node.operands[: value.operands]]
        validate(value.node, [*arrays, *[None] * len(value.node.operands)])
        return arrays

    def _only_rearranges(self, value: Value) -> bool:
        node = self._facts.maker.get(value)
        while node and node.family in ("view", "index"):
            node = self._facts.maker.get(node.operands[0])
        return node is not None and node.family == "param"

    def _compute(self, wanted: Value, known: dict[Value, Array], rounds: bool) -> Array:
        pending = [wanted]
        while pending:
            value = pending.pop()
            if value in known:
                continue
            if not value.type.elements:
                known[value] = np.empty(value.shape, value.dtype.real)
            elif (node := self._facts.maker[value]).family == "param":
                known[value] = value.dtype.round(self._data[value.name]) if rounds else self._data[value.name]
            elif missing := [operand for operand in node.operands if operand not in known]:
                pending += [value, *missing]
            else:
                operands = [known[operand] for operand in node.operands]
                known.update(zip(node.results, apply(node, operands), strict=True))
                if node.record.converts:
                    self.clipped[value.name] += value.dtype.clipped(operands[0])
        return known[wanted]
