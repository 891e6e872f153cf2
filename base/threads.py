"""Independent pieces of NumPy or Numba work, on as many threads as BLAS was allowed."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tilewright.base.progress import counter

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Threads(NamedTuple):
    blas: Any
    most: int
    pool: ThreadPoolExecutor


# threadpoolctl heeds only the first thread that sets a limit, so the threads that are started here never set one.
_here = threading.local()


def _mark() -> None:
    _here.is_ours = True


@cache
def _threads() -> _Threads:
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    most = max((library["num_threads"] for library in blas.info()), default=1)
    return _Threads(blas, most, ThreadPoolExecutor(most, initializer=_mark))


def thread_count() -> int:
    return _threads().most


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Setting the limit is slow, so a caller of many `in_parallel` may set it once for all."""
    if hasattr(_here, "is_ours"):
        yield
        return
    with _threads().blas.limit(limits=1):
        _mark()
        try:
            yield
        finally:
            del _here.is_ours


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item], is_worth_it: bool = True) -> list[Outcome]:
    """In order, and of several errors the first. BLAS gets one thread for each piece, so that a result's bits do
    not depend on how many there are. The caller works too, so a piece may have pieces of its own."""
    if hasattr(_here, "is_ours") and not (is_worth_it and len(items) > 1 and thread_count() > 1):
        return [work(item) for item in items]
    pending = deque(enumerate(items))
    outcomes: dict[int, Outcome] = {}
    errors: dict[int, Exception] = {}

    def drain() -> None:
        while not errors:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            try:
                outcomes[index] = work(item)
            except Exception as error:
                errors[index] = error

    _, most, pool = _threads()
    with one_blas_thread():
        helpers = [pool.submit(drain) for _ in range(min(most, len(items)) - 1)]
        try:
            drain()
        finally:
            pending.clear()
            if started := [helper for helper in helpers if not helper.cancel()]:
                wait(started)
    if errors:
        raise errors[min(errors)]
    return [outcomes[index] for index in range(len(items))]


def tracked_in_parallel(task: str, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    advance = counter(task, len(items))

    def piece(item: Item) -> Outcome:
        outcome = work(item)
        advance()
        return outcome

    return in_parallel(piece, items)


def beside(work: Callable[[], Outcome]) -> Callable[[], Outcome]:
    """Starts work that uses no BLAS, and gives a function that waits for it. A process that ends does not wait."""
    if thread_count() < 2:
        return cache(work)
    outcome: Future[Outcome] = Future()

    def run() -> None:
        _mark()
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result
