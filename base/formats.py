"""Number formats: one record each. Everything else that is known of a format follows from its record."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Format:
    """`stored_as` names a type of NumPy or of ml_dtypes. Only a float has a `mantissa`, which counts stored bits."""

    name: str
    bits: int
    stored_as: str
    _: KW_ONLY
    mantissa: int = 0
    bias: int = 0
    largest: float = 0
    # With no infinity and one zero, what is too large becomes the largest, and the other zero's bits are the NaN.
    saturates: bool = False
    # A tensor has a power of two for a scale.
    scaled: bool = False
    product: str = ""  # what a matrix product gives, if not this format
    # So many values along the last axis share a byte of exponent, and each has a sign and `mantissa + 1` bits. They are
    # packed so on the device. `bits` and `stored_as` are those of the plain float that holds any of them exactly.
    block: int = 0
    truncates: str = ""  # the finer block format that a device rounds to first, and then cuts short

    @property
    def is_float(self) -> bool:
        return self.mantissa > 0

    @property
    def is_number(self) -> bool:
        return self.largest > 0

    @property
    def is_integer(self) -> bool:
        return self.is_number and not self.is_float

    @property
    def is_for_products(self) -> bool:
        """Whether it can only be cast, rearranged and multiplied."""
        return self.scaled or self.block > 0

    @property
    def packed_bits(self) -> float:
        return self.mantissa + 2 + 8 / self.block if self.block else self.bits

    @property
    def unit(self) -> float:
        """Half the gap from 1 to the next number: the largest relative error of one rounding."""
        return 2.0 ** -(self.mantissa + 1)

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def smallest(self) -> float:
        return self.smallest_normal * 2.0**-self.mantissa

    @property
    def storage(self) -> np.dtype[Any]:
        return numpy_type(self.stored_as)


def numpy_type(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # only values need it

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


FORMATS = {
    each.name: each
    for each in (
        Format("f32", 32, "float32", mantissa=23, bias=127, largest=(2 - 2**-23) * 2.0**127),
        Format("f16", 16, "float16", mantissa=10, bias=15, largest=65504),
        Format("bf16", 16, "bfloat16", mantissa=7, bias=127, largest=(2 - 2**-7) * 2.0**127),
        Format("f8", 8, "float8_e4m3fnuz", mantissa=3, bias=8, largest=240, saturates=True, scaled=True, product="f16"),
        Format("bfp8", 16, "bfloat16", mantissa=6, bias=127, largest=(2 - 2**-6) * 2.0**127, block=16),
        Format(
            "bfp4", 16, "bfloat16", mantissa=2, bias=127, largest=(2 - 2**-2) * 2.0**127, block=16, truncates="bfp8"
        ),
        Format("i32", 32, "int32", largest=2**31 - 1),
        Format("bool", 8, "bool"),
    )
}

# A format's name. Machine files are checked against the list.
if TYPE_CHECKING:
    Kind: TypeAlias = str
else:
    Kind = Literal[*FORMATS]
