"""Independent pieces of NumPy or Numba work, on as many threads as BLAS was allowed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@cache
def _blas() -> tuple[Any, int]:
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    return blas, max((library["num_threads"] for library in blas.info()), default=1)


def thread_count() -> int:
    return _blas()[1]


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """In order. BLAS gets one thread for each piece, so a result's bits do not depend on how many there are."""
    blas, threads = _blas()
    with blas.limit(limits=1):
        if min(threads, len(items)) < 2:
            return list(map(work, items))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, items))
