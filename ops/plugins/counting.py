"""The work of a NumPy function, as passes of the kernels that every machine has a law for."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array

_ARITHMETIC, _TRANSCENDENTAL = ("arithmetic",), ("transcendental",)
_SIMPLE = (
    "add subtract multiply square negative positive absolute fabs sign signbit copysign conjugate clip maximum minimum "
    "fmax fmin floor ceil rint trunc less less_equal greater greater_equal equal not_equal isnan isinf isfinite invert "
    "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor left_shift right_shift"
)
_PRICED_AS = {
    **dict.fromkeys(_SIMPLE.split(), _ARITHMETIC),
    **dict.fromkeys(("divide", "floor_divide", "remainder", "fmod", "reciprocal"), ("div", "divide", *_TRANSCENDENTAL)),
    "sqrt": ("sqrt", "square_root", *_TRANSCENDENTAL),
    "power": ("pow", *_TRANSCENDENTAL),
}


def passes_of(
    function: Callable[..., Any], operands: Sequence[Array], attrs: Mapping[str, Any], elements: int
) -> dict[tuple[str, ...], float]:
    """By the names under which a law may price them. One pass is over that many `elements`."""
    work: dict[tuple[str, ...], float] = defaultdict(float)

    class Watched(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
            if "out" in options:
                options["out"] = tuple(map(_plain, options["out"]))
            if "where" in options:
                options["where"] = _plain(options["where"])
            made = getattr(ufunc, method)(*map(_plain, inputs), **options)
            size = max(np.size(x) for x in _arrays([made, *inputs]))
            if ufunc.signature:  # a product, with a multiplication and an addition for each term
                work[_ARITHMETIC] += 2 * np.size(made) * np.shape(inputs[0])[-1]
            elif method in ("reduce", "accumulate"):
                work["reduce",] += size * (1 + (method == "accumulate"))
            else:
                work[_PRICED_AS.get(ufunc.__name__, (ufunc.__name__, *_TRANSCENDENTAL))] += size
            return watched(made)

        def __array_function__(self, called: Any, types: Any, args: Any, options: Any) -> Any:
            before = sum(work.values())
            made = super().__array_function__(called, types, args, options)
            copies = [x for x in _arrays([made]) if not any(np.may_share_memory(x, own) for own in _arrays(args))]
            if copies and sum(work.values()) == before:  # such as `where`, which calls no ufunc
                work[_ARITHMETIC] += max(x.size for x in _arrays([made, *args]))
            return watched(made)

    def watched(made: Any) -> Any:
        if type(made) in (tuple, list):
            return type(made)(map(watched, made))
        return made.view(Watched) if isinstance(made, np.ndarray) else made

    if not isinstance(function(*map(watched, operands), **attrs), Watched):  # it did some work out of sight
        work[_TRANSCENDENTAL] += elements
    return {names: size / elements for names, size in work.items()} or {_ARITHMETIC: 1}


def _plain(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, np.ndarray) else x


def _arrays(values: Sequence[Any]) -> Iterator[Array]:
    for value in values:
        if isinstance(value, np.ndarray):
            yield np.asarray(value)
        elif isinstance(value, tuple | list):
            yield from _arrays(value)
