"""i32 scalars as sums of multiples, which tells how long `x[i * B : (i + 1) * B]` is, and how it moves."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from tilewright.base.dtypes import I32, TensorType
from tilewright.frontend.graph.ir import Node, Value

INTEGER = TensorType(I32, ())
_MOST_TERMS = 16  # keeps the work for a node constant


class Linear(NamedTuple):
    """`constant`, plus each value times its factor. No factor is 0."""

    constant: int
    terms: frozenset[tuple[Value, int]] = frozenset()

    def plus(self, other: "Linear", times: int = 1) -> "Linear":
        factors = Counter(dict(self.terms))
        factors.update({value: factor * times for value, factor in other.terms})
        return Linear(self.constant + other.constant * times, frozenset(term for term in factors.items() if term[1]))


class LinearForms:
    """What is not linear in its operands is a term itself, and the same one wherever it is written again."""

    def __init__(self) -> None:
        self._forms: dict[Value, Linear] = {}
        self._first: dict[Hashable, Value] = {}

    def of(self, number: Value | int) -> Linear:
        if isinstance(number, int):
            return Linear(number)
        return self._forms[number] if number in self._forms else Linear(0, frozenset({(number, 1)}))

    def note(self, node: Node) -> None:
        if node.result.dtype != I32 or node.record.is_declared:
            return
        form = None if node.result.shape else self._combined(node)
        sizes = [form.constant, *(factor for _, factor in form.terms)] if form else []
        if form and len(form.terms) <= _MOST_TERMS and max(map(abs, sizes)) <= I32.largest:
            self._forms[node.result] = form
        else:
            recipe = node.op, repr(node.attrs), node.result.type, tuple(map(self.of, node.operands))
            self._forms[node.result] = self.of(self._first.setdefault(recipe, node.result))

    def _combined(self, node: Node) -> Linear | None:
        op, forms = node.record, list(map(self.of, node.operands))
        if "literal" in op.traits:
            return Linear(int(node.attrs["value"]))
        if op.signs:
            total = Linear(0)
            for form, sign in zip(forms, op.signs, strict=True):
                total = total.plus(form, sign)
            return total
        if "multiplies" in op.traits:
            factor, other = sorted(forms, key=lambda form: len(form.terms))
            return None if factor.terms else Linear(0).plus(other, factor.constant)
        return None
