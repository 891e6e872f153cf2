"""How long work says where it is."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]  # what is being done, how much is, and of how much


def silent(task: str, done: int, total: int) -> None:
    pass
