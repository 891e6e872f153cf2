"""Number formats, diagnostics, files and table helpers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tilewright.base import arrays, files
from tilewright.base.dtypes import F8, F16, I32, DType
from tilewright.base.errors import Error, Source, Span, listing, suggest


@pytest.mark.parametrize(
    ("dtype", "values", "rounded"),
    [
        (F16, [2049, 2051, 65519, 65520, 2.0**-25], [2048, 2052, 65504, np.inf, 0]),
        (F8, [17, 19, 250, 1e6, -np.inf, np.nan], [16, 20, 240, 240, -240, np.nan]),
        (DType("f8", -4), [1.0625, 16, 2.0**-14, 2.0**-15], [1, 15, 2.0**-14, 0]),
        (I32, [1.9, -1.9, 3e9, -3e9, np.nan], [1, -1, 2**31 - 1, -(2**31), 0]),
    ],
    ids=["f16", "f8", "scaled f8", "i32"],
)
def test_each_type_rounds_and_saturates_as_documented(dtype, values, rounded):
    assert_array_equal(dtype.round(np.array(values, np.float32)), rounded)


def test_only_values_beyond_the_scaled_range_count_as_clipped():
    assert DType("f8", -4).clipped(np.array([15, -15, 15.5, -np.inf, np.nan])) == 2


def test_an_error_shows_its_place_with_a_caret_and_its_mend():
    span = Span(Source("m.tw", "first\n\ty = oops(x)\n"), 2, 6, 4)
    assert str(Error("no such op", span, "try `ops`")).splitlines() == [
        "m.tw:2:6: no such op",
        "2 |     y = oops(x)",
        "  |         ^^^^",
        "help: try `ops`",
    ]


def test_help_offers_the_nearest_name_and_a_bounded_list():
    assert suggest("gird", ["grid", "owners"], "keys") == "did you mean `grid`? keys: grid, owners"
    assert listing("abcde", most=2) == "a, b and 3 more"


@pytest.mark.parametrize("before", [None, b"old"])
def test_an_interrupted_write_leaves_the_directory_as_it_was(tmp_path, before):
    target = tmp_path / "out.bin"
    if before:
        target.write_bytes(before)
    with pytest.raises(KeyboardInterrupt), files.atomic_write(target) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before] * bool(before)


def test_a_write_that_cannot_happen_is_the_users_error(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(Error, match=r"cannot write .*taken"), files.atomic_write(tmp_path / "taken") as file:
        file.write(b"x")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\xff\xfe", "not UTF-8"), (b"#" * 101, "larger than the limit"), (b"a = ", "not valid TOML")],
    ids=["binary", "oversized", "malformed"],
)
def test_unreadable_text_is_refused_with_its_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 100)
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(Error, match=cause):
        files.read_toml(tmp_path / "file")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2**40])), max_size=12))
def test_the_table_helpers_group_rows_as_plain_python_does(rows):
    table = np.array(rows, np.int64).reshape(-1, 2)
    examples, kinds = arrays.distinct_rows(table)
    assert [rows[index] for index in examples] == sorted(set(rows))
    assert [rows[index] for index in examples[kinds]] == rows
    groups = {tuple(index for index, other in enumerate(rows) if other == row) for row in rows}
    assert {tuple(sorted(group)) for group in arrays.equal_rows(table)} == groups
    assert arrays.rank_within(kinds).tolist() == [rows[:index].count(row) for index, row in enumerate(rows)]
    assert arrays.sum_by(table[:, 0], table[:, 1], 4).tolist() == [sum(b for a, b in rows if a == k) for k in range(4)]
