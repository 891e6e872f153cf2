"""Recognises GeLU, SiLU and softmax where an exporter has spelled them out.

Each elementwise node is offered as it is made. A match gives one node that reads the pattern's input, and
the spelled-out nodes are dropped later unless something else reads them. Norms and attention, which may run either
way, are found in the graph instead.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter

Polynomial: TypeAlias = dict[tuple[int, int], float]  # coefficients, by the powers of two variables

_DEPTH = 5
_GELU: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_GELU_GATES: dict[str, tuple[str, Polynomial]] = {
    "erf": ("none", {(1, 0): math.sqrt(0.5)}),
    "tanh": ("tanh", {(1, 0): math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)}),
}


def recognise(emit: Emitter, root: Value) -> Value:
    if not root.dtype.is_float or emit.maker[root].op not in ("add", "mul", "div"):
        return root
    for pattern in (_gelu, _silu, _softmax):
        if (found := pattern(emit, root)) and found.type == root.type:
            return found
    return root


def _operands(emit: Emitter, value: Value, op: str) -> tuple[Value, ...]:
    return emit.maker[value].operands if emit.maker[value].op == op else ()


def _either_order(emit: Emitter, value: Value, op: str) -> list[tuple[Value, ...]]:
    operands = _operands(emit, value, op)
    return [operands, operands[::-1]] if operands else []


def _terms(emit: Emitter, value: Value, depth: int = _DEPTH) -> Iterator[Value]:
    yield value
    if depth and emit.maker[value].op in ("add", "mul", "div"):
        for operand in emit.maker[value].operands:
            yield from _terms(emit, operand, depth - 1)


def _polynomial(emit: Emitter, value: Value, x: Value, y: Value, depth: int = _DEPTH) -> Polynomial | None:
    if value in (x, y):
        return {(1, 0) if value is x else (0, 1): 1.0}
    if value in emit.numbers:
        return {(0, 0): emit.numbers[value]}
    node = emit.maker[value]
    if not depth or node.op not in ("add", "mul", "div"):
        return None
    a, b = (_polynomial(emit, operand, x, y, depth - 1) for operand in node.operands)
    if a is None or b is None:
        return None
    if node.op == "add":
        return {powers: a.get(powers, 0) + b.get(powers, 0) for powers in a.keys() | b.keys()}
    if node.op == "div":
        return {powers: c / b[0, 0] for powers, c in a.items()} if b.keys() == {(0, 0)} and b[0, 0] else None
    product: Polynomial = defaultdict(float)
    for (i, j), c in a.items():
        for (k, m), d in b.items():
            product[i + k, j + m] += c * d
    return product


def _gelu(emit: Emitter, root: Value) -> Value | None:
    """Exporters order the factors in many ways, so this compares polynomials and not trees."""
    tolerance = max(4 * root.dtype.format.unit, 2e-5)  # of constants, which are written rounded

    def equals(found: Polynomial | None, wanted: Polynomial) -> bool:
        if found is None or found.keys() != wanted.keys():
            return False
        return all(math.isclose(found[powers], c, rel_tol=tolerance) for powers, c in wanted.items())

    terms = dict.fromkeys(_terms(emit, root))
    for gate in (term for term in terms if emit.maker[term].op in _GELU_GATES):
        approximate, inner = _GELU_GATES[emit.maker[gate].op]
        for x in terms:
            argument = _polynomial(emit, emit.maker[gate].operands[0], x, gate)
            if equals(argument, inner) and equals(_polynomial(emit, root, x, gate), _GELU):
                return emit.value("gelu", x, approximate=approximate)
    return None


def _silu(emit: Emitter, root: Value) -> Value | None:
    for x, gate in _either_order(emit, root, "mul"):
        if _operands(emit, gate, "sigmoid") == (x,):
            return emit.value("silu", x)
    return None


def _reduced(emit: Emitter, value: Value, op: str) -> tuple[Value, int] | None:
    """What a reduction along one axis reads, and that axis, if the result keeps it."""
    node = emit.maker[(_operands(emit, value, "reshape") or (value,))[0]]
    if node.op != op or len(node.attrs["axes"]) != 1:
        return None
    (x,), (axis,) = node.operands, node.attrs["axes"]
    return (x, axis) if value.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]) else None


def _softmax(emit: Emitter, root: Value) -> Value | None:
    if not (quotient := _operands(emit, root, "div")) or not (total := _reduced(emit, quotient[1], "sum")):
        return None
    powers, axis = total
    if powers is not quotient[0] or not _operands(emit, powers, "exp"):
        return None
    (x,) = _operands(emit, powers, "exp")
    if (shifted := _operands(emit, x, "sub")) and _reduced(emit, shifted[1], "max") == (shifted[0], axis):
        x = shifted[0]
    return emit.value("softmax", x, axis=axis)
