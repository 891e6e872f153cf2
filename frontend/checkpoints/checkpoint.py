"""A checkpoint as a graph: its family's file, with its config's sizes, and its weights as the default data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.resources import files

import numpy as np

from tilewright.base.errors import Error
from tilewright.base.files import PathLike
from tilewright.base.formats import FORMATS
from tilewright.frontend.checkpoints.config import load_config
from tilewright.frontend.checkpoints.location import CONFIG, locate, require_transformers
from tilewright.frontend.checkpoints.weights import FLOATS, Tensors, Weights
from tilewright.frontend.graph.ir import Graph
from tilewright.frontend.language.parser import parse

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Checkpoint:
    def __init__(self, model: PathLike, meanwhile: Callable[[], object] = lambda: None) -> None:
        self.location = location = locate(model)
        if not location.on_hub and not location.file(CONFIG):
            help = "a folder is a model if `save_pretrained` wrote it; otherwise name a model's file"
            raise Error(f"{location} has no {CONFIG}", help=help)
        require_transformers()
        if not (path := location.file(CONFIG)):
            raise Error(f"{location} has no {CONFIG}", help="name a model that transformers can load")
        self.config_path, self.config = path, load_config(path, f"{location}/{CONFIG}", meanwhile)
        self.tensors = Tensors(location)
        if not location.on_hub and self.tensors.paths:
            self._heed_tensors()

    def _heed_tensors(self) -> None:
        """As in `transformers`, they give a missing type, and a head that differs from the embedding is not tied."""
        config, stored = self.config, self.tensors.files
        if not config.dtype:
            config = config._replace(dtype=FLOATS[self.tensors.header(_EMBEDDING).dtype.name])
        if config.dims["TIED"] and {_EMBEDDING, _HEAD} <= stored.keys():
            is_tied = np.array_equal(stored[_EMBEDDING], stored[_HEAD])
            config = config._replace(dims=config.dims | {"TIED": int(is_tied)})
        self.config = config

    def graph(self, dims: Mapping[str, int] | None = None, types: Mapping[str, str] | None = None) -> Graph:
        imports = {"decoder.tw": _packaged("decoder"), "config.tw": self._config_text(types or {})}
        graph = parse(_packaged(self.config.family), str(self.location), dims, imports, types)
        return replace(graph, data=Weights(self.tensors, graph), reread=self.graph)

    def _config_text(self, types: Mapping[str, str]) -> str:
        own = self.config.dtype or "f32"
        lines = [f"dim {name} = {value}" for name, value in self.config.dims.items()]
        lines += [f"const {name} = {value!r}" for name, value in self.config.consts.items()]
        lines += [f"type A = {_activations(own, str(types.get('W', own)))}", "type W = A, KV = A, R = f32"]
        return "\n".join(lines) + "\n"


def _activations(own: str, weights: str) -> str:
    """Weights of a plain type bring the activations along. With narrower ones they have 16 bits, and their range."""
    if (format := FORMATS.get(weights.partition("<")[0])) is None or not format.is_float:
        return own
    if not format.is_for_products:
        return weights
    return "f16" if own == "f16" else "bf16"


def _packaged(name: str) -> str:
    return files(__package__).joinpath("families", f"{name}.tw").read_text(encoding="utf-8")
