"""Softmax and the norms on rows that are split over tiles.

Each tile measures its part of each row. Such moments form a monoid, so they can be joined in any number of stages.
They have the shape `[stage, stage, ..., rows..., words]`, and the part of the row that they measure runs along `axis`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import F32
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Moments
from tilewright.ops.rowwise.reductions import as_rows


class Statistic(NamedTuple):
    """Each function works along a last axis, of elements or of parts, and keeps that axis.

    The parts are priced by the sizes `R` and `W`, for rows and their length, and `P` for the moments that are joined.
    """

    words: int
    measure: Callable[[Array], Sequence[Array]]
    join: Callable[..., Sequence[Array]]
    apply: Callable[..., Array]
    measuring: Callable[[int, int], list[Part]]
    joining: Callable[[int, int], list[Part]]
    applying: Callable[[int, int, int], list[Part]]


def split_rows(name: str, statistic: Statistic) -> tuple[Moments, dict[str, Routine]]:
    def joined(moments: Array, rows: Sequence[int]) -> Sequence[Array]:
        parts = moments.reshape(len(moments), -1, *rows, statistic.words)
        return statistic.join(*np.ascontiguousarray(parts.transpose(-1, 0, *range(2, parts.ndim - 1), 1)))

    def measure(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        return Computed((np.concatenate(statistic.measure(as_rows(args[0], [stage["axis"]])), axis=-1),))

    def join(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        return Computed((np.concatenate(joined(args[0], args[0].shape[1 + stage["stages"] : -1]), axis=-1),))

    def apply(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        x, moments, *weights = args
        rows = as_rows(x, [stage["axis"]])
        result = statistic.apply(stage, rows, *joined(moments, rows.shape[1:-1]), *weights)
        return Computed((np.moveaxis(result, -1, stage["axis"] + 1),))

    def measuring(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
        width = args[0].shape[stage["axis"]]
        return [part._replace(makes=args[0]) for part in statistic.measuring(args[0].elements // width, width)]

    def joining(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
        return statistic.joining(result.elements // statistic.words, args[0].elements // result.elements)

    def applying(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
        rows = result.elements // (width := result.shape[stage["axis"]])
        return statistic.applying(rows, width, args[1].elements // statistic.words // rows)

    moments = Moments(statistic.words, *(f"{name}_{step}" for step in ("moments", "join", "apply")))
    routines = (Routine(measure, measuring), Routine(join, joining), Routine(apply, applying))
    return moments, dict(zip(moments[1:], routines, strict=True))


def _total(x: Array) -> Any:
    return x.sum(axis=-1, keepdims=True)


def _reducing(rows: int, width: int) -> Part:
    return Part(("reduce",), {"R": rows, "W": width}, rows * width)


def _by_row(op: str, rows: int, width: int) -> Part:
    return Part((op, "arithmetic"), {"R": rows, "W": width}, rows * width)


def _exponentials(rows: int, width: int) -> list[Part]:
    size = rows * width
    return [_by_row("sub", rows, width), Part(("exp", "transcendental"), {"R": 1, "W": size, "n": size}, size)]


def _of_moments(*parts: Part) -> list[Part]:
    return [part._replace(reads=F32, makes=Block(F32, (part.sizes["R"], part.sizes["W"]))) for part in parts]


def _largest_and_total(x: Array, weights: Array | float = 1) -> Sequence[Array]:
    """A part that is all masked weighs nothing."""
    top = x.max(axis=-1, keepdims=True)
    return top, _total(weights * np.exp(x - np.where(top == -np.inf, 0, top)))


def _softmax_measuring(rows: int, width: int) -> list[Part]:
    return [_reducing(rows, width), *_exponentials(rows, width), _reducing(rows, width)]


def _softmax_joining(rows: int, parts: int) -> list[Part]:
    return _of_moments(*_softmax_measuring(rows, parts), _by_row("mul", 1, rows * parts))


SOFTMAX = Statistic(
    2,
    _largest_and_total,
    _largest_and_total,
    lambda stage, x, top, total: np.exp(x - top) / total,
    _softmax_measuring,
    _softmax_joining,
    lambda rows, width, parts: [
        *_softmax_joining(rows, parts),
        *_exponentials(rows, width),
        _by_row("mul", rows, width),
    ],
)


def _central_moments(counts: Array, means: Array, rests: Array | float, squares: Array | float) -> Sequence[Array]:
    """A mean is kept with the `rest` that its rounding lost, which far from zero would pass for a deviation."""
    count = _total(counts)
    rough = np.clip(
        _total(means * (counts / count)), means.min(axis=-1, keepdims=True), means.max(axis=-1, keepdims=True)
    )
    apart = means - rough + rests
    rest = _total(apart * counts) / count
    return count, rough, rest, _total(squares + counts * np.square(apart - rest))


def _normalised(stage: Stage, x: Array, count: Array, mean: Array, rest: Array, squares: Array, *affine: Array) -> Any:
    scale, bias = affine
    return (x - mean - rest) * np.reciprocal(np.sqrt(squares / count + np.float32(stage["eps"]))) * scale + bias


LAYERNORM = Statistic(
    4,
    lambda x: _central_moments(np.ones_like(x), x, 0, 0),
    _central_moments,
    _normalised,
    lambda rows, width: [Part(("layernorm_moments", "reduce"), {"R": rows, "W": width}, 3 * rows * width, passes=3)],
    lambda rows, parts: _of_moments(*[_reducing(rows, parts)] * 3),
    lambda rows, width, parts: [
        Part(("layernorm_apply", "arithmetic"), {"R": rows, "W": width, "P": parts}, 4 * rows * width, passes=4)
    ],
)

RMSNORM = Statistic(
    2,
    lambda x: (_total(np.ones_like(x)), _total(np.square(x))),
    lambda counts, squares: (_total(counts), _total(squares)),
    lambda stage, x, count, squares, scale: (
        x * np.reciprocal(np.sqrt(squares / count + np.float32(stage["eps"]))) * scale
    ),
    lambda rows, width: [Part(("rmsnorm_moments", "reduce"), {"R": rows, "W": width}, 2 * rows * width, passes=2)],
    lambda rows, parts: _of_moments(_reducing(rows, parts)),
    lambda rows, width, parts: [
        Part(("rmsnorm_apply", "arithmetic"), {"R": rows, "W": width, "P": parts}, 2 * rows * width, passes=2)
    ],
)
