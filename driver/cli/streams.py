"""Standard output and standard error, when they are full, closed, or no longer read."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from tilewright.base.errors import Error

PIPE_CLOSED = 141  # what a shell reports of a program that SIGPIPE ended


class _Stream(io.FileIO):
    """It notes the first failure and drops the rest, so the command finishes its work and saves it."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        if not self.failure:
            try:
                return os.write(self.fileno(), content)
            except OSError as problem:
                self.failure = problem
        return len(content)


def _guarded(stream: TextIO | None, errors: str) -> tuple[TextIO, _Stream]:
    raw = _Stream(stream.fileno(), "w", closefd=False) if stream else _Stream(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True), raw


def _can_fail(stream: TextIO | None, original: TextIO | None) -> bool:
    return stream is original and not (stream and stream.isatty())


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Output that was lost sets the exit status. Notes and progress that were lost do not."""
    output = None
    if _can_fail(sys.stderr, sys.__stderr__):
        sys.stderr, _ = _guarded(sys.stderr, "backslashreplace")
    if _can_fail(sys.stdout, sys.__stdout__):
        sys.stdout, output = _guarded(sys.stdout, "strict")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # names may have letters that the terminal lacks
    try:
        yield
    except SystemExit:
        sys.stdout.flush()
        if not (output and output.failure):
            raise
        if isinstance(output.failure, BrokenPipeError):
            sys.exit(PIPE_CLOSED)
        raise Error(f"cannot write to standard output: {output.failure.strerror}") from None
