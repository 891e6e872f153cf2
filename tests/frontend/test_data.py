import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tilewright.base.errors import Error
from tilewright.frontend.data.binding import bind, load_data
from tilewright.frontend.language.parser import parse

pytestmark = pytest.mark.filterwarnings("error")

MATRIX = np.arange(6).reshape(2, 3)


def bound(declaration, data, seed=None):
    return bind(parse(f"{declaration}\noutput w"), data, seed)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "<f2", ">i8", "u1", ml_dtypes.bfloat16])
@pytest.mark.parametrize("declared", ["f16", "f8<-1>"])
def test_npz_of_any_type_and_order(tmp_path, dtype, declared):
    np.savez_compressed(tmp_path / "d.npz", w=np.asfortranarray(MATRIX.astype(dtype)))
    w = bound(f"param w: {declared}[2, 3]", load_data([tmp_path / "d.npz"])).values["w"]
    assert w.dtype == np.float32 and w.flags.c_contiguous
    np.testing.assert_array_equal(w, MATRIX)


def test_a_stack_across_files(tmp_path):
    save_file({"l.0.w": MATRIX[0].astype(ml_dtypes.bfloat16)}, tmp_path / "a.safetensors")
    np.savez(tmp_path / "b.npz", **{"l.1.w": MATRIX[1], "unread": np.array([None])})
    data = load_data([tmp_path / "a.safetensors", tmp_path / "b.npz"])
    np.testing.assert_array_equal(bound('param w: f16[2, 3] from "l.{}.w"', data).values["w"], MATRIX)


def test_the_name_serves_when_the_key_is_absent():
    w = bound('param w: i32[2, 3] from "l.{}.w"', {"w": MATRIX}).values["w"]
    assert w.dtype == np.int32
    np.testing.assert_array_equal(w, MATRIX)


def test_float64_is_rounded_once():
    assert bound("input w: f16", {"w": 2049 + 1e-9}).values["w"] == 2050


@pytest.mark.parametrize(
    ("declared", "held", "beyond"),
    [
        ("f16", {65519.0: 65504, -np.inf: -np.inf}, [65520.0, -1e9, 70000, np.float32(1e6)]),
        ("bf16", {2.0**127: 2.0**127}, [np.finfo("f").max]),
        ("f32", {np.inf: np.inf}, [1e300]),
        ("f8", {247.0: 240}, [250.0, np.inf, ml_dtypes.float8_e4m3fn(448)]),
        ("f8<-4>", {-15.4: -15}, [-16]),
    ],
)
@pytest.mark.parametrize("family", ["input", "param", "state"])
def test_data_is_rounded_and_never_overflows_or_clips(family, declared, held, beyond):
    for given, wanted in held.items():
        assert bound(f"{family} w: {declared}[1]", {"w": [given]}).values["w"] == wanted
    for given in beyond:
        with pytest.raises(Error, match=f"which does not fit {declared}"):
            bound(f"{family} w: {declared}[1]", {"w": np.array([given])}).unrounded["w"]


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn])
def test_a_quantized_weight_is_not_read_without_its_scale(dtype):
    data = {"fc.weight": MATRIX.astype(dtype), "fc.weight_scale": 0.5}
    with pytest.raises(Error, match="is quantized, and nothing reads"):
        bound('param w: f16[2, 3] from "fc.weight"', data)
    assert bound('param w: f16[2, 3] from "fc.weight"\nparam s: f16 from "fc.weight_scale"', data).values["s"] == 0.5


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"model.l.0.w": 1}, "nothing reads `model.l.0.w`"),
        ({"kernel": [1, 2, 3]}, "nothing reads `kernel`"),
        ({"l.1.w": [1, 2, 3]}, "no key `l.0.w`"),
    ],
)
def test_a_seed_never_stands_in_for_a_param_that_the_data_seems_to_have(data, words):
    with pytest.raises(Error, match=words):
        bound('param w: f32[2, 3] from "l.{}.w"', data, seed=1)


@pytest.mark.parametrize(
    ("declaration", "data", "words"),
    [
        ('param w: f32[2] from "fc1.weight"', {"fc1.weights": [1, 2]}, "nothing reads `fc1.weights`"),
        ('param w: f32[2] from "w{}"', {"w0": 1.0}, "no key `w1`"),
        ("param w: f32[3, 2]", {"w": MATRIX}, r"shape \[2, 3\], but `w` needs \[3, 2\]"),
        ("param w: i32[1]", {"w": [2**31]}, "does not fit i32"),
        ("input w: bool[1]", {"w": [2]}, "does not fit bool"),
        ("input w: i32[1]", {"w": [0.5]}, "is float64"),
        ("input w: f32[1]", {"w": [1j]}, "is complex128"),
        ("input w: f32[2]", {"w": [[1], [1, 2]]}, "not an array"),
        ("input w: f32[2]", [1, 2], "pass a mapping"),
    ],
)
def test_wrong_data_is_refused_at_once(declaration, data, words):
    with pytest.raises(Error, match=words):
        bound(declaration, data)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_missing_and_damaged_files(tmp_path, suffix):
    path = tmp_path / f"d{suffix}"
    with pytest.raises(Error, match="cannot read"):
        load_data([path])
    path.write_bytes(b"not an archive")
    with pytest.raises(Error, match="not a valid"):
        load_data([path])


def test_other_wrong_files(tmp_path):
    np.savez(tmp_path / "a.npz", w=np.array([None]))
    np.savez(tmp_path / "b.npz", w=MATRIX)
    with pytest.raises(Error, match="cannot tell the format"):
        load_data([tmp_path / "a.pt"])
    with pytest.raises(Error, match="is in both"):
        load_data([tmp_path / "a.npz", tmp_path / "b.npz"])
    with pytest.raises(Error, match="pickled"):
        bound("param w: f32[1]", load_data([tmp_path / "a.npz"]))


def test_a_float_param_is_read_only_on_request(tmp_path, monkeypatch):
    np.savez(tmp_path / "d.npz", w=MATRIX)
    monkeypatch.setattr(np.lib.format, "read_array", None)
    assert "w" in bound("param w: f32[2, 3]", load_data([tmp_path / "d.npz"])).values


def test_seeded_values_depend_on_the_name_and_the_seed_alone():
    w = bound("input w: f16[9]", None).values["w"]
    np.testing.assert_array_equal(w, bound("input v: f16[9]\ninput w: f16[9]", None).values["w"])
    assert not np.array_equal(w, bound("input w: f16[9]", None, seed=-1).values["w"])


@pytest.mark.parametrize("dtype", ["f16", "f8<-4>", "i32", "bool"])
def test_seeded_scalars_are_arrays(dtype):
    w = bound(f"input w: {dtype}", None).values["w"]
    assert isinstance(w, np.ndarray) and w.shape == ()


def test_seeded_scales():
    graph = parse("""
        input x: f32[50, 400]
        param a: f32[400, 100]
        param b: f32[2, 400, 100]
        param bias: f32[2, 400]
        repeat i in 2 { x = x @ a @ transpose(b[i]) + bias[i] }
        output x""")
    deviations = {name: array.std() for name, array in bind(graph, None).values.items()}
    assert deviations == pytest.approx({"x": 1, "a": 0.05, "b": 0.1, "bias": 0.5}, rel=0.1)
