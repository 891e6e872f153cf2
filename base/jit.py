"""Numba, for the few hot loops. Only code that simulates imports this."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Before it loads machine code, Numba's own cache imports the whole compiler and SciPy's linear algebra. That
    takes longer than most runs, and the code needs only Numba's allocator."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            try:
                return self._load_overload(signature, context)
            except (AttributeError, ImportError):
                # The index is unpickled before its age is checked, and an old one may name a class that is gone.
                self.flush()
                return None


def jit(function: Function) -> Function:
    compiled = numba.njit(nogil=True)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles for itself
        compiled._cache = _QuickCache(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Of a part of a compiled loop, which allocates nothing and returns no array. Python must not call it.

    Left to itself, Numba would count references to every array that it is passed, and spend most of its time
    compiling the wrappers that unpack those for Python.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))
