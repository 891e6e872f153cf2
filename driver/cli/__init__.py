"""The command line. docs/commands.md lists its exit statuses.

The program is imported only once Ctrl-C is handled, since that import is most of a short command's time.
"""

import atexit
import gc
import sys
import time

from tilewright.cli.interrupts import interruptible


def main() -> None:
    start = time.time()
    atexit.register(gc.freeze)  # spares the interpreter a last search for cycles among all that is about to go
    gc.set_threshold(100_000)  # the planner's caches hold many objects, and hardly any cycles
    with interruptible():
        _run(start)


def _run(start: float) -> None:
    from tilewright.base.errors import Error
    from tilewright.base.saving import command_start
    from tilewright.cli.commands import app
    from tilewright.cli.streams import guarded_streams

    token = command_start.set(start)
    try:
        with guarded_streams():
            app(prog_name="tilewright")
    except Error as problem:
        failure = problem
    except MemoryError:
        failure = Error("this computer ran out of memory", help="use smaller dimensions, or --timing-only")
    except OSError as problem:
        failure = Error(f"the operating system reports: {problem}")
    finally:
        command_start.reset(token)
    print(f"error: {failure}", file=sys.stderr)
    sys.exit(2)
