"""Work that is done once for each table, however many steps or programs share that table."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

MOST_RESULTS = 1 << 16  # of one function
_results: list[dict[tuple[Any, ...], Any]] = []


class Shared:
    """Of tables that never change, and are too large to compare. Arrays count as such."""


_TABLES = (np.ndarray, Shared)


def once_per_table(function: Function) -> Function:
    """Keeps a result until one of the tables that it was made from is freed, so it must not refer to them.

    Tables are told apart by identity, and other arguments by value.
    """
    results: dict[tuple[Any, ...], Any] = {}
    _results.append(results)

    @functools.wraps(function)
    def remembered(*arguments: Any) -> Any:
        key = tuple([id(given) if isinstance(given, _TABLES) else (given,) for given in arguments])
        if (entry := results.get(key)) is None:
            if len(results) >= MOST_RESULTS:
                results.clear()
            tables = (given for given in arguments if isinstance(given, _TABLES))
            watches = [weakref.ref(table, lambda _: results.pop(key, None)) for table in tables]
            entry = results[key] = (function(*arguments), watches)
        return entry[0]

    return cast(Function, remembered)


def forget_results() -> None:
    for results in _results:
        results.clear()
