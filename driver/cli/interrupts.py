"""Ctrl-C ends a command with status 130 and no traceback, wherever it finds it."""

import atexit
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
_STDERR, _SHOW_CURSOR = 2, b"\x1b[?25h"


@contextmanager
def interruptible() -> Iterator[None]:
    """The first Ctrl-C unwinds the command, so that it cleans up. A second one ends it at once."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a job in the background ignores it
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGINT, _exit_now)
        sys.unraisablehook = _exit_now  # in a finalizer or a callback from C, Python would print it and carry on
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, unwind)
    try:
        yield
    finally:
        # Libraries turn the interrupt into errors of their own, and threads that still simulate are not waited for.
        if sys.unraisablehook is _exit_now:
            _exit_now(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        atexit.register(signal.signal, signal.SIGINT, _exit_now)


def _exit_now(*_: object) -> None:
    if os.isatty(_STDERR):
        os.write(_STDERR, _SHOW_CURSOR)  # which a progress bar hides
    os._exit(INTERRUPTED)
