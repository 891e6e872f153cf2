"""Makes graph nodes for the importer. Equal nodes are made once, and those that change nothing not at all."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import BOOL, F32, I32, DType, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.graph.limits import MAX_NODES
from tilewright.frontend.onnx.element_types import code_of, dtype_of
from tilewright.ops.catalogue import OPS, result_types

Operand: TypeAlias = Value | bool | int | float

MAX_FOLDED_ELEMENTS = 2**27


def check_size(elements: float) -> None:
    if elements > MAX_FOLDED_ELEMENTS:
        message = f"it makes a constant of {int(elements):,} elements, over the limit of {MAX_FOLDED_ELEMENTS:,}"
        raise Error(message, help="use smaller dims")


def check_fits(array: Array, dtype: DType) -> Array:
    if dtype == I32 and (wrong := array[(array < -(2**31)) | (array >= 2**31)]).size:
        help = "the machines have no 64-bit integers; keep such values to shapes and bounds"
        raise Error(f"the constant {int(wrong[0])} does not fit i32", help=help)
    return array


def needed(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if node.family in ("input", "state") or not live.isdisjoint(node.results):
            live.update(node.operands)
            kept.append(node)
    return kept[::-1]


class Emitter:
    def __init__(self, recognise: Callable[["Emitter", Value], Value] = lambda _, value: value) -> None:
        """`recognise` may put a simpler value in place of each elementwise one."""
        self.stem = ""  # what the nodes being made are named after
        self.nodes: list[Node] = []
        self.maker: dict[Value, Node] = {}
        self.stems: dict[Value, str] = {}
        self.numbers: dict[Value, float] = {}  # constants that hold one number throughout, before any rounding
        self.folded: dict[Value, Array] = {}  # params that the importer computed
        self.uncleared: dict[Value, Value] = {}  # by a cache with zeros in its unused slots, the same without those
        self._recognise = recognise
        self._made: dict[Hashable, Node] = {}

    def node(self, op: str, *operands: Value, stated: TensorType | None = None, **attrs: Any) -> Node:
        identity = (op, operands, stated, repr(attrs))
        if identity not in self._made or OPS[op].is_declared:
            if len(self.nodes) >= MAX_NODES:
                raise Error(f"the model expands to more than {MAX_NODES:,} nodes", help="import a part of it")
            types = result_types(op, tuple(operand.type for operand in operands), attrs, stated)
            node = self._made[identity] = Node(op, operands, tuple(Value("", type) for type in types), attrs)
            self.nodes.append(node)
            self.maker |= dict.fromkeys(node.results, node)
            self.stems |= dict.fromkeys(node.results, self.stem)
        return self._made[identity]

    def value(self, op: str, *operands: Value, **attrs: Any) -> Value:
        return self.node(op, *operands, **attrs).result

    def full(self, number: float, dtype: DType, shape: Sequence[int] = ()) -> Value:
        identity = (repr(float(number)), dtype)
        if identity not in self._made:
            rounded = np.asarray(dtype.round(check_fits(np.asarray(number, np.float64), dtype)))
            node = Node("constant", (), (Value("", TensorType(dtype, ())),), {"value": rounded})
            self._made[identity] = self.maker[node.result] = node
            self.nodes.append(node)
            self.stems[node.result], self.numbers[node.result] = f"{dtype}({rounded.item():g})", float(number)
        return self.broadcast(self._made[identity].result, shape)

    def array(self, array: Array) -> Value:
        """A constant: a number where it holds only one, and otherwise a param."""
        dtype = dtype_of(code_of(array))
        if not array.size:
            return self.full(0, dtype, array.shape)
        core = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)] if array.ndim else array
        fitted = check_fits(core, dtype)
        if core.tobytes() == core.flat[0].tobytes() * core.size:
            return self.full(core.flat[0].item(), dtype, array.shape)
        identity = (core.shape, core.dtype, core.tobytes())
        if identity not in self._made:
            self._made[identity] = self.node("param", stated=TensorType(dtype, core.shape))
            self.folded[self._made[identity].result] = fitted
            self.stems[self._made[identity].result] = f"{self.stem}.table"
        return self.broadcast(self._made[identity].result, array.shape)

    def __call__(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        """An elementwise op. A number takes the type of the last tensor."""
        dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Value))
        values = [operand if isinstance(operand, Value) else self.full(operand, dtype) for operand in operands]
        shape = result_types(op, tuple(value.type for value in values), attrs, None)[0].shape
        narrow = [self.maker[v].operands[0] if self.maker[v].op == "broadcast" else v for v in values]
        return self.broadcast(self._recognise(self, self.value(op, *narrow, **attrs)), shape)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self("ne", x, 0) if dtype == BOOL else self("cast", x, dtype=dtype)

    def widened(self, x: Value) -> Value:
        """An ONNX op rounds once, so where it takes several of ours, what passes between them is f32."""
        return self.cast(x, F32) if x.dtype.is_narrow else x

    def product(self, op: str, *operands: Value, is_last: bool, **attrs: Any) -> Value:
        """A `matmul` or a `conv`, which gives its f32 sums unless it `is_last` of its ONNX op."""
        wide = {"out": F32} if operands[0].dtype.is_narrow and not is_last else {}
        return self.value(op, *operands, **attrs, **wide)

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        result = self.value("broadcast", x, shape=tuple(map(int, shape)))
        if x in self.numbers:
            self.numbers[result] = self.numbers[x]
        return result

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if self.maker[x].op == "reshape":
            x = self.maker[x].operands[0]
        return x if x.shape == tuple(shape) else self.value("reshape", x, shape=tuple(map(int, shape)))

    def flatten(self, x: Value, axis: int) -> Value:
        return self.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return x if list(axes) == list(range(len(x.shape))) else self.value("transpose", x, axes=tuple(axes))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.shape[axis]] or parts[:1]
        return parts[0] if len(parts) == 1 else self.value("concat", *parts, axis=axis)

    def slice(self, x: Value, picks: dict[int, range]) -> Value:
        ranges = [picks.get(axis, range(length)) for axis, length in enumerate(x.shape)]
        if ranges == list(map(range, x.shape)):
            return x
        starts = tuple(positions.start if positions else 0 for positions in ranges)
        steps = tuple(positions.step if len(positions) > 1 else 1 for positions in ranges)
        return self.value("slice", x, stated=TensorType(x.dtype, tuple(map(len, ranges))), starts=starts, steps=steps)

    def reduce(self, op: str, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.value(op, x, axes=tuple(sorted(axes)), keepdims=keepdims) if axes else x
