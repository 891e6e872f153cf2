"""The ops that values come from, and the loop that carries them.

The host makes `arange` and `zeros` from a size alone, and loads them as it does params.
"""

import numpy as np

from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.record import Op, Parameter, Types, Use, any_format


def _arange(use: Use) -> Types:
    if use.attrs["n"] - 1 > I32.largest:
        raise Error(f"{use.label} cannot count to {use.attrs['n']:,} in i32", help="use at most 2 ** 31")
    return (TensorType(I32, (use.attrs["n"],)),)


def _stated(use: Use) -> Types:
    return (use.result,)


OPS = (
    Op("input", "input", (), any_format, _stated, traits=("states_type",)),
    Op("param", "param", (), any_format, _stated, traits=("states_type",)),
    Op("state", "state", (), any_format, _stated, traits=("states_type",)),
    Op("constant", "constant", (), any_format, _stated, lambda value, type: value, traits=("states_type", "literal")),
    Op("repeat", "loop", None, any_format, lambda use: use.operands),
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
