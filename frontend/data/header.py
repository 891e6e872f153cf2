"""What a file says of an array before it is read."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Shape


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


class WithHeaders(Mapping[str, Array]):
    """Arrays in files, whose shapes and types can be known without reading them."""

    @property
    def exist(self) -> bool:
        """A checkpoint may come without its weights."""
        return True

    @abstractmethod
    def header(self, key: str) -> Header: ...
