"""What a file says of an array before it is read."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Shape


class Header(NamedTuple):
    """`doubt` says what had to be assumed, where the file does not settle the type."""

    shape: Shape
    dtype: np.dtype[Any]
    doubt: str = ""
