"""Numba, for the few hot loops. Only code that simulates imports this."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # no cache directory is writable, so each process compiles for itself
        return cast(Function, numba.njit(nogil=True)(function))


def inlined(function: Function) -> Function:
    """Of a part of a compiled loop. Called apart, it would count references to every array that it is passed."""
    return cast(Function, numba.njit(forceinline=True)(function))
