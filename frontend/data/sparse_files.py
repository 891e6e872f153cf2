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
    rb"%%MatrixMarket\s+matrix\s+(?P<layout>\w+)\s+(?P<field>\w+)[ \t]*(?P<symmetry>[\w-]*).*\n"
    rb"(?:[ \t]*(?:%.*)?\n)*+(?P<sizes>.*)",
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
    from scipy.io import mminfo, mmread

    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    content = _checked(re.sub(rb"\r\n?", b"\n", content.removeprefix(codecs.BOM_UTF8).lstrip()), path)
    matrix = mmread(io.BytesIO(content))
    *_, stated, layout, _, symmetry = mminfo(io.BytesIO(content))
    if layout == "coordinate" and symmetry != "general":
        _require_one_triangle(matrix, stated, symmetry, path)
    return Sparse(path, matrix)


def _require_one_triangle(matrix: Any, stated: int, symmetry: str, path: Path) -> None:
    """SciPy lists the file's entries and then their mirror images, so one that is given on both sides counts twice."""
    rows, columns, values = matrix.row[:stated], matrix.col[:stated], matrix.data[:stated]
    help = "keep only the entries below the diagonal, or call the matrix `general` in the first line"
    places = np.maximum(rows, columns) + 1j * np.minimum(rows, columns)
    if np.isin(places[rows < columns], places[rows > columns]).any():
        raise Error(f"{path} is {symmetry}, but gives an entry on both sides of the diagonal", help=help)
    if symmetry == "skew-symmetric" and values[rows == columns].any():
        raise Error(f"{path} is {symmetry}, but has an entry on the diagonal", help=help)


def _checked(content: bytes, path: Path) -> bytes:
    """SciPy reads a number only as far as it understands it, and drops the rest of the line in silence."""
    if not (preamble := _PREAMBLE.match(content)):
        raise Error(
            f"{path} is not a valid .mtx file", help="start it with `%%MatrixMarket matrix`, and save it as UTF-8"
        )
    layout, field, entries = preamble["layout"].lower(), preamble["field"].lower(), content[preamble.end() :]
    numbers = [_INTEGER] * (2 if layout == b"coordinate" else 0) + _VALUES.get(field, [_REAL])
    line = rb"[ \t]*+(?:%b(?:[ \t]++%%.*)?)?[ \t]*+$" % rb"[ \t]++".join(numbers)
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
    symmetry = preamble["symmetry"].lower().decode()
    if symmetry != "general" and rows != columns:
        raise Error(f"{path} is {rows} by {columns}, so it cannot be `{symmetry}`", help="call it `general`")
    triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    wanted = stated[0] if stated else rows * columns if symmetry == "general" else triangle
    if (found := sum(1 for _ in re.finditer(rb"\n[ \t]*+[^\n]", entries))) != wanted:
        help = "it may be cut short; save or download it again" if found < wanted else "correct its first two lines"
        raise Error(f"{path} has {found:,} entries, but its size and symmetry call for {wanted:,}", help=help)
    if not stated and not rows * columns:  # SciPy would divide by zero, and end the process
        return b"%%%%MatrixMarket matrix coordinate real general\n%d %d 0\n" % (rows, columns)
    # Fortran writes exponents with a D, and SciPy refuses a plus sign.
    return content[: preamble.end()] + entries.translate(bytes.maketrans(b"dD", b"ee"), delete=b"+") + b"\n"
