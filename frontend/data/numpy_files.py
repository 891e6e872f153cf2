"""NumPy's `.npy` and `.npz`, with the narrow floats that ml_dtypes adds."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.formats import numpy_type
from tilewright.base.saving import Kind
from tilewright.frontend.data.header import Header

_LONGEST_HEADER = 1 << 16
_CHUNK_BYTES = 1 << 24
_MARK = b"Outputs of Tilewright"  # which tells them from a user's own arrays
# NumPy has no codes for these types. It saves E5M2 under one that it cannot read back, and the others as raw bytes,
# of which only bfloat16 has two.
_E5M2_CODE = b"'<f1'"


class Npy:
    """One array, whose key is the file's name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.keys = [path.stem]
        self.header(path.stem)

    def _open(self, key: str) -> IO[bytes]:
        return self.path.open("rb")

    def header(self, key: str) -> Header:
        with self._open(key) as stream:
            return self._read_header(key, stream)[0]

    def read(self, key: str) -> Array:
        with self._open(key) as stream:
            header, by_columns = self._read_header(key, stream)
            array = np.empty(header.shape[::-1] if by_columns else header.shape, header.dtype)
            raw = array.reshape(-1).view(np.uint8)
            for start in range(0, len(raw), _CHUNK_BYTES):
                chunk = raw[start : start + _CHUNK_BYTES]
                if len(content := stream.read(len(chunk))) < len(chunk):
                    raise EOFError(f"`{key}` ends early")
                chunk[:] = np.frombuffer(content, np.uint8)
            if stream.read(1):
                message = f"`{key}` in {self.path} has more bytes than its shape {list(header.shape)} calls for"
                raise Error(message, help="save one array in each .npy file")
        return array.T if by_columns else array

    def _read_header(self, key: str, stream: IO[bytes]) -> tuple[Header, bool]:
        is_short = np.lib.format.read_magic(stream) == (1, 0)
        length = stream.read(2 if is_short else 4)
        text = stream.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER))
        parse = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = parse(io.BytesIO(length + text.replace(_E5M2_CODE, b"'|V1'")))
        if dtype.hasobject:
            raise Error(f"`{key}` in {self.path} holds pickled objects", help="save it as an array of numbers")
        if dtype == np.dtype("V1") and _E5M2_CODE in text:
            return Header(shape, numpy_type("float8_e5m2")), by_columns
        if dtype == np.dtype("V1"):
            message = f"`{key}` in {self.path} is raw bytes: NumPy does not record which kind of FP8 they are"
            raise Error(message, help="save it in a .safetensors file, which does, or as float32")
        return Header(shape, numpy_type("bfloat16") if dtype == np.dtype("V2") else dtype), by_columns


class Npz(Npy):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._archive = zipfile.ZipFile(path)
        self.keys = [name.removesuffix(".npy") for name in self._archive.namelist() if name.endswith(".npy")]

    def _open(self, key: str) -> IO[bytes]:
        return self._archive.open(f"{key}.npy")


def write_outputs(arrays: Mapping[str, Array], file: IO[bytes]) -> None:
    # np.savez would take an output named `file` for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _MARK
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _model_of(path: Path) -> str | None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_MARK)))  # a zip ends with its comment
        return "" if file.read() == _MARK and zipfile.is_zipfile(file) else None


OUTPUTS = Kind("a file of outputs", _model_of)
