"""Recipes: decisions by key, in a TOML file or in a saved profile."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from tilewright.base.errors import Error
from tilewright.base.files import PathLike, read_toml
from tilewright.base.saving import Kind
from tilewright.machine.loading import parameters
from tilewright.runtime.profile.profile import load_profile

FORMAT = 1


def read_recipe(path: PathLike) -> dict[str, str]:
    if Path(path).suffix == ".twp" or zipfile.is_zipfile(path):
        return {decision.key: decision.chosen for decision in load_profile(path).manifest.decisions}
    fields = read_toml(path)
    if (version := fields.pop("format", FORMAT)) != FORMAT:
        help = "upgrade Tilewright" if isinstance(version, int) and version > FORMAT else f"write `format = {FORMAT}`"
        raise Error(f"{path} has recipe format {version!r}, and this Tilewright reads {FORMAT}", help=help)
    entries = dict(parameters(fields))
    for key, value in entries.items():
        if type(value) not in (str, int):
            raise Error(f"{path}: the value of `{key}` is not text", help='write entries as "up.grid" = "9x27x6"')
    return {key: str(value) for key, value in entries.items()}


def _model_of(path: Path) -> str | None:
    try:
        fields = read_toml(path)
    except Error:
        return None
    is_recipe = fields.pop("format", None) == FORMAT and all(isinstance(value, str) for value in fields.values())
    return "" if is_recipe and "name" not in fields else None  # a machine's file has a format too


RECIPE = Kind("a recipe", _model_of)


def write_recipe(recipe: Mapping[str, str], file: IO[bytes]) -> None:
    # A JSON string is a TOML string too.
    entries = (" = ".join(json.dumps(text, ensure_ascii=False) for text in entry) for entry in recipe.items())
    file.write("\n".join([f"format = {FORMAT}", "", *entries, ""]).encode())
