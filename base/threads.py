"""Independent pieces of NumPy or Numba work, on as many threads as BLAS was allowed."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Threads:
    """While anyone is inside it, BLAS keeps to the thread that calls it."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._inside = threading.Lock(), 0
        self.count: int = max((library["num_threads"] for library in self._blas.info()), default=1)
        self.pool = ThreadPoolExecutor(self.count)

    def __enter__(self) -> "_Threads":
        with self._lock:
            if not self._inside:
                self._limit = self._blas.limit(limits=1)
            self._inside += 1
        return self

    def __exit__(self, *problem: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_threads = cache(_Threads)


def thread_count() -> int:
    return _threads().count


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """In order, and of several errors the first. BLAS gets one thread for each piece, so that a result's bits do
    not depend on how many there are. The caller works too, so a piece may have pieces of its own."""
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

    with _threads() as threads:
        helpers = [threads.pool.submit(drain) for _ in range(min(threads.count, len(items)) - 1)]
        try:
            drain()
        finally:
            pending.clear()
            if started := [helper for helper in helpers if not helper.cancel()]:
                wait(started)
    if errors:
        raise errors[min(errors)]
    return [outcomes[index] for index in range(len(items))]


def beside(work: Callable[[], Outcome]) -> Callable[[], Outcome]:
    """Starts the work, and gives a function that waits for it. A process that ends does not wait."""
    if thread_count() < 2:
        return cache(work)
    outcome: Future[Outcome] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result
