"""Tensors that are made from a size alone. The host makes them, and loads them as it does params."""

import numpy as np

from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.record import Op, Parameter, Types, Use, any_format


def _arange(use: Use) -> Types:
    if use.attrs["n"] - 1 > I32.largest:
        raise Error(f"{use.label} cannot count to {use.attrs['n']:,} in i32", help="use at most 2 ** 31")
    return (TensorType(I32, (use.attrs["n"],)),)


OPS = (
    Op(
        "arange",
        "constant",
        (),
        any_format,
        _arange,
        lambda n: np.arange(n, dtype=np.int32),
        parameters=(Parameter("n", "integer"),),
    ),
    Op(
        "zeros",
        "constant",
        (),
        any_format,
        lambda use: (TensorType(use.attrs["type"], use.attrs["shape"]),),
        lambda shape, type: np.zeros(shape, type.real),
        parameters=(Parameter("shape", "integers"), Parameter("type", "type")),
    ),
)
