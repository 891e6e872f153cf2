"""The compiled rounding of the simulator gives the bits of the number formats."""

import ml_dtypes
import numpy as np
import pytest

from tilewright.base.dtypes import BOOL, F32, I32, DType
from tilewright.base.formats import FORMATS
from tilewright.runtime.values import rounding

NARROW = [
    *(DType(kind) for kind in FORMATS if DType(kind).is_narrow),
    *(DType("f8", scale) for scale in (-4, 7, -60, 60)),
]


def every_value(dtype):
    with np.errstate(invalid="ignore"):
        return (
            np.arange(256**dtype.size).astype(f"u{dtype.size}").view(dtype.storage).astype(np.float32)
            * 2.0**dtype.scale
        )


def boundary_cases(dtype):
    """Every value of the type, every tie between two, the floats on either side of those, and the extremes."""
    values = np.unique(np.abs(every_value(dtype)[np.isfinite(every_value(dtype))])).astype(np.float64)
    values = np.append(values, 2 * values[-1] - values[-2])
    limits = np.finfo(np.float32)
    exact = np.concatenate([values, (values[1:] + values[:-1]) / 2, [limits.smallest_subnormal, limits.tiny, 1e38]])
    exact = exact[exact <= limits.max].astype(np.float32)
    near = [np.nextafter(exact, np.float32(towards)) for towards in (0, np.inf)]
    cases = np.concatenate([exact, *near, np.array([limits.max, np.inf, np.nan], np.float32)])
    return np.concatenate([cases, -cases])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_boundary_case_is_encoded_as_the_format_encodes_it(dtype):
    cases = boundary_cases(dtype)
    found, expected = rounding.encode(dtype, cases), dtype.encode(cases.astype(np.float64))  # by the library's cast
    numbers = ~np.isnan(cases)
    np.testing.assert_array_equal(found[numbers], expected.view(found.dtype)[numbers])
    assert np.isnan(rounding.decode(dtype, found[~numbers])).all()


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_pattern_of_bits_is_decoded_as_the_format_decodes_it(dtype):
    bits = np.arange(256**dtype.size).astype(rounding.bits_type(dtype))
    found, expected = rounding.decode(dtype, bits), every_value(dtype)
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("dtype", [F32, I32, BOOL], ids=str)
def test_the_other_types_keep_their_shape_and_values(dtype):
    values = np.array([[0, 1.5, -2.5], [3e9, -3e9, 7]], np.float32).T
    np.testing.assert_array_equal(rounding.decode(dtype, rounding.encode(dtype, values)), dtype.round(values))


@pytest.mark.parametrize(
    "format", [each for each in FORMATS.values() if each.is_float and not each.block], ids=lambda each: each.name
)
def test_a_record_agrees_with_the_type_that_it_is_stored_as(format):
    facts = ml_dtypes.finfo(format.storage)
    assert (format.bits, format.mantissa, format.largest) == (facts.bits, facts.nmant, float(facts.max))
    assert (format.smallest, 2 * format.unit) == (float(facts.smallest_subnormal), float(facts.eps))
