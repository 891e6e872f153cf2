"""The `.twp` file: one zip of a JSON manifest and `.npy` columns."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import Error
from tilewright.base.files import PathLike, with_leaves
from tilewright.base.saving import Kind
from tilewright.runtime.profile.manifest import FORMAT, Manifest
from tilewright.runtime.profile.migration import migrate
from tilewright.runtime.timing.spans import LINK_COLUMNS, PATH_COLUMNS, SPAN_COLUMNS, Columns

TABLES = {"spans": SPAN_COLUMNS, "path": PATH_COLUMNS, "links": LINK_COLUMNS, "tiles": ("bytes",)}
MANIFEST = "manifest.json"
MAX_UNPACKED_BYTES = 1 << 30
MAX_MANIFEST_BYTES = 64 << 20
MAX_ROWS = 40_000_000
MAX_ENTRY = 1 << 62
_DAMAGE = (KeyError, ValueError, EOFError, zlib.error, RuntimeError, msgspec.MsgspecError)


class _Version(msgspec.Struct):
    format: int


class _Named(msgspec.Struct):
    name: str


class _Subject(_Version):
    model: _Named


def _model_of(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(MANIFEST) as member:
            return msgspec.json.decode(member.read(MAX_MANIFEST_BYTES), type=_Subject).model.name
    except (zipfile.BadZipFile, *_DAMAGE):
        return None


PROFILE = Kind("a profile", _model_of)


def write(file: IO[bytes], manifest: Manifest, tables: Mapping[str, Columns]) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes) -> None:
            # A ZipInfo has no date of its own, so equal runs give equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)

        add(MANIFEST, msgspec.json.format(_encoded(manifest), indent=1))
        for table, names in TABLES.items():
            for name in names:
                column, content = tables[table][name], io.BytesIO()
                np.save(content, column.astype(np.min_scalar_type(column.max(initial=0))))
                add(f"{table}/{name}.npy", content.getvalue())


def _encoded(manifest: Manifest) -> bytes:
    try:
        return msgspec.json.encode(manifest)
    except UnicodeEncodeError:  # a file's name need not be UTF-8
        return msgspec.json.encode(with_leaves(msgspec.to_builtins(manifest), _encodable))


def _encodable(leaf: object) -> object:
    return leaf.encode(errors="replace").decode() if isinstance(leaf, str) else leaf


def load(path: PathLike) -> tuple[Manifest, dict[str, Columns]]:
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(archive, path)
            tables: dict[str, Columns] = {
                table: {name: _column(archive, f"{table}/{name}.npy") for name in names}
                for table, names in TABLES.items()
            }
    except OSError as problem:
        raise Error(f"cannot read {path}: {problem.strerror or problem}") from None
    except zipfile.BadZipFile as problem:
        raise Error(f"{path} is not a Tilewright profile, or is damaged or cut short ({problem})") from None
    except _DAMAGE as problem:
        raise damaged(path, str(problem.args[0] if problem.args else "it ends early")) from None
    for table, columns in tables.items():
        if len({len(column) for column in columns.values()}) > 1:
            raise damaged(path, f"the columns of `{table}` differ in length")
    return manifest, tables


def damaged(path: PathLike, reason: str) -> Error:
    return Error(f"the profile {path} is damaged: {reason}")


def _manifest(archive: zipfile.ZipFile, path: PathLike) -> Manifest:
    if MANIFEST not in archive.namelist():
        raise Error(f"{path} is not a Tilewright profile: it has no {MANIFEST}")
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES or archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        limits = f"{MAX_UNPACKED_BYTES >> 20} MiB in all and {MAX_MANIFEST_BYTES >> 20} MiB of manifest"
        raise Error(f"{path} unpacks to {unpacked:,} bytes, above the limit of {limits}")
    with archive.open(MANIFEST) as member:
        text = member.read(MAX_MANIFEST_BYTES)
    try:
        version = msgspec.json.decode(text, type=_Version).format
    except msgspec.MsgspecError:
        raise Error(f"{path} is not a Tilewright profile: its {MANIFEST} gives no format") from None
    if version > FORMAT:
        raise Error(
            f"{path} has profile format {version}, which is newer than this Tilewright's {FORMAT}",
            help="upgrade Tilewright",
        )
    return migrate(msgspec.json.decode(text, type=Manifest))


def _column(archive: zipfile.ZipFile, name: str) -> Ints:
    with archive.open(name) as member:
        try:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
            raise ValueError(f"{name} has no .npy header") from None
        if len(shape) != 1 or dtype.kind != "u" or not 0 <= shape[0] <= MAX_ROWS:
            raise ValueError(f"{name} is not a column of at most {MAX_ROWS:,} unsigned integers")
        content = member.read(math.prod(shape) * dtype.itemsize)
    column = np.frombuffer(content, dtype, shape[0])
    if int(column.max(initial=0)) > MAX_ENTRY:
        raise ValueError(f"{name} holds a number that is too large")
    return column.astype(np.int64)
