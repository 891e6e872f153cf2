"""All that the points of a sweep share. It holds the contents of its files, since workers may not see this disk."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from tilewright.base.errors import Error
from tilewright.base.files import read_text
from tilewright.base.loading import IMPORTED_FILES
from tilewright.frontend.checkpoints.checkpoint import Checkpoint
from tilewright.frontend.checkpoints.location import CONFIG, is_checkpoint
from tilewright.frontend.language.imports import Files
from tilewright.ops.plugins import read_plugin
from tilewright.studies.sweep.axes import Target


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The options of one `tilewright run`, other than its files."""

    tiles: str | None
    sets: dict[str, str]
    dims: dict[str, int]
    pins: dict[str, str]
    recipe: dict[str, str]
    effort: float
    float16: bool
    state: dict[str, str] = {}
    types: dict[str, str] = {}
    seed: int | None
    keys: str
    timing_only: bool

    def at(self, point: Mapping[str, str], targets: Mapping[str, Target]) -> "Options":
        def varied(kind: str) -> dict[str, str]:
            return {targets[key].name: value for key, value in point.items() if targets[key].kind == kind}

        return msgspec.structs.replace(
            self,
            tiles=varied("tiles").get("tiles", self.tiles),
            sets=self.sets | varied("set"),
            dims=self.dims | {name: int(value) for name, value in varied("dim").items()},
            pins=self.pins | varied("pin"),
            types=self.types | varied("type"),
        )

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(msgspec.to_builtins(self), sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True, repr=False)
class Study:
    """Each entry of `folders` is one file by its name, followed by the files that it refers to.

    They are the model's, the machine's, and then those of the data. What the model imports may lie outside its folder.
    """

    folders: tuple[dict[str, bytes], ...]
    version: str
    imports: dict[str, str]
    plugins: dict[str, bytes] = field(default_factory=dict)

    def digest(self) -> str:
        sums = [[hashlib.sha256(content).hexdigest() for content in folder.values()] for folder in self.folders]
        return hashlib.sha256(msgspec.json.encode((sums, self.imports, *self.plugins.values()))).hexdigest()

    @contextmanager
    def unpacked(self) -> Iterator[list[Path]]:
        """The model, the machine and the data, as files on this computer."""
        with TemporaryDirectory(prefix="tilewright-") as root:
            for number, folder in enumerate(self.folders):
                for name, content in folder.items():
                    path = Path(root, str(number), name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
            yield [Path(root, str(number), next(iter(folder))) for number, folder in enumerate(self.folders)]


def pack(
    model: Path, machine: Path, data: Sequence[Path], timing_only: bool = False, plugins: Sequence[str] = ()
) -> Study:
    sources = {path: read_plugin(path) for path in plugins}
    if is_checkpoint(model):
        checkpoint = Checkpoint(model)
        paths = {CONFIG: checkpoint.config_path} | ({} if timing_only else checkpoint.tensors.paths)
        own = {name: content for name, path in paths.items() for content in _folder(path).values()}
        return Study((own, *map(_folder, (machine, *data))), version("tilewright"), {}, sources)
    folders = tuple(map(_folder, (model, machine, *data)))
    imports = {} if model.suffix.lower() in IMPORTED_FILES else Files(read_text(model), str(model)).imported
    return Study(folders, version("tilewright"), imports, sources)


def _folder(path: Path) -> dict[str, bytes]:
    try:
        content = path.read_bytes()
        others = _external_data(content) if path.suffix.lower() == ".onnx" else []
        for name in others:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise Error(f"{path} keeps data in {name}, outside its folder", help="save the data beside the model")
        return {path.name: content} | {name: (path.parent / name).read_bytes() for name in others}
    except OSError as problem:
        raise Error(f"cannot read {problem.filename}: {problem.strerror}", help="check the path") from None


def _external_data(content: bytes) -> list[str]:
    import onnx

    graph = onnx.load_model_from_string(content).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})
