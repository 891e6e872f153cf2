"""Data files as people save them give their true values, or an error that names the cause."""

import gzip
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from tilewright.base.formats import FORMATS
from tilewright.frontend.data.binding import bind, load_data

W = np.array([[0.5, -1.5, 3], [0, 96, -0.25]], np.float32)  # exact in every float here
MODEL = "input x: f32[2]\nparam w: f32[2, 3]\ny = reshape(x, [1, 2]) @ w\noutput y\n"
MATRIX = "%%MatrixMarket matrix coordinate real general\n% a comment, 1D\n2 3 2\n1 1 150\n2 3 -4\n"
NARROW = ["bfloat16", "float8_e4m3fnuz", "float8_e5m2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bound(source, *files):
    return bind(tw.parse(source), load_data(files))


@pytest.mark.parametrize("declared", [name for name, kind in FORMATS.items() if kind.is_float and not kind.block])
@pytest.mark.parametrize(
    ("suffix", "stored"),
    [(suffix, stored) for suffix in ("npy", "npz", "safetensors") for stored in NARROW]
    + [("safetensors", "float8_e4m3fn")],
)
def test_narrow_floats_load_into_any_float_type(suffix, stored, declared):
    array = W.astype(getattr(ml_dtypes, stored))
    np.save("w.npy", array), np.savez_compressed("w.npz", w=array), save_file({"a": W, "w": array}, "w.safetensors")
    found = bound(f"param w: {declared}[2, 3]\noutput w", f"w.{suffix}")
    np.testing.assert_array_equal(found.values["w"], W)
    is_ambiguous = suffix != "safetensors" and stored == "float8_e4m3fnuz"
    assert ["read as E4M3 FNUZ" in notice for notice in found.notices] == [True] * is_ambiguous


@pytest.mark.parametrize("array", [np.asfortranarray(W), W.astype(">f8"), W[0, 0], W[:0]])
def test_an_npy_file_keeps_its_order_and_shape(array):
    np.save("w.npy", array)
    np.testing.assert_array_equal(load_data("w.npy")["w"], array)


def test_an_npy_file_of_another_name_goes_where_it_alone_fits():
    np.save("w.npy", W), np.save("batch 1.npy", [1.0, 2.0]), np.save("batch 2.npy", [3.0, 4.0]), np.save("odd.npy", [1])
    found = bound(MODEL, "w.npy", "batch 1.npy")
    assert found.values["x"].tolist() == [1, 2]
    assert found.notices == ["`x` is read from batch 1.npy, which has its shape"]
    with pytest.raises(tw.Error, match="could be `x`"):
        bound(MODEL, "w.npy", "batch 1.npy", "batch 2.npy")
    with pytest.raises(tw.Error, match=r"(?s)odd.npy.*x: f32\[2\]"):
        bound(MODEL, "w.npy", "odd.npy")


def test_an_npy_file_that_is_cut_short_is_refused():
    np.save("w.npy", W)
    Path("w.npy").write_bytes(Path("w.npy").read_bytes()[:-1])
    with pytest.raises(tw.Error, match="cut short"):
        load_data("w.npy")["w"]


def test_a_checkpoint_is_read_through_its_index():
    Path("model").mkdir()
    save_file({"w": W}, "model/1.safetensors"), save_file({"x": W[0, :2].copy()}, "model/2.safetensors")
    index = Path("model/model.safetensors.index.json")
    index.write_text(json.dumps({"metadata": {}, "weight_map": {"w": "1.safetensors", "x": "2.safetensors"}}))
    values = bound(MODEL, index, "model/1.safetensors").values
    assert (values["w"].tolist(), values["x"].tolist()) == (W.tolist(), [0.5, -1.5])
    Path("model/2.safetensors").unlink()
    with pytest.raises(tw.Error, match=r"cannot read model/2\.safetensors"):
        load_data(index)
    index.write_text('{"hidden_size": 4}')
    with pytest.raises(tw.Error, match="not an index"):
        load_data(index)


@pytest.mark.parametrize(
    "text",
    [MATRIX.replace("150", spelling) for spelling in ("1.5D+02", "1.5d2", "+150.", ".15E3", "1500e-1 ", "150 % a note")]
    + [MATRIX.replace("real", "integer"), MATRIX.replace("\n", "\r\n"), MATRIX.replace(" ", "\t"), MATRIX.rstrip()]
    + ["\ufeff" + MATRIX + "\n\n", "%%MatrixMarket matrix array real general\n2 3\n150\n0\n0\n0\n0\n-4\n"],
)
def test_matrix_market_in_any_spelling(text):
    Path("a.mtx").write_bytes(text.encode())
    Path("a.mtx.gz").write_bytes(gzip.compress(text.encode()))
    for data in map(load_data, ("a.mtx", "a.mtx.gz")):
        assert [data[key].tolist() for key in ("rowptr", "columns", "values")] == [[0, 1, 2], [0, 2], [150, -4]]


@pytest.mark.parametrize(
    "text",
    [MATRIX.replace("150", spelling) for spelling in ("1,5", "1.5+02", "1 500", "1/2", "0x10", "1.5e", "")]
    + [MATRIX.replace("real", "integer").replace("150", "1.5"), MATRIX.replace("real", "pattern")],
)
def test_a_matrix_market_entry_is_never_half_read(text):
    Path("a.mtx").write_text(text)
    with pytest.raises(tw.Error, match=r"a\.mtx:4: `1 1"):
        load_data("a.mtx")


def test_a_matrix_market_file_that_overstates_its_size_takes_no_memory():
    Path("a.mtx").write_text(MATRIX.replace("2 3 2", f"2 3 {10**13}"))
    with pytest.raises(tw.Error, match="fewer lines"):
        load_data("a.mtx")
    Path("a.mtx").write_text(MATRIX.replace("2 3 2", f"{10**13} 3 2"))
    with pytest.raises(tw.Error, match="but `rowptr` needs"):
        bound("param rowptr: i32[3]\noutput rowptr", "a.mtx")


def test_a_dense_matrix_market_file_is_held_to_its_size():
    Path("a.mtx").write_text("%%MatrixMarket matrix array real general\n0 3\n")
    assert load_data("a.mtx")["rowptr"].tolist() == [0]
    Path("a.mtx").write_text("%%MatrixMarket matrix array real general\n1000000 1000000\n1\n")
    with pytest.raises(tw.Error, match="fewer lines"):
        load_data("a.mtx")


def test_a_misspelt_input_is_never_random_in_silence():
    program = tw.compile(tw.parse(MODEL), tw.load_machine(tiles=1), effort=0)
    with pytest.raises(tw.Error, match="the data has `X`, but the input is `x`"):
        tw.run(program, {"X": [1, 2], "w": W})
    with pytest.warns(UserWarning, match="no input `x`.*nothing reads its `tokens`"):
        assert "`tokens`" in tw.run(program, {"tokens": [1, 2], "w": W}).profile.manifest.notices[0]
    assert not bind(program.graph, {"w": W}).suspicions
