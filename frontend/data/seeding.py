"""Random values for inputs and params, at a scale that keeps activations near 1."""

import hashlib
import math

import numpy as np

from tilewright.base.arrays import Array
from tilewright.frontend.graph.ir import Graph, Value, walk

_VECTOR_DEVIATION = 0.5
_LARGEST_INTEGER = 8


def deviations(graph: Graph) -> dict[Value, float]:
    """The standard deviation for each input and param."""
    params = [node.result for node in graph.declared("param")]
    origin = {param: param for param in params}
    inner_lengths: dict[Value, int] = {}
    stacked = set()
    for node in walk(graph.nodes):
        read = [origin[operand] for operand in node.operands if operand in origin]
        if node.family == "product":
            for param in read:
                inner_lengths.setdefault(param, node.operands[0].shape[-1])
        elif "convolves" in node.record.traits and node.operands[1] in origin:
            inner_lengths.setdefault(origin[node.operands[1]], math.prod(node.operands[1].shape[1:]))
        elif read and (node.record.converts or node.record.rearranges):
            origin[node.result] = read[0]
            if node.family == "index":
                stacked.add(read[0])
    result = {node.result: 1.0 for node in graph.declared("input")}
    for param in params:
        # A stack of biases is scaled as biases are, so that the check notices a dropped one.
        rank = len(param.shape) - (param in stacked and param not in inner_lengths)
        length = inner_lengths.get(param, param.shape[-1]) if rank >= 2 else None
        result[param] = _VECTOR_DEVIATION if length is None else 1 / math.sqrt(max(length, 1))
    return result


def generator_for(value: Value, seed: int) -> np.random.Generator:
    """It depends on the seed and the name, and not on the other declarations."""
    digest = hashlib.sha256(f"{seed}:{value.name}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def seeded(value: Value, deviation: float, seed: int) -> Array:
    """Floats are not yet rounded to their type."""
    generator = generator_for(value, seed)
    if not value.dtype.format.is_number:
        return generator.integers(0, 2, value.shape, np.bool_)
    if value.dtype.format.is_integer:
        return generator.integers(-_LARGEST_INTEGER, _LARGEST_INTEGER + 1, value.shape, value.dtype.real)
    if value.dtype.format.scaled:  # stay where the type neither clips nor rounds everything to zero
        unit = 2.0**value.dtype.scale
        deviation = min(max(deviation, unit / 64), value.dtype.largest / 6)
    values = generator.standard_normal(value.shape, np.float32)
    values *= np.float32(deviation)
    return values
