"""Data files as people save them give their true values, or an error that names the cause."""

import gzip
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file
from scipy import sparse

import tilewright as tw
from tilewright.base.formats import FORMATS
from tilewright.frontend.data.binding import bind, load_data
from tilewright.report.command import command_for

W = np.array([[0.5, -1.5, 3], [0, 96, -0.25]], np.float32)  # exact in every float here
MODEL = "input x: f32[2]\nparam w: f32[2, 3]\ny = reshape(x, [1, 2]) @ w\noutput y\n"
MATRIX = "%%MatrixMarket matrix coordinate real general\n% a comment, 1D\n2 3 2\n1 1 150\n2 3 -4\n"
NARROW = ["bfloat16", "float8_e5m2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bound(source, *files):
    return bind(tw.parse(source), load_data(files))


@pytest.mark.parametrize("declared", [name for name, kind in FORMATS.items() if kind.is_float and not kind.block])
@pytest.mark.parametrize(
    ("suffix", "stored"),
    [(suffix, stored) for suffix in ("npy", "npz", "safetensors") for stored in NARROW]
    + [("safetensors", stored) for stored in ("float8_e4m3fn", "float8_e4m3fnuz")],
)
def test_narrow_floats_load_into_any_float_type(suffix, stored, declared):
    array = W.astype(getattr(ml_dtypes, stored))
    np.save("w.npy", array), np.savez_compressed("w.npz", w=array), save_file({"a": W, "w": array}, "w.safetensors")
    found = bound(f"param w: {declared}[2, 3]\noutput w", f"w.{suffix}")
    np.testing.assert_array_equal(found.values["w"], W)


@pytest.mark.parametrize("stored", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn", "int4"])
@pytest.mark.parametrize("file", ["w.npy", "w.npz"])
def test_a_type_that_numpy_does_not_record_is_never_guessed(file, stored):
    array = np.array([1, -0.0, 448]).astype(getattr(ml_dtypes, stored))
    np.save("w.npy", array), np.savez("w.npz", w=array)
    with pytest.raises(tw.Error, match=r"\.safetensors"):
        bound("param w: f32[3]\noutput w", file)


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


@pytest.mark.parametrize("file", ["w.npy", "w.npz", "w.safetensors", "w.mtx.gz", "sparse.npz"])
def test_a_file_that_is_cut_anywhere_is_refused(file):
    np.save("w.npy", W), np.savez("w.npz", w=W), save_file({"w": W}, "w.safetensors")
    Path("w.mtx.gz").write_bytes(gzip.compress(MATRIX.encode())), sparse.save_npz("sparse.npz", sparse.csr_array(W))
    whole = Path(file).read_bytes()
    for length in range(len(whole) - 1, -1, -7):
        Path(file).write_bytes(whole[:length])
        with pytest.raises(tw.Error, match="not a valid"):
            dict(load_data(file))


def test_an_npy_file_of_two_arrays_is_refused():
    with Path("w.npy").open("wb") as file:
        np.save(file, W), np.save(file, -W)
    with pytest.raises(tw.Error, match="more bytes than its shape"):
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
    + [MATRIX.replace("\n", "\r")]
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
    with pytest.raises(tw.Error, match="cut short"):
        load_data("a.mtx")
    Path("a.mtx").write_text(MATRIX.replace("2 3 2", f"{10**13} 3 2"))
    with pytest.raises(tw.Error, match="but `rowptr` needs"):
        bound("param rowptr: i32[3]\noutput rowptr", "a.mtx")


def test_a_dense_matrix_market_file_is_held_to_its_size():
    Path("a.mtx").write_text("%%MatrixMarket matrix array real general\n0 3\n")
    assert load_data("a.mtx")["rowptr"].tolist() == [0]
    Path("a.mtx").write_text("%%MatrixMarket matrix array real general\n1000000 1000000\n1\n")
    with pytest.raises(tw.Error, match="cut short"):
        load_data("a.mtx")


@pytest.mark.parametrize(
    ("kind", "entries", "wanted"),
    [
        ("array real symmetric\n2 2", ["1", "2", "3"], [1, 2, 2, 3]),
        ("array real skew-symmetric\n3 3", ["1", "2", "3"], [-1, -2, 1, -3, 2, 3]),
        ("array real general\n2 2", ["1", "2", "3", "4"], [1, 3, 2, 4]),
        ("coordinate real symmetric\n3 3 3", ["1 1 1", "2 1 2", "1 3 3"], [1, 2, 3, 2, 3]),
    ],
)
def test_a_matrix_market_file_has_exactly_the_entries_that_it_calls_for(kind, entries, wanted):
    def values(lines):
        Path("a.mtx").write_text("\n\n".join([f"%%MatrixMarket matrix {kind}", *lines, ""]))
        return load_data("a.mtx")["values"].tolist()

    assert values(entries) == wanted
    for lines in (*(entries[:count] for count in range(len(entries))), entries + entries[:1]):
        with pytest.raises(tw.Error, match=f"has {len(lines)} entries"):
            values(lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("coordinate real symmetric\n2 2 2\n2 1 5\n1 2 5", "both sides of the diagonal"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 5", "on the diagonal"),
        ("array real symmetric\n2 3\n1\n2\n3", "cannot be `symmetric`"),
        ("coordinate real general\n2 2 1\n3 1 5", "not a valid"),
        ("coordinate real general\n2 2 1\n0 1 5", "not a valid"),
    ],
)
def test_a_matrix_market_file_that_contradicts_itself_is_refused(text, cause):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix {text}\n")
    with pytest.raises(tw.Error, match=cause):
        load_data("a.mtx")


def test_a_misspelt_input_is_never_random_in_silence():
    graph = tw.parse(MODEL)
    with pytest.raises(tw.Error, match="the data has `X`, but the input is `x`"):
        tw.evaluate(graph, {"X": [1, 2], "w": W})
    with pytest.raises(tw.Error, match="nothing reads `tokens`"):
        tw.evaluate(graph, {"tokens": [1, 2], "w": W})
    with pytest.warns(UserWarning, match="no input `x`.*nothing reads its `tokens`"):
        tw.evaluate(graph, {"tokens": [1, 2], "w": W}, seed=0)
    assert not bind(graph, {"w": W}).suspicions


def test_a_seed_fills_the_params_that_the_data_lacks(cli):
    Path("m.tw").write_text(MODEL), np.save("x.npy", [1.0, 0])
    words, graph = ("m.tw", "--tiles", 1, "--data", "x.npy"), tw.parse(MODEL)
    assert "`--seed 0`, or in Python `seed=0`" in cli("run", *words).err
    run = cli("run", *words, "--seed", 0, "--save-outputs", "y.npz", "--json").json
    assert run["notices"] == ["the data has no param `w`, so it is random (seed 0)"]
    assert "--seed 0" in command_for(tw.load_profile(run["profile"]), "").text
    assert "--seed 0" in cli("compile", *words, "--seed", 0).out
    data, machine = {"x": [1.0, 0]}, tw.load_machine(tiles=1)
    program = tw.compile(graph, machine, data=data, seed=0)
    for outputs in (
        np.load("y.npz"),
        tw.run(program, data, seed=0).outputs,
        tw.Session(program, {}, seed=0).run(data).outputs,
        tw.ab(graph, machine, data=data, seed=0).b.outputs,
        tw.evaluate(graph, data, seed=0),
    ):
        np.testing.assert_array_equal(outputs["y"][0], bind(graph, None).values["w"][0])
    with pytest.raises(tw.Error, match="seed=0"):
        tw.run(program, data)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("m.pth", "torch.export.save"),
        ("m.pt", "torch.export.save"),
        ("m.safetensors", "with --data"),
        ("m.gguf", "GGUF"),
        ("m.pb", "a binary file"),
    ],
)
def test_a_binary_file_as_a_model_is_called_what_it_is(cli, name, words):
    np.savez("zip.npz", w=W)
    for content in (Path("zip.npz").read_bytes(), save({"w": np.zeros(2, "f")}), b"GGUF\3\0\0\0" + bytes(9 << 20)):
        Path(name).write_bytes(content)
        status, _, err = cli("run", name)
        assert status == 2 and words in err and "UTF-8" not in err


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_in_another_encoding_is_not_called_binary(encoding):
    Path("m.tw").write_text(f"{MODEL}# größer", encoding)
    with pytest.raises(tw.Error, match="save it as UTF-8"):
        tw.load("m.tw")
