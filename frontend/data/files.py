"""Arrays in `.npz`, `.safetensors`, `.mtx` and `.onnx` files. Dense ones are read only when asked for."""

import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from safetensors import SafetensorError, safe_open

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.files import PathLike
from tilewright.base.formats import numpy_type
from tilewright.frontend.data.header import Header

_SAFETENSORS_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
# RuntimeError is what zipfile raises for an encrypted member or an unknown compression method.
_DAMAGE = (ValueError, EOFError, RuntimeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


class _File(Protocol):
    path: Path
    keys: list[str]

    def header(self, key: str) -> Header: ...

    def read(self, key: str) -> Array: ...


@runtime_checkable
class _Deriving(_File, Protocol):
    """A file that can compute arrays for keys that it does not list."""

    def derives(self, key: str) -> bool: ...


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise Error(f"cannot read {path}: {problem.strerror or problem}", help="check the path") from None
    except (*_DAMAGE, OverflowError, SafetensorError) as problem:
        help = "it may be cut short; save or download it again"
        raise Error(f"{path} is not a valid {path.suffix} file: {problem}", help=help) from None


def _meant_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy has no code for bfloat16, and saves it as two raw bytes."""
    return numpy_type("bfloat16") if stored == np.dtype("V2") else stored


class _Npz:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._archive = zipfile.ZipFile(path)
        self.keys = [name.removesuffix(".npy") for name in self._archive.namelist() if name.endswith(".npy")]

    def header(self, key: str) -> Header:
        with self._archive.open(f"{key}.npy") as member:
            if np.lib.format.read_magic(member) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        if dtype.hasobject:
            raise Error(f"`{key}` in {self.path} holds pickled objects", help="save it as an array of numbers")
        return Header(shape, _meant_dtype(dtype))

    def read(self, key: str) -> Array:
        dtype = self.header(key).dtype
        with self._archive.open(f"{key}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False).view(dtype)


class _Safetensors:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.open("rb").close()  # Python explains an unreadable path better than the library does
        with self._open() as file:
            self.keys: list[str] = file.keys()

    def _open(self) -> Any:
        """Mapped afresh for each use, so that the pages already read do not stay resident."""
        return safe_open(self.path, framework="numpy")

    def header(self, key: str) -> Header:
        with self._open() as file:
            entry = file.get_slice(key)
            shape, code = tuple(entry.get_shape()), entry.get_dtype()
        if code == "BF16":
            return Header(shape, numpy_type("bfloat16"))
        if code not in _SAFETENSORS_TYPES:
            raise Error(f"`{key}` in {self.path} has the unsupported type {code}", help="save it as F16 or F32")
        return Header(shape, _SAFETENSORS_TYPES[code])

    def read(self, key: str) -> Array:
        self.header(key)
        with self._open() as file:
            return np.asarray(file.get_tensor(key))


class _Sparse:
    """A SciPy matrix of any format, as the three arrays of CSR."""

    def __init__(self, path: Path, matrix: Any) -> None:
        from scipy.sparse import csr_array

        if getattr(matrix, "format", None) in ("csc", "bsr"):
            matrix.check_format(full_check=True)  # SciPy's conversions trust the indices
        if matrix.ndim != 2:
            raise Error(f"{path} holds a sparse array of shape {list(matrix.shape)}", help="save a matrix")
        rows = csr_array(matrix)
        self._arrays: dict[str, Array] = {"rowptr": rows.indptr, "columns": rows.indices, "values": rows.data}
        self.path = path
        self.keys = list(self._arrays)

    def header(self, key: str) -> Header:
        return Header(self._arrays[key].shape, self._arrays[key].dtype)

    def read(self, key: str) -> Array:
        return self._arrays[key]


def _open_npz(path: Path) -> _File:
    file = _Npz(path)
    if not {"format", "shape", "data"} <= set(file.keys) or file.header("format").dtype.kind not in "SU":
        return file
    from scipy.sparse import load_npz

    try:
        return _Sparse(path, load_npz(path))
    except (KeyError, TypeError) as problem:
        raise ValueError(f"its sparse matrix is incomplete ({problem})") from None


def _open_matrix_market(path: Path) -> _File:
    from scipy.io import mmread

    path.open("rb").close()
    return _Sparse(path, mmread(path))


def _open_onnx(path: Path) -> _File:
    from tilewright.frontend.data.onnx_file import OnnxData

    return OnnxData(path)


_FORMATS: dict[str, Callable[[Path], _File]] = {
    ".npz": _open_npz,
    ".safetensors": _Safetensors,
    ".mtx": _open_matrix_market,
    ".onnx": _open_onnx,
}


class DataFiles(Mapping[str, Array]):
    """The arrays of several files, by key."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        self._files: dict[str, _File] = {}
        self._deriving: list[_Deriving] = []
        for path in dict.fromkeys(map(Path, paths)):
            if path.suffix.lower() not in _FORMATS:
                raise Error(f"cannot tell the format of {path}", help=f"use one of {', '.join(_FORMATS)}")
            with _reading(path):
                file = _FORMATS[path.suffix.lower()](path)
            if isinstance(file, _Deriving):
                self._deriving.append(file)
            for key in file.keys:
                if key in self._files:
                    message = f"the key `{key}` is in both {self._files[key].path} and {path}"
                    raise Error(message, help="remove it from one of them")
                self._files[key] = file

    def _find(self, key: str) -> _File | None:
        return self._files.get(key) or next((file for file in self._deriving if file.derives(key)), None)

    def _holder(self, key: str) -> _File:
        if (file := self._find(key)) is None:
            raise KeyError(key)
        return file

    def header(self, key: str) -> Header:
        file = self._holder(key)
        with _reading(file.path):
            return file.header(key)

    def __getitem__(self, key: str) -> Array:
        file = self._holder(key)
        with _reading(file.path):
            return file.read(key)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._find(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
