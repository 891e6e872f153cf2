"""How long work says where it is."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

Progress: TypeAlias = Callable[[str, int, int], None]  # what is being done, how much is, and of how much
Item = TypeVar("Item")


def silent(task: str, done: int, total: int) -> None:
    pass


# Where the passes report, however deep in a command they run.
pass_progress: ContextVar[Progress] = ContextVar("pass_progress", default=silent)


def counter(task: str, total: int) -> Callable[[], None]:
    """Starts a pass. Any thread may call the result, once for each piece of it that is done."""
    progress, done = pass_progress.get(), itertools.count(1)
    progress(task, 0, total)
    return lambda: progress(task, next(done), total)


def tracked(task: str, items: Collection[Item]) -> Iterator[Item]:
    advance = counter(task, len(items))
    for item in items:
        yield item
        advance()
