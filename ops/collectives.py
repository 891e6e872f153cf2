"""The ops by which chips that run one program exchange their values. No model spells them: the planner adds them.

Each has the attribute `chips`. Its reference takes the operand of every chip, and gives the result of every chip.
One that a product may hide also has `beside`, the rough cycles of that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import TensorType
from tilewright.ops.record import Op, Types, Use, any_format, floats
from tilewright.ops.rules import require, with_length
from tilewright.ops.tolerance import Specimen


def _rule(use: Use) -> Types:
    """The axis `scattered` is dealt out to the chips, and along the axis `gathered` their parts lie side by side."""
    (x,), chips = use.operands, use.attrs["chips"]
    shape = x.shape
    if (axis := use.attrs.get("scattered")) is not None:
        require(use, not shape[axis] % chips, f"a length that {chips} chips can share")
        shape = with_length(shape, axis, shape[axis] // chips)
    if (axis := use.attrs.get("gathered")) is not None:
        shape = with_length(shape, axis, shape[axis] * chips)
    return (TensorType(x.dtype, shape),)


def _total(parts: Sequence[Array]) -> Array:
    return np.asarray(np.sum(parts, axis=0, dtype=np.float64))


def _all_gather(parts: Sequence[Array], chips: int, gathered: int, **_: int) -> list[Array]:
    return [np.concatenate(parts, gathered)] * chips


def _reduce_scatter(parts: Sequence[Array], chips: int, scattered: int, **_: int) -> list[Array]:
    return np.split(_total(parts), chips, scattered)


def _all_reduce(parts: Sequence[Array], chips: int, **_: int) -> list[Array]:
    return [_total(parts)] * chips


def _all_to_all(parts: Sequence[Array], chips: int, scattered: int, gathered: int, **_: int) -> list[Array]:
    return [np.concatenate(own, gathered) for own in zip(*(np.split(x, chips, scattered) for x in parts), strict=True)]


def _own_part(parts: Sequence[Array], chips: int, scattered: int, **_: int) -> list[Array]:
    return [np.split(x, chips, scattered)[chip] for chip, x in enumerate(parts)]


def _pass_on(parts: Sequence[Array], chips: int, by: int, **_: int) -> list[Array]:
    return [parts[(chip - by) % chips] for chip in range(chips)]


def _tolerance(trial: Specimen) -> Array:
    """Its operands are the chips' terms. Each sum on the way is rounded."""
    return (len(trial.operands) - 1) * trial.dtype.format.unit * _total([np.abs(term) for term in trial.operands])


def _collective(name: str, reference: Callable[..., Any], adds: bool = False) -> Op:
    if adds:
        return Op(name, "collective", ("x",), floats, _rule, reference, traits=("sums",), tolerance=_tolerance)
    return Op(name, "collective", ("x",), any_format, _rule, reference)


OPS = (
    _collective("all_gather", _all_gather),
    _collective("reduce_scatter", _reduce_scatter, adds=True),
    _collective("all_reduce", _all_reduce, adds=True),
    _collective("all_to_all", _all_to_all),
    _collective("own_part", _own_part),
    Op("pass_on", "collective", ("x",), floats, _rule, _pass_on, traits=("lingers",)),
)
