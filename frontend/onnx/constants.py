"""The tensors that no input reaches: fixed arrays, the weights that data may replace, and what follows from weights."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from tilewright.base.arrays import Array, Shape
from tilewright.frontend.onnx.element_types import is_float
from tilewright.frontend.onnx.folding import fold
from tilewright.frontend.onnx.modelfile import ModelFile

_UNFIT_FOR_A_KEY = re.compile(r'["\r\n]|\{\}')


class _Step(NamedTuple):
    place: int
    operands: tuple[str, ...]
    compute: Callable[[Mapping[str, Array]], dict[str, Array]]


def _called(
    name: str, function: Callable[..., Array], operands: Sequence[str], known: Mapping[str, Array]
) -> dict[str, Array]:
    return {name: function(*(known[operand] for operand in operands))}


class Constants:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.arrays: dict[str, Array] = {}  # the same in every run
        self.weights: dict[str, TensorProto] = {}
        self.built_in: dict[str, TensorProto] = {}  # the initializers whose values the graph itself depends on
        self.on_host: dict[str, Shape] = {}  # what follows from weights by an op that no machine runs
        self._deferred: dict[str, _Step] = {}
        self._computed: dict[str, Array] = {}

    def add_initializer(self, tensor: TensorProto, is_input: bool) -> None:
        is_weight = is_input or (is_float(tensor.data_type) and math.prod(tensor.dims) > 1)
        if is_weight and not _UNFIT_FOR_A_KEY.search(tensor.name):
            self.weights[tensor.name] = tensor
        else:
            self.built_in[tensor.name], self.arrays[tensor.name] = tensor, self.file.read(tensor)

    def defer(self, node: NodeProto, opset: int) -> None:
        """Notes a node that reads weights, to be folded only if its values are asked for."""
        step = _Step(len(self._deferred), tuple(node.input), partial(fold, node, opset, file=self.file))
        self._deferred |= dict.fromkeys(filter(None, node.output), step)

    def derive(self, name: str, shape: Shape, function: Callable[..., Array], operands: Sequence[str]) -> None:
        """Notes a weight that the model does not have, and that the host makes if its values are asked for."""
        self._deferred[name] = _Step(len(self._deferred), tuple(operands), partial(_called, name, function, operands))
        self.on_host[name] = shape

    def compute_on_host(self, node: NodeProto) -> None:
        self.on_host |= {name: self.array(name).shape for name in node.output if name}

    def _ancestors(self, name: str, known: Iterable[str] = ()) -> set[str]:
        found, pending, known = set[str](), [name], set(known)
        while pending:
            if (name := pending.pop()) not in found and name not in known:
                found.add(name)
                pending.extend(self._deferred[name].operands if name in self._deferred else ())
        return found

    def depends_on(self, name: str, others: Set[str]) -> bool:
        return not others.isdisjoint(self._ancestors(name))

    def weights_of(self, name: str) -> set[str]:
        return {ancestor for ancestor in self._ancestors(name) if ancestor in self.weights}

    def build_in(self, name: str) -> Array:
        """The tensor's values, for a use that other data could not change."""
        self.built_in |= {weight: self.weights[weight] for weight in self.weights_of(name)}
        return self.array(name)

    def array(self, name: str, replaced: Mapping[str, Array] | None = None) -> Array:
        if name in self.arrays:
            return self.arrays[name]
        known = dict(replaced) if replaced else self._computed
        missing = self._ancestors(name, known)
        known |= {n: self.file.read(self.weights[n]) for n in missing if n in self.weights}
        known |= {n: self.arrays[n] for n in missing if n in self.arrays}
        steps = {self._deferred[n].place: self._deferred[n] for n in missing if n in self._deferred}
        for place in sorted(steps):
            known |= steps[place].compute(known)
        return known[name]

    def copy(self, name: str) -> Array:
        return np.array(self.array(name))
