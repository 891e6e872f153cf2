"""Runs points on dask.distributed."""

import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, as_completed

from tilewright.base.errors import Error
from tilewright.studies.sweep.point import Outcome, run_point
from tilewright.studies.sweep.study import Options, Study

CONNECT_SECONDS = 10
LOOPBACK = "127.0.0.1"
_LOCAL: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": None,  # compiled code can hold the interpreter for longer than a heartbeat
    "distributed.worker.profile.enabled": False,
}
_RESUME = "run the same command again: the points that are done are kept"


@contextmanager
def connect(scheduler: str | None, workers: int | None, points: int) -> Iterator[Any]:
    """A client of `scheduler`, or of a local cluster that lives as long as it does."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what matters reaches the user as a row or an error
    if scheduler:
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as problem:
            raise Error(
                f"cannot reach the scheduler {scheduler}: {problem}",
                help="give the address that `dask scheduler` printed, or drop --scheduler for a local cluster",
            ) from None
        with client:
            yield client
        return
    with dask.config.set(_LOCAL), ExitStack() as stack:
        with _interrupt_held():
            cluster = LocalCluster(
                n_workers=min(workers or CPU_COUNT, points),
                threads_per_worker=1,
                memory_limit=0,  # a worker near its limit pauses for ever, and one point may need most of the memory
                host=LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},  # it opens this port even with no dashboard
                silence_logs=logging.CRITICAL,
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        yield client


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Ctrl-C waits until the end. The workers that start meanwhile never see it, or each would print a traceback."""
    if sys.platform == "win32":  # which has no masks of signals
        yield
        return
    resource_tracker.ensure_running()  # its start unblocks the signal
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if held:
            signal.raise_signal(signal.SIGINT)


def run_points(client: Any, study: Study, points: Mapping[str, Options], done: Callable[[str, Outcome], None]) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a task, the study stays with the scheduler. Scattered, it would be lost with the workers that held it.
            shared = client.submit(_itself, study, pure=False)
        # The scheduler gives up on all tasks that were with several dying workers, so each gets a try alone.
        for key in _attempt(client, shared, points, done):
            if _attempt(client, shared, {key: points[key]}, done):
                done(key, Outcome(status="crashed", reason="every worker that ran it died, probably out of memory"))
    except CancelledError:
        raise Error("the connection to the scheduler was lost", help=_RESUME) from None
    except (OSError, RuntimeError, ImportError) as problem:
        help = f"the scheduler and its workers need Tilewright installed, and room for temporary files; then {_RESUME}"
        raise Error(f"the cluster could not run the sweep: {problem}", help=help) from None


def _attempt(client: Any, study: Any, points: Mapping[str, Options], done: Callable[[str, Outcome], None]) -> list[str]:
    """Returns the points that the scheduler gave up on."""
    keys = dict(zip(client.map(_run, list(points.values()), study=study, pure=False), points, strict=True))
    abandoned = []
    for future in as_completed(keys, loop=client.loop):
        try:
            done(keys[future], future.result())
        except KilledWorker:
            abandoned.append(keys[future])
        future.release()  # or the death of its worker would have it run again
    return abandoned


def _itself(study: Study) -> Study:
    return study


def _run(options: Options, study: Study) -> Outcome:
    return run_point(study, options)
