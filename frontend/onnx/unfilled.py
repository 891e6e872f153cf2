"""Hides the slots of a window that no run has filled, so that it acts as the shorter cache that it stands for.

Such slots are followed through the graph, up to the ops that join them with others. A state counts the filled ones.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tilewright.base.dtypes import BOOL, I32, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.states import FILLED, KEEP_ITS_SHAPE, Window

_NEUTRAL = {"sum": 0, "max": -math.inf, "min": math.inf, "softmax": -math.inf}


class _Slots(NamedTuple):
    """The first `count` entries along `axis`, less those filled. Without an axis, they may be anywhere."""

    axis: int | None  # counted from the end
    count: int  # type: ignore[assignment]
    are_zero: bool


class Hiding:
    """`nodes` are the graph's, with what hides the slots. `counter` has the state that counts, if any is hidden."""

    def __init__(self, emit: Emitter, nodes: Sequence[Node], windows: Mapping[Value, Window]) -> None:
        self._emit = emit
        self._windows = list(windows.values())
        self._slots = {past: _Slots(w.axis - len(past.shape), w.slots, True) for past, w in windows.items()}
        self._placed: dict[Value, Node] = {}
        self.counter: dict[Value, Value] = {}
        for node in nodes:
            if not self._slots.keys().isdisjoint(node.operands):
                self._node, self._operands, emit.stem = node, list(node.operands), emit.stems[node.result]
                if slots := self._visit(node):
                    self._slots |= dict.fromkeys(node.results, slots)
                node = replace(node, operands=tuple(self._operands))
            self._place(node)
        for last in self.counter.values():
            self._place(emit.maker[last])
        self.nodes = list(dict.fromkeys(self._placed.values()))

    def _place(self, node: Node) -> None:
        for operand in node.operands:
            if operand not in self._placed:
                self._place(self._emit.maker[operand])
        if node.result not in self._placed:
            self._placed |= dict.fromkeys(node.results, node)

    def _visit(self, node: Node) -> _Slots | None:
        """Those of the node's result."""
        own = [self._slots.get(operand) for operand in node.operands]
        first = next(filter(None, own))
        match node.family:
            case "view":
                return self._viewed(node, first)
            case "concat":
                is_along = first.axis == node.attrs["axis"] - len(node.result.shape)
                return first._replace(axis=None) if is_along and any(own[1:]) else _merged(own, is_along or all(own))
            case "elementwise":
                return _merged(own, node.record.converts)
            case "product":
                return self._multiplied(*own)
            case "attention":
                return self._attended(own[0], _merged(own[1:], False))
            case "window" if "convolves" in node.record.traits:  # the zeros are the padding of a causal convolution
                return None
            case "rowwise" | "reduction" | "selection":
                return self._reduced(node, first)
        if "picks" in node.record.traits and not own[1] and first.axis not in (None, -len(node.operands[0].shape)):
            return first
        raise self._refusal()

    def _viewed(self, node: Node, slots: _Slots) -> _Slots | None:
        old, new, axis = node.operands[0].shape, node.result.shape, slots.axis
        if axis is None:
            return slots
        if node.op == "transpose":
            return slots._replace(axis=node.attrs["axes"].index(len(old) + axis) - len(old))
        if node.op == "reshape":
            size, after = old[axis], math.prod(old[axis:])
            alike = (at for at in range(-len(new), 0) if (new[at], math.prod(new[at:])) == (size, after))
            return slots._replace(axis=next(alike, None))
        if node.op == "slice":
            start, step = node.attrs["starts"][axis], node.attrs["steps"][axis]
            if min(start, start + (new[axis] - 1) * step) >= slots.count:
                return None
            if step == 1 and start + new[axis] >= slots.count:
                return slots._replace(count=slots.count - start)
            if start == 0:  # a cache that grows has its oldest entries there
                raise self._refusal()
            return slots._replace(axis=None)
        return slots if old[axis] == new[axis] else slots._replace(axis=None)

    def _multiplied(self, left: _Slots | None, right: _Slots | None) -> _Slots | None:
        if left and right and None in (left.axis, right.axis):
            raise self._refusal()
        sums_left, sums_right = left and left.axis == -1, right and right.axis == -2
        if left and right and sums_left and sums_right and not (left.are_zero or right.are_zero):
            self._operands[0] = self._hidden(self._operands[0], left, 0)
        # Against an operand of a fixed length, the model cannot grow its cache, and the zeros are its own padding.
        return _merged([None if sums_left else left, None if sums_right else right], False)

    def _attended(self, queries: _Slots | None, keys: _Slots | None) -> _Slots | None:
        if any(slots and slots.axis != -2 for slots in (queries, *map(self._slots.get, self._operands[1:3]))):
            raise self._refusal()
        if keys:
            keys, at, length = keys._replace(axis=-1), 3 + self._node.attrs["causal"], self._operands[1].shape[-2]
            masks = [self._hidden(mask, keys, -math.inf, length) for mask in self._operands[at:]]
            self._operands[at:] = masks or [self._is_filled(keys, length)]
        return _merged([queries], False)

    def _reduced(self, node: Node, slots: _Slots) -> _Slots | None:
        x, rank = node.operands[0], len(node.operands[0].shape)
        axes = [axis - rank for axis in node.attrs.get("axes", [node.attrs.get("axis", rank - 1)])]
        if slots.axis is not None and slots.axis not in axes:
            dropped = sum(axis > slots.axis for axis in axes) if len(node.result.shape) < rank else 0
            return _Slots(slots.axis + dropped, slots.count, False)
        if slots.axis is None or node.op not in _NEUTRAL or not (x.dtype.is_float or node.op == "sum"):
            raise self._refusal()
        if node.op == "softmax":
            self._operands[0] = self._scores(x, slots)
            return slots._replace(are_zero=True)
        if node.op != "sum" or not slots.are_zero:
            self._operands[0] = self._hidden(x, slots, _NEUTRAL[node.op])
        return None

    def _scores(self, x: Value, slots: _Slots) -> Value:
        """The slots join a mask that is added, if there is one, which is smaller, and leaves attention recognisable."""
        maker = self._placed[x]
        if maker.op == "add" and slots.axis:
            for scores, mask in (maker.operands, maker.operands[::-1]):
                if mask not in self._slots:
                    return self._emit("add", scores, self._hidden(mask, slots, -math.inf, x.shape[slots.axis]))
        return self._hidden(x, slots, -math.inf)

    def _hidden(self, x: Value, slots: _Slots, filler: float, length: int = 0) -> Value:
        assert slots.axis
        is_filled = self._is_filled(slots, length or x.shape[slots.axis])
        return self._emit("and", is_filled, x) if x.dtype == BOOL else self._emit("where", is_filled, x, filler)

    def _is_filled(self, slots: _Slots, length: int) -> Value:
        assert slots.axis
        emit, filled = self._emit, self._filled
        places = emit.reshape(emit.value("arange", n=length), (length, *[1] * (-slots.axis - 1)))
        return emit("ge", places, emit("sub", slots.count, filled))

    @cached_property
    def _filled(self) -> Value:
        emit, (growth, *others) = self._emit, {window.growth for window in self._windows}
        if others:
            raise Error(
                f"one state grows by {growth} entries in a run, and another by {others[0]}", help=KEEP_ITS_SHAPE
            )
        stem, emit.stem = emit.stem, FILLED
        filled = emit.value("state", stated=TensorType(I32, ()))
        emit.stem = f"{FILLED}.next"
        self.counter[filled] = emit("minimum", emit("add", filled, growth), max(w.slots for w in self._windows))
        emit.stem = stem
        return filled

    def _refusal(self) -> Error:
        reader = f"`{self._emit.stem}` ({self._node.op})"
        return Error(f"{reader} would read the slots of a state that no run has filled yet", help=KEEP_ITS_SHAPE)


def _merged(operands: Sequence[_Slots | None], keeps_zeros: bool) -> _Slots | None:
    if not (own := list(filter(None, operands))):
        return None
    axis = own[0].axis if all(slots.axis == own[0].axis for slots in own) else None
    return _Slots(axis, max(slots.count for slots in own), keeps_zeros and all(slots.are_zero for slots in own))
