"""`.safetensors` files, and the index of a checkpoint that is split into several."""

import json
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import safe_open

from tilewright.base.arguments import require_path
from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.files import read_text
from tilewright.base.formats import numpy_type
from tilewright.frontend.data.header import Header

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_LENGTH_BYTES = 8


class Safetensors:
    """The library checks the file. It cannot give FP8 to NumPy, so tensors are read from their offsets."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file, safe_open(path, framework="numpy") as checked:
            self.keys: list[str] = checked.keys()
            self._entries: dict[str, Any] = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
            self._start = file.tell()

    def header(self, key: str) -> Header:
        if (code := self._entries[key]["dtype"]) not in _TYPES:
            raise Error(f"`{key}` in {self.path} has the unsupported type {code}", help="save it as F16 or F32")
        return Header(tuple(self._entries[key]["shape"]), numpy_type(_TYPES[code]))

    def read(self, key: str) -> Array:
        header, offset = self.header(key), self._start + self._entries[key]["data_offsets"][0]
        return np.fromfile(self.path, header.dtype, math.prod(header.shape), offset=offset).reshape(header.shape)


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def shards(index: Path) -> list[Path]:
    """The files that a `model.safetensors.index.json` names."""
    try:
        names = msgspec.json.decode(read_text(index), type=_Index).weight_map.values()
    except (msgspec.MsgspecError, RecursionError) as problem:
        help = "a .json data file is a checkpoint's model.safetensors.index.json"
        raise Error(f"{index} is not an index of safetensors files: {problem}", help=help) from None
    for name in names:
        require_path(f"a shard of {index}", name)
    return [index.parent / name for name in dict.fromkeys(names)]
