"""Floats that share an exponent, and products in phases."""

import numpy as np
import pytest
from cards import resident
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
    return tw.compile(tw.parse(PRODUCT), resident("wormhole", "1x1"), pins, effort=0)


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


def as_the_packer_does(values, bits):
    """In integers, from the fields of bf16, after tt-isa-documentation's Packers/FormatConversion.md."""
    fields = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.int64).reshape(-1, 16)
    exponents = fields >> 7 & 0xFF
    shared = exponents.max(axis=1, keepdims=True)
    shifts = np.minimum(shared - exponents, 9)
    magnitudes = np.minimum(((fields & 0x7F | 0x80) + (1 << shifts)) >> shifts + 1, 127) >> 7 - bits << 7 - bits
    return (np.where(fields >> 15, -1, 1) * magnitudes * 2.0 ** (shared - 133)).reshape(values.shape)


@pytest.mark.parametrize(("kind", "bits"), [("bfp8", 7), ("bfp4", 3)])
@pytest.mark.parametrize(("source", "machine"), [("bf16", "wormhole"), ("f32", "blackhole")])
def test_a_tile_casts_as_the_packer_does_and_the_host_to_nearest_even(kind, bits, source, machine):
    text = (
        f"input x: {source}[32, 64]\nparam w: {source}[32, 64]\ny = cast(x, {kind})\nz = cast(w, {kind})\noutput y, z"
    )
    x = DType(source).round(np.random.default_rng(0).normal(size=(32, 64)))
    result = tw.run(tw.compile(tw.parse(text), tw.load_machine(machine, 4), effort=0), {"x": x, "w": x}, check=True)
    assert result.check.passed and not result.check.warnings
    assert (result.outputs["y"] == as_the_packer_does(x, bits)).all()
    assert (result.outputs["z"] == DType(kind).round(x)).all()
    assert (result.outputs["y"] != result.outputs["z"]).any() or source == "f32"


@pytest.mark.parametrize(
    ("machine", "expected"), [("wormhole", [258, -258, 260, 256]), ("ipu21", [256, -256, 260, 256])]
)
def test_a_cast_to_bf16_breaks_ties_as_the_machine_does(machine, expected):
    graph = tw.parse("input x: f32[4]\ny = cast(x, bf16)\noutput y")
    program = tw.compile(graph, tw.load_machine(machine, 1), effort=0)
    result = tw.run(program, {"x": [257, -257, 259, 256.9]}, check=True)
    assert result.check.passed and result.outputs["y"].tolist() == expected


CACHES = {
    "update": "state c: bfp8[8, 64]\nc = update(c, cast(x, bfp8), at=[at])",
    "heads": "state c: bfp8[8, 2, 32]\nc = update(c, reshape(cast(x, bfp8), [1, 2, 32]), at=[at])",
    "layers": "state s: bfp8[2, 8, 64]\nrepeat i in 2 {\ns = update(s, cast(x, bfp8), at=[i, at])\n}\nc = s[1]",
    "window": "state c: bfp8[8, 64]\nc = concat([c[1:], cast(x, bfp8)], axis=0)",
    "whole": "state c: bfp8[8, 64]\nc = cast(cast(c, bf16) + x * cast(arange(8) == at, bf16)[:, None], bfp8)",
}


@pytest.mark.parametrize("memory", ["sram", "dram"])
@pytest.mark.parametrize("cache", CACHES)
def test_a_state_of_block_floats_is_kept_packed(cache, memory):
    text = f"input x: bf16[1, 64]\ninput at: i32[]\n{CACHES[cache]}\ny = x @ transpose(reshape(c, [8, 64]))\noutput y"
    name = "s" if cache == "layers" else "c"
    load = resident if memory == "sram" else tw.load_machine  # the library has no sharded caches
    program = tw.compile(tw.parse(text), load("wormhole", 4), {f"{name}.memory": memory}, effort=0)
    session, rows = tw.Session(program), DType("bf16").round(np.random.default_rng(0).normal(size=(8, 64)))
    for at, row in enumerate(rows):
        result = session.run({"x": row[None], "at": at}, check=True)
        assert result.check.passed, result.check.failures
    assert (session.state[name].reshape(-1, 8, 64) == as_the_packer_does(rows, 7)).all()
    assert [load.tensor.dtype.kind for load in program.built.plan.loads if load.role == "state"] == ["bfp8"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("c = update(c, cast(x[:, :1], bfp8), at=[0, at])", "part of a block"),
        ("c = transpose(cast(x, bfp8))", "no longer lie whole"),
    ],
)
def test_a_state_that_would_be_rounded_again_is_refused(line, cause):
    graph = tw.parse(f"input x: bf16[32, 32]\ninput at: i32[]\nstate c: bfp8[32, 32]\n{line}\ny = x @ c\noutput y")
    with pytest.raises(tw.Error, match=cause):
        tw.compile(graph, tw.load_machine("wormhole", 1))
