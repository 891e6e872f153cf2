"""Ops on whole rows. A row runs along `axis`, which a tile is told in its own axes, or else along the last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexMap, reshaped
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, Types, Use, floats
from tilewright.ops.rowwise.moments import LAYERNORM, RMSNORM, SOFTMAX, Statistic, split_rows
from tilewright.ops.rowwise.reductions import as_rows, mean
from tilewright.ops.rules import broadcast_shapes, common_dtype, length_of, require, wide
from tilewright.ops.tolerance import UNIT, Specimen, adding, adding_in_pairs
from tilewright.ops.views import with_rank

_FAR = 8  # standard deviations


def along_rows(use: Use) -> IndexMap:
    """Operands after the first have an entry for each place in a row."""
    shape = use.result.shape
    axes, row = tuple(range(len(shape))), use.attrs.get("axis", len(shape) - 1)
    reads = (reshaped(0, shape, *axes), *(reshaped(position, shape, row) for position in range(1, len(use.operands))))
    return IndexMap(shape, reads, axes, whole=(row,))


def same_as_operand(use: Use) -> Types:
    length_of(use, use.attrs["axis"])
    return use.operands


def _softmax(x: Array, axis: int) -> Any:
    powers = np.exp(wide(x) - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _tile_softmax(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    rows = as_rows(args[0], [stage["axis"]])
    weights = np.exp(rows - rows.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return Computed((np.moveaxis(weights, -1, stage["axis"] + 1),))


def _softmax_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    width = result.shape[stage["axis"]]
    sizes = {"R": result.elements // width, "W": width}
    return [Part(("softmax",), sizes, 4 * result.elements), Part(("mul", "arithmetic"), sizes, result.elements)]


def _softmax_tolerance(trial: Specimen) -> Array:
    # Subtracting the largest rounds an exponent, which may be as low as -104 before the result is zero.
    return np.asarray((adding(trial.operands[0].shape[trial.attrs["axis"]]) + 128 * UNIT) * trial.size)


def _layernorm_rule(use: Use) -> Types:
    x, scale, bias = use.operands
    if not x.shape or not scale.shape == bias.shape == x.shape[-1:]:
        help = "scale and bias must have one axis, as long as the last axis of x"
        raise Error(f"`layernorm` of {x} cannot use the scale {scale} and the bias {bias}", help=help)
    return (TensorType(common_dtype(use, use.operands), x.shape),)


def _layernorm(x: Array, scale: Array, bias: Array, eps: float) -> Any:
    centred = x - mean(x, (-1,), keepdims=True)
    return centred / np.sqrt(mean(centred * centred, (-1,), keepdims=True) + eps) * scale + bias


def _centred(rows: Array) -> tuple[Array, Array, Array]:
    """The means, the deviations from them, and the variances."""
    means = rows.mean(axis=-1, keepdims=True)
    centred = rows - means
    return means, centred, np.square(centred).mean(axis=-1, keepdims=True)


def _tile_layernorm(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    rows, scale, bias = np.ascontiguousarray(args[0]), args[1], args[2]
    means, centred, variance = _centred(rows)
    # Far from zero, the mean's own rounding would pass for a deviation. Such a row is first moved to zero.
    far = ((np.abs(means) > _FAR * np.sqrt(variance)) | np.isinf(variance))[..., 0]
    if far.any():
        moved = rows[far]
        moved -= np.clip(means[far], moved.min(axis=-1, keepdims=True), moved.max(axis=-1, keepdims=True))
        _, centred[far], variance[far] = _centred(moved)
    return Computed((centred * np.reciprocal(np.sqrt(variance + np.float32(stage["eps"]))) * scale + bias,))


def _layernorm_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    return [Part(("layernorm",), {}, 7 * result.elements)]


def _layernorm_tolerance(trial: Specimen) -> Array:
    x, scale, bias = trial.operands
    variance = x.var(-1, np.float64, keepdims=True)
    of_mean = (2 + _FAR) * np.sqrt(variance / (variance + trial.attrs["eps"])).astype(np.float32)
    return np.asarray(adding_in_pairs(x.shape[-1]) * (trial.size + np.abs(bias) + of_mean * np.abs(scale)))


def _rmsnorm_rule(use: Use) -> Types:
    x, scale = use.operands
    if not x.shape or scale.shape != x.shape[-1:]:
        raise Error(f"`rmsnorm` of {x} cannot use the scale {scale}", help="it must be as long as the last axis of x")
    return (TensorType(common_dtype(use, use.operands), x.shape),)


def _rmsnorm(x: Array, scale: Array, eps: float) -> Any:
    return x / np.sqrt(mean(np.square(wide(x)), (-1,), keepdims=True) + eps) * scale


def _tile_rmsnorm(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    rows = np.ascontiguousarray(args[0])
    squares = np.square(rows).mean(axis=-1, keepdims=True)
    return Computed((rows * np.reciprocal(np.sqrt(squares + np.float32(stage["eps"]))) * args[1],))


def _rmsnorm_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    return [Part(("rmsnorm", "layernorm"), {}, 4 * result.elements)]


def _rotary_rule(use: Use) -> Types:
    x, *tables = use.operands
    fits = (
        all(each.shape[-1:] == x.shape[-1:] for each in tables)
        and broadcast_shapes(use, [each.shape for each in use.operands]) == x.shape
    )
    require(
        use,
        fits and bool(x.shape) and not x.shape[-1] % 2,
        "x with rows of an even length, and tables of such rows that broadcast to it",
    )
    return (TensorType(common_dtype(use, use.operands), x.shape),)


def _rotary_map(use: Use) -> IndexMap:
    shape = use.result.shape
    padded = (with_rank(each.shape, len(shape)).shape for each in use.operands)
    reads = (
        reshaped(at, shape, *(axis if n == shape[axis] else None for axis, n in enumerate(own)))
        for at, own in enumerate(padded)
    )
    return IndexMap(shape, tuple(reads), tuple(range(len(shape))), whole=(len(shape) - 1,))


def _rotary(x: Array, cosines: Array, sines: Array) -> Any:
    first, second = np.split(wide(x), 2, axis=-1)
    return wide(x) * cosines + np.concatenate([-second, first], axis=-1) * sines


def _tile_rotary(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    (x, cosines, sines), half = args, args[0].shape[-1] // 2
    result, turned = x * cosines, np.roll(x, half, axis=-1) * sines
    result[..., :half] -= turned[..., :half]
    result[..., half:] += turned[..., half:]
    return Computed((result,))


def _rotary_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    return [Part(("rotary", "arithmetic"), {}, 3 * result.elements, passes=4)]


def _rotary_tolerance(trial: Specimen) -> Array:
    x, cosines, sines = map(np.abs, trial.operands)
    return np.asarray(4 * UNIT * (x * cosines + np.roll(x, x.shape[-1] // 2, axis=-1) * sines))


def _on_rows(
    name: str, operands: tuple[str, ...], routine: Routine, statistic: Statistic, *meaning: Any, **rest: Any
) -> Op:
    moments, routines = split_rows(name, statistic)
    rest |= {"index_map": along_rows, "routines": {name: routine, **routines}, "moments": moments}
    return Op(name, "rowwise", operands, floats, *meaning, **rest)


_EPS = Parameter("eps", "amount", 1e-5)
OPS = (
    _on_rows(
        "softmax",
        ("x",),
        Routine(_tile_softmax, _softmax_parts),
        SOFTMAX,
        same_as_operand,
        _softmax,
        parameters=(Parameter("axis", "axis", -1),),
        tolerance=_softmax_tolerance,
    ),
    _on_rows(
        "layernorm",
        ("x", "scale", "bias"),
        Routine(_tile_layernorm, _layernorm_parts),
        LAYERNORM,
        _layernorm_rule,
        _layernorm,
        parameters=(_EPS,),
        tolerance=_layernorm_tolerance,
    ),
    _on_rows(
        "rmsnorm",
        ("x", "scale"),
        Routine(_tile_rmsnorm, _rmsnorm_parts),
        RMSNORM,
        _rmsnorm_rule,
        _rmsnorm,
        parameters=(_EPS,),
        tolerance=lambda trial: adding_in_pairs(trial.operands[0].shape[-1]) * trial.size,
    ),
    Op(
        "rotary",
        "rowwise",
        ("x", "cos", "sin"),
        floats,
        _rotary_rule,
        _rotary,
        index_map=_rotary_map,
        routines={"rotary": Routine(_tile_rotary, _rotary_parts)},
        tolerance=_rotary_tolerance,
    ),
)
