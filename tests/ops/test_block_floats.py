"""Floats that share an exponent, and products in phases."""

import numpy as np
import pytest
from mutation import mutants, mutated

import tilewright as tw
from tilewright.base import block_floats
from tilewright.base.dtypes import DType
from tilewright.base.formats import FORMATS
from tilewright.ops.phases import Phases

BF16, BFP8, BFP4 = (FORMATS[name] for name in ("bf16", "bfp8", "bfp4"))
PRODUCT = "input a: bf16[32, 64]\nparam b: bf16[64, 32]\ny = a @ b\noutput y"


def phases(count):
    return Phases(count, (7, 4), (5, 5))


@pytest.mark.parametrize(
    ("format", "values", "expected"),
    [
        (BFP4, [4, 2.5, 3.5, -1.4, 0.5, 0.51], [4, 2, 4, -1, 0, 1]),  # steps of 1, and ties go to even
        (BFP4, [7.9, -7.5, 1], [7, -7, 1]),  # nothing carries into the exponent
        (BFP4, [-8, 7.9, 3, 1], [-8, 8, 4, 0]),
        (BFP8, [1, 1 / 128, 3 / 128, -0.3], [1, 0, 2 / 64, -19 / 64]),
        (BFP8, [255.9, 101, 0.9], [254, 100, 0]),
        (BFP4, [64, *[1] * 15, 1, 0.3], [64, *[0] * 15, 1, 0.25]),  # the seventeenth starts a block
        (BFP8, [1e-39, -1e-40], [0, 0]),
        (BFP8, [2.0**-126, 2.0**-132], [2.0**-126, 2.0**-132]),
        (BFP8, [np.inf, *[1] * 16], [*[np.nan] * 16, 1]),
    ],
)
def test_roundings_worked_by_hand(format, values, expected):
    np.testing.assert_array_equal(block_floats.rounded(format, np.float32(values)), np.float32(expected))


def test_bytes_worked_by_hand():
    assert block_floats.packed(BFP4, np.float32([4, -3, 1])).tolist() == [0xB4, 0x01, *[0] * 6, 129]
    assert block_floats.packed(BFP8, np.float32([1, -0.5])).tolist() == [64, 128 + 32, *[0] * 14, 127]


@pytest.mark.parametrize(("format", "size"), [(BFP8, 1088), (BFP4, 576)])
def test_the_bytes_of_a_page(format, size):
    assert block_floats.packed(format, np.ones((32, 32))).nbytes == 32 * DType(format.name).row_bytes(32) == size


@pytest.mark.parametrize("format", [BFP8, BFP4])
@pytest.mark.parametrize("shape", [(1,), (3, 16), (2, 3, 41), (0, 16), (2, 0)])
def test_packing_keeps_every_rounded_value(format, shape):
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=shape) * 2.0 ** rng.integers(-120, 120, (*shape[:-1], 1)))
    once = block_floats.rounded(format, values)
    np.testing.assert_array_equal(block_floats.unpacked(format, block_floats.packed(format, values), shape[-1]), once)
    np.testing.assert_array_equal(block_floats.rounded(format, once), once)
    np.testing.assert_array_equal(once.astype(format.storage).astype(np.float32), once)


@pytest.mark.parametrize("way", [Phases.multiply, Phases.reference])
def test_phases_worked_by_hand(way):
    # The left operand is 1 + 2^-6, then 2^-7, and loses 2^-11. The right is -(1 + 2^-4), then -2^-5, and loses 2^-10.
    a, b = np.float32([[1 + 2**-6 + 2**-7 + 2**-11]]), np.float32([[-(1 + 2**-4 + 2**-5 + 2**-10)]])
    terms = [(1 + 2**-6) * (1 + 2**-4), (1 + 2**-6) * 2**-5, 2**-7 * (1 + 2**-4), 2**-7 * 2**-5]
    assert [way(phases(n), a, b).item() for n in (1, 2, 3, 4)] == [-sum(terms[:n]) for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("way", [Phases.multiply, Phases.reference])
def test_the_leading_zeros_of_a_subnormal_number_count_as_bits(way):
    a, b = np.float32([[2**-130 + 2**-133 + 2**-137]]), np.float32([[2**100]])
    assert [way(phases(n), a, b).item() for n in (1, 4)] == [2**-30, 2**-30 + 2**-33]


@pytest.mark.parametrize(
    ("left", "right", "count"), [(BF16, BF16, 4), (BFP8, BFP8, 2), (BFP4, BFP4, 1), (BF16, BFP4, 3), (BFP8, BFP4, 1)]
)
def test_the_default_is_the_fewest_phases_that_are_exact(left, right, count):
    rng = np.random.default_rng(1)
    a, b = (
        DType(format.name).round(rng.normal(size=shape)).astype(np.float32)
        for format, shape in ((left, (64, 1)), (right, (1, 64)))
    )
    assert phases(4).needed(left, right) == count
    assert [np.array_equal(phases(n).multiply(a, b), a @ b) for n in range(1, count + 1)] == [False] * (count - 1) + [
        True
    ]


@pytest.mark.parametrize("kind", ["bfp8", "bfp4"])
@pytest.mark.parametrize("column", ["input w: {kind}[20, 1]", "input u: bf16[20, 1]\nw = cast(u, {kind})"])
def test_each_entry_of_a_column_keeps_its_own_exponent(column, kind):
    text = f"input x: bf16[20, 20]\n{column.format(kind=kind)}\ny = x @ w\nz = cast(w, f32)\noutput y, z"
    powers = 2.0 ** np.arange(20)[:, None]
    program = tw.compile(tw.parse(text), tw.load_machine("wormhole", "1x1"), effort=0)
    result = tw.run(program, {"x": np.eye(20), "u" if "cast" in column else "w": powers}, check=True)
    assert result.check.passed
    assert (result.outputs["y"] == powers).all() and (result.outputs["z"] == powers).all()


def compiled(**pins):
    return tw.compile(tw.parse(PRODUCT), tw.load_machine("wormhole", "1x1"), pins, effort=0)


@pytest.mark.parametrize("method", ["blocked", "multicast-2d"])
def test_fewer_phases_are_faster_and_coarser_and_pass_the_check(method):
    assert compiled(method=method).recipe["y.phases"] == "4"
    results = [tw.run(compiled(method=method, phases=count), check=True) for count in (1, 2, 4)]
    assert all(result.check.passed for result in results)
    assert results[0].cycles <= results[1].cycles < results[2].cycles
    errors = [result.check.outputs["y"].relative_error for result in results]
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize(("planned", "run"), [(1, 2), (4, 1), (2, 3)])
def test_a_kernel_that_runs_other_phases_than_were_planned_is_caught(planned, run):
    program = compiled(method="blocked", phases=planned)
    stage = next(mutants(program, None))[2]

    def other_phases(compute, stage, args, arguments):
        return compute(stage, args, arguments)._replace(results=(phases(run).multiply(*args),))

    with mutated(stage, other_phases):
        check = tw.run(program, check=True).check
    assert not check.passed and "`y`" in check.failures[0]


@pytest.mark.parametrize("other", ["transpose(w)", "w[:, ::-1]"])
def test_weights_whose_blocks_run_different_ways_are_planned_apart(other):
    layer = "input x{0}: bf16[32, 32]\nparam {1}: bfp8[32, 32]\ny{0} = x{0} @ {2}\noutput y{0}\n"
    graph = tw.parse(layer.format(0, "v", "v") + layer.format(1, "w", other))
    assert tw.run(tw.compile(graph, tw.load_machine("wormhole", "3x3"), effort=0), check=True).check.passed
