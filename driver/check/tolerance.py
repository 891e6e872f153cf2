"""How far one op's result may lie from the reference's on the same operands. docs/accuracy.md has the reasons."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.graph.reference import apply
from tilewright.frontend.graph.structure import index_operands

UNIT = {"f32": 2.0**-24, "f16": 2.0**-11}  # half the gap from 1 to the next number
SMALLEST = {"f32": 2.0**-126, "f16": 2.0**-24}

_SPARSE_SUMS = ("scatter", "reduce_by_key", "segment_sum", "csr_matvec", "combine")
_TRANSCENDENTAL = ("gelu", "silu", "sigmoid", "tanh", "erf", "exp", "log", "sqrt", "rsqrt")


def tolerance(node: Node, operands: Sequence[Array], expected: Array, roundings: int) -> Array | None:
    """None where the result must be exact. `roundings` counts the times that partial sums were stored."""
    kind, x = node.result.dtype.kind, operands[0]
    if kind not in UNIT:
        return None
    size = np.abs(expected)
    if node.op in _TRANSCENDENTAL:
        inner = 16 * UNIT["f32"] * (size + np.abs(x) * (node.op in ("gelu", "silu")))
    elif node.op == "matmul":
        depth = x.shape[-1]
        terms = np.abs(x) @ np.abs(operands[1])
        inner = (roundings * UNIT[kind] + _adding(depth)) * terms + min(roundings, 1) * depth * SMALLEST[kind]
    elif node.op in ("sum", "mean"):
        count = x.size // max(size.size, 1)
        terms = np.abs(x).sum(node.attrs["axes"], np.float64).reshape(size.shape) / (count if node.op == "mean" else 1)
        inner = (roundings * UNIT["f32"] + _adding(count)) * terms
    elif node.op in _SPARSE_SUMS and node.attrs.get("reduce", "add") == "add":
        indices = index_operands(node)
        sizes = [array if at in indices else np.abs(array) for at, array in enumerate(operands)]
        ones = [array if at in indices else np.ones_like(array) for at, array in enumerate(operands)]
        wide = replace(node, results=(Value("", replace(node.result.type, dtype=F32)),))
        (terms,), (counts,) = apply(wide, sizes), apply(wide, ones)
        inner = (roundings + 8 + 8 * np.sqrt(counts) + counts / 16) * UNIT["f32"] * terms
    elif node.op == "softmax":
        # Subtracting the largest rounds an exponent, which may be as low as -104 before the result is zero.
        inner = (_adding(x.shape[node.attrs["axis"]]) + 128 * UNIT["f32"]) * size
    elif node.op == "layernorm":
        stretch = np.abs(x).max(-1, keepdims=True) / np.sqrt(x.var(-1, np.float64, keepdims=True) + node.attrs["eps"])
        inner = _adding(x.shape[-1]) * (1 + stretch) * (size + np.abs(operands[1]) + np.abs(operands[2]))
    elif node.op == "sqdist":
        lengths = np.add.outer(*(np.linalg.norm(rows, axis=-1) for rows in operands[1::-1]))
        inner = _adding(x.shape[-1]) * (np.square(lengths) if node.attrs["expand"] else size)
    else:
        return None
    return np.asarray(inner + 2 * UNIT[kind] * size + SMALLEST[kind])


def _adding(terms: int) -> float:
    """The error of a sum in f32, in whatever order, as a share of the sum of the terms' sizes."""
    return 8 * (1 + math.sqrt(terms)) * UNIT["f32"]
