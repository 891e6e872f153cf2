"""A checkpoint's safetensors, which are neither opened nor downloaded until a run needs values."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.checkpoints.location import Location
from tilewright.frontend.data.files import DataFiles
from tilewright.frontend.data.header import Header, WithHeaders
from tilewright.frontend.data.safetensors_files import shards
from tilewright.frontend.graph.ir import Graph

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FLOATS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f32"}


class Tensors:
    """In a key, `*` stands for the numbers of the experts, whose tensors are stacked."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @cached_property
    def paths(self) -> dict[str, Path]:
        """By name, with any index first."""
        if single := self.location.file(SINGLE):
            return {SINGLE: single}
        if not (index := self.location.file(INDEX)):
            return {}
        names = [shard.name for shard in shards(index)]
        return {INDEX: index} | {name: self.location.file(name) or index.with_name(name) for name in names}

    @cached_property
    def files(self) -> DataFiles:
        if not self.paths:
            help = "`--timing-only` needs none, and `--seed 0` makes them up; `save_pretrained` converts other formats"
            raise Error(f"{self.location} has no weights: neither {SINGLE} nor {INDEX}", help=help)
        return DataFiles(list(self.paths.values())[:1])

    def _members(self, key: str) -> list[str]:
        keys = (key.replace("*", str(number)) for number in (count() if "*" in key else [0]))
        if not (members := list(takewhile(self.files.__contains__, keys))):
            help = "its config.json, or a changed dim, describes another model than its weights"
            raise Error(f"{self.location} has no tensor `{key.replace('*', '0')}`", help=help)
        return members

    def header(self, key: str) -> Header:
        headers = {member: self.files.header(member) for member in self._members(key)}
        shape, dtype = next(iter(headers.values()))
        for member, own in headers.items():
            if own.dtype.name not in FLOATS:
                help = "give the checkpoint that it was made from, and narrow that with `--type W=bfp8`"
                raise Error(
                    f"`{member}` of {self.location} is {own.dtype}: quantized weights cannot be read", help=help
                )
            if own.shape != shape:
                raise Error(f"`{member}` of {self.location} has another shape than the first expert's")
        return Header((len(headers), *shape) if "*" in key else shape, dtype)

    def read(self, key: str) -> Array:
        return np.stack([self.files[member] for member in self._members(key)]) if "*" in key else self.files[key]


class Weights(WithHeaders):
    """The params of one graph, by their keys."""

    def __init__(self, tensors: Tensors, graph: Graph) -> None:
        self._tensors, self._keys = tensors, dict[str, None]()
        for node in graph.declared("param"):
            key = node.attrs["key"]
            self._keys |= dict.fromkeys(key.format(n) for n in range(node.result.shape[0] if "{}" in key else 1))

    @property
    def exist(self) -> bool:
        return bool(self._tensors.paths)

    def header(self, key: str) -> Header:
        return self._tensors.header(key)

    def __getitem__(self, key: str) -> Array:
        if key not in self._keys:
            raise KeyError(key)
        return self._tensors.read(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
