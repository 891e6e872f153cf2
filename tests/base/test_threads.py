"""Work on several threads gives what one thread would."""

import threading
import time

import numpy as np  # noqa: F401  (loads the BLAS whose threads are counted)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tilewright.base import threads
from tilewright.base.threads import beside, in_parallel


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    with threadpool_limits(3, "blas"):
        own = threads._threads.__wrapped__()
        monkeypatch.setattr(threads, "_threads", lambda: own)
        yield


def test_pieces_run_at_once_and_may_have_pieces():
    together = threading.Barrier(3, timeout=30)

    def row(i):
        together.wait()
        return in_parallel(lambda j: 10 * i + j, range(4))

    assert in_parallel(row, range(3)) == [[10 * i + j for j in range(4)] for i in range(3)]


def test_of_several_errors_the_first_is_raised():
    def fail(i):
        time.sleep(0.02 * (i == 0))
        raise ValueError(i)

    with pytest.raises(ValueError, match="0"):
        in_parallel(fail, range(5))
    with pytest.raises(ValueError, match="7"):
        beside(lambda: fail(7))()


def test_blas_keeps_to_one_thread_whatever_begins_and_ends_beside_the_pieces():
    began, go_on = threading.Event(), threading.Event()
    other = beside(lambda: in_parallel(lambda _: (began.set(), go_on.wait(30)), [0]))
    began.wait(30)
    assert in_parallel(lambda _: (go_on.set(), other(), blas_threads())[-1], [0]) == [{1}]
    assert blas_threads() == {3}
