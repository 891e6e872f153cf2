"""What a file says of an array before it is read."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Shape


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
