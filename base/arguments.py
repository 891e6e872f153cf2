"""Checks on what a caller hands to the Python API."""

import os
from collections.abc import Mapping
from numbers import Integral
from types import UnionType

from tilewright.base.errors import Error


def require(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    if not isinstance(value, kind):
        raise Error(
            f"`{name}` is {'None' if value is None else f'of type {type(value).__name__}'}", help=f"pass {wanted}"
        )


def require_path(name: str, value: object, wanted: str = "a path") -> None:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    require(name, text, str, wanted)
    if "\0" in str(text):
        raise Error(f"`{name}` has a null character, which no path has", help=f"pass {wanted}")


def spelled(value: object) -> str:
    """As on the command line, where the grid `(2, 4)` is `2x4`."""
    if not isinstance(value, tuple | list) or not value:
        return str(value)
    if any(isinstance(part, int) and part.bit_length() > 64 for part in value):
        raise Error("the parts of a grid must be integers of 64 bits")
    return "x".join(map(str, value))


def require_named(name: str, value: object) -> None:
    """None, or a mapping whose keys are text."""
    require(name, value, Mapping | None, "a dictionary with names for keys")
    for key, entry in value.items() if isinstance(value, Mapping) else ():
        require(f"a key of {name}", key, str, "a name")
        if isinstance(entry, Integral) and int(entry).bit_length() > 64:
            raise Error(f"`{key}` in `{name}` must be an integer of 64 bits")
