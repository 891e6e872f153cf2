"""Reading users' text, and writing files that appear whole or not at all."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from tilewright.base.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 8 << 20


def read_text(path: PathLike) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except OSError as problem:
        raise Error(f"cannot read {path}: {problem.strerror}") from None
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text", help="save it as UTF-8") from None
    if len(text) > MAX_TEXT_BYTES:
        raise Error(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file")
    return text


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        raise Error(f"{path} is not valid TOML: {problem}") from None


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete."""
    target = Path(path)
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as problem:
        raise Error(f"cannot write {path}: {problem.strerror}") from None
