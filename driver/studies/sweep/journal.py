"""The points that are done, a line each, so that an interrupted sweep resumes."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from tilewright import base, check, compiling, frontend, low, machine, mid, ops, running, runtime
from tilewright.base.errors import Error
from tilewright.studies.sweep.point import Outcome
from tilewright.studies.sweep.study import Study


class Journal:
    """The file is named by the study's contents and by the simulator's, and a line by its point's options."""

    def __init__(self, folder: Path, name: str, study: Study) -> None:
        digest = hashlib.sha256(study.digest().encode() + _simulator_digest()).hexdigest()[:20]
        self.path = folder / f"{name}-{digest}.jsonl"
        self.done: dict[str, Outcome] = {}
        with suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, msgspec.MsgspecError):  # an interruption can cut a line short
                    key, outcome = msgspec.json.decode(line, type=tuple[str, Outcome])
                    self.done[key] = outcome

    def add(self, key: str, outcome: Outcome) -> None:
        self.done[key] = outcome
        if outcome.status == "crashed":  # the cause may be the computer's, so the next run tries again
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode((key, outcome)))  # the newline first ends a line cut short
                file.flush()
                os.fsync(file.fileno())
        except OSError as problem:
            message = f"cannot write the journal {self.path}: {problem.strerror}"
            raise Error(message, help="run the sweep in a folder that you can write to") from None


def _simulator_digest() -> bytes:
    """Of the source, since a checkout changes without its version number."""
    digest = hashlib.sha256()
    for package in (base, ops, machine, frontend, mid, low, runtime, check, compiling, running):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".tw"):
                digest.update(path.read_bytes())
    return digest.digest()
