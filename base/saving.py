"""The one rule for all that Tilewright saves: no file of the user's is lost.

An output replaces only an earlier output of its kind, and none that this command reads or that another has just
written. A name that the user chose is refused otherwise. A default name gives way to a numbered one, and also spares
the files of other models.
"""

import itertools
import math
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from tilewright.base.errors import Error
from tilewright.base.files import PathLike, partial_file, writing

Writer: TypeAlias = Callable[[IO[bytes]], object]

HEAD_BYTES = 1 << 16
LOCK, LOCK_SECONDS, POLL_SECONDS = ".tilewright.lock", 10, 0.01

command_start: ContextVar[float] = ContextVar("command_start", default=math.inf)


class Kind(NamedTuple):
    """`model_of` gives None for a file of another kind, and else the model that the file is about, or ""."""

    name: str
    model_of: Callable[[Path], str | None]


def by_head(name: str, pattern: bytes) -> Kind:
    """A kind of file whose start matches the pattern."""
    return Kind(name, lambda path: "" if re.match(pattern, head(path), re.DOTALL) else None)


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


class Saving:
    """The outputs of one command. Each is checked as it is named, which is before the work starts."""

    def __init__(
        self, reads: Iterable[PathLike] = (), model: PathLike = "", note: Callable[[str], object] = lambda text: None
    ) -> None:
        self.reads, self.model, self.note = list(map(Path, reads)), model, note
        self.chosen: list[Path] = []

    def named(self, kind: Kind, path: PathLike) -> "Destination":
        path = Path(path)
        return self.named_together(kind, str(path).removesuffix(path.suffix), path.suffix)

    def named_together(self, kind: Kind, stem: str, *endings: str) -> "Destination":
        destination = Destination(self, kind, stem, endings, is_default=False)
        for path in destination.paths():
            with writing(path):
                if any(_overlap(path, other) for other in self.chosen):
                    raise Error(f"two outputs of this command would be at {path}", help="give each its own name")
                if obstacle := destination.obstacle(path):
                    raise Error(f"{path} {obstacle}, so it is not replaced", help="name another file, or delete it")
                _require_folder(_real(path))
            self.chosen.append(path)
        return destination

    def default(self, kind: Kind, stem: PathLike, *endings: str) -> "Destination":
        destination = Destination(self, kind, str(stem), endings, is_default=True)
        with writing(path := destination.paths()[0]):
            _require_folder(path)
        return destination


@dataclass(frozen=True)
class Destination:
    """Files that are saved together, each named by `stem` and one of `endings`."""

    saving: Saving
    kind: Kind
    stem: str
    endings: Sequence[str]
    is_default: bool

    def paths(self, number: int = 1) -> list[Path]:
        return [Path(f"{self.stem}{f'-{number}' if number > 1 else ''}{ending}") for ending in self.endings]

    def save(self, *writers: Writer) -> list[Path]:
        """The files appear whole or not at all, and never beside the rest of an earlier set."""
        wanted = self.paths()
        with writing(wanted[0]), ExitStack() as stack:
            partials = [stack.enter_context(partial_file(self._target(path))) for path in wanted]
            for partial, write in zip(partials, writers, strict=True):
                with partial.open("wb") as file:
                    write(file)
            with _alone_in(partials[0].parent):
                paths, reason = self._choose()
                targets = list(map(self._target, paths))
                for target in targets[1:]:
                    target.unlink(missing_ok=True)
                for partial, target in zip(partials, targets, strict=True):
                    partial.replace(target)
        if reason:
            moved = f"{reason}, so this is saved as {' and '.join(map(str, paths))}"
            if not self.is_default:  # a script would go on to read the other file
                raise Error(moved, help="give commands that run at the same time different names")
            self.saving.note(moved)
        return paths

    def obstacle(self, path: Path) -> str | None:
        """Why what is at `path` is no earlier output that may be replaced, if it is not."""
        if self.is_default and path.is_symlink():
            return "is a link"
        path = _real(path)
        if not path.exists():
            return None
        if self._is_read(path):
            return "is an input of this command"
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return "is a folder" if path.is_dir() else "is not an ordinary file"
        if not status.st_mode & stat.S_IWUSR or not os.access(path, os.R_OK | os.W_OK):
            return "is protected"
        if not status.st_size:
            return None
        if (model := self.kind.model_of(path)) is None:
            return f"does not look like {self.kind.name} that Tilewright saved"
        return f"belongs to {model}" if self.is_default and not _is_same(model, self.saving.model) else None

    def _choose(self) -> tuple[list[Path], str]:
        """The paths to use, and why they are not those that were wanted.

        A model whose default name is another's keeps to one numbered name. Any other detour takes a free one.
        """
        reasons, may_replace = list[str](), True
        for paths in map(self.paths, itertools.count(1)):
            taken = [path for path in paths if os.path.lexists(self._target(path)) or self._is_chosen(path)]
            obstacles = [f"{path} {why}" for path in taken if (why := self.obstacle(path))]
            claims = [f"{path} {why}" for path in taken if (why := self._claim(path))]
            if not taken or (may_replace and not obstacles and not claims):
                break
            reasons += obstacles + claims
            may_replace = may_replace and self.is_default and not (claims and self._is_own(taken))
        return paths, reasons[0] if reasons else ""

    def _is_own(self, paths: Iterable[Path]) -> bool:
        """Whether these are this model's earlier outputs, or this command's inputs."""
        return all(self._is_read(path) or not self.obstacle(path) for path in paths)

    def _is_read(self, path: Path) -> bool:
        return any(_is_same(path, read) for read in self.saving.reads)

    def _is_chosen(self, path: Path) -> bool:
        return self.is_default and any(_overlap(path, other) for other in self.saving.chosen)

    def _claim(self, path: Path) -> str | None:
        """Why an earlier output is still needed, if it is."""
        if self._is_chosen(path):
            return "is another output of this command"
        if path.is_file() and path.stat().st_size and command_start.get() <= path.stat().st_mtime <= time.time():
            return "was written while this command ran"
        numbered = rf"{re.escape(Path(self.stem).name)}-[0-9]+({'|'.join(map(re.escape, self.endings))})"
        beside = (read for read in self.saving.reads if _is_same(path.parent, read.parent))
        if self.is_default and (self._is_read(path) or any(re.fullmatch(numbered, read.name) for read in beside)):
            return "may be where this command's input came from"
        return None

    def _target(self, path: Path) -> Path:
        """A link that the user names is followed."""
        return path if self.is_default else _real(path)


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _is_same(one: PathLike, other: PathLike) -> bool:
    try:
        return Path(one).samefile(other)
    except (OSError, ValueError):
        return Path(one) == Path(other)


def _overlap(one: Path, other: Path) -> bool:
    return _is_same(one, other) or _real(one).is_relative_to(_real(other)) or _real(other).is_relative_to(_real(one))


def _require_folder(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir():
        raise OSError(f"{folder} is not a folder")
    if not os.access(folder, os.W_OK):
        raise OSError(f"the folder {folder} is read-only")


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """The lock is held only to choose names and to rename, so one that stays for long was left by a killed process."""
    lock, deadline = folder / LOCK, time.monotonic() + LOCK_SECONDS
    try:
        while time.monotonic() < deadline:
            with suppress(FileExistsError):
                lock.mkdir()
                break
            time.sleep(POLL_SECONDS)
        yield
    finally:
        with suppress(OSError):
            lock.rmdir()
