"""Where a checkpoint's files are: in a folder, or on the Hugging Face hub."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.base.files import PathLike

HUB, CONFIG = "hf:", "config.json"


def is_checkpoint(model: PathLike) -> bool:
    path = Path(model)
    return os.fspath(model).startswith(HUB) or path.name == CONFIG or os.path.isdir(path)  # noqa: PTH112


def short_name(model: PathLike) -> str:
    """For the files that are saved of any model. A dot in a checkpoint's name starts no suffix."""
    if not is_checkpoint(model):
        return Path(model).stem
    return Path(os.path.abspath(locate(model).name)).name or "model"  # noqa: PTH100


@dataclass(frozen=True)
class Location:
    """`name` is what `from_pretrained` takes."""

    name: str
    on_hub: bool

    def __str__(self) -> str:
        return HUB * self.on_hub + self.name

    def file(self, name: str) -> Path | None:
        """If it has one of this name. One on the hub is downloaded, unless it is in the cache."""
        if not self.on_hub:
            return path if (path := Path(self.name, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as problem:  # those of the network are its HTTP library's own
            help = "check the name and the network; a gated model needs `hf auth login`"
            raise Error(f"cannot download {name} of {self}: {first_line(problem)}", help=help) from None


def locate(model: PathLike) -> Location:
    if (text := os.fspath(model)).startswith(HUB):
        return Location(text.removeprefix(HUB), True)
    return Location(str(Path(text).parent) if Path(text).name == CONFIG and not Path(text).is_dir() else text, False)


def require_transformers() -> None:
    if not find_spec("transformers"):
        raise Error("a checkpoint needs the package transformers", help="pip install 'tilewright[generate]'")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # it would say that it has no PyTorch


def first_line(problem: object) -> str:
    return str(problem).strip().partition("\n")[0]
