"""A mapping of arrays that are made when they are asked for, and not kept."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tilewright.base.arrays import Array


class LazyArrays(Mapping[str, Array]):
    def __init__(self, readers: Mapping[str, Callable[[], Array]]) -> None:
        self._readers = readers

    def given(self, data: Mapping[str, Any]) -> Mapping[str, Array]:
        """The arrays as they are beside a user's data. A subclass may compute some of them from it."""
        return self

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)
