"""A mapping of arrays that are made when they are asked for, and not kept."""

from collections.abc import Callable, Iterator, Mapping

from tilewright.base.arrays import Array


class LazyArrays(Mapping[str, Array]):
    def __init__(self, readers: Mapping[str, Callable[[], Array]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)
