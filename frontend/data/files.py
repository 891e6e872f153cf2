"""The arrays of data files, by key. Dense ones are read only when asked for."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, runtime_checkable

from safetensors import SafetensorError

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.files import PathLike
from tilewright.frontend.data.header import Header, WithHeaders
from tilewright.frontend.data.numpy_files import Npy, Npz
from tilewright.frontend.data.safetensors_files import Safetensors, shards
from tilewright.frontend.data.sparse_files import open_matrix_market, open_scipy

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
    except (*_DAMAGE, OverflowError, TypeError, SafetensorError) as problem:
        help = "it may be cut short; save or download it again"
        raise Error(f"{path} is not a valid {path.suffix} file: {problem}", help=help) from None


def _open_npz(path: Path) -> _File:
    file = Npz(path)
    is_sparse = {"format", "shape", "data"} <= set(file.keys) and file.header("format").dtype.kind in "SU"
    return open_scipy(path) if is_sparse else file


def _open_onnx(path: Path) -> _File:
    from tilewright.frontend.data.onnx_file import OnnxData

    return OnnxData(path)


def _open_pt2(path: Path) -> _File:
    # The first says which extra to install, and that has the second's too.
    from tilewright.frontend.pytorch import export_to_onnx  # isort: skip
    from tilewright.frontend.data.onnx_file import OnnxData

    return OnnxData(path, export_to_onnx(str(path), None, None))


_FORMATS: dict[str, Callable[[Path], _File]] = {
    ".npy": Npy,
    ".npz": _open_npz,
    ".safetensors": Safetensors,
    ".mtx": open_matrix_market,
    ".mtx.gz": open_matrix_market,
    ".onnx": _open_onnx,
    ".pt2": _open_pt2,
}


def array_files(paths: Iterable[PathLike]) -> list[Path]:
    """Each file once, with the shards of a checkpoint in place of its index."""
    files = [file for path in map(Path, paths) for file in (shards(path) if path.suffix.lower() == ".json" else [path])]
    return list({os.path.realpath(file): file for file in files}.values())


def _open(path: Path) -> _File:
    for ending, opener in _FORMATS.items():
        if path.name.lower().endswith(ending):
            with _reading(path):
                return opener(path)
    raise Error(f"cannot tell the format of {path}", help=f"use one of {', '.join(_FORMATS)}, .safetensors.index.json")


class DataFiles(WithHeaders):
    """The arrays of several files, by key."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        self._files: dict[str, _File] = {}
        self._deriving: list[_Deriving] = []
        for path in array_files(paths):
            file = _open(path)
            if isinstance(file, _Deriving):
                self._deriving.append(file)
            for key in file.keys:
                if key in self._files:
                    message = f"the key `{key}` is in both {self._files[key].path} and {path}"
                    raise Error(message, help="remove it from one of them")
                self._files[key] = file

    def is_nameless(self, key: str) -> bool:
        """Whether the key is only the name of a file."""
        return type(self._files[key]) is Npy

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
