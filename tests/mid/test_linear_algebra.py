"""Products, LU and QR on a grid of tiles, against NumPy and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.compiling.compiler import Program
from tilewright.compiling.confirm import Built
from tilewright.low.program import Loop

UNIT = 2.0**-24
CIRCULATING = ["cannon", "cannon-overlap", "summa"]
ELIMINATING = ["pipelined", "cyclic"]
SHAPES = [(13, 7, "3x2"), (7, 13, "2x3"), (5, 5, "4x4"), (1, 6, "1x3"), (6, 1, "3x1"), (5, 5, "1x1")]
PIVOTED, UNPIVOTED = "f, perm = lu(a)\noutput f, perm", "f = lu(a, pivot=false)\noutput f"
QR, ONLY_R = "q, r = qr(a)\noutput q, r", 'r = qr(a, mode="r")\noutput r'
PRODUCT = "c = a @ b\noutput c"


@pytest.fixture(autouse=True)
def unpriced_alternatives(monkeypatch):
    """A run prices every option that was not taken, for its profile, and that costs more than these runs do."""
    monkeypatch.setattr(Program, "decisions", ())


@pytest.fixture(scope="module", params=[("ipu21", 16), ("wse2", "4x4")], ids=["ipu21", "wse2"])
def machine(request):
    return tw.load_machine(*request.param)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def dominant(rows, columns):
    return normal(rows, columns) + 2 * max(rows, columns) * np.eye(rows, columns, dtype=np.float32)


def compiled(body, machine, pins, data):
    declarations = "".join(f"input {name}: f32{list(array.shape)}\n" for name, array in data.items())
    return tw.compile(tw.parse(declarations + body), machine, pins, effort=0)


def outputs(body, machine, pins, **data):
    result = tw.run(compiled(body, machine, pins, data), data, check=True)
    assert result.check.passed, result.check.failures
    return result.outputs


def assert_product(left, right, expected):
    """To within the rounding of one f32 dot product for each element."""
    left, right = left.astype(np.float64), right.astype(np.float64)
    assert (np.abs(left @ right - expected) <= (len(right) + 1) * UNIT * (np.abs(left) @ np.abs(right))).all()


def unpacked(factors):
    rank = min(factors.shape)
    return np.tril(factors, -1)[:, :rank] + np.eye(len(factors), rank), np.triu(factors)[:rank]


@pytest.mark.parametrize("method", CIRCULATING)
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "grid"), [(8, 64, 64, "4x4"), (7, 41, 53, "3x3"), (5, 33, 17, "1x1")]
)
def test_a_circulating_product_is_right_at_any_size(machine, method, rows, depth, columns, grid):
    a, b = normal(rows, depth), normal(depth, columns)
    assert_product(a, b, outputs(PRODUCT, machine, {"c.method": method, "c.grid": grid}, a=a, b=b)["c"])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 19, 11), (11, 19, 1), (1, 19, 1), (1, 1, 9)])
def test_the_matrix_vector_method_takes_the_vector_on_either_side(machine, rows, depth, columns):
    a, b = normal(rows, depth), normal(depth, columns)
    assert_product(a, b, outputs(PRODUCT, machine, {"c.method": "matvec"}, a=a, b=b)["c"])


@pytest.mark.parametrize("method", ELIMINATING)
@pytest.mark.parametrize(("rows", "columns", "grid"), SHAPES)
def test_lu_without_pivoting_multiplies_back(machine, method, rows, columns, grid):
    a = dominant(rows, columns)
    assert_product(*unpacked(outputs(UNPIVOTED, machine, {"f.method": method, "f.grid": grid}, a=a)["f"]), a)


@pytest.mark.parametrize("method", ELIMINATING)
@pytest.mark.parametrize(("rows", "columns", "grid"), SHAPES)
def test_lu_picks_the_pivots_that_scipy_picks(machine, method, rows, columns, grid):
    a = normal(rows, columns)
    a[0, 0] = 0
    found = outputs(PIVOTED, machine, {"f.method": method, "f.grid": grid}, a=a)
    assert_array_equal(found["perm"], scipy.linalg.lu(a.astype(np.float64))[0].argmax(axis=0))
    assert_product(*unpacked(found["f"]), a[found["perm"]])


@pytest.mark.parametrize("method", ELIMINATING)
def test_a_singular_matrix_is_factored_with_pivoting(machine, method):
    a = normal(7, 7)
    a[:, 2], a[5] = 0, 0
    found = outputs(PIVOTED, machine, {"f.method": method, "f.grid": "3x2"}, a=a)
    assert found["f"][2, 2] == 0
    assert sorted(found["perm"]) == list(range(7))
    assert_product(*unpacked(found["f"]), a[found["perm"]])


@pytest.mark.parametrize("method", ELIMINATING)
@pytest.mark.parametrize("position", [0, 6])
def test_a_zero_pivot_is_an_error_that_names_its_position(machine, method, position):
    lower, upper = np.tril(np.ones((7, 7))), np.triu(np.ones((7, 7)))
    upper[position, position] = 0
    data = {"a": lower @ upper}
    program = compiled(UNPIVOTED, machine, {"f.method": method, "f.grid": "3x2"}, data)
    with pytest.raises(tw.Error, match=rf"zero pivot at position \[{position}, {position}\]"):
        tw.run(program, data)


@pytest.mark.parametrize(
    ("rows", "columns", "grid"),
    [(6, 6, "3x3"), (13, 7, "4x2"), (9, 5, "4x4"), (6, 1, "3x1"), (1, 1, "1x1"), (5, 4, "1x1")],
)
def test_qr_gives_an_orthogonal_q_and_the_r_of_scipy(machine, rows, columns, grid):
    a, room = normal(rows, columns), 4 * rows * UNIT
    found = outputs(QR, machine, {"q.grid": grid}, a=a)
    q, r = found["q"].astype(np.float64), found["r"]
    assert_allclose(q.T @ q, np.eye(columns), rtol=0, atol=room)
    assert_allclose(q @ r, a, rtol=0, atol=room * np.linalg.norm(a, 2))
    expected = scipy.linalg.qr(a.astype(np.float64), mode="economic")[1]
    expected *= np.sign(np.diag(expected))[:, None]
    for upper in (r, outputs(ONLY_R, machine, {"r.grid": grid}, a=a)["r"]):
        assert not np.tril(upper, -1).any()
        assert_allclose(upper, expected, rtol=0, atol=room * np.linalg.norm(a, 2))


@pytest.mark.parametrize(("rows", "columns", "grid"), [(13, 7, "3x2"), (8, 8, "4x4"), (41, 4, "4x2"), (6, 1, "1x1")])
def test_q_by_replayed_rotations_is_the_q_beside_the_operand(machine, rows, columns, grid):
    a = normal(rows, columns)
    beside, replayed = (outputs(QR, machine, {"q.q": way, "q.grid": grid}, a=a) for way in ("beside", "replayed"))
    assert_array_equal(replayed["r"], beside["r"])
    assert_allclose(replayed["q"], beside["q"], atol=1e-5)


def test_the_memory_of_a_reduced_q_follows_the_size_of_the_operand():
    machine = tw.load_machine("wse2", "8x2")
    programs = [compiled(QR, machine, {"q.grid": "all"}, {"a": np.empty((rows, 15))}) for rows in (400, 800)]
    small, large = (program.peak_tile_bytes - machine.reserved_bytes for program in programs)
    assert large < 2.1 * small
    assert large < 7 * 4 * 800 * 16 / machine.tile_count


def test_qr_of_a_matrix_with_a_zero_column_keeps_q_orthogonal(machine):
    a = normal(8, 5) * np.float32([1, 0, 1, 1, 1])
    found = outputs(QR, machine, {"q.grid": "2x2"}, a=a)
    assert_allclose(found["q"].T @ found["q"], np.eye(5), atol=1e-5)
    assert_allclose(found["q"] @ found["r"], a, atol=1e-5)


@pytest.mark.parametrize("method", ELIMINATING)
def test_factorizations_take_computed_values_and_feed_other_ops(machine, method):
    body = "f, perm = lu(transpose(a) * 2)\nq, r = qr(f)\nback = q @ r - f\nb = gather(a, perm)\noutput back, b"
    a = normal(7, 7)
    found = outputs(body, machine, {"f.method": method, "f.grid": "2x3", "q.grid": "3x2"}, a=a)
    assert_allclose(found["back"], 0, atol=1e-4)
    assert_array_equal(found["b"], a[scipy.linalg.lu(a.T)[0].argmax(axis=0)])


def test_the_qr_algorithm_runs_inside_repeat(machine):
    body = "h = a\nrepeat i in 3 {\nq, r = qr(h)\nh = r @ q\n}\noutput h"
    a = expected = dominant(6, 6)
    for _ in range(3):
        q, r = np.linalg.qr(expected.astype(np.float64))
        signs = np.sign(np.diag(r))
        expected = (r * signs[:, None]) @ (q * signs)
    assert_allclose(outputs(body, machine, {"q.grid": "2x3"}, a=a)["h"], expected, atol=1e-4)


@pytest.mark.parametrize("method", CIRCULATING)
def test_a_circulating_product_starts_afresh_in_each_pass_of_repeat(machine, method):
    body = "h = a\nrepeat i in 3 {\nc = h @ b\nh = relu(c)\n}\noutput h"
    a, b = normal(5, 41).round(), normal(41, 41).round()
    expected = np.maximum(np.maximum(np.maximum(a @ b, 0) @ b, 0) @ b, 0)
    assert_array_equal(outputs(body, machine, {"c.method": method, "c.grid": "3x3"}, a=a, b=b)["h"], expected)


@pytest.mark.parametrize("method", ELIMINATING)
def test_lu_starts_afresh_in_each_pass_of_repeat(machine, method):
    body = "h = a\nrepeat i in 2 {\nf, perm = lu(h)\nh = gather(f, perm)\n}\noutput h"
    a = expected = normal(7, 7)
    for _ in range(2):
        permutation, lower, upper = scipy.linalg.lu(expected)
        expected = (np.tril(lower, -1) + upper)[permutation.argmax(axis=0)]
    assert_allclose(outputs(body, machine, {"f.method": method, "f.grid": "3x2"}, a=a)["h"], expected, atol=1e-4)


@pytest.mark.parametrize("method", CIRCULATING)
def test_a_param_that_circulates_is_intact_for_the_next_run(machine, method):
    graph = tw.parse("input a: f32[6, 48]\nparam b: f32[48, 48]\n" + PRODUCT)
    program = tw.compile(graph, machine, {"c.method": method, "c.grid": "3x3"}, effort=0)
    a, b = normal(6, 48), normal(48, 48)
    session = tw.Session(program, {"b": b})
    for left in (a, a[::-1]):
        assert_product(left, b, session.run({"a": left}).outputs["c"])


@pytest.mark.parametrize("body", [UNPIVOTED, ONLY_R], ids=["lu", "qr"])
def test_a_matrix_that_is_factored_is_intact_for_its_other_readers(machine, body):
    a = dominant(8, 8)
    assert_array_equal(outputs(body + "\ntwice = a + a\noutput twice", machine, {}, a=a)["twice"], 2 * a)


@pytest.mark.parametrize("body", [UNPIVOTED, PIVOTED, ONLY_R, QR], ids=["lu", "pivoted", "r", "qr"])
def test_a_factorization_that_skips_its_last_passes_fails_the_check(machine, body):
    data = {"a": dominant(8, 8)}
    program = compiled(body, machine, {f"{body[0]}.grid": "2x2"}, data)
    low = program.built.low
    steps = tuple(replace(step, count=step.count - 2) if isinstance(step, Loop) else step for step in low.steps)
    broken = replace(program, built=Built(program.built.plan, replace(low, steps=steps)))
    assert tw.run(program, data, check=True).check.passed
    assert not tw.run(broken, data, check=True).check.passed


@pytest.mark.parametrize("body", [UNPIVOTED, PIVOTED, ONLY_R, QR], ids=["lu", "pivoted", "r", "qr"])
def test_a_factorization_of_ordinary_numbers_stays_in_range(machine, body):
    """Or each run would be repeated with the check."""
    data = {"a": dominant(13, 7)}
    session = tw.Session(compiled(body, machine, {f"{body[0]}.grid": "3x2"}, data))
    session.run(data)
    assert not session._runner._loaded.device.findings.left_range


def test_an_elimination_that_overflows_is_an_error(machine):
    data = {"a": np.array([[1, 2e38], [-3, 2e38]], np.float32)}
    with pytest.raises(tw.Error, match=r"`f` \(lu\)"):
        tw.run(compiled(UNPIVOTED, machine, {}, data), data)


def test_cannon_with_blocks_of_64_by_64_is_refused_for_sram(examples):
    machine, recipe = tw.load_machine("wse2", "2x2"), examples / "recipes/cannon-published.toml"
    tw.compile(tw.load(examples / "matmul.tw", {"N": 64}), machine, recipe=recipe, effort=0)
    with pytest.raises(tw.Error, match=r"does not fit: tile \d+ needs"):
        tw.compile(tw.load(examples / "matmul.tw", {"N": 128}), machine, recipe=recipe, effort=0)


def test_overlapped_cannon_beats_blocking_cannon(examples):
    graph, machine = tw.load(examples / "matmul.tw", {"N": 96}), tw.load_machine("wse2", "6x6")
    blocking, overlapped = (
        tw.run(tw.compile(graph, machine, {"c.method": method, "c.grid": "all"}, effort=0), timing_only=True).cycles
        for method in ("cannon", "cannon-overlap")
    )
    assert overlapped < blocking


@pytest.mark.parametrize(("model", "recipe"), [("lu", "lu"), ("qr", "qr"), ("matmul", "cannon")])
def test_a_tile_program_is_one_loop_whose_length_does_not_depend_on_the_size(cli, examples, model, recipe):
    words = (examples / f"{model}.tw", "--recipe", examples / f"recipes/{recipe}-published.toml", "--effort", 0)
    small, large = (
        cli(
            "compile", *words, "--machine", "wse2", "--tiles", "3x3", "--dim", f"N={n}", "--emit", "low", "--tile", 4
        ).out
        for n in (12, 48)
    )
    assert small.count("\nloop ") == 1
    assert all(word in small.partition("\nloop ")[2] for word in ("call", "send", "receive"))
    assert len(small.splitlines()) == len(large.splitlines())


def test_the_wavefront_of_lu_shows_in_the_profile(examples):
    graph, machine = tw.load(examples / "lu.tw", {"N": 32}), tw.load_machine("wse2", "4x4")
    program = tw.compile(graph, machine, recipe=examples / "recipes/lu-published.toml", effort=0)
    profile = tw.run(program, timing_only=True).profile
    diagonal = [profile.query(kernel="lu_eliminate", by="pass", tile=tile)["pass"] for tile in (0, 5, 10, 15)]
    assert [passes.max() // 8 for passes in diagonal] == [0, 1, 2, 3]
    late = profile.query(kernel="lu_eliminate", by="tile", cycles=range(profile.cycles * 9 // 10, profile.cycles))
    assert late["tile"].tolist() == [15]


def test_a_padded_product_that_the_host_reads_is_planned_apart_from_one_read_through_a_view():
    declared = "".join(f"input {name}: f32[7, 7]\n" for name in "abcd")
    graph = tw.parse(declared + "y = a @ b\nz = c @ d\nflat = reshape(z, [-1])\noutput y, flat")
    program = tw.compile(graph, tw.load_machine("wse2", "2x2"), {"y.method": "summa", "z.method": "summa"}, effort=0)
    a, b, c, d = arrays = np.random.default_rng(0).integers(-3, 4, (4, 7, 7))
    outputs = tw.run(program, dict(zip("abcd", arrays, strict=True))).outputs
    assert_array_equal(outputs["y"], a @ b)
    assert_array_equal(outputs["flat"], (c @ d).ravel())
