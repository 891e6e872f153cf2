"""Lowers MatMul, Gemm and Einsum to `matmul`."""

import math

from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.site import Lowering, NodeSite, unsupported


def product(emit: Emitter, a: Value, b: Value, is_last: bool = True) -> Value:
    left = emit.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
    right = emit.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    y = emit.product("matmul", left, right, is_last=is_last)
    *batch, rows, columns = y.shape
    return emit.reshape(y, batch + [rows] * (left is a) + [columns] * (right is b))


def _gemm(emit: Emitter, site: NodeSite) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        if not x.dtype.is_float and not factor.is_integer():
            raise unsupported("a fractional factor on integers")
        return x if factor == 1 else emit("mul", x, factor)

    def operand(x: Value, transposition: str) -> Value:
        axes = list(range(len(x.shape)))
        return emit.transpose(x, axes[:-2] + axes[-2:][::-1]) if site.attribute(transposition, 0) else x

    alpha, beta = site.attribute("alpha", 1.0), site.attribute("beta", 1.0) * site.has(2)
    y = scaled(product(emit, operand(site[0], "transA"), operand(site[1], "transB"), alpha == 1 and not beta), alpha)
    if beta:
        y = emit("add", y, scaled(emit.widened(site[2]), beta))
    return emit.cast(y, site[0].dtype)


class _Indexed:
    """An operand of Einsum, with a letter for each axis."""

    def __init__(self, emit: Emitter, value: Value, letters: str) -> None:
        self.emit, self.value, self.letters = emit, value, letters
        self.lengths = dict(zip(letters, value.shape, strict=True))

    def grouped(self, *groups: str) -> Value:
        """With one axis for each group of letters."""
        ordered = self.emit.transpose(self.value, [self.letters.index(letter) for letter in "".join(groups)])
        return self.emit.reshape(ordered, [math.prod(self.lengths[letter] for letter in group) for group in groups])

    def without_repeats(self) -> "_Indexed":
        letter = next((letter for letter in self.letters if self.letters.count(letter) > 1), None)
        if letter is None:
            return self
        pair = [self.letters.index(letter), self.letters.rindex(letter)]
        others, length = [axis for axis in range(len(self.letters)) if axis not in pair], self.lengths[letter]
        x = self.emit.transpose(self.value, others + pair)
        x = self.emit.reshape(x, (*x.shape[:-2], length * length))
        diagonal = self.emit.slice(x, {len(others): range(0, length * length, length + 1)})
        return _Indexed(self.emit, diagonal, "".join(self.letters[axis] for axis in others) + letter).without_repeats()

    def keeping(self, wanted: str) -> "_Indexed":
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in wanted]
        total = self.emit.reduce("sum", self.value, axes, keepdims=False)
        return _Indexed(self.emit, total, "".join(letter for letter in self.letters if letter in wanted))

    def stretched(self, other: "_Indexed") -> "_Indexed":
        shape = [other.lengths.get(letter, 1) if n == 1 else n for letter, n in self.lengths.items()]
        return _Indexed(self.emit, self.emit.broadcast(self.value, shape), self.letters)

    def times(self, other: "_Indexed", wanted: str) -> "_Indexed":
        a, b = self.keeping(wanted + other.letters), other.keeping(wanted + self.letters)
        a, b = a.stretched(b), b.stretched(a)
        batch = "".join(letter for letter in a.letters if letter in b.letters and letter in wanted)
        inner = "".join(letter for letter in a.letters if letter not in wanted)
        rows, columns = ("".join(letter for letter in x.letters if letter not in batch + inner) for x in (a, b))
        product = self.emit.value("matmul", a.grouped(batch, rows, inner), b.grouped(batch, inner, columns))
        letters, lengths = batch + rows + columns, a.lengths | b.lengths
        return _Indexed(self.emit, self.emit.reshape(product, [lengths[letter] for letter in letters]), letters)


def _einsum(emit: Emitter, site: NodeSite) -> Value:
    equation = site.attribute("equation").replace(" ", "")
    left, arrow, output = equation.partition("->")
    operands, hidden = [], ""
    for value, term in zip(site.operands(), left.split(","), strict=True):
        # The axes of an ellipsis get digits, counted from the last so that they broadcast.
        digits = "".join(map(str, range(len(value.shape) - len(term) + 3)))[::-1] if "..." in term else ""
        operands.append(_Indexed(emit, value, term.replace("...", digits)).without_repeats())
        hidden = max(hidden, digits, key=len)
    once = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = output.replace("...", hidden) if arrow else hidden + once
    if not set(output) <= set(left + hidden):
        raise Error(f"the output of `{equation}` has a letter that no operand has", help="mend the equation")
    letters = "".join(operand.letters for operand in operands)
    sums_first = any(letters.count(letter) == 1 and letter not in output for letter in letters)
    if len(operands) + sums_first > 2:
        operands = [_Indexed(emit, emit.widened(operand.value), operand.letters) for operand in operands]
    result = operands.pop(0)
    while operands:
        other = operands.pop(0)
        result = result.times(other, output + "".join(later.letters for later in operands))
    return emit.cast(result.keeping(output).grouped(*output), site[0].dtype)


PRODUCTS: dict[str, Lowering] = {
    "MatMul": lambda emit, site: product(emit, site[0], site[1]),
    "Gemm": _gemm,
    "Einsum": _einsum,
}
