"""Sparse matrices, in SciPy's `.npz` and in Matrix Market's text, as the three arrays of CSR."""

import codecs
import gzip
import io
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.data.header import Header

_INTEGER = rb"[-+]?[0-9]++"
_REAL = rb"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[ed][-+]?[0-9]++)?|inf(?:inity)?|nan)"
_VALUES = {b"pattern": [], b"integer": [_INTEGER + rb"(?:\.0*+)?"], b"complex": [_REAL, _REAL]}
_PREAMBLE = re.compile(
    rb"%%MatrixMarket\s+matrix\s+(?P<layout>\w+)\s+(?P<field>\w+).*\n(?:[ \t\r]*(?:%.*)?\n)*+(?P<sizes>.*)",
    re.IGNORECASE,
)


class Sparse:
    def __init__(self, path: Path, matrix: Any) -> None:
        from scipy.sparse import coo_array

        if getattr(matrix, "format", None) in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)  # SciPy's conversions trust the indices
        if matrix.ndim != 2:
            raise Error(f"{path} holds a sparse array of shape {list(matrix.shape)}", help="save a matrix")
        self.path = path
        self.keys = ["rowptr", "columns", "values"]
        self._matrix = coo_array(matrix) if isinstance(matrix, np.ndarray) else matrix

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        rows = self._matrix.tocsr()
        return dict(zip(self.keys, (rows.indptr, rows.indices, rows.data), strict=True))

    def header(self, key: str) -> Header:
        if key == "rowptr":  # a small file can have more rows than memory holds
            return Header((self._matrix.shape[0] + 1,), np.dtype(np.int64))
        return Header(self._arrays[key].shape, self._arrays[key].dtype)

    def read(self, key: str) -> Array:
        return self._arrays[key]


def open_scipy(path: Path) -> Sparse:
    from scipy.sparse import load_npz

    try:
        return Sparse(path, load_npz(path))
    except (KeyError, TypeError) as problem:
        raise ValueError(f"its sparse matrix is incomplete ({problem})") from None


def open_matrix_market(path: Path) -> Sparse:
    from scipy.io import mmread

    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    return Sparse(path, mmread(io.BytesIO(_checked(content.removeprefix(codecs.BOM_UTF8).lstrip(), path))))


def _checked(content: bytes, path: Path) -> bytes:
    """SciPy reads a number only as far as it understands it, and drops the rest of the line in silence."""
    if not (preamble := _PREAMBLE.match(content)):
        raise Error(
            f"{path} is not a valid .mtx file", help="start it with `%%MatrixMarket matrix`, and save it as UTF-8"
        )
    layout, field, entries = preamble["layout"].lower(), preamble["field"].lower(), content[preamble.end() :]
    numbers = [_INTEGER] * (2 if layout == b"coordinate" else 0) + _VALUES.get(field, [_REAL])
    line = rb"[ \t]*+(?:%b(?:[ \t]++%%.*)?)?[ \t\r]*+$" % rb"[ \t]++".join(numbers)
    if not re.fullmatch(rb"(\s*\b[0-9]{1,18}\b){%d}\s*" % (2 + (layout == b"coordinate")), preamble["sizes"]):
        raise ValueError("its first line after the comments is not its size")
    if wrong := re.search(rb"\n(?!%b)(.*)" % line, entries, re.MULTILINE | re.IGNORECASE):
        number = content.count(b"\n", 0, preamble.end() + wrong.end()) + 1
        text = wrong[1].strip().decode(errors="replace")
        raise Error(
            f"{path}:{number}: `{text}` is not an entry of this {field.decode()} matrix",
            help=f"an entry is {len(numbers)} numbers with spaces between, and a point before any decimals",
        )
    rows, columns, *stated = map(int, preamble["sizes"].split())
    fewest = stated[0] if stated else (rows * columns - min(rows, columns)) // 2  # a dense one may omit a triangle
    if fewest > entries.count(b"\n"):
        raise ValueError("it has fewer lines than its size calls for")
    if not stated and not rows * columns:  # SciPy would divide by zero, and end the process
        return b"%%%%MatrixMarket matrix coordinate real general\n%d %d 0\n" % (rows, columns)
    # Fortran writes exponents with a D, and SciPy refuses a plus sign.
    return content[: preamble.end()] + entries.translate(bytes.maketrans(b"dD", b"ee"), delete=b"+") + b"\n"
