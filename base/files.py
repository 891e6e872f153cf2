"""Reading users' text, and writing files that appear whole or not at all."""

import io
import os
import re
import tomllib
from collections.abc import Callable, Iterator, ValuesView
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from tilewright.base.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 8 << 20
MAX_NESTING = 100

_COLLECTIONS = (list, tuple, ValuesView)
_SAMPLE_BYTES = 1 << 12
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")
_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0?(?:[\t-\r -~]\0){8}")  # UTF-16 or UTF-32
_LONG_KEY = re.compile(rf"^(?:[^.#\n]++\.){{{10 * MAX_NESTING}}}", re.MULTILINE)


def as_argument(path: PathLike) -> str:
    """For a command line, which would take a name that starts with a dash for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


class NotText(Error):
    """A file that is binary, and not text in the wrong encoding."""


def read_text(path: PathLike) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except OSError as problem:
        raise Error(f"cannot read {path}: {problem.strerror}") from None
    wrong_encoding = Error(f"{path} is not UTF-8 text", help="save it as UTF-8")
    if _WIDE_TEXT.match(content):
        raise wrong_encoding
    if len(_CONTROL.findall(content, 0, _SAMPLE_BYTES)) > 1:  # one may be a slip, which the parser can point to
        raise NotText(f"{path} is a binary file, where text is needed")
    if len(content) > MAX_TEXT_BYTES:
        raise Error(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise wrong_encoding from None


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path), str(path))
    except tomllib.TOMLDecodeError as problem:
        raise Error(f"{path} is not valid TOML: {problem}") from None


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    """Within limits that whatever walks or prints the result can rely on."""
    too_deep = Error(f"{origin} is nested more than {MAX_NESTING} deep")
    too_long = Error(f"{origin} has an integer of more than 64 bits")
    if _LONG_KEY.search(text):  # tomllib takes quadratic time over one
        raise too_deep
    try:
        fields = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise too_long from None
    for depth, value in nested(fields):
        if depth > MAX_NESTING:
            raise too_deep
        if isinstance(value, int) and value.bit_length() > 64:
            raise too_long
    return fields


def nested(value: object) -> Iterator[tuple[int, object]]:
    """All that tables and lists hold, with its depth, the shallowest first."""
    level, depth = [value], 0
    while level:
        yield from ((depth, each) for each in level)
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level, depth = [each for items in inner if isinstance(items, _COLLECTIONS) for each in items], depth + 1


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of JSON values, with each key, text and number changed."""
    if isinstance(value, dict):
        return {change(key): with_leaves(entry, change) for key, entry in value.items()}
    return [with_leaves(entry, change) for entry in value] if isinstance(value, list | tuple) else change(value)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise Error(f"cannot write {path}: {problem.strerror or problem}") from None


@contextmanager
def partial_file(target: Path) -> Iterator[Path]:
    """A hidden name beside `target` that nothing else has. What is still there at the end is deleted."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.parent / f".{target.name[:40]}.{os.urandom(6).hex()}.partial"
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete. What a user asks for is written by `base.saving`."""
    with writing(path), partial_file(Path(path)) as partial:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
